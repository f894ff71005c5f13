"""Solving the groups of a long table in any order, by adding each row to its group's sums."""

import operator
from functools import partial, reduce
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np

from manyfit.bases.design import Design
from manyfit.inputs.keys import Groups
from manyfit.layouts import dense, ragged
from manyfit.layouts.members import Members
from manyfit.methods import Method
from manyfit.moments import scattered
from manyfit.moments.rows import Rows
from manyfit.moments.summary import Moments
from manyfit.runtime import cutting, threads
from manyfit.runtime.backend import Task
from manyfit.runtime.buffers import aligned_zeros
from manyfit.runtime.chunked import Chunked
from manyfit.runtime.operands import Operand
from manyfit.solvers.solution import Solution

RUN = 64  # The error estimates allow this many terms in sequence. A larger group is spread over spare rows, ...
LANE = 40  # ... at random, so that each gets about this many.
SMALLEST_TABLE = 2**16  # In values. Tables grow by powers of two from here, and each size compiles a program.


def solve(host: Chunked, design: Design, rows: Rows, groups: Groups, method: Method) -> Solution:
    """`rows` has each row as a fit."""
    doubts = ragged.Doubts(host, design, rows, partial(Members.of_groups, groups), method)
    with np.errstate(all="ignore"):
        table = _Table(host, design, rows, groups)
        census = table.census()
        if ((census.nobs > 0) & (census.nobs < design.spec.reported)).any():
            doubts.prepare()
        summaries = table.summaries(census)
    return doubts.settle(dense.solve_summaries(host, design.spec, summaries, method))


class _Census(NamedTuple):
    nobs: Any
    invalid: Any
    means: Any  # Of y, then of the atoms. This and each of `spares` are as long as a table.
    spares: tuple[np.ndarray, ...]  # For each span.


class _Table:
    """Two passes over the rows, as in every layout: one for each group's origin, and one for its sums."""

    def __init__(self, host: Chunked, design: Design, rows: Rows, groups: Groups) -> None:
        self.host, self.design, self.rows, self.count = host, design, rows, len(groups)
        self.is_weighted, self.spans = rows.weights is not None, _spans(len(groups.codes), len(groups))
        self.codes = Operand(groups.codes, groups.codes.shape, 0, f"i{host.dtype.itemsize}")
        self.places, self.end = scattered.places_of_products(len(design.spec.summed) + 2, self.is_weighted)

    def census(self) -> _Census:
        count, atoms, predictors = self.count, self.design.spec.atoms, self.rows.predictors

        def kept(_: int, table: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
            return table[:count].T.copy(), _spare_rows(table[:count, 0], len(table))

        tables, spares = zip(
            *self._segment_sum(scattered.census_entries, [()] * len(self.spans), count, kept), strict=True
        )
        nobs = sum(table[0].astype(np.int32) for table in tables)
        invalid = sum(np.isnan(table[1]).astype(np.int32) for table in tables)
        totals, means = reduce(operator.iadd, tables), aligned_zeros((len(spares[0]), len(atoms) + 1), self.host.dtype)
        readings = [predictors[min(a.source, len(predictors) - 1)] if a.transform is None else None for a in atoms]
        for k, reading in enumerate([self.rows.y, *readings]):
            mean = np.nan_to_num(totals[1 + k] / totals[(2 + len(atoms)) * self.is_weighted], False, 0, 0, 0)
            means[:count, k] = mean if reading is None else reading.representable(mean)
        return _Census(nobs, invalid, means, spares)

    def summaries(self, census: _Census) -> Moments:
        (nobs, invalid, means, spares), count, is_weighted = census, self.count, self.is_weighted
        wanted = np.r_[self.places, self.end : self.end + is_weighted + sum(step.width for step in self.design.steps)]

        def kept(span: int, table: np.ndarray) -> np.ndarray:
            sums, spare = table[:count].take(wanted, 1), spares[span]
            if len(large := np.flatnonzero(spare[:, 1])):  # NumPy adds each of these runs pairwise.
                sums[large] += np.add.reduceat(table[: spare[large[-1]].sum()], spare[large, 0])[:, wanted]
            return sums

        needed = count + max(int(spare[:, 1].sum()) for spare in spares)
        sums = reduce(
            operator.iadd, self._segment_sum(scattered.product_entries, [(means, s) for s in spares], needed, kept)
        )
        products, log_weight, squares = np.split(sums, [len(self.places), len(self.places) + is_weighted], 1)
        products[:, 0] = products[:, 0] if is_weighted else nobs
        sizes, logs = np.sqrt(squares / products[:, :1]), log_weight[:, 0] if is_weighted else None
        return Moments(products, means[:count, 1:], sizes, means[:count, 0], nobs, invalid, logs)

    def _segment_sum(self, kernel: Any, of_spans: list[Any], needed: int, kept: Any) -> list[Any]:
        row_bytes = self.host.dtype.itemsize * self.end
        tasks = [Task(kernel, (self.design, self.rows, self.codes, *more), row_bytes) for more in of_spans]
        table_rows = cutting.power_of_two(2 * max(needed, SMALLEST_TABLE // self.end) + 1)
        return self.host.segment_sum(tasks, self.spans, table_rows, kept)


def _spans(length: int, groups: int) -> list[slice]:
    """Stretches of rows that each get a table: enough to use the cores, and few enough to pay for the tables."""
    least = min(max(2**16, 8 * groups), 2**24)
    pieces = -(-length // max(2**22, least) // threads.cores()) * threads.cores()
    pieces = max(1, min(pieces, length // least), -(-length // 2**24))
    return [slice(*edges) for edges in pairwise(length * k // pieces for k in range(pieces + 1))]


def _spare_rows(sizes: np.ndarray, length: int) -> np.ndarray:
    """For each group, its first spare row in the table and their number."""
    spare = aligned_zeros((length, 2), np.dtype(np.int32))
    (large,) = np.nonzero(sizes > RUN)
    spare[large, 1] = counts = (sizes[large] // LANE).astype(np.int32)
    spare[large, 0] = len(sizes) + counts.cumsum() - counts
    return spare
