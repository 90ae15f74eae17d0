"""Tags that follow others along a curve, or by operating mode.

Such a tag gets a varying-coefficient model (Hastie and Tibshirani 1993): regression that is local
in one other tag, and linear in that, in a second, and in what all the others predict linearly. It
is fitted at knots with a triangular kernel, and interpolated between them.
"""

import math
from dataclasses import dataclass
from typing import Annotated, NamedTuple

import numpy as np

from nearfit._runtime.jit import helper, kernel
from nearfit._runtime.state import State
from nearfit._runtime.threads import map_threads
from nearfit._runtime.types import Floats, Ints
from nearfit._stats.curves import between_knots
from nearfit._stats.folds import CHEAP_FOLDS, stretch_splits
from nearfit._stats.sampling import MIN_SAMPLE, SMALL_SAMPLE, sample_rows

# These trade faults found against false alarms and time in the `faults` suite.
_KNOTS = 4, 12, 36
_EARNS = 0.5  # A local fit must leave at most this share of the linear one's squared error.
_POOLED = 0.25  # The share of the overall variance that each knot's own is raised by.
_MAX_TAGS = 100  # The search costs their cube, so a wider table keeps linear relations.


class Expected(NamedTuple):
    """What the other tags expect of each standardised value."""

    means: Floats
    variances: Floats
    slack: Floats  # How far rounding may move the means.
    shares: Floats  # Of the variances, what they would be with every tag there and in range.


@helper
def _at(knots: Floats, table: Floats, x: float, second: float, linear: float) -> tuple[float, ...]:
    # The mean, the variance, and the slopes in the second tag and in the linear prediction.
    a = 0
    while a < knots.size - 2 and knots[a + 1] < x:
        a += 1
    mix = min(max((x - knots[a]) / (knots[a + 1] - knots[a]), 0.0), 1.0)
    mean = variance = slope = gain = 0.0
    for b in range(a, a + 2):
        weight = mix if b > a else 1 - mix
        row = table[b]
        terms = 1.0, x - knots[b], second, linear
        slope += weight * row[2]
        gain += weight * row[3]
        variance += weight * row[4]
        for c in range(4):
            mean += weight * row[c] * terms[c]
            for d in range(4):
                variance += weight * terms[c] * terms[d] * row[5 + 4 * c + d]
    return mean, variance, slope, gain


@kernel
def _refine(
    tags: tuple[int, int, int],
    knots: Floats,
    table: Floats,
    usual: float,
    z: Floats,
    slack: Floats,
    out: Expected,
) -> None:
    j, k, second = tags
    for i in range(z.shape[0]):
        x, other, linear = z[i, k], z[i, second], out.means[i, j]
        if math.isnan(x):
            out.variances[i, j] = math.inf
            continue
        is_lost = math.isnan(other)
        other = out.means[i, second] if is_lost else other
        mean, variance, slope, gain = _at(knots, table, x, other, linear)
        moved = 0.0
        for side in range(-1, 2 if slack[i, k] > 0 else -1, 2):
            moved = max(
                moved, abs(_at(knots, table, x + side * slack[i, k], other, linear)[0] - mean)
            )
        # Gaps blur the linear prediction, and beyond the knots the curve may go anywhere.
        beyond = max(knots[0] - x, x - knots[-1], 0.0)
        base = variance
        variance += gain * gain * max(out.variances[i, j] - usual, 0.0) + beyond * beyond
        variance += slope * slope * out.variances[i, second] if is_lost else 0.0
        out.means[i, j] = mean
        out.variances[i, j] = variance
        out.shares[i, j] = base / variance
        out.slack[i, j] = moved + abs(slope) * slack[i, second] + abs(gain) * out.slack[i, j]


@dataclass(frozen=True)
class Relation(State):
    """One tag's local fit."""

    tag: int
    along: int  # The tag in which it is local.
    second: int
    knots: Annotated[Floats, "knots"]
    # A knot's level and three slopes, its residual variance, and the covariance of those four.
    table: Annotated[Floats, "knots 21"]

    def is_consistent(self) -> bool:
        return self.knots.size > 1 and min(self.tag, self.along, self.second) >= 0

    def refine(self, z: Floats, slack: Floats, linear: Expected, usual: float) -> None:
        """Replace the tag's linear expectations, whose variance is `usual` without any gap."""
        tags = self.tag, self.along, self.second
        _refine(tags, self.knots, self.table, usual, z, slack, linear)

    def predict(self, z: Floats, linear: Floats) -> Floats:
        out = Expected(linear.copy(), *np.zeros((3, *z.shape)))
        self.refine(z, np.zeros_like(z), out, 0.0)
        return out.means[:, self.tag]


