"""How a fit takes its predictors, when it is made and whenever it is applied."""

from dataclasses import dataclass, replace
from types import EllipsisType
from typing import Any

import jax
import numpy as np

from manyfit.bases.design import Input
from manyfit.batching.conversion import Values, as_values
from manyfit.batching.inputs import Predictors
from manyfit.batching.response import Response


@jax.tree_util.register_static
@dataclass(frozen=True)
class Model:
    names: tuple[str, ...]
    inputs: tuple[Input, ...]
    dated: tuple[bool, ...]  # For each argument that held predictors.
    is_matrix: bool
    after_rows: int  # How many axes of y followed that of its observations.
    minimum_norm: bool
    response: Response | None
    is_least_squares: bool
    is_weighted: bool
    is_decayed: bool = False  # Its weights fall with age, and so say nothing of variances.
    per_row: bool = False  # Each row has a fit, so the observations' axis is one of the batch's.

    @property
    def predictors(self) -> tuple[str, ...]:
        return tuple(dict.fromkeys(name for name, _ in self.inputs))

    def axis(self, batch: tuple[int, ...]) -> int | None:
        """Where the observations lie among the axes of this batch, from the front; None for last."""
        if self.per_row:
            return len(batch) - 1 - self.after_rows if self.after_rows else None
        return max(len(batch) - self.after_rows, 0) if self.after_rows and batch else None

    def indexed(self, batch: tuple[int, ...], index: tuple[Any, ...], result: tuple[int, ...]) -> "Model":
        """The model of the fits that `index` selects. The observations keep their place among the axes."""
        if self.per_row:  # Windows that were picked from one row are ordinary fits.
            rows = np.arange(batch[-1 - self.after_rows]).reshape(-1, *[1] * self.after_rows)
            rows = np.asarray(np.broadcast_to(rows, batch)[index])
            along = [k for k in range(rows.ndim) if rows.strides[k] and np.diff(rows, axis=k).any()]
            return replace(self, per_row=bool(along), after_rows=rows.ndim - 1 - along[-1] if along else 0)
        if (axis := self.axis(batch)) is None:
            return replace(self, after_rows=0)
        keys: list[Any] = [
            key if isinstance(key, slice | EllipsisType | None | jax.Array) else np.asarray(key) for key in index
        ]
        spans = [
            0 if key is None or key is ... else key.ndim if getattr(key, "dtype", 0) == "bool" else 1 for key in keys
        ]
        spans = [len(batch) - sum(spans) if key is ... else span for key, span in zip(keys, spans, strict=True)]
        passed = sliced = picked = 0
        for key, span in zip(keys, spans, strict=True):
            if passed >= axis:
                break
            if key is ...:
                sliced += min(span, axis - passed)
            elif key is None or isinstance(key, slice):
                sliced += 1
            else:
                picked = max(picked, 1 if key.dtype == "bool" else key.ndim)
            passed += span
        return replace(self, after_rows=len(result) - sliced - picked - max(axis - passed, 0))

    def read(self, x: Predictors) -> list[Values]:
        """New predictors, checked against those that were fitted."""
        given = [as_values(x.given, "X")] if self.is_matrix else x.read(self.inputs)
        for values, dated in zip(given, self.dated, strict=True):
            if values.dated != dated:
                fitted, got = ("dates", "numbers") if dated else ("numbers", "dates")
                raise TypeError(f"{values.name} was fitted as {fitted}, but holds {got} here")
        if self.is_matrix and given[0].array.shape[-1:] != (len(self.predictors),):
            raise ValueError(f"X has shape {given[0].array.shape}, but was fitted with {len(self.predictors)} columns")
        return given
