"""Summaries of any ranges of rows, each at a cost of no more than the logarithm of its length."""

from dataclasses import dataclass

import numpy as np

from manyfit.arithmetic.sums import Summing
from manyfit.bases.design import Design
from manyfit.batching.cutting import power_of_two
from manyfit.batching.host import Host
from manyfit.batching.members import Decay, Members
from manyfit.batching.operands import Operand, for_each_fit
from manyfit.batching.task import Task
from manyfit.moments import merging
from manyfit.moments.rows import Rows

LEAF = 32  # Rows.
LONGEST_DIRECT = 128  # Ranges of up to this many rows are sooner summed one by one, ...
MOST_OVERLAP = 12  # ... and so are those that read each row no more than this often.
LENGTH_STEP = 128  # Padded lengths double up to this, and then grow by it.
BRANCHES = 4  # Nodes that one merge takes.


@dataclass(frozen=True)
class Nodes:
    """See `merging`."""

    table: np.ndarray
    last: np.ndarray  # The place of each one's last row, which its weights are relative to.


@dataclass(frozen=True)
class Ranges:
    host: Host
    design: Design
    rows: Rows  # With each row as a fit.
    summing: Summing
    decay: Decay | None

    def nodes(self, members: Members, apart: int = 1) -> np.ndarray:
        """If the ranges start that far `apart`, they are padded to as much, and so can be read in place."""
        starts, stops = members.starts, members.stops
        if members.sizes.max(initial=0) <= max(LONGEST_DIRECT, MOST_OVERLAP * apart):
            return self._of_rows(starts, stops, _length_for(members.sizes, apart)).table
        # Expanding windows form chains, in which each range adds a few rows to the one before.
        goes_on = np.r_[False, (starts[1:] == starts[:-1]) & (stops[1:] >= stops[:-1])]
        added = Members(np.where(goes_on, np.roll(stops, 1), starts), stops)
        if added.sizes.max() > LONGEST_DIRECT:
            return self._by_tree(members)
        links = self._of_rows(np.r_[0, added.starts], np.r_[0, stops], _length_for(added.sizes, apart))
        place = np.arange(len(members))
        return self._running(links, place - np.maximum.accumulate(place * ~goes_on)).table[1:]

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

    def _by_tree(self, members: Members) -> np.ndarray:
        # The rows before the first whole leaf, those after the last, and then at most two nodes of each level.
        first = np.minimum(-(-members.starts // LEAF) * LEAF, members.stops)
        last = np.maximum(members.stops // LEAF * LEAF, first)
        parts = [self._of_rows(np.r_[0, members.starts, last], np.r_[0, first, members.stops])]
        chosen, count = list(1 + np.arange(2 * len(members)).reshape(2, -1)), 1 + 2 * len(members)
        low, high = first // LEAF, last // LEAF
        starts = np.arange(0, members.stops.max() - LEAF + 1, LEAF)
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

        nodes, index = _joined(parts), np.stack(chosen, 1)
        while index.shape[1] > 1:
            index = np.pad(index, [(0, 0), (0, -index.shape[1] % BRANCHES)]).reshape(-1, BRANCHES)
            nodes = self._merged(nodes, index, np.repeat(members.stops - 1, len(index) // len(members)), True)
            index = 1 + np.arange(len(index)).reshape(len(members), -1)
        return nodes.table[1:]

    def _of_rows(self, starts: np.ndarray, stops: np.ndarray, length: int = LEAF) -> Nodes:
        rows = Members(starts, stops, decay=self.decay).padded(self.rows, length)
        fit_bytes = self.host.dtype.itemsize * length * (self.design.layout.size + 1)
        task = Task(
            merging.node_of_rows, (self.design, rows, self.summing), fit_bytes, reorders=self.summing is Summing.LANES
        )
        return Nodes(self.host.run([task], len(starts)), stops - 1)

    def _merged(self, nodes: Nodes, index: np.ndarray, last: np.ndarray, with_empty: bool = False) -> Nodes:
        """Node 0 of a table that is made `with_empty` has no rows, and fills any place that is not needed."""
        if with_empty:
            index, last = np.pad(index, [(1, 0), (0, 0)]), np.r_[0, last]
        decay = self.decay and for_each_fit(
            self.decay.between(nodes.last[index], last[:, None], self.host.dtype), len(index)
        )
        gathered = Operand(nodes.table, nodes.table.shape[:1], 1).gathered(index.__getitem__, index.shape[1:])
        task = Task(merging.merge, (self.design, gathered, decay), 2 * index.shape[1] * nodes.table[:1].nbytes)
        return Nodes(self.host.run([task], len(index)), last)


def _length_for(sizes: np.ndarray, apart: int) -> int:
    """One of a few, since each compiles a program."""
    longest = int(sizes.max(initial=0))
    length = min(power_of_two(2 * longest - 1), -(-longest // LENGTH_STEP) * LENGTH_STEP)
    return max(length, apart, LEAF // 2)


def _joined(parts: list[Nodes]) -> Nodes:
    return Nodes(np.concatenate([part.table for part in parts]), np.concatenate([part.last for part in parts]))
