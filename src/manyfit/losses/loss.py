"""The interface of a loss: it is handed well-scaled rows, made from the least-squares fit, and minimises over them."""

from abc import abstractmethod
from typing import NamedTuple

import jax.numpy as jnp
from jax import Array

from manyfit.arithmetic import stacked
from manyfit.arithmetic.ops import Ops
from manyfit.arithmetic.order import smallest
from manyfit.arithmetic.stacked import apply, barrier
from manyfit.arithmetic.sums import unfolded
from manyfit.bases.column_spec import ColumnSpec
from manyfit.bases.design import Design
from manyfit.moments.rows import Rows
from manyfit.solvers.fitted_rows import FittedRows, each_row, total
from manyfit.solvers.solution import Doubt, Estimate, Solution, status_of
from manyfit.solvers.stage import RowStage
from manyfit.solvers.tolerances import epsilon
from manyfit.types import AnyArray


class Problem(NamedTuple):
    """Rows not in use are zero. The weights have a mean of 1, and under them so have the squares of each column."""

    X: Array  # (fits, p, rows), with orthogonal columns.
    y: Array
    weights: Array
    kept: Array  # (p, fits): the other columns are zero.
    resolution: Array  # The rounding error of a row.
    ops: Ops

    def residuals(self, w: Array) -> Array:
        return self.y - self.fitted(w)

    def fitted(self, w: Array) -> Array:
        return (self.X * w.T[..., None]).sum(1, keepdims=True)

    def inverse_factor(self, scale: Array) -> Array:
        """Of the cross-products of X, each row's counted `scale` times."""
        gram = unfolded(self.ops.gram([barrier(self.X * jnp.sqrt(scale))]))
        # Fewer than p rows may have any weight near the optimum. Jitter of the size of its rounding keeps it solvable.
        diagonal = jnp.where(self.kept, 16 * len(gram) * epsilon(gram.dtype) * stacked.diagonal(gram), 1)
        return stacked.inverse_factor(gram + jnp.eye(len(gram), dtype=gram.dtype)[..., None] * diagonal)


class Loss(RowStage):
    """What `loss=` takes. Least squares goes first, and supplies the rank and sound columns."""

    is_for_doubts, iterates, is_least_squares = False, True, False
    no_derivative = "a fit by any but the squared loss"

    @abstractmethod
    def minimise(self, problem: Problem) -> tuple[Array, Array]:
        """The coefficients, (p, fits), and whether each fit converged."""

    def applies(self, solution: Solution) -> AnyArray:
        """Where least squares fits perfectly, so does every other loss."""
        return solution.estimate.residual_norm > 0

    def __call__(self, design: Design, rows: Rows, before: Solution, ops: Ops) -> Estimate:
        return _solve(design.spec, FittedRows.of(design, rows, before), ops, self)


def _solve(spec: ColumnSpec, fitted: FittedRows, ops: Ops, loss: Loss) -> Estimate:
    _, given, in_use, factorization, estimate = fitted
    factor = fitted.factor * jnp.sqrt(factorization.weight)

    # An outlier must set neither the origin nor the unit of y, or it would take the other rows' digits.
    # So the origin is the median, and the unit is the geometric mean of the distances from it.
    values = jnp.where(in_use.used, given.rounded(), jnp.inf)[:, 0]
    median = given.representable(smallest(values, factorization.nobs // 2))
    distance = abs(in_use.keep(given.minus(each_row(median))))
    logs, count = (total(terms) for terms in (jnp.log(jnp.where(distance > 0, distance, 1)), jnp.sign(distance)))
    y_shift = median * spec.intercept
    offset = abs(median - y_shift) * spec.response.scale
    unit = jnp.where(count > 0, jnp.exp(logs / count), jnp.where(offset > 0, offset, 1))
    y = in_use.keep(given.minus(each_row(y_shift))) / each_row(unit)

    weights = in_use.weigh(jnp.ones_like(y)) * each_row(factorization.nobs / factorization.weight)
    resolution = 4 * epsilon(spec.dtype) * (1 + offset / unit)
    problem = Problem(*barrier((fitted.combinations(factor), y, weights)), fitted.kept, resolution, ops)
    w, converged = loss.minimise(problem)

    working = apply(factor, w * unit)
    to_reported = spec.map_to_reported(factorization.origin)[-spec.reported :]
    coef = apply(to_reported, working) + (stacked.index_of(w) == 0) * y_shift * spec.response.scale
    return estimate._replace(
        coef=jnp.where(jnp.isnan(factorization.unit_stderr), jnp.nan, coef),
        working=working,
        y_shift=y_shift,
        residual_norm=unit * jnp.sqrt(total(in_use.weigh(problem.residuals(w) ** 2))),
        status=status_of(not_converged=~converged, before=estimate.status),
        doubt=jnp.full_like(estimate.doubt, Doubt.NONE),
    )
