"""Chebyshev and Legendre polynomials, which stay well conditioned at any degree."""

from dataclasses import field, replace

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from manyfit.arithmetic.stacked import barrier
from manyfit.arithmetic.twofold import Twofold
from manyfit.bases.basis import MAX_COLUMNS, Basis, Column, pytree, whole_number
from manyfit.bases.transform import Sample, Transform, bounds_of, numbered, reciprocal
from manyfit.types import UserData


@pytree
class Orthogonal(Transform):
    family: str = field(metadata={"static": True})
    degree: int = field(metadata={"static": True})
    bounds: Twofold | None

    def names(self, x: Column) -> tuple[str, ...]:
        return numbered(self.family, x, self.degree)

    @property
    def learns(self) -> bool:
        return self.bounds is None

    def learned(self, sample: Sample) -> Transform:
        return replace(self, bounds=sample.bounds())

    def evaluate(self, x: Twofold) -> Array:
        assert self.bounds
        low, high = self.bounds[..., :1, :], self.bounds[..., 1:, :]
        z = barrier(((x - low) + (x - high)).high * reciprocal((high - low).high))

        def next_degree(last_two: tuple[Array, Array], share: Array) -> tuple[tuple[Array, Array], Array]:
            before, now = last_two
            return (now, z * now + share * (z * now - before)), now

        # Both three-term recurrences are P[k+1] = z P[k] + share · (z P[k] - P[k-1]); Chebyshev's share is 1.
        degrees = np.arange(1, self.degree + 1, dtype=z.dtype)
        shares = degrees / (degrees + (self.family == "legendre"))
        _, columns = lax.scan(next_degree, (jnp.ones_like(z), z), shares, unroll=self.degree <= 8)
        return jnp.moveaxis(columns[..., 0, :], 0, -2)


def chebyshev(degree: int, bounds: UserData = None, *, on: str | None = None) -> Basis:
    """T₁ up to `degree`, with `bounds` mapped to -1 and 1. By default those are the range of the data."""
    return _orthogonal("chebyshev", degree, bounds, on)


def legendre(degree: int, bounds: UserData = None, *, on: str | None = None) -> Basis:
    """P₁ up to `degree`, with `bounds` mapped to -1 and 1. By default those are the range of the data."""
    return _orthogonal("legendre", degree, bounds, on)


def _orthogonal(family: str, degree: int, bounds: UserData, on: str | None) -> Basis:
    ends, calendar = bounds_of(bounds)
    return Orthogonal(family, whole_number(degree, "degree", 1, MAX_COLUMNS), ends, on=on, calendar=calendar)
