"""Fits whose rows are ranges of one long list: groups, windows and chunks."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import jax
import numpy as np

from manyfit.arithmetic.readings import Reading, Unit
from manyfit.batching.operands import Computed, Operand, for_each_fit
from manyfit.moments.rows import Rows

SHORTEST = 16
GROWTH = 4  # From one padded length to the next. Each compiles a program.


def padded_lengths(sizes: np.ndarray) -> np.ndarray:
    """For each number of rows, the least of a few lengths that holds it."""
    lengths = SHORTEST * GROWTH ** np.arange(20)
    return lengths[np.searchsorted(lengths, sizes)]


class Decay(NamedTuple):
    """Weights that halve with age."""

    times: np.ndarray | None  # For each place in the list; by default the place itself.
    halflife: float

    def between(self, earlier: np.ndarray, later: np.ndarray, dtype: np.dtype) -> np.ndarray:
        """It stops short of zero, so that an old row still counts as a row."""
        if self.times is not None:
            earlier, later = self.times.take(earlier, mode="clip"), self.times.take(later, mode="clip")
        return np.exp2(((earlier - later) / self.halflife).clip(np.finfo(dtype).minexp + 24, 0)).astype(
            dtype, copy=False
        )

    def up_to(self, last: np.ndarray, length: int, present: np.ndarray, dtype: np.dtype) -> np.ndarray:
        """The weights of that many rows up to each of `last`, as of its `present`."""
        back = np.arange(1 - length, 1)
        if self.times is None and np.array_equal(last, present):
            return np.broadcast_to(self.between(back, np.zeros(1), dtype), (len(last), length))
        return self.between(last[:, None] + back, present[:, None], dtype)


@dataclass(frozen=True)
class Members:
    """The rows of fit k are `order[starts[k]:stops[k]]`. With no `order`, they are that range itself."""

    starts: np.ndarray
    stops: np.ndarray
    order: np.ndarray | None = None
    decay: Decay | None = None
    present: np.ndarray | None = None  # The place that ages count from; by default each fit's last.

    @staticmethod
    def in_turn(fits: int, rows: int) -> Members:
        return Members(np.arange(fits) * rows, np.arange(1, fits + 1) * rows)

    def __len__(self) -> int:
        return len(self.starts)

    def __getitem__(self, fits: Any) -> Members:
        present = None if self.present is None else self.present[fits]
        return replace(self, starts=self.starts[fits], stops=self.stops[fits], present=present)

    @property
    def sizes(self) -> np.ndarray:
        return self.stops - self.starts

    def by_length(self) -> Iterator[tuple[np.ndarray, int]]:
        """The fits that each of a few padded lengths suits."""
        lengths = padded_lengths(self.sizes)
        return ((np.flatnonzero(lengths == length), int(length)) for length in np.unique(lengths))

    def segments(self, length: int) -> tuple[Members, np.ndarray]:
        """Each fit in pieces of at most `length` rows, and the fit that each piece is of."""
        counts = np.maximum(-(-self.sizes // length), 1)
        owner = np.repeat(np.arange(len(self)), counts)
        starts = self.starts[owner] + length * (np.arange(len(owner)) - (counts.cumsum() - counts)[owner])
        present = self._present[owner] if self.decay else None
        return replace(
            self, starts=starts, stops=np.minimum(starts + length, self.stops[owner]), present=present
        ), owner

    def padded(self, rows: Rows, length: int) -> Rows:
        """From inputs that have each row as a fit, of (rows, k), to (fits, length, k). Each fit's rows come last."""

        def places(fits: Any) -> np.ndarray:
            return np.maximum(self.stops[fits, None] + np.arange(-length, 0), self.starts[fits, None])

        def gathered(array: Any) -> Any:
            if isinstance(array, Operand) and self.order is None:
                return array.runs(self.stops - length, length)
            if isinstance(array, Operand):
                return array.gathered(lambda fits: self.order[places(fits)], (length,))  # type: ignore[index]
            return array[places(slice(None)) if self.order is None else self.order[places(slice(None))]]

        skip, rows = (length - self.sizes).astype(np.int32), jax.tree.map(gathered, rows)
        if decay := self.decay:
            given, dtype, present = rows.weights, rows.y.unit.dtype, self._present

            def weights(fits: Any) -> np.ndarray:
                factor = decay.up_to(self.stops[fits] - 1, length, present[fits], dtype)[..., None]
                return factor if given is None else factor * given.values.take(np.r_[fits]).real

            rows = replace(rows, weights=Reading(Computed(weights, (length, 1), dtype), Unit(dtype)))
        return replace(rows, skip=for_each_fit(skip, len(self)) if isinstance(rows.y.values, Operand) else skip)

    @property
    def _present(self) -> np.ndarray:
        return self.stops - 1 if self.present is None else self.present
