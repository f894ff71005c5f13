"""Input numbers as they were given, so that none loses digits before its origin is taken off."""

from __future__ import annotations

from dataclasses import dataclass, field, replace
from fractions import Fraction
from types import ModuleType

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from manyfit.arithmetic.twofold import Twofold
from manyfit.types import AnyArray


@dataclass(frozen=True)
class Unit:
    """How the stored values of one input turn into numbers."""

    dtype: np.dtype  # The precision that is computed in.
    wide: bool = False  # The values carry more digits than `dtype`.
    tick: Fraction | None = None  # Days per stored value, for dates and durations.
    calendar: str | None = None  # For dates.
    is_whole: bool = False  # The values are wide integers, so an origin must be a whole number too.
    error: float = 0  # The relative error that the values already carry, as a response computed in float32 does.
    coarseness: float = 1  # The given floats' machine epsilon over that of `dtype`, and at least 1.

    @property
    def scale(self) -> float:
        return float(self.tick or 1)

    @property
    def relative_precision(self) -> float:
        """The relative rounding error of a value, in machine epsilons of `dtype`."""
        # A wide value is read as a pair of floats. An operation on pairs errs by a few eps²; 16 allows for several.
        return 16 * float(np.finfo(self.dtype).eps) if self.wide else 1.0

    @property
    def noise(self) -> float:
        """The rounding error of the given type, in the same epsilons. A predictor that varies less is constant."""
        return self.relative_precision * self.coarseness

    def scaled(self, ticks: Twofold) -> Twofold:
        return ticks if self.scale == 1 else ticks * Twofold.nearest(self.tick or Fraction(1), ticks.high.dtype)


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class EncodedArray:
    """An input array of floats, of signed integers, or of pairs of floats.

    A pair is stored as one complex number whose parts add up to the value. It carries whatever a
    device has no type for. NaN marks a missing value, as does the lowest integer among ticks.
    """

    values: AnyArray
    unit: Unit = field(metadata={"static": True})

    def holding(self, values: AnyArray) -> EncodedArray:
        return replace(self, values=values)

    def rounded(self) -> Array:
        """The nearest float to each stored value, with NaN where it is missing."""
        values, dtype = self.values, self.unit.dtype
        if values.dtype.kind == "c":
            return values.real
        if values.dtype.kind == "i":
            nearest = values.astype(dtype)
            missing = values == np.iinfo(values.dtype).min
            return nearest if self.unit.tick is None else jnp.where(missing, jnp.nan, nearest)
        if values.dtype.itemsize > dtype.itemsize:
            # A value too small for `dtype` must not pass for zero. The compiler may skip the
            # rounding in a plain conversion that is later undone, but not this one.
            info = np.finfo(dtype)
            values = lax.reduce_precision(off_zero(values, dtype, jnp), info.nexp, info.nmant)
        return values.astype(dtype)

    def numbers(self) -> Array:
        """The nearest float to each number, in days for dates and durations."""
        return self.rounded() if self.unit.scale == 1 else self.exact().high

    def representable(self, origin: AnyArray) -> AnyArray:
        """The nearest number to `origin` that `minus` can subtract exactly."""
        if not self.unit.is_whole:
            return origin
        limit = np.nextafter(self.unit.dtype.type(np.iinfo(self.values.dtype).max), 0)
        return origin.round().clip(-limit, limit)

    def minus(self, origin: Array) -> Array:
        """The numbers less `origin`, a stored value, correct to rounding in the result."""
        difference = self._ticks_from(origin)
        return difference if self.unit.scale == 1 else difference * self.unit.scale

    def relative_to(self, origin: Array, unit: Unit) -> Array:
        """As `minus`, for an origin that is a stored value of other data, in `unit`."""
        if self.unit.wide or unit.wide:
            return (self.exact() - unit.scaled(Twofold.of(origin))).high
        return self.minus(origin)

    def exact(self, origin: Array | None = None) -> Twofold:
        """The numbers in twice the precision, less the stored value `origin`."""
        high = self.representable(self.rounded())
        ticks = Twofold(high, self._ticks_from(high)) if self.unit.wide else Twofold.of(high)
        return self.unit.scaled(ticks if origin is None else ticks - origin)

    def _ticks_from(self, origin: Array) -> Array:
        values, dtype = self.values, self.unit.dtype
        if values.dtype.kind == "c":
            return (values.real - origin) + values.imag
        if not self.unit.wide:
            return values.astype(dtype) - origin
        difference = (values - origin.astype(values.dtype)).astype(dtype)
        if values.dtype.kind == "f":
            return difference
        rough = self.rounded() - origin  # Unlike the integer difference, this cannot wrap around or hide a NaT.
        return jnp.where(abs(rough) < float(np.iinfo(values.dtype).max // 2), difference, rough)


def off_zero(values: AnyArray, dtype: np.dtype, xp: ModuleType) -> AnyArray:
    """Raise values that would round to zero in `dtype` to its smallest normal number."""
    tiny = float(np.finfo(dtype).tiny)
    return xp.where((abs(values) < tiny) & (values != 0), tiny, values)
