"""Bases whose columns are functions of one predictor."""

from __future__ import annotations

import datetime
import numbers
from abc import abstractmethod
from dataclasses import dataclass, field, replace
from fractions import Fraction
from typing import ClassVar, Protocol, SupportsFloat, TypeAlias

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from manyfit.arithmetic.times import GREGORIAN, calendar_of, in_calendar, in_days, is_duration
from manyfit.arithmetic.twofold import Twofold, is_twofold
from manyfit.bases.basis import Basis, Column, Scope, require_within_limit
from manyfit.types import AnyArray, PyTree, UserData

PLACES = ("knot", "knots", "bounds", "centers")  # The fields that hold places along the predictor, which may be dates.
Scalar: TypeAlias = SupportsFloat | str | np.timedelta64 | datetime.timedelta  # A user's number or duration.
Number: TypeAlias = float | Array | Twofold  # A checked `Scalar`, as a leaf. `prepared` makes each a `Twofold`.


class Sample(Protocol):
    """The values of a transform's argument in the rows that some fit of the call uses."""

    def bounds(self) -> Twofold:
        """The least and the greatest value, as (2, 1)."""

    def quantiles(self, count: int, bounds: Twofold) -> Twofold:
        """`count` quantiles, evenly spaced in rank, of the values within `bounds`; as (count, 1)."""


@dataclass(frozen=True)
class Transform(Basis):
    """Evaluated row by row. Sizes are static fields; numbers are leaves, and can be differentiated.

    A leaf is one number, or several as (k, 1).
    """

    on: str | None = field(default=None, kw_only=True, metadata={"static": True})
    calendar: str | None = field(default=None, kw_only=True, metadata={"static": True})  # For fields that are dates.

    reads_all_digits: ClassVar[bool] = True  # False if `evaluate` ignores the low part of its argument.
    is_exact: ClassVar[bool] = False  # True if `exactly` gives more digits than `evaluate`.

    def __setstate__(self, state: dict[str, object]) -> None:
        """Accumulator pickles of format 1 have `dated` in place of `calendar`. Their dates were all NumPy's."""
        if "dated" in state:
            state["calendar"] = GREGORIAN if state.pop("dated") else None
        vars(self).update(state)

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
        """Whether the transform must see the data, through `learned`, before it can be evaluated."""
        return False

    def learned(self, sample: Sample) -> Transform:
        return self

    def in_calendar(self, calendar: str) -> Transform:
        """A copy whose dates count in the calendar of the data."""
        move = np.vectorize(lambda days: in_calendar(days, str(self.calendar), calendar), [object])
        dates = {name: value for name in PLACES if (value := getattr(self, name, None)) is not None}
        changes: dict[str, PyTree] = {name: Twofold.nearest(move(value.fractions())) for name, value in dates.items()}
        return replace(self, calendar=calendar, **changes)

    def prepared(self, dtype: np.dtype) -> Transform:
        """A copy for computing in `dtype`, with each number as a `Twofold` of that type."""
        return jax.tree.map(lambda value: _in_precision(value, dtype), self, is_leaf=is_twofold)

    def columns(self, scope: Scope) -> tuple[Column, ...]:
        return scope.outputs(self, scope.predictor(self.on))


def number(value: UserData, name: str) -> Number:
    """Check one of a basis's numbers. Durations and long integers are kept to the last digit."""
    if calendar_of(value):
        raise TypeError(f"{name} must be a number or a duration, got the date {value}")
    if is_duration(value):
        return Twofold.nearest(in_days(value, name))
    if isinstance(value, numbers.Integral) and float(value) != int(value):
        return Twofold.nearest(Fraction(int(value)))
    is_array = isinstance(value, jax.Array | np.ndarray) and value.dtype.kind in "fiu" and value.ndim == 0
    if not (isinstance(value, numbers.Real) or is_array):
        raise TypeError(f"{name} must be one real number, got {value!r}")
    if isinstance(value, jax.core.Tracer):
        return value
    if not np.isfinite(float(value)):
        raise ValueError(f"{name} must be finite, got {value}")
    return float(value)


def positive(value: Scalar, name: str) -> Number:
    """As `number`, for a period or a width."""
    checked = number(value, name)
    if not isinstance(high := _parts(checked)[0], jax.core.Tracer) and high <= 0:
        raise ValueError(f"{name} must be positive, got {float(high)}")
    return checked


def places(values: UserData, name: str) -> tuple[Twofold, str | None]:
    """Check a list of places along a predictor. The result is (k, 1), and their calendar if they are dates."""
    if isinstance(values, jax.core.Tracer) and values.ndim == 1:
        return Twofold.of(values[:, None]), None
    if isinstance(values, str) or not np.iterable(values):
        raise TypeError(f"{name} must be a list of numbers, dates or durations, got {values!r}")
    values = list(np.asarray(values) if isinstance(values, jax.Array) else values)
    require_within_limit(len(values))
    calendar, *others = set(map(calendar_of, values)) or {None}
    if others:
        raise TypeError(f"{name} mixes dates with other values, or with dates of another calendar")
    found = [Twofold.nearest(in_days(v, name)) if calendar else number(v, name) for v in values]
    pairs = [(value.high, value.low) if isinstance(value, Twofold) else (value, 0.0) for value in found]
    xp = jnp if any(isinstance(high, jax.core.Tracer) for high, _ in pairs) else np
    table = xp.asarray(pairs).reshape(len(pairs), 2)
    return Twofold(table[:, :1], table[:, 1:]), calendar


def bounds_of(given: UserData) -> tuple[Twofold | None, str | None]:
    if given is None:
        return None, None
    bounds, calendar = places(given, "bounds")
    if len(bounds.high) != 2 or not (isinstance(bounds.high, jax.core.Tracer) or np.less(*bounds.fractions())):
        raise ValueError(f"bounds must be a pair (low, high) with low < high, got {given!r}")
    return bounds, calendar


def numbered(function: str, x: Column, count: int) -> tuple[str, ...]:
    return tuple(f"{function}({x.name})[{k}]" for k in range(1, count + 1))


def reciprocal(width: Array) -> Array:
    """1 / width, but zero for a width of zero, which tied knots or a constant predictor give."""
    return jnp.where(width > 0, 1 / jnp.where(width > 0, width, 1), 0)


def shown(value: Number, placeholder: str) -> str:
    """A number as it stands in a column's name."""
    high, _ = _parts(value)
    return placeholder if isinstance(high, jax.core.Tracer) else f"{float(high):.15g}"


def _parts(value: Number) -> tuple[AnyArray, AnyArray]:
    return (value.high, value.low) if isinstance(value, Twofold) else (value, 0 * value)


def _in_precision(value: Number, dtype: np.dtype) -> Twofold:
    high, low = _parts(value)
    if isinstance(high, jax.core.Tracer):
        return Twofold(jnp.asarray(high, dtype), jnp.asarray(lax.stop_gradient(low), dtype))
    high, low = np.asarray(high, np.float64), np.asarray(low, np.float64)
    return Twofold(high.astype(dtype), np.asarray(high - high.astype(dtype) + low, dtype))
