"""Summaries of neighbouring rows, joined: those of long ranges, and those of moving windows.

Sums are only ever added, never taken away, so a window keeps no trace of a row that has left it.
A node is one summary as a row of floats: its origins, then its `Sums`.
"""

from dataclasses import replace
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from manyfit.arithmetic import stacked
from manyfit.arithmetic.stacked import inner, stored
from manyfit.arithmetic.sums import Summing, triangle_of, unfolded
from manyfit.bases.design import Design
from manyfit.bases.layout import Layout
from manyfit.moments.rows import Rows
from manyfit.moments.summary import Summary, prepare, summarise, weighted_columns


class Sums(NamedTuple):
    """What adds up over rows about one origin. Each is (k, ...), and the first two decay with the weights."""

    products: Any
    squared_sizes: Any
    counts: Any  # Of rows in use, of invalid rows, then any sum of the logarithms of the weights.

    def joined(self, xp: Any = jnp) -> Any:
        return xp.concatenate(self)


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


def node_of_rows(design: Design, rows: Rows, summing: Summing) -> Array:
    summary = summarise(design, rows, summing)
    counts = [summary.nobs, summary.invalid, *[summary.log_weight] * (summary.log_weight is not None)]
    sums = Sums(summary.products, summary.sizes**2 * summary.products[0], jnp.stack(counts).astype(summary.level.dtype))
    return jnp.concatenate([summary.origin, summary.level[None], sums.joined()]).T


def merge(design: Design, nodes: Array, decay: Array | None) -> Array:
    """Several nodes for each fit, (fits, k, floats), as one about their common means."""
    layout = design.layout
    origins, sums = split(design, stored(nodes.T))
    if decay is not None:
        sums = sums._replace(products=sums.products * decay.T, squared_sizes=sums.squared_sizes * decay.T)
    gram, weights = unfolded(sums.products), sums.products[0]
    # Counted from one of them, equal origins stay equal to the last bit.
    anchor = jnp.where(weights == weights.max(0), origins, -jnp.inf).max(1)
    means = anchor + inner(origins - anchor[:, None], weights / weights.sum(0), 1)
    means = jnp.where(abs(means) < jnp.inf, means, 0)
    is_whole = stacked.per_row([unit.is_whole for unit in (*(a.unit for a in layout.atoms), layout.response)], means)
    means = stored(jnp.where(is_whole > 0, means.round(), means))

    change = stored(_shift(layout, jnp.where(weights > 0, origins, means[:, None]), means[:, None]))
    for _ in range(2):
        gram = stored((gram + inner(change[:, :, None], gram[layout.expansion.rows][:, None])).swapaxes(0, 1))
    return jnp.concatenate([means, sums._replace(products=triangle_of(gram)).joined().sum(1)]).T


def _shift(layout: Layout, old: Array, new: Array) -> Array:
    """What the columns in `layout.expansion.rows` add to each column of a summary, as its origins move."""
    moved, rows = new - old, layout.expansion.rows
    change = layout.expansion_at(moved[:-1]) - np.eye(layout.size, dtype=old.dtype)[rows, :, None, None]
    if any(is_raw := [layout.is_raw(column) for column in ((), *layout.columns)]):
        lowered = layout.expansion_at(new[:-1]) - layout.expansion_at(old[:-1])
        change = jnp.where(np.array(is_raw)[:, None, None], lowered, change)
    atoms = np.array([a for (a,) in layout.summed[len(layout.columns) :]], int)
    others = jnp.concatenate([layout.origin_in_days(moved[:-1])[atoms], moved[-1:] * layout.response.scale])
    return jnp.concatenate([change, jnp.where((rows == 0)[:, None, None, None], -others, 0)], 1)


def split(design: Design, nodes: Any) -> tuple[Any, Sums]:
    """Nodes that have their floats along the first axis."""
    width = len(design.layout.summed) + 2
    origins = len(design.layout.atoms) + 1
    sizes = origins + width * (width + 1) // 2
    counts = sizes + sum(step.width for step in design.steps)
    return nodes[:origins], Sums(nodes[origins:sizes], nodes[sizes:counts], nodes[counts:])


