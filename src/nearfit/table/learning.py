"""Learn an `Encoder` from training rows, as an estimator asks for it."""

import math
from dataclasses import dataclass, replace

import numpy as np

from nearfit._runtime.types import Floats, Ints
from nearfit._stats.folds import CHEAP_FOLDS, assign_folds
from nearfit._stats.latent import are_rescans, latent_directions
from nearfit._stats.rows import Training, feature_order
from nearfit._stats.sampling import MIN_GUESS, MIN_SAMPLE
from nearfit._stats.spectra import find_spectra, with_gaps_bridged
from nearfit._stats.ties import row_keys
from nearfit.table.arguments import require_finite
from nearfit.table.categories import category_effects
from nearfit.table.encoding import Column, Encoder
from nearfit.table.frame import Frame
from nearfit.table.values import Values

MAX_CATEGORIES = 10_000
_NO_CODES = np.empty((0, 0))


@dataclass(frozen=True)
class Coding:
    """What an estimator asks of its features."""

    max_indicators: int = 12  # A category of more levels becomes one feature: its effect on y.
    reorder: bool = True  # Put them in an order that their values decide.
    prune: bool = True  # With `reorder`, leave constant ones out.
    finds_spectra: bool = False  # Their columns keep their order, and come last.
    room: float = math.inf  # With more columns than this, latent directions replace the spectra.
    is_kernel: bool = False  # X is a precomputed kernel: column j belongs to row j.


def _number_column(
    name: str, values: Values, lowest: float, highest: float, missing: int
) -> Column:
    if missing == values.numbers.size:
        return Column(name, values.kind, 0.0, 0.0, None, False, [], _NO_CODES)
    fill = float(np.nanmedian(values.numbers)) if missing else None
    # From enough missing values, a model learns what they mean; with fewer, they are imputed.
    return Column(name, values.kind, lowest, highest, fill, missing < MIN_SAMPLE, [], _NO_CODES)


def _category_column(name: str, values: Values, max_indicators: int) -> Column:
    # A category of many levels gets zeros here, and its effects once the others are coded.
    seen, counts = np.unique(values.numbers.astype(np.int64), return_counts=True)
    if seen.size > MAX_CATEGORIES and seen.size < 0.9 * values.numbers.size:
        raise ValueError(
            f"Column {name!r} has {seen.size:,} categories, and the limit is "
            f"{MAX_CATEGORIES:,}. Group them, or leave the column out."
        )
    codes = np.zeros((seen.size, 1))
    if seen.size == 2:
        codes[counts.argmin()] = 1
    elif 2 < seen.size <= max_indicators:
        codes = np.eye(seen.size)
    codes = np.vstack([codes, counts @ codes / counts.sum()])
    return Column(name, "category", 0.0, 0.0, None, True, [values.labels[i] for i in seen], codes)


def _describe(frame: Frame, coding: Coding) -> list[Column]:
    names = frame.names or [f"x{j + 1}" for j in range(len(frame.kinds))]
    by_column = np.ascontiguousarray(frame.data.T)
    ranges = (reduce(by_column, axis=1).tolist() for reduce in (np.fmin.reduce, np.fmax.reduce))
    missing = np.isnan(by_column).sum(axis=1).tolist()
    return [
        _category_column(names[j], frame.column(j), coding.max_indicators)
        if frame.kinds[j] == "category"
        else _number_column(names[j], frame.column(j), *facts)
        for j, facts in enumerate(zip(*ranges, missing, strict=True))
    ]


def _folds(frame: Frame, y: Floats, groups: Ints | None) -> Ints:
    return assign_folds(row_keys(frame.data, y) if groups is None else groups, CHEAP_FOLDS)


def _with_spectra_last(encoder: Encoder) -> Encoder:
    # A spectrum is missing as a whole, which its first column's mark says.
    marked = [j for spectrum in encoder.spectra for j in range(spectrum.start + 1, spectrum.stop)]
    order = encoder.order[~np.isin(encoder.owners[encoder.order], marked)]
    return replace(encoder, order=np.r_[order[~np.isin(order, encoder.sampled)], encoder.sampled])


