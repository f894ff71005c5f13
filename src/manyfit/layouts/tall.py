"""Fits with so many rows that each is cut into segments, which are spread over the cores and then merged."""

from collections.abc import Iterable
from dataclasses import replace
from functools import partial

import jax
import numpy as np

from manyfit import tuning
from manyfit.arithmetic.ops import VECTORISED
from manyfit.layouts import ranges, segments
from manyfit.layouts.dense import Dense
from manyfit.layouts.members import Members
from manyfit.moments.accumulate import accumulate
from manyfit.moments.moments import Moments
from manyfit.runtime.backend import Task
from manyfit.runtime.operands import Operand, rows_in
from manyfit.runtime.subsets import joined
from manyfit.solvers.solution import Doubt, Solution
from manyfit.solvers.stage import Method
from manyfit.types import AnyArray, Index


class Tall(Dense):
    """All inputs must be operands."""

    def first_answers(self, method: Method) -> Solution:
        parts = joined(part for fit in range(self.fits) for part in self._segments_of(fit))
        whole = ranges.totals(self.backend, partial(segments.merging, self.design.spec), parts, self.fits)
        return self.solve_moments(method.first, whole, self.penalty)

    def prefers_exact_moments(self, solution: Solution) -> AnyArray:
        """A second pass is quicker than exact sums, but holds all of a fit's rows at once."""
        may_be_held = self.bytes_of(rows_in(self.rows.y)) < tuning.HELD_BYTES
        return solution.estimate.doubt > (Doubt.COEFFICIENTS if may_be_held else Doubt.NONE)

    def exact_moments(self, chosen: Index, origin: AnyArray, y_shift: AnyArray) -> Iterable[tuple[Index, Moments]]:
        rows, members = jax.tree.map(Operand.rows_as_fits, self.rows), Members.in_turn(self.fits, rows_in(self.rows.y))
        yield chosen, segments.accumulate_exactly(self.backend, self.design, rows, members[chosen], (origin, y_shift))

    def _segments_of(self, fit: int) -> list[Moments]:
        length, ops = rows_in(self.rows.y), self.ops_for(self.rows)
        size = min(max(1, tuning.TALL_SEGMENT_BYTES // self.bytes_of(VECTORISED.run)) * VECTORISED.run, length)
        whole, rest = divmod(length, size)

        def moments_of(start: int, count: int, skip: int) -> Moments:
            rows = jax.tree.map(lambda operand: operand.segments(fit, start, count, size), self.rows)
            arguments = (self.design, replace(rows, skip=np.array([skip], np.int32)), ops)
            return self.backend.map([Task(accumulate, arguments, self.bytes_of(size), True, ops.reorders)], count)

        # The last segment reaches back over rows that are already counted, and skips them.
        return [moments_of(0, whole, 0), *([moments_of(length - size, 1, size - rest)] if rest else [])]