def _knots(x: Floats, count: int) -> Floats:
    # Between equal shares and equal widths, so that neither the bulk nor the tails go without.
    distinct = np.unique(x)
    if distinct.size <= count:
        return distinct
    places = np.searchsorted(np.sort(x), distinct) / x.size + distinct / np.ptp(distinct)
    return np.interp(np.linspace(places[0], places[-1], count), places, distinct)


def fit_relation(z: Floats, linear: Floats, tags: Ints, count: int) -> Relation | None:
    """Fit `tags[0]` along `tags[1]`, with up to so many knots, unless that does not vary."""
    columns = np.column_stack([z[:, tags], linear[:, tags[0]]])
    y, x, second, predicted = columns[~np.isnan(columns).any(axis=1)].T
    if x.size < MIN_SAMPLE or not np.ptp(x):
        return None
    knots = _knots(x, count)
    left, mix = between_knots(x, knots)
    owners = np.r_[left, left + 1]
    weights = np.r_[1 - mix, mix]
    design = np.tile([np.ones(x.size), x, second, predicted, y - predicted], 2)
    design[1] -= knots[owners]
    sums = np.empty((knots.size, 4, 5))
    for a, b in np.ndindex(4, 5):
        sums[:, a, b] = np.bincount(owners, weights * design[a] * design[b], knots.size)
    # A faint ridge leaves a knot without rows at the linear relation.
    inverses = np.linalg.inv(sums[:, :, :4] + 1e-3 * np.eye(4))
    slopes = (inverses @ sums[:, :, 4:])[:, :, 0]
    squares = (design[4] - np.einsum("ij,ji->i", slopes[owners], design[:4])) ** 2
    overall = np.average(squares, weights=weights) + 1e-6
    # A knot with hardly more rows than slopes has the linear relation's variance.
    spare = np.maximum(sums[:, 0, 0] - 4, 0)
    unexplained = np.var(y - predicted) / (1 + spare) ** 2
    local = np.bincount(owners, weights * squares, knots.size) / (1 + spare) + unexplained
    local += _POOLED * overall
    covariances = local[:, None] * inverses.reshape(-1, 16)
    table = np.column_stack([slopes + np.eye(4)[3], local, covariances])
    return Relation(int(tags[0]), int(tags[1]), int(tags[2]), knots, table)


def _likeliest_pairs(z: Floats, residuals: Floats) -> tuple[Ints, Ints, Floats]:
    # For each tag: the one to be local in, the second, and the share of its residual that they
    # explain within bins of the first.
    p = z.shape[1]
    gains = np.zeros((p, p, p))  # Along, second, tag.
    for k in range(p):
        edges = _knots(z[:, k], CHEAP_FOLDS)
        bins = np.searchsorted((edges[1:] + edges[:-1]) / 2, z[:, k])
        for rows in (bins == b for b in np.unique(bins)):
            own, rest = z[rows] - z[rows].mean(axis=0), residuals[rows]
            unit = own[:, k] / (np.linalg.norm(own[:, k]) + 1e-9)
            own -= np.outer(unit, unit @ own)
            own /= np.linalg.norm(own, axis=0) + 1e-6
            gains[k] += rest.sum(axis=0) ** 2 / len(rest) + (unit @ rest) ** 2 + (own.T @ rest) ** 2
    each = np.arange(p)
    gains[each, :, each] = gains[:, each, each] = 0
    along, second = np.divmod(gains.reshape(-1, p).argmax(axis=0), p)
    return along, second, gains[along, second, each] / (np.sum(residuals**2, axis=0) + 1e-12)


def find_relations(z: Floats, linear: Floats) -> list[Relation]:
    """Return the local fits that beat the linear relation in held-out stretches of the rows."""
    is_short = all(split.train.size < MIN_SAMPLE for split in stretch_splits(len(z)))
    if is_short or not 1 < z.shape[1] <= _MAX_TAGS:
        return []
    sample = sample_rows(len(z), SMALL_SAMPLE)
    along, second, shares = _likeliest_pairs(
        np.nan_to_num(z[sample]), np.nan_to_num(z - linear)[sample]
    )

    def best(j: int) -> Relation | None:
        tags = [j, along[j], second[j]]
        own, means, places = np.ascontiguousarray(z[:, tags]), linear[:, tags].copy(), np.arange(3)
        least = _EARNS * np.nansum((own[:, 0] - means[:, 0]) ** 2)
        chosen = 0
        for count in _KNOTS:
            error = 0.0
            for train, test in stretch_splits(len(z)):
                fit = fit_relation(own[train], means[train], places, count)
                predicted = fit.predict(own[test], means[test]) if fit else means[test, 0]
                error += np.nansum((own[test, 0] - predicted) ** 2)
            if error < least:
                least, chosen = error, count
        return fit_relation(z, linear, np.array(tags), chosen) if chosen else None

    promising = np.flatnonzero(shares > _EARNS / 2).tolist()
    return [relation for relation in map_threads(best, promising) if relation]
