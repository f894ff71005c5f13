"""The interface of a robust covariance: it gives scores, whose cross-products are the sandwich's meat."""

from abc import abstractmethod
from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array

from manyfit.arithmetic import stacked
from manyfit.arithmetic.ops import Ops
from manyfit.arithmetic.stacked import apply, apply_transposed, barrier, inner, multiply, norm
from manyfit.arithmetic.sums import row_sum, unfolded
from manyfit.bases.column_spec import ColumnSpec
from manyfit.bases.design import Design
from manyfit.moments.rows import Rows
from manyfit.solvers.fitted_rows import FittedRows, each_row, total
from manyfit.solvers.solution import Estimate, Sandwich, Solution, status_of
from manyfit.solvers.stage import RowStage
from manyfit.solvers.tolerances import epsilon, tolerances_for
from manyfit.status import Status
from manyfit.types import AnyArray

GOLDEN = (5**0.5 - 1) / 2
# Fractional powers of the machine epsilon, which serve both precisions. A leverage or a meat has errors of ε times
# the design's condition, so each lies between ε and the least value that real data give.
LONE_ROW = 0.6  # 1 - leverage is at most this for a row that alone determines part of the fit.
NO_VARIANCE = 0.8  # A standard error below this share of the classical one is the rounding of zero.
SINGULAR_MEAT = -0.75  # A larger inverse leaves a Wald statistic with a quarter of its digits, or fewer.
ORTHOGONAL = 0.5  # A smaller cosine counts as a right angle.


class Residuals(NamedTuple):
    """Row data are (fits, k, rows), times the root of the weights, and zero in the rows not in use."""

    basis: Array  # The orthonormal columns.
    values: Array  # The residuals, scaled to a length of 1.
    left: Array  # 1 - leverage.
    is_lone: Array  # A row that alone determines part of the fit has no residual to tell its variance by.
    used: Array
    nobs: Array  # (fits,), as is the next.
    dof: Array


class Covariance(RowStage):
    """What `cov=` takes."""

    title, is_for_doubts, no_derivative = "Robust covariances", False, "a fit with cov="

    @abstractmethod
    def scores(self, residuals: Residuals) -> Array:
        """(fits, p, any length). `basis * values * √dof` gives White's covariance."""

    def unknown_rows(self, residuals: Residuals) -> Array:
        """The rows whose variance it needs but cannot tell. Whatever depends on them is NaN."""
        return jnp.zeros_like(residuals.is_lone)

    def applies(self, solution: Solution) -> AnyArray:
        return solution.status >= Status.OK

    def __call__(self, design: Design, rows: Rows, before: Solution, ops: Ops) -> Estimate:
        return _with_sandwich(design.spec, FittedRows.of(design, rows, before), ops, self)


def _with_sandwich(spec: ColumnSpec, fitted: FittedRows, ops: Ops, covariance: Covariance) -> Estimate:
    (_, _, mask, factorization, estimate), eps = fitted, epsilon(spec.dtype)
    root, dof = jnp.sqrt(mask.weigh(jnp.ones((), spec.dtype))), factorization.nobs - factorization.rank
    basis, values = barrier((fitted.combinations(fitted.factor) * root, fitted.fitted()))
    by_norm = jnp.where(estimate.residual_norm > 0, 1 / estimate.residual_norm, 0)
    residual = barrier((fitted.centred() - values) * root * each_row(by_norm))
    left = barrier(1 - (basis * basis).sum(1, keepdims=True))
    residuals = Residuals(basis, residual, left, left <= eps**LONE_ROW, mask.used, factorization.nobs, dof)
    meat = unfolded(ops.gram([scores := barrier(covariance.scores(residuals))]))

    # One direction stands for all the unknown rows. Their irrational shares in it keep them from cancelling.
    shares = jnp.where(covariance.unknown_rows(residuals), 1 + np.arange(left.shape[-1]) * GOLDEN % 1, 0)
    blind = row_sum(basis * shares.astype(spec.dtype)).T * (by_norm > 0)

    # Each standard error is summed from the rows: taken from the meat, a small one would cancel.
    directions = multiply(barrier(spec.map_to_reported(factorization.origin)[-spec.reported :]), fitted.factor)
    directions = barrier(directions / factorization.unit_stderr[:, None])
    ratio = jnp.sqrt(row_sum((jnp.moveaxis(directions, -1, 0)[..., None] * scores[:, None]).sum(2) ** 2)).T
    is_unknown = abs(apply(directions, blind)) > eps**ORTHOGONAL
    ratio = jnp.where(is_unknown, jnp.nan, jnp.where(ratio < eps**NO_VARIANCE, 0, ratio))

    y_shift = estimate.y_shift * spec.response.scale
    constant = row_sum(basis * root).T * (factorization.has_constant / jnp.sqrt(factorization.weight))
    along = row_sum(basis * root * (values + each_row(jnp.where(factorization.has_constant, 0, y_shift)))).T
    others = jnp.eye(len(meat), dtype=meat.dtype)[..., None] * fitted.kept - constant[:, None] * constant
    statistic = wald(others, meat, blind, along * by_norm) * dof / (factorization.rank - factorization.has_constant)

    # Ill-conditioned columns and tiny residuals show in sums whose true values are known.
    strays = abs(total(residual * residual) - (by_norm > 0)) + abs(total(1 - left) - factorization.rank)
    status = status_of(inaccurate=~(strays < tolerances_for(spec.dtype).iterative))
    sandwich = Sandwich(meat, blind, ratio, jnp.where(by_norm > 0, statistic, jnp.nan))
    return estimate._replace(sandwich=sandwich, status=jnp.maximum(estimate.status, status))


def wald(projector: Array, meat: Array, blind: Array, along: Array) -> Array:
    """The squared length of `along` within the range of `projector`, in its standard errors there.

    NaN if some direction in that range has no variance, or an unknown one. The fits lie last.
    """
    eps, rest = epsilon(meat.dtype), jnp.eye(len(meat), dtype=meat.dtype)[..., None] - projector
    root = stacked.inverse_factor(multiply(projector, multiply(meat, projector)) + rest)
    whitened = apply_transposed(root, apply(projector, along))
    holds = (inner(root, root).sum(0) < eps**SINGULAR_MEAT) & (norm(apply(projector, blind)) <= eps**ORTHOGONAL)
    return jnp.where(holds, inner(whitened, whitened), jnp.nan)
