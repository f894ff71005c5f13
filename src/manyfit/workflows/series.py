"""Totals over the rows of each series, whether those lie along an axis or in groups."""

from typing import NamedTuple

import numpy as np

from manyfit.inputs.codes import stable_order
from manyfit.types import AnyArray


class Along(NamedTuple):
    axis: int

    def total(self, values: AnyArray) -> AnyArray:
        return values.sum(self.axis)

    def largest(self, values: AnyArray) -> AnyArray:
        return values.max(self.axis, initial=-np.inf)

    def running_count(self, flags: np.ndarray) -> np.ndarray:
        return flags.cumsum(self.axis)

    def in_rows(self, of_series: AnyArray) -> AnyArray:
        """One value for each series, shaped to broadcast against the series' rows."""
        return of_series.__array_namespace__().expand_dims(of_series, self.axis)


class Within(NamedTuple):
    """Series that are groups of rows. The rows lie along the first axis."""

    owners: np.ndarray  # -1 for a row of no group.
    groups: int

    def total(self, values: AnyArray) -> np.ndarray:
        return self._reduced(np.add, np.asarray(values) + 0, 0)

    def largest(self, values: AnyArray) -> np.ndarray:
        return self._reduced(np.fmax, np.asarray(values), -np.inf)

    def running_count(self, flags: np.ndarray) -> np.ndarray:
        order = stable_order(self.owners)
        running, counts = np.empty(len(order), int), self.total(flags)
        running[order] = (flags & (self.owners >= 0))[order].cumsum()
        return running - self.in_rows(counts.cumsum() - counts)

    def in_rows(self, of_series: AnyArray) -> np.ndarray:
        return np.concatenate([of_series, np.zeros((1, *of_series.shape[1:]), of_series.dtype)])[self.owners]

    def _reduced(self, operation: np.ufunc, values: np.ndarray, start: float) -> np.ndarray:
        result = np.full((self.groups + 1, *values.shape[1:]), start, values.dtype)
        operation.at(result, self.owners, values)
        return result[:-1]


Series = Along | Within
