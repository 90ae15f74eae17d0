"""Do a row's tags look like the training rows, and agree with each other?

Each number, and each common label as 0 or 1, has two channels: its standardised value, and its
residual from what the others expect. Their limits come from held-out stretches.
"""

from dataclasses import dataclass, field, replace
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from nearfit._runtime.state import State
from nearfit._runtime.types import Bools, Floats, Ints
from nearfit._stats.folds import out_of_fold, stretch_splits
from nearfit._stats.moving import MAX_CHANNELS
from nearfit.monitor.agreement import Agreement, fit_agreement
from nearfit.monitor.causes import keep_to_one, suspects
from nearfit.monitor.charts import Charted, Charts, fit_charts
from nearfit.monitor.findings import (
    MODEL_ERROR,
    NO_ALARMS,
    RANGE,
    RELATION,
    Alarms,
    Finding,
    Tags,
    alarms_at,
)
from nearfit.table.thresholds import RARE

_IS_ON, _KIND, _CAUSE = range(3)  # Of the last row, in the state; `keep_to_one` has two places.


class Standardised(NamedTuple):
    """Rows in the agreement's terms."""

    z: Floats
    slack: Floats
    channels: Floats
    means: Floats
    shares: Floats  # Of the channels, as `Charts.follow` takes them.


@dataclass(frozen=True)
class InputTest(State):
    """The limits of healthy tags."""

    columns: list[int]  # The tag of each of the agreement's variables.
    agreement: Agreement
    charts: Charts
    labels: list[int] = field(default_factory=list)  # The last variables mark these labels.

    def is_consistent(self) -> bool:
        sizes = {self.charts.sds.shape[1] / 2, len(self.columns), self.agreement.center.size}
        return len(sizes) == 1 and len(self.labels) <= len(self.columns)

    def start(self) -> Floats:
        """Return the charts' state, and the last row's alarm."""
        charts = self.charts.start()
        return np.zeros((len(charts) + 4, charts.shape[1]))

    def expected(self, values: Floats, tag: int) -> Floats | None:
        """Return what the others expect of a number, less and plus two sds: shape (3, rows)."""
        if tag not in self.columns[: len(self.columns) - len(self.labels)]:
            return None
        j = self.columns.index(tag)
        z = self.agreement.scores(_variables(values, self.columns, self.labels))
        means, variances, *_ = self.agreement.expected(z, np.zeros_like(z))
        sds = np.sqrt(variances) * self.charts.sds[0, len(self.columns) + j]
        return np.array([self.agreement.values(means + k * sds)[:, j] for k in (0, -2, 2)])

    def judge(self, tags: Tags, state: Floats) -> Finding:
        X = _variables(tags.values, self.columns, self.labels)
        rows = _standardised(self.agreement, X, tags.slack[:, self.columns])
        charted = self.charts.follow(rows.channels, rows.shares, state[:-4])
        p_values = np.where(np.isnan(X).all(axis=1), np.nan, self.charts.p_values(charted.ratios))
        is_on = charted.ratios > self.charts.threshold
        at = np.flatnonzero(is_on)
        last = state[-4:, 0]
        alarms = NO_ALARMS
        if at.size:
            is_new = ~np.r_[last[_IS_ON] > 0, is_on][at]
            some = Standardised(*(part[at] for part in rows))
            alarms = self._blamed(some, Charted(*(part[at] for part in charted)), is_new, last)
            alarms["row"] = at[alarms["row"]]
            alarms["p_value"] = p_values[alarms["row"]]
            alarms["onset"] = tags.places[alarms["row"]]
        last[_IS_ON] = is_on[-1]
        return Finding(p_values, alarms)

    def _blamed(self, rows: Standardised, charted: Charted, is_new: Bools, last: Floats) -> Alarms:
        count = len(self.columns)
        threshold = self.charts.threshold

        def corrected(some: Ints, *variables: Ints) -> tuple[Bools, Floats]:
            z = rows.z[some]
            channels, means = rows.channels[some], rows.means[some]
            each = np.arange(some.size)
            for j in variables:
                z[each, j] = np.where(np.isnan(z[each, j]), np.nan, means[each, j])
                channels, (means, *_) = self.agreement.channels(z, rows.slack[some])
            alone = self.charts.alone(channels)
            return alone.ratios <= threshold, alone.strengths.reshape(-1, 2, count).max(axis=1)

        values, residuals = charted.strengths.reshape(-1, 2, count).transpose(1, 0, 2)
        is_held = charted.speaker < 0
        could_be, pairs = suspects(
            np.maximum(values, residuals),
            threshold,
            np.flatnonzero(charted.speaker == 0),
            corrected,
        )
        first = np.empty(is_new.size, np.int64)
        # The averages lag, so only a row by itself changes the cause at once.
        lag = 4 * self.charts.half_lives[-1]
        patience = np.select([is_new, is_held, charted.speaker > 0], [-1, np.inf, lag])
        cause = last[_CAUSE:].copy()
        keep_to_one(could_be, patience, cause, first)
        last[_CAUSE:] = cause
        double = np.flatnonzero(pairs[:, 0] >= 0)
        at = np.r_[np.arange(first.size), double]
        blamed = np.r_[first, pairs[double].sum(axis=1) - first[double]]

        # A value that is far out also disagrees with the others.
        is_far = values[at, blamed] >= np.minimum(residuals[at, blamed] / 2, threshold)
        kinds = np.where(is_far, RANGE, RELATION)
        fresh = np.maximum.accumulate((1 + np.arange(first.size)) * ~is_held)
        kinds[: first.size] = np.r_[last[_KIND], kinds][fresh]
        last[_KIND] = kinds[first.size - 1]
        channels = blamed + count * (kinds == RELATION)
        errors = self.agreement.values(rows.z) - self.agreement.values(rows.means)
        return alarms_at(
            at,
            cause=np.array(self.columns)[blamed],
            kind=kinds,
            size=np.where(
                is_held[at], np.nan, rows.channels[at, channels] / self.charts.sds[0, channels]
            ),
            error=np.nan_to_num(errors[at, blamed]),
        )


