"""Numbers held as the sum of two floats, for twice the digits: double-double arithmetic (Dekker 1971).

The compiler fuses multiplications with additions and folds constants, which breaks the textbook
formulas. Here every product that must be exact is of two half-length numbers, so fusing changes
nothing, and sums order their operands at run time, so there is no pattern to fold.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from fractions import Fraction
from types import ModuleType
from typing import cast

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from numpy.typing import DTypeLike

from manyfit.types import AnyArray, PyTree

_as_fractions = np.frompyfunc(Fraction, 1, 1)


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class Twofold:
    """The number `high + low`, of which `high` is the nearest float."""

    high: AnyArray
    low: AnyArray

    @staticmethod
    def of(value: Array) -> Twofold:
        return Twofold(value, jnp.zeros_like(value))

    @staticmethod
    def nearest(value: Fraction | Sequence[Fraction] | np.ndarray, dtype: DTypeLike = np.float64) -> Twofold:
        """An exact number, or an array of exact numbers, rounded to pairs of NumPy's floats."""
        high = np.asarray(value, float).astype(dtype)
        return Twofold(high, np.asarray(value - _as_fractions(high), float).astype(dtype))

    def fractions(self) -> np.ndarray:
        """The exact values, for pairs that are not being traced."""
        return cast(np.ndarray, _as_fractions(self.high) + _as_fractions(self.low))

    def map(self, function: Callable[[Array], Array]) -> Twofold:
        """Apply an exact linear operation, such as a reshape or a scaling by a power of two."""
        return Twofold(function(self.high), function(self.low))

    def __getitem__(self, index: object) -> Twofold:
        return Twofold(self.high[index], self.low[index])

    def __neg__(self) -> Twofold:
        return Twofold(-self.high, -self.low)

    def __add__(self, other: Twofold | Array | np.ndarray) -> Twofold:
        high, lows = (other.high, self.low + other.low) if isinstance(other, Twofold) else (other, self.low)
        total = exact_sum(self.high, high)
        return _normalised(total.high, total.low + lows)

    def __sub__(self, other: Twofold | Array | np.ndarray) -> Twofold:
        return self + -other

    def __mul__(self, other: Twofold | Array | np.ndarray) -> Twofold:
        if isinstance(other, Twofold):
            product = exact_product(self.high, other.high)
            cross = self.high * other.low + self.low * other.high
            return _normalised(product.high, product.low + cross)
        product = exact_product(self.high, other)
        return _normalised(product.high, product.low + self.low * other)

    def minus_product(self, a: Twofold, b: Array) -> Twofold:
        """`self - a * b` in fewer steps, by Knuth's two-sum. No operand may be a compile-time constant."""
        product = exact_product(a.high, b)
        total = self.high - product.high
        back = total - self.high
        lost = (self.high - (total - back)) - (product.high + back)
        return _normalised(total, lost + (self.low - (product.low + a.low * b)))

    def __truediv__(self, other: Twofold) -> Twofold:
        first = self.high / other.high
        return exact_sum(first, (self - other * first).high / other.high)


def is_twofold(value: object) -> bool:
    return isinstance(value, Twofold)


def plus(first: PyTree, second: PyTree) -> PyTree:
    """The sum of two trees of arrays and of pairs."""
    return jax.tree.map(lambda a, b: a + b, first, second, is_leaf=is_twofold)


def join(parts: list[Twofold], axis: int) -> Twofold:
    return jax.tree.map(lambda *arrays: jnp.concatenate(arrays, axis), *parts)


def matrix_product(left: Twofold, right: Twofold) -> Twofold:
    """(i, j, ...) times (j, k, ...) gives (i, k, ...)."""

    def add(total: Twofold, terms: tuple[Twofold, Twofold]) -> tuple[Twofold, None]:
        return total + terms[0][:, None] * terms[1][None], None

    zero = Twofold.of(jnp.zeros((len(left.high), *right.high.shape[1:]), left.high.dtype))
    return lax.scan(add, zero, (left.map(lambda part: part.swapaxes(0, 1)), right))[0]


def exact_sum(a: AnyArray, b: AnyArray) -> Twofold:
    """a + b and its rounding error, by Dekker's fast two-sum with the larger operand put first."""
    a_leads = abs(a) >= abs(b)
    xp: ModuleType = np if isinstance(a_leads, np.ndarray) else jnp
    return _normalised(xp.where(a_leads, a, b), xp.where(a_leads, b, a))


def exact_product(a: AnyArray, b: AnyArray) -> Twofold:
    """a · b and its rounding error, by Dekker's product of half-length parts."""
    (a1, a2), (b1, b2) = _halves(a), _halves(b)
    leading = _normalised(a1 * b1, a1 * b2 + a2 * b1)
    return Twofold(leading.high, leading.low + a2 * b2)


def exponent_of(value: Array) -> Array:
    """The integer e for which 2^(e-1) <= |value| < 2^e, and 0 for zero."""
    info = jnp.finfo(value.dtype)
    biased = (bits_of(abs(value)) >> info.nmant).astype(jnp.int32)
    return jnp.where(biased == 0, 0, biased + info.minexp)


def times_power_of_two(value: Array, exponent: Array) -> Array:
    """`ldexp`, at a fraction of the compile time. Three factors reach past any float's range."""
    info = jnp.finfo(value.dtype)
    exponent = jnp.clip(exponent, 3 * info.minexp + 6, -3 * info.minexp - 6)
    third = lax.div(exponent, jnp.asarray(3, exponent.dtype))

    def power(e: Array) -> Array:
        biased = (e - info.minexp + 1).astype(f"int{info.bits}")
        return lax.bitcast_convert_type(biased << info.nmant, value.dtype)

    return value * power(third) * power(third) * power(exponent - 2 * third)


def bits_of(value: Array) -> Array:
    return lax.bitcast_convert_type(lax.stop_gradient(value), f"int{8 * value.dtype.itemsize}")


def _normalised(large: Array, small: Array) -> Twofold:
    total = large + small
    return Twofold(total, small - (total - large))


def _halves(value: Array) -> tuple[Array, Array]:
    """Split into two floats of half the digits each. Bits are masked, since Veltkamp's product could be fused."""
    value = jnp.asarray(value)
    dropped = jnp.finfo(value.dtype).nmant // 2 + 1
    rounded = (bits_of(value) + (1 << dropped - 1)) & -(1 << dropped)
    high = lax.bitcast_convert_type(rounded, value.dtype)
    return high, value - high
