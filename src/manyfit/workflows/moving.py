"""Solving moving windows: all at once, or their coefficients now and the rest of their solutions when it is read.

A window has so few rows of its own that writing its solution to fresh memory costs more than finding it.
A copy of the rows is several times smaller, and serves to find it again.
"""

from collections.abc import Sequence
from functools import partial
from math import prod
from typing import Any, NamedTuple

import jax
import numpy as np

from manyfit.arithmetic.stacked import barrier
from manyfit.bases.design import Design
from manyfit.bases.term import Term
from manyfit.layouts import reviews
from manyfit.layouts.windows.bounds import Windows
from manyfit.layouts.windows.tiling import Least, Tiling, solve_if_full
from manyfit.methods import Method
from manyfit.moments import sliding
from manyfit.moments.rows import Rows
from manyfit.results.deferred import Deferred
from manyfit.runtime.chunked import Chunked
from manyfit.runtime.operands import copied
from manyfit.solvers.solution import Solution
from manyfit.status import Status

MANY = 2**18  # Fewer windows take too little time to be worth compiling a second program.
WIDEST = 3  # Working columns. With more, solving twice costs more than writing less saves.
MOST_INPUTS = 5  # Values in a row, which may have some that the model does not use.

Patch = tuple[np.ndarray, Solution]  # Some results, and what takes their place.


class Brief(NamedTuple):
    coef: Any
    status: Any


def solve(
    host: Chunked, design: Design, rows: Rows, windows: Windows, method: Method, least: int, shape: tuple[int, ...]
) -> Solution | Deferred:
    """See `Tiling`; but these `rows` are in the user's order. The result has their shape."""
    inputs = sum(operand.form.core[0] for operand in jax.tree.leaves(rows))
    is_worth_it = design.spec.size <= WIDEST and inputs <= MOST_INPUTS and windows.edges[-1] >= MANY
    # A term would be evaluated again, with whatever the user's arrays that it captures hold by then.
    has_term = any(isinstance(transform, Term) for transform in design.transforms)
    # JAX arrays would take the precision, and any trace, of whoever first read them.
    waits = is_worth_it and method.is_default and not (host.gives_jax or has_term)
    if waits or windows.order is not None:
        rows = copied(rows, prod(shape), windows.order)
    tiling = Tiling(host, design, rows, windows, method, least, shape)
    return _in_brief(tiling) if waits else _at_once(tiling)


def _at_once(tiling: Tiling) -> Solution:
    solution = tiling.run(_solve_tiles)
    tiling.results.blank_spare(solution)
    if len(without_origin := tiling.without_origin(solution.status)):
        solution = reviews.patched(solution, without_origin, tiling.solve_alone(without_origin), len(solution.status))
    return tiling.results.shaped(tiling.doubts().settle(solution))


def _in_brief(tiling: Tiling) -> Solution | Deferred:
    brief: Brief = tiling.run(_brief_of_tiles, share=1 / 2)
    tiling.results.blank_spare(brief)

    # Windows that go back to their rows are costly, so all of their solutions is kept.
    patches: list[Patch] = []
    if len(without_origin := tiling.without_origin(brief.status)):
        patches.append((without_origin, tiling.doubts(without_origin).settle(tiling.solve_alone(without_origin))))
        brief.status[without_origin] = Status.OK
    if len(doubtful := np.flatnonzero(brief.status == int(Status.INACCURATE))):
        about = tiling.origins[tiling.results.tile_of(doubtful)]
        patches.append((doubtful, tiling.doubts(doubtful).solve(about[:, :-1], about[:, -1])))
    for chosen, solution in patches:
        brief.coef[chosen], brief.status[chosen] = solution.coef, solution.status

    finish = partial(_finish, tiling, brief, patches)
    if len(without_origin) + len(doubtful) > len(brief.status) // 3:  # Waiting would save no memory.
        return finish()
    coef, status = tiling.results.shaped(brief)
    return Deferred(coef, status, finish)


def _finish(tiling: Tiling, brief: Brief, patches: Sequence[Patch]) -> Solution:
    (factorization, estimate), fits = tiling.run(_rest_of_tiles), len(brief.status)
    solution = Solution(factorization, estimate._replace(**brief._asdict(), doubt=np.zeros(fits, np.int32)))
    tiling.results.blank_spare(solution)
    for chosen, part in patches:
        solution = reviews.patched(solution, chosen, part, fits)
    return tiling.results.shaped(solution)


def _solve_tiles(design: Design, least: Least, tile: sliding.Tile, method: Method) -> Solution:
    return solve_if_full(design.spec, barrier(sliding.summarise_tiles(design, tile)), method, least)


def _brief_of_tiles(design: Design, least: Least, tile: sliding.Tile, method: Method) -> Brief:
    solution = _solve_tiles(design, least, tile, method)
    return Brief(solution.coef, solution.status)


def _rest_of_tiles(design: Design, least: Least, tile: sliding.Tile, method: Method) -> Solution:
    """With no use for a status, the compiler leaves the estimate of the errors out."""
    factorization, estimate = _solve_tiles(design, least, tile, method)
    return Solution(factorization, estimate._replace(coef=None, status=None, doubt=None))
