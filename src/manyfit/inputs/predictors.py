"""The predictors that a basis asks for, read from what the user passed as x."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from manyfit.inputs import codes, columns
from manyfit.inputs.arrays import Values, as_values
from manyfit.inputs.labels import as_label, listed
from manyfit.types import Label, UserData

UNSEEN = np.inf  # The code of a value that is none of the levels.


class Input(NamedTuple):
    """A predictor as a basis reads it: as numbers, or as each value's place among `levels`."""

    name: str
    levels: tuple[Label, ...] | None = None


class Predictors:
    """The user's x, read by name. The levels of each predictor are found at most once."""

    def __init__(self, x: UserData, unused: Sequence[tuple[Input, frozenset[Label]]] = ()) -> None:
        """The values in `unused`, which come from the method of that name at fitting time, count as missing."""
        self.given, self.x, self._unused = x, columns.as_mapping(x), dict(unused)
        self._coded: dict[str, codes.Coded] = {}

    @property
    def names(self) -> tuple[str, ...]:
        if not isinstance(self.x, Mapping):
            return ("x",)
        if not self.x or not all(isinstance(name, str) for name in self.x):
            raise ValueError(f"x must map at least one name, a string, to its values; got the keys {list(self.x)}")
        return tuple(self.x)

    def read(self, inputs: Sequence[Input]) -> list[Values]:
        names = list(dict.fromkeys(name for name, _ in inputs))
        if not isinstance(self.x, Mapping) and len(names) > 1:
            raise TypeError(f"x must be a mapping with the predictors {names}")
        if isinstance(self.x, Mapping) and (absent := [name for name in names if name not in self.x]):
            raise ValueError(f"x lacks the predictors {absent}; it has {list(self.x)}")
        return [self._values(name, levels) for name, levels in inputs]

    def read_all(self) -> list[Values]:
        return self.read(list(map(Input, self.names)))

    def coded(self, name: str) -> codes.Coded:
        given, title = self._given(name)
        if isinstance(given, jax.core.Tracer):
            cure = "pass them, as in categorical([0, 1, 2])"
            raise TypeError(f"{title} is traced, so its levels cannot be found; {cure}")
        if name not in self._coded:
            self._coded[name] = codes.encode(given, title)
        return self._coded[name]

    def unused(self, inputs: Sequence[Input]) -> tuple[tuple[Input, frozenset[Label]], ...]:
        """The values that are none of their input's levels. After a fit, they stand only in rows that it left out."""
        coded = [wanted for wanted in inputs if wanted.levels is not None and wanted.name in self._coded]
        others = (frozenset(map(as_label, self._coded[name].labels)) - set(levels or ()) for name, levels in coded)
        return tuple((wanted, values) for wanted, values in zip(coded, others, strict=True) if values)

    def require_seen(self, wanted: Input, is_unseen: np.ndarray) -> None:
        """`is_unseen` marks, in the predictor's own shape, the values that matter and are none of the levels."""
        if is_unseen.any():
            labels, places = self.coded(wanted.name)
            label, known = as_label(labels[places[is_unseen][0]]), listed(wanted.levels or (), 12)
            raise ValueError(f"{self._given(wanted.name)[1]} holds {label!r}, which is not among its levels: {known}")

    def _given(self, name: str) -> tuple[UserData, str]:
        return (self.x[name], f"x[{name!r}]") if isinstance(self.x, Mapping) else (self.x, "x")

    def _values(self, name: str, levels: tuple[Label, ...] | None) -> Values:
        given, title = self._given(name)
        if levels is None:
            return as_values(given, title)
        if isinstance(given, jax.core.Tracer):
            found = jnp.select([given == level for level in levels], list(range(len(levels))), UNSEEN)
            return Values(title, jnp.where(given == given, found, np.nan))
        labels, places = self.coded(name)
        place_of: dict[Label, float] = dict.fromkeys(self._unused.get(Input(name, levels), ()), np.nan)
        place_of |= {level: k for k, level in enumerate(levels)}
        table = np.array([*(place_of.get(as_label(label), UNSEEN) for label in labels), np.nan], np.float32)
        return Values(title, np.asarray(table[places]))
