"""The names that a fit keeps from the user's groups, dataframe or table."""

from collections.abc import Collection, Mapping, Sequence
from typing import NamedTuple

import numpy as np

from manyfit.inputs import columns
from manyfit.inputs.arrays import Values, as_values, side_by_side
from manyfit.inputs.keys import Keys
from manyfit.inputs.labels import nearest
from manyfit.types import Index, UserData

ROW = "row"  # The stand-in predictor of a formula that has none, and still needs its rows counted.


class Labels(NamedTuple):
    """A plain `Fit` has the defaults, and only a `TableFit` has `responses`."""

    keys: Keys = Keys({}, {})  # Along the first axis of the batch.
    is_grouped: bool = False  # Each row belongs to one key, and `by=` says which.
    library: str | None = None  # The library of the user's dataframe.
    responses: tuple[str, ...] = ()
    weights: str | None = None  # The name of the table's column of weights.

    def along(self, batch: tuple[int, ...]) -> list[Keys]:
        """The keys along each axis of the batch. An axis with none is numbered."""
        if self.responses:
            return [self.keys] * self.is_grouped + [response_keys(self.responses)] * (len(self.responses) > 1)
        names = ["fit"] if len(batch) == 1 else [f"fit_{k}" for k in range(len(batch))]
        numbered = [Keys.plain(name, np.arange(size)) for name, size in zip(names, batch, strict=True)]
        return [self.keys, *numbered[1:]] if self.keys.parts else numbered

    def owners(self, by: UserData, x: UserData) -> Index | None:
        """Each row's place among the keys, or -1; None unless the fit is of groups. A table `x` supplies `by`."""
        if not self.is_grouped:
            if by is not None:
                raise TypeError("by= is for a fit of groups, and this is not one")
            return None
        if by is None and self.responses and isinstance(table := columns.as_mapping(x), Mapping):
            by = pick_columns(table, self.keys.parts)
        if by is None:
            raise TypeError("this fit is of groups, so pass by= with each row's key; or pick one with .sel(key)")
        return self.keys.find(by)


def response_keys(responses: Sequence[str]) -> Keys:
    return Keys.plain("response", np.array(responses, object))


def pick_columns(table: Mapping[str, UserData], names: Collection[str]) -> dict[str, UserData]:
    for name in names:
        if name not in table:
            known = list(table)
            raise ValueError(f"the table has no column {name!r}{nearest(name, known) or f'; it has {known[:20]}'}")
    return {name: table[name] for name in names}


def read_responses(table: UserData, responses: Sequence[str]) -> Values:
    """(rows,) for one response, and (rows, responses) for several."""
    picked = pick_columns(columns.as_mapping(table), responses)
    parts = [as_values(column, f"column {name!r}") for name, column in picked.items()]
    return parts[0] if len(parts) == 1 else side_by_side(parts, "the responses")
