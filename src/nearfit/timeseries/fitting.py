"""Fit one record: its sampling, its history, the three stages, and the correction."""

from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from nearfit._runtime.progress import Report, silent
from nearfit._runtime.types import Bools, Floats, Ints
from nearfit._stats.folds import forward_splits, stretches
from nearfit._stats.rows import Training
from nearfit._stats.scaling import relative_weights
from nearfit._stats.ties import held_readings
from nearfit.calibration.bounds import natural_bounds
from nearfit.models.base import Regressor, check_width
from nearfit.models.fit import Fit
from nearfit.models.linear import LinearRegressor
from nearfit.models.methods import method_name
from nearfit.models.parameters import check_parameters
from nearfit.table.dataset import Dataset
from nearfit.table.encoding import Encoder
from nearfit.table.imputation import pick_donors
from nearfit.table.learning import Coding, learn_encoder
from nearfit.timeseries import stages
from nearfit.timeseries.correction import Facts, learn_correction
from nearfit.timeseries.history import Extended, History, InputRows, learn_history
from nearfit.timeseries.journal import JOURNAL_ROWS, fields, hashed_rows
from nearfit.timeseries.record import RecordModel
from nearfit.timeseries.sampling import Sampling, learn_sampling
from nearfit.timeseries.selection import refined


class Forward(NamedTuple):
    """Each row's predictions from earlier rows alone; NaN where it was not tested."""

    frozen: Floats
    updated: Floats  # With the correction, from every earlier reading.
    mean: Floats
    last: Floats  # The reading before.


class FittedRecord(NamedTuple):
    """A model, and what it made of its rows."""

    model: RecordModel
    inputs: Floats  # Each row's, with the values that hold for it.
    has_inputs: Bools
    forward: Forward


def timeline(times: Floats | None, has_inputs: Bools, start: float) -> Floats:
    """Return a time for each row. Without a time column, the rows with inputs are counted."""
    if times is None:
        return start + np.cumsum(has_inputs) + 0.5 * ~has_inputs
    if not np.isnan(times).any():
        return times
    return pd.Series(times).ffill().bfill().fillna(start).to_numpy()


def row_times(data: Dataset) -> Floats:
    """Return the `timeline` of training rows that each have some input."""
    return timeline(None if data.time is None else data.times, np.ones(data.y.size, bool), 0.0)


class _Encoded(NamedTuple):
    extended: Extended
    encoder: Encoder
    rows: Training
    is_input: Bools
    current: Ints


def _encoded(
    data: Dataset, history: History, inputs: InputRows, readings: Ints, parents: Ints
) -> _Encoded:
    extended = history.extended(inputs, history.cold())
    frame = history.frame(extended.features[parents], data.inputs)
    blocks = stretches(readings.size, stages.STRETCHES)
    encoder, given = learn_encoder(
        frame, data.y[readings], data.weights[readings], blocks, Coding()
    )
    columns = encoder.owners[encoder.order]
    is_trend = history.has_trend & (columns == len(frame.kinds) - 1)
    return _Encoded(
        extended,
        encoder,
        Training(given.X, given.y, relative_weights(given.weights)),
        is_input=(columns < len(data.inputs.kinds)) | is_trend,
        current=np.flatnonzero(~np.isin(columns, history.average_columns) & ~is_trend),
    )


