"""Where the results of moving windows lie. Tiles have more slots than there are windows.

A row is counted as the user gave it, and a place in the order of `Windows`. A result that has no
window is EMPTY, and any row or place will do for it.
"""

from functools import cached_property
from math import prod
from typing import Any, Protocol

import jax
import numpy as np

from manyfit.layouts.windows.bounds import Tiles
from manyfit.runtime.packing import Placement
from manyfit.solvers.solution import Doubt, Solution
from manyfit.status import Status


class Results(Protocol):
    @property
    def placement(self) -> Placement | None:
        """Where each slot's result goes, unless it stays."""

    def row_of(self, results: np.ndarray) -> np.ndarray: ...

    def row_of_slot(self, slots: np.ndarray) -> np.ndarray: ...

    def place_of(self, results: np.ndarray) -> np.ndarray: ...

    def tile_of(self, results: np.ndarray) -> np.ndarray: ...

    def of_tiles(self, tiles: np.ndarray) -> np.ndarray:
        """The results of their windows, in rising order."""

    def blank_spare(self, answers: Any) -> None:
        """Mark the results that have no window, in a tree of arrays that has a `status`."""

    def shaped(self, arrays: Any) -> Any:
        """Laid out as the rows are."""


def results_for(tiles: Tiles, order: np.ndarray | None, shape: tuple[int, ...]) -> Results:
    return _InSlots(tiles, shape) if tiles.slots is None else _InRows(tiles.width, tiles.slots, order, shape)


class _InSlots:
    """Where each series is a line of the batch, the results stay in their slots. A view leaves spare ones out."""

    placement = None

    def __init__(self, tiles: Tiles, shape: tuple[int, ...]) -> None:
        self.width, self.shape, self.length = tiles.width, shape, tiles.slots_for(shape[-1])

    def row_of(self, results: np.ndarray) -> np.ndarray:
        series, row = np.divmod(results, self.length)
        return series * self.shape[-1] + np.minimum(row, self.shape[-1] - 1)

    def row_of_slot(self, slots: np.ndarray) -> np.ndarray:
        return self.row_of(slots)

    place_of = row_of

    def tile_of(self, results: np.ndarray) -> np.ndarray:
        return results // self.width

    def of_tiles(self, tiles: np.ndarray) -> np.ndarray:
        return _slots_of(tiles, self.width)

    def blank_spare(self, answers: Any) -> None:
        """Just enough to keep them out of reviews."""
        spare = (np.arange(0, len(answers.status), self.length)[:, None] + np.r_[self.shape[-1] : self.length]).ravel()
        answers.status[spare] = Status.EMPTY
        if isinstance(answers, Solution):
            answers.estimate.doubt[spare], answers.estimate.residual_norm[spare] = Doubt.NONE, np.nan

    def shaped(self, arrays: Any) -> Any:
        *series, rows = self.shape
        kept = (*[slice(None)] * len(series), slice(rows))
        return jax.tree.map(lambda array: array.reshape(*series, self.length, *array.shape[1:])[kept], arrays)


class _InRows:
    """Each result is written straight to its row."""

    def __init__(self, width: int, slots: np.ndarray, order: np.ndarray | None, shape: tuple[int, ...]) -> None:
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

    def blank_spare(self, answers: Any) -> None:
        rows = self._rows(np.arange(len(self.slots), self.placement.room))
        for array in jax.tree.leaves(answers):
            array[rows] = np.nan if array.dtype.kind == "f" else 0
        answers.status[rows] = Status.EMPTY

    def shaped(self, arrays: Any) -> Any:
        return jax.tree.map(lambda array: array.reshape(*self.shape, *array.shape[1:]), arrays)

    def _rows(self, places: np.ndarray) -> np.ndarray:
        return places if self.order is None else self.order[places]

    @cached_property
    def _places(self) -> np.ndarray:
        places = np.zeros(self.placement.room, np.int64)
        places[self._rows(np.arange(len(self.slots)))] = np.arange(len(self.slots))
        return places


def _slots_of(tiles: np.ndarray, width: int) -> np.ndarray:
    return (tiles[:, None] * width + np.arange(width)).ravel()
