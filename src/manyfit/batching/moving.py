"""Solving moving windows: all at once, or their coefficients now and the rest of their solutions when it is read.

A window has so few rows of its own that writing its solution to fresh memory costs more than finding it.
Its summary is about half as large.
"""

from collections.abc import Sequence
from functools import partial
from math import comb
from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np

from manyfit.arithmetic.stacked import stored
from manyfit.bases.design import Design
from manyfit.bases.layout import Layout
from manyfit.batching import reviews
from manyfit.batching.deferred import Deferred
from manyfit.batching.host import Host
from manyfit.batching.operands import for_each_fit
from manyfit.batching.packing import Apart
from manyfit.batching.slots import Results
from manyfit.batching.task import Task
from manyfit.batching.tiling import Tiling, solve_if_full
from manyfit.moments import merging, sliding
from manyfit.moments.summary import Summary
from manyfit.solvers.method import Method
from manyfit.solvers.solution import Solution
from manyfit.status import Status

MANY = 2**18  # Fewer windows take too little time to be worth compiling a second program.
WIDEST = 3  # Working columns. With more, solving twice costs more than writing less saves.


class Brief(NamedTuple):
    """A window's answer, and what of its `Summary` cannot be told from that or from its tile."""

    coef: Any
    status: Any
    nobs: Any
    products: Any  # Without the first, where that is `nobs`.
    sizes: Any
    log_weight: Any


def solve(tiling: Tiling) -> Solution | Deferred:
    """The result has the shape of the rows."""
    is_worth_it = tiling.design.layout.size <= WIDEST and tiling.windows.edges[-1] >= MANY
    # JAX arrays would take the precision, and any trace, of whoever first read them.
    can_wait = tiling.method.is_default and not tiling.host.gives_jax
    return _in_brief(tiling) if is_worth_it and can_wait else _at_once(tiling)


def _at_once(tiling: Tiling) -> Solution:
    solution = tiling.run(_solve_tiles)
    tiling.results.blank_spare(solution)
    if len(adrift := tiling.adrift(solution.status)):
        solution = reviews.patched(solution, adrift, tiling.solve_alone(adrift), len(solution.status))
    return tiling.results.shaped(tiling.doubts().settle(solution))


def _in_brief(tiling: Tiling) -> Solution | Deferred:
    results, origins = tiling.results, merging.split(tiling.design, tiling.cores.T)[0].T
    brief: Brief = tiling.run(_brief_of_tiles, share=1 / 2)
    brief = brief._replace(coef=brief.coef.array)
    results.blank_spare(brief)

    # Windows that go back to their rows cannot wait, as the user may change those.
    patches = []
    if len(adrift := tiling.adrift(brief.status)):
        patches.append((adrift, tiling.doubts(adrift).settle(tiling.solve_alone(adrift))))
        brief.status[adrift] = Status.OK
    if len(doubtful := np.flatnonzero(brief.status == int(Status.INACCURATE))):
        about = origins[results.tile_of(doubtful)]
        patches.append((doubtful, tiling.doubts(doubtful).solve(about[:, :-1], about[:, -1])))
    for chosen, solution in patches:
        brief.coef[chosen], brief.status[chosen] = solution.coef, solution.status

    task = tiling.task(_rest_of, tiling.design.layout)
    finish = partial(_finish, tiling.host, task, results, brief, origins, patches)
    if len(adrift) + len(doubtful) > len(brief.status) // 3:  # Waiting would save no memory.
        return finish()
    return Deferred(results.shaped(brief.coef), results.shaped(brief.status), finish)


def _finish(
    host: Host,
    task: Task,
    results: Results,
    brief: Brief,
    origins: np.ndarray,
    patches: Sequence[tuple[np.ndarray, Solution]],
) -> Solution:
    fits = len(brief.status)
    # Each product is one stretch of memory, and so is read where it lies.
    kept = for_each_fit(brief._replace(coef=None, products=tuple(brief.products.T)), fits)
    about = results.spread(for_each_fit(origins, len(origins)))
    geometry, estimate = host.run([task._replace(arguments=(*task.arguments, kept, about))], fits)
    solution = Solution(
        geometry._replace(nobs=brief.nobs),
        estimate._replace(coef=brief.coef, status=brief.status, doubt=np.zeros(fits, np.int32)),
    )
    for chosen, part in patches:
        solution = reviews.patched(solution, chosen, part, fits)
    return results.shaped(solution)


def _solve_tiles(design: Design, least: Any, tile: sliding.Tile, method: Method) -> Solution:
    return solve_if_full(design.layout, stored(sliding.summarise_tiles(design, tile)), method, least)


def _brief_of_tiles(design: Design, least: Any, tile: sliding.Tile, method: Method) -> Brief:
    summary = stored(sliding.summarise_tiles(design, tile))
    solution = solve_if_full(design.layout, summary, method, least)
    is_counted = tile.head.weights is None and tile.decay is None
    products = summary.products[is_counted:]
    return Brief(Apart(solution.coef), solution.status, summary.nobs, products, summary.sizes, summary.log_weight)


def _rest_of(layout: Layout, least: Any, brief: Brief, origins: Any) -> Solution:
    """With no use for a status, the compiler leaves the estimate of the errors out."""
    is_counted = len(brief.products) < comb(len(layout.summed) + 3, 2)
    products = jnp.stack([*[brief.nobs.astype(layout.dtype)] * is_counted, *brief.products])
    origins, invalid = origins.T.repeat(len(brief.nobs) // len(origins), 1), brief.status == Status.INVALID
    summary = Summary(products, origins[:-1], brief.sizes.T, origins[-1], brief.nobs, invalid, brief.log_weight)
    geometry, estimate = solve_if_full(layout, stored(summary), Method(), least)
    return Solution(geometry._replace(nobs=None), estimate._replace(coef=None, status=None, doubt=None))
