"""Where the results of moving windows lie. Tiles have more slots than there are windows.

A row is counted as the user gave it, and a place in the order of `Windows`. A result that has no
window is EMPTY, and any row or place will do for it.
"""

from functools import cached_property
from math import prod

import jax
import numpy as np

from manyfit.layouts.windows.bounds import Tiles
from manyfit.runtime.packing import Placement
from manyfit.solvers.solution import Doubt, Solution
from manyfit.status import Status
from manyfit.types import Index, PyTree, Shape


class InSlots:
    """Where each series is a line of the batch, the results stay in their slots. A view leaves spare ones out."""

    def __init__(self, tiles: Tiles, shape: Shape) -> None:
        self.width, self.shape = tiles.width, shape
        self.placement = None  # Where each slot's result goes, unless it stays.
        self.length = max(-(-shape[-1] // tiles.width), 1) * tiles.width  # A series has whole tiles, and at least one.

    def row_of(self, results: Index) -> Index:
        series, row = np.divmod(results, self.length)
        return series * self.shape[-1] + np.minimum(row, self.shape[-1] - 1)

    row_of_slot = place_of = row_of

    def tile_of(self, results: np.ndarray) -> np.ndarray:
        return results // self.width

    def of_tiles(self, tiles: np.ndarray) -> np.ndarray:
        """The results of these tiles' windows, in rising order."""
        return _slots_of(tiles, self.width)

    def blank_spare(self, answers: PyTree) -> None:
        """Mark the results that have no window, in a tree that has a `status`, so that no later stage takes them."""
        spare = (np.arange(0, len(answers.status), self.length)[:, None] + np.r_[self.shape[-1] : self.length]).ravel()
        answers.status[spare] = Status.EMPTY
        if isinstance(answers, Solution):
            answers.estimate.doubt[spare], answers.estimate.residual_norm[spare] = Doubt.NONE, np.nan

    def shaped(self, arrays: PyTree) -> PyTree:
        """Laid out as the rows are."""
        *series, rows = self.shape
        kept = (*[slice(None)] * len(series), slice(rows))
        return jax.tree.map(lambda array: array.reshape(*series, self.length, *array.shape[1:])[kept], arrays)


class InRows:
    """Each result is written straight to its row. The methods mean what they do in `InSlots`."""

    def __init__(self, width: int, slots: np.ndarray, order: np.ndarray | None, shape: Shape) -> None:
        self.width, self.slots, self.order, self.shape = width, slots, order, shape
        self.placement = Placement(slots, order, prod(shape))

    def row_of(self, results: np.ndarray) -> np.ndarray:
        return results

    def row_of_slot(self, slots: np.ndarray) -> np.ndarray:
        return self._rows(np.searchsorted(self.slots[:-1], slots))

    def place_of(self, results: np.ndarray) -> np.ndarray:
        return results if self.order is None else self._places[results]

    def tile_of(self, results: np.ndarray) -> np.ndarray:
        return self.slots[self.place_of(results)] // self.width

    def of_tiles(self, tiles: np.ndarray) -> np.ndarray:
        slots = _slots_of(tiles, self.width)
        places = np.searchsorted(self.slots, slots)
        return np.sort(self._rows(places[np.searchsorted(self.slots, slots, "right") > places]))

    def blank_spare(self, answers: PyTree) -> None:
        rows = self._rows(np.arange(len(self.slots), prod(self.shape)))
        for array in jax.tree.leaves(answers):
            array[rows] = np.nan if array.dtype.kind == "f" else 0
        answers.status[rows] = Status.EMPTY

    def shaped(self, arrays: PyTree) -> PyTree:
        return jax.tree.map(lambda array: array.reshape(*self.shape, *array.shape[1:]), arrays)

    def _rows(self, places: np.ndarray) -> np.ndarray:
        return places if self.order is None else self.order[places]

    @cached_property
    def _places(self) -> np.ndarray:
        places = np.zeros(prod(self.shape), np.int64)
        places[self._rows(np.arange(len(self.slots)))] = np.arange(len(self.slots))
        return places


def _slots_of(tiles: np.ndarray, width: int) -> np.ndarray:
    return (tiles[:, None] * width + np.arange(width)).ravel()
