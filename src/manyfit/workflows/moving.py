"""Solving moving windows: all at once, or their coefficients now and the rest of their solutions when it is read.

A window has so few rows of its own that writing its solution to fresh memory costs more than finding it.
A copy of the rows is several times smaller, and serves to find it again.
"""

from collections.abc import Sequence
from functools import partial
from math import prod
from typing import NamedTuple

import jax
import numpy as np

from manyfit import engine, tuning
from manyfit.bases.design import Design
from manyfit.bases.term import Term
from manyfit.calls import Call
from manyfit.layouts.dense import Dense
from manyfit.layouts.windows.bounds import Windows
from manyfit.layouts.windows.tiling import Windowed, solve_tiles, windowed
from manyfit.moments.rows import Rows
from manyfit.results.deferred import Deferred
from manyfit.runtime.operands import copied
from manyfit.runtime.subsets import patched, picked
from manyfit.solvers.solution import Solution
from manyfit.solvers.stage import FirstStage, Method
from manyfit.status import Status
from manyfit.types import AnyArray, Index, PyTree

Patch = tuple[Index, Solution]  # Some results, and what takes their place.


class Brief(NamedTuple):
    coef: AnyArray
    status: AnyArray


def solve(call: Call, design: Design, rows: Rows, windows: Windows, least_rows: int) -> Solution | Deferred:
    """`rows` has each row as a fit, in the user's order. The result is shaped like the call's batch."""
    backend, method, penalty = call.backend.eager(), call.method, call.penalty
    inputs = sum(operand.core[0] for operand in jax.tree.leaves(rows))
    is_narrow = design.spec.size <= tuning.DEFERRED_COLUMNS and inputs <= tuning.DEFERRED_INPUTS
    is_plain = method.exact_stage and method.is_done_without_doubts and penalty.ridge is None
    # A term would be evaluated again, with whatever the user's arrays that it captures hold by then.
    # JAX arrays would take the precision, and any trace, of whoever first read them.
    may_wait = not (backend.gives_jax or any(isinstance(transform, Term) for transform in design.transforms))
    waits = is_narrow and is_plain and may_wait and windows.edges[-1] >= tuning.DEFERRED_WINDOWS
    if waits or windows.order is not None:
        rows = copied(rows, prod(call.batch), windows.order)
    source = windowed(Dense(backend, design, rows, penalty, 0), windows, least_rows, call.batch)
    return _in_brief(source, method) if waits else source.results.shaped(engine.solve(source, method))


def _in_brief(source: Windowed, method: Method) -> Solution | Deferred:
    brief: Brief = source.map(_brief_of_tiles, method.first, share=1 / 2)
    source.results.blank_spare(brief)

    # Windows that go back to their rows are costly, so all of their solutions is kept.
    patches: list[Patch] = []
    if len(alone := source.without_origin(brief.status)):
        patches.append((alone, engine.solve(source.only(alone), method)))
        brief.status[alone] = Status.OK
    if len(doubtful := np.flatnonzero(brief.status == int(Status.INACCURATE))):
        origin, y_shift = picked(source.cores[:2], source.results.tile_of(doubtful))
        patches.append((doubtful, engine.settle(source.only(doubtful), method, Solution.in_doubt(origin, y_shift))))
    for chosen, solution in patches:
        brief.coef[chosen], brief.status[chosen] = solution.coef, solution.status

    finish = partial(_finish, source, method.first, brief, patches)
    if len(alone) + len(doubtful) > source.fits // tuning.DEFERRED_SHARE:
        return finish()
    coef, status = source.results.shaped(brief)
    return Deferred(coef, status, finish)


def _finish(source: Windowed, stage: FirstStage, brief: Brief, patches: Sequence[Patch]) -> Solution:
    factorization, estimate = source.map(_rest_of_tiles, stage)
    solution = Solution(factorization, estimate._replace(**brief._asdict(), doubt=np.zeros(source.fits, np.int32)))
    source.results.blank_spare(solution)
    for chosen, part in patches:
        solution = patched(solution, chosen, part, source.fits)
    return source.results.shaped(solution)


def _brief_of_tiles(*arguments: PyTree) -> Brief:
    solution = solve_tiles(*arguments)
    return Brief(solution.coef, solution.status)


def _rest_of_tiles(*arguments: PyTree) -> Solution:
    """With no use for a status, the compiler leaves the estimate of the errors out."""
    factorization, estimate = solve_tiles(*arguments)
    return Solution(factorization, estimate._replace(coef=None, status=None, doubt=None))