def _variables(values: Floats, columns: list[int], labels: list[int]) -> Floats:
    X = values[:, columns]
    if labels:
        places = X[:, -len(labels) :]
        places[:] = np.where(places >= 0, places == labels, np.nan)
    return X


def _standardised(agreement: Agreement, X: Floats, slack: Floats) -> Standardised:
    z = agreement.scores(X)
    slack = np.ascontiguousarray(
        slack / agreement.unit / np.cosh(np.nan_to_num(z) / agreement.knee)
    )
    channels, expected = agreement.channels(z, slack)
    shares = np.hstack([np.ones(z.shape), expected.shares])
    return Standardised(z, slack, channels, expected.means, shares)


def fit_input_tests(tags: Tags, is_label: Bools, in_order: bool) -> list[InputTest]:
    """Learn from healthy rows. Unless they are `in_order`, a file to check may be sorted.

    A wide table, such as one of spectra, has a test for each run of its columns.
    """
    values = tags.values
    varies = (np.fmin.reduce(values) < np.fmax.reduce(values)) & ~tags.is_muted
    columns = np.flatnonzero(varies & ~is_label).tolist()
    labels: list[int] = []
    for j in np.flatnonzero(varies & is_label).tolist():
        counts = np.bincount(values[values[:, j] >= 0, j].astype(np.int64))
        common = np.flatnonzero(counts > RARE * counts.sum())
        if counts[common].sum() > (1 - RARE) * counts.sum():  # Then the others imply one.
            common = common[common != counts.argmax()]
        columns += [j] * common.size
        labels += common.tolist()
    count = -(-len(columns) // MAX_CHANNELS)
    numbers = len(columns) - len(labels)
    edges = np.linspace(0, len(columns), count + 1).astype(int)
    tests = (
        _fit_test(tags, columns[a:b], labels[max(a - numbers, 0) : max(b - numbers, 0)], in_order)
        for a, b in pairwise(edges)
    )
    # They share the level (Bonferroni).
    return [replace(t, charts=replace(t.charts, rarity=count * t.charts.rarity)) for t in tests]


def _fit_test(tags: Tags, columns: list[int], labels: list[int], in_order: bool) -> InputTest:
    X = _variables(tags.values, columns, labels)
    slack = tags.slack[:, columns]
    if not in_order:
        order = np.lexsort(X.T)[np.random.default_rng(0).permutation(len(X))]
        X, slack = X[order], slack[order]
    whole = fit_agreement(X)

    def held_out(train: Ints, test: Ints) -> Floats:
        rows = _standardised(fit_agreement(X[train], whole), X[test], slack[test])
        return np.stack([rows.channels.T, rows.shares.T])

    channels, shares = out_of_fold(held_out, stretch_splits(len(X)))[1].transpose(0, 2, 1)
    # Sorting moves a value as far as it goes, and a residual unless it is small.
    residual_sds = np.maximum(whole.precision.diagonal() ** -0.5, MODEL_ERROR)
    sorting = None if in_order else np.r_[np.ones(len(columns)), residual_sds]
    # A local fit's residuals may be 0 in most rows, so they are held to its own variances.
    least = np.full(2 * len(columns), 1e-3)
    least[[len(columns) + relation.tag for relation in whole.relations]] = 1
    return InputTest(columns, whole, fit_charts(channels, shares, least, sorting), labels)
