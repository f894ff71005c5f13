"""A second pass over the rows, in ordinary precision, for fits whose design is sound.

It settles the small residuals of near-perfect fits, and coefficients that are very near zero.
"""

from typing import NamedTuple

import jax.numpy as jnp
from jax import Array

from manyfit.arithmetic import stacked
from manyfit.arithmetic.stacked import apply, apply_transposed, inner, stored
from manyfit.arithmetic.sums import Summing, exact_row_sum, row_sums
from manyfit.arithmetic.twofold import exact_product
from manyfit.bases.design import Design
from manyfit.bases.evaluation import columns_about, combine
from manyfit.bases.layout import Layout
from manyfit.moments.rows import Rows, screen
from manyfit.solvers.cholesky import sensitivity_of
from manyfit.solvers.promise import epsilon, least_square, promise_for, rounding_in_y
from manyfit.solvers.solution import Doubt, Estimate, Solution, code
from manyfit.status import Status


class _Norms(NamedTuple):
    residual: Array
    terms: Array  # Of the magnitudes that the residuals are a difference of.
    from_level: Array  # Of y - level.


def adds_exactly(layout: Layout) -> bool:
    """Over many columns, plain sums would err too much to vouch for a coefficient near zero."""
    return layout.size > 64


def _residuals(layout: Layout, centred: Array, columns: list[Array], working: Array) -> Array:
    if not adds_exactly(layout):
        return centred - combine(columns, working)
    shape = jnp.broadcast_shapes(centred.shape, *(column[:, :1].shape for column in columns))
    pieces = [jnp.broadcast_to(column, (shape[0], column.shape[1], shape[2])) for column in columns]
    terms = exact_product(jnp.concatenate(pieces, 1).swapaxes(1, 2), -working[:, None, 1:])
    return (exact_row_sum(stored(terms))[:, None] + centred - working[:, :1, None]).high


def refine(design: Design, rows: Rows, solution: Solution, summing: Summing) -> Estimate:
    """One step of iterative refinement. The arguments have their fits first, and the result has them last.

    A fit that this cannot settle is left in doubt of its digits.
    """
    layout, rows = design.layout, rows.turned(widest=16)
    promise, roundoff, used = promise_for(layout.dtype), epsilon(layout.dtype) / 2, screen(rows)
    geometry, estimate = stacked.fits_last(solution)
    factor = stored(jnp.where(stacked.index_of(geometry.factor, 1) < geometry.rank, geometry.factor, 0))

    def sums_of(terms: list[Array]) -> Array:
        return stored(stacked.join_fits_last([sums.T for sums in row_sums(terms, summing)]))

    # Stored, these differences cannot be regrouped with the sums that they enter.
    columns = stored(columns_about(design, rows.predictors, solution.geometry.origin))
    centred = stored(rows.y.minus(solution.estimate.level[:, None, None]))
    rough = stored(_residuals(layout, centred, columns, solution.estimate.working))
    with_ones = [jnp.ones_like(rough), *columns]
    sums = sums_of([used.weigh(column * rough) for column in with_ones] + [used.weigh(c * c) for c in with_ones])
    correction = apply(factor, apply_transposed(factor, sums[: layout.size]))
    lengths = jnp.sqrt(sums[layout.size :])

    terms = abs(centred) + combine([abs(column) for column in columns], abs(solution.estimate.working))
    values = _Norms(rough - combine(columns, correction.T), terms, centred)
    squares = [used.keep(value**2) for value in (rows.y.numbers(), *values)]
    squares += [] if used.weights is None else [used.weigh(value**2) for value in values]
    sums = sums_of([used.weigh(centred), *squares])
    y, *norms = stored(jnp.sqrt(sums[1:]))
    plain, weighted = _Norms(*norms[:3]), _Norms(*norms[-3:])

    to_raw = stored(layout.map_to_reported(geometry.origin))
    at_zero = inner(abs(to_raw[0]), abs(estimate.working))  # The terms that add up to the intercept.
    level, root_weight, grain = estimate.level * layout.response.scale, lengths[0], layout.response.grain
    # Both with and without the weights: either alone may be ruled by a few rows.
    rounding = rounding_in_y(
        y, grain, plain.terms + at_zero * jnp.sqrt(geometry.nobs.astype(y.dtype)), plain.from_level
    )
    weighted_y = weighted.from_level + abs(level) * root_weight
    weighted_rounding = rounding_in_y(weighted_y, grain, weighted.terms + at_zero * root_weight, weighted.from_level)
    is_rounding = (plain.residual <= rounding) & (weighted.residual <= weighted_rounding)
    in_range = (rounding < jnp.inf) & (plain.terms**2 > least_square(y.dtype))
    is_perfect = stored(is_rounding & in_range | (geometry.nobs == geometry.rank))
    is_flat = is_perfect & geometry.has_constant & (plain.from_level <= epsilon(y.dtype) * grain * y)

    blur = 0 if geometry.blur is None else geometry.blur
    fitted = weighted.from_level if layout.intercept else weighted_y
    additions = 0 if adds_exactly(layout) else layout.size
    moved = (2 + additions**0.5) * roundoff * weighted.terms + blur * fitted  # The residuals, by rounding.
    if layout.response.error:
        moved += layout.response.error * weighted_y
    # With no intercept, the constant's working coefficient matches the others only to rounding.
    slack = (not layout.intercept) * 4 * roundoff * (at_zero + abs(level)) * root_weight

    working, to_reported = stored(estimate.working + correction), to_raw[-layout.reported :]
    of_level = (stacked.index_of(estimate.coef) == 0) * layout.intercept * level
    coef = apply(to_reported, working) + of_level
    amplified = jnp.sqrt(inner(inner(factor, factor, axis=1), lengths**2)) * geometry.unit_stderr
    error = (len(layout.factors) + 2) * roundoff * (apply(abs(to_reported), abs(working)) + abs(of_level))
    error += (moved + slack + blur * weighted.residual) * geometry.unit_stderr
    error += weighted.residual * sensitivity_of(stacked.multiply(to_reported, factor), factor, lengths, amplified)
    spread = jnp.sqrt(weighted.from_level**2 - sums[0] * (sums[0] / geometry.weight))
    is_better = stored(promise.allows(error, coef, spread, geometry.unit_stderr).all(0))

    residuals_hold = is_perfect | (moved < promise.statistics * weighted.residual)
    holds = residuals_hold & (is_better | (estimate.doubt == Doubt.RESIDUAL))
    return estimate._replace(
        coef=jnp.where(is_better, coef, estimate.coef),
        working=jnp.where(is_better, working, estimate.working),
        residual_norm=jnp.where(is_perfect, 0, weighted.residual),
        total_norm=jnp.where(is_flat, 0, estimate.total_norm),
        status=code(holds & (estimate.status == Status.INACCURATE), Status.OK, estimate.status),
        doubt=code(holds, Doubt.NONE, Doubt.DIGITS),
    )
