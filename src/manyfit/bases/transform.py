"""Bases whose columns are functions of one predictor."""

from __future__ import annotations

import numbers
from abc import abstractmethod
from dataclasses import dataclass, field
from fractions import Fraction
from typing import Any, ClassVar, Protocol

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from manyfit.arithmetic.times import TIME_TYPES, as_numpy_time, in_days
from manyfit.arithmetic.twofold import Twofold, is_twofold
from manyfit.bases.basis import Basis, Column, Scope, require_within_limit


class Sample(Protocol):
    """The values of a transform's argument in the rows that some fit of the call uses."""

    def bounds(self) -> Twofold:
        """The least and the greatest, as (2, 1)."""

    def quantiles(self, count: int, bounds: Twofold) -> Twofold:
        """That many, evenly spaced in rank, of the values within `bounds`; as (count, 1)."""


@dataclass(frozen=True)
class Transform(Basis):
    """Evaluated row by row. Sizes are static fields; numbers are leaves, and can be differentiated.

    A leaf is one number, or several as (k, 1).
    """

    on: str | None = field(default=None, kw_only=True, metadata={"static": True})
    dated: bool = field(default=False, kw_only=True, metadata={"static": True})  # Some of its numbers are dates.

    reads_all_digits: ClassVar[bool] = False  # It does not round its argument first.
    is_exact: ClassVar[bool] = False  # `exactly` goes beyond `evaluate`.

    @abstractmethod
    def names(self, x: Column) -> tuple[str, ...]:
        """One name for each column."""

    @abstractmethod
    def evaluate(self, x: Twofold) -> Array:
        """Map `x` of (..., 1, rows) to (..., columns, rows). Called on the `prepared` transform."""

    def exactly(self, x: Twofold) -> Twofold:
        return Twofold.of(self.evaluate(x))

    def with_change(self, x: Twofold, change: Array) -> tuple[Array, Array]:
        """The columns, and how far each moves when x moves by `change`."""
        return jax.jvp(lambda high: self.evaluate(Twofold(high, x.low)), (x.high,), (change,))

    @property
    def learns(self) -> bool:
        """Whether it must see the data, through `learned`, before it can be evaluated."""
        return False

    def learned(self, sample: Sample) -> Transform:
        return self

    def prepared(self, dtype: np.dtype) -> Transform:
        """A copy for computing in `dtype`, with each number as a `Twofold` of that type."""
        return jax.tree.map(lambda value: _in_precision(value, dtype), self, is_leaf=is_twofold)

    def columns(self, scope: Scope) -> tuple[Column, ...]:
        return scope.outputs(self, scope.predictor(self.on))


def number(value: Any, name: str) -> Any:
    """Check one of a basis's numbers. Durations and long integers are kept to the last digit."""
    if is_date(value):
        raise TypeError(f"{name} must be a number or a duration, got the date {value}")
    if isinstance(value, TIME_TYPES):
        return Twofold.nearest(in_days(value, name), np.float64)
    if isinstance(value, numbers.Integral) and float(value) != int(value):
        return Twofold.nearest(Fraction(int(value)), np.float64)
    is_array = isinstance(value, jax.Array | np.ndarray) and value.dtype.kind in "fiu"
    if not (isinstance(value, numbers.Real) or (is_array and value.ndim == 0)):
        raise TypeError(f"{name} must be one real number, got {value!r}")
    if isinstance(value, jax.core.Tracer):
        return value
    if not np.isfinite(float(value)):
        raise ValueError(f"{name} must be finite, got {value}")
    return float(value)


def places(values: Any, name: str) -> tuple[Twofold, bool]:
    """Check a list of places along a predictor. The result is (k, 1), and whether they are dates."""
    if isinstance(values, jax.core.Tracer) and values.ndim == 1:
        return Twofold.of(values[:, None]), False
    if isinstance(values, str) or not np.iterable(values):
        raise TypeError(f"{name} must be a list of numbers, dates or durations, got {values!r}")
    values = list(np.asarray(values) if isinstance(values, jax.Array) else values)
    require_within_limit(len(values))
    dates = [is_date(value) for value in values]
    if any(dates) and not all(dates):
        raise TypeError(f"{name} mixes dates with other values")
    found = [Twofold.nearest(in_days(v, name), np.float64) if is_date(v) else number(v, name) for v in values]
    pairs = [(value.high, value.low) if is_twofold(value) else (value, 0.0) for value in found]
    xp = jnp if any(isinstance(high, jax.core.Tracer) for high, _ in pairs) else np
    table = xp.asarray(pairs).reshape(len(pairs), 2)
    return Twofold(table[:, :1], table[:, 1:]), any(dates)


def bounds_of(given: Any) -> tuple[Twofold | None, bool]:
    if given is None:
        return None, False
    bounds, dated = places(given, "bounds")
    if len(bounds.high) != 2 or not is_rising(bounds):
        raise ValueError(f"bounds must be a pair (low, high) with low < high, got {given!r}")
    return bounds, dated


def is_rising(values: Twofold, *, strictly: bool = True) -> bool:
    """Traced values are taken to be."""
    if isinstance(values.high, jax.core.Tracer):
        return True
    steps = np.diff(values.high, axis=0) + np.diff(values.low, axis=0)
    return bool((steps > 0).all() if strictly else (steps >= 0).all())


def is_date(value: Any) -> bool:
    return isinstance(value, TIME_TYPES) and isinstance(as_numpy_time(value), np.datetime64)


def numbered(function: str, x: Column, count: int) -> tuple[str, ...]:
    return tuple(f"{function}({x.name})[{k}]" for k in range(1, count + 1))


def reciprocal(width: Array) -> Array:
    """Zero for a width of zero, as tied knots or a constant predictor give."""
    return jnp.where(width > 0, 1 / jnp.where(width > 0, width, 1), 0)


def plain(value: Any) -> float | None:
    """A number as a float, or None if it is being traced."""
    value = value.high if isinstance(value, Twofold) else value
    return None if isinstance(value, jax.core.Tracer) else float(value)


def shown(value: Any, placeholder: str) -> str:
    """A number as it stands in a column's name."""
    known = plain(value)
    return placeholder if known is None else f"{known:.15g}"


def _in_precision(value: Any, dtype: np.dtype) -> Twofold:
    high, low = (value.high, value.low) if isinstance(value, Twofold) else (value, 0 * value)
    if isinstance(high, jax.core.Tracer):
        return Twofold(jnp.asarray(high, dtype), jnp.asarray(lax.stop_gradient(low), dtype))
    high, low = np.asarray(high, np.float64), np.asarray(low, np.float64)
    return Twofold(high.astype(dtype), np.asarray(high - high.astype(dtype) + low, dtype))
