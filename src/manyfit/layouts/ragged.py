"""Fits that have any number of rows each: what groups and windows share, once they have their first answers."""

from abc import abstractmethod
from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial

import jax
import jax.numpy as jnp
import numpy as np

from manyfit import tuning
from manyfit.bases.column_spec import ColumnSpec
from manyfit.layouts import segments
from manyfit.layouts.members import Members
from manyfit.layouts.ranges import Ranges
from manyfit.layouts.source import Source
from manyfit.moments.moments import Moments
from manyfit.moments.rows import Rows
from manyfit.runtime.backend import Backend
from manyfit.runtime.shards import is_batched, unmarked
from manyfit.runtime.subsets import picked
from manyfit.solvers.solution import Solution
from manyfit.solvers.stage import Penalty
from manyfit.types import AnyArray, Index, Kernel


@dataclass(frozen=True)
class Ragged(Source):
    """`rows` has each row as a fit, as (rows, k)."""

    @abstractmethod
    def members_of(self, chosen: Index) -> Members:
        """Which rows each of these fits has."""

    def rows_of(self, chosen: Index, *, without_gaps: bool = False) -> Iterator[tuple[Index, Rows]]:
        members = self.members_of(chosen)
        for part, length in members.by_length():
            yield chosen[part], members[part].padded(self.rows, length, are_whole=True)

    def prefers_exact_moments(self, solution: Solution) -> AnyArray:
        """Always, since the programs for exact moments suit fits of every size."""
        return np.True_

    def exact_moments(self, chosen: Index, origin: AnyArray, y_shift: AnyArray) -> Iterator[tuple[Index, Moments]]:
        backend, design, members = self.backend, self.design, self.members_of(chosen)
        if not _overlap_much(members, design.spec):
            yield chosen, segments.accumulate_exactly(backend, design, self.rows, members, (origin, y_shift))
            return

        def of_rows(short: Members, _: int) -> Moments:
            """In segments of one length, since each length is slow to compile."""
            return segments.exactly_about_means(backend, design, self.rows, short, tuning.LEAF_ROWS)

        ranges = Ranges(backend, members.decay, of_rows, partial(segments.merging, design.spec))
        parts = min(-(-len(chosen) // segments.held_at_once(design.spec)), tuning.MOST_PARTS)
        for part in np.array_split(np.lexsort((members.stops, members.starts)), parts):
            yield chosen[np.sort(part)], picked(ranges.nodes(members[part]), np.argsort(part))


def _overlap_much(members: Members, spec: ColumnSpec) -> bool:
    """Whether merging shorter ranges pays. Summed one by one, expanding windows would take quadratic time."""
    span = int(members.stops.max() - members.starts.min())
    saving = int(members.sizes.sum()) - 2 * span - tuning.ROWS_PER_MERGE * len(members)
    return saving * (spec.size + 1) >= tuning.LEAST_SAVING


def in_padded_batches(backend: Backend, rows: Rows, penalty: Penalty, members: Members, solve: Kernel) -> Solution:
    """For traced rows: the fits of each padded length go to `solve(rows, penalty, fits)` as a batch of their own."""
    rows = jax.tree.map(lambda leaf: leaf.flat(share=False), rows, is_leaf=is_batched)
    parts = list(members.by_length()) or [(np.arange(0), 1)]

    def solved(part: Index, length: int) -> Solution:
        padded = backend.for_each_fit(members[part].padded(rows, length), len(part))
        return unmarked(solve(padded, backend.selected(penalty, part, len(members)), len(part)))

    order = np.argsort(np.concatenate([part for part, _ in parts]))
    return jax.tree.map(lambda *arrays: jnp.concatenate(arrays)[order], *(solved(*part) for part in parts))
