"""Taking some fits out of results that have their fits first, and putting new ones in their place."""

import jax
import numpy as np

from manyfit.runtime.operands import Operand
from manyfit.types import AnyArray, Index, PyTree


def taken(arrays: PyTree, chosen: Index) -> PyTree:
    """The chosen fits, which are in rising order. An array that all fits share stays so."""
    return jax.tree.map(lambda array: array if len(array) in (1, len(chosen)) else array[chosen], arrays)


def picked(arrays: PyTree, index: Index) -> PyTree:
    return jax.tree.map(lambda array: array[index], arrays)


def patched(whole: PyTree, chosen: Index, part: PyTree, fits: int) -> PyTree:
    """`whole`, which this may write to, with `part` in the place of the `chosen` fits."""

    def patch(array: np.ndarray, new: np.ndarray) -> np.ndarray:
        array = np.repeat(array, fits, axis=0) if len(array) < fits else array
        array[chosen] = new
        return array

    return part if len(chosen) == fits else jax.tree.map(patch, with_blanks(whole, part, fits), part)


def with_blanks(before: PyTree, after: PyTree, fits: int) -> PyTree:
    """`before`, with NaN or zero for each array that only `after` has."""

    def blank(array: AnyArray) -> AnyArray:
        filler = np.nan if array.dtype.kind == "f" else 0
        return array.__array_namespace__().full((fits, *array.shape[1:]), filler, array.dtype)

    def filled(old: PyTree, new: PyTree) -> PyTree:
        return jax.tree.map(blank, new) if old is None else old

    return jax.tree.map(filled, before, after, is_leaf=lambda old: old is None)


def selected(operands: PyTree, chosen: Index, fits: int) -> PyTree:
    """The chosen fits of each `Operand` among a kernel's arguments."""
    if len(chosen) == fits:
        return operands
    return jax.tree.map(lambda leaf: leaf.selected(chosen) if isinstance(leaf, Operand) else leaf, operands)
