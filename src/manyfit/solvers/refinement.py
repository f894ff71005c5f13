"""A second pass over the rows, in ordinary precision, for fits whose design is sound.

It settles the small residuals of near-perfect fits, and coefficients that are very near zero.
"""

from typing import NamedTuple

import jax.numpy as jnp
from jax import Array

from manyfit.arithmetic import stacked
from manyfit.arithmetic.stacked import apply, apply_transposed, barrier, inner
from manyfit.arithmetic.sums import Ops, exact_row_sum, row_sums
from manyfit.arithmetic.twofold import exact_product
from manyfit.bases.column_spec import ColumnSpec
from manyfit.bases.design import Design
from manyfit.bases.evaluation import columns_about, combine
from manyfit.moments.rows import Rows, row_mask
from manyfit.solvers.cholesky import sensitivity_of
from manyfit.solvers.solution import Doubt, Estimate, Solution, where_int32
from manyfit.solvers.tolerances import epsilon, rounding_in_y, tolerances_for, underflow_threshold
from manyfit.status import Status


class _Norms(NamedTuple):
    residual: Array
    terms: Array  # Of the magnitudes that the residuals are a difference of.
    from_level: Array  # Of y - level.


def adds_exactly(spec: ColumnSpec) -> bool:
    """Over many columns, plain sums would err too much to vouch for a coefficient near zero."""
    return spec.size > 64


def _residuals(spec: ColumnSpec, centred: Array, columns: list[Array], working: Array) -> Array:
    if not adds_exactly(spec):
        return centred - combine(columns, working)
    shape = jnp.broadcast_shapes(centred.shape, *(column[:, :1].shape for column in columns))
    pieces = [jnp.broadcast_to(column, (shape[0], column.shape[1], shape[2])) for column in columns]
    terms = exact_product(jnp.concatenate(pieces, 1).swapaxes(1, 2), -working[:, None, 1:])
    return (exact_row_sum(barrier(terms))[:, None] + centred - working[:, :1, None]).high


def refine(design: Design, rows: Rows, solution: Solution, ops: Ops) -> Estimate:
    """One step of iterative refinement. The arguments have their fits first, and the result has them last.

    A fit that this cannot settle is left in doubt of its digits.
    """
    spec, rows = design.spec, rows.transposed(widest=16)
    tolerances, roundoff, used = tolerances_for(spec.dtype), epsilon(spec.dtype) / 2, row_mask(rows)
    factorization, estimate = stacked.fits_last(solution)
    factor = barrier(jnp.where(stacked.index_of(factorization.factor, 1) < factorization.rank, factorization.factor, 0))

    def sums_of(terms: list[Array]) -> Array:
        return barrier(stacked.join_fits_last([sums.T for sums in row_sums(terms, ops)]))

    # Stored, these differences cannot be regrouped with the sums that they enter.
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
    y_shift, root_weight, relative_precision = (
        estimate.y_shift * spec.response.scale,
        lengths[0],
        spec.response.relative_precision,
    )
    # Both with and without the weights: either alone may be ruled by a few rows.
    rounding = rounding_in_y(
        y, relative_precision, plain.terms + at_zero * jnp.sqrt(factorization.nobs.astype(y.dtype)), plain.from_level
    )
    weighted_y = weighted.from_level + abs(y_shift) * root_weight
    weighted_rounding = rounding_in_y(
        weighted_y, relative_precision, weighted.terms + at_zero * root_weight, weighted.from_level
    )
    is_rounding = (plain.residual <= rounding) & (weighted.residual <= weighted_rounding)
    in_range = (rounding < jnp.inf) & (plain.terms**2 > underflow_threshold(y.dtype))
    is_perfect = barrier(is_rounding & in_range | (factorization.nobs == factorization.rank))
    is_flat = is_perfect & factorization.has_constant & (plain.from_level <= epsilon(y.dtype) * relative_precision * y)

    column_error = 0 if factorization.column_error is None else factorization.column_error
    fitted = weighted.from_level if spec.intercept else weighted_y
    additions = 0 if adds_exactly(spec) else spec.size
    moved = (2 + additions**0.5) * roundoff * weighted.terms + column_error * fitted  # The residuals, by rounding.
    if spec.response.error:
        moved += spec.response.error * weighted_y
    # With no intercept, the constant's working coefficient matches the others only to rounding.
    slack = (not spec.intercept) * 4 * roundoff * (at_zero + abs(y_shift)) * root_weight

    working, to_reported = barrier(estimate.working + correction), to_raw[-spec.reported :]
    of_level = (stacked.index_of(estimate.coef) == 0) * spec.intercept * y_shift
    coef = apply(to_reported, working) + of_level
    amplified = jnp.sqrt(inner(inner(factor, factor, axis=1), lengths**2)) * factorization.unit_stderr
    error = (len(spec.factors) + 2) * roundoff * (apply(abs(to_reported), abs(working)) + abs(of_level))
    error += (moved + slack + column_error * weighted.residual) * factorization.unit_stderr
    error += weighted.residual * sensitivity_of(stacked.multiply(to_reported, factor), factor, lengths, amplified)
    spread = jnp.sqrt(weighted.from_level**2 - sums[0] * (sums[0] / factorization.weight))
    is_better = barrier(tolerances.allows(error, coef, spread, factorization.unit_stderr).all(0))

    residuals_hold = is_perfect | (moved < tolerances.statistics * weighted.residual)
    holds = residuals_hold & (is_better | (estimate.doubt == Doubt.RESIDUAL))
    return estimate._replace(
        coef=jnp.where(is_better, coef, estimate.coef),
        working=jnp.where(is_better, working, estimate.working),
        residual_norm=jnp.where(is_perfect, 0, weighted.residual),
        total_norm=jnp.where(is_flat, 0, estimate.total_norm),
        status=where_int32(holds & (estimate.status == Status.INACCURATE), Status.OK, estimate.status),
        doubt=where_int32(holds, Doubt.NONE, Doubt.DIGITS),
    )
