"""The normal equations by Cholesky, with an estimate of each fit's error.

Written for one fit; further fits lie along the last axis. With D the lengths of the working columns
and G their cross-products, rounding in the sums moves reported coefficient j by about

    SUM_ERROR · u · (‖y - level‖ + ‖D · working‖) · ‖row j of T G⁻¹ D‖,

where T maps working coefficients to reported ones and u is half the machine epsilon. The bracket is
the response's magnitude.
"""

from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array

from manyfit.arithmetic import stacked
from manyfit.arithmetic.stacked import apply, apply_transposed, inner, norm, stored
from manyfit.arithmetic.sums import unfolded
from manyfit.bases.layout import Layout
from manyfit.moments.deviations import deviations
from manyfit.moments.summary import Summary
from manyfit.solvers.column_errors import column_errors
from manyfit.solvers.promise import INVERSE_ERROR, SUM_ERROR, Promise, epsilon, least_square, promise_for
from manyfit.solvers.ridge import is_unpenalised, penalised
from manyfit.solvers.solution import Doubt, Estimate, Geometry, Solution, code
from manyfit.solvers.through_zero import Ones, factor_through_zero
from manyfit.status import Status


class Factored(NamedTuple):
    """A design, ready for any y."""

    geometry: Geometry
    reported: Array  # (p, p): T @ factor.
    lengths: Array  # (q,): D.
    sensitivity: Array  # (p,): each coefficient's error, per unit of the response's magnitude.
    square_sensitivity: Array  # The same for the residual sum of squares.
    ones: Ones | None  # Where there is no intercept to take up the level of y.
    status: Array
    doubt: Array


class Response(NamedTuple):
    """Weighted sums of y - level, against ..."""

    along: Array  # ... the orthonormal columns, (p,);
    along_miss: Any  # ... `Ones.miss`, if there is one;
    total: Array  # ... the constant;
    square: Array  # ... itself.
    level: Array


def solve(layout: Layout, summary: Summary, ridge: Array | None) -> Solution:
    factored = factorise(layout, summary, ridge)
    return Solution(factored.geometry, respond(layout, factored, response_of(layout, factored, summary)))


def factorise(layout: Layout, summary: Summary, ridge: Array | None = None) -> Factored:
    size, roundoff, least = layout.size, epsilon(layout.dtype) / 2, least_square(layout.dtype)
    is_centred, summary = summary.origin is not None, summary.with_origin(layout)
    whole = unfolded(summary.products, 1 + len(layout.summed))
    gram, weight = penalised(layout, whole[:size, :size], summary.origin, ridge), whole[0, 0]
    deviation = deviations(layout, whole[:size, :size], summary.origin, is_centred)
    all_lengths = stored(jnp.sqrt(stacked.diagonal(whole)))
    errors, lengths = column_errors(layout, summary, all_lengths), all_lengths[:size]
    if ridge is not None:
        lengths = stored(jnp.sqrt(stacked.diagonal(gram)))
    if errors.blur is not None:  # Such an error does as much harm as the sums over a longer column.
        lengths = stored(jnp.concatenate([lengths[:1], lengths[1:] + errors.blur / (SUM_ERROR * roundoff)]))

    if layout.intercept:
        factor, ones, squares = stacked.inverse_factor(gram), None, stacked.diagonal(gram)
        if not is_centred:
            reported = factor
        elif len(layout.expansion.rows) == 1:
            intercept = apply_transposed(factor, layout.expansion_at(summary.origin)[0])
            reported = jnp.where(stacked.index_of(factor) == 0, intercept, factor)
        else:
            reported = stacked.multiply(stored(layout.map_to_reported(summary.origin)), factor)
        has_constant = jnp.ones_like(weight, bool)
    else:
        means = -layout.expansion_at(summary.origin)[0, 1:] if is_centred else None
        factor, ones, squares = factor_through_zero(gram, means, lengths)
        reported = factor[1:]
        has_constant = ones.miss_square <= SUM_ERROR * roundoff * ones.magnitude**2 + (16 * roundoff) ** 2 * weight
        if ridge is not None and means is not None:  # A penalty keeps even a constant column from fitting ones.
            has_constant |= (deviation < 16 * roundoff * abs(means)).any(0)

    row_squares = stored(inner(factor, factor, axis=1))
    is_factor = not (layout.intercept and is_centred)  # The reported rows are the last of the factor's.
    unit_stderr = stored(jnp.sqrt(row_squares[-layout.reported :]) if is_factor else norm(reported, axis=1))
    slopes, squares = row_squares[1:], squares[len(squares) - size + 1 :]
    trace, noise, strays, *blur = stacked.sums(
        slopes * lengths[1:] ** 2,
        slopes * errors.noise * errors.noise,
        ((squares <= least) | (squares >= 1 / least)).astype(layout.dtype),
        *([] if errors.blur is None else [slopes * errors.blur * errors.blur]),
    )
    trace += row_squares[0] * weight
    condition = stored(jnp.sqrt(trace))

    in_range = (strays == 0) & (weight > least) & (weight < 1 / least)
    # Whatever the careful solver might call dependent is left to it, with a wide margin.
    clear_of_noise = noise < (roundoff * layout.coarseness) ** (1 / 3)
    enough_rows = (summary.nobs >= layout.reported) | ~is_unpenalised(ridge)
    full_rank = in_range & clear_of_noise & (roundoff * trace < 1e-3) & enough_rows
    trusted = SUM_ERROR * roundoff * trace < promise_for(layout.dtype).statistics
    doubt = code(full_rank, code(trusted, Doubt.NONE, Doubt.DIGITS), Doubt.RANK)

    invalid = summary.invalid > 0 if ridge is None else (summary.invalid > 0) | ~((ridge >= 0) & (ridge < jnp.inf))
    status = code(invalid, Status.INVALID, code(summary.nobs == 0, Status.EMPTY, Status.OK))
    usable = status == Status.OK
    unit_stderr = jnp.where(usable, unit_stderr, jnp.nan)
    rank = code(usable, layout.reported, 0)
    geometry = Geometry(
        summary.origin,
        factor,
        unit_stderr,
        weight,
        summary.nobs,
        rank,
        has_constant,
        jnp.sqrt(blur[0]) if blur else None,
        deviation,
        summary.log_weight,
        ridge,
    )
    sensitivity = sensitivity_of(reported, factor, lengths, condition * unit_stderr)
    return Factored(geometry, reported, lengths, sensitivity, roundoff * (SUM_ERROR + condition), ones, status, doubt)