def learn_encoder(
    frame: Frame, y: Floats, weights: Floats, groups: Ints | None, coding: Coding
) -> tuple[Encoder, Training]:
    """Return the encoder and the training rows. Rows without any predictor get weight zero."""
    if not np.isfinite(frame.data).all():
        require_finite(frame.data, "X", frame.names, not coding.is_kernel)
        weights = weights * ~np.isnan(frame.data).all(axis=1)
        if not weights.any():
            raise ValueError("No usable row is left: none has a value in X.")
    rows = slice(None) if weights.all() else np.flatnonzero(weights)
    is_number = np.array([kind in ("number", None) for kind in frame.kinds])
    is_crowded = len(frame.kinds) > coding.room
    spectra = find_spectra(frame.data[rows], is_number & (coding.finds_spectra or is_crowded))
    if spectra:
        frame = replace(frame, data=with_gaps_bridged(frame.data, spectra))
    columns = _describe(frame.take(rows), coding)
    for span in (spectrum.span for spectrum in spectra):  # No fill can stand in for a band.
        columns[span] = [replace(column, imputes=True) for column in columns[span]]
    for j, spelling in frame.spellings.items():
        columns[j] = replace(columns[j], **spelling._asdict())
    width = sum(len(column.feature_names) for column in columns)
    encoder = Encoder(columns, frame.names is not None, np.arange(width), np.zeros(width))
    X, _, _, places = encoder.encode(frame)
    many = [j for j, c in enumerate(columns) if len(c.categories) > max(coding.max_indicators, 2)]
    if many:
        levels = [columns[j].positions(frame.take(rows).column(j)) for j in many]
        sizes = [len(columns[j].categories) for j in many]
        folds = _folds(frame.take(rows), y[rows], None if groups is None else groups[rows])
        codings = category_effects(X[rows], levels, sizes, y[rows], weights[rows], folds)
        for j, effects in zip(many, codings, strict=True):
            columns[j].codes[:-1, 0] = effects.of_levels
            X[rows, np.searchsorted(encoder.owners, j)] = effects.of_rows
    constants = X[np.argmax(weights > 0)].copy()
    order = encoder.order
    if coding.is_kernel:
        if width != len(X):
            raise ValueError(f"A precomputed kernel must be a square matrix; got shape {X.shape}.")
        order = order[rows]
    elif coding.reorder and width > 1:
        order = feature_order(X[rows], y[rows], weights[rows], coding.prune)
    encoder = replace(encoder, order=order, constants=constants, spectra=spectra)
    encoder = _with_spectra_last(encoder) if spectra else encoder
    constants[encoder.order] = 0
    X = np.ascontiguousarray(X[:, encoder.selection])
    given = Training(X, y, weights, groups, levels=places)
    if not (spectra and is_crowded):
        return encoder, given
    return _in_latent_directions(encoder, given, frame, rows)


def _in_latent_directions(
    encoder: Encoder, given: Training, frame: Frame, rows: Ints | slice
) -> tuple[Encoder, Training]:
    # Scans of one sample share its y, and would give each other away.
    used = given.take(rows)
    repeats = np.unique(used.y, return_inverse=True)[1] if used.groups is None else used.groups
    is_measured = used.groups is not None or repeats.max() >= MIN_GUESS
    folds = _folds(frame.take(rows), used.y, repeats if is_measured else None)
    directions, scores = latent_directions(used, encoder.seen_spectra, folds)
    first = encoder.seen_spectra[0].start
    X = given.X[:, : first + directions.shape[1]].copy()
    X[rows, first:] = scores
    groups = given.groups
    if groups is None and is_measured and are_rescans(scores, repeats):
        groups = np.zeros(len(X), np.int64)
        groups[rows] = repeats
    encoder = replace(encoder, order=encoder.order[: X.shape[1]], directions=directions)
    return encoder, replace(given, X=X, groups=groups)
