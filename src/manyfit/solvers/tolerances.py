"""What `OK` promises, in each precision."""

from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array

SUM_ERROR = 32  # The error of a cross-product, in roundoffs times the lengths of its two columns.
INVERSE_ERROR = 4  # That of multiplying by an explicit inverse, in roundoffs times its norm.
# A column's noise, in machine epsilons of its size before centring and of its length after.
RANK_RAW, RANK_CENTRED = 4, 64


class Tolerances(NamedTuple):
    digits: float  # A coefficient's relative error, ...
    floor: float  # ... taking it to be at least floor · ‖y - ȳ‖ · unit_stderr.
    statistics: float  # The relative error of sigma and of standard errors.
    iterative: float  # The relative error of an iterative solver, in standardised units.

    def allows(self, error: Array, coef: Array, spread: Array, unit_stderr: Array) -> Array:
        allowed = self.digits * jnp.maximum(abs(coef), self.floor * spread * unit_stderr)
        return (error <= allowed) & (allowed < jnp.inf)

    def is_zero(self, error: Array, coef: Array, spread: Array, unit_stderr: Array) -> Array:
        """To within its error, where that is so small that zero keeps the promise too."""
        return abs(coef) <= jnp.where(error <= self.digits * self.floor * spread * unit_stderr, error, 0)


def tolerances_for(dtype: Any) -> Tolerances:
    return Tolerances(1e-10, 3e-4, 1e-9, 1e-6) if dtype == np.float64 else Tolerances(1e-4, 0.3, 1e-3, 1e-3)


def epsilon(dtype: Any) -> float:
    return float(np.finfo(dtype).eps)


def underflow_threshold(dtype: Any) -> float:
    """The smallest sum of squares that underflow cannot have touched. Its inverse is the largest."""
    return float(np.finfo(dtype).tiny) / epsilon(dtype) ** 2


def smallest_weight(dtype: Any) -> float:
    """Decayed weights stop here, far enough above underflow to be scaled. So this stands for any smaller one."""
    return float(np.finfo(dtype).tiny) * 2**24


def rounding_in_y(y: Array, relative_precision: float, terms: Array, spread: Array) -> Array:
    """The norm of the residuals that rounding alone leaves when y is computed from the model.

    The arguments are norms: of y, of the terms that add up to it, and of y less its
    mean. Terms count up to a limit, or the huge ones of an ill-conditioned fit would hide real noise.
    """
    return epsilon(y.dtype) * (relative_precision * y + 4 * jnp.minimum(terms, 256 * spread))
