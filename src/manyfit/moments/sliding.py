"""The summaries of moving windows, from running sums on either side of the rows that neighbours share.

Sums are only ever added, never taken away, so a window keeps no trace of a row that has left it.
"""

from dataclasses import replace
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from manyfit.arithmetic.stacked import stored, take
from manyfit.arithmetic.sums import Summing
from manyfit.bases.design import Design
from manyfit.moments.merging import Sums, apart, split, summary_of
from manyfit.moments.rows import Rows
from manyfit.moments.summary import Summary, prepare, weighted_columns


class Tile(NamedTuple):
    """Windows that share a core of rows. Each adds some rows from before it, and some from after."""

    core: Array  # A node.
    head: Rows  # (width, k): up to and including the core's first row.
    tail: Rows  # From its last row on.
    reach: Array  # How many rows of the head any window has.
    heads: Any = None  # (width,): how many each has; by default one fewer than the window before.
    tails: Any = None  # By default one more.
    head_decay: Any = None  # (width,): from each row to the core's last.
    tail_decay: Any = None  # To each row from the one before.


def summarise_tiles(design: Design, tile: Tile) -> Summary:
    """The summary of each window, tile after tile."""
    count, width = tile.head.y.values.shape[:2]
    origins, of_core = split(design, stored(tile.core.T))
    totals, kept = _running_sums(design, tile, origins, of_core)
    before, after = totals[..., :count], totals[..., count:]
    before = before[:, ::-1] if tile.heads is None else _picked(before, tile.heads)
    if kept is not None:
        before *= jnp.where(_decaying(of_core)[..., None], _picked(kept, tile.tails), 1)
    windows = before + _picked(after, tile.tails)
    return summary_of(design, origins.repeat(width, 1), apart(design, windows.swapaxes(1, 2).reshape(len(totals), -1)))


def _picked(running: Array, counts: Array | None) -> Array:
    return running if counts is None else jnp.take_along_axis(running, counts.T[None], 1, mode="clip")


def _running_sums(design: Design, tile: Tile, origins: Array, of_core: Sums) -> tuple[Array, Array | None]:
    """Of the heads, then of the cores and tails, as (sums, width, 2 * tiles); and the decay along the tails."""
    count, width = tile.head.y.values.shape[:2]

    # Heads and tails lie side by side in the vector lanes, each running away from its core.
    def outward(head: Array, tail: Array) -> Array:
        return stored(jnp.moveaxis(jnp.concatenate([head[:, ::-1], tail]), 0, -1))

    rows, of_total, of_row = jax.tree.map(outward, tile.head, tile.tail), None, None
    if tile.tail_decay is not None:  # A tail's total ages at each step. A head's rows are aged one by one.
        ones = jnp.ones_like(tile.tail_decay)
        of_total, of_row = outward(ones, tile.tail_decay), outward(tile.head_decay, ones)
    reach, origins = stored((jnp.concatenate([tile.reach, jnp.full_like(tile.reach, width)]), jnp.tile(origins, 2)))

    def add_row(place: Array, sums: tuple[Array, Array]) -> tuple[Array, Array]:
        def here(array: Array) -> Array:
            return lax.dynamic_index_in_dim(array, place, 0, False, allow_negative_indices=False)

        def aged(values: Array, decay: Array | None) -> Array:
            return values if decay is None else values * jnp.where(_decaying(of_core), here(decay), 1)

        (total, totals), row = sums, jax.tree.map(lambda array: here(array).T[:, None], rows)
        row = replace(row, skip=((place == 0) | (place > reach)).astype(jnp.int32))
        total = aged(total, of_total) + aged(_of_each_row(design, row, origins, len(of_core.counts)), of_row)
        return total, lax.dynamic_update_index_in_dim(totals, total, place, 1, allow_negative_indices=False)

    start = jnp.concatenate([jnp.zeros_like(of_core.joined()), of_core.joined()], 1)
    room = jnp.zeros((len(start), width, 2 * count), start.dtype)
    _, totals = lax.fori_loop(np.int32(0), np.int32(width), add_row, (start, room))
    return totals, None if of_total is None else of_total[None, :, count:].cumprod(1)


def _decaying(sums: Sums) -> np.ndarray:
    """Marks the rows of `sums.joined()` that decay."""
    return np.repeat([True, True, False], [len(part) for part in sums])[:, None]


def _of_each_row(design: Design, rows: Rows, origins: Array, counts: int) -> Array:
    """What each adds to `Sums`, joined, taking it as a fit of its own. Every term is a product of two factors."""
    ready = prepare(design, rows, Summing.IN_ORDER)
    in_use, dtype = ready.screen, origins.dtype
    assert in_use.invalid is not None
    columns = weighted_columns(design, ready, origins[:-1], origins[-1])
    others = [in_use.weigh(size[..., None] ** 2) for size in ready.sizes] + [in_use.used, in_use.invalid]
    if counts > 2:  # Under a decay the cores have weights, even where the rows have none.
        others.append(in_use.keep(0 if in_use.weights is None else jnp.log(in_use.weights)))
    factors = stored(jnp.concatenate([piece[..., 0].T.astype(dtype) for piece in (*columns, *others)]))
    width = sum(piece.shape[1] for piece in columns)
    first, second = np.triu_indices(width)
    # The others are multiplied by the first of the counts, which is 1 in a row in use.
    rest, used = np.r_[width : len(factors)], len(factors) - counts
    return take(factors, np.r_[first, rest]) * take(factors, np.r_[second, np.full(len(rest), used)])
