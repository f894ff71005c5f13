"""A covariance for errors that are correlated in time too (Newey and West 1987)."""

from dataclasses import dataclass

import jax.numpy as jnp
import numpy as np
from jax import Array

from manyfit.arithmetic.stacked import barrier
from manyfit.bases.basis import whole_number
from manyfit.covariance.heteroskedastic import Heteroskedastic
from manyfit.covariance.sandwich import Covariance, Residuals
from manyfit.solvers.fitted_rows import each_row


@dataclass(frozen=True)
class NeweyWest(Covariance):
    """For `cov=`: allows for correlation between rows up to `lags` apart, with Bartlett's weights."""

    lags: int

    def __post_init__(self) -> None:
        whole_number(self.lags, "lags", 0, 2**30)

    def scores(self, residuals: Residuals) -> Array:
        return _moving_sums(barrier(Heteroskedastic(0).scores(residuals)), residuals.used, jnp.asarray(self.lags))


def _moving_sums(scores: Array, used: Array, lags: Array) -> Array:
    """Sums over `lags` + 1 rows in use, whose cross-products are the scores' with Bartlett's weights.

    The scores add up to zero, so a sum that reaches past the last row is minus all that came before it.
    """
    fits, _, rows = scores.shape
    used, index = jnp.broadcast_to(used[:, 0], (fits, rows)), np.arange(rows, dtype=np.int32)
    place = jnp.where(used, used.cumsum(-1, dtype=jnp.int32) - 1, rows)
    closed = jnp.zeros_like(scores).at[np.arange(fits)[:, None], :, place].set(scores.swapaxes(1, 2), mode="drop")
    running, count = barrier(closed.cumsum(-1)), each_row(used.sum(-1, dtype=jnp.int32))
    before = jnp.where(index > lags, running.at[..., index - lags - 1].get(mode="clip"), 0)
    sums = [jnp.where(index < count, running - before, 0)]
    sums += [jnp.where((index < count - 1) & (index >= count - 1 - lags), running, 0)]
    return jnp.concatenate(sums, -1) / jnp.sqrt(lags.astype(scores.dtype) + 1)
