"""Weights that halve with age. Ages have no limit, but floats do, so very old rows need care.

A weight stops at `smallest_weight`, so that an old row still counts as a row. That does no harm
while newer rows outweigh it. A window that has none goes back to its rows, where `across_gaps`
gives the old ones their right weights relative to each other.
"""

from typing import NamedTuple

import numpy as np

from manyfit.solvers.tolerances import smallest_weight


def far_age(dtype: np.dtype) -> int:
    """In halflives: half of a float's range, which leaves the other half to the rows that are older still."""
    return -np.finfo(dtype).minexp // 2


class Decay(NamedTuple):
    times: np.ndarray | None  # For each place in the list of rows; by default the place itself.
    halflife: float
    heaviest: float = 1  # The largest of the user's weights, which the decay multiplies.

    def age(self, earlier: np.ndarray, later: np.ndarray) -> np.ndarray:
        """In halflives."""
        if self.times is not None:
            earlier, later = self.times.take(earlier, mode="clip"), self.times.take(later, mode="clip")
        return (later - earlier) / self.halflife

    def between(self, earlier: np.ndarray, later: np.ndarray, dtype: np.dtype) -> np.ndarray:
        return _halved(self.age(earlier, later), dtype)

    def up_to(self, last: np.ndarray, length: int, present: np.ndarray, dtype: np.dtype) -> np.ndarray:
        """The weights of that many rows up to each of `last`, as of its `present`."""
        back = np.arange(1 - length, 1)
        if self.times is None and np.array_equal(last, present):
            return np.broadcast_to(self.between(back, np.zeros(1), dtype), (len(last), length))
        return self.between(last[:, None] + back, present[:, None], dtype)

    def across_gaps(self, last: np.ndarray, is_used: np.ndarray, dtype: np.dtype) -> np.ndarray:
        """As `up_to` for whole windows, (fits, rows), with each gap that ends beyond `far_age` made shorter.

        The rows before such a gap are still so light that they only decide what the newer ones leave open.
        """
        far, back = far_age(dtype), np.arange(is_used.shape[1])
        shortest = far / 3  # A factor of 1e-51, or 5e-7 in float32: well below the promised digits.
        places = np.maximum.accumulate(np.where(is_used[:, ::-1], back, 0), 1)  # From the newest row back.
        places = np.c_[last, last[:, None] - places]
        gaps, before = self.age(places[:, 1:], places[:, :-1]), self.age(places[:, :-1], last[:, None])
        kept = np.minimum(gaps, np.maximum(shortest, far - before))
        # Ages are counted from the end of the last shortened gap: a running sum of all gaps would lose digits.
        is_cut = np.c_[np.ones(len(last), bool), kept < gaps]
        start = np.maximum.accumulate(is_cut * np.arange(is_cut.shape[1]), 1)
        at_start = np.take_along_axis(np.c_[np.zeros(len(last)), kept.cumsum(1)], start, 1)
        return _halved(at_start + self.age(places, np.take_along_axis(places, start, 1)), dtype)[:, :0:-1]


def applied(factors: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """The product, which stops at the smallest weight too. A weight that is not positive stays as it is."""
    smallest = smallest_weight(factors.dtype)
    product = np.where(factors > smallest, np.maximum(factors * weights, smallest), smallest)
    return np.where((weights > 0) & (weights < np.inf), product, weights)


def _halved(times: np.ndarray, dtype: np.dtype) -> np.ndarray:
    return np.exp2((-times).clip(np.log2(smallest_weight(dtype)), 0)).astype(dtype, copy=False)
