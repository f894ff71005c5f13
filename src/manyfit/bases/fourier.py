"""Harmonics of a period, with the phase reduced exactly however large x is."""

import math
from dataclasses import field, replace
from fractions import Fraction

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from manyfit.arithmetic.stacked import barrier
from manyfit.arithmetic.times import GREGORIAN, MEAN_YEAR
from manyfit.arithmetic.twofold import Twofold, exact_sum
from manyfit.bases.basis import MAX_COLUMNS, Basis, Column, pytree, whole_number
from manyfit.bases.transform import Scalar, Transform, positive, shown
from manyfit.types import PyTree

TAU = Fraction("6.283185307179586476925286766559005768394")
# sin(2πt) / t as a series in t², for |t| <= 1/4. The last term is below 1e-33, less than float64's eps².
SERIES = [(-1) ** k * TAU ** (2 * k + 1) / math.factorial(2 * k + 1) for k in range(18)]
TERMS_FOR_ONE_FLOAT = 12  # The first term left out is below 1e-20, far less than float64's eps.


@pytree
class Fourier(Transform):
    period: PyTree  # If `calendar` is set, the mean year of that calendar, in days.
    order: int = field(metadata={"static": True})

    is_exact = True

    def names(self, x: Column) -> tuple[str, ...]:
        angle = f"pi*{x.operand}/{'year' if self.calendar else shown(self.period, 'period')}"
        return tuple(f"{wave}({2 * k}*{angle})" for k in range(1, self.order + 1) for wave in ("cos", "sin"))

    def in_calendar(self, calendar: str) -> Transform:
        return replace(self, period=Twofold.nearest(MEAN_YEAR[calendar]), calendar=calendar)

    def evaluate(self, x: Twofold) -> Array:
        turns = self._turns(x).high
        coefficients = np.array(SERIES[:TERMS_FOR_ONE_FLOAT], turns.dtype)
        square, value = turns * turns, coefficients[-1]
        for coefficient in coefficients[-2::-1]:
            value = value * square + coefficient
        return turns * value

    def exactly(self, x: Twofold) -> Twofold:
        turns = self._turns(x)
        square = turns * turns
        start, series = turns.map(jnp.zeros_like), Twofold.nearest(SERIES, turns.high.dtype)
        value, _ = lax.scan(lambda value, c: (value * square + c, None), start, series, reverse=True)
        return turns * value

    def with_change(self, x: Twofold, change: Array) -> tuple[Array, Array]:
        return self.evaluate(x), change / self.period.high * (float(TAU) * self._harmonics(change.dtype))

    def _harmonics(self, dtype: np.dtype) -> np.ndarray:
        return np.repeat(np.arange(1, self.order + 1), 2).astype(dtype)[:, None]

    def _turns(self, x: Twofold) -> Twofold:
        """For each column, the t in [-1/4, 1/4] for which the column equals sin(2πt). A cosine leads by 1/4."""
        lead = np.tile([0.25, 0], self.order).astype(x.high.dtype)[:, None]
        periods = x / self.period
        fraction = exact_sum(periods.high - jnp.round(periods.high), periods.low - jnp.round(periods.low))
        phase = barrier(fraction) * self._harmonics(lead.dtype) + lead
        halves = jnp.round(2 * phase.high)
        sign = 1 - 2 * (halves - 2 * jnp.floor(halves / 2))
        return exact_sum(phase.high - halves / 2, phase.low).map(lambda part: sign * part)


def fourier(period: Scalar, order: int = 1, *, on: str | None = None) -> Basis:
    """The cosine and sine of each harmonic of `period` up to `order`, with zero phase at x = 0.

    period: a number, a duration such as "7D", or "year" for the mean year of the data's calendar.
    """
    order = whole_number(order, "order", 1, MAX_COLUMNS // 2)
    if isinstance(period, str) and period == "year":
        return Fourier(None, order, on=on).in_calendar(GREGORIAN)
    return Fourier(positive(period, "period"), order, on=on)
