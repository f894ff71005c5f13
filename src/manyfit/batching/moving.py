"""Solving moving windows: tiles of them about one origin each, then reviews of those in doubt."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from manyfit.arithmetic.stacked import stored
from manyfit.bases.design import Design
from manyfit.bases.layout import Layout
from manyfit.batching import cutting, on_host, ragged, reviews, threads
from manyfit.batching.host import Host
from manyfit.batching.operands import Computed, Operand, for_each_fit
from manyfit.batching.ranges import Ranges
from manyfit.batching.task import Task
from manyfit.batching.windows import Tiles, Windows
from manyfit.moments import merging, sliding
from manyfit.moments.rows import Rows
from manyfit.moments.summary import Summary
from manyfit.solvers import method as methods
from manyfit.solvers.method import Method
from manyfit.solvers.solution import Solution
from manyfit.status import Status

WIDEST_TILE = 32  # A window then adds few enough terms in sequence, and counts them in few enough bits.


def solve(
    host: Host, design: Design, rows: Rows, windows: Windows, method: Method, least: int, shape: tuple[int, ...]
) -> Solution:
    """`rows` has each row as a fit. The result has the `shape` of the rows; windows of under `least` are empty."""
    if (order := windows.order) is not None:
        rows, method = jax.tree.map(lambda leaf: _in_order(leaf, order), (rows, method))
    solving = _solving(host, design.layout, method, least)
    (widest,), _ = cutting.cpu_sizes([solving._replace(lanes=WIDEST_TILE)])
    tiles = windows.tiles(min(widest, cutting.power_of_two(int(2 * (windows.typical_size() + 1) / 3))))
    ranges = Ranges(host, design, rows, on_host.summing_for(host, design, rows), windows.decay)
    cores = ranges.nodes(tiles.cores)

    def place_of(slots: np.ndarray) -> np.ndarray:
        """That of a slot's window, or -1 if it has none."""
        if tiles.slots is None:
            series, row = np.divmod(slots, tiles.slots_for(shape[-1]))
            return np.where(row < shape[-1], series * shape[-1] + row, -1)
        places = np.searchsorted(tiles.slots, slots)
        return np.where(np.append(tiles.slots, -1)[places] == slots, places, -1)

    slots = len(cores) * tiles.width
    method = jax.tree.map(
        lambda leaf: leaf.gathered(lambda fits: place_of(np.r_[fits])) if isinstance(leaf, Operand) else leaf, method
    )
    solving = _solving(host, design.layout, method, least)
    of_tiles = solving._replace(
        kernel=_solve_tiles,
        arguments=(design, _tile(tiles, cores, rows), *solving.arguments[1:]),
        lanes=max(solving.lanes or 1, tiles.width),
        has_long_chunks=True,
    )
    solution = host.run([of_tiles], slots)

    # Slots with no window are left out of every review. A core with no usable row gave no origin.
    status, spare = solution.estimate.status, _spare_slots(tiles, shape)
    status[spare], solution.estimate.doubt[spare], solution.estimate.residual_norm[spare] = Status.EMPTY, 0, np.nan
    (hollow,) = np.nonzero(merging.split(design, cores.T)[1].counts[0] == 0)
    adrift = (hollow[:, None] * tiles.width + np.arange(tiles.width)).ravel()
    if len(adrift := adrift[status[adrift] < Status.EMPTY]):
        nodes = for_each_fit(ranges.nodes(windows.members(place_of(adrift))), len(adrift))
        again = _solving(host, design.layout, reviews.selected(method, adrift, slots), least)
        alone = Task(merging.summarise_nodes, (design, nodes), solving.fit_bytes, True, lanes=solving.lanes)
        solution = reviews.patched(solution, adrift, host.run([alone, again], len(adrift)), slots)
    doubts = ragged.Doubts(host, design, rows, lambda chosen: windows.members(np.maximum(place_of(chosen), 0)), method)
    return _in_rows(doubts.settle(solution), tiles, windows, shape)


def _in_order(leaf: Any, order: np.ndarray) -> Any:
    return for_each_fit(leaf.take(order), len(order)) if isinstance(leaf, Operand) else leaf


def _solving(host: Host, layout: Layout, method: Method, least: int) -> Task:
    task = on_host.solving(host, layout, method)
    return task._replace(
        kernel=_solve_if_full, arguments=(*task.arguments, np.int32(least)), fit_bytes=task.fit_bytes // 2
    )


def _solve_tiles(design: Design, tile: sliding.Tile, method: Method, least: Any) -> Solution:
    return _solve_if_full(design.layout, stored(sliding.summarise_tiles(design, tile)), method, least)


def _solve_if_full(layout: Layout, summary: Summary, method: Method, least: Any) -> Solution:
    geometry, estimate = methods.solve(
        layout, summary._replace(nobs=jnp.where(summary.nobs < least, 0, summary.nobs)), method
    )
    return Solution(geometry._replace(nobs=summary.nobs), estimate)


def _tile(tiles: Tiles, cores: np.ndarray, rows: Rows) -> sliding.Tile:
    (width, members, reach, _, heads, tails), dtype = tiles, cores.dtype
    firsts = members.starts - width, members.stops - 1
    head, tail = (jax.tree.map(lambda operand, first=first: operand.runs(first, width), rows) for first in firsts)
    tile = sliding.Tile(cores, head, tail, reach.astype(np.int32), heads, tails)  # type: ignore[arg-type]
    if decay := members.decay:

        def steps(chosen: Any) -> np.ndarray:
            places = np.concatenate([first[chosen, None] + np.arange(width) for first in firsts], 1)
            return decay.between(np.c_[places[:, :1], places[:, :-1]], places, dtype)

        tile = tile._replace(decay=Computed(steps, (2 * width,), dtype))
    return jax.tree.map(lambda operand: operand.for_every(width), for_each_fit(tile, len(cores)))


def _spare_slots(tiles: Tiles, shape: tuple[int, ...]) -> np.ndarray:
    slots = len(tiles.reach) * tiles.width
    if tiles.slots is None:
        length = tiles.slots_for(shape[-1])
        return (np.arange(0, slots, length)[:, None] + np.arange(shape[-1], length)).ravel()
    is_spare = np.ones(slots, bool)
    is_spare[tiles.slots] = False
    return np.flatnonzero(is_spare)


def _in_rows(solution: Solution, tiles: Tiles, windows: Windows, shape: tuple[int, ...]) -> Solution:
    if tiles.slots is None:
        length = tiles.slots_for(shape[-1])
        rows = (slice(None),) * (len(shape) - 1) + (slice(shape[-1]),)
        return jax.tree.map(lambda array: array.reshape(*shape[:-1], length, *array.shape[1:])[rows], solution)
    slots = np.full(int(np.prod(shape)), -1)
    slots[slice(len(tiles.slots)) if windows.order is None else windows.order[: len(tiles.slots)]] = tiles.slots
    (missing,) = np.nonzero(slots < 0)

    arrays, structure = jax.tree.flatten(solution)

    def pick(k: int) -> None:
        array = arrays[k]
        arrays[k] = (
            array.T.take(slots, -1, mode="clip").T
            if len(array)
            else np.empty_like(array, shape=(len(slots), *array.shape[1:]))
        )
        arrays[k][missing] = np.nan if array.dtype.kind == "f" else 0

    threads.for_each(range(len(arrays)), pick, threads.cores())
    solution = jax.tree.unflatten(structure, arrays)
    solution.estimate.status[missing] = Status.EMPTY
    return jax.tree.map(lambda array: array.reshape(*shape, *array.shape[1:]), solution)
