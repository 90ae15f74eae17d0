"""Model averaging over candidate smoothers, with weights exp(-score / T).

The score is the leave-one-out deviance plus a penalty on the degrees of freedom (Buckland, Burnham
and Augustin 1997). Averaging close candidates keeps a small change from flipping the curve.
"""

from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np
from scipy.special import expit, softmax

from nearfit._runtime.types import Floats
from nearfit._stats.curves import Curve
from nearfit._stats.warping import Warp
from nearfit.local.bandwidths import Bandwidth

# Set in the `curves` suite.
DF_PENALTY = 1.0  # Beyond the 2 that leaving out charges. More is smoother.
_TEMPERATURE = 4.0  # Higher is steadier, and blurs what the best candidate found.
_BAND_TEMPERATURE = 6.0  # The same, for the weights that the band gives each one's disagreement.
_MIN_WEIGHT = 0.03  # Of the largest. Each candidate costs a fit at every prediction,
_MAX_CANDIDATES = 8  # and this bounds their number.


class Axes(NamedTuple):
    """Distances are between the points (X - center) * scale."""

    center: Floats
    scale: Floats


@dataclass(frozen=True)
class Candidate:
    """The settings of one local regression, and its score."""

    bandwidth: Bandwidth
    degree: int
    jumps: Floats = field(default_factory=lambda: np.empty(0))
    correlation: float = 0.0  # Of the noise, from one distinct x to the next.
    warp: Warp | None = None
    start: Curve | None = None  # For local scoring: where it converged in the search.
    axes: Axes | None = None  # Given once the candidate is chosen.
    stiffness: float | None = None  # Of a thin-plate spline.
    df: float = 0.0
    score: float = 0.0


class Weighted(NamedTuple):
    """A candidate's weight in the curve, and that of its disagreement in the band."""

    candidate: Candidate
    weight: float
    band_weight: float


def mixed(first: list[Weighted], second: list[Weighted], share: float) -> list[Weighted]:
    """Join two lists, giving the second this share. A negligible one is left out."""
    share = float(np.clip((share - _MIN_WEIGHT) / (1 - 2 * _MIN_WEIGHT), 0, 1))
    both = [
        Weighted(one.candidate, part * one.weight, part * one.band_weight)
        for some, part in ((first, 1 - share), (second, share))
        for one in some
        if part
    ]
    return sorted(both, key=lambda one: -one.weight)


def akaike_share(advantage: float) -> float:
    """Return the weight of one of two candidates, whose score is lower by so much."""
    return float(expit(advantage / _TEMPERATURE))


def is_negligible(share: float) -> bool:
    return share <= _MIN_WEIGHT


def akaike_weights(candidates: list[Candidate]) -> list[Weighted]:
    """Return the candidates that matter, the greatest weight first.

    A curve has a jump or not: those that differ from the majority count in the band alone.
    """
    scores = np.array([candidate.score for candidate in candidates]).round(6)
    weights = softmax(-scores / _TEMPERATURE)
    band = softmax(-scores / _BAND_TEMPERATURE)
    jumps = np.array([candidate.jumps.size for candidate in candidates])
    weights *= jumps == np.bincount(jumps, weights).argmax()
    order = np.argsort(-weights, kind="stable")
    # Soft thresholding, unlike a cut, keeps the curve continuous in the data.
    first_left_out = np.append(weights[order], np.zeros(_MAX_CANDIDATES))[_MAX_CANDIDATES]
    threshold = max(_MIN_WEIGHT * weights.max(), first_left_out)
    weights = np.maximum(weights - threshold * (1 - 1e-9), 0)
    matters = (weights > 1e-6 * weights.max()) | (band > 3 * _MIN_WEIGHT * band.max())
    order = order[matters[order]][: 2 * _MAX_CANDIDATES]
    weights /= weights[order].sum()
    band /= band[order].sum()
    return [Weighted(candidates[i], float(weights[i]), float(band[i])) for i in order]
