"""A kernel's results as one array of floats and one of integers, since every array costs time to hand over."""

from itertools import starmap, takewhile
from math import prod
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.tree_util import PyTreeDef

from manyfit.arithmetic.stacked import barrier
from manyfit.moments.scattered import Entries
from manyfit.types import PyTree, Shape


class Slot(NamedTuple):
    pack: int
    start: int
    core: Shape  # The shape for one fit.
    dtype: np.dtype


class Packing(NamedTuple):
    """Where each leaf of a result lies.

    A pack is (groups, values of one fit, lanes): each group of fits is one stretch of memory. Where a
    kernel has its fits first, a group is one fit.
    """

    structure: PyTreeDef
    slots: tuple[Slot, ...]
    packs: tuple[tuple[np.dtype, int], ...]  # The type of each, and how many values it has per fit.
    lanes: int | None  # None where the fits come first.

    @staticmethod
    def of(results: PyTree, lanes: int | None) -> "Packing":
        leaves, structure = jax.tree.flatten(results)
        widths: dict[np.dtype, int] = {}
        slots = {}
        # Single values lie side by side, where one step can compute several.
        for k, leaf in sorted(enumerate(leaves), key=lambda pair: pair[1].ndim > 1):
            core = leaf.shape[:-1] if lanes else leaf.shape[1:]
            kind = leaf.dtype if leaf.dtype.kind == "f" else np.dtype(np.int32)
            start = widths.setdefault(kind, 0)
            slots[k] = Slot(list(widths).index(kind), start, core, leaf.dtype)
            widths[kind] += prod(core)
        return Packing(structure, tuple(slots[k] for k in range(len(leaves))), tuple(widths.items()), lanes)

    def shapes(self, capacity: int) -> list[tuple[Shape, np.dtype]]:
        lanes = self.lanes or 1
        return [((capacity // lanes, width, lanes), dtype) for dtype, width in self.packs]

    def write(self, packs: list[Array], results: PyTree, first: Array, block: int) -> list[Array]:
        """Put one block's results in place. A result that all its fits share is repeated."""
        parts: list[list[Array]] = [[] for _ in packs]
        pairs = zip(self.slots, jax.tree.leaves(results), strict=True)
        for slot, leaf in sorted(pairs, key=lambda pair: pair[0].start):
            if size := prod(slot.core):
                parts[slot.pack].append(self._in_groups(leaf.astype(packs[slot.pack].dtype), size, block))
        lanes, zero = np.int32(self.lanes or 1), np.int32(0)
        group, lane = lax.div(first, lanes), lax.rem(first, lanes) if block < lanes else zero

        def filled(pack: Array, part: list[Array]) -> Array:
            singles = sum(1 for _ in takewhile(lambda array: array.shape[1] == 1, part))
            start = 0
            for piece in [barrier(lax.concatenate(part[:singles], 1))] + part[singles:] if singles else part:
                place = (group, np.int32(start), lane)
                pack = lax.dynamic_update_slice(pack, piece, place, allow_negative_indices=False)
                start += piece.shape[1]
            return pack

        return list(starmap(filled, zip(packs, parts, strict=True)))

    def read(self, packs: list[Array], first: Array) -> PyTree:
        """The results for the group of fits that starts at `first`, with the fits last."""
        group = lax.div(first, np.int32(self.lanes or 1))
        tables = [lax.dynamic_index_in_dim(p, group, keepdims=False, allow_negative_indices=False) for p in packs]

        def leaf(pack: int, start: int, core: Shape, dtype: np.dtype) -> Array:
            values = tables[pack][start : start + prod(core)].reshape(*core, self.lanes).astype(dtype)
            # Read inside another step, a single float may be read on a condition, and that step not be vectorised.
            return values if core or dtype.kind != "f" else barrier(values)

        return self.structure.unflatten(starmap(leaf, self.slots))

    def _in_groups(self, leaf: Array, size: int, block: int) -> Array:
        if not self.lanes:
            return lax.broadcast_in_dim(leaf.reshape(-1, size), (block, size, 1), (0, 1))
        whole = lax.broadcast_in_dim(leaf.reshape(size, -1), (size, block), (0, 1))
        return whole.reshape(size, -1, min(block, self.lanes)).swapaxes(0, 1)


class Collection:
    """The results for a whole batch, in NumPy arrays that chunks are copied into."""

    def __init__(self, packing: Packing, fits: int) -> None:
        self.packing, self.fits = packing, fits
        self.lanes = lanes = max(1, min(packing.lanes or 1, fits))
        groups = -(-fits // lanes)
        # Each is (values of one fit, groups, lanes), laid out to copy from a pack in long runs.
        self.tables = [
            np.empty((width, groups, lanes), dtype) if lanes > 1 else np.empty((groups, width), dtype).T[..., None]
            for dtype, width in packing.packs
        ]

    def store(self, chunk: slice, packs: list[Array]) -> None:
        first, stop = chunk.start // self.lanes, -(-chunk.stop // self.lanes)
        for table, pack in zip(self.tables, packs, strict=True):
            table[:, first:stop] = np.asarray(pack)[: stop - first, :, : self.lanes].transpose(1, 0, 2)

    def results(self) -> PyTree:
        """Views with the fits first."""
        tables = [table.reshape(len(table), table.shape[1] * self.lanes).T[: self.fits] for table in self.tables]
        return self.packing.structure.unflatten(
            tables[pack][:, start : start + prod(core)].reshape((self.fits, *core))
            if core
            else tables[pack][:, start].astype(dtype, copy=False)
            for pack, start, core, dtype in self.packing.slots
        )


class Placement(NamedTuple):
    """Which of a run's fits are kept, and where. The results of any place that gets none are left unset."""

    kept: np.ndarray  # In rising order.
    places: np.ndarray | None  # By default they follow each other.
    size: int  # How many places there are.


class PlacedCollection(Collection):
    def __init__(self, packing: Packing, placement: Placement) -> None:
        super().__init__(packing, placement.size)
        self.placement = placement

    def store(self, chunk: slice, packs: list[Array]) -> None:
        (kept, places, _), lanes = self.placement, self.packing.lanes or 1
        part = slice(*np.searchsorted(kept, [chunk.start, chunk.stop]))
        fits = kept[part] - chunk.start
        for table, pack in zip(self.tables, packs, strict=True):
            # Each fit's first value in the flat pack. Its next is `lanes` further on.
            values, firsts = np.asarray(pack).ravel(), fits + fits // lanes * lanes * (len(table) - 1)
            for k, row in enumerate(table):
                if places is None:  # A mode that checks the indexes would copy twice.
                    values[k * lanes :].take(firsts, out=row.reshape(-1)[part], mode="clip")
                else:
                    row.reshape(-1)[places[part]] = values[k * lanes :].take(firsts)


class SegmentSum(NamedTuple):
    """A kernel's results added into a table, where a `Packing` would set them side by side."""

    shape: tuple[int, int]
    dtype: np.dtype

    def shapes(self, capacity: int) -> list[tuple[Shape, np.dtype]]:
        return [(self.shape, self.dtype)]

    def add(self, tables: list[Array], entries: Entries, first: Array, count: Array) -> list[Array]:
        """Add one block's entries. The entries from `count` on in their chunk are only padding."""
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
