"""What a history gains only where the forward folds support it: dead times, a trend, and UTC."""

from dataclasses import replace

import numpy as np

from nearfit._runtime.types import Bools, Floats, Ints
from nearfit._stats.folds import forward_splits
from nearfit._stats.moving import moving_averages
from nearfit._stats.ridge import best_penalty
from nearfit._stats.rows import Training
from nearfit._stats.sampling import MIN_SAMPLE, SMALL_SAMPLE, sample_rows
from nearfit._stats.scaling import moments
from nearfit.timeseries.history import HALF_LIVES, Extended, History, InputRows, rows_at
from nearfit.timeseries.stages import ridge_residuals

# A dead time must lower each fold's squared error to this share. Nearer 1, slow noise passes for
# one; tests/timeseries has records with and without.
_EARNS = 0.9


def refined(
    history: History,
    inputs: InputRows,
    extended: Extended,
    rows: Training,
    places: Ints,
    is_input: Bools,
    is_timed: bool,
) -> History:
    """Return the history with its additions. `rows` are encoded, from these `places`."""
    if len(rows) < 2 * MIN_SAMPLE:
        return history
    sample = sample_rows(len(rows), SMALL_SAMPLE)
    rows = rows.take(sample)
    places = places[sample]
    errors = _fold_errors(rows)

    if history.cycles.size and np.ptp(inputs.offsets) > 0:  # The sun keeps no summer time.
        local, utc = (
            history.calendar((inputs.times + shift)[places]) for shift in (inputs.offsets, 0)
        )
        plain = replace(rows, X=rows.X[:, is_input])
        is_local = _fold_errors(_with(plain, local)).sum() <= _fold_errors(_with(plain, utc)).sum()
        history = replace(history, is_local=bool(is_local))

    timed = _with(rows, extended.moments[places] - extended.moments[-1])
    without = min(errors, _fold_errors(rows, is_input), key=np.sum)
    with_trend = min(_fold_errors(timed), _fold_errors(timed, np.r_[is_input, True]), key=np.sum)
    # A random walk looks like a trend for a while, so a trend must halve the error in every fold.
    if is_timed and (with_trend < without / 2).all():
        history = replace(history, has_trend=True)
        rows = timed
        errors = _fold_errors(rows)

    values = extended.features[:, history.sources]
    known = np.maximum.accumulate(extended.moments)
    while (guess := _likeliest_dead_time(rows, values, known, places)) is not None:
        source, peak = guess
        trials = {}
        for dead_time in range(max(peak - 2, 1), peak + 1):  # A lag moves the peak later.
            delayed = values[rows_at(known, known - dead_time), source][:, None]
            state = np.zeros((1, history.half_lives.size))
            means = moving_averages(delayed, extended.steps, history.half_lives, state)[:, 0]
            trial = _with(rows, np.hstack([delayed, means])[places])
            trials[dead_time] = _fold_errors(trial), trial
        dead_time = min(trials, key=lambda key: trials[key][0].sum())
        if not (trials[dead_time][0] < _EARNS * errors).all():
            break
        errors, rows = trials[dead_time]
        history = replace(
            history, delayed=[*history.delayed, source], dead_times=[*history.dead_times, dead_time]
        )
        if len(history.delayed) == len(history.sources):
            break
    return history


def _with(rows: Training, columns: Floats) -> Training:
    return replace(rows, X=np.column_stack([rows.X, columns]))


def _fold_errors(rows: Training, used: Bools | None = None) -> Floats:
    splits = forward_splits(len(rows))
    residuals = ridge_residuals(rows, used, splits) / (np.ptp(rows.y) or 1)
    weights = rows.weights[-residuals.shape[1] :]
    residuals = residuals[best_penalty(residuals, weights)]
    starts = [split.test[0] - splits[0].test[0] for split in splits]
    return np.add.reduceat(weights * residuals**2, starts)


def _likeliest_dead_time(
    rows: Training, values: Floats, known: Floats, places: Ints
) -> tuple[int, int] | None:
    # The source and lag of the largest partial correlation with y, given the features so far.
    lags = np.arange(1, 1 + int(min(HALF_LIVES[-1], np.ptp(known) / 20)))
    center, sd = moments(rows.X, rows.weights)
    design = np.column_stack([np.ones(len(rows)), (rows.X - center) / np.where(sd > 0, sd, 1)])
    eigenvalues, axes = np.linalg.eigh(design.T @ design)
    basis = design @ axes / np.sqrt(np.abs(eigenvalues) + 1e-9 * len(rows))
    y = (rows.y - rows.y.mean()) / (np.ptp(rows.y) or 1)
    residuals = y - basis @ (y @ basis)
    past = rows_at(known, known[places, None] - lags)
    best = None
    most = (1 - _EARNS) * (residuals @ residuals) + 1e-12 * (y @ y)
    for source, column in enumerate(values.T if lags.size else []):
        lagged = (column[past] - column.mean()) / (np.ptp(column) or 1)
        squares = np.square(lagged).sum(axis=0)
        unexplained = squares - np.square(basis.T @ lagged).sum(axis=0)
        gains = (residuals @ lagged) ** 2 / (np.abs(unexplained) + 1e-6 * squares + 1e-300)
        if gains.max() > most:
            most = gains.max()
            best = source, int(lags[gains.argmax()])
    return best
