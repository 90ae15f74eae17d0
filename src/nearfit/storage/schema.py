"""Format version 3: each tag's keys, and the dataclass that holds them.

Tags and keys are the format, which docs/model-files.md explains. If a class or a field is renamed,
only the right side changes here: write "key=field". A key may be added if its field has a default.
"""

from typing import Any, NamedTuple

from nearfit._stats.curves import Curve, Surface
from nearfit._stats.ridge import Linear
from nearfit._stats.rows import Origins, Training
from nearfit._stats.spectra import Spectrum
from nearfit._stats.warping import Warp
from nearfit.calibration.additive import Additive, ByLevel
from nearfit.calibration.bounds import Bounds
from nearfit.calibration.calibration import BayesianErrors, Calibration
from nearfit.calibration.scale import Scale
from nearfit.calibration.skew import Skew
from nearfit.local.average import Average, Member
from nearfit.local.bandwidths import FixedRadius, FixedSpan, VaryingRadius, VaryingSpan
from nearfit.local.classical import ClassicalErrors
from nearfit.local.engine.windows import WINDOWS
from nearfit.local.errors import AnyErrors, LikelihoodErrors, LocalErrors
from nearfit.local.extrapolation import SoftLimits
from nearfit.local.families import Link
from nearfit.local.monotone import Monotone
from nearfit.local.offsets import Offsets
from nearfit.local.regression import Regression
from nearfit.models.fit import Fit, KeptRows
from nearfit.models.linear import BayesianLinear, LinearRegressor
from nearfit.models.local import LocalRegressor
from nearfit.models.piecewise import PiecewiseSVR
from nearfit.models.selection import Selection
from nearfit.models.svr import LSSVR, SVR, NuSVR, ParNuSVR
from nearfit.monitor.agreement import Agreement
from nearfit.monitor.charts import Charts
from nearfit.monitor.combined import Monitor
from nearfit.monitor.drift import DriftTest
from nearfit.monitor.events import EventLog, Watch
from nearfit.monitor.inputs import InputTest
from nearfit.monitor.jumps import JumpTest
from nearfit.monitor.relations import Relation
from nearfit.monitor.resolution import Resolution
from nearfit.monitor.runs import RunTest
from nearfit.piecewise.blend import Blend, Regions
from nearfit.piecewise.cell import Cell
from nearfit.piecewise.component import Component, LogLink
from nearfit.piecewise.published.center import CenterRule
from nearfit.piecewise.published.complexity import Division
from nearfit.piecewise.tree import Cut, Node
from nearfit.piecewise.trend import Trend
from nearfit.svr.errors import Process, ProcessErrors
from nearfit.svr.expansion import Convergence, Expansion
from nearfit.svr.kernels import KERNELS, Kernel
from nearfit.svr.losses import Loss
from nearfit.svr.tuning.metric import Metric
from nearfit.table.encoding import Column, Encoder
from nearfit.table.frame import Frame
from nearfit.timeseries.blend import ForwardBlend, ForwardErrors, Learner
from nearfit.timeseries.correction import Basis, Correction
from nearfit.timeseries.filling import Filler
from nearfit.timeseries.history import History, Position
from nearfit.timeseries.kalman import Filters
from nearfit.timeseries.log import Log
from nearfit.timeseries.record import Progress, RecordModel
from nearfit.timeseries.sampling import Sampling
from nearfit.validation.scores import Assessment, Score
from nearfit.workbench.inputs import Input
from nearfit.workbench.model import TableModel
from nearfit.workbench.parts import GroupModel
from nearfit.workbench.signature import Signature
from nearfit.workbench.stream import Undo
from nearfit.workbench.summary import Evidence, Validation


class Layout(NamedTuple):
    """A tag's class, and the field behind each key."""

    kind: type
    fields: dict[str, str]


class Method(NamedTuple):
    """An estimator, and the kinds of predictor and of error model that it makes."""

    estimator: Any
    predictor: Any
    errors: Any


def _layout(kind: type, keys: str) -> Layout:
    return Layout(kind, {key.split("=")[0]: key.split("=")[-1] for key in keys.split()})


METHODS = {
    "local": Method(LocalRegressor, Average, AnyErrors),
    "piecewise": Method(PiecewiseSVR, Blend, BayesianErrors),
    "svr": Method(SVR, Expansion, ProcessErrors),
    "nu-svr": Method(NuSVR, Expansion, ProcessErrors),
    "par-nu-svr": Method(ParNuSVR, Expansion, ProcessErrors),
    "ls-svr": Method(LSSVR, Expansion, ProcessErrors),
    "linear": Method(LinearRegressor, BayesianLinear, BayesianErrors),
}