def fit_record(
    data: Dataset, estimator: Regressor[Any], report: Report = silent
) -> FittedRecord | None:
    """Fit rows in time order, unless no reading has any input."""
    check_parameters(estimator)
    has_inputs = ~data.inputs.is_blank
    if not has_inputs.any():
        return None
    times = timeline(None if data.time is None else data.times, has_inputs, 0.0)
    y = np.where(data.weights > 0, data.y, np.nan)
    sampling = learn_sampling(data.inputs, times, y, data.time is not None)
    offsets = np.zeros(y.size) if data.offsets is None else data.offsets
    inputs = InputRows(
        sampling.numbers(data.inputs)[has_inputs], times[has_inputs], offsets[has_inputs]
    )
    parents = sampling.parents(times, inputs.times, inputs.times.size)
    parents[has_inputs] = np.arange(inputs.times.size)
    readings = np.flatnonzero(~np.isnan(y) & (parents >= 0))
    if not readings.size:
        return None
    if (changes := held_readings(y[readings])) is not None:  # Only a new value is evidence.
        readings = readings[changes]
    places = parents[readings]

    history = learn_history(sampling, inputs, data.time_kind == "date")
    encoded = _encoded(data, history, inputs, readings, places)
    better = refined(
        history,
        inputs,
        encoded.extended,
        encoded.rows,
        places,
        encoded.is_input,
        data.time is not None,
    )
    if better is not history:
        history = better
        encoded = _encoded(data, history, inputs, readings, places)
    extended, encoder, rows, is_input, current = encoded
    history = replace(history, end=extended.position)

    check_width(estimator, current.size + 1)  # With the calendar, and a ridge's prediction.
    nonlinear = None if isinstance(estimator, LinearRegressor) else estimator
    rows = stages.without_gross_errors(rows, is_input)
    settings = stages.tune(rows, stages.Options(nonlinear, is_input, current), report)
    errors = stages.calibrate_forward(rows, settings)
    predictor = stages.solve(rows, settings)
    fit = Fit(encoder, pick_donors(rows.X), predictor, natural_bounds(rows, clips=True), errors)
    # A lab's results may come forward-filled later on, though they did not in training.
    is_lab = 2 * readings.size < inputs.times.size and np.diff(rows.y).all()
    holds_readings = bool(changes is not None or is_lab)
    model = RecordModel(
        method_name(estimator), history, fit, estimator.n_jobs, holds_readings=holds_readings
    )

    tested = settings.tested
    unknown = model.cold().unknown
    extra = model.sensitivity.variances(extended, unknown)[places[tested]]
    usual = float(extra.mean()) if tested.size else 0.0
    sds = errors.about(settings.predicted).sd
    # Each fold had a model of its own, so the correction must forget between them.
    starts = np.isin(tested, [test[0] for _, test in forward_splits(len(rows))])
    moments = extended.moments[places[tested]]
    moments = moments - 1e8 * (starts.sum() - np.cumsum(starts))
    facts = Facts(
        moments,
        settings.predicted,
        sds,
        np.maximum(extra - usual, 0),
        rows.X[tested, :0],
    )
    learned = learn_correction(facts, rows.y[tested], rows.X[tested], is_input)
    # A shift is reported for at least a day, so that someone sees it however quick the rows are.
    patience = max(model.patience, (data.time_kind == "date") / sampling.step)
    model = replace(model, correction=learned.correction, usual_extra=usual, patience=patience)
    journal = _journal(model, data, times, has_inputs, parents, inputs, extended)
    progress = replace(
        model.now,
        unknown=unknown,
        filters=learned.filters,
        journal=journal,
        last_reading=float(rows.y[-1]),
    )

    forward = Forward(*np.full((4, y.size), np.nan))
    forward.frozen[readings[tested]] = settings.predicted
    forward.updated[readings[tested]] = fit.bounds.clipped(
        settings.predicted + learned.estimates.corrections
    )
    forward.updated[readings[tested[starts]]] = np.nan
    forward.last[readings[tested]] = rows.y[tested - 1]
    for train, test in forward_splits(len(rows)):
        forward.mean[readings[test]] = np.average(
            rows.y[train], weights=encoded.rows.weights[train]
        )
    aligned = as_labelled(extended.held[parents], sampling, data)
    aligned[parents < 0] = data.inputs.data[parents < 0]
    return FittedRecord(replace(model, progress=progress), aligned, parents >= 0, forward)


def as_labelled(numbers: Floats, sampling: Sampling, data: Dataset) -> Floats:
    """Undo `Sampling.numbers` in place, for the training table's own labels."""
    for j, levels in enumerate(sampling.levels):
        if labels := data.inputs.labels[j]:
            places = np.array([*map({label: k for k, label in enumerate(labels)}.get, levels), -1])
            found = places[np.nan_to_num(numbers[:, j], nan=-1).astype(np.int64)]
            numbers[:, j] = np.where(found < 0, data.inputs.data[:, j], found)
    return numbers


def _journal(
    model: RecordModel,
    data: Dataset,
    times: Floats,
    has_inputs: Bools,
    parents: Ints,
    inputs: InputRows,
    extended: Extended,
) -> Floats:
    # The last training rows, without answers, so that their late results are taken.
    rows = np.flatnonzero(parents >= 0)[-JOURNAL_ROWS:]
    parents = parents[rows]
    frozen = model.frozen(model.history.frame(extended.features[parents], data.inputs))
    journal = np.full((rows.size, model.cold().journal.shape[1]), np.nan)
    entries = fields(journal)
    entries["time"] = times[rows]
    entries["key"] = hashed_rows(inputs.numbers[parents]) * has_inputs[rows]
    entries["y"] = data.y[rows]
    entries["moment"] = extended.moments[parents]
    entries["value"], entries["extra"], entries["scores"] = frozen
    entries["alarm"] = 0
    return journal
