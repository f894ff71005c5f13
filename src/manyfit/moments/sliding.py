"""The moments of moving windows, from sliding sums over the rows on either side of a core that neighbours share.

Sums are only ever added, never taken away, so a window keeps no trace of a row that has left it.
"""

from dataclasses import replace
from functools import reduce
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from manyfit import tuning
from manyfit.arithmetic.ops import IN_ORDER
from manyfit.arithmetic.stacked import barrier, fits_last, in_vectors, take
from manyfit.bases.design import Design
from manyfit.moments.accumulate import prepare, weighted_columns
from manyfit.moments.moments import Moments
from manyfit.moments.rows import Rows
from manyfit.types import AnyArray

COUNT_BITS = 8  # One integer counts rows in use in these bits, and invalid ones in those above.


class Tile(NamedTuple):
    """Windows that share a core of rows. Each adds some rows from before it, and some from after.

    The head and the tail are laid end to end, and the first row of the tail stands for the core.
    """

    core: Moments
    head: Rows  # (width, k): the rows before the core.
    tail: Rows  # From the core's last row on.
    reach: Array  # How many rows of the head any window has.
    heads: AnyArray = None  # (width,): the rows of the head in each window; by default one fewer than in the last.
    tails: AnyArray = None  # The same of the tail; by default one more.
    decay: AnyArray = None  # (2 * width,): to each row from the one before.


class _Terms(NamedTuple):
    """What each row adds to its windows, as (k, tiles, 2 * width)."""

    products: Array
    squared_sizes: Array
    counts: Array
    log_weight: Array


def accumulate_tiles(design: Design, tile: Tile) -> Moments:
    """The moments of each window, tile after tile. Tiles lie along the first axis, and the result's fits last."""
    (count, width), core = tile.head.y.values.shape[:2], barrier(fits_last(tile.core))
    origins = jnp.concatenate([core.origin, core.y_shift[None]])
    terms = _of_each_row(design, tile, origins, core.log_weight is not None)
    core = jax.tree.map(lambda array: array[..., None], core)
    (counts,) = _totals(tile, terms.counts, 0)
    windows = core._replace(
        products=_totals(tile, terms.products, core.products, tile.decay),
        sizes=_totals(tile, terms.squared_sizes, core.sizes, tile.decay),
        nobs=core.nobs + (counts & (2**COUNT_BITS - 1)),
        invalid=core.invalid + (counts >> COUNT_BITS),
        log_weight=None if core.log_weight is None else _totals(tile, terms.log_weight, core.log_weight)[0],
    )

    def for_each_window(array: Array) -> Array:
        return jnp.broadcast_to(array, (*array.shape[:-1], width)).reshape(*array.shape[:-2], count * width)

    return jax.tree.map(for_each_window, windows)


def _totals(tile: Tile, terms: Array, of_core: Array | int, decay: Array | None = None) -> Array:
    """Over each window, as (k, tiles, width)."""
    width = terms.shape[-1] // 2
    place = np.arange(2 * width)

    def picked(sums: Array, places: Array | None) -> Array:
        return barrier(sums) if places is None else jnp.take_along_axis(barrier(sums), places[None], -1, mode="clip")

    left: Array | int = 1  # What is left of the core's weight in each window.
    if decay is not None:
        left = picked(_sliding(jnp.where(place == width, jnp.ones_like(decay[None]), 0), decay), tile.tails)
    if tile.heads is None:
        return of_core * left + _sliding(terms, decay)
    head, tail = barrier((jnp.where(place < width, terms, 0), jnp.where(place > width, terms, 0)))
    before = _sliding(head, None if decay is None else jnp.where(place > width, 1, decay))
    after = _sliding(tail, decay)
    return (picked(before, width - 1 - tile.heads) + of_core) * left + picked(after, tile.tails)


def _sliding(terms: Array, decay: Array | None) -> Array:
    """Entry j of `width` is the sum of terms j + 1 to j + width, each aged to the last of them."""
    width = terms.shape[-1] // 2
    step = min(tuning.SLIDING_STRIDE, width)

    def added(values: Array, starts: range, length: int, factors: Array | None) -> Array:
        total = values[..., starts[0] : starts[0] + length]
        for k in starts[1:]:
            total = (total if factors is None else total * factors[..., k : k + length]) + values[..., k : k + length]
        return total

    step_decay = None if decay is None else barrier(reduce(jnp.multiply, (jnp.roll(decay, k, -1) for k in range(step))))
    strided = barrier(added(terms, range(0, width, step), width + step, step_decay))
    return added(strided, range(1, step + 1), width, None if decay is None else decay[..., width - step :])


def _of_each_row(design: Design, tile: Tile, origins: Array, has_logs: bool) -> _Terms:
    """Each row is prepared as a fit of its own, so that none affects another."""
    count, width = tile.head.y.values.shape[:2]
    place = np.arange(2 * width)
    is_outside = (place < width - tile.reach[:, None]) | (place == width)
    rows = jax.tree.map(lambda *ends: barrier(jnp.concatenate([*map(in_vectors, ends)], 1)), tile.head, tile.tail)
    rows = jax.tree.map(lambda array: array.reshape(is_outside.size, 1, -1), rows)
    ready = prepare(design, replace(rows, skip=barrier(is_outside.astype(jnp.int32)).ravel()), IN_ORDER)
    in_use, origins = ready.mask, origins.repeat(2 * width, 1)
    assert in_use.invalid is not None

    def joined(pieces: list[Array]) -> Array:
        parts = [piece[..., 0].T.reshape(-1, count, 2 * width) for piece in pieces]
        return barrier(jnp.concatenate(parts)) if parts else jnp.zeros((0, count, 2 * width), origins.dtype)

    columns = joined(weighted_columns(design, ready, origins[:-1], origins[-1]))
    first, second = np.triu_indices(len(columns))
    # Under a decay the cores have weights, even where the rows have none.
    logs = jnp.zeros((), origins.dtype) if in_use.weights is None else jnp.log(in_use.weights)
    return _Terms(
        take(columns, first) * take(columns, second),
        joined([in_use.weigh(size[..., None] ** 2) for size in ready.sizes]),
        joined([in_use.used + np.int32(2**COUNT_BITS) * in_use.invalid]),
        joined([in_use.keep(logs)] * has_logs),
    )
