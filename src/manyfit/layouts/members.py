"""Fits whose rows are ranges of one long list: groups, windows and chunks."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, replace

import jax
import numpy as np

from manyfit import tuning
from manyfit.arithmetic.encoded import EncodedArray, Unit
from manyfit.inputs.codes import stable_order
from manyfit.inputs.keys import Groups
from manyfit.layouts.decay import Decay, applied, far_age
from manyfit.moments.rows import Rows
from manyfit.runtime.operands import Computed, Operand, for_each_fit
from manyfit.types import AnyArray, Fits, Index


def padded_lengths(sizes: np.ndarray) -> np.ndarray:
    """For each number of rows, the least of a few lengths that holds it."""
    lengths = tuning.SHORTEST_PADDING * tuning.PADDING_GROWTH ** np.arange(20)
    return lengths[np.searchsorted(lengths, sizes)]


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

    @staticmethod
    def of_groups(groups: Groups, chosen: np.ndarray) -> Members:
        """The rows of the listed groups, each group's in their order in the table."""
        is_chosen = np.zeros(len(groups) + 1, bool)
        is_chosen[chosen] = True
        rows = np.flatnonzero(is_chosen[groups.codes])
        owners = groups.codes[rows]
        sizes = np.bincount(owners, minlength=len(groups))
        stops = sizes.cumsum()[chosen]
        return Members(stops - sizes[chosen], stops, rows[stable_order(owners)])

    def __len__(self) -> int:
        return len(self.starts)

    def __getitem__(self, fits: Fits) -> Members:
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
        stops, present = np.minimum(starts + length, self.stops[owner]), self._present[owner] if self.decay else None
        return replace(self, starts=starts, stops=stops, present=present), owner

    def reach_far_back(self, dtype: np.dtype) -> np.ndarray:
        """Whether each fit has rows whose decayed weights are near the end of a float's range."""
        if self.decay is None:
            return np.zeros(len(self), bool)
        return self.decay.age(self.starts, self._present) > far_age(dtype)

    def padded(self, rows: Rows, length: int, *, are_whole: bool = False) -> Rows:
        """From inputs that have each row as a fit, of (rows, k), to (fits, length, k). Each fit's rows come last.

        `are_whole` says that these are whole fits, whose sums will not be added to others.
        """

        def index_of(fits: Fits) -> Index:
            places = np.maximum(self.stops[fits, None] + np.arange(-length, 0), self.starts[fits, None])
            return places if self.order is None else self.order[places]

        def gathered(array: AnyArray) -> AnyArray:
            if not isinstance(array, Operand):
                return array[index_of(slice(None))]
            if self.order is None:
                return array.runs(self.stops - length, length)
            return array.gathered(index_of, (length,))

        skip, rows = (length - self.sizes).astype(np.int32), jax.tree.map(gathered, rows)
        if decay := self.decay:
            plain, dtype, present = rows, rows.y.unit.dtype, self._present
            may_have_long_gaps = are_whole and self.reach_far_back(dtype).any()

            def weights(fits: Fits) -> np.ndarray:
                last, fits = self.stops[fits] - 1, np.r_[fits]
                if may_have_long_gaps:
                    is_used = _is_complete(plain, fits) & (np.arange(length) >= skip[fits, None])
                    factors = decay.across_gaps(last, is_used, dtype)[..., None]
                else:
                    factors = decay.up_to(last, length, present[fits], dtype)[..., None]
                return factors if plain.weights is None else applied(factors, plain.weights.values.take(fits).real)

            rows = replace(rows, weights=EncodedArray(Computed(weights, (length, 1), dtype), Unit(dtype)))
        return replace(rows, skip=for_each_fit(skip, len(self)) if isinstance(rows.y.values, Operand) else skip)

    @property
    def _present(self) -> np.ndarray:
        return self.stops - 1 if self.present is None else self.present


def _is_complete(rows: Rows, fits: np.ndarray) -> np.ndarray:
    """(fits, rows): whether each row has all its values, and a weight other than zero."""
    is_complete = np.True_ if rows.weights is None else rows.weights.values.take(fits)[..., 0] != 0
    for encoded in filter(None, (*rows.predictors, rows.y, rows.weights)):
        values = encoded.values.take(fits)
        is_tick = values.dtype.kind == "i" and encoded.unit.tick is not None
        is_complete = is_complete & (values != np.iinfo(values.dtype).min if is_tick else values == values).all(-1)
    return np.asarray(is_complete)
