"""The result of a call."""

from __future__ import annotations

import math
from collections.abc import Iterator
from dataclasses import dataclass, replace
from types import ModuleType

import jax
import numpy as np

from manyfit.bases.design import Design
from manyfit.inputs.floats import as_floats
from manyfit.plots.panels import Panels
from manyfit.results import contrasts, curves, drawing, frames, prediction, printing, probability
from manyfit.results.deferred import Deferred, finish_on_reading
from manyfit.results.guarded import log, over_root, product, ratio, root, where_it_holds
from manyfit.results.model import Labels, Model, Subscript
from manyfit.results.prediction import Data
from manyfit.solvers.solution import Solution
from manyfit.status import Status
from manyfit.types import AnyArray, UserData


@jax.tree_util.register_dataclass
@dataclass(frozen=True, repr=False, eq=False)
class Fit:
    """A batch of fitted models: an immutable pytree, with the shape of the batch in front of every array.

    Statistics are computed when asked for. One that does not hold for a fit is NaN.
    """

    _solution: Solution  # May be given as a `Deferred`; see `finish_on_reading`.
    _design: Design
    _model: Model
    _labels = Labels()  # A field of `LabelledFit` only: keys can be neither leaves nor static data of a pytree.

    @property
    def shape(self) -> tuple[int, ...]:
        """The shape of the batch."""
        return tuple(self.status.shape)

    @property
    def names(self) -> tuple[str, ...]:
        """The name of each coefficient."""
        return self._model.names

    @property
    def coef(self) -> AnyArray:
        """(..., p); the intercept comes first."""
        return _read_only(self._at_hand.coef)

    @property
    def status(self) -> AnyArray:
        """Each fit's `Status`, as an integer."""
        return _read_only(self._at_hand.status)

    @property
    def ok(self) -> AnyArray:
        return self.status == int(Status.OK)

    @property
    def rank(self) -> AnyArray:
        """The rank of the design. Under a penalty, at most the smaller of its numbers of rows and columns."""
        factorization = self._solution.factorization
        if factorization.ridge is None and factorization.is_sparse is None:
            return _read_only(factorization.rank)
        return self._xp.minimum(factorization.rank, factorization.nobs)

    @property
    def nobs(self) -> AnyArray:
        """The number of rows in use."""
        return _read_only(self._solution.factorization.nobs)

    @property
    def dof(self) -> AnyArray:
        """Residual degrees of freedom: nobs - rank."""
        return self.nobs - self.rank

    @property
    def rss(self) -> AnyArray:
        """The weighted sum of squared residuals."""
        norm = self._solution.estimate.residual_norm
        return product(norm, norm)

    @property
    def mse(self) -> AnyArray:
        """rss over the sum of the weights."""
        root = over_root(self._solution.estimate.residual_norm, self._solution.factorization.weight)
        return product(root, root)

    @property
    def sigma(self) -> AnyArray:
        """The residual standard deviation, √(rss / dof)."""
        return where_it_holds(not self._model.is_decayed, over_root(self._solution.estimate.residual_norm, self.dof))

    @property
    def r2(self) -> AnyArray:
        """R², centred if the model holds a constant, as its intercept or among the columns of X."""
        share = ratio(self._solution.estimate.residual_norm, self._solution.estimate.total_norm)
        return 1 - product(share, share)

    @property
    def adj_r2(self) -> AnyArray:
        """R², adjusted for the number of coefficients."""
        factorization, estimate = self._solution
        share = ratio(self.sigma, over_root(estimate.total_norm, factorization.nobs - factorization.has_constant))
        return 1 - product(share, share)

    @property
    def stderr(self) -> AnyArray:
        """(..., p): the standard error of each coefficient."""
        factorization, estimate = self._solution
        classical = product(self._inferred(self.sigma)[..., None], factorization.unit_stderr)
        return classical if estimate.sandwich is None else product(classical, estimate.sandwich.ratio)

    @property
    def cov(self) -> AnyArray:
        """(..., p, p): the covariance of the coefficients."""
        stderr, correlation = self.stderr, contrasts.correlation(self._design.spec, self._solution)
        # Built from the standard errors, so that the diagonal has all their digits.
        return product(correlation, product(stderr[..., None], stderr[..., None, :]))

    @property
    def tvalue(self) -> AnyArray:
        """(..., p): each coefficient over its standard error."""
        return ratio(self.coef, self.stderr)

    @property
    def pvalue(self) -> AnyArray:
        """(..., p): two-sided, from the t distribution with each fit's own `dof`."""
        return probability.tail(self.tvalue, 1, self.dof[..., None])

    def conf_int(self, level: float = 0.95) -> AnyArray:
        """(..., p, 2): the lower and the upper end of each coefficient's confidence interval."""
        half = product(probability.critical_t(level, self.dof, self.coef.dtype)[..., None], self.stderr)
        return self._xp.stack([self.coef - half, self.coef + half], -1)

    @property
    def fvalue(self) -> AnyArray:
        """The F statistic of the model against a constant alone, or against zero if it holds no constant."""
        estimate = self._solution.estimate
        if estimate.sandwich is not None:
            return where_it_holds(self._slopes > 0, estimate.sandwich.fvalue)
        sigma = self._inferred(self.sigma)
        total, left = ratio(estimate.total_norm, sigma), ratio(estimate.residual_norm, sigma)
        return ratio(product(self._xp.maximum(total - left, 0), total + left), self._slopes.astype(total.dtype))

    @property
    def f_pvalue(self) -> AnyArray:
        return probability.tail(root(self.fvalue), self._slopes, self.dof)

    def test(self, contrast: UserData, value: UserData = 0) -> contrasts.Test:
        """Test that `contrast` times the coefficients is `value`.

        A vector, a name or `{name: weight}` gives a t test; a matrix, or a list of those, gives an F test.
        """
        return contrasts.run_test(self, contrast, value)

    @property
    def aic(self) -> AnyArray:
        """Akaike's information criterion, counting `rank` parameters."""
        return self._deviance + 2 * self.rank

    @property
    def bic(self) -> AnyArray:
        """The Bayesian information criterion, counting `rank` parameters."""
        return self._deviance + product(log(self.nobs.astype(self.coef.dtype)), self.rank)

    @property
    def standardized(self) -> AnyArray:
        """(..., p): each slope per standard deviation of its column. In the intercept's place is the mean of y."""
        factorization, estimate = self._solution
        slopes = product(self.coef[..., self._design.spec.intercept :], factorization.deviation)
        mean = where_it_holds(self.status < int(Status.EMPTY), estimate.mean)
        return self._xp.concatenate([mean[..., None], slopes], -1) if self._design.spec.intercept else slopes

    @property
    def steps(self) -> AnyArray:
        """How many steps gradient descent took for each fit."""
        if self._solution.estimate.steps is None:
            raise AttributeError("only a fit by gradient descent has steps; pass solver='gd'")
        return _read_only(self._solution.estimate.steps)

    @property
    def history(self) -> AnyArray:
        """(..., max_steps + 1): the mean squared error before the first step and after each."""
        if self._solution.estimate.history is None:
            raise AttributeError("this fit kept no history; pass solver=mf.GradientDescent(history=True)")
        return _read_only(self._solution.estimate.history)

    def predict(self, x: UserData, *, by: UserData = None) -> AnyArray:
        """The fitted curves at `x`, given as to `fit` or `lstsq`. NaN where the data do not determine them.

        by: for a fit of groups, each row's key. One that was not fitted gives NaN.
        """
        (values,) = prediction.apply(self, curves.fitted, Data(x, by=by))
        return self._model.response.inverse(values)[()] if self._model.response else values

    def residuals(self, x: UserData, y: UserData, *, by: UserData = None) -> AnyArray:
        """`y - predict(x)`, without the digits that subtracting two large, close numbers would lose."""
        if not self._model.response:
            return prediction.apply(self, curves.fitted, Data(x, y, by=by))[0]
        x, y, _, by = prediction.matched([self], Data(x, y, by=by))
        # Rows with no y may hold levels that the fit has not seen, so y goes along as weights.
        predicted = self._model.response.inverse(prediction.apply(self, curves.fitted, Data(x, weights=y, by=by))[0])
        return as_floats(y, "y", like=predicted, axis=prediction.rows_axis(self)) - predicted

    def leverage(self, x: UserData, weights: UserData = None, *, by: UserData = None) -> AnyArray:
        """How strongly each row pulls its own fitted value: the diagonal of the hat matrix."""
        weights = self._labels.weights_in(x, weights)
        if (weights is not None) != self._model.is_weighted:
            raise ValueError("leverage takes weights= if the fit was weighted, and not otherwise")
        return prediction.apply(self, curves.leverage, Data(x, weights=weights, by=by))[0]

    def interval(
        self,
        x: UserData,
        kind: str = "confidence",
        level: float = 0.95,
        weights: UserData = None,
        *,
        by: UserData = None,
    ) -> tuple[AnyArray, AnyArray]:
        """The lower and the upper ends, at `x`, for the mean ("confidence") or for a new observation ("prediction").

        weights: those of the new observations; needed after a weighted fit.
        """
        if kind not in ("confidence", "prediction"):
            raise ValueError(f"kind must be 'confidence' or 'prediction', got {kind!r}")
        if kind == "confidence" and weights is not None:
            raise ValueError("weights= is for kind='prediction'; the interval for the mean does not depend on them")
        weights = self._labels.weights_in(x, weights) if kind == "prediction" else None
        if kind == "prediction" and weights is None and self._model.is_weighted:
            raise ValueError("after a weighted fit, a prediction interval needs the new observations' weights=")
        reach = product(probability.critical_t(level, self.dof, self.coef.dtype), self._inferred(self.sigma))
        low, high = prediction.apply(self, getattr(curves, kind), Data(x, weights=weights, by=by), reach)
        return self._model.response.inverse_of_interval(low, high) if self._model.response else (low, high)

    def summary(self, level: float = 0.95) -> printing.Report:
        """The coefficients' tests and intervals as text: a table for each of a few fits, or their spread over many."""
        return printing.summary(self, level)

    def to_frame(self, level: float = 0.95) -> UserData:
        """A dataframe with a row for each coefficient of each fit. `level` is that of `low` and `high`."""
        return frames.as_frame(frames.tidy(self, level), self._labels.library)

    def plot(self, x: UserData, y: UserData, ax: Panels | None = None, *, by: UserData = None) -> Panels:
        """Draw the data, the curve with its 95% band and the residuals, for a few fits. For many, the coefficients.

        `ax` is Matplotlib's axes, or one for each panel; the same is returned.
        """
        return drawing.draw(self, Data(x, y, by=by), ax)

    def __getitem__(self, index: Subscript) -> Fit:
        """Select fits, as NumPy would from an array of the batch's shape."""
        index = index if isinstance(index, tuple) else (index,)
        shape = self._solution.estimate.status[index].shape  # This raises if the index does not suit the batch.
        front = len(self.shape)
        chosen = jax.tree.map(lambda array: array[index + (slice(None),) * (array.ndim - front)], self)
        return replace(chosen, _model=self._model.indexed(self.shape, index, shape))

    def __len__(self) -> int:
        if not self.shape:
            raise TypeError("a single fit has no length")
        return self.shape[0]

    def __iter__(self) -> Iterator[Fit]:
        return (self[k] for k in range(len(self)))

    def __bool__(self) -> bool:
        raise TypeError("a Fit is neither true nor false; look at fit.ok")

    def __repr__(self) -> str:
        status = self._at_hand.status
        if isinstance(status, jax.core.Tracer) or not isinstance(status, np.ndarray | np.generic | jax.Array):
            return f"Fit(names={self.names})"
        if not getattr(status, "is_fully_addressable", True):
            return f"Fit(shape={self.shape}, names={self.names}), spread over several processes"
        return printing.table(self)

    @property
    def _at_hand(self) -> Solution | Deferred:
        """The solution as it is stored: reading this does not finish a `Deferred`."""
        return vars(self)["_solution"]

    @property
    def _xp(self) -> ModuleType:
        return self.coef.__array_namespace__()

    @property
    def _deviance(self) -> AnyArray:
        """Minus twice the Gaussian log-likelihood."""
        factorization, estimate = self._solution
        rows = self.nobs.astype(self.coef.dtype)
        per_row = 2 * log(over_root(estimate.residual_norm, rows)) + 1 + math.log(2 * math.pi)
        log_weight = 0 if factorization.log_weight is None else factorization.log_weight
        return self._inferred(product(rows, per_row) - log_weight)

    @property
    def _slopes(self) -> AnyArray:
        return self.rank - self._solution.factorization.has_constant

    def _inferred(self, statistic: AnyArray) -> AnyArray:
        """NaN under a penalty, a constraint or another loss, where the classical theory does not hold."""
        ridge, is_sparse = self._solution.factorization.ridge, self._solution.factorization.is_sparse
        holds = self._model.is_least_squares and not self._model.is_decayed and (ridge is None or ridge == 0)
        return where_it_holds(holds if is_sparse is None else holds & ~is_sparse, statistic)

    def _unlabelled(self) -> Fit:
        return Fit(self._solution, self._design, self._model)


finish_on_reading(Fit, "_solution")


def _read_only(array: AnyArray) -> AnyArray:
    """A view that cannot change the fit, or the number itself for a single fit."""
    array = array[()]
    if isinstance(array, np.ndarray):
        array.flags.writeable = False
    return array
