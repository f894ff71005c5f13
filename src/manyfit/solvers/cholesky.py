"""The normal equations by Cholesky, with an estimate of each fit's error.

Written for one fit; further fits lie along the last axis. With D the lengths of the working columns
and G their cross-products, rounding in the sums moves reported coefficient j by about

    SUM_ERROR · u · (‖y - y_shift‖ + ‖D · working‖) · ‖row j of T G⁻¹ D‖,

where T maps working coefficients to reported ones and u is half the machine epsilon. The bracket is
the response's magnitude.
"""

from dataclasses import dataclass
from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array

from manyfit.arithmetic import stacked
from manyfit.arithmetic.stacked import apply, apply_transposed, barrier, inner, norm
from manyfit.arithmetic.sums import unfolded
from manyfit.bases.column_spec import ColumnSpec
from manyfit.moments.moments import Moments, deviations
from manyfit.solvers.rank import column_errors
from manyfit.solvers.ridge import interpolates, is_out_of_range, is_unpenalised, penalised
from manyfit.solvers.solution import Doubt, Estimate, Factorization, Solution, status_of, where_int32
from manyfit.solvers.stage import FirstStage, Penalty
from manyfit.solvers.through_zero import Ones, factor_through_zero
from manyfit.solvers.tolerances import INVERSE_ERROR, SUM_ERROR, epsilon, tolerances_for, underflow_threshold
from manyfit.status import Status
from manyfit.types import AnyArray


class Factored(NamedTuple):
    """A design, ready for any y."""

    factorization: Factorization
    reported: Array  # (p, p): T @ factor.
    lengths: Array  # (q,): D.
    sensitivity: Array  # (p,): each coefficient's error, per unit of the response's magnitude.
    square_sensitivity: Array  # The same for the residual sum of squares.
    ones: Ones | None  # Where there is no intercept to take up the shift of y.
    status: Array
    doubt: Array


class RightHandSide(NamedTuple):
    """Weighted sums of y - y_shift, against ..."""

    along: Array  # ... the orthonormal columns, (p,);
    along_constant_residual: AnyArray  # ... `Ones.constant_residual`, if there is one;
    total: Array  # ... the constant;
    square: Array  # ... itself.
    y_shift: Array


@dataclass(frozen=True)
class Cholesky(FirstStage):
    def __call__(self, spec: ColumnSpec, moments: Moments, penalty: Penalty) -> Solution:
        factored = factorise(spec, moments, penalty.ridge)
        return Solution(factored.factorization, solve_rhs(spec, factored, rhs_of(spec, factored, moments)))


