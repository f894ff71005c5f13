"""One step of the corrected seminormal equations (Björck 1987): new residuals, solved with the same factor.

In a sound design, it settles the small residuals of near-perfect fits, and coefficients that are very near zero.
"""

from dataclasses import dataclass, field
from typing import NamedTuple

import jax.numpy as jnp
from jax import Array

from manyfit import tuning
from manyfit.arithmetic import stacked
from manyfit.arithmetic.ops import Ops
from manyfit.arithmetic.stacked import apply, apply_transposed, barrier, inner
from manyfit.arithmetic.sums import RUN, exact_row_sum
from manyfit.arithmetic.twofold import exact_product
from manyfit.bases.column_spec import ColumnSpec
from manyfit.bases.design import Design
from manyfit.bases.evaluation import columns_about, combine
from manyfit.moments.rows import Rows, row_mask
from manyfit.solvers.cholesky import sensitivity_of
from manyfit.solvers.ridge import interpolates
from manyfit.solvers.solution import Doubt, Estimate, Solution, status_of, where_int32
from manyfit.solvers.stage import RowStage
from manyfit.solvers.tolerances import epsilon, is_rounding, tolerances_for, underflow_threshold
from manyfit.types import AnyArray


class _Norms(NamedTuple):
    residual: Array
    terms: Array  # Of the magnitudes that the residuals are a difference of.
    shifted: Array  # Of y - y_shift.


@dataclass(frozen=True)
class Refinement(RowStage):
    most: int = field(metadata={"static": True})  # The gravest doubt that it takes.

    title = "Refining doubtful fits"

    def applies(self, solution: Solution) -> AnyArray:
        return (solution.estimate.doubt > Doubt.NONE) & (solution.estimate.doubt <= self.most)

    def may_reorder(self, spec: ColumnSpec) -> bool:
        return not _adds_exactly(spec)

    def __call__(self, design: Design, rows: Rows, before: Solution, ops: Ops) -> Estimate:
        return _refine(design, rows, before, ops)


def _adds_exactly(spec: ColumnSpec) -> bool:
    """Over many columns, plain sums would err too much to vouch for a coefficient near zero."""
    return spec.size > RUN


def _residuals(spec: ColumnSpec, centred: Array, columns: list[Array], working: Array) -> Array:
    if not _adds_exactly(spec):
        return centred - combine(columns, working)
    shape = jnp.broadcast_shapes(centred.shape, *(column[:, :1].shape for column in columns))
    pieces = [jnp.broadcast_to(column, (shape[0], column.shape[1], shape[2])) for column in columns]
    terms = exact_product(jnp.concatenate(pieces, 1).swapaxes(1, 2), -working[:, None, 1:])
    return (exact_row_sum(barrier(terms))[:, None] + centred - working[:, :1, None]).high


