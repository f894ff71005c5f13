"""Solving moving windows: tiles of them about one origin each, then reviews of those in doubt."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from manyfit.arithmetic.stacked import stored
from manyfit.bases.design import Design
from manyfit.bases.layout import Layout
from manyfit.batching import cutting, on_host, ragged, reviews
from manyfit.batching.host import Host
from manyfit.batching.members import Members
from manyfit.batching.operands import Computed, Operand, for_each_fit
from manyfit.batching.ranges import Ranges
from manyfit.batching.slots import results_for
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
        rows = jax.tree.map(lambda operand: for_each_fit(operand.take(order), len(order)), rows)
    solving = _solving(host, design.layout, method, least)
    (widest,), _ = cutting.cpu_sizes([solving._replace(lanes=WIDEST_TILE)])
    tiles = windows.tiles(min(widest, cutting.power_of_two(int(2 * (windows.typical_size() + 1) / 3))))
    ranges = Ranges(host, design, rows, on_host.summing_for(host, design, rows), windows.decay)
    cores, results = ranges.nodes(tiles.cores), results_for(tiles, order, shape)
    of_slots, of_results = _for_rows(method, results.row_of_slot), _for_rows(method, results.row_of)

    in_tiles = solving._replace(
        kernel=_solve_tiles,
        arguments=(design, _tile(tiles, cores, rows), of_slots.on_summary, np.int32(least)),
        lanes=max(solving.lanes or 1, tiles.width),
        has_long_chunks=True,
    )
    solution = host.run([in_tiles], len(cores) * tiles.width, results.placement)
    results.blank_spare(solution)

    def members_of(chosen: np.ndarray) -> Members:
        return windows.members(results.place_of(chosen))

    # A core with no usable row gave no origin.
    (hollow,) = np.nonzero(merging.split(design, cores.T)[1].counts[0] == 0)
    adrift, status = results.of_tiles(hollow), solution.estimate.status
    if len(adrift := adrift[status[adrift] < Status.EMPTY]):
        nodes = for_each_fit(ranges.nodes(members_of(adrift)), len(adrift))
        again = _solving(host, design.layout, reviews.selected(of_results, adrift, len(status)), least)
        alone = Task(merging.summarise_nodes, (design, nodes), solving.fit_bytes, True, lanes=solving.lanes)
        solution = reviews.patched(solution, adrift, host.run([alone, again], len(adrift)), len(status))
    return results.shaped(ragged.Doubts(host, design, rows, members_of, of_results).settle(solution))


def _for_rows(method: Method, row_of: Callable[[np.ndarray], np.ndarray]) -> Method:
    """Each fit takes any penalty from the row that `row_of` gives for it."""

    def gathered(leaf: Any) -> Any:
        if not isinstance(leaf, Operand):
            return leaf
        return leaf.gathered(lambda fits: row_of(np.r_[fits])) if leaf.array.size else np.zeros(1, leaf.dtype)

    return jax.tree.map(gathered, method)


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
