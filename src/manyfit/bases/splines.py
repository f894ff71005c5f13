"""B-splines and natural cubic splines."""

from dataclasses import field, replace

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from manyfit.arithmetic.stacked import barrier
from manyfit.arithmetic.twofold import Twofold, join
from manyfit.bases.basis import MAX_COLUMNS, Basis, Column, pytree, whole_number
from manyfit.bases.transform import Sample, Transform, bounds_of, numbered, places, reciprocal
from manyfit.types import UserData

MAX_DEGREE = 10  # The recurrence is unrolled, so every degree adds to the compile time.


@pytree
class Spline(Transform):
    knots: Twofold | None  # The inner knots.
    bounds: Twofold | None
    count: int = field(metadata={"static": True})  # The number of inner knots.
    degree: int = field(metadata={"static": True})
    natural: bool = field(metadata={"static": True})

    def names(self, x: Column) -> tuple[str, ...]:
        return numbered("spline", x, self.count + (1 if self.natural else self.degree))

    @property
    def learns(self) -> bool:
        return self.knots is None or self.bounds is None

    def learned(self, sample: Sample) -> Transform:
        bounds = _reaching(self.bounds or sample.bounds(), self.knots)
        return replace(self, knots=self.knots or sample.quantiles(self.count, bounds), bounds=bounds)

    def evaluate(self, x: Twofold) -> Array:
        assert self.knots and self.bounds
        low, high = self.bounds[..., :1, :], self.bounds[..., 1:, :]
        front = jnp.broadcast_shapes(self.knots.high.shape[:-2], self.bounds.high.shape[:-2])
        pieces = [low] * (self.degree + 1) + [self.knots] + [high] * (self.degree + 1)
        knots = join([piece.map(lambda a: jnp.broadcast_to(a, front + a.shape[-2:])) for piece in pieces], -2)
        from_low, from_high = barrier(((knots - low).high, (knots - high).high))
        past = barrier((x - knots).high)
        if not self.natural:
            return self._b_splines(past, from_low, from_high)[..., 1:, :]

        below = jnp.where(past[..., :1, :] < 0, past[..., :1, :], 0)
        above = jnp.where(past[..., -1:, :] > 0, past[..., -1:, :], 0)
        inside = barrier(jnp.where(below < 0, -from_low, jnp.where(above > 0, -from_high, past)))
        splines = self._b_splines(inside, from_low, from_high)
        columns, place = splines[..., 2:-1, :], np.arange(2, self.count + 3)[:, None]
        # Each bound in turn, with distances to the knots and places of the columns counted inward from it.
        for outer, distances, beyond, inward in [
            (splines[..., :1, :], from_low[..., 4:, :], below, place),
            (splines[..., -1:, :], -from_high[..., -5::-1, :], -above, self.count + 3 - place),
        ]:
            # No curvature at a bound ties the outermost coefficient to the next two.
            share = distances[..., :1, :] * reciprocal(distances[..., 1:2, :])
            columns += jnp.where(inward == 1, outer + share * outer, 0) - jnp.where(inward == 2, share * outer, 0)
            # Beyond the bound the spline is a line. Its slope is the difference of two coefficients over their span.
            # Each knot on the bound makes one more B-spline vanish, so that a pair further in sets the slope.
            further = distances[..., 1:, :]
            first = 1 + (further <= 0).sum(-2, keepdims=True)
            rise = 3 * beyond * reciprocal(jnp.where(further > 0, further, jnp.inf).min(-2, keepdims=True))
            columns += jnp.where(inward == first + 1, rise, 0) - jnp.where(inward == first, rise, 0)
        return columns

    def _b_splines(self, past: Array, from_low: Array, from_high: Array) -> Array:
        """The Cox-de Boor recurrence. `past` is x less each knot. The outer pieces go on beyond the bounds."""
        has_begun = (past[..., :-1, :] >= 0) | (from_low[..., :-1, :] <= 0)
        splines = barrier((has_begun & ((past[..., 1:, :] < 0) | (from_high[..., 1:, :] >= 0))).astype(past.dtype))
        for k in range(1, self.degree + 1):
            lower = splines * reciprocal(from_low[..., k:, :] - from_low[..., :-k, :])
            splines = barrier(past[..., : -k - 1, :] * lower[..., :-1, :] - past[..., k + 1 :, :] * lower[..., 1:, :])
        return splines


def _reaching(bounds: Twofold, knots: Twofold | None) -> Twofold:
    """`bounds`, moved out to any knot that lies beyond them."""
    if knots is None or not len(knots.high):
        return bounds
    xp = jnp if any(isinstance(numbers.high, jax.Array) for numbers in (knots, bounds)) else np
    outer = knots[np.array([0, -1])]
    is_beyond = (outer.high - bounds.high) * np.array([[-1], [1]]) > 0
    return jax.tree.map(lambda knot, bound: xp.where(is_beyond, knot, bound), outer, bounds)


def spline(
    df: int | None = None,
    knots: UserData = None,
    degree: int = 3,
    bounds: UserData = None,
    *,
    natural: bool = False,
    on: str | None = None,
) -> Basis:
    """B-splines, less the first, as R's `bs`.

    df: the number of columns. The inner knots are then quantiles of the data.
    knots: the inner knots instead; numbers, dates or durations.
    bounds: the outer knots; by default the range of the data. The outer pieces go on beyond them.
    natural: cubic with no curvature at the bounds, and straight beyond them, as R's `ns`.
        A knot on a bound frees the curvature there, as it does in the limit of coming close.
    """
    degree = whole_number(degree, "degree", 1, MAX_DEGREE)
    if natural and degree != 3:
        raise ValueError(f"a natural spline is cubic, got degree={degree}")
    least, (bounds, calendar) = 1 if natural else degree, bounds_of(bounds)
    count = 0 if df is None else whole_number(df, "df", least, MAX_COLUMNS) - least
    if knots is None and count:
        return Spline(None, bounds, count, degree, bool(natural), on=on, calendar=calendar)

    inner, knots_calendar = places([] if knots is None else knots, "knots")
    if bounds and len(inner.high) and calendar != knots_calendar:
        raise TypeError("knots and bounds must both be numbers, or both be dates of one calendar")
    if df is not None and count != len(inner.high):
        raise ValueError(f"{len(inner.high)} knots make {len(inner.high) + least} columns, not df={df}; give only one")
    if not isinstance(inner.high, jax.core.Tracer):
        inner = inner[np.lexsort((inner.low[:, 0], inner.high[:, 0]))]
        if bounds and not isinstance(bounds.high, jax.core.Tracer):
            low, high = bounds.fractions().ravel()
            if not all(low <= knot <= high for knot in inner.fractions().ravel()):
                raise ValueError("the knots must lie within the bounds")
    return Spline(inner, bounds, len(inner.high), degree, bool(natural), on=on, calendar=calendar or knots_calendar)
