"""Draw what each predictor does to the prediction."""

import numpy as np
from matplotlib.axes import Axes

from nearfit._runtime.types import Floats
from nearfit.report.panels import Panel
from nearfit.report.style import BLUE, DATA, literal
from nearfit.table.effects import Effect
from nearfit.table.thresholds import MAX_LISTED
from nearfit.workbench.effects import frame_effects


def effects(panel: Panel) -> list[Effect]:
    """Return the effects that there is room to draw, the strongest first."""
    return frame_effects(panel.group, panel.frame)[:MAX_LISTED]


def draw_along_spectrum(ax: Axes, importance: Floats, names: list[str]) -> None:
    """Draw the importance of each of a spectrum's columns."""
    places = np.arange(len(names))
    ax.fill_between(places, importance, color=BLUE, alpha=0.25, linewidth=0)
    ax.plot(places, importance, color=BLUE, linewidth=1.2)
    ticks = np.linspace(0, places[-1], 5).round().astype(int)
    ax.set_xticks(ticks, [literal(names[j], 9) for j in ticks])
    ax.set(xlabel="along the spectrum", ylabel="importance of the band", ylim=(0, None))


def draw_effect(ax: Axes, panel: Panel, effect: Effect) -> None:
    """Draw one of the `effects`."""
    axes = panel.axes
    axis, *others = (axes[j] for j in effect.columns)
    if effect.is_spectrum:
        draw_along_spectrum(ax, effect.values, [each.name for each in (axis, *others)])
        return
    ax.axhline(0, color=DATA, linewidth=0.8)
    if axis.categories is None:
        ax.plot(effect.grid, effect.values, color=BLUE, linewidth=1.2)
    else:
        ax.bar(effect.grid, effect.values, color=BLUE, width=0.6)
    axis.label(ax)
    ax.set_ylabel(f"effect on {literal(panel.target, 20)}")
    relatives = {"together with": others, "mostly offset by": [axes[j] for j in effect.offset_by]}
    for relation, some in relatives.items():
        if names := ", ".join(other.name for other in some):
            ax.set_xlabel(f"{ax.get_xlabel()}\n{relation} {literal(names, 30)}")
