"""Format version 2: each tag's keys, and the record that holds them today.

Tags and keys are the format, and never change. If a class or a field is renamed, only the right
side changes here: write "key=field". A key may be added if its field has a default.
"""

from typing import Any, NamedTuple

from nearfit._stats.curves import Curve
from nearfit._stats.rows import Origins
from nearfit._stats.warping import Warp
from nearfit.calibration.calibration import Calibration
from nearfit.calibration.scale import Scale
from nearfit.local.average import Average, Member
from nearfit.local.engine.windows import WINDOWS
from nearfit.local.extent import FixedRadius, FixedSpan, VaryingRadius, VaryingSpan
from nearfit.local.families import Link
from nearfit.local.limits import Limits
from nearfit.local.model import LocalModel
from nearfit.local.regression import Regression
from nearfit.models.base import Fit
from nearfit.models.linear import LinearModel, LinearRegressor
from nearfit.models.local import LocalRegressor
from nearfit.models.piecewise import PiecewiseSVR
from nearfit.models.svr import LSSVR, SVR, NuSVR, ParNuSVR
from nearfit.monitor.inputs import Agreement, Drift, Monitor
from nearfit.piecewise.cell import Cell
from nearfit.piecewise.model import Assembly, PiecewiseModel
from nearfit.piecewise.published.center import CenterRule
from nearfit.piecewise.published.complexity import Division
from nearfit.piecewise.terms import Surface
from nearfit.piecewise.tree import Cut, Node
from nearfit.piecewise.trend import Trend
from nearfit.piecewise.view import LogLink, View
from nearfit.svr.kernels import KERNELS, Kernel
from nearfit.svr.losses import Loss
from nearfit.svr.model import KernelModel
from nearfit.svr.tuning.metric import Metric
from nearfit.table.encoding import Column, Encoder
from nearfit.table.frame import Frame
from nearfit.timeseries.forward import ForwardMember, ForwardModel, RecordRegressor, Ridge
from nearfit.timeseries.history import History, Position
from nearfit.workbench.holdout import Assessment, Score
from nearfit.workbench.inputs import Input
from nearfit.workbench.model import Evidence, TableModel, Validation
from nearfit.workbench.parts import GroupModel


class Layout(NamedTuple):
    """A tag's class, and the field behind each key."""

    kind: type
    fields: dict[str, str]


def _layout(kind: type, keys: str) -> Layout:
    return Layout(kind, {key.split("=")[0]: key.split("=")[-1] for key in keys.split()})


# Each method's estimator, and the record of one target's model.
ESTIMATORS: dict[str, tuple[Any, Any]] = {
    "local": (LocalRegressor, LocalModel | Average),
    "piecewise": (PiecewiseSVR, PiecewiseModel),
    "svr": (SVR, KernelModel),
    "nu-svr": (NuSVR, KernelModel),
    "par-nu-svr": (ParNuSVR, KernelModel),
    "ls-svr": (LSSVR, KernelModel),
    "linear": (LinearRegressor, LinearModel),
    "record": (RecordRegressor, ForwardModel),
}

RECORDS = {
    # Tables
    "table-model": _layout(
        TableModel,
        "target by inputs groups notes validation clock target_codes missing "
        "finds_codes pivot target_unit",
    ),
    "input": _layout(Input, "name kind day_first decimal codes unit time_of_day"),
    "group": _layout(GroupModel, "label estimator history monitor drift"),
    "validation": _layout(Validation, "trained_rows held_out_rows level method scores evidence"),
    "score": _layout(Score, "method rmse mae r2 coverage"),
    "evidence": _layout(Evidence, "inputs parts rows times found"),
    "answers": _layout(Assessment, "y predicted lower upper p_values"),
    "frame": _layout(Frame, "data names kinds labels"),
    # Records in time, and checks
    "history": _layout(History, "sources half_lives step cycles end last strides"),
    "position": _layout(Position, "time means"),
    "forward": _layout(ForwardModel, "X ranges present members calibration"),
    "forward-member": _layout(ForwardMember, "ridge curved share"),
    "ridge": _layout(Ridge, "slopes intercept"),
    "monitor": _layout(Monitor, "columns agreement sizes limits rarity tail"),
    "agreement": _layout(Agreement, "center unit knee precision"),
    "drift": _layout(Drift, "sizes"),
    # Every estimator
    "fit": _layout(Fit, "encoder model donors floor ceiling clips widening"),
    "encoder": _layout(Encoder, "columns named order constants"),
    "column": _layout(
        Column, "name kind lowest highest fill imputes categories codes decimal day_first unit"
    ),
    "origins": _layout(Origins, "row share"),
    "calibration": _layout(Calibration, "scale groups log_scales spread usual_variance least_bias"),
    "scale": _layout(Scale, "level curves highest"),
    "curve": _layout(Curve, "feature knots heights"),
    "linear": _layout(LinearModel, "X center slopes intercept root floor calibration"),
    # Local regression
    "local": _layout(LocalModel, "regression solver noise noise_share calibrations"),
    "regression": _layout(
        Regression,
        "points y weights robustness center scale extent window degree jumps correlation learned "
        "groups period dispersions",
    ),
    "average": _layout(Average, "X y members link limits is_pooled calibration"),
    "member": _layout(Member, "model warp share weight"),
    "warp": _layout(Warp, "sign edge knee"),
    "link": _layout(Link, "family margin"),
    "limits": _layout(Limits, "low high slack box gaps"),
    "fixed-span": _layout(FixedSpan, "span"),
    "fixed-radius": _layout(FixedRadius, "bandwidth"),
    "varying-radius": _layout(VaryingRadius, "knots knot_radii knot_spans fewest"),
    "varying-span": _layout(VaryingSpan, "anchors log_spans"),
    # Support vector regression
    "expansion": _layout(
        KernelModel,
        "X y weights z center scale origins kernel loss intercept width gap tolerance steps "
        "cache_mb calibration ridge posterior_weights groups",
    ),
    "kernel": _layout(Kernel, "name=code degree coef0"),
    "loss": _layout(Loss, "kind C epsilon nu tube_scale"),
    # Piecewise SVR
    "piecewise": _layout(
        PiecewiseModel,
        "X y errors weights owners origins views division trend trend_share calibration groups",
    ),
    "assembly": _layout(Assembly, "tree regions calibration"),
    "view": _layout(View, "X center unit metric kernel tree cells rank name share trend link"),
    "trend": _layout(Trend, "level curves surfaces ranges"),
    "surface": _layout(Surface, "first second across up heights"),
    "log-link": _layout(LogLink, "sign shift highest smearing"),
    "metric": _layout(Metric, "center unit floor knee stretch bend scale mixing warps"),
    "node": _layout(Node, "margin cut children leaf"),
    "cut": _layout(Cut, "direction offset hard"),
    "cell": _layout(
        Cell,
        "members centers masses coefficients support dropped intercept scale ridge loss "
        "complexity rule",
    ),
    "center-rule": _layout(CenterRule, "a b c CB CA M sigma neighbor_share r2"),
    "division": _layout(Division, "cp piece_cp curve_features h h_by_pieces"),
}

# Fields that are numbers in memory, and names in a file.
NAMED = {("kernel", "name"): KERNELS, ("regression", "window"): WINDOWS}
