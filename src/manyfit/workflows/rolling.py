"""A fit for each trailing window."""

from dataclasses import replace
from functools import partial
from math import prod
from typing import NamedTuple, cast

import jax
import numpy as np

from manyfit import engine, tuning
from manyfit.bases.basis import Basis, whole_number
from manyfit.bases.design import Design, names_in
from manyfit.bases.term import Term
from manyfit.calls import Call
from manyfit.covariance.sandwich import Covariance
from manyfit.inputs import arguments
from manyfit.inputs.floats import floats_of
from manyfit.inputs.predictors import Predictors
from manyfit.layouts.dense import Dense
from manyfit.layouts.windows.bounds import Windows
from manyfit.layouts.windows.tiling import Windowed, solve_tiles, windowed
from manyfit.learning import fixed_plan
from manyfit.moments.rows import Rows
from manyfit.results.deferred import Deferred
from manyfit.results.fit import Fit
from manyfit.results.internals import move_axis
from manyfit.runtime import progress
from manyfit.runtime.operands import copied
from manyfit.runtime.subsets import patched, picked
from manyfit.solvers.solution import Solution
from manyfit.solvers.stage import FirstStage, Method
from manyfit.status import Status, warn_of_failures
from manyfit.types import AnyArray, Index, PyTree, UserData


def rolling(
    x: UserData,
    y: UserData,
    basis: Basis | None = None,
    *,
    window: object = None,
    halflife: object = None,
    min_rows: int | None = None,
    times: UserData = None,
    order: UserData = None,
    **options: UserData,
) -> Fit:
    """For each row, the fit of the window that ends with it. The batch is laid out as the rows of `y` are.

    window: a count of rows; or with `times` a duration such as "90D", covering (t - window, t].
        None takes all rows so far.
    halflife: the rows, or with `times` the duration, in which a row's weight halves.
    min_rows: a window with fewer usable rows is EMPTY. By default a count `window`, or else the number of columns.
    times: one for each row, in any order.
    order: instead of `times`, what to sort the rows by. `window` and `halflife` then count rows.
    The options are those of `fit`. With `by`, each group has its own windows.
    """
    if times is not None and order is not None:
        raise ValueError("give times= for windows of a duration, or order= for windows of a count of rows; not both")
    x, y, options, axes, *_ = arguments.matched(x, y, options | {"times": times, "order": order}, names_in(basis))
    times, order = options.pop("times"), options.pop("order")
    call = Call.of(x, y, fixed_plan(basis, Predictors(x).names, "rolling"), options, per_row=True)
    call.backend.eager("rolling")  # Raises under a trace.
    if halflife is not None and any(isinstance(stage, Covariance) for stage in call.method.later):
        raise ValueError("cov= cannot be combined with halflife=: such a fit has no standard errors")
    windows = Windows.of(call.aligned.batch, call.aligned.rows, call.groups, window, halflife, times, order)
    if windows.decay and call.aligned.weights:
        weights = np.asarray(floats_of(call.aligned.weights))
        heaviest = float(weights.max(initial=0, where=weights < np.inf))
        windows = replace(windows, decay=windows.decay._replace(heaviest=heaviest))
    count = cast(int | None, window) if times is None else None
    least = (count or len(call.model.names)) if min_rows is None else min_rows
    least = whole_number(least, "min_rows", 0, count or 2**31 - 1)

    design = call.design(rows := call.rows_as_fits())
    with progress.shown(options.get("progress", False)):
        solution = _solve(call, design, rows, windows, min(least, 2**31 - 1))
    _warn_but_for_the_start(solution.status, windows, least)
    model = replace(call.model, is_decayed=halflife is not None, axes=axes)
    result = replace(call, model=model).result(design, solution, shaped=True)
    return result if call.aligned.axis is None else move_axis(result, len(call.batch) - 1, call.aligned.axis)


def _warn_but_for_the_start(status: np.ndarray, windows: Windows, least: int) -> None:
    status, early = status.astype(np.int8, "C").ravel(), windows.early(least - 1)
    status[early[status[early] == int(Status.EMPTY)]] = Status.OK
    warn_of_failures(status)


class _Brief(NamedTuple):
    coef: AnyArray
    status: AnyArray


def _solve(call: Call, design: Design, rows: Rows, windows: Windows, least_rows: int) -> Solution | Deferred:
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
    """The coefficients and statuses now, and the rest of the solutions when it is read.

    A window has so few rows of its own that writing its solution to fresh memory costs more than finding it.
    A copy of the rows is several times smaller, and serves to find it again.
    """
    brief: _Brief = source.map(_brief_of_tiles, method.first, share=1 / 2)
    source.results.blank_spare(brief)

    # Windows that go back to their rows are costly, so all of their solutions is kept.
    patches: list[tuple[Index, Solution]] = []  # Some results, and what takes their place.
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


def _finish(source: Windowed, stage: FirstStage, brief: _Brief, patches: list[tuple[Index, Solution]]) -> Solution:
    factorization, estimate = source.map(_rest_of_tiles, stage)
    solution = Solution(factorization, estimate._replace(**brief._asdict(), doubt=np.zeros(source.fits, np.int32)))
    source.results.blank_spare(solution)
    for chosen, part in patches:
        solution = patched(solution, chosen, part, source.fits)
    return source.results.shaped(solution)


def _brief_of_tiles(*arguments: PyTree) -> _Brief:
    solution = solve_tiles(*arguments)
    return _Brief(solution.coef, solution.status)


def _rest_of_tiles(*arguments: PyTree) -> Solution:
    """With no use for a status, the compiler leaves the estimate of the errors out."""
    factorization, estimate = solve_tiles(*arguments)
    return Solution(factorization, estimate._replace(coef=None, status=None, doubt=None))
