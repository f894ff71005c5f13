"""A kernel's results added into a table, where `Packing` would set them side by side."""

from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from manyfit.moments.scattered import Entries


class SegmentSum(NamedTuple):
    shape: tuple[int, int]
    dtype: np.dtype

    def shapes(self, capacity: int) -> list[tuple[tuple[int, ...], np.dtype]]:
        return [(self.shape, self.dtype)]

    def add(self, tables: list[Array], entries: Entries, first: Array, count: Array) -> list[Array]:
        """Add one block's entries. Those from `count` on in their chunk are only spare room."""
        (table,), row = tables, entries.row.astype(jnp.int32)
        place = first + lax.iota(jnp.int32, len(row))
        if entries.spare is not None:
            lane = (_scrambled(place) * (entries.spare[:, 1] + 1).astype(jnp.float32)).astype(jnp.int32)
            row = jnp.where((lane == 0) | (row < 0), row, entries.spare[:, 0] + lane - 1)
        row = jnp.where((place < count) & (row >= 0), row, len(table) - 1)
        return [table.at[row].add(entries.values, mode="promise_in_bounds", wrap_negative_indices=False)]


def _scrambled(place: Array) -> Array:
    """In [0, 1), and as if at random: no regular layout of a table may fill one lane more than the others."""
    bits = place.astype(jnp.uint32) * np.uint32(0x9E3779B1)
    bits = (bits ^ bits >> 15) * np.uint32(0x85EBCA6B)
    return (bits >> 10).astype(jnp.int32).astype(jnp.float32) * np.float32(2**-22)
