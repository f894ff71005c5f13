"""What `OK` promises in each precision, and the rules of rounding that all solvers share.

The constants of the error estimate are empirical. With them it let no wrong fit through in two million hard ones,
judged in quadruple precision; with a quarter of `SUM_ERROR` it let one through. `tests/trials.py` checks them.
"""

from typing import NamedTuple

import numpy as np
from jax import Array

SUM_ERROR = 32  # The error of a cross-product, in roundoffs times the lengths of its two columns.
INVERSE_ERROR = 4  # The error of multiplying by an explicit inverse, in roundoffs times its norm.
# A column's noise, in machine epsilons: of its size before centring, for the few operations that made the data;
# and of its length after, for a run of our own sums.
RANK_RAW, RANK_CENTRED = 4, 64
MOST_CANCELLATION = 256  # How far the terms of y may exceed its spread, and still count toward its rounding.


class Tolerances(NamedTuple):
    digits: float  # A coefficient's relative error, ...
    floor: float  # ... taking the coefficient to be at least floor · ‖y - ȳ‖ · unit_stderr.
    statistics: float  # The relative error of sigma and of standard errors.
    iterative: float  # The relative error of an iterative solver, in standardised units.

    def allows(self, error: Array, coef: Array, spread: Array, unit_stderr: Array) -> Array:
        xp = coef.__array_namespace__()
        allowed = self.digits * xp.maximum(abs(coef), self.floor * spread * unit_stderr)
        return (error <= allowed) & (allowed < np.inf)

    def is_zero(self, error: Array, coef: Array, spread: Array, unit_stderr: Array) -> Array:
        """Whether `coef` is zero to within its error, and that error so small that zero keeps the promise too."""
        xp = coef.__array_namespace__()
        return abs(coef) <= xp.where(error <= self.digits * self.floor * spread * unit_stderr, error, 0)


def tolerances_for(dtype: np.dtype) -> Tolerances:
    """The promise of docs/accuracy.md."""
    return Tolerances(1e-10, 3e-4, 1e-9, 1e-6) if dtype == np.float64 else Tolerances(1e-4, 0.3, 1e-3, 1e-3)


def epsilon(dtype: np.dtype) -> float:
    return float(np.finfo(dtype).eps)


def underflow_threshold(dtype: np.dtype) -> float:
    """The smallest sum of squares that still has twice the precision. Its inverse is the largest."""
    return float(np.finfo(dtype).tiny) / epsilon(dtype) ** 2


def smallest_weight(dtype: np.dtype) -> float:
    """Decayed weights stop here, far enough above underflow to be scaled. So this stands for any smaller one."""
    return float(np.finfo(dtype).tiny) * 2**24


def is_rounding(residual: Array, y: Array, terms: Array | float, spread: Array, resolution: Array | float = 0) -> Array:
    """The one rule for a perfect fit: its residuals are no more than computing y from the model would leave.

    The arguments are norms: of the residuals; of y, times its `relative_precision`; of the terms that add up to y,
    each of which takes a few roundings; and of y less its mean. Terms count up to a limit, or the huge ones of an
    ill-conditioned fit would hide real noise. `resolution` is what the solver's own rounding adds to residuals.
    With no terms, and the spread as the residual, this tells whether y is constant.
    """
    xp = y.__array_namespace__()
    rounding = epsilon(y.dtype) * (y + 4 * xp.minimum(terms, MOST_CANCELLATION * spread)) + resolution
    return (residual <= rounding) & (rounding < np.inf)
