"""Kernels for predictions, leverages and intervals. They use the working columns, where raw ones could cancel.

Arrays have their fits first. Each kernel takes a design, a `Curve`, and `Inputs` as (fits, columns, rows).
"""

from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from manyfit.arithmetic.encoded import EncodedArray
from manyfit.arithmetic.sums import row_sum
from manyfit.bases.design import Design
from manyfit.bases.evaluation import columns_about, combine
from manyfit.moments.rows import Rows, row_mask, stand_ins, transpose
from manyfit.solvers.solution import Solution
from manyfit.solvers.tolerances import epsilon
from manyfit.types import AnyArray


class Curve(NamedTuple):
    """The parts of a `Solution` that the kernels need."""

    origin: AnyArray
    working: AnyArray
    y_shift: AnyArray
    factor: AnyArray = None  # With `rank`, where the kernel needs it or some fit may be rank-deficient.
    rank: AnyArray = None
    meat: AnyArray = None  # With `blind`, for a robust covariance; see `Sandwich`.
    blind: AnyArray = None
    reach: AnyArray = None  # Half the width of an interval, where the variance for sigma = 1 is 1.
    is_deficient: AnyArray = None  # None if no fit is.

    @staticmethod
    def of(solution: Solution, *, with_factor: bool) -> "Curve":
        factorization, estimate = solution
        more = (factorization.factor, factorization.rank, *(estimate.sandwich or ())[:2]) if with_factor else ()
        return Curve(factorization.origin, estimate.working, estimate.y_shift, *more)


class Inputs(NamedTuple):
    predictors: tuple[EncodedArray, ...]
    y: EncodedArray | None
    weights: EncodedArray | None


Kernel = Callable[[Design, Curve, Inputs], Array]


def fitted(design: Design, curve: Curve, inputs: Inputs) -> Array:
    """Predictions, or residuals if there is a y."""
    unit, y_shift = design.spec.response, curve.y_shift[:, None, None]
    columns = columns_about(design, inputs.predictors, curve.origin)
    values = combine(columns, curve.working) + _nothing_of(inputs, columns)
    if curve.factor is not None:
        values = jnp.where(_variance(curve, columns)[1], values, jnp.nan)
    return values + y_shift * unit.scale if inputs.y is None else inputs.y.relative_to(y_shift, unit) - values


def leverage(design: Design, curve: Curve, inputs: Inputs) -> Array:
    columns = columns_about(design, inputs.predictors, curve.origin)
    variance, determined = _variance(curve, columns)
    weights = 1 if inputs.weights is None else inputs.weights.rounded()
    return jnp.where(determined, weights * variance, jnp.nan) + _nothing_of(inputs, columns)


def confidence(design: Design, curve: Curve, inputs: Inputs) -> Array:
    """The two ends of the interval for the mean, as (fits, 2, rows)."""
    return _interval(design, curve, inputs, 0)


def prediction(design: Design, curve: Curve, inputs: Inputs) -> Array:
    """The two ends of the interval for a new observation, whose own variance is sigma² over its weight."""
    weights = jnp.ones((), curve.working.dtype) if inputs.weights is None else inputs.weights.rounded()
    return _interval(design, curve, inputs, jnp.where(weights >= 0, 1 / weights, jnp.nan))


def _interval(design: Design, curve: Curve, inputs: Inputs, noise: Array | int) -> Array:
    columns = columns_about(design, inputs.predictors, curve.origin)
    variance = _variance(curve, columns)[0]
    if curve.meat is not None:
        along = jnp.where(_kept(curve), _along(curve, columns), 0)
        # Orthogonal to `blind` to within √eps: what that leaves out of the variance is of the order of rounding.
        is_known = (along * curve.blind[..., None]).sum(1, keepdims=True) ** 2 <= epsilon(along.dtype) * variance
        spread = jnp.einsum("bij,bjn->bin", curve.meat, along, precision=lax.Precision.HIGHEST)
        variance = jnp.where(is_known, jnp.maximum((along * spread).sum(1, keepdims=True), 0), jnp.nan)
    half = curve.reach[:, None, None] * jnp.sqrt(variance + noise)
    return fitted(design, curve, inputs) + half * np.array([[-1], [1]], half.dtype)


def leave_one_out(design: Design, curve: Curve, inputs: Inputs) -> Array:
    """The mean squared error of predicting each row from the others, as (fits, 1, 1): PRESS (Allen 1974)."""
    assert inputs.y is not None
    in_use = row_mask(Rows(inputs.predictors, inputs.y, inputs.weights))
    left = 1 - leverage(design, curve, inputs)
    # A row of leverage 1 alone determines part of the fit, so the others cannot predict it. 1 - leverage is off
    # by a multiple of eps, and below eps^0.6 it has too few digits left to divide by.
    errors = jnp.where(left > epsilon(left.dtype) ** 0.6, fitted(design, curve, inputs) / left, jnp.nan)
    return (row_sum(in_use.weigh(errors**2)) / row_sum(in_use.weigh(jnp.ones_like(errors))))[..., None]


def evaluate(kernel: Kernel, design: Design, curve: Curve, inputs: Inputs) -> Array:
    return kernel(design, curve, transpose(inputs))


def evaluate_differentiably(kernel: Kernel, design: Design, curve: Curve, inputs: Inputs) -> Array:
    """Like `evaluate`, but no NaN lies on the way to a finite result, where it would spoil the derivative."""
    inputs = transpose(inputs)
    plain = lax.stop_gradient(kernel(design, curve, inputs))
    sound = jnp.isfinite(plain)
    curve = jax.tree.map(lambda array: jnp.where(jnp.isfinite(array), array, 0), curve)
    return jnp.where(sound, kernel(design, curve, stand_ins(inputs, sound.all(1, keepdims=True))), plain)


def _variance(curve: Curve, columns: list[Array]) -> tuple[Array, Array]:
    """The variance of each prediction for sigma = 1, and whether the data determine the prediction at all."""
    along, kept = _along(curve, columns), _kept(curve)
    is_open = ~kept
    if curve.is_deficient is not None:  # Terms that cancel along a null direction leave a few eps of their sizes.
        terms = _along(curve._replace(factor=abs(curve.factor)), [abs(column) for column in columns])
        is_open &= ~(curve.is_deficient[:, None, None] & (abs(along) <= 8 * epsilon(along.dtype) * terms))
    variance, null = (jnp.where(mask, along**2, 0).sum(1, keepdims=True) for mask in (kept, is_open))
    return variance, (null <= variance) | kept.all(1, keepdims=True)


def _along(curve: Curve, columns: list[Array]) -> Array:
    """Each row in the orthonormal columns, as (fits, p, rows)."""
    return combine([column[:, None] for column in columns], curve.factor.swapaxes(1, 2))[:, :, 0]


def _kept(curve: Curve) -> Array:
    return (jnp.arange(curve.factor.shape[2]) < curve.rank[:, None])[..., None]


def _nothing_of(inputs: Inputs, columns: list[Array]) -> Array | int:
    """Zeros that give a model with no columns the shape of its predictors, and their gaps."""
    return 0 if columns else sum(0 * encoded.rounded()[:, :1] for encoded in inputs.predictors)
