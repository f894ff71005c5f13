"""Fitting g(y) instead of y."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import TypeAlias

import jax
import jax.numpy as jnp
import numpy as np

from manyfit.types import AnyArray

NAMES = ("log", "log10", "sqrt")
Elementwise: TypeAlias = Callable[[AnyArray], AnyArray]


@dataclass(frozen=True)
class Response:
    """One of `NAMES`, or the user's pair of a function and its inverse."""

    choice: str | tuple[Elementwise, Elementwise]

    @staticmethod
    def of(given: object) -> "Response | None":
        if given is None:
            return None
        if isinstance(given, str) and given in NAMES:
            return Response(given)
        if isinstance(given, tuple | list) and len(given) == 2 and all(map(callable, given)):
            return Response((given[0], given[1]))
        raise ValueError(f"response must be one of {NAMES} or a pair of functions (g, g_inverse), got {given!r}")

    def forward(self, y: AnyArray) -> AnyArray:
        """g(y). A missing value stays NaN; one outside the domain becomes infinite, and makes its fit invalid."""
        xp = y.__array_namespace__()
        function = getattr(xp, self.choice) if isinstance(self.choice, str) else self.choice[0]
        values = _elementwise(function, y)
        return xp.where(xp.isfinite(values) & xp.isfinite(y), values, xp.where(xp.isnan(y), np.nan, np.inf))

    def inverse(self, values: AnyArray) -> AnyArray:
        xp = values.__array_namespace__()
        inverses = {"log": xp.exp, "log10": lambda v: xp.power(10.0, v), "sqrt": xp.square}
        return _elementwise(inverses[self.choice] if isinstance(self.choice, str) else self.choice[1], values)

    def inverse_of_interval(self, low: AnyArray, high: AnyArray) -> tuple[AnyArray, AnyArray]:
        xp = low.__array_namespace__()
        if self.choice == "sqrt":  # No y has a negative root.
            low, high = xp.maximum(low, 0), xp.maximum(high, 0)
        ends = self.inverse(low), self.inverse(high)
        return xp.minimum(*ends)[()], xp.maximum(*ends)[()]


def _elementwise(function: Elementwise, values: AnyArray) -> AnyArray:
    if isinstance(values, jax.Array):
        # Values whose result is not finite are cut off from the gradient, which they would turn into NaN.
        fixed = jax.lax.stop_gradient(values)
        return function(jnp.where(jnp.isfinite(function(fixed)), values, fixed))
    # The function may be written with NumPy or with JAX. Either way it must give float64 numbers at once.
    with np.errstate(all="ignore"), jax.enable_x64(True), jax.ensure_compile_time_eval():
        result = np.asarray(function(values), values.dtype)
    if result.shape != values.shape:
        raise ValueError(f"the response's functions must keep the shape, but made {result.shape} of {values.shape}")
    return result
