"""Moving sums to a common origin, in either precision: where it lies, and how the working columns change."""

from collections.abc import Callable
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from manyfit.arithmetic.stacked import barrier, inner, per_row
from manyfit.bases.column_spec import ColumnSpec


def common_means(spec: ColumnSpec, origins: Array, weights: Array) -> Array:
    """Of k parts, in stored values. `origins` are (atoms + 1, k, fits), with y's last."""
    # Counted from one of them, equal origins stay equal to the last bit.
    anchor = jnp.where(weights == weights.max(0), origins, -jnp.inf).max(1)
    means = anchor + inner(origins - anchor[:, None], weights / weights.sum(0), 1)
    means = jnp.where(abs(means) < jnp.inf, means, 0)
    is_whole = per_row([unit.is_whole for unit in (*(a.unit for a in spec.atoms), spec.response)], means)
    return barrier(jnp.where(is_whole > 0, means.round(), means))


def column_change(spec: ColumnSpec, expansion_at: Callable[[Any], Any], old: Any, new: Any) -> Any:
    """What the columns in `spec.expansion.rows` add to each one, (rows, size, ...), for origins of (atoms, ...)."""
    for_fits = (..., *[None] * (jax.tree.leaves(old)[0].ndim - 1))
    change = expansion_at(new - old) - np.eye(spec.size, dtype=spec.dtype)[spec.expansion.rows][for_fits]
    is_raw = np.array([spec.is_raw(column) for column in ((), *spec.columns)])
    if not is_raw.any():
        return change
    # A raw product is not shifted, but only lowered by its value at the origin.
    return jax.tree.map(partial(jnp.where, is_raw[for_fits]), expansion_at(new) - expansion_at(old), change)
