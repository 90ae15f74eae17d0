"""The public estimator for piecewise support vector regression."""

from __future__ import annotations

from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, Any, ClassVar

import numpy as np
from sklearn.utils import check_random_state

from nearfit._runtime.threads import threads
from nearfit._runtime.types import Floats, Ints
from nearfit.models.base import Regressor
from nearfit.models.fit import Fit, Stages
from nearfit.models.parameters import Constraints, StrOptions
from nearfit.models.selection import selection
from nearfit.piecewise import stages
from nearfit.piecewise.blend import Blend
from nearfit.piecewise.cell import DROPPED, SUPPORT
from nearfit.piecewise.options import Options
from nearfit.piecewise.published.center import CenterRule
from nearfit.piecewise.published.complexity import Division
from nearfit.table.effects import importance_shares, local_effects
from nearfit.table.encoding import Encoder
from nearfit.table.learning import Coding

if TYPE_CHECKING:
    from matplotlib.figure import Figure


@dataclass(frozen=True)
class CellSummary:
    """One entry of `PiecewiseSVR.cells_`, in the units of y.

    Attributes
    ----------
    rows, support_vectors, dropped : int
        Counts of distinct training rows. The last two include rows borrowed from neighbours.
    loss : {"squared", "epsilon"}
    C, epsilon : float
        As in `LSSVR` or `SVR`, for weights that average 1.
    gamma : float
        With one predictor, in its units; otherwise a factor on the learned squared distance.
    complexity : float
        The mean absolute step of y along the cell's longest axis.
    validation_error : float
        The whole model's out-of-sample root mean squared error at the cell's own rows. From a
        cluster, it is that of the view on y.
    preselection : CenterRule or None
        With ``preselect="center"``: a, b, c, CA, CB, M, sigma and both tests' results.
    """

    rows: int
    support_vectors: int
    dropped: int
    loss: str
    C: float
    epsilon: float
    gamma: float
    complexity: float
    validation_error: float
    preselection: CenterRule | None = field(repr=False)


