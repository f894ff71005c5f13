"""Huber's loss (Huber 1964)."""

import numbers
from dataclasses import dataclass

import numpy as np
from jax import Array

from manyfit.losses.irls import ReweightedLoss


@dataclass(frozen=True)
class Huber(ReweightedLoss):
    """For `loss=`: squared within `k` scales of the fit, and absolute beyond.

    The scale is the median absolute residual, over that of the standard normal distribution.
    """

    k: float = 1.345  # It keeps 95% of the efficiency of least squares on normal errors.

    def __post_init__(self) -> None:
        if not (isinstance(self.k, numbers.Real) and 0 < self.k < np.inf):
            raise ValueError(f"k must be one positive number, got {self.k!r}")

    def irls_weights(self, size: Array) -> Array:
        return size.__array_namespace__().minimum(1, self.k / size)
