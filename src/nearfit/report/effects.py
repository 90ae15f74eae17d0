"""Draw what each predictor does to the prediction."""

from matplotlib.axes import Axes

from nearfit.report.panels import Panel
from nearfit.report.style import BLUE, DATA, literal
from nearfit.table.effects import Effect
from nearfit.table.thresholds import MAX_LISTED
from nearfit.workbench.model import frame_effects


def effects(panel: Panel) -> list[Effect]:
    """Return the effects that there is room to draw, the strongest first."""
    return frame_effects(panel.group, panel.frame)[:MAX_LISTED]


def draw_effect(ax: Axes, panel: Panel, effect: Effect) -> None:
    """Draw one of the `effects`."""
    axis, *others = (panel.axes[j] for j in effect.columns)
    ax.axhline(0, color=DATA, linewidth=0.8)
    if axis.categories is None:
        ax.plot(effect.grid, effect.values, color=BLUE, linewidth=1.2)
    else:
        ax.bar(effect.grid, effect.values, color=BLUE, width=0.6)
    axis.label(ax)
    if others:
        names = ", ".join(other.name for other in others)
        ax.set_xlabel(f"{ax.get_xlabel()}\ntogether with {literal(names, 30)}")
