"""Solving the groups of a long table in any order, by adding each row to its group's sums."""

import operator
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property, reduce
from itertools import pairwise

import numpy as np

from manyfit import tuning
from manyfit.arithmetic.sums import RUN
from manyfit.inputs.keys import Groups
from manyfit.layouts import segments
from manyfit.layouts.members import Members
from manyfit.layouts.ragged import Ragged
from manyfit.moments import scattered
from manyfit.moments.moments import Moments
from manyfit.runtime import threads
from manyfit.runtime.backend import Task
from manyfit.runtime.buffers import aligned_zeros
from manyfit.runtime.chunked import Keep
from manyfit.runtime.cutting import power_of_two
from manyfit.runtime.operands import Operand
from manyfit.solvers.solution import Solution
from manyfit.solvers.stage import ExactStage, Method
from manyfit.types import AnyArray, Index, Kernel, PyTree

LANE = 40  # A group of more than a `RUN` is spread at random over lines that get about this many, and so seldom a run.
MOST_SPAN_ROWS = 2**24  # Rows are counted in floats, and float32 counts no further.


@dataclass(frozen=True)
class Grouped(Ragged):
    """Two passes add each row to its group's line of a table: one for the means, and one for the cross-products."""

    groups: Groups

    def members_of(self, chosen: Index) -> Members:
        return Members.of_groups(self.groups, chosen)

    def first_answers(self, method: Method) -> Solution:
        with np.errstate(all="ignore"):
            nobs, invalid, means, spares = self._first_pass()
            if method.exact_stage and ((nobs > 0) & (nobs < self.design.spec.reported)).any():
                self._start_compiling(method.exact_stage)
            products, log_weight, sizes = self._second_pass(means, spares)
        products[:, 0] = nobs if log_weight is None else products[:, 0]
        moments = Moments(means[: self.fits, 1:], means[: self.fits, 0], products, sizes, nobs, invalid, log_weight)
        return self.solve_moments(method.first, moments, self.penalty)

    def _first_pass(self) -> tuple[np.ndarray, np.ndarray, np.ndarray, tuple[np.ndarray, ...]]:
        """The counts; the means of y and then of the atoms, for each line of a table; and each span's spare lines."""
        count, atoms, predictors = self.fits, self.design.spec.atoms, self.rows.predictors

        def kept(_: int, table: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
            return table[:count].T.copy(), _spare_rows(table[:count, 0], len(table))

        found = self._sum(scattered.value_entries, [()] * len(self._spans), count, kept, "Finding origins")
        tables, spares = zip(*found, strict=True)
        nobs = reduce(operator.add, (table[0].astype(np.int32) for table in tables))
        invalid = reduce(operator.add, (np.isnan(table[1]).astype(np.int32) for table in tables))
        totals = reduce(operator.iadd, tables)
        means = aligned_zeros((len(spares[0]), len(atoms) + 1), self.backend.dtype)
        weight = totals[0 if self.rows.weights is None else 2 + len(atoms)]
        inputs = [predictors[min(a.source, len(predictors) - 1)] if a.transform is None else None for a in atoms]
        for k, encoded in enumerate([self.rows.y, *inputs]):
            mean = np.nan_to_num(totals[1 + k] / weight, False, 0, 0, 0)
            means[:count, k] = mean if encoded is None else encoded.representable(mean)
        return nobs, invalid, means, spares

    def _second_pass(self, means: np.ndarray, spares: Sequence[Index]) -> tuple[np.ndarray, AnyArray, np.ndarray]:
        """The products, any sum of the logarithms of the weights, and the sizes, as `Moments` has them."""
        (places, end), count, is_weighted = self._products, self.fits, self.rows.weights is not None
        wanted = np.r_[places, end : end + is_weighted + sum(step.width for step in self.design.steps)]

        def kept(span: int, table: np.ndarray) -> np.ndarray:
            sums, spare = table[:count].take(wanted, 1), spares[span]
            if len(large := np.flatnonzero(spare[:, 1])):  # NumPy adds each of these runs pairwise.
                sums[large] += np.add.reduceat(table[: spare[large[-1]].sum()], spare[large, 0])[:, wanted]
            return sums

        needed = count + max(int(spare[:, 1].sum()) for spare in spares)
        sums = self._sum(scattered.product_entries, [(means, spare) for spare in spares], needed, kept, "Fitting")
        products, logs, sizes = np.split(reduce(operator.iadd, sums), [len(places), len(places) + is_weighted], 1)
        return products, logs[:, 0] if is_weighted else None, sizes

    def _sum(self, kernel: Kernel, of_spans: list[PyTree], needed: int, kept: Keep, title: str) -> list[PyTree]:
        """One pass, with further arguments for each span, into tables of at least `needed` lines."""
        itemsize, width = self.backend.dtype.itemsize, self._products[1]
        common = self.design, self.rows, Operand(self.groups.codes, self.groups.codes.shape, 0, f"i{itemsize}")
        tasks = [Task(kernel, (*common, *more), itemsize * width, title=title) for more in of_spans]
        lines = power_of_two(2 * max(needed, tuning.SMALLEST_TABLE // width) + 1)
        return self.backend.eager().segment_sum(tasks, self._spans, lines, kept)

    def _start_compiling(self, stage: ExactStage) -> None:
        """Some groups are too small, and will be in doubt. Solving no fits starts compiling the programs for them."""
        none, spec = np.arange(0), self.design.spec
        about = np.zeros((0, len(spec.atoms)), spec.dtype), np.zeros(0, spec.dtype)
        moments = segments.accumulate_exactly(self.backend, self.design, self.rows, Members(none, none, none), about)
        segments.solve_exactly(self.backend, spec, moments, stage, self.penalty)

    @cached_property
    def _products(self) -> tuple[np.ndarray, int]:
        return scattered.places_of_products(len(self.design.spec.summed) + 2, self.rows.weights is not None)

    @cached_property
    def _spans(self) -> list[slice]:
        """Stretches of rows that each get a table: enough to use the cores, and few enough to pay for the tables."""
        length = len(self.groups.codes)
        least = min(max(tuning.SPAN_ROWS, tuning.SPAN_ROWS_PER_GROUP * self.fits), MOST_SPAN_ROWS)
        pieces = -(-length // max(tuning.LONG_SPAN_ROWS, least) // threads.cores()) * threads.cores()
        pieces = max(1, min(pieces, length // least), -(-length // MOST_SPAN_ROWS))
        return [slice(*edges) for edges in pairwise(length * k // pieces for k in range(pieces + 1))]


def _spare_rows(sizes: np.ndarray, length: int) -> np.ndarray:
    """For each group, its first spare row in the table and their number."""
    spare = aligned_zeros((length, 2), np.dtype(np.int32))
    (large,) = np.nonzero(sizes > RUN)
    spare[large, 1] = counts = (sizes[large] // LANE).astype(np.int32)
    spare[large, 0] = len(sizes) + counts.cumsum() - counts
    return spare
