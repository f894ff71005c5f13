"""The normal equations in twice the precision, by symmetric Gaussian elimination with diagonal pivoting.

That is as good as QR in the working precision, and tells the rank by the same rule, without the rows.
Each row of the table is a combination of columns: its products with all the others, then its
working coefficients, then its reported ones. The last row is y's. The fits lie along the last axis.
"""

from dataclasses import dataclass

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from manyfit.arithmetic import stacked
from manyfit.arithmetic.stacked import barrier, inner, norm
from manyfit.arithmetic.twofold import Twofold, join, matrix_product
from manyfit.bases.column_spec import ColumnSpec
from manyfit.moments.exact import exponent_limit
from manyfit.moments.exact_columns import exact_map
from manyfit.moments.moments import Moments, deviations
from manyfit.solvers import rank
from manyfit.solvers.ridge import interpolates, is_out_of_range, is_unpenalised
from manyfit.solvers.solution import Doubt, Estimate, Factorization, Solution, status_of, where_int32
from manyfit.solvers.stage import ExactStage, Penalty
from manyfit.solvers.tolerances import MOST_CANCELLATION, epsilon, is_rounding, tolerances_for, underflow_threshold
from manyfit.status import Status
from manyfit.types import AnyArray

RESOLUTION = 8  # Residuals within this many epsilons of their terms are lost in the cross-products.
EVEN_WEIGHTS = 1e4  # Beyond this mean weight times mean inverse weight, light rows may hide from the sums.


@dataclass(frozen=True)
class Elimination(ExactStage):
    title = "Solving doubtful fits exactly"

    def applies(self, solution: Solution) -> AnyArray:
        return solution.estimate.doubt > Doubt.NONE

    def __call__(self, spec: ColumnSpec, moments: Moments, penalty: Penalty) -> Solution:
        return _solve(spec, barrier(stacked.fits_last(moments)), penalty.ridge)


