"""Indicators of a predictor's levels."""

from collections.abc import Iterable
from dataclasses import field

import numpy as np
from jax import Array

from manyfit.arithmetic.twofold import Twofold
from manyfit.bases.basis import Basis, Column, Scope, pytree, require_within_limit
from manyfit.bases.transform import Transform
from manyfit.inputs.labels import as_label, text_of
from manyfit.types import Label


@pytree
class Categorical(Basis):
    levels: tuple[Label, ...] | None = field(metadata={"static": True})
    drop_first: bool = field(metadata={"static": True})
    on: str | None = field(metadata={"static": True})

    def columns(self, scope: Scope) -> tuple[Column, ...]:
        codes, levels = scope.coded(self.on, self.levels)
        require_within_limit(len(levels) - self.drop_first)
        if len(levels) <= self.drop_first:
            return ()
        return scope.outputs(Indicators(len(levels), self.drop_first, tuple(map(text_of, levels))), codes)


@pytree
class Indicators(Transform):
    """One column of zeros and ones for each level. The argument is each row's place among the levels."""

    count: int = field(metadata={"static": True})
    drop_first: bool = field(metadata={"static": True})
    labels: tuple[str, ...] = field(default=(), metadata={"static": True})

    def names(self, x: Column) -> tuple[str, ...]:
        return tuple(f"{x.name}[{label}]" for label in self.labels[self.drop_first :])

    def prepared(self, dtype: np.dtype) -> Transform:
        """A copy without the labels, so that data with other levels reuse the compiled program."""
        return Indicators(self.count, self.drop_first)

    def evaluate(self, x: Twofold) -> Array:
        return (x.high == np.arange(self.drop_first, self.count)[:, None]).astype(x.high.dtype)


def categorical(levels: Iterable[Label] | None = None, drop_first: bool = True, *, on: str | None = None) -> Basis:
    """An indicator for each level but the first. The predictor may hold text, numbers or dates.

    The order is that of `levels`, else the column's own order of categories, else sorted.
    """
    if levels is not None:
        if isinstance(levels, str | bytes | set | frozenset) or not np.iterable(levels):
            raise TypeError(f"levels must be a list, got {levels!r}")
        levels = tuple(map(as_label, levels))
        if not levels or len(set(levels)) < len(levels) or None in levels:
            raise ValueError(f"levels must list each level once, and no missing value; got {list(levels)}")
    if not isinstance(drop_first, bool | np.bool_):
        raise TypeError(f"drop_first must be True or False, got {drop_first!r}")
    return Categorical(levels, bool(drop_first), on)
