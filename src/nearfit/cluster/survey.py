"""What a sample settles for the whole table: its columns, its views, and the top of each tree."""

import math
from dataclasses import dataclass
from itertools import count
from typing import NamedTuple

import numpy as np
import pandas as pd

from nearfit._runtime.threads import threads
from nearfit._runtime.types import Floats, Ints
from nearfit._stats.rows import Training
from nearfit._stats.sampling import LARGE_SAMPLE, sample_rows
from nearfit._stats.ties import merge_rows
from nearfit.calibration.bounds import natural_bounds
from nearfit.cluster.model import Reader
from nearfit.models.base import check_width
from nearfit.models.linear import LinearRegressor
from nearfit.models.piecewise import PiecewiseSVR, piecewise_options
from nearfit.piecewise.growth import Branch
from nearfit.piecewise.options import Options
from nearfit.piecewise.regions import Region
from nearfit.piecewise.stages import screened, winsorized
from nearfit.piecewise.tree import Node
from nearfit.piecewise.trend import Trend
from nearfit.piecewise.views import Plan, View, propose_views
from nearfit.table.dataset import Dataset
from nearfit.table.imputation import pick_donors
from nearfit.table.learning import learn_encoder
from nearfit.validation.schemes import at_random
from nearfit.workbench.holdout import cross_validate
from nearfit.workbench.notes import coding_notes
from nearfit.workbench.reading import read_dataset
from nearfit.workbench.roles import Roles
from nearfit.workbench.signature import Signature
from nearfit.workbench.trials import would_hold_out_stretches


class Sampler(NamedTuple):
    """Takes the same share of each partition."""

    share: float
    starts: Ints  # The number of each partition's first row, and last the count of all.

    def places(self, part: int) -> Ints:
        """Return the chosen rows of one partition."""
        size = int(self.starts[part + 1] - self.starts[part])
        return sample_rows(size, math.ceil(self.share * size), part)

    def numbers(self) -> Ints:
        """Return all chosen rows, by their numbers in the table."""
        return np.concatenate([start + self.places(i) for i, start in enumerate(self.starts[:-1])])


class Layout(NamedTuple):
    """A view, and the tree of its regions."""

    view: View
    tree: Node


@dataclass(frozen=True)
class Survey:
    """What every task needs to know."""

    reader: Reader
    sampler: Sampler
    coded: Ints  # The features that are a category's effect on y,
    codes: list[Floats]  # and their values, without its own y, for each row of the sample.
    weight: str | None
    options: Options
    trend: Trend | None
    layouts: list[Layout]
    notes: list[str]
    linear_rmse: float | None


class Sample(NamedTuple):
    """The sample's distinct rows. They stay on a worker, to weigh the views and to calibrate."""

    rows: Training
    numbers: Ints  # In the table.
    plan: Plan


def survey_sample(
    parts: list[pd.DataFrame], sampler: Sampler, roles: Roles, estimator: PiecewiseSVR, regions: int
) -> tuple[Survey, Sample]:
    """Run the stages that one machine, too, runs on a sample of a long table."""
    data = read_dataset(pd.concat(parts), roles)
    with threads(None):
        few = data.take(sample_rows(data.y.size, LARGE_SAMPLE))
        _refuse_record(few, estimator)
        linear = cross_validate(few, at_random(few), LinearRegressor(), 0.95)
        y, weights = np.nan_to_num(data.y), data.weights * data.usable
        encoder, given = learn_encoder(data.inputs, y, weights, None, estimator._coding())
        coded = np.flatnonzero((given.X != encoder.encode(data.inputs).X).any(axis=0))
        options = piecewise_options(estimator, encoder)
        rows, origins = merge_rows(given)
        rows = winsorized(rows, options)
        plan = screened(rows, propose_views(rows, options), options)
        layouts = [_layout(view, view.seen(rows).X, regions) for view in plan.views]
    bounds = natural_bounds(rows, clips=True)
    survey = Survey(
        Reader(Signature.of(data, roles), encoder, pick_donors(rows.X), bounds),
        sampler,
        coded,
        np.split(given.X[:, coded], np.cumsum([len(part) for part in parts])[:-1]),
        roles.weight,
        options,
        plan.trend and plan.trend.fit,
        layouts,
        [f"In a sample: {note}" for note in data.notes + coding_notes(data, encoder.columns)],
        linear.score("linear", few.weights).rmse,
    )
    numbers = np.empty(len(rows), np.int64)
    numbers[origins.row[origins.row >= 0]] = sampler.numbers()[origins.row >= 0]
    return survey, Sample(rows, numbers, plan)


def _refuse_record(data: Dataset, estimator: PiecewiseSVR) -> None:
    # Leave-one-out errors would promise far too much.
    check_width(estimator, len(data.inputs.kinds))
    if data.times is not None:
        reason = "The rows are a record in time"
    elif would_hold_out_stretches(data, estimator):
        reason = "Neighbouring rows share their errors, as in a record"
    else:
        return
    raise ValueError(
        f"{reason}, which a cluster cannot fit or score on later rows. Fit the table on one "
        'machine; or if new rows will fall between these, give `time="none"`.'
    )


def _layout(view: View, X: Floats, regions: int) -> Layout:
    root = Branch(Region.whole(len(X)), None)
    _divide(root, view.geometry.metric.locate(X), regions)
    return Layout(view, root.frozen(count()))


def _divide(branch: Branch, points: Floats, regions: int) -> None:
    if regions > 1:
        branch.cut = branch.region.cut_across(points, regions // 2 / regions)
    if branch.cut is not None:
        branch.children = [Branch(side, None) for side in branch.region.split(points, branch.cut)]
        for child, share in zip(
            branch.children, (regions // 2, regions - regions // 2), strict=True
        ):
            _divide(child, points, share)
