"""Scores as people read them."""

import math

import pandas as pd

from nearfit.validation.scores import Score


def number(value: float | None) -> str:
    """Round to four significant digits, with no exponent where a plain number is short."""
    if value is None or math.isnan(value):
        return ""
    return f"{value:,.0f}" if 1e4 <= abs(value) < 1e12 else f"{value:.4g}"


def score_table(scores: list[Score], level: float) -> list[list[str]]:
    """Return the header and rows of the methods' scores."""
    rows = [["method", "RMSE", "MAE", "R\N{SUPERSCRIPT TWO}", f"in {100 * level:g}% interval"]]
    for score in scores:
        r2 = score.r2
        coverage = score.coverage
        shares = "" if r2 is None else f"{r2:.4f}", "" if coverage is None else f"{coverage:.1%}"
        rows.append([score.method, number(score.rmse), number(score.mae), *shares])
    return rows


def event_rows(events: pd.DataFrame, most: int) -> list[list[str]]:
    """Return the header and rows of the longest events, in time order."""
    shown = events.loc[events.rows.nlargest(most).index.sort_values()]
    shown["ongoing"] = shown.ongoing.map({True: "yes", False: "no"})
    return [list(shown.columns), *shown.astype(str).mask(shown.isna(), "").to_numpy().tolist()]


def aligned(rows: list[list[str]]) -> list[str]:
    """Return rows of cells as lines of text, with all but the first column set right."""
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    return [
        "  ".join([first.ljust(widths[0]), *map(str.rjust, rest, widths[1:])]).rstrip()
        for first, *rest in rows
    ]
