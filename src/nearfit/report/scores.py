"""Scores as people read them."""

import math

from nearfit.workbench.holdout import Score


def number(value: float | None) -> str:
    """Round to four significant digits, with no exponent where a plain number is short."""
    if value is None or math.isnan(value):
        return ""
    return f"{value:,.0f}" if 1e4 <= abs(value) < 1e12 else f"{value:.4g}"


def score_table(scores: list[Score], level: float) -> list[list[str]]:
    """Return the header and rows of the methods' scores."""
    rows = [["method", "RMSE", "MAE", "R\N{SUPERSCRIPT TWO}", f"in {100 * level:g}% interval"]]
    for score in scores:
        r2, coverage = score.r2, score.coverage
        shares = "" if r2 is None else f"{r2:.4f}", "" if coverage is None else f"{coverage:.1%}"
        rows.append([score.method, number(score.rmse), number(score.mae), *shares])
    return rows
