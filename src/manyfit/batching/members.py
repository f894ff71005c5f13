"""Fits whose rows are ranges of one long list: groups, windows and chunks."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any

import jax
import numpy as np

from manyfit.batching.operands import Gathered, Operand, for_each_fit
from manyfit.moments.rows import Rows

SHORTEST = 16
GROWTH = 4  # From one padded length to the next. Each compiles a program.


@dataclass(frozen=True)
class Members:
    """The rows of fit k are `order[starts[k]:stops[k]]`. With no `order`, they are that range itself."""

    starts: np.ndarray
    stops: np.ndarray
    order: np.ndarray | None = None

    def __len__(self) -> int:
        return len(self.starts)

    def __getitem__(self, fits: Any) -> Members:
        return replace(self, starts=self.starts[fits], stops=self.stops[fits])

    @property
    def sizes(self) -> np.ndarray:
        return self.stops - self.starts

    def by_length(self) -> Iterator[tuple[np.ndarray, int]]:
        """The fits that each of a few padded lengths suits."""
        lengths = SHORTEST * GROWTH ** np.arange(20)
        suited = np.searchsorted(lengths, self.sizes)
        return ((np.flatnonzero(suited == k), int(lengths[k])) for k in np.flatnonzero(np.bincount(suited)))

    def segments(self, length: int) -> tuple[Members, np.ndarray]:
        """Each fit in pieces of at most `length` rows, and the fit that each piece is of."""
        counts = np.maximum(-(-self.sizes // length), 1)
        owner = np.repeat(np.arange(len(self)), counts)
        starts = self.starts[owner] + length * (np.arange(len(owner)) - (counts.cumsum() - counts)[owner])
        return Members(starts, np.minimum(starts + length, self.stops[owner]), self.order), owner

    def index(self, length: int) -> np.ndarray:
        """(fits, length): each fit's rows, after as many of its first as it takes to fill that length."""
        places = np.maximum(self.stops[:, None] + np.arange(-length, 0), self.starts[:, None])
        return places if self.order is None else self.order[places]

    def padded(self, rows: Rows, length: int) -> Rows:
        """From inputs that have each row as a fit, of (rows, k), to inputs of (fits, length, k)."""

        def gathered(array: Any) -> Any:
            if isinstance(array, Operand):
                return Gathered(array, lambda fits: self[fits].index(length), (length,))
            return array[self.index(length)]

        skip = (length - self.sizes).astype(np.int32)
        is_traced = not isinstance(rows.y.values, Operand)
        return replace(jax.tree.map(gathered, rows), skip=skip if is_traced else for_each_fit(skip, len(self)))