def _refine(design: Design, rows: Rows, solution: Solution, ops: Ops) -> Estimate:
    """A fit that this cannot settle is left in doubt of its digits."""
    spec, rows = design.spec, rows.transposed(widest=tuning.UNROLLED_COLUMNS)
    tolerances, roundoff, used = tolerances_for(spec.dtype), epsilon(spec.dtype) / 2, row_mask(rows)
    factorization, estimate = stacked.fits_last(solution)
    factor = barrier(jnp.where(stacked.index_of(factorization.factor, 1) < factorization.rank, factorization.factor, 0))

    def sums_of(terms: list[Array]) -> Array:
        return barrier(stacked.join_fits_last([sums.T for sums in ops.row_sums(terms)]))

    # Behind a barrier, these differences cannot be regrouped with the sums that they enter.
    columns = barrier(columns_about(design, rows.predictors, solution.factorization.origin))
    centred = barrier(rows.y.minus(solution.estimate.y_shift[:, None, None]))
    rough = barrier(_residuals(spec, centred, columns, solution.estimate.working))
    with_ones = [jnp.ones_like(rough), *columns]
    sums = sums_of([used.weigh(column * rough) for column in with_ones] + [used.weigh(c * c) for c in with_ones])
    correction = apply(factor, apply_transposed(factor, sums[: spec.size]))
    lengths = jnp.sqrt(sums[spec.size :])

    terms = abs(centred) + combine([abs(column) for column in columns], abs(solution.estimate.working))
    values = _Norms(rough - combine(columns, correction.T), terms, centred)
    squares = [used.keep(value**2) for value in (rows.y.numbers(), *values)]
    squares += [] if used.weights is None else [used.weigh(value**2) for value in values]
    sums = sums_of([used.weigh(centred), *squares])
    y, *norms = barrier(jnp.sqrt(sums[1:]))
    plain, weighted = _Norms(*norms[:3]), _Norms(*norms[-3:])

    to_raw = barrier(spec.map_to_reported(factorization.origin))
    at_zero = inner(abs(to_raw[0]), abs(estimate.working))  # The terms that add up to the intercept.
    y_shift, root_weight = estimate.y_shift * spec.response.scale, lengths[0]
    precision = spec.response.relative_precision
    weighted_y, root_count = weighted.shifted + abs(y_shift) * root_weight, jnp.sqrt(factorization.nobs.astype(y.dtype))
    # Both with and without the weights: either alone may be ruled by a few rows.
    is_perfect = plain.terms**2 > underflow_threshold(y.dtype)
    for own, size, root in [(plain, y, root_count), (weighted, weighted_y, root_weight)]:
        is_perfect &= is_rounding(own.residual, precision * size, own.terms + at_zero * root, own.shifted)
    is_perfect = barrier(is_perfect | interpolates(factorization.nobs, factorization.rank, None))
    is_flat = is_perfect & factorization.has_constant & is_rounding(plain.shifted, precision * y, 0, plain.shifted)

    column_error = 0 if factorization.column_error is None else factorization.column_error
    fitted = weighted.shifted if spec.intercept else weighted_y
    additions = 0 if _adds_exactly(spec) else spec.size
    # How far rounding moves the residuals: a shift and a product for each term, and additions that err at random.
    moved = (2 + additions**0.5) * roundoff * weighted.terms + column_error * fitted
    if spec.response.error:
        moved += spec.response.error * weighted_y
    # With no intercept, the constant's working coefficient matches the others only to rounding.
    slack = (not spec.intercept) * 4 * roundoff * (at_zero + abs(y_shift)) * root_weight

    working, to_reported = barrier(estimate.working + correction), to_raw[-spec.reported :]
    of_shift = (stacked.index_of(estimate.coef) == 0) * spec.intercept * y_shift
    coef = apply(to_reported, working) + of_shift
    amplified = jnp.sqrt(inner(inner(factor, factor, axis=1), lengths**2)) * factorization.unit_stderr
    error = (len(spec.factors) + 2) * roundoff * (apply(abs(to_reported), abs(working)) + abs(of_shift))
    error += (moved + slack + column_error * weighted.residual) * factorization.unit_stderr
    error += weighted.residual * sensitivity_of(stacked.multiply(to_reported, factor), factor, lengths, amplified)
    spread = jnp.sqrt(weighted.shifted**2 - sums[0] * (sums[0] / factorization.weight))
    is_better = barrier(tolerances.allows(error, coef, spread, factorization.unit_stderr).all(0))

    residuals_hold = is_perfect | (moved < tolerances.statistics * weighted.residual)
    holds = residuals_hold & (is_better | (estimate.doubt == Doubt.RESIDUAL))
    return estimate._replace(
        coef=jnp.where(is_better, coef, estimate.coef),
        working=jnp.where(is_better, working, estimate.working),
        residual_norm=jnp.where(is_perfect, 0, weighted.residual),
        total_norm=jnp.where(is_flat, 0, estimate.total_norm),
        status=status_of(inaccurate=~holds, before=estimate.status),
        doubt=where_int32(holds, Doubt.NONE, Doubt.DIGITS),
    )
