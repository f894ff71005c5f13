"""The lasso, and coefficients that may not be negative, by an active-set method on the moments.

Written for one fit; further fits lie along the last axis.
"""

from dataclasses import dataclass

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from manyfit.arithmetic import stacked
from manyfit.arithmetic.ops import Ops
from manyfit.arithmetic.stacked import apply, apply_transposed, barrier, inner, multiply, norm
from manyfit.bases.column_spec import ColumnSpec
from manyfit.bases.design import Design
from manyfit.moments.moments import Moments
from manyfit.moments.rows import Rows
from manyfit.solvers import cholesky
from manyfit.solvers.active_set import pivoting, ties
from manyfit.solvers.fitted_rows import FittedRows, total
from manyfit.solvers.qr.solve import QR
from manyfit.solvers.rank import column_errors
from manyfit.solvers.ridge import is_out_of_range, is_unpenalised
from manyfit.solvers.solution import Doubt, Estimate, Solution, either, status_of, where_int32
from manyfit.solvers.stage import FirstStage, Job, Method, Penalty, RowStage, Solver
from manyfit.solvers.tolerances import SUM_ERROR, epsilon, is_rounding, tolerances_for, underflow_threshold
from manyfit.status import Status
from manyfit.types import AnyArray


@dataclass(frozen=True)
class ActiveSet(FirstStage, Solver):
    nonnegative: int  # A number, and not a flag, so that both values share a program.

    iterates, no_derivative = True, "a fit with lasso= or nonnegative="

    def method(self, job: Job) -> Method:
        return Method(self, (_Residuals(), _OpenCoefficients()))

    def __call__(self, spec: ColumnSpec, moments: Moments, penalty: Penalty) -> Solution:
        return _solve(spec, moments, penalty.ridge, penalty.lasso, jnp.asarray(self.nonnegative)[None] > 0)


