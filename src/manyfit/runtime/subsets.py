"""Taking some fits out of results that have their fits first, and putting new ones in their place."""

from collections.abc import Iterable

import jax
import numpy as np

from manyfit.types import AnyArray, Index, PyTree


def picked(arrays: PyTree, index: Index) -> PyTree:
    return jax.tree.map(lambda array: array[index], arrays)


def joined(parts: Iterable[PyTree]) -> PyTree:
    """The fits of all the parts, one part after another."""
    return jax.tree.map(lambda *arrays: np.concatenate(arrays), *parts)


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
