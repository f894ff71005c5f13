"""Keys and levels of any kind as whole numbers."""

from typing import NamedTuple

import numpy as np

from manyfit.inputs import columns
from manyfit.inputs.labels import as_label, has_zone
from manyfit.types import Label, UserData

DENSE = 4  # Integers are counted, not sorted, if their range is at most this many times their number.


class Coded(NamedTuple):
    labels: np.ndarray  # The distinct values, in order.
    codes: np.ndarray  # Each value's place among the labels, or -1 if missing. 64-bit, so that no code overflows.

    def only(self, is_kept: np.ndarray) -> "Coded":
        """With only the kept labels. The values of the other labels count as missing."""
        if is_kept.all():
            return self
        places = np.where(is_kept, is_kept.cumsum() - 1, -1)
        return Coded(self.labels[is_kept], np.append(places, -1)[self.codes])


def encode(given: UserData, name: str) -> Coded:
    """Number the distinct values: in the column's own order of categories, else in sorted order."""
    if dictionary := columns.as_dictionary(given):
        values, places = dictionary.values, dictionary.places.astype(np.int64, copy=False)
        if dictionary.is_ordered:
            return Coded(values, places).only(np.bincount(places + 1, minlength=len(values) + 1)[1:] > 0)
        labels, ranks = encode(values, name)
        return Coded(labels, np.append(ranks, -1)[places])
    array = _as_array(given)
    data, kind = np.asarray(array).ravel(), array.dtype.kind
    missing = np.ma.getmaskarray(array).ravel() if np.ma.is_masked(array) else None
    if kind in "fmM" and (gaps := np.isnan(data)).any():
        missing = gaps if missing is None else gaps | missing
    present = data if missing is None else data[~missing]
    labels, codes = _of_numbers(present) if kind in "biufmM" else _of_objects(present, name)
    if missing is not None:
        codes, places = np.full(len(data), -1), codes
        codes[~missing] = places
    return Coded(labels, codes.reshape(array.shape))


def stable_order(codes: np.ndarray) -> np.ndarray:
    """A stable `argsort` of codes. Sorting numbers is several times faster than sorting indexes by them."""
    bits = len(codes).bit_length()
    return np.sort((codes << bits) | np.arange(len(codes))) & ((1 << bits) - 1)


def _as_array(given: UserData) -> np.ndarray:
    if not isinstance(given, list | tuple):
        return columns.as_array(given)
    # As objects: otherwise NumPy would turn a NaN among texts into "nan", and tuples into an axis.
    return np.fromiter(given, object) if all(isinstance(item, tuple) for item in given) else np.asarray(given, object)


def _of_numbers(values: np.ndarray) -> Coded:
    if values.dtype.kind in "iu" and len(values):
        least, most = int(values.min()), int(values.max())
        if most - least < DENSE * len(values) and most < 2**63:
            least = 0 if 0 < least < len(values) else least
            is_as_given = not least and values.dtype == np.int64
            offsets = values if is_as_given else np.subtract(values, least, dtype=np.int64, casting="unsafe")
            is_seen = np.zeros(most - least + 1, bool)
            is_seen[offsets] = True
            labels = (np.arange(most - least + 1) + least).astype(values.dtype)
            return Coded(labels, offsets).only(is_seen)
    return Coded(*np.unique(values, return_inverse=True))


def _of_objects(values: np.ndarray, name: str) -> Coded:
    items = values.tolist()
    try:
        distinct = dict.fromkeys(items)
        if any(map(has_zone, distinct)):
            distinct = dict.fromkeys(items := list(map(as_label, items)))
        labels = list(map(as_label, distinct))
        ordered = sorted({label for label in labels if label is not None})
    except TypeError as error:
        raise TypeError(f"{name} must hold values of one kind, which can be sorted; but {error}") from error
    place = {label: k for k, label in enumerate(ordered)} | {None: -1}
    code_of = dict(zip(distinct, map(place.__getitem__, labels), strict=True))
    return Coded(as_labels(ordered), np.fromiter(map(code_of.__getitem__, items), np.int64, len(items)))


def as_labels(labels: list[Label]) -> np.ndarray:
    """An array of labels: of a NumPy type if one holds every label unchanged, else of objects."""
    kinds = set(map(type, labels))
    is_plain = len(kinds) == 1 and kinds <= {bool, float, np.datetime64, np.timedelta64}
    is_plain |= kinds == {int} and max(map(abs, labels)) < 2**63
    return np.array(labels) if is_plain else np.fromiter(labels, object, len(labels))