def _solve(spec: ColumnSpec, sums: Moments, ridge: Array | None) -> Solution:
    size, count, eps, tolerances = spec.size, spec.reported, epsilon(spec.dtype), tolerances_for(spec.dtype)
    origin, ridge = sums.origin, None if ridge is None else jnp.broadcast_to(ridge, sums.y_shift.shape)
    expansion = barrier(jax.vmap(exact_map, (None, -1), -1)(spec, origin))
    y_shift, gram = spec.response.scaled(Twofold.of(sums.y_shift)), sums.products
    weight, sizes, errors = gram.high[0, 0], jnp.sqrt(sums.sizes), jnp.sqrt(sums.errors)
    squares, totals = gram.map(stacked.diagonal), gram[0]
    centred = barrier(jnp.sqrt(jnp.maximum((squares - totals * (totals / totals[0])).high, 0)))

    start = barrier(_table(spec, gram, expansion, y_shift, ridge, is_absent=sizes == 0))
    lengths = barrier(jnp.sqrt(abs(stacked.diagonal(start.high[:, : size + 1]))))
    noise = eps * rank.noise_in_epsilons(sizes, centred)[:size]
    is_constant = stacked.index_of(noise) == 0
    noise = jnp.where(is_constant, eps * lengths[0] * spec.intercept, jnp.where(noise > 0, noise, eps**2 * lengths[0]))
    noise = barrier(jnp.where(is_unpenalised(ridge), noise, eps**2 * lengths[:size]))
    reach = lengths[:size]
    if not spec.intercept:  # A raw column is made from the working one, whose rounding it keeps however short it is.
        reach = jnp.where(is_constant | (reach == 0), 0, jnp.maximum(reach, jnp.sqrt(squares.high[:size])))
    table, kept = _eliminate(start, noise**2 + (RESOLUTION * eps * reach) ** 2, first=size - count)

    left = barrier(jnp.sqrt(jnp.maximum(stacked.diagonal(table.high[:, : size + 1]), 0)))
    working, reported = table.high[:, size + 1 : 2 * size + 1], table.high[:, 2 * size + 1 :]
    noises, terms, column_errors = barrier([norm(working * scale, 1) for scale in (noise, reach, errors[:size])])
    columns, kept = slice(size - count, size), kept[size - count :]
    scale = barrier(1 / jnp.where(kept, left[columns], noises[columns]))
    directions, of_reported = barrier((working[columns] * scale[:, None], reported[columns] * scale[:, None]))
    determined = barrier(rank.determined(directions, of_reported, kept, expansion.high))
    unit_stderr = norm(jnp.where(kept[:, None], of_reported, 0))
    condition, column_error = (norm(jnp.where(kept, values[columns] * scale, 0)) for values in (terms, column_errors))
    places = jnp.where(kept, kept.cumsum(0), kept.sum(0) + (~kept).cumsum(0)) - 1
    factor = jnp.where((places[:, None] == np.arange(count)[:, None])[:, None], directions[:, :, None], 0).sum(0)

    coef, residual, deviation = -reported[-1], left[-1], deviations(spec, gram.high[:size, :size], origin)
    has_constant = (left[0] <= noises[0] + RESOLUTION * eps * (terms[0] + lengths[0])) | spec.intercept
    if ridge is not None:
        slopes = table[-1:, 2 * size + 1 + spec.intercept :]
        penalty = matrix_product(slopes, slopes.map(lambda part: part.swapaxes(0, 1)))[0, 0] * ridge
        residual = jnp.sqrt(jnp.maximum((table[-1, size] - penalty).high, 0))
        has_constant |= (deviation < 8 * eps * abs(expansion.high[0, 1:])).any(0)

    # What rounding alone leaves, and whether the digits hold.
    mean = y_shift.high + totals.high[-1] / weight
    magnitude, y_norm = lengths[-1] + terms[-1], jnp.sqrt(centred[-1] ** 2 + weight * mean**2)
    at_zero = inner(abs(expansion.high[0]), abs(working[-1])) * lengths[0]
    added = inner(abs(working[-1]), jnp.sqrt(squares.high[:size])) + at_zero
    floor, rank_of = RESOLUTION * eps * magnitude, kept.sum(0, dtype=jnp.int32)
    is_perfect = is_rounding(residual, sizes[-1], added, centred[-1], floor)
    is_exact = interpolates(sums.nobs, rank_of, ridge)
    is_varied = centred[-1] > RESOLUTION * eps * jnp.sqrt(squares.high[-1])
    is_flat = is_perfect & (~is_varied | is_rounding(centred[-1], sizes[-1], 0, centred[-1]))
    spread = jnp.where(is_varied, centred[-1], y_norm)

    # A sum of pairs errs by a few ε² for each merge and elimination, and at random over the rows.
    roundoff, moved = eps**2 * (16 + jnp.sqrt(sums.nobs.astype(spec.dtype))), column_errors[-1] + errors[-1]
    error = unit_stderr * (roundoff * magnitude * condition + moved + column_error * left[-1])
    holds = (tolerances.allows(error, coef, spread, unit_stderr) | ~determined).all(0)
    holds &= roundoff * condition**2 + column_error < tolerances.statistics
    holds &= is_perfect | is_exact | (roundoff * magnitude**2 + moved * residual < tolerances.statistics * residual**2)
    holds &= (kept | (RESOLUTION * eps * terms[columns] <= noises[columns])).all(0)
    # The floor may call a fit perfect only while it is no more than the rule itself could allow.
    holds &= is_exact | ~is_perfect | (floor <= eps * (RESOLUTION * y_norm + 4 * MOST_CANCELLATION * centred[-1]))
    # Each product is of a weight and two columns, so the weights may take a third of a float's range.
    least, faintest = underflow_threshold(spec.dtype), 2 ** -exponent_limit(spec.dtype) * jnp.sqrt(weight)
    is_faint = (errors > 0) & (jnp.sqrt(squares.high) + eps * sizes < faintest)
    is_in_range = jnp.isfinite(moved + magnitude) & ~is_faint.any(0) & (weight > least ** (1 / 3))
    holds &= is_in_range & ((squares.high == 0) | (squares.high > least)).all(0) & (weight < least ** (-1 / 3))
    if sums.inverse_weight is not None:
        is_even = weight * sums.inverse_weight < EVEN_WEIGHTS * sums.nobs.astype(spec.dtype) ** 2
        holds &= is_even | is_exact | (kept.all(0) & ~is_perfect & is_varied)

    is_invalid, is_deficient = (sums.invalid > 0) | is_out_of_range(ridge), ~kept.all(0) & is_in_range
    status = status_of(inaccurate=~holds, rank_deficient=is_deficient, empty=sums.nobs == 0, invalid=is_invalid)
    usable = status < Status.EMPTY
    coef = jnp.where(tolerances.is_zero(error, coef, spread, unit_stderr), 0, coef)
    total_norm = jnp.where(has_constant, jnp.where(is_flat, 0, centred[-1]), y_norm)
    coef, unit_stderr = (jnp.where(usable & determined, values, jnp.nan) for values in (coef, unit_stderr))
    results = (-working[-1], jnp.where(is_perfect | is_exact, 0, residual), total_norm)
    fitted, residual_norm, total_norm = (jnp.where(usable, values, jnp.nan) for values in results)
    rank_of, doubt = where_int32(usable, rank_of, 0), where_int32(holds | ~usable, Doubt.NONE, Doubt.DIGITS)
    span_error, nobs = column_error if spec.has_column_error else None, sums.nobs
    factorization = Factorization(
        origin, factor, unit_stderr, weight, nobs, rank_of, has_constant, span_error, deviation, sums.log_weight, ridge
    )
    return Solution(factorization, Estimate(coef, fitted, sums.y_shift, residual_norm, total_norm, mean, status, doubt))


