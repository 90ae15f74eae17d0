"""The public estimator for piecewise support vector regression."""

from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, ClassVar

import numpy as np
from numpy.typing import ArrayLike
from sklearn.utils import check_random_state
from sklearn.utils._param_validation import StrOptions

from nearfit._progress import Report
from nearfit._typing import Floats, Ints
from nearfit.base import Regressor
from nearfit.piecewise.fitting import fit_piecewise
from nearfit.piecewise.model import PiecewiseModel
from nearfit.piecewise.preselection import CenterRule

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
        The out-of-sample root mean squared error of its own rows.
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


class PiecewiseSVR(Regressor[PiecewiseModel]):
    """Support vector regression with parameters of its own for each cell of the data.

    It needs no scaling and no tuning, and its cost grows in proportion to the rows.
    ``PiecewiseSVR("complexity", "center", "epsilon")`` is the published p-p-SVR.

    Parameters
    ----------
    partition : {"auto", "complexity"}, default="auto"
        "auto" learns length scales, cuts where validation pays and blends the seams.
        "complexity" is the published random search over one to five pieces.
    preselect : {"safe", "center", None}, default="safe"
        "safe" leaves out only rows that cannot change an epsilon-loss cell. "center" is the
        published distance-to-centre rule, which costs some accuracy. None keeps all rows.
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
    cells_ : list of CellSummary
        ``pandas.DataFrame(model.cells_)`` makes a table of them.
    support_ : ndarray
        The training rows that are support vectors in some cell.
    dropped_ : ndarray
        The training rows that pre-selection left out, and that no cell uses.
    relevance_ : ndarray of shape (n_features,)
        The features' inverse length scales, as shares of their sum.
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

    _parameter_constraints: ClassVar[dict[str, list[Any]]] = {
        **Regressor._parameter_constraints,
        "partition": [StrOptions({"auto", "complexity"})],
        "preselect": [None, StrOptions({"safe", "center"})],
        "loss": [StrOptions({"auto", "epsilon", "squared"})],
        "random_state": ["random_state"],
    }

    def __init__(
        self,
        partition: str = "auto",
        preselect: str | None = "safe",
        loss: str = "auto",
        random_state: Any = 0,
        n_jobs: int | None = None,
        verbose: bool | int = False,
    ) -> None:
        self._keep(locals())

    def _recipe(self) -> tuple[tuple[str, str | None, str], int]:
        seed = int(check_random_state(self.random_state).randint(2**31))
        return (self.partition, self.preselect, self.loss), seed

    def _fit_target(
        self, X: Floats, y: Floats, weights: Floats, target: int, report: Report
    ) -> PiecewiseModel:
        return fit_piecewise(X, y, weights, *self._recipe(), report)

    def _learned_scales(self) -> bool:
        return True

    def apply(self, X: ArrayLike) -> Ints:
        """Return the cell that each row lies in.

        Parameters
        ----------
        X : array-like of shape (n_samples, n_features)

        Returns
        -------
        ndarray of shape (n_samples,) or (n_samples, n_targets)
            Positions in `cells_`.
        """
        return self._stack(self._evaluate(X, PiecewiseModel.apply))

    def plot(self, target: int = 0) -> "Figure":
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
            names = getattr(self, "feature_names_in_", None)
            return cells_figure(self._fitted[target], names, "y", managed=True)

    @property
    def cells_(self) -> Any:
        return self._each(summarize_cells)

    @property
    def support_(self) -> Any:
        return self._each(lambda model: model.origins.given(model.roles()[0]))

    @property
    def dropped_(self) -> Any:
        return self._each(lambda model: model.origins.given(model.roles()[1]))

    @property
    def relevance_(self) -> Any:
        return self._each(lambda model: model.metric.relevance)

    @property
    def division_(self) -> Any:
        return self._each(lambda model: model.division)


def summarize_cells(model: PiecewiseModel) -> list[CellSummary]:
    """Describe each cell in the units of the data."""
    sizes, masses = np.bincount(model.owners), np.bincount(model.owners, model.weights)
    errors = np.sqrt(np.bincount(model.owners, model.weights * model.errors**2) / masses)
    to_x = float(model.metric.unit[0]) if model.X.shape[1] == 1 else 1.0
    return [
        CellSummary(
            int(size),
            cell.support.size,
            cell.dropped.size,
            cell.loss.kind,
            cell.loss.C * (model.unit if cell.loss.kind == "epsilon" else 1),
            cell.loss.epsilon * model.unit,
            (cell.scale * to_x) ** 2,
            cell.complexity * model.unit,
            float(error),
            cell.rule,
        )
        for cell, size, error in zip(model.cells, sizes, errors, strict=True)
    ]
