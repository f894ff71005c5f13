"""The rows of some fits, and which of them count."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from functools import reduce
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax

from manyfit import tuning
from manyfit.arithmetic.encoded import EncodedArray
from manyfit.arithmetic.stacked import Tree, barrier
from manyfit.bases.design import Design
from manyfit.bases.evaluation import apply_transforms
from manyfit.types import AnyArray


class Output(NamedTuple):
    """What one transform made."""

    values: Array  # (fits, k, rows)
    size: Array  # (fits, k): the largest size of any row; see `Sized`.


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class Rows:
    """Inputs of (fits, rows, k), where k is 1 but for a design matrix. A shared one has one fit."""

    predictors: tuple[EncodedArray, ...]
    y: EncodedArray
    weights: EncodedArray | None = None
    outputs: tuple[Output, ...] | None = None  # The transforms, if they were applied beforehand.
    skip: AnyArray = None  # (fits,): leading rows that belong to another segment.

    def transposed(self, widest: int = 0) -> Rows:
        """With the rows along the last axis, as all arithmetic has them.

        A matrix of up to `widest` columns is taken apart instead, which spares storing its transpose.
        """
        predictors = self.predictors
        if predictors and 1 < (width := (matrix := predictors[0]).values.shape[-1]) <= widest:
            predictors = tuple(matrix.holding(matrix.values[..., k : k + 1]) for k in range(width))
        predictors, y, weights = transpose((predictors, self.y, self.weights))
        return Rows(predictors, y, weights, self.outputs, self.skip)

    def every(self, step: int) -> Rows:
        """One row from the middle of each `step`. There must be no `skip`."""
        few = slice(step // 2, None, step)
        predictors, y, weights = jax.tree.map(lambda array: array[:, few], (self.predictors, self.y, self.weights))
        outputs = self.outputs and tuple(Output(values[..., few], size) for values, size in self.outputs)
        return Rows(predictors, y, weights, outputs)


class RowMask(NamedTuple):
    """Masks and weights of (..., 1, rows)."""

    used: Array
    invalid: Array | None
    weights: Array | None  # Meaningful in used rows only.

    def keep(self, values: Array) -> Array:
        return jnp.where(self.used, values, 0)

    def weigh(self, values: Array) -> Array:
        return self.keep(values if self.weights is None else values * self.weights)


def transpose(inputs: Tree) -> Tree:
    return jax.tree.map(lambda array: array.swapaxes(-1, -2), inputs)


def transform_rows(design: Design, predictors: Sequence[EncodedArray]) -> tuple[Output, ...]:
    """Apply the transforms to transposed predictors."""
    made = apply_transforms(design, predictors)
    return tuple(Output(values.high, jnp.where(jnp.isfinite(size), size, 0).max(-1)) for values, size in made)


def transform_shared(design: Design, predictors: Sequence[EncodedArray]) -> tuple[Output, ...]:
    return transform_rows(design, transpose(predictors))


def row_mask(rows: Rows, outputs: Sequence[Array] = ()) -> RowMask:
    """Tell the rows in use, and those among them that make a fit invalid. `rows` is transposed."""
    weights = None if rows.weights is None else rows.weights.rounded()
    given = [encoded.rounded() for encoded in (*rows.predictors, rows.y)]
    bulk = _bulk(given if weights is None else [*given, weights])
    if sum(piece.shape[-2] for piece in given) > tuning.FEW_INPUTS:
        bulk = barrier(bulk)
    used = bulk == bulk if len(given) > 1 or weights is not None else given[0] == given[0]
    sound = (bulk + _bulk(outputs) if outputs else bulk) < jnp.inf
    if weights is not None:
        used, sound = used & (weights != 0), sound & (weights > 0)
    if rows.skip is not None:
        used &= jnp.arange(used.shape[-1]) >= rows.skip[..., None, None]
    return RowMask(used, used & ~sound, weights)


def stand_ins(inputs: Tree, used: Array) -> Tree:
    """Transposed `inputs`, in which rows not in use hold the values of one that is.

    A NaN that is masked after it has been used still poisons a derivative.
    """
    if not used.size:
        return inputs
    fit, _, row = jnp.unravel_index(jnp.argmax(used), used.shape)

    def replaced(values: Array) -> Array:
        return jnp.where(used, values, lax.stop_gradient(values[jnp.minimum(fit, len(values) - 1), :, row])[:, None])

    return jax.tree.map(replaced, inputs)


def _bulk(pieces: Sequence[Array]) -> Array:
    """Per row: NaN if any value is, else infinite if any is. The scale keeps the sum in range."""

    def across(piece: Array) -> Array:
        width = piece.shape[-2]
        if width > tuning.UNROLLED_MASK:
            return (abs(piece) * 2.0**-12).sum(-2, keepdims=True)
        return reduce(jnp.add, (abs(piece[..., k : k + 1, :]) * 2.0**-12 for k in range(width)))

    return reduce(jnp.add, map(across, pieces))
