"""The standard deviations of the reported columns, from the moments. The fits lie along the last axis."""

import jax.numpy as jnp
from jax import Array

from manyfit.arithmetic import stacked
from manyfit.arithmetic.stacked import barrier, inner
from manyfit.bases.column_spec import ColumnSpec


def deviations(spec: ColumnSpec, gram: Array, origin: Array) -> Array:
    """Weighted, and dividing by the sum of the weights. NaN where squares are out of a float's range."""
    weight, info = gram[0, 0], jnp.finfo(gram.dtype)
    if spec.is_plain:
        squares = stacked.diagonal(gram)[1:] - gram[0, 1:] * (gram[0, 1:] / weight)
        at_origin = spec.origin_in_days(origin)
    else:
        raw = barrier(spec.map_to_working(origin)[:, 1:])
        centred = gram[1:, 1:] - gram[0, 1:, None] * (gram[0, 1:] / weight)
        squares, at_origin = inner(raw[1:], stacked.multiply(centred, raw[1:])), raw[0]
    in_range = (jnp.maximum(squares, weight * (info.eps * at_origin) ** 2) > info.tiny / info.eps) & (squares < jnp.inf)
    return jnp.where(in_range, jnp.sqrt(jnp.maximum(squares, 0) / weight), jnp.nan)
