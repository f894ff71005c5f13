"""Summaries of any ranges of rows, each at a cost of no more than the logarithm of its length."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import jax
import numpy as np

from manyfit.layouts.decay import Decay
from manyfit.layouts.members import Members
from manyfit.layouts.reviews import patched
from manyfit.runtime.backend import Task
from manyfit.runtime.chunked import Chunked
from manyfit.runtime.cutting import power_of_two
from manyfit.runtime.operands import Operand, for_each_fit

LEAF = 32  # Rows.
LONGEST_DIRECT = 128  # Ranges of up to this many rows are sooner summed one by one, ...
MOST_OVERLAP = 12  # ... and so are those that read each row no more than this often.
LENGTH_STEP = 128  # Padded lengths double up to this, and then grow by it.
BRANCHES = 4  # Nodes that one merge takes.


@dataclass(frozen=True)
class Nodes:
    table: Any  # A tree of arrays, which have a line for each node.
    last: np.ndarray  # The place of each one's last row, which its weights are relative to.

    @property
    def but_the_empty(self) -> Any:
        return jax.tree.map(lambda array: array[1:], self.table)


@dataclass(frozen=True)
class Ranges:
    """A node is the summary of one range, in whatever form these two functions give it."""

    host: Chunked
    decay: Decay | None
    of_rows: Callable[[Members, int], Any]  # The nodes of ranges that have at most that many rows.
    merging: Callable[[Any, Any], Task]  # Takes several nodes for each fit, and any factors for their weights.

    def nodes(self, members: Members, apart: int = 1) -> Any:
        """If the ranges start that far `apart`, they are padded to as much, and so can be read in place."""
        starts, stops = members.starts, members.stops
        if members.sizes.max(initial=0) <= max(LONGEST_DIRECT, MOST_OVERLAP * apart):
            return self._of_rows(starts, stops, _length_for(members.sizes, apart)).table
        # Expanding windows form chains, in which each range adds a few rows to the one before.
        goes_on = np.r_[False, (starts[1:] == starts[:-1]) & (stops[1:] >= stops[:-1])]
        added = Members(np.where(goes_on, np.roll(stops, 1), starts), stops)
        is_long = added.sizes > LONGEST_DIRECT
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
        own, back, loose = 1 + np.arange(len(rank)), np.arange(BRANCHES), (rank + 1) % BRANCHES
        # Each is the running total of the whole bunches so far, and the loose links since. Those leave it a place.
        ends = own[loose == 0]
        bunches = self._merged(links, ends[:, None] - back, links.last[ends], True)
        totals = self._running(bunches, rank[loose == 0] // BRANCHES)
        index = np.where(back < loose[:, None], own[:, None] - back, 0)
        index[:, -1] = np.where(rank + 1 < BRANCHES, 0, len(links.last) + np.cumsum(loose == 0))
        return self._merged(_joined([links, totals]), index, links.last[1:], True)

    def _by_tree(self, members: Members) -> Any:
        # The rows before the first whole leaf, those after the last, and then at most two nodes of each level.
        first = np.minimum(-(-members.starts // LEAF) * LEAF, members.stops)
        last = np.maximum(members.stops // LEAF * LEAF, first)
        parts = [self._of_rows(np.r_[0, members.starts, last], np.r_[0, first, members.stops])]
        chosen, count = list(1 + np.arange(2 * len(members)).reshape(2, -1)), 1 + 2 * len(members)
        is_new = np.r_[True, (first[1:] != first[:-1]) | (last[1:] != last[:-1])]
        if 2 * is_new.sum() <= len(members):  # Neighbours have the same whole leaves.
            parts.append(Nodes(self._by_tree(Members(first[is_new], last[is_new])), last[is_new] - 1))
            return self._totals(parts, [*chosen, count - 1 + is_new.cumsum()], members.stops - 1)

        offset = int(members.starts.min()) // LEAF
        low, high = first // LEAF - offset, last // LEAF - offset
        starts = np.arange(offset * LEAF, members.stops.max() - LEAF + 1, LEAF)
        while (low < high).any():
            pairs = np.arange(len(parts[-1].last) // 2 * 2).reshape(-1, 2)
            parts.append(
                self._merged(parts[-1], pairs, parts[-1].last[pairs[:, 1]])
                if parts[1:]
                else self._of_rows(starts, starts + LEAF)
            )
            takes_low, takes_high = (low < high) & (low % 2 == 1), (low < high) & (high % 2 == 1)
            chosen += [
                np.where(taken, count + at, 0)
                for taken, at in [(takes_low, low), (takes_high, high - 1)]
                if taken.any()
            ]
            low, high, count = (low + 1) // 2, high // 2, count + len(parts[-1].last)
        return self._totals(parts, chosen, members.stops - 1)

    def _totals(self, parts: list[Nodes], chosen: list[np.ndarray], last: np.ndarray) -> Any:
        """Each of `chosen` gives one node for each total, counting through all `parts`."""
        nodes, index = _joined(parts), np.stack(chosen, 1)
        while index.shape[1] > 1:
            index = np.pad(index, [(0, 0), (0, -index.shape[1] % BRANCHES)]).reshape(-1, BRANCHES)
            nodes = self._merged(nodes, index, np.repeat(last, len(index) // len(last)), True)
            index = 1 + np.arange(len(index)).reshape(len(last), -1)
        return nodes.but_the_empty

    def _of_rows(self, starts: np.ndarray, stops: np.ndarray, length: int = LEAF) -> Nodes:
        return Nodes(self.of_rows(Members(starts, stops, decay=self.decay), length), stops - 1)

    def _merged(self, nodes: Nodes, index: np.ndarray, last: np.ndarray, with_empty: bool = False) -> Nodes:
        """Node 0 of a table that is made `with_empty` has no rows, and fills any place that is not needed."""
        if with_empty:
            index, last = np.pad(index, [(1, 0), (0, 0)]), np.r_[0, last]
        decay = self.decay and for_each_fit(
            self.decay.between(nodes.last[index], last[:, None], self.host.dtype), len(index)
        )

        def gathered(array: np.ndarray) -> Operand:
            return Operand(array, array.shape[:1], array.ndim - 1).gathered(index.__getitem__, index.shape[1:])

        return Nodes(self.host.run([self.merging(jax.tree.map(gathered, nodes.table), decay)], len(index)), last)


def _length_for(sizes: np.ndarray, apart: int) -> int:
    """One of a few, since each compiles a program."""
    longest = int(sizes.max(initial=0))
    length = min(power_of_two(2 * longest - 1), -(-longest // LENGTH_STEP) * LENGTH_STEP)
    return max(length, apart, LEAF // 2)


def _joined(parts: list[Nodes]) -> Nodes:
    table = jax.tree.map(lambda *arrays: np.concatenate(arrays), *(part.table for part in parts))
    return Nodes(table, np.concatenate([part.last for part in parts]))
