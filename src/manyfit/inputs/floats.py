"""Arguments as whole arrays of plain floats, for scoring and drawing, which need no more digits."""

from collections.abc import Sequence

import jax
import jax.numpy as jnp
import numpy as np

from manyfit.inputs.arrays import Values, as_values
from manyfit.types import AnyArray, UserData


def as_floats(given: UserData, name: str, *, like: AnyArray = None, axis: int | None = None) -> AnyArray:
    """NaN stands for what is missing. A single series is shaped to lie along `axis` of the array `like`."""
    array = floats_of(as_values(given, name))
    if axis is not None and array.ndim == 1 and axis < like.ndim:
        return array.reshape(-1, *[1] * (like.ndim - 1 - axis))
    return array


def floats_of(values: Values) -> AnyArray:
    array = values.array
    if isinstance(array, jax.Array):
        return array.astype(jnp.result_type(array, float))
    missing = np.ma.getmask(array) | (values.tick is not None and np.asarray(array) == np.iinfo(np.int64).min)
    array = np.asarray(array).real.astype(np.float64, copy=False)
    array = array * float(values.tick) if values.tick else array
    return np.where(missing, np.nan, array) if np.any(missing) else array


def present(predictors: Sequence[Values], y: AnyArray, axis: int | None) -> AnyArray:
    """Where `y`, an array of floats, and every predictor has a value."""
    mask = y == y
    for values in predictors:
        floats = as_floats(values, values.name, like=y, axis=axis)
        mask = mask & (floats == floats)
    return mask
