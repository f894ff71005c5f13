"""The ridge penalty. It is as if each reported slope had been observed to be zero, with that weight."""

import jax.numpy as jnp
import numpy as np
from jax import Array

from manyfit.arithmetic.stacked import barrier, inner
from manyfit.bases.column_spec import ColumnSpec


def penalised(spec: ColumnSpec, gram: Array, origin: Array, ridge: Array | None) -> Array:
    """The working columns' cross-products, with the penalty's imagined rows added. The fits lie last."""
    if ridge is None:
        return gram
    if spec.is_plain:
        return barrier(gram + ridge * np.diag(np.arange(spec.size) > 0)[..., None])
    slopes = barrier(spec.map_to_reported(origin)[1:])
    return barrier(gram + ridge * inner(slopes[:, :, None], slopes[:, None]))


def is_unpenalised(ridge: Array | None) -> Array:
    return jnp.asarray(True) if ridge is None else ridge == 0


def is_out_of_range(penalty: Array | None) -> Array:
    return jnp.asarray(False) if penalty is None else ~((penalty >= 0) & (penalty < jnp.inf))


def interpolates(nobs: Array, rank: Array, ridge: Array | None) -> Array:
    """With no row to spare a fit goes through every point, unless a penalty holds it back."""
    return (nobs == rank) & is_unpenalised(ridge)
