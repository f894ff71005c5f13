"""Moments of any ranges of rows, each in a time that grows at most as the logarithm of its length.

Short ranges are summed directly. Ranges that each extend the one before are a prefix scan (Blelloch 1990).
All others are merged from the nodes of a segment tree.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

import jax
import numpy as np

from manyfit import tuning
from manyfit.layouts.decay import Decay
from manyfit.layouts.members import Members
from manyfit.moments.moments import Moments
from manyfit.runtime.backend import Backend, Task
from manyfit.runtime.cutting import power_of_two
from manyfit.runtime.operands import Operand, for_each_fit
from manyfit.runtime.subsets import joined, patched
from manyfit.tuning import LEAF_ROWS, MERGED
from manyfit.types import AnyArray


class Nodes(NamedTuple):
    table: Moments  # With a line for each node.
    last: np.ndarray  # The place of each node's last row, which its weights are relative to.

    @property
    def but_the_empty(self) -> Moments:
        return jax.tree.map(lambda array: array[1:], self.table)


@dataclass(frozen=True)
class Ranges:
    """A node is the `Moments` of one range, in either precision."""

    backend: Backend
    decay: Decay | None
    of_rows: Callable[[Members, int], Moments]  # The nodes of ranges that have at most that many rows.
    merging: Callable[[Moments, AnyArray], Task]  # Takes several nodes for each fit, and any factors for their weights.

    def nodes(self, members: Members, apart: int = 1) -> Moments:
        """If the ranges start that far `apart`, they are padded to as much, and so can be read in place."""
        starts, stops = members.starts, members.stops
        if members.sizes.max(initial=0) <= max(tuning.LONGEST_DIRECT, tuning.MOST_OVERLAP * apart):
            return self._of_rows(starts, stops, _length_for(members.sizes, apart)).table
        # Expanding windows form chains, in which each range adds a few rows to the one before.
        goes_on = np.r_[False, (starts[1:] == starts[:-1]) & (stops[1:] >= stops[:-1])]
        added = Members(np.where(goes_on, np.roll(stops, 1), starts), stops)
        is_long = added.sizes > tuning.LONGEST_DIRECT
        if 2 * is_long.sum() > len(members):
            return self._by_tree(members)
        short = Members(np.r_[0, np.where(is_long, stops, added.starts)], np.r_[0, stops])
        links = self._of_rows(short.starts, short.stops, _length_for(short.sizes, apart))
        if len(long := np.flatnonzero(is_long)):
            links = Nodes(patched(links.table, 1 + long, self._by_tree(added[long]), len(short)), links.last)
        place = np.arange(len(members))
        return self._running(links, place - np.maximum.accumulate(place * ~goes_on)).but_the_empty

    def _running(self, links: Nodes, rank: np.ndarray) -> Nodes:
        """Each node merged with the `rank` before it. Both tables start with an empty node, which has no rank."""
        if not rank.any():
            return links
        own, back, loose = 1 + np.arange(len(rank)), np.arange(MERGED), (rank + 1) % MERGED
        # A result is the running total of the whole bunches so far, merged with the links since. Fewer than a bunch
        # of links are loose, so the last place of each merge is free for that total.
        ends = own[loose == 0]
        bunches = self._merged(links, ends[:, None] - back, links.last[ends], True)
        totals = self._running(bunches, rank[loose == 0] // MERGED)
        index = np.where(back < loose[:, None], own[:, None] - back, 0)
        index[:, -1] = np.where(rank + 1 < MERGED, 0, len(links.last) + np.cumsum(loose == 0))
        return self._merged(joined([links, totals]), index, links.last[1:], True)

    def _by_tree(self, members: Members) -> Moments:
        # The rows before the first whole leaf, those after the last, and then at most two nodes of each level.
        first = np.minimum(-(-members.starts // LEAF_ROWS) * LEAF_ROWS, members.stops)
        last = np.maximum(members.stops // LEAF_ROWS * LEAF_ROWS, first)
        parts = [self._of_rows(np.r_[0, members.starts, last], np.r_[0, first, members.stops])]
        chosen, count = list(1 + np.arange(2 * len(members)).reshape(2, -1)), 1 + 2 * len(members)
        is_new = np.r_[True, (first[1:] != first[:-1]) | (last[1:] != last[:-1])]
        if 2 * is_new.sum() <= len(members):  # Neighbours have the same whole leaves.
            parts.append(Nodes(self._by_tree(Members(first[is_new], last[is_new])), last[is_new] - 1))
            return self.totals(parts, [*chosen, count - 1 + is_new.cumsum()], members.stops - 1)

        offset = int(members.starts.min()) // LEAF_ROWS
        low, high = first // LEAF_ROWS - offset, last // LEAF_ROWS - offset
        starts = np.arange(offset * LEAF_ROWS, members.stops.max() - LEAF_ROWS + 1, LEAF_ROWS)
        while (low < high).any():
            pairs = np.arange(len(parts[-1].last) // 2 * 2).reshape(-1, 2)
            if len(parts) == 1:
                parts.append(self._of_rows(starts, starts + LEAF_ROWS))
            else:
                parts.append(self._merged(parts[-1], pairs, parts[-1].last[pairs[:, 1]]))
            ends = [((low < high) & (low % 2 == 1), low), ((low < high) & (high % 2 == 1), high - 1)]
            chosen += [np.where(is_taken, count + node, 0) for is_taken, node in ends if is_taken.any()]
            low, high, count = (low + 1) // 2, high // 2, count + len(parts[-1].last)
        return self.totals(parts, chosen, members.stops - 1)

    def totals(self, parts: list[Nodes], chosen: list[np.ndarray], last: np.ndarray) -> Moments:
        """Each of `chosen` gives one node for each total, counting through all `parts`."""
        nodes, index = joined(parts), np.stack(chosen, 1)
        while index.shape[1] > 1:
            index = np.pad(index, [(0, 0), (0, -index.shape[1] % MERGED)]).reshape(-1, MERGED)
            nodes = self._merged(nodes, index, np.repeat(last, len(index) // len(last)), True)
            index = 1 + np.arange(len(index)).reshape(len(last), -1)
        return nodes.but_the_empty

    def _of_rows(self, starts: np.ndarray, stops: np.ndarray, length: int = LEAF_ROWS) -> Nodes:
        return Nodes(self.of_rows(Members(starts, stops, decay=self.decay), length), stops - 1)

    def _merged(self, nodes: Nodes, index: np.ndarray, last: np.ndarray, with_empty: bool = False) -> Nodes:
        """Node 0 of a table that is made `with_empty` has no rows, and fills any place that is not needed."""
        if with_empty:
            index, last = np.pad(index, [(1, 0), (0, 0)]), np.r_[0, last]
        factors = self.decay and self.decay.between(nodes.last[index], last[:, None], self.backend.dtype)

        def gathered(array: np.ndarray) -> Operand:
            return Operand(array, array.shape[:1], array.ndim - 1).gathered(index.__getitem__, index.shape[1:])

        task = self.merging(jax.tree.map(gathered, nodes.table), for_each_fit(factors, len(index)))
        return Nodes(self.backend.map([task], len(index)), last)


def _length_for(sizes: np.ndarray, apart: int) -> int:
    """The length to pad these ranges to: one of a few, since each length compiles a program."""
    longest = int(sizes.max(initial=0))
    length = min(power_of_two(2 * longest - 1), -(-longest // tuning.LENGTH_STEP) * tuning.LENGTH_STEP)
    return max(length, apart, LEAF_ROWS // 2)


def totals(backend: Backend, merging: Callable[[Moments, AnyArray], Task], parts: Moments, fits: int) -> Moments:
    """For each fit, the merge of its parts. A fit's parts lie together, and all fits have as many."""
    empty = jax.tree.map(lambda array: np.zeros_like(array[:1]), parts)
    nodes = [Nodes(table, np.zeros(len(table.nobs), int)) for table in (empty, parts)]
    chosen = list(1 + np.arange(len(parts.nobs)).reshape(fits, -1).T)
    return Ranges(backend, None, lambda *_: empty, merging).totals(nodes, chosen, np.zeros(fits, int))