def summary_of(design: Design, nodes: Array) -> Summary:
    origins, (products, squared_sizes, counts) = split(design, nodes)
    nobs, invalid = counts[:2].astype(jnp.int32)
    sizes, log_weight = jnp.sqrt(squared_sizes / products[0]), counts[2] if len(counts) > 2 else None
    return Summary(products, origins[:-1], sizes, origins[-1], nobs, invalid, log_weight)


def summarise_nodes(design: Design, nodes: Array) -> Summary:
    return summary_of(design, nodes.T)


def summarise_tiles(design: Design, tile: Tile) -> Summary:
    """The summary of each window, tile after tile."""
    count, width = tile.head.y.values.shape[:2]
    core, place = stored(tile.core.T), np.arange(width, dtype=np.int32)[:, None]
    origins, of_core = split(design, core)

    # Heads and tails lie side by side, each running away from its core, and each row as a fit of its own.
    def outward(head: Array, tail: Array) -> Array:
        both = jnp.concatenate([head[:, ::-1], tail]).swapaxes(0, 1)
        return stored(both.reshape(2 * count * width, 1, *both.shape[2:]))

    skip = (place == 0) | (place > jnp.concatenate([tile.reach, jnp.full_like(tile.reach, width)]))
    rows = replace(jax.tree.map(outward, tile.head, tile.tail), skip=skip.ravel().astype(jnp.int32))
    sums = _of_each_row(design, rows, jnp.tile(origins, (1, 2 * width)), len(of_core.counts))
    terms = sums.joined().reshape(-1, width, 2 * count)
    decays = stacked.per_row(np.arange(len(terms)) < len(terms) - len(sums.counts), terms) > 0
    if tile.tail_decay is not None:
        terms *= jnp.where(decays, outward(tile.head_decay, jnp.ones_like(tile.head_decay)).reshape(width, -1), 1)
        steps = jnp.where(decays, outward(jnp.ones_like(tile.tail_decay), tile.tail_decay).reshape(width, -1), 1)

    def add_row(total: Array, k: Any) -> tuple[Array, Array]:
        total = (
            total
            if tile.tail_decay is None
            else total * lax.dynamic_index_in_dim(steps, k, 1, False, allow_negative_indices=False)
        )
        total += lax.dynamic_index_in_dim(terms, k, 1, False, allow_negative_indices=False)
        return total, total

    start = jnp.concatenate([jnp.zeros_like(of_core.joined()), of_core.joined()], 1)
    _, totals = lax.scan(add_row, start, place[:, 0])
    before, after = totals[:, :, :count], totals[:, :, count:]
    kept = (
        jnp.ones((1, 1, 1), start.dtype) if tile.tail_decay is None else steps[:, :, count:].swapaxes(0, 1).cumprod(0)
    )
    if tile.heads is None:
        before = before[::-1]
    else:
        before, after, kept = (
            jnp.take_along_axis(array, index.T[:, None], 0, mode="clip")
            for array, index in [(before, tile.heads), (after, tile.tails), (kept, tile.tails)]
        )
    windows = (before * kept + after).transpose(1, 2, 0).reshape(len(start), -1)
    return summary_of(design, jnp.concatenate([origins.repeat(width, 1), windows]))


def _of_each_row(design: Design, rows: Rows, origins: Array, counts: int) -> Sums:
    ready = prepare(design, rows, Summing.IN_ORDER)
    in_use, dtype = ready.screen, origins.dtype
    assert in_use.invalid is not None
    columns = stored(jnp.concatenate([c[..., 0].T for c in weighted_columns(design, ready, origins[:-1], origins[-1])]))
    sizes = [in_use.weigh(size[..., None] ** 2)[..., 0].T for size in ready.sizes]
    logs = in_use.keep(jnp.log(jnp.ones((), dtype) if in_use.weights is None else in_use.weights))
    return Sums(
        jnp.concatenate([columns[k] * columns[k:] for k in range(len(columns))]),
        jnp.concatenate([columns[:0], *sizes]),
        jnp.stack([values[:, 0, 0].astype(dtype) for values in (in_use.used, in_use.invalid, logs)[:counts]]),
    )
