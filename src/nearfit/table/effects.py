"""What each column does to a prediction: accumulated local effects (Apley and Zhu 2020).

Rows move only within their own bin, and collinear columns move together. So the model is never
asked about mixtures of values that the data rule out. Collinear columns that act mainly by how
they differ are shown apart. A spectrum has an importance along its length instead.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
import pandas as pd

from nearfit._runtime.types import Floats, Ints
from nearfit._stats.sampling import SMALL_SAMPLE
from nearfit._stats.spectra import Spectrum, find_spectra, hats, with_gaps_bridged

Predict = Callable[[Floats], Floats]

# tests/workbench/test_effects.py holds each of these.
_MAX_CELLS = 3e7  # Rows, times columns, times moves: on wide tables, it trades precision for time.
_BINS = 40  # More would show finer turns, in a longer table of effects.
_ROWS_PER_BIN = 12  # With fewer, interactions make the curve noisy; with more, turns are lost.
_COLLINEAR = 0.9  # Rank correlation. Lower merges distinct effects; higher asks about no real row.
_STEP = 0.05  # Of a band's distance from the mean spectrum: small, so that the row stays typical.
_SWAPS = 6  # Permutations of a category. Each costs a prediction, and lessens the noise.


@dataclass(frozen=True)
class Effect:
    """The effect of one column, or of several that move together, about its mean."""

    columns: list[int]  # The first is the one that `grid` measures.
    grid: Floats
    values: Floats
    importance: float  # The sd over the rows of what it adds, interactions included.
    is_spectrum: bool = False  # Then `values` are the importance of the band around each column.
    offset_by: tuple[int, ...] = ()  # Collinear columns whose effects mostly cancel this one.


class _Steps(NamedTuple):
    """The local effects of one column."""

    edges: Floats  # Of the bins.
    bins: Ints  # Each row's, as the position of its upper edge.
    changes: Floats  # In each row's prediction, across its bin.


def collinear_sets(table: Floats, is_category: list[bool]) -> list[list[int]]:
    """Group the columns; each set is led by the column that the others follow most closely."""
    ranks = pd.DataFrame(table).rank().to_numpy(copy=True)
    ranks = np.nan_to_num(ranks - np.nansum(ranks, 0) / np.maximum(np.isfinite(ranks).sum(0), 1))
    ranks[:, is_category] = 0
    ranks /= np.maximum(np.linalg.norm(ranks, axis=0), 1e-300)
    correlations = np.abs(ranks.T @ ranks)
    correlations *= correlations > _COLLINEAR
    free = np.ones(len(correlations), bool)
    sets = []
    for j in np.argsort(-correlations.sum(axis=0).round(9), kind="stable").tolist():
        if free[j]:
            free[j] = False
            sets.append([j, *np.flatnonzero(free & (correlations[j] > 0)).tolist()])
            free[sets[-1]] = False
    return sets


def _steps(predict: Predict, table: Floats, columns: list[int], bins: int) -> _Steps:
    lead = table[:, columns[0]]
    levels = np.linspace(0, 1, bins + 1).clip(0.005, 0.995)
    edges = np.unique(np.quantile(lead, levels, method="nearest"))
    edges = edges if edges.size > 1 else np.unique(lead)[[0, -1]]
    places = np.clip(np.searchsorted(edges, lead), 1, edges.size - 1)
    ends = []
    for edge in edges[places - 1], edges[places]:
        moved = table.copy()
        for j in columns[1:]:  # Each follows its own quantiles, and keeps its offset from them.
            known = np.isfinite(table[:, j])
            across = np.sort(lead[known])
            up = np.sort(table[known, j])
            is_rising = np.corrcoef(lead[known], table[known, j])[0, 1] > 0
            across, first, counts = np.unique(across, return_index=True, return_counts=True)
            path = (up if is_rising else up[::-1])[first + counts // 2]
            moved[:, j] += np.interp(edge, across, path) - np.interp(lead, across, path)
        moved[:, columns[0]] = edge
        ends.append(predict(moved))
    return _Steps(edges, places, np.nan_to_num(ends[1] - ends[0]))


def _bin_means(places: Ints, values: Floats, size: int) -> Floats:
    return np.bincount(places, values, size) / np.maximum(np.bincount(places, minlength=size), 1)


def _of_numbers(predict: Predict, table: Floats, columns: list[int]) -> Effect:
    table = table[np.isfinite(table[:, columns[0]])]
    lead = table[:, columns[0]]
    if np.unique(lead).size < 2:
        return Effect(columns, lead[:1], np.zeros(lead[:1].size), 0.0)
    is_alone = table.shape[1] == len(columns)  # Then steps have no noise, and bins may be fine.
    bins = 15 * _BINS if is_alone else int(np.clip(len(table) // _ROWS_PER_BIN, 4, _BINS))
    fine = _steps(predict, table, columns, bins)
    curve = np.cumsum(_bin_means(fine.bins, fine.changes, fine.edges.size))
    at_rows = np.interp(lead, fine.edges, curve)
    # Where rows disagree about a step, the column acts through others. A quartile is about one
    # sd wide, and a step between two values of a 0/1 column is two or more.
    wide = _steps(predict, table, columns, 4)
    interactions = wide.changes - _bin_means(wide.bins, wide.changes, wide.edges.size)[wide.bins]
    spread = np.searchsorted(wide.edges, lead).clip(max=wide.edges.size - 1).std()
    importance = np.hypot(at_rows.std(), interactions.std() * min(spread, 1))
    return Effect(columns, fine.edges, curve - at_rows.mean(), float(importance))


def _of_category(predict: Predict, table: Floats, j: int, base: Floats) -> Effect:
    # Each row's prediction, less the same with the column permuted (as in Breiman 2001).
    rng = np.random.default_rng(0)
    changes = np.empty((_SWAPS, len(table)))
    for change in changes:
        moved = table.copy()
        moved[:, j] = rng.permutation(table[:, j])
        change[:] = np.nan_to_num(base - predict(moved))
    levels, places = np.unique(table[:, j], return_inverse=True)
    values = _bin_means(places, changes.mean(axis=0), levels.size)
    importance = np.sqrt(np.mean(changes**2) / 2)
    return Effect([j], levels, values - values[places].mean(), float(importance))


def _of_set(predict: Predict, table: Floats, columns: list[int]) -> list[Effect]:
    together = _of_numbers(predict, table, columns)
    if len(columns) == 1:
        return [together]
    # What the columns do besides moving together shows when rows that are neighbours in the first
    # trade all of them: a conditional permutation (Strobl et al. 2008).
    ordered = table[np.argsort(table[:, columns[0]], kind="stable")]
    traded = ordered[1:].copy()
    traded[:, columns] = ordered[:-1, columns]
    apart = np.sqrt(np.mean(np.nan_to_num(predict(traded) - predict(ordered[1:])) ** 2) / 2)
    joint = float(np.hypot(together.importance, apart))
    if apart <= together.importance:
        return [replace(together, importance=joint)]
    # Each one's curve is then true, but mostly cancels the others': none adds more than all do.
    each = [_of_numbers(predict, table, [j]) for j in columns]
    factor = min(joint / (max(effect.importance for effect in each) or 1), 1)
    return [
        replace(
            effect,
            importance=factor * effect.importance,
            offset_by=tuple(k for k in columns if k != j),
        )
        for j, effect in zip(columns, each, strict=True)
    ]


def _of_spectrum(predict: Predict, table: Floats, spectrum: Spectrum, base: Floats) -> Effect:
    # Each band in turn moves a little toward the mean spectrum, tapered so as to leave no edge.
    curves = np.ma.masked_invalid(table[:, spectrum.span])
    away = (curves - curves.mean(axis=0)).filled(0)
    bands = hats(spectrum.width, min(spectrum.width, _BINS))
    sds = []
    for band in bands.T:
        moved = table.copy()
        moved[:, spectrum.span] -= _STEP * band * away
        sds.append(np.nan_to_num(base - predict(moved)).std() / _STEP)
    moved[:, spectrum.span] = np.roll(table[:, spectrum.span], 1, axis=0)
    importance = np.sqrt(np.mean(np.nan_to_num(base - predict(moved)) ** 2) / 2)
    columns = np.arange(spectrum.start, spectrum.stop)
    factor = min(importance / (max(sds) or 1), 1)  # Bands mostly cancel: none adds more than all.
    return Effect(columns.tolist(), 1.0 * columns, factor * bands @ sds, float(importance), True)


def local_effects(predict: Predict, table: Floats, is_category: list[bool]) -> list[Effect]:
    """Return every column's effect, the most important first."""
    spectra = find_spectra(table, ~np.array(is_category))
    others = np.ones(table.shape[1], bool)
    for spectrum in spectra:
        others[spectrum.span] = False
    moves = others.sum() + _BINS * len(spectra)
    n_rows = int(np.clip(_MAX_CELLS / (moves * table.shape[1]), 50, SMALL_SAMPLE))
    table = table[np.random.default_rng(0).permutation(len(table))[:n_rows]]
    table = with_gaps_bridged(table, spectra)
    base = predict(table)
    effects = [_of_spectrum(predict, table, spectrum, base) for spectrum in spectra]
    for places in collinear_sets(table[:, others], np.array(is_category)[others].tolist()):
        columns = np.flatnonzero(others)[places].tolist()
        if is_category[columns[0]]:
            effects.append(_of_category(predict, table, columns[0], base))
        else:
            effects += _of_set(predict, table, columns)
    return sorted(effects, key=lambda effect: -effect.importance)


def importance_shares(effects: list[Effect]) -> Floats:
    """Return each column's share of the importance; collinear columns divide theirs equally."""
    shares = np.zeros(sum(len(effect.columns) for effect in effects))
    for effect in effects:
        parts = effect.values if effect.is_spectrum else np.ones(len(effect.columns))
        shares[effect.columns] = effect.importance * parts / (parts.sum() or 1)
    return shares / (shares.sum() or 1)
