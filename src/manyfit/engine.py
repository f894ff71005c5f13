"""The one loop that runs a method's stages over a source of rows, on that source's back end.

inputs → basis → moments → first stage → Fit
                    └─ only the fits in doubt: later stages ─┘
"""

from collections.abc import Iterator
from functools import partial

import jax
import numpy as np

from manyfit import tuning
from manyfit.arithmetic.ops import Ops
from manyfit.bases.design import Design
from manyfit.derivative import linearised
from manyfit.inputs.keys import Groups
from manyfit.layouts import segments
from manyfit.layouts.choice import dense_source
from manyfit.layouts.grouped import Grouped
from manyfit.layouts.members import Members
from manyfit.layouts.ragged import in_padded_batches
from manyfit.layouts.source import Source
from manyfit.moments.rows import Rows
from manyfit.runtime.backend import Backend, Task
from manyfit.runtime.operands import rows_in
from manyfit.solvers.solution import Estimate, Solution
from manyfit.solvers.stage import ExactStage, LaterStage, Method, Penalty, RefactoringStage, RowStage
from manyfit.types import Index, PyTree


def solve(source: Source, method: Method) -> Solution:
    return settle(source, method, source.first_answers(method))


def settle(source: Source, method: Method, solution: Solution) -> Solution:
    """Run each later stage on the fits that it applies to. The stages on exact moments come first in a method."""
    is_on_rows = False  # Whether a stage has gone back to the rows yet.
    for stage in method.later:
        if source.backend.is_eager and method.is_done_without_doubts and not np.count_nonzero(solution.estimate.doubt):
            break
        if isinstance(stage, ExactStage):
            solution = _on_exact_moments(source, stage, solution)
        else:
            solution = solution if is_on_rows else source.before_rows(method, solution)
            solution, is_on_rows = _on_rows(source, stage, solution), True
    return solution


def solve_dense(backend: Backend, design: Design, method: Method, rows: Rows, penalty: Penalty, fits: int) -> Solution:
    """Fits of equal length, on any back end. Under `grad`, the solution is differentiated and not the stages."""
    return backend.call(_solve_dense, _tangent, design, method, rows, penalty, fits=fits)


def solve_groups(
    backend: Backend, design: Design, method: Method, rows: Rows, penalty: Penalty, groups: Groups
) -> Solution:
    if backend.is_eager:
        return solve(Grouped(backend, design, rows, penalty, len(groups), groups), method)
    members = Members.of_groups(groups, np.arange(len(groups)))
    return in_padded_batches(backend, rows, penalty, members, partial(solve_dense, backend, design, method))


def _solve_dense(backend: Backend, design: Design, method: Method, rows: Rows, penalty: Penalty, fits: int) -> Solution:
    return solve(dense_source(backend, design, rows, penalty, fits), method)


def _tangent(solution: Solution, arguments: PyTree, tangents: PyTree) -> Solution:
    (design, method, rows, penalty), (of_design, _, of_rows, of_penalty) = arguments, tangents
    if reason := next(filter(None, (stage.no_derivative for stage in method.stages)), None):
        message = f"{reason} cannot be differentiated; a least-squares minimum, with or without ridge=, can"
        raise NotImplementedError(message)
    near = partial(linearised, solution=solution, minimum_norm=method.minimum_norm)
    return jax.jvp(near, (design, rows, penalty.ridge), (of_design, of_rows, of_penalty.ridge))[1]


def _on_exact_moments(source: Source, stage: ExactStage, solution: Solution) -> Solution:
    if (is_preferred := source.prefers_exact_moments(solution)) is None:
        return solution

    def update(chosen: Index, before: Solution) -> Iterator[tuple[Index, Solution]]:
        about = source.backend.taken((before.factorization.origin, before.estimate.y_shift), chosen)
        for part, moments in source.exact_moments(chosen, *about):
            penalty = source.penalty_of(part)
            yield part, segments.solve_exactly(source.backend, source.design.spec, moments, stage, penalty)

    return source.backend.update_where(stage.applies(solution) & is_preferred, update, solution, None)


def _on_rows(source: Source, stage: LaterStage, solution: Solution) -> Solution:
    backend, factorization, refactors = source.backend, solution.factorization, isinstance(stage, RefactoringStage)
    # A design that all fits share is already factored well enough for all, so then only estimates are updated.
    is_whole = refactors and len(factorization.rank) == source.fits

    def update(chosen: Index, so_far: PyTree) -> Iterator[tuple[Index, PyTree]]:
        for part, rows in source.rows_of(chosen, without_gaps=refactors):
            before = backend.taken(so_far if is_whole else Solution(factorization, so_far), part)
            new = _run(source, stage, rows, before, len(part))
            yield part, new if is_whole else new.estimate

    fit_bytes = source.bytes_of(rows_in(source.rows.y)) if stage.is_for_doubts or refactors else None
    so_far = solution if is_whole else solution.estimate
    updated = backend.update_where(stage.applies(solution), update, so_far, fit_bytes)
    return updated if is_whole else Solution(factorization, updated)


def _run(source: Source, stage: LaterStage, rows: Rows, before: Solution, fits: int) -> Solution:
    backend, design, spec = source.backend, source.design, source.design.spec
    fit_bytes = spec.dtype.itemsize * (spec.size + 1) * (rows_in(rows.y) + 2 * spec.size)
    if isinstance(stage, RefactoringStage):
        # Every layout and method hands the kernel the same kind of arguments, so that they share a program.
        arguments = (design, *backend.for_each_fit((rows, before.with_notes_of(None)), fits, share=False))
        task = Task(stage.kernel, arguments, fit_bytes // 2, slowness=tuning.SLOW, title=stage.title)
        return stage.adopt(backend.map([task], fits).with_notes_of(before), before)
    assert isinstance(stage, RowStage)
    ops = backend.ops(stage.may_reorder(spec) and not (design.transforms or spec.has_wide_input))
    arguments = (design, rows, backend.for_each_fit(before, fits), ops, stage)
    slowness = tuning.SLOW if stage.iterates else 1
    task = Task(_call_stage, arguments, fit_bytes, True, ops.reorders, slowness=slowness, title=stage.title)
    return Solution(before.factorization, backend.map([task], fits))


def _call_stage(design: Design, rows: Rows, before: Solution, ops: Ops, stage: RowStage) -> Estimate:
    return stage(design, rows, before, ops)
