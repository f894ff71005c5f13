"""Guesses about a batch from a few of its fits, to pick the cheapest pass. A wrong one costs only time."""

from collections.abc import Sequence
from math import prod

import numpy as np

from manyfit.arithmetic.encoded import EncodedArray
from manyfit.runtime.operands import Operand

FITS = 16
VALUES = 2**14  # About the most that are read of one input.


def sample(reading: EncodedArray, fits: int) -> np.ndarray | None:
    """Some rows of some fits, or None for a batch too small to be worth a look."""
    values = reading.values
    if not isinstance(values, Operand):
        return values
    if fits < 4 * FITS:
        return None
    count = min(FITS, max(2, VALUES // prod(values.form.core)))
    return values.take(np.arange(1, 2 * count, 2) * fits // (2 * count))


def has_gaps(values: np.ndarray | None) -> bool:
    """Whether more than a few fits have some."""
    if values is None:
        return False
    missing = values == np.iinfo(values.dtype).min if values.dtype.kind == "i" else np.isnan(values)
    return bool(np.count_nonzero(missing.any((1, 2))) > len(values) // 8)


def lies_about_zero(samples: Sequence[np.ndarray | None]) -> bool:
    """Whether the means of all columns together are so small beside their spread that zero serves as the origin."""
    share = 0.0
    for values in samples:
        if values is None or values.dtype.kind != "f":
            return False
        with np.errstate(all="ignore"):
            present = values == values
            values = np.where(present, values, 0)
            shares = values.sum(1) ** 2 / (np.einsum("bnk,bnk->bk", values, values) * present.sum(1))
        share += float(np.where(shares == shares, shares, 0).sum()) / len(values)
    return share < 0.25