def factorise(spec: ColumnSpec, moments: Moments, ridge: Array | None = None) -> Factored:
    size, roundoff, least = spec.size, epsilon(spec.dtype) / 2, underflow_threshold(spec.dtype)
    whole = unfolded(moments.products, 1 + len(spec.summed))
    gram, weight = penalised(spec, whole[:size, :size], moments.origin, ridge), whole[0, 0]
    deviation = deviations(spec, whole[:size, :size], moments.origin)
    all_lengths = barrier(jnp.sqrt(stacked.diagonal(whole)))
    errors, lengths = column_errors(spec, moments, all_lengths), all_lengths[:size]
    if ridge is not None:
        lengths = barrier(jnp.sqrt(stacked.diagonal(gram)))
    if errors.column_error is not None:  # Such an error does as much harm as the sums over a longer column.
        lengths = barrier(jnp.concatenate([lengths[:1], lengths[1:] + errors.column_error / (SUM_ERROR * roundoff)]))

    if spec.intercept:
        factor, ones, squares = stacked.inverse_factor(gram), None, stacked.diagonal(gram)
        if len(spec.expansion.rows) == 1:
            intercept = apply_transposed(factor, spec.expansion_at(moments.origin)[0])
            reported = jnp.where(stacked.index_of(factor) == 0, intercept, factor)
        else:
            reported = stacked.multiply(barrier(spec.map_to_reported(moments.origin)), factor)
        has_constant = jnp.ones_like(weight, bool)
    else:
        means = -spec.expansion_at(moments.origin)[0, 1:]
        factor, ones, squares = factor_through_zero(gram, means, lengths)
        reported = factor[1:]
        # The columns span a constant if they fit y = 1 to within the rounding of the sums, or of the constant itself.
        has_constant = ones.constant_rss <= SUM_ERROR * roundoff * ones.magnitude**2 + (16 * roundoff) ** 2 * weight
        if ridge is not None:  # A penalty keeps even a constant column from fitting ones.
            has_constant |= (deviation < 16 * roundoff * abs(means)).any(0)

    row_squares = barrier(inner(factor, factor, axis=1))
    unit_stderr = barrier(norm(reported, axis=1) if spec.intercept else jnp.sqrt(row_squares[1:]))
    slopes, squares = row_squares[1:], squares[len(squares) - size + 1 :]
    trace, noise, strays, *column_error = stacked.sums(
        slopes * lengths[1:] ** 2,
        slopes * errors.noise * errors.noise,
        ((squares <= least) | (squares >= 1 / least)).astype(spec.dtype),
        *([] if errors.column_error is None else [slopes * errors.column_error * errors.column_error]),
    )
    trace += row_squares[0] * weight
    condition = barrier(jnp.sqrt(trace))

    in_range = (strays == 0) & (weight > least) & (weight < 1 / least)
    # Whatever QR might call dependent, at a noise of 1, is left to it. The margin is wide, since weights count here.
    clear_of_noise = noise < (roundoff * spec.coarseness) ** (1 / 3)
    enough_rows = (moments.nobs >= spec.reported) | ~is_unpenalised(ridge)
    # The estimate is of first order, so it holds only while the inverse keeps some three digits.
    full_rank = in_range & clear_of_noise & (roundoff * trace < 1e-3) & enough_rows
    trusted = SUM_ERROR * roundoff * trace < tolerances_for(spec.dtype).statistics
    doubt = where_int32(full_rank, where_int32(trusted, Doubt.NONE, Doubt.DIGITS), Doubt.RANK)

    status = status_of(empty=moments.nobs == 0, invalid=(moments.invalid > 0) | is_out_of_range(ridge))
    usable = status == Status.OK
    unit_stderr = jnp.where(usable, unit_stderr, jnp.nan)
    rank = where_int32(usable, spec.reported, 0)
    span_error = jnp.sqrt(column_error[0]) if column_error else None
    origin, nobs, log_weight = moments.origin, moments.nobs, moments.log_weight
    factorization = Factorization(
        origin, factor, unit_stderr, weight, nobs, rank, has_constant, span_error, deviation, log_weight, ridge
    )
    sensitivity = sensitivity_of(reported, factor, lengths, condition * unit_stderr)
    square_sensitivity = roundoff * (SUM_ERROR + condition)
    return Factored(factorization, reported, lengths, sensitivity, square_sensitivity, ones, status, doubt)


def sensitivity_of(reported: Array, factor: Array, lengths: Array, amplified: Array) -> Array:
    """The estimate at the top of this file, per unit of magnitude. `amplified` is `unit_stderr` times ‖D · factor‖."""
    spread = barrier(norm(stacked.multiply_by_transpose(reported, factor) * lengths, axis=1))
    return epsilon(factor.dtype) / 2 * (SUM_ERROR * spread + INVERSE_ERROR * amplified)


def rhs_of(spec: ColumnSpec, factored: Factored, moments: Moments) -> RightHandSide:
    with_y = moments.with_y
    products = with_y[: spec.size]
    along = apply_transposed(factored.factorization.factor, products)
    along_constant_residual = None if factored.ones is None else inner(factored.ones.constant_residual, products)
    return RightHandSide(along, along_constant_residual, products[0], with_y[-1], moments.y_shift)


