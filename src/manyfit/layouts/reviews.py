"""Running a `Review` on the fits that it applies to, and putting its answers in their place."""

from collections.abc import Callable, Iterable
from typing import Any

import jax
import numpy as np

from manyfit.arithmetic.sums import Ops
from manyfit.bases.design import Design
from manyfit.methods import Method, Review
from manyfit.moments.rows import Rows
from manyfit.runtime.backend import Task
from manyfit.runtime.chunked import Chunked
from manyfit.runtime.operands import Operand, for_each_fit, rows_in
from manyfit.solvers.refinement import adds_exactly
from manyfit.solvers.solution import Solution, with_blanks

# Splits the listed fits into parts whose rows have one length, and gives each part's fits and rows.
# It is told whether they are for a careful review.
RowsOf = Callable[[np.ndarray, bool], Iterable[tuple[np.ndarray, Rows]]]


def apply_all(
    host: Chunked, design: Design, rows_of: RowsOf, solution: Solution, method: Method, rows: int
) -> Solution:
    """`rows` is about how many each fit has."""
    if method.is_done_with(solution):
        return solution
    for review in method.reviews(len(solution.estimate.status), rows, design.spec):
        solution = _apply(host, design, rows_of, solution, review)
    return solution


def _apply(host: Chunked, design: Design, rows_of: RowsOf, solution: Solution, review: Review) -> Solution:
    fits = len(solution.estimate.status)
    (chosen,) = np.nonzero(review.applies(solution))
    for part, rows in rows_of(chosen, review.is_careful) if len(chosen) else ():
        before = taken(solution._replace(estimate=solution.estimate._replace(sandwich=None)), part)
        if review.adopt:
            careful = _careful(host, design, rows, before, review, len(part))
            solution = adopted(solution, part, review.adopt(careful.with_notes_of(before), before))
        else:
            task = _task(host, design, rows, for_each_fit(before, len(part)), review)
            solution = solution._replace(estimate=patched(solution.estimate, part, host.run([task], len(part)), fits))
    return solution


def adopted(solution: Solution, chosen: np.ndarray, careful: Solution) -> Solution:
    fits = len(solution.estimate.status)
    if len(solution.factorization.rank) < fits:  # A shared design is already factored well enough for all.
        return solution._replace(estimate=patched(solution.estimate, chosen, careful.estimate, fits))
    return patched(solution, chosen, careful, fits)


def taken(arrays: Any, chosen: np.ndarray) -> Any:
    """The listed fits, in rising order, of arrays that have their fits first. A shared one stays so."""
    return jax.tree.map(lambda array: array if len(array) in (1, len(chosen)) else array[chosen], arrays)


def picked(arrays: Any, index: np.ndarray) -> Any:
    return jax.tree.map(lambda array: array[index], arrays)


def patched(whole: Any, chosen: np.ndarray, part: Any, fits: int) -> Any:
    """`whole`, which this may write to, with `part` in the place of the `chosen` fits."""

    def patch(array: np.ndarray, new: np.ndarray) -> np.ndarray:
        if len(chosen) == fits:
            return new
        if len(array) < fits:
            array = np.repeat(array, fits, axis=0)
        array[chosen] = new
        return array

    return jax.tree.map(patch, with_blanks(whole, part, fits), part)


def _careful(host: Chunked, design: Design, rows: Rows, before: Solution, review: Review, fits: int) -> Solution:
    """It is slow to compile, so every layout and method hands it the same kind of arguments."""
    rows, known = for_each_fit((rows, before.with_notes_of(None)), fits, share=False)
    task = _task(host, design, rows, known, review)
    # Its many small steps run best on large blocks.
    return host.run([task._replace(fit_bytes=task.fit_bytes // 2, slowness=8)], fits)


def _task(host: Chunked, design: Design, rows: Rows, known: Any, review: Review) -> Task:
    spec, is_careful = design.spec, review.is_careful
    ops = host.ops(
        may_reorder=not (
            is_careful or review.iterates or design.transforms or spec.has_wide_input or adds_exactly(spec)
        )
    )
    return Task(
        review.kernel,
        (design, rows, known, ops, *review.more),
        host.dtype.itemsize * (spec.size + 1) * (rows_in(rows.y) + 2 * spec.size),
        fits_last=not is_careful,
        reorders=ops is Ops.LANES,
        slowness=8 if review.iterates else 1,
    )


def selected(inputs: Any, chosen: np.ndarray, fits: int) -> Any:
    """The listed fits of each operand among `inputs`."""
    if len(chosen) == fits:
        return inputs
    return jax.tree.map(lambda leaf: leaf.selected(chosen) if isinstance(leaf, Operand) else leaf, inputs)