def _table(
    spec: ColumnSpec, gram: Twofold, expansion: Twofold, y_shift: Twofold, ridge: Array | None, is_absent: Array
) -> Twofold:
    """With no intercept the first row is the constant's still, to tell whether the columns span it.

    `is_absent` marks the raw columns that are zero in every row, as that of an empty cell is.
    """
    size = spec.size
    identity = Twofold.of(jnp.broadcast_to(jnp.eye(size + 1, dtype=spec.dtype)[..., None], gram.high.shape))
    of_shift = y_shift[None, None].map(lambda part: jnp.where(identity.high[:1, :size] > 0, -part, 0))
    mapped = join([expansion.map(lambda part: part.swapaxes(0, 1)), of_shift], 0)
    if ridge is not None:
        gram += matrix_product(mapped[:, 1:] * ridge, mapped[:, 1:].map(lambda part: part.swapaxes(0, 1)))
    if spec.intercept:
        return join([gram, identity[:, :size], mapped], 1)
    # A raw column, or y, is the working one plus its value at the origin.
    offsets = join([identity[:1, :1], -mapped[1:, :1]], 0)
    for _ in range(2):
        gram = join([gram[:1], gram[1:] + offsets[1:] * gram[:1]], 0).map(lambda part: part.swapaxes(0, 1))
    # Lowering an absent column and raising it again leaves rounding, which must not pass for data.
    index = stacked.index_of(is_absent)
    is_absent &= (index > 0) & (index < size) & is_unpenalised(ridge)
    gram = gram.map(lambda part: jnp.where(is_absent[:, None] | is_absent, 0, part))
    return join([gram, offsets, identity[:, 1:size], identity[:, 1:size]], 1)


def _eliminate(table: Twofold, noise_squares: Array, first: int) -> tuple[Twofold, Array]:
    """The column furthest above its noise goes next, from `first` on. A column that never goes is null."""
    size = len(noise_squares)
    index = lax.broadcasted_iota(np.int32, (size + 1, noise_squares.shape[-1]), 0)

    def step(_: Array, state: tuple[Twofold, Array]) -> tuple[Twofold, Array]:
        table, kept = state
        squares = stacked.diagonal(table.high[:, : size + 1])
        ratio = squares / inner(table.high[:, size + 1 : 2 * size + 1] ** 2, noise_squares, 1)
        ratio = barrier(jnp.where((index >= first) & (index < size) & ~kept & (ratio > 1), ratio, 0))
        is_pivot = barrier(index == jnp.where((ratio == ratio.max(0)) & (ratio > 0), index, -1).max(0))
        pivot = barrier(table.map(lambda part: jnp.where(is_pivot[:, None], part, 0).sum(0)))
        square = pivot[: size + 1].map(lambda part: jnp.where(is_pivot, part, 0).sum(0))
        is_open = ~kept & ~is_pivot & (square.high > 0)
        multiplier = barrier((pivot[: size + 1] / square).map(lambda part: jnp.where(is_open, part, 0)))
        return table - multiplier[:, None] * pivot[None], kept | is_pivot

    table, kept = lax.fori_loop(np.int32(first), np.int32(size), step, (table, index < 0))
    return table, kept[:size]
