"""Fits that have a key each: the groups of a long table, or the columns of a wide one."""

from __future__ import annotations

from dataclasses import dataclass, fields, replace
from difflib import get_close_matches
from typing import Any

import numpy as np

from manyfit.inputs import arguments
from manyfit.inputs.keys import Keys
from manyfit.inputs.labels import as_label, text_of
from manyfit.inputs.matching import Axis
from manyfit.results.fit import Fit


@dataclass(frozen=True, repr=False, eq=False)
class LabelledFit(Fit):
    """A `Fit` whose first axis has `keys`. It is not a pytree."""

    _keys: Keys
    _is_grouped: bool  # Each row belongs to one key, and `by=` says which.
    _library: str | None  # That of the user's dataframe.

    @property
    def keys(self) -> np.ndarray:
        """Groups' keys are sorted, and are tuples if they come from several columns."""
        return self._keys.array.copy()

    def sel(self, key: Any) -> Fit:
        """The fit of one key."""
        if (place := self._keys.places.get(as_label(key))) is None:
            texts = {text_of(known): known for known in self._keys.places}
            near = "".join(f"; did you mean {texts[match]!r}?" for match in get_close_matches(text_of(key), texts, 1))
            raise KeyError(f"there is no fit for the key {key!r}{near}")
        return self[place]

    def __getitem__(self, index: Any) -> Fit:
        """A selection along the first axis alone keeps its keys."""
        chosen = self._unlabelled()[index]
        places = None if isinstance(index, tuple) else np.arange(len(self))[index] if np.ndim(index) < 2 else None
        if places is None or places.ndim != 1 or len(chosen.shape) != len(self.shape):
            return chosen
        return replace(self, **{f.name: getattr(chosen, f.name) for f in fields(chosen)}, _keys=self._keys[places])

    def _axes(self) -> list[Keys]:
        return [self._keys, *super()._axes()[1:]]

    def _for_each_fit(self, given: Any, name: str, more: tuple[Axis, ...]) -> Any:
        if not self._is_grouped:
            return super()._for_each_fit(given, name, more)
        return arguments.for_each_fit(
            given, name, self._model.axes[1 - len(self.shape) :] * (len(self.shape) > 1) + more, self._keys
        )

    def _fit_of_each_row(self, by: Any, x: Any) -> np.ndarray | None:
        if not self._is_grouped:
            return super()._fit_of_each_row(by, x)
        if by is None:
            raise TypeError("this fit is of groups, so pass by= with each row's key; or pick one with .sel(key)")
        return self._keys.find(by)
