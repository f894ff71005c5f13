"""Which group each row of a long table is in."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from numbers import Number

import jax
import numpy as np

from manyfit.inputs import codes, columns
from manyfit.inputs.labels import as_label, text_of
from manyfit.types import Label, UserData


@dataclass(frozen=True, eq=False)
class Keys:
    """The key of each group, in one part for each of the columns that make it up."""

    parts: dict[str, np.ndarray]
    as_given: dict[str, UserData]  # The same parts, in the types of the user's own columns.

    @staticmethod
    def plain(name: str, labels: np.ndarray) -> Keys:
        return Keys({name: labels}, {name: labels})

    def text(self, place: int) -> str:
        return ", ".join(text_of(as_label(part[place])) for part in self.parts.values())

    def __len__(self) -> int:
        return len(next(iter(self.parts.values())))

    @cached_property
    def array(self) -> np.ndarray:
        """All the keys. A key of several parts is a tuple."""
        first, *others = self.parts.values()
        tuples = zip(*(map(as_label, part) for part in self.parts.values()), strict=True)
        return np.fromiter(tuples, object, len(first)) if others else first

    @cached_property
    def places(self) -> dict[Label, int]:
        return {as_label(key): k for k, key in enumerate(self.array)}

    def __getitem__(self, index: np.ndarray) -> Keys:
        as_given = {name: columns.taken(column, index) for name, column in self.as_given.items()}
        return Keys({name: part[index] for name, part in self.parts.items()}, as_given)

    def find(self, by: UserData) -> np.ndarray:
        """Each row's place among these keys, or -1."""
        groups = Groups.of(by)
        if groups.keys is self or _are_same_integers(groups.keys.array, self.array):
            return groups.codes
        own, given = list(self.parts), groups.keys.parts
        if given.keys() == self.parts.keys():
            given = {name: given[name] for name in own}
        is_misplaced = any(name in own and name not in own[k : k + 1] for k, name in enumerate(given))
        if len(own) > 1 < len(given) and (is_misplaced or len(own) != len(given)):
            raise ValueError(f"by must hold the key columns {own}, got {list(given)}")
        keys = list(map(as_label, Keys(given, {}).array))
        if keys and len(self) and not {_kind_of(key) for key in keys} & {_kind_of(key) for key in self.places}:
            raise ValueError(
                f"by holds keys such as {keys[0]!r}, but those that were fitted, of the key columns {own}, "
                f"are such as {next(iter(self.places))!r}; convert them to that type"
            )
        return np.array([*(self.places.get(key, -1) for key in keys), -1])[groups.codes]


@dataclass(frozen=True, eq=False)
class Groups:
    keys: Keys
    codes: np.ndarray  # Each row's place among the keys; -1 for a row whose key, or any part of it, is missing.

    @staticmethod
    def of(by: UserData) -> Groups:
        """`by` is a column of keys, or a mapping or dataframe of several."""
        if isinstance(by, Groups):
            return by
        given = columns.as_mapping(by.to_frame(index=False) if getattr(by, "nlevels", 1) > 1 else by)
        if not isinstance(given, Mapping):
            given = {name if isinstance(name := getattr(by, "name", None), str) and name else "key": by}
        if not given or any(isinstance(column, jax.core.Tracer) for column in given.values()):
            raise TypeError("by needs at least one column of concrete keys; under jit, close over them")
        coded = {name: codes.encode(column, "by") for name, column in given.items()}
        if len(shapes := {part.codes.shape for part in coded.values()}) > 1 or len(min(shapes)) != 1:
            raise ValueError(f"by must hold one key for each row, but has the shape {' and '.join(map(str, shapes))}")

        first, *others = coded.values()
        places, parts = first.codes, [first.labels]
        for labels, more in others:
            combined = np.ma.array(places * len(labels) + more, mask=(places < 0) | (more < 0))
            pairs, places = codes.encode(combined, "by")
            parts = [*(part[pairs // len(labels)] for part in parts), labels[pairs % len(labels)]]

        as_given = dict(zip(given, parts, strict=True))
        if typed := [name for name, part in as_given.items() if _has_own_type(given[name], part)]:
            a_row = np.zeros(len(parts[0]) + 1, np.int64)
            a_row[places] = np.arange(len(places))
            as_given |= {name: columns.taken(given[name], a_row[:-1]) for name in typed}
        return Groups(Keys(dict(zip(given, parts, strict=True)), as_given), places)

    def __len__(self) -> int:
        return len(self.keys)


def _are_same_integers(first: np.ndarray, second: np.ndarray) -> bool:
    return first.dtype == second.dtype and first.dtype.kind in "iu" and np.array_equal(first, second)


def _has_own_type(column: UserData, labels: np.ndarray) -> bool:
    """Whether the column's library has a type for it that NumPy's `labels` would lose, such as categories or a zone."""
    return bool(columns.library_of(column)) and (labels.dtype.kind not in "iuf" or columns.has_categories(column))


def _kind_of(key: Label) -> object:
    """Number, text or another type, for each part of a key. Keys of different kinds are never equal."""
    if isinstance(key, tuple):
        return tuple(map(_kind_of, key))
    is_number = isinstance(key, Number) and not isinstance(key, np.timedelta64)
    return Number if is_number else str if isinstance(key, str) else type(key)