def solve_rhs(spec: ColumnSpec, factored: Factored, rhs: RightHandSide, digits: float | None = None) -> Estimate:
    """Solve for one y, and judge the answer against the promise, or against other `digits` of the coefficients."""
    factorization, ones = factored.factorization, factored.ones
    tolerances, eps = tolerances_for(spec.dtype), epsilon(spec.dtype)
    tolerances = tolerances._replace(digits=digits or tolerances.digits)
    y_shift = rhs.y_shift * spec.response.scale

    working = apply(factorization.factor, rhs.along)
    coef = apply(factored.reported, rhs.along) if ones is None else working[1:]
    rss = rhs.square - inner(rhs.along, rhs.along)
    magnitude = jnp.sqrt(rhs.square) + norm(factored.lengths * working)
    centred = tss = jnp.maximum(rhs.square - rhs.total * (rhs.total / factorization.weight), 0)
    uncentred = rhs.square + y_shift * (y_shift * factorization.weight + 2 * rhs.total)
    if ones is None:
        coef += stacked.per_row(np.arange(len(coef)) == 0, coef) * y_shift
        error = factored.sensitivity * magnitude
    else:
        working, coef = working + y_shift * ones.constant_residual, coef + y_shift * ones.coef
        rss += y_shift * (y_shift * ones.constant_rss - 2 * rhs.along_constant_residual)
        magnitude = magnitude + abs(y_shift) * ones.magnitude
        error = factored.sensitivity * magnitude + 2 * eps * abs(y_shift * ones.coef)
        tss = jnp.where(factorization.has_constant, centred, uncentred)
    rss_error = factored.square_sensitivity * magnitude**2
    if spec.response.error:
        moved = spec.response.error * jnp.sqrt(uncentred)
        error, rss_error = error + moved * factorization.unit_stderr, rss_error + moved * jnp.sqrt(abs(rss))

    least = underflow_threshold(spec.dtype)
    is_constant = (rhs.square == 0) & (rhs.total == 0)
    is_constant &= (y_shift == 0) | (factorization.weight * (eps * y_shift) ** 2 > least)  # Any spread would show.
    in_range = (rhs.square > least) & (rhs.square < 1 / least) | is_constant
    is_open = jnp.isnan(factorization.unit_stderr)
    kept = tolerances.allows(error, coef, jnp.sqrt(centred), factorization.unit_stderr) | is_open
    # A y that varies far less than it lies off its shift may be constant, which only its rows can tell.
    in_range &= 4 * centred >= rhs.square

    if factorization.ridge is not None:
        slopes = abs(coef[spec.intercept :])
        rss -= factorization.ridge * inner(slopes, slopes)
        rss_error += 2 * factorization.ridge * inner(slopes, error[spec.intercept :])
    is_exact = interpolates(factorization.nobs, factorization.rank, factorization.ridge) | (magnitude == 0)
    # Residuals this near the last digit of y may be a perfect fit, which only the rows can tell.
    rounding = factorization.weight * (8 * eps * spec.response.relative_precision * y_shift) ** 2
    rss_holds = (rss * tolerances.statistics > rss_error) & (rss > rounding)
    doubt = where_int32(rss_holds | is_exact, Doubt.NONE, Doubt.RESIDUAL)
    doubt = where_int32(barrier(kept.all(0)), doubt, Doubt.COEFFICIENTS)
    doubt = where_int32(in_range, doubt, Doubt.DIGITS)

    usable = factored.status < Status.EMPTY
    doubt = barrier(where_int32(usable, jnp.maximum(doubt, factored.doubt), Doubt.NONE))
    status = status_of(inaccurate=doubt > Doubt.NONE, before=factored.status)
    rss = jnp.where(is_exact, 0, jnp.maximum(rss, 0))
    coef = jnp.where(is_open, jnp.nan, coef)
    results = working, jnp.sqrt(rss), jnp.sqrt(tss)
    working, residual_norm, total_norm = (jnp.where(usable, values, jnp.nan) for values in results)
    mean = y_shift + rhs.total / factorization.weight
    return Estimate(coef, working, rhs.y_shift, residual_norm, total_norm, mean, status, doubt)
