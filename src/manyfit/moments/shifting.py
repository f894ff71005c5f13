"""How the working columns change when their origins move, in either precision."""

from collections.abc import Callable
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from manyfit.bases.layout import Layout


def column_change(layout: Layout, expansion_at: Callable[[Any], Any], old: Any, new: Any) -> Any:
    """What the columns in `layout.expansion.rows` add to each one, (rows, size, ...), for origins of (atoms, ...)."""
    for_fits = (..., *[None] * (jax.tree.leaves(old)[0].ndim - 1))
    change = expansion_at(new - old) - np.eye(layout.size, dtype=layout.dtype)[layout.expansion.rows][for_fits]
    is_raw = np.array([layout.is_raw(column) for column in ((), *layout.columns)])
    if not is_raw.any():
        return change
    # A raw product is not shifted, but only lowered by its value at the origin.
    return jax.tree.map(partial(jnp.where, is_raw[for_fits]), expansion_at(new) - expansion_at(old), change)
