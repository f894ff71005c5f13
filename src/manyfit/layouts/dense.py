"""Fits that each have the same number of rows, as (fits, rows, k)."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, replace

import jax

from manyfit.arithmetic.ops import Ops
from manyfit.bases.design import Design
from manyfit.layouts.source import Source
from manyfit.layouts.thinning import thinned
from manyfit.moments.accumulate import accumulate, accumulate_in_one_pass
from manyfit.moments.moments import Moments
from manyfit.moments.rows import Rows, transform_shared
from manyfit.runtime.backend import Task
from manyfit.runtime.operands import Operand, rows_in
from manyfit.solvers.solution import Doubt, Solution
from manyfit.solvers.stage import FirstStage, Method
from manyfit.types import Index


@dataclass(frozen=True)
class Dense(Source):
    """Each fit by its own moments, in a pass that suits any rows and any back end."""

    shares_x: bool = False  # Then transforms are applied once, beforehand.

    def first_answers(self, method: Method) -> Solution:
        return self.solve_by(accumulate, method.first)

    def rows_of(self, chosen: Index, *, without_gaps: bool = False) -> Iterable[tuple[Index, Rows]]:
        rows = self.backend.selected(self.rows, chosen, self.fits)
        return (
            ((chosen[part], kept) for part, kept in thinned(rows, len(chosen)))
            if without_gaps and self.backend.is_eager
            else [(chosen, rows)]
        )

    def solve_by(self, reduction: Callable[[Design, Rows, Ops], Moments], stage: FirstStage) -> Solution:
        design, rows, length = self.design, self.rows, rows_in(self.rows.y)
        if design.transforms and self.shares_x:
            rows = replace(rows, outputs=self.backend.eager("this").once(transform_shared, design, rows.predictors))
            design = replace(design, transforms=(), steps=())
        ops, fit_bytes = self.ops_for(rows), self.bytes_of(length)
        own = [leaf.form.fit_bytes for leaf in jax.tree.leaves(rows) if isinstance(leaf, Operand)]
        if own and design.spec.size < ops.narrow:  # Narrow columns are never stored, so only a fit's own input counts.
            fit_bytes = max(sum(own), 8 * length)
        summing = Task(reduction, (design, rows, ops), fit_bytes, fits_last=True, reorders=ops.reorders)
        return self.backend.map([summing, self.solving(stage, self.penalty)], self.fits)


class OnePass(Dense):
    """The same in one pass, which suits most fits. Those that it leaves in grave doubt take the general one."""

    def first_answers(self, method: Method) -> Solution:
        return self.retried(method, self.solve_by(accumulate_in_one_pass, method.first))

    def retried(self, method: Method, solution: Solution) -> Solution:
        def again(chosen: Index, _: Solution) -> Iterator[tuple[Index, Solution]]:
            rows = self.backend.selected(self.rows, chosen, self.fits)
            part = Dense(self.backend, self.design, rows, self.penalty_of(chosen), len(chosen), self.shares_x)
            yield chosen, part.first_answers(method)

        return self.backend.update_where(solution.estimate.doubt >= Doubt.DIGITS, again, solution, None)