def _solve(spec: ColumnSpec, moments: Moments, ridge: Array | None, lasso: Array, nonnegative: Array) -> Solution:
    """A fit with neither a lasso penalty nor the constraint gets the closed form."""
    factored = cholesky.factorise(spec, moments, ridge)
    closed = cholesky.solve_rhs(spec, factored, cholesky.rhs_of(spec, factored, moments))
    size, eps, whole = spec.size, epsilon(spec.dtype), moments.gram
    gram, products, square = whole[:size, :size], whole[-1, :size], whole[-1, -1]
    lengths, y_shift = barrier(jnp.sqrt(stacked.diagonal(gram))), moments.y_shift * spec.response.scale
    is_sparse, is_valid = (lasso > 0) | nonnegative, ~is_out_of_range(lasso)
    usable = is_valid & (closed.status < Status.EMPTY)
    if size == 1:  # An intercept alone is neither penalised nor constrained.
        nobody = jnp.zeros_like(usable)
        return Solution(factored.factorization._replace(is_sparse=nobody), _chosen(nobody, closed, closed, is_valid))

    # The working coefficients are `start + raw @ slopes`; any intercept is already at its best.
    raw, is_first = spec.map_to_working(moments.origin)[:, 1:], stacked.index_of(lengths) == 0
    if spec.intercept:
        raw = jnp.where(is_first[:, None], -apply_transposed(raw[1:], gram[0, 1:]) / gram[0, 0], raw)
    start = is_first * (products[0] / gram[0, 0] if spec.intercept else -y_shift)
    table, reach = inner(raw[:, :, None], multiply(gram, raw)[:, None]), apply_transposed(abs(raw), lengths)
    is_varied = stacked.diagonal(table) > 2 * SUM_ERROR * eps * reach**2
    shrinking = 0 if ridge is None else ridge
    scale = barrier(jnp.where(is_varied, 1 / jnp.sqrt(stacked.diagonal(table) + shrinking), 0))
    unscaled, (raw, shrinking) = raw, barrier((raw * scale, shrinking * scale**2))
    identity = jnp.eye(size - 1, dtype=spec.dtype)[..., None]

    def descent(w: Array) -> tuple[Array, Array]:
        """Minus half the gradient of the smooth part, and the magnitude that its rounding is relative to."""
        working = start + apply(raw, w)
        slope = apply_transposed(raw, products - apply(gram, working)) - shrinking * w
        return slope, jnp.sqrt(square) + norm(lengths * working)

    table = jnp.where(identity > 0, 1, table * scale[:, None] * scale)
    penalty = lasso / 2 * scale
    search = pivoting.minimise(descent, table, penalty, nonnegative, usable & is_sparse)

    slopes, working = search.w * scale, barrier(start + apply(raw, search.w))
    coef, at_origin = slopes, spec.expansion_at(moments.origin)[0]
    if spec.intercept:
        coef = jnp.concatenate([(inner(at_origin, working) + y_shift)[None], slopes])
    rss = square + inner(working, apply(gram, working) - 2 * products)
    rss_error = SUM_ERROR * eps * (jnp.sqrt(square) + norm(lengths * working)) ** 2

    # The basis is conditioned no worse than either its raw columns or all the working ones.
    of_basis = -jnp.where(search.in_basis, stacked.diagonal(search.table), 0).sum(0)
    of_all = inner(inner(factored.factorization.factor, factored.factorization.factor, axis=1), lengths**2)
    least = underflow_threshold(spec.dtype)
    # The sums of y are about its shift, so a constant y leaves them zero. Without an intercept, the shift is fitted.
    shift_square = gram[0, 0] * y_shift**2
    is_constant = (square == 0) & (products == 0).all(0) & ((y_shift == 0) | (eps**2 * shift_square > least))
    in_range = (square < 1 / least) & ((square > least) | is_constant) & (spec.intercept | (shift_square < 1 / least))
    in_range &= ((reach**2 < 1 / least) & ((reach == 0) | (reach**2 > least))).all(0)
    holds = in_range & (SUM_ERROR * eps / 2 * jnp.fmin(of_basis, of_all) < tolerances_for(spec.dtype).iterative)

    def open_coefficients() -> Array:
        slope, magnitude = descent(search.w)
        noise = column_errors(spec, moments, jnp.sqrt(stacked.diagonal(whole)[:-1])).noise
        # A column with no spread has the scale 0. It stays in its own units, and only a lasso holds it at zero.
        problem = ties.Problem(
            table=jnp.where(is_varied, table, 0),
            gain=jnp.where(is_varied | (lasso == 0), jnp.where(nonnegative, slope, abs(slope)) - penalty, -jnp.inf),
            sign=jnp.where(nonnegative | (slope >= 0), 1, -1).astype(spec.dtype),
            magnitude=magnitude + abs(search.w).sum(0),  # Terms that cancel in `working` are rounded too.
            noise=apply_transposed(abs(raw[1:]), noise).max(0),
            means=-apply_transposed(unscaled, at_origin) * jnp.where(is_varied, scale * lengths[0], 1),
        )
        return ties.open_coefficients(problem, search, may_tie & is_sound)[-spec.reported :]

    # Dependent columns leave a choice only if the penalty and the constraint do too. Other fits skip the check.
    may_tie = usable & is_sparse & (factored.doubt == Doubt.RANK) & is_unpenalised(ridge)
    is_sound = holds & search.converged
    is_open = lax.cond((may_tie & is_sound).any(), open_coefficients, lambda: jnp.zeros_like(coef, bool)) | ~is_sound
    is_sure = ~search.is_unsure & ((lasso > 0) | is_varied.all(0) | (ridge is not None and ridge > 0))
    holds &= jnp.where(may_tie, ~is_open.any(0), is_sure)
    status = status_of(inaccurate=~holds, not_converged=~search.converged)
    needs_rank = (factored.doubt == Doubt.RANK) & ((lasso == 0) | ~holds)
    doubt = where_int32(rss * tolerances_for(spec.dtype).statistics > rss_error, Doubt.NONE, Doubt.RESIDUAL)
    doubt = where_int32(holds & (closed.doubt != Doubt.DIGITS), doubt, Doubt.DIGITS)
    residual_norm, doubt = jnp.sqrt(jnp.maximum(rss, 0)), where_int32(needs_rank, Doubt.RANK, doubt)
    sparse = closed._replace(coef=coef, working=working, residual_norm=residual_norm, status=status, doubt=doubt)
    # These fits report no standard errors, so all that is left to say of a coefficient is whether it is determined.
    factorization = factored.factorization
    unit_stderr = jnp.where(may_tie, jnp.where(is_open, jnp.nan, jnp.zeros_like(coef)), factorization.unit_stderr)
    factorization = factorization._replace(unit_stderr=unit_stderr, is_sparse=is_sparse & jnp.ones_like(usable))
    return Solution(factorization, _chosen(is_sparse & usable, sparse, closed, is_valid))


