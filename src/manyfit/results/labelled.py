"""Fits that have a key each: the groups of a long table, or the columns of a wide one."""

from dataclasses import dataclass, replace
from difflib import get_close_matches

import numpy as np

from manyfit.inputs.keys import Keys
from manyfit.inputs.labels import as_label, text_of
from manyfit.inputs.matching import Axis
from manyfit.plots.panels import Panels
from manyfit.results.fit import Fit
from manyfit.results.model import Labels, Subscript, read_responses, response_keys
from manyfit.types import AnyArray, Label, UserData


@dataclass(frozen=True, repr=False, eq=False)
class LabelledFit(Fit):
    """A `Fit` whose first axis has `keys`. It is not a pytree."""

    _labels: Labels

    @property
    def keys(self) -> np.ndarray:
        """Groups' keys are sorted, and are tuples if they come from several columns."""
        return self._labels.keys.array.copy()

    def sel(self, key: Label) -> Fit:
        """The fit of one key."""
        if (place := self._labels.keys.places.get(as_label(key))) is None:
            texts = {text_of(known): known for known in self._labels.keys.places}
            near = "".join(f"; did you mean {texts[match]!r}?" for match in get_close_matches(text_of(key), texts, 1))
            raise KeyError(f"there is no fit for the key {key!r}{near}")
        return self[place]

    def __getitem__(self, index: Subscript) -> Fit:
        """A selection along the first axis alone keeps its keys. One group of a table keeps its several responses."""
        chosen, labels = self._unlabelled()[index], self._labels
        if isinstance(index, tuple) or np.ndim(index) > 1 or (labels.responses and not labels.is_grouped):
            return chosen
        if len(labels.responses) > 1 and isinstance(index, int | np.integer):
            labels = labels._replace(keys=response_keys(labels.responses), is_grouped=False)
            return TableFit(chosen._solution, chosen._design, replace(chosen._model, after_rows=1), labels)
        if (places := np.arange(len(self))[index]).ndim != 1 or len(chosen.shape) != len(self.shape):
            return chosen
        return type(self)(chosen._solution, chosen._design, chosen._model, labels._replace(keys=labels.keys[places]))


@dataclass(frozen=True, repr=False, eq=False)
class TableFit(LabelledFit):
    """The fit of a formula. Its axes are the groups, if there are any, then the responses, if there are several.

    Where a `Fit` takes x, y, `by` and `weights`, a `TableFit` finds them all in one table.
    """

    @property
    def responses(self) -> tuple[str, ...]:
        return self._labels.responses

    def residuals(self, x: UserData, y: UserData = None, *, by: UserData = None) -> AnyArray:
        return super().residuals(x, read_responses(x, self.responses) if y is None else y, by=by)

    def plot(self, x: UserData, y: UserData = None, ax: Panels | None = None, *, by: UserData = None) -> Panels:
        return super().plot(x, read_responses(x, self.responses) if y is None else y, ax, by=by)


def with_keys(fit: Fit, keys: Keys, is_grouped: bool, library: str | None) -> LabelledFit:
    return LabelledFit(fit._solution, fit._design, fit._model, Labels(keys, is_grouped, library))


def as_table_fit(fit: Fit, labels: Labels, axes: tuple[Axis, ...]) -> TableFit:
    return TableFit(fit._solution, fit._design, replace(fit._model, axes=axes), labels)
