"""P-values and critical values, for arrays of NumPy's or of JAX's."""

import math
import numbers
from collections.abc import Callable
from statistics import NormalDist

import jax
import numpy as np

from manyfit.inputs import codes
from manyfit.inputs.floats import as_floats
from manyfit.results import distributions
from manyfit.runtime.backend import Task
from manyfit.runtime.choice import choose
from manyfit.runtime.operands import for_each_fit
from manyfit.types import AnyArray, UserData


def tail(root: AnyArray, numerator: AnyArray, denominator: AnyArray) -> AnyArray:
    """P(F > root²). With a numerator of 1, the two-sided p-value of the t statistic `root`."""
    return _elementwise(distributions.tail, root.dtype, abs(root), numerator, denominator)


def critical_t(level: float, dof: AnyArray, dtype: np.dtype) -> AnyArray:
    """The t that holds `level` of the distribution between itself and its negative."""
    if not (isinstance(level, numbers.Real) and 0 < float(level) < 1):
        raise ValueError(f"level must be one number between 0 and 1, such as 0.95; got {level!r}")
    normal = max(-NormalDist().inv_cdf((1 - float(level)) / 2), float(level))
    if isinstance(dof, jax.Array):
        return _elementwise(distributions.t_quantile, dtype, math.log1p(-level), normal, dof)
    distinct, place = codes.encode(dof, "dof")
    return _elementwise(distributions.t_quantile, dtype, math.log1p(-level), normal, distinct)[place]


def prepare() -> None:
    """Start compiling `tail` and `critical_t` for NumPy arrays, by asking for no values."""
    none = np.zeros(0, choose([]).dtype)
    critical_t(0.5, none, none.dtype)
    tail(none, 1, none)


def fdr(pvalues: UserData, axis: int | tuple[int, ...] | None = None) -> AnyArray:
    """P-values adjusted for the false discovery rate, by Benjamini and Hochberg's (1995) rule. NaN is passed over.

    axis: the axis, or axes, that one family of tests lies along. It is needed if there are several.
    """
    values = as_floats(pvalues, "pvalues")
    if axis is None and values.ndim > 1:
        raise ValueError(
            f"pvalues has shape {values.shape}, so axis= must say what one family of tests is: "
            f"such as axis=0, or axis={tuple(range(values.ndim))} for all of them together"
        )
    if not isinstance(values, jax.core.Tracer) and (outside := values[(values < 0) | (values > 1)]).size:
        raise ValueError(f"pvalues must lie from 0 to 1, but holds {outside[0]}")
    if not (values.ndim and values.size):
        return values[()]
    xp, axes = values.__array_namespace__(), np.lib.array_utils.normalize_axis_tuple(axis or 0, values.ndim)
    last = tuple(range(-len(axes), 0))
    moved = xp.moveaxis(values, axes, last)
    families = moved.reshape(*moved.shape[: -len(axes)], -1)
    order = xp.argsort(families, -1)  # NaN comes last.
    rising = xp.take_along_axis(families, order, -1)
    is_given = rising == rising
    scaled = xp.where(is_given, rising * is_given.sum(-1, keepdims=True) / xp.arange(1, rising.shape[-1] + 1), 1)
    adjusted = xp.where(is_given, xp.minimum.accumulate(scaled[..., ::-1], axis=-1)[..., ::-1], np.nan)
    return xp.moveaxis(xp.take_along_axis(adjusted, xp.argsort(order, -1), -1).reshape(moved.shape), last, axes)


def _elementwise(kernel: Callable[..., jax.Array], dtype: np.dtype, *arguments: AnyArray) -> AnyArray:
    backend, shape = choose(arguments, dtype), np.broadcast_shapes(*map(np.shape, arguments))
    arrays = [array if isinstance(array, jax.Array) else np.asarray(array, dtype) for array in arguments]
    if backend.is_eager:
        columns = tuple(np.broadcast_to(np.asarray(array, dtype), shape).flatten() for array in arrays)
        flat = for_each_fit(columns, math.prod(shape))
    else:
        flat = tuple(backend.operand(array.astype(dtype), shape, 0) for array in arrays)
    task = Task(kernel, flat, 64, lanes=256, slowness=2)
    return backend.deliver(backend.map([task], math.prod(shape)), shape)[()]
