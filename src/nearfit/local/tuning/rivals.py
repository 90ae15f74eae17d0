"""Rival readings of the same rows, and the shares in which they are averaged.

Each is scored by how it predicts a new x: minus twice its leave-one-out log-likelihood, plus a
surcharge for its freedom. Close rivals are averaged, so that no small change flips the curve.
The constants were set on the 49 public scatter plots of docs/figures.md.
"""

from dataclasses import dataclass

import numpy as np

from nearfit._runtime.types import Floats
from nearfit._stats.warping import Warp
from nearfit.local.regression import Regression

SURCHARGE = 1.0  # For a degree of freedom, beyond the 2 that leaving out charges. More is smoother.
_TEMPERATURE = 4.0  # Shares fall by e with each such step in the score,
_BAND_TEMPERATURE = 6.0  # and the weights that the band gives each rival's disagreement.
_LEAST_SHARE = 0.03
_MAX_RIVALS = 8


@dataclass(frozen=True)
class Rival:
    """A regression and its score."""

    regression: Regression
    score: float
    warp: Warp | None = None


def _softmax(scores: Floats, temperature: float) -> Floats:
    odds = np.exp((scores.min() - scores) / temperature)
    return odds / odds.sum()


def weigh(rivals: list[Rival]) -> list[tuple[Rival, float, float]]:
    """Return the rivals that matter, the greatest share first, each with its share and weight.

    A curve has a jump or not: those that differ from the majority count in the band alone.
    """
    scores = np.array([rival.score for rival in rivals]).round(6)
    shares = _softmax(scores, _TEMPERATURE)
    weights = _softmax(scores, _BAND_TEMPERATURE)
    jumps = np.array([rival.regression.jumps.size for rival in rivals])
    shares *= jumps == np.bincount(jumps, shares).argmax()
    shares /= shares.sum()
    order = np.argsort(-shares, kind="stable")
    # Fading out, rather than cutting off, keeps the curve continuous in the data.
    least = max(
        _LEAST_SHARE * shares.max(), np.append(shares[order], np.zeros(_MAX_RIVALS))[_MAX_RIVALS]
    )
    shares = np.maximum(shares - least * (1 - 1e-9), 0)
    kept = (shares > 1e-6 * shares.max()) | (weights > 3 * _LEAST_SHARE * weights.max())
    order = order[kept[order]][: 2 * _MAX_RIVALS]
    shares = shares[order] / shares[order].sum()
    weights = weights[order] / weights[order].sum()
    return [(rivals[i], float(s), float(w)) for i, s, w in zip(order, shares, weights, strict=True)]