LAYOUTS = {
    # One target's model
    "fit": _layout(Fit, "encoder donors predictor bounds errors=calibrated widening training=kept"),
    "encoder": _layout(Encoder, "columns named order constants spectra directions"),
    "spectrum": _layout(Spectrum, "start stop"),
    "column": _layout(
        Column, "name kind lowest highest fill imputes categories codes decimal day_first unit"
    ),
    "bounds": _layout(Bounds, "floor ceiling clips"),
    "training": _layout(KeptRows, "rows origins"),
    "rows": _layout(Training, "X y weights groups"),
    "origins": _layout(Origins, "row share"),
    # Predictors: linear
    "linear": _layout(Linear, "center slopes intercept"),
    "bayesian-linear": _layout(BayesianLinear, "linear covariance_root central_variance"),
    "curve": _layout(Curve, "feature knots heights"),
    "surface": _layout(Surface, "first second across up heights"),
    "trend": _layout(Trend, "level curves surfaces"),
    # Predictors: local regression
    "average": _layout(Average, "members link solver limits offsets monotone"),
    "member": _layout(Member, "regression warp weight band_weight noise_share"),
    "regression": _layout(
        Regression,
        "points y weights robustness center scale bandwidth window degree jumps correlation "
        "groups period dispersions stiffness",
    ),
    "fixed-span": _layout(FixedSpan, "span"),
    "fixed-radius": _layout(FixedRadius, "radius"),
    "varying-radius": _layout(VaryingRadius, "knots knot_radii knot_spans min_rows"),
    "varying-span": _layout(VaryingSpan, "anchors log_spans"),
    "warp": _layout(Warp, "origin knee"),
    "offsets": _layout(Offsets, "linear sds"),
    "monotone": _layout(Monotone, "knots heights"),
    "link": _layout(Link, "family margin"),
    "limits": _layout(SoftLimits, "low high slack box gaps"),
    # Predictors: support vector regression
    "expansion": _layout(
        Expansion,
        "kernel center scale support vectors z intercept loss tube_width tube_coupling convergence",
    ),
    "kernel": _layout(Kernel, "name=code degree coef0"),
    "loss": _layout(Loss, "kind C epsilon nu tube_scale"),
    "convergence": _layout(Convergence, "violation tolerance steps"),
    # Predictors: piecewise
    "blend": _layout(Blend, "components trend trend_weight cell_errors roles division"),
    "component": _layout(
        Component, "X center unit metric kernel tree cells rank name weight trend link"
    ),
    "log-link": _layout(LogLink, "sign shift highest smearing least"),
    "metric": _layout(Metric, "center unit floor knee stretch bend scale mixing warps projection"),
    "node": _layout(Node, "margin cut children leaf"),
    "cut": _layout(Cut, "direction offset hard"),
    "cell": _layout(
        Cell,
        "members centers masses coefficients support dropped intercept scale ridge loss "
        "complexity rule",
    ),
    "center-rule": _layout(CenterRule, "a b c CB CA M sigma neighbor_share r2"),
    "division": _layout(Division, "cp piece_cp curve_features h h_by_pieces"),
    "regions": _layout(Regions, "tree regions"),
    "selection": _layout(Selection, "roles sizes X y shown_roles"),
    # Error models
    "calibration": _layout(Calibration, "scale errors sd usual_variance skew"),
    "scale": _layout(Scale, "level terms highest"),
    "skew": _layout(Skew, "terms center means sizes"),
    "additive": _layout(Additive, "curves categories"),
    "by-level": _layout(ByLevel, "category effects"),
    "bayesian-errors": _layout(BayesianErrors, "calibration"),
    "process-errors": _layout(ProcessErrors, "process calibration"),
    "process": _layout(Process, "X weights ridge"),
    "local-errors": _layout(LocalErrors, "noise reading"),
    "likelihood-errors": _layout(LikelihoodErrors, "reading"),
    "classical-errors": _layout(ClassicalErrors, ""),
    "forward-errors": _layout(ForwardErrors, "calibration lasting"),
    # Records in time
    "record": _layout(
        RecordModel,
        "method history fit n_jobs correction usual_extra holds_readings progress patience",
    ),
    "history": _layout(
        History,
        "sampling sources half_lives cycles end last strides filler delayed dead_times is_local "
        "has_trend",
    ),
    "log": _layout(Log, "sampling progress=now"),
    "sampling": _layout(Sampling, "levels step rows_per_stamp holds outage reach lead"),
    "filler": _layout(Filler, "center unit ranges jumps rhos precision"),
    "position": _layout(Position, "time ties means held filling recent"),
    "correction": _layout(Correction, "unit noise basis terms sizes"),
    "basis": _layout(Basis, "center unit loadings inputs level spread knots"),
    "progress": _layout(
        Progress, "position unknown filters journal waiting last_reading is_updated before_leap"
    ),
    "filters": _layout(Filters, "status means explained"),
    "forward-blend": _layout(ForwardBlend, "ranges present=current learners"),
    "learner": _layout(Learner, "linear nonlinear weight"),
    # Monitors
    "monitor": _layout(Monitor, "drift tests levels resolution"),
    "resolution": _layout(Resolution, "fewest trained"),
    "jump-test": _layout(JumpTest, "healthy"),
    "run-test": _layout(RunTest, "bounds longest counts levels"),
    "drift-test": _layout(DriftTest, "sizes=healthy_sds"),
    "input-test": _layout(InputTest, "columns agreement charts labels"),
    "charts": _layout(Charts, "half_lives sds limits rarity tail off_delay"),
    "agreement": _layout(Agreement, "center unit knee precision relations ranges"),
    "relation": _layout(Relation, "tag along second knots table"),
    "watch": _layout(Watch, "states log"),
    "events": _layout(EventLog, "events=packed seen readings"),
    # Tables
    "undo": _layout(Undo, "digest progress watches"),
    "table-model": _layout(TableModel, "signature groups notes validation undo"),
    "signature": _layout(
        Signature, "target inputs by is_record clock missing finds_codes pivot watched"
    ),
    "input": _layout(Input, "name kind day_first decimal codes unit time_of_day zone"),
    "group": _layout(GroupModel, "label estimator record monitor watch log"),
    "validation": _layout(Validation, "trained_rows held_out_rows level method scores evidence"),
    "score": _layout(Score, "method rmse mae r2 coverage"),
    "evidence": _layout(Evidence, "inputs parts rows times answers corrections"),
    "answers": _layout(Assessment, "y predicted lower upper p_values"),
    "frame": _layout(Frame, "data names kinds labels"),
}

# Fields that are numbers in memory, and names in a file.
NAMED = {("kernel", "name"): KERNELS, ("regression", "window"): WINDOWS}


TAGS = {layout.kind: tag for tag, layout in LAYOUTS.items()}
