"""Single keys and levels, in a form that compares equal however their arrays stored them; and near misses."""

from collections.abc import Collection, Sequence
from difflib import get_close_matches

import jax
import numpy as np

from manyfit.arithmetic.times import TIME_TYPES, as_numpy_time
from manyfit.types import Label


def is_missing(item: object) -> bool:
    """True for None, a masked value, and values that are not equal to themselves: NaN, NaT and pandas' NA."""
    if item is None or item is np.ma.masked:
        return True
    differs = item != item
    return differs is item if not isinstance(differs, bool | np.bool_) else bool(differs)


def as_label(item: Label) -> Label:
    """A Python value, but NumPy's for dates and durations, and None for a missing one."""
    if type(item) in (str, int):
        return item
    item = item.as_py() if hasattr(item, "as_py") else item
    if isinstance(item, tuple):
        parts = tuple(map(as_label, item))
        return None if any(part is None for part in parts) else parts
    if isinstance(item, np.generic | jax.Array) and item.dtype.kind not in "mM":
        item = item.item()
    if is_missing(item):
        return None
    return _coarsest(as_numpy_time(item)) if isinstance(item, TIME_TYPES) else item


def has_zone(item: object) -> bool:
    """Times with a zone must be compared in UTC: Python takes both passes of a repeated hour for one time."""
    return any(map(has_zone, item)) if isinstance(item, tuple) else getattr(item, "tzinfo", None) is not None


def text_of(label: object) -> str:
    if isinstance(label, tuple):
        return ", ".join(map(text_of, label))
    if isinstance(label, float) and label.is_integer() and abs(label) < 2**53:
        return str(int(label))  # A gap turns a column of integers into floats, and should not rename its levels.
    return label.decode(errors="replace") if isinstance(label, bytes) else str(label)


def listed(labels: Sequence[Label], most: int) -> str:
    """The first `most` labels, for a message."""
    return ", ".join([*map(text_of, labels[:most]), *["…"] * (len(labels) > most)])


def nearest(name: str, names: Collection[str]) -> str:
    """A suggestion to end an error message with, if one of `names` is close to `name`."""
    folded = {known.casefold(): known for known in names}
    return "".join(f"; did you mean {folded[match]!r}?" for match in get_close_matches(name.casefold(), folded, 1))


def _coarsest(time: np.datetime64 | np.timedelta64) -> np.datetime64 | np.timedelta64:
    """`time` in the coarsest unit that holds it, since equal times in different units need not hash alike."""
    units = (time.astype(f"{time.dtype.kind}8[{unit}]") for unit in ("D", "s", "ms", "us"))
    return next((coarse for coarse in units if coarse == time), time)
