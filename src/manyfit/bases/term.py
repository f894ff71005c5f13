"""Columns from the user's own function."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from manyfit.arithmetic.twofold import Twofold
from manyfit.bases.basis import Basis, Column, pytree
from manyfit.bases.transform import Transform
from manyfit.types import AnyArray, PyTree

if TYPE_CHECKING:
    from jax.extend.core import Jaxpr


@dataclass(frozen=True)
class _Traced:
    """What a function computed when it was traced. Terms with equal traces share a compiled program."""

    function: Callable[[Array], PyTree]
    text: str
    jaxpr: "Jaxpr" = field(compare=False)


@pytree
class Term(Transform):
    function: Callable[[Array], PyTree] = field(metadata={"static": True})
    labels: tuple[str, ...] = field(metadata={"static": True})
    traced: _Traced | None = field(default=None, metadata={"static": True})
    captured: tuple[AnyArray, ...] = ()

    reads_all_digits = False

    def names(self, x: Column) -> tuple[str, ...]:
        return self.labels

    def prepared(self, dtype: np.dtype) -> Transform:
        """Trace afresh, so that what the function captures is current and can be differentiated."""
        name, count = self.labels[0], len(self.labels)
        scalar = jax.ShapeDtypeStruct((), dtype)
        try:
            closed = jax.make_jaxpr(lambda x: jnp.asarray(self.function(x)))(scalar)
        except (TypeError, IndexError, ValueError) as error:
            raise TypeError(f"term {name!r} must be a function of one number, written with jax.numpy") from error
        (result,) = closed.out_avals
        if result.shape not in [(count,)] + [()] * (count == 1) or result.dtype.kind == "c":
            wanted = "one real number" if count == 1 else f"{count} real numbers"
            raise TypeError(f"term {name!r} must give {wanted} for each x, but gives {result.str_short()}")
        traced = _Traced(self.function, str(closed.jaxpr), closed.jaxpr)
        return Term(self.function, self.labels, traced, tuple(closed.consts), on=self.on)

    def evaluate(self, x: Twofold) -> Array:
        from jax.extend import core  # At the top, this would be a quarter of the time to import manyfit.

        assert self.traced is not None
        function = core.jaxpr_as_fun(core.ClosedJaxpr(self.traced.jaxpr, self.captured))
        columns = jnp.vectorize(lambda value: function(value)[0].reshape(-1), signature="()->(k)")(x.high[..., 0, :])
        return columns.swapaxes(-1, -2).astype(x.high.dtype)


def term(function: Callable[[Array], PyTree], name: str | Sequence[str], *, on: str | None = None) -> Basis:
    """`function` of each x, written with `jax.numpy`. With a list of names it gives one number for each of them."""
    labels = tuple(name) if isinstance(name, list | tuple) else (name,)
    if not (callable(function) and labels and all(isinstance(label, str) for label in labels)):
        raise TypeError(f"term takes a function and a name, or a list of names; got {function!r} and {name!r}")
    return Term(function, tuple(map(str, labels)), on=on)
