"""What the losses other than the squared one share: well-scaled rows, from the least-squares solution."""

from typing import NamedTuple, Protocol

import jax.numpy as jnp
from jax import Array

from manyfit.arithmetic import stacked
from manyfit.arithmetic.order import smallest
from manyfit.arithmetic.stacked import apply, barrier
from manyfit.arithmetic.sums import Ops, cross_products, unfolded
from manyfit.bases.design import Design
from manyfit.moments.rows import Rows
from manyfit.solvers.fitted_rows import FittedRows, each_row, total
from manyfit.solvers.solution import Doubt, Estimate, Solution, where_int32
from manyfit.solvers.tolerances import epsilon
from manyfit.status import Status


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
        gram = unfolded(cross_products([barrier(self.X * jnp.sqrt(scale))], self.ops))
        # Fewer than p rows may have any say near the optimum; a whisker on the diagonal keeps it solvable.
        diagonal = jnp.where(self.kept, 16 * len(gram) * epsilon(gram.dtype) * stacked.diagonal(gram), 1)
        return stacked.inverse_factor(gram + jnp.eye(len(gram), dtype=gram.dtype)[..., None] * diagonal)


class Loss(Protocol):
    def minimise(self, problem: Problem) -> tuple[Array, Array]:
        """The coefficients, (p, fits), and whether each fit converged."""


def solve(design: Design, rows: Rows, solution: Solution, ops: Ops, loss: Loss) -> Estimate:
    """The arguments have their fits first, and the result has them last."""
    spec, fitted = design.spec, FittedRows.of(design, rows, solution)
    _, given, in_use, factorization, estimate = fitted
    factor = fitted.factor * jnp.sqrt(factorization.weight)

    # An outlier must set neither the origin nor the unit of y, or it would take the other rows' digits.
    median = given.representable(
        smallest(jnp.where(in_use.used, given.rounded(), jnp.inf)[:, 0], factorization.nobs // 2)
    )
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
    status = where_int32(converged, Status.OK, Status.NOT_CONVERGED)
    return estimate._replace(
        coef=jnp.where(jnp.isnan(factorization.unit_stderr), jnp.nan, coef),
        working=working,
        y_shift=y_shift,
        residual_norm=unit * jnp.sqrt(total(in_use.weigh(problem.residuals(w) ** 2))),
        status=where_int32(estimate.status == Status.RANK_DEFICIENT, estimate.status, status),
        doubt=jnp.full_like(status, Doubt.NONE),
    )