class PiecewiseSVR(Regressor[Blend]):
    """Support vector regression with parameters of its own for each cell of the data.

    It needs no scaling and no tuning, and its cost grows in proportion to the rows.
    ``PiecewiseSVR("complexity", "center", "epsilon")`` is the published p-p-SVR.

    Parameters
    ----------
    partition : {"auto", "complexity"}, default="auto"
        "auto" learns length scales, cuts where validation pays and blends the seams.
        "complexity" is the published random search over one to five pieces.
    preselect : {"auto", "safe", "center", None}, default="auto"
        "safe" leaves out only rows that cannot change an epsilon-loss cell. "auto" does so too,
        and lets a squared-loss cell fit a few vectors to all of its rows, where leave-one-out error
        allows. "center" is the published distance-to-centre rule. None keeps every vector.
    loss : {"auto", "epsilon", "squared"}, default="auto"
        "auto" takes the epsilon loss where errors have heavy tails and it validates better.
    random_state : int, RandomState or None, default=0
        Seeds the published partition and pre-selection; the defaults are not random.
    n_jobs : int, optional
        Threads to use; all cores by default. Results do not depend on it.
    verbose : bool, default=False
        Show progress on standard error.

    Attributes
    ----------
    views_ : dict
        The weight in the blend of the trend and of each base learner (view).
    cells_ : list of CellSummary
        The cells of the view on y itself, which `apply` and `plot` refer to as well.
        ``pandas.DataFrame(model.cells_)`` makes a table of them.
    encoded_names_ : list of str
        The features that text and missing values became.
    support_ : ndarray
        The training rows that are support vectors in some cell of some view.
    dropped_ : ndarray
        The training rows that pre-selection left out, and that are no cell's support vector. Under
        the squared loss, they still count in the fit.
    relevance_ : ndarray of shape (n_features,)
        Each column's share of the importance of the accumulated local effects; in a spectrum, that
        of the band around it.
    division_ : Division or None
        With ``partition="complexity"``: cp, the curve features and h.

    With several targets, each attribute is a list with one entry a target.

    Examples
    --------
    >>> import numpy as np
    >>> from nearfit import PiecewiseSVR
    >>> X = np.linspace(0, 1, 200)[:, None]
    >>> model = PiecewiseSVR().fit(X, X[:, 0] + (X[:, 0] > 0.5))
    >>> model.predict([[0.49], [0.51]]).round(3), model.apply([[0.49], [0.51]])
    (array([0.49, 1.51]), array([0, 1]))
    """

    _stages = Stages(stages.prepare, stages.tune, stages.solve, stages.calibrate_blend)
    _parameter_constraints: ClassVar[Constraints] = {
        **Regressor._parameter_constraints,
        "partition": [StrOptions({"auto", "complexity"})],
        "preselect": [None, StrOptions({"auto", "safe", "center"})],
        "loss": [StrOptions({"auto", "epsilon", "squared"})],
        "random_state": ["random_state"],
    }

    def __init__(
        self,
        partition: str = "auto",
        preselect: str | None = "auto",
        loss: str = "auto",
        random_state: Any = 0,
        n_jobs: int | None = None,
        verbose: bool | int = False,
    ) -> None:
        self.partition = partition
        self.preselect = preselect
        self.loss = loss
        self.random_state = random_state
        self.n_jobs = n_jobs
        self.verbose = verbose

    def _as_member(self, options: Options) -> Options:
        # In a record's blend the views cost four times the time, and save under 1% of the error.
        return replace(options, has_views=False)

    def _options(self, encoder: Encoder) -> Options:
        return piecewise_options(self, encoder)

    def _coding(self) -> Coding:
        return Coding(finds_spectra=self.partition == "auto")

    def _bounds(self) -> str | None:
        return "predictions" if self.partition == "auto" else "intervals"

    def _check_width(self, features: int) -> None:
        if features > stages.MAX_FEATURES:
            raise ValueError(
                f"X has {features:,} features, and PiecewiseSVR's limit is "
                f"{stages.MAX_FEATURES:,}. Reduce them first, or use LSSVR or SVR."
            )

    def apply(self, X: Any) -> Ints:
        """Return the cell that each row lies in.

        Parameters
        ----------
        X : array-like of shape (n_samples, n_features)

        Returns
        -------
        ndarray of shape (n_samples,) or (n_samples, n_targets)
            Positions in `cells_`.
        """
        return self._stack(self._evaluate(X, lambda fit, rows: fit.at(rows, Blend.apply)))

    def plot(self, target: int = 0) -> Figure:
        """Draw the cells, support vectors, dropped rows, parameters and feature relevance.

        Parameters
        ----------
        target : int, default=0
            Which target's model to draw.

        Returns
        -------
        matplotlib.figure.Figure
        """
        from nearfit.report.cells import cells_figure
        from nearfit.report.style import styled

        with styled():
            fit = self._fits[target]
            return cells_figure(fit, summarize_cells(fit), relevance(fit), "y", managed=True)

    @property
    def cells_(self) -> list[CellSummary] | list[list[CellSummary]]:
        return self._each(summarize_cells)

    @property
    def support_(self) -> Ints | list[Ints]:
        return self._each(lambda fit: np.flatnonzero(selection(fit).roles == SUPPORT))

    @property
    def dropped_(self) -> Ints | list[Ints]:
        return self._each(lambda fit: np.flatnonzero(selection(fit).roles == DROPPED))

    @property
    def relevance_(self) -> Floats | list[Floats]:
        return self._each(relevance)

    @property
    def views_(self) -> dict[str, float] | list[dict[str, float]]:
        def weights(model: Blend) -> dict[str, float]:
            named = {part.name: part.weight for part in model.components}
            return {name: w for name, w in (named | {"trend": model.trend_weight}).items() if w}

        return self._each(lambda fit: weights(fit.predictor))

    @property
    def division_(self) -> Division | list[Division | None] | None:
        return self._each(lambda fit: fit.predictor.division)


def relevance(fit: Fit[Blend]) -> Floats:
    """Return each column's share of the importance of the effects, at a sample of the rows."""
    frame = fit.encoder.decode(fit.donors)

    def predict(table: Floats) -> Floats:
        return fit.predict(fit.encoder.encode(replace(frame, data=table)))

    with threads(None):
        effects = local_effects(predict, frame.data, [kind == "category" for kind in frame.kinds])
    return importance_shares(effects)


def piecewise_options(estimator: PiecewiseSVR, encoder: Encoder) -> Options:
    """Return the parameters, with a seed drawn."""
    seed = int(check_random_state(estimator.random_state).randint(2**31))
    spectra = tuple(encoder.seen_spectra)
    return Options(estimator.partition, estimator.preselect, estimator.loss, seed, spectra)


def summarize_cells(fit: Fit[Blend]) -> list[CellSummary]:
    """Describe each cell in the units of the data."""
    main = fit.predictor.main
    sizes = selection(fit).sizes
    to_x = float(main.metric.unit[0]) if main.X.shape[1] == 1 else 1.0
    return [
        CellSummary(
            rows=int(size),
            support_vectors=cell.support,
            dropped=cell.dropped,
            loss=cell.loss.kind,
            C=cell.loss.C * (main.unit if cell.loss.kind == "epsilon" else 1),
            epsilon=cell.loss.epsilon * main.unit,
            gamma=(cell.scale * to_x) ** 2,
            complexity=cell.complexity * main.unit,
            validation_error=float(error),
            preselection=cell.rule,
        )
        for cell, size, error in zip(main.cells, sizes, fit.predictor.cell_errors, strict=True)
    ]