def sensitivity_of(reported: Array, factor: Array, lengths: Array, amplified: Array) -> Array:
    """The estimate above, per unit of the magnitude. `amplified` is `unit_stderr` times ‖D · factor‖."""
    spread = stored(norm(stacked.multiply_by_transpose(reported, factor) * lengths, axis=1))
    return epsilon(factor.dtype) / 2 * (SUM_ERROR * spread + INVERSE_ERROR * amplified)


def response_of(layout: Layout, factored: Factored, summary: Summary) -> Response:
    with_y = summary.with_y
    products = with_y[: layout.size]
    along = apply_transposed(factored.geometry.factor, products)
    along_miss = None if factored.ones is None else inner(factored.ones.miss, products)
    return Response(along, along_miss, products[0], with_y[-1], summary.with_origin(layout).level)


def respond(layout: Layout, factored: Factored, response: Response, promise: Promise | None = None) -> Estimate:
    """Solve for one y, and judge the answer against `promise`."""
    geometry, ones = factored.geometry, factored.ones
    promise, eps = promise or promise_for(layout.dtype), epsilon(layout.dtype)
    level = response.level * layout.response.scale

    working = apply(geometry.factor, response.along)
    coef = apply(factored.reported, response.along) if ones is None else working[1:]
    rss = response.square - inner(response.along, response.along)
    magnitude = jnp.sqrt(response.square) + norm(factored.lengths * working)
    centred = tss = jnp.maximum(response.square - response.total * (response.total / geometry.weight), 0)
    uncentred = response.square + level * (level * geometry.weight + 2 * response.total)
    if ones is None:
        coef += stacked.per_row(np.arange(len(coef)) == 0, coef) * level
        error = factored.sensitivity * magnitude
    else:
        working, coef = working + level * ones.miss, coef + level * ones.coef
        rss += level * (level * ones.miss_square - 2 * response.along_miss)
        magnitude = magnitude + abs(level) * ones.magnitude
        error = factored.sensitivity * magnitude + 2 * eps * abs(level * ones.coef)
        tss = jnp.where(geometry.has_constant, centred, uncentred)
    rss_error = factored.square_sensitivity * magnitude**2
    if layout.response.error:
        moved = layout.response.error * jnp.sqrt(uncentred)
        error, rss_error = error + moved * geometry.unit_stderr, rss_error + moved * jnp.sqrt(abs(rss))

    least = least_square(layout.dtype)
    is_constant = (
        (response.square == 0) & (response.total == 0) & ((level == 0) | (geometry.weight * (eps * level) ** 2 > least))
    )
    in_range = (response.square > least) & (response.square < 1 / least) | is_constant
    kept = promise.allows(error, coef, jnp.sqrt(centred), geometry.unit_stderr) | jnp.isnan(geometry.unit_stderr)
    # A y that varies far less than it lies off its level may be constant, which only its rows can tell.
    in_range &= 4 * centred >= response.square

    if geometry.ridge is not None:
        slopes = abs(coef[layout.intercept :])
        rss -= geometry.ridge * inner(slopes, slopes)
        rss_error += 2 * geometry.ridge * inner(slopes, error[layout.intercept :])
    is_exact = (geometry.nobs == geometry.rank) & is_unpenalised(geometry.ridge) | (magnitude == 0)
    rounding = geometry.weight * (8 * eps * layout.response.grain * level) ** 2
    rss_holds = (rss * promise.statistics > rss_error) & (rss > rounding)
    doubt = code(stored(kept.all(0)), code(rss_holds | is_exact, Doubt.NONE, Doubt.RESIDUAL), Doubt.COEFFICIENTS)
    doubt = code(in_range, doubt, Doubt.DIGITS)

    usable = factored.status < Status.EMPTY
    doubt = stored(code(usable, jnp.maximum(doubt, factored.doubt), Doubt.NONE))
    status = jnp.maximum(factored.status, code(doubt > 0, Status.INACCURATE, Status.OK))
    rss = jnp.where(is_exact, 0, jnp.maximum(rss, 0))
    coef = jnp.where(jnp.isnan(geometry.unit_stderr), jnp.nan, coef)
    working, residual_norm, total_norm = (
        jnp.where(usable, v, jnp.nan) for v in (working, jnp.sqrt(rss), jnp.sqrt(tss))
    )
    mean = level + response.total / geometry.weight
    return Estimate(coef, working, response.level, residual_norm, total_norm, mean, status, doubt)
