"""The look that all pictures share."""

import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import matplotlib as mpl
import numpy as np
from matplotlib.axes import Axes
from matplotlib.dates import AutoDateLocator, ConciseDateFormatter
from matplotlib.figure import Figure

from nearfit._runtime.messages import shortened
from nearfit._stats.sampling import LARGE_SAMPLE

INK = "#22262b"
DATA = "#6f7b88"
# Okabe and Ito's colours, which stay distinct under colour blindness.
COLORS = ["#0072b2", "#d55e00", "#009e73", "#cc79a7", "#e69f00", "#56b4e9"]
BLUE, RED = COLORS[:2]

_STYLE: dict[Any, Any] = {
    "axes.edgecolor": DATA,
    "axes.grid": True,
    "axes.axisbelow": True,
    "axes.formatter.useoffset": False,
    "axes.labelcolor": INK,
    "axes.spines.right": False,
    "axes.spines.top": False,
    "axes.titlelocation": "left",
    "axes.titlesize": 11,
    "font.size": 10,
    "grid.color": "#e9ecef",
    "legend.fontsize": 9,
    "legend.frameon": False,
    "text.color": INK,
    "xtick.color": DATA,
    "xtick.labelcolor": INK,
    "ytick.color": DATA,
    "ytick.labelcolor": INK,
}


@contextmanager
def styled() -> Iterator[None]:
    """Apply the style to what is drawn inside, and leave the user's own settings alone."""
    with mpl.rc_context(_STYLE):
        yield


def new_figure(width: float, height: float, managed: bool = False) -> Figure:
    """Make a figure; pyplot knows a `managed` one, so that `show` and notebooks display it."""
    if not managed:
        return Figure((width, height), layout="constrained")
    from matplotlib import pyplot

    return pyplot.figure(figsize=(width, height), layout="constrained")


def literal(text: object, most: int = 40) -> str:
    """Return users' text as a label: dollar signs must not start mathematics."""
    plain = shortened(" ".join(str(text).split()), most).replace("$", r"\$")
    return "\N{ZERO WIDTH SPACE}" + plain if plain.startswith("_") else plain  # Legends skip "_".


def scatter(ax: Axes, x: Any, y: Any, color: Any = DATA, label: str | None = None) -> None:
    """Draw the rows, lighter and smaller the more there are; of very many, an even sample."""
    rows = np.flatnonzero(np.isfinite(x) & np.isfinite(y))
    n = max(rows.size, 1)
    rows = np.random.default_rng(0).permutation(rows)[:LARGE_SAMPLE]
    ax.scatter(
        np.asarray(x)[rows],
        np.asarray(y)[rows],
        s=float(np.clip(250 / np.sqrt(n), 3, 22)),
        color=color,
        alpha=float(np.clip(25 / np.sqrt(n), 0.25, 0.75)),
        linewidths=0,
        label=label if rows.size else None,
        zorder=0.9,
        rasterized=n > 3000,
    )


def date_axis(ax: Axes) -> None:
    """Label an x axis of days since 1970 with dates."""
    locator = AutoDateLocator(minticks=3, maxticks=9)
    ax.xaxis.set_major_locator(locator)
    ax.xaxis.set_major_formatter(ConciseDateFormatter(locator))


def save_figure(figure: Figure, file: Any, suffix: str | None = None) -> None:
    """Write a picture in the format of the suffix."""
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing")
        figure.savefig(file, format=(suffix or Path(file).suffix)[1:].lower(), dpi=150)
