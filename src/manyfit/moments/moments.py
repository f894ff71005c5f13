"""The normal equations in a numerically safe form: cross-products about an origin among each fit's own rows."""

from math import isqrt
from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array

from manyfit.arithmetic import stacked
from manyfit.arithmetic.stacked import barrier, inner, take
from manyfit.arithmetic.sums import unfolded
from manyfit.bases.column_spec import ColumnSpec
from manyfit.types import AnyArray


class Moments(NamedTuple):
    """Shapes are those of one fit. In kernels the fits lie along a last axis, and on the host along a first.

    `accumulate.py` and `merge.py` make them in the working precision, and `exact.py` in twice that.
    """

    origin: AnyArray  # (atoms,), in stored values.
    y_shift: AnyArray  # The origin of y, in stored values.
    # Weighted cross-products of [1 | spec.summed | y - y_shift], as an upper triangle by rows.
    # Exact ones are of [1 | working columns | y - y_shift], as a `Twofold` matrix.
    products: AnyArray
    # Weighted sums of the squares of what rounding is relative to (see `Sized`), for each output of a transform.
    # Exact moments have one for each column of `products`.
    sizes: AnyArray
    nobs: AnyArray
    invalid: AnyArray  # How many rows in use hold an infinity, a negative weight or a value outside a domain.
    log_weight: AnyArray = None  # The sum of the logarithms of the weights, if there are any.
    # Only exact moments have these two.
    errors: AnyArray = None  # As `sizes`, of each column's errors. Infinite if products may overflow.
    inverse_weight: AnyArray = None  # The sum of the inverses of the weights, if there are any.

    @property
    def gram(self) -> Array:
        return unfolded(self.products)

    @property
    def with_y(self) -> Array:
        """The last row of `gram`."""
        width = isqrt(2 * len(self.products))
        return barrier(take(self.products, np.arange(width, 0, -1).cumsum() - 1))

    @property
    def sums(self) -> "Moments":
        """All that adds up over rows which are taken about one origin."""
        return self._replace(origin=None, y_shift=None)

    def decayed(self, factor: Array) -> "Moments":
        """With every weight times `factor`. `log_weight` stays, since no statistic of a decayed fit uses it."""
        scaled = self._replace(products=self.products * factor, sizes=self.sizes * factor)
        if self.errors is None:
            return scaled
        return scaled._replace(errors=self.errors * factor, inverse_weight=self.inverse_weight / factor)


def deviations(spec: ColumnSpec, gram: Array, origin: Array) -> Array:
    """The reported columns' weighted standard deviations, fits last. NaN where squares are out of a float's range."""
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
