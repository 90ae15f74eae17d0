"""One region of one view: the rows that reach it, and its fit."""

from typing import NamedTuple

import numpy as np
import pandas as pd

from nearfit._runtime.threads import threads
from nearfit._runtime.types import Floats, Ints
from nearfit._stats.rows import Training
from nearfit._stats.ties import merge_rows
from nearfit.cluster.frames import addressed
from nearfit.cluster.model import RegionFit
from nearfit.cluster.survey import Survey
from nearfit.piecewise.component import without_unused_rows
from nearfit.piecewise.regions import Region
from nearfit.piecewise.stages import winsorized
from nearfit.piecewise.views import solve_view, tune_view, with_preselection
from nearfit.table.parser import Parser
from nearfit.workbench.reading import read_weights
from nearfit.workbench.roles import as_dataframe

EXCESS, NUMBER, Y, WEIGHT, FEATURES = range(5)  # The columns of rows on their way.


class Residuals(NamedTuple):
    """Held-out residuals of the sample's rows, by their numbers in the table."""

    numbers: Ints
    values: Floats


def encode(frame: pd.DataFrame, part: int, survey: Survey) -> Floats:
    """Return a partition's usable rows, with no excess yet."""
    reader = survey.reader
    data = reader.read(frame)
    weights = read_weights(
        as_dataframe(frame), survey.weight, data.y, Parser(reader.signature.missing)
    )
    X = reader.features(data).X[: len(frame)]
    X[np.ix_(survey.sampler.places(part), survey.coded)] = survey.codes[part]
    numbers = survey.sampler.starts[part] + np.arange(len(frame))
    return np.column_stack([0 * numbers, numbers, data.y, weights, X])[data.usable & (weights > 0)]


def _training(columns: Floats) -> Training:
    return Training(columns[:, FEATURES:], columns[:, Y], columns[:, WEIGHT].copy())


def route(rows: Floats, which: int, survey: Survey) -> pd.DataFrame:
    """Address the rows to the regions of one view that they lie in or near."""
    view, tree = survey.layouts[which]
    parts = [addressed([], rows[:0])]
    with threads(1):
        points = view.geometry.metric.locate(view.seen(_training(rows)).X)
    for region, near, excess in tree.route(points):
        sent = rows[near]
        sent[:, EXCESS] = excess
        parts.append(addressed(np.full(near.size, region), sent))
    return pd.concat(parts)


def fit_region(
    frame: pd.DataFrame, which: int, number: int, survey: Survey
) -> tuple[RegionFit, Residuals]:
    """Run a view's stages on one of its regions."""
    view, tree = survey.layouts[which]
    columns = frame.to_numpy(float)
    rows, origins = merge_rows(_training(columns))
    excess = np.empty(len(rows))
    excess[origins.row] = columns[:, EXCESS]
    order = np.argsort(excess >= 0, kind="stable")
    region = Region(
        np.arange(len(rows)), excess[order], int((excess < 0).sum()), float(tree.margins[number])
    )
    with threads(1):
        rows = winsorized(rows, survey.options).take(order)
        tuned = tune_view(rows, view, survey.options, region=region)
        tuned = with_preselection(rows, tuned, region.excess)
        component, roles = solve_view(rows, tuned, excess=region.excess)
    partition = tuned.partition
    numbers = columns[:, NUMBER].astype(np.int64)
    places = np.argsort(order)[origins.row]
    is_tested = (places < region.size) & np.isin(numbers, survey.sampler.numbers())
    fit = RegionFit(
        without_unused_rows([component])[0],
        partition.errors_by_cell(partition.residuals),
        np.bincount(partition.owners),
        numbers,
        roles[places].astype(np.int8),
    )
    return fit, Residuals(numbers[is_tested], partition.residuals[places[is_tested]])