def _chosen(is_sparse: Array, sparse: Estimate, closed: Estimate, is_valid: Array) -> Estimate:
    def choose(own: Array | None, of_closed: Array | None) -> Array | None:
        if own is None or of_closed is None:
            return None
        value = jnp.where(is_sparse, own, of_closed)
        return jnp.where(is_valid, value, jnp.nan if value.dtype.kind == "f" else 0)

    estimate = Estimate(*map(choose, sparse, closed))
    return estimate._replace(status=where_int32(is_valid, estimate.status, Status.INVALID))


@dataclass(frozen=True)
class _Residuals(RowStage):
    """Measures the residuals from the rows, where they are too small to tell from the moments."""

    def applies(self, solution: Solution) -> AnyArray:
        return (solution.estimate.doubt > Doubt.NONE) & solution.factorization.is_sparse

    def __call__(self, design: Design, rows: Rows, before: Solution, ops: Ops) -> Estimate:
        fitted = FittedRows.of(design, rows, before)
        centred, values = barrier((fitted.centred(), fitted.fitted()))
        parts = centred - values, fitted.y.numbers(), centred, abs(centred) + abs(values)
        residual, y, spread, terms = (jnp.sqrt(total(fitted.mask.weigh(part * part))) for part in parts)
        y *= design.spec.response.relative_precision
        # The coefficients come from plain cross-products, whose error the residuals carry.
        is_perfect = is_rounding(residual, y, terms, spread, SUM_ERROR * epsilon(y.dtype) / 2 * terms)
        is_flat = fitted.factorization.has_constant & is_rounding(spread, y, 0, spread)
        return fitted.estimate._replace(
            residual_norm=jnp.where(is_perfect, 0, residual),
            total_norm=jnp.where(is_flat, 0, fitted.estimate.total_norm),
            doubt=where_int32(fitted.estimate.doubt == Doubt.RANK, Doubt.RANK, Doubt.NONE),
        )


class _OpenCoefficients(QR):
    def adopt(self, new: Solution, before: Solution) -> Solution:
        """A coefficient is open if the columns do not determine it, and the active-set method finds it tied as well."""
        own, factorization, xp = before.estimate, new.factorization, before.estimate.coef.__array_namespace__()
        is_open = xp.isnan(before.factorization.unit_stderr) & xp.isnan(factorization.unit_stderr)
        coef, status = xp.where(is_open, np.nan, own.coef), either(is_open.any(-1), new.status, own.status)
        # Only QR knows whether the columns span a constant, which the total norm depends on.
        own = own._replace(coef=coef, total_norm=new.estimate.total_norm, status=status, doubt=new.estimate.doubt)
        # A unique minimum predicts everywhere, so it keeps no null directions to rule predictions out.
        is_unique = before.factorization.is_sparse & (own.status == Status.OK)
        is_null = is_unique[:, None] & (np.arange(factorization.factor.shape[-1]) >= factorization.rank[:, None])
        factorization = factorization._replace(factor=xp.where(is_null[:, None], 0, factorization.factor))
        return Solution(factorization, either(before.factorization.is_sparse, own, new.estimate))
