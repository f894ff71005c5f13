"""Running kernels on JAX arrays as one program: on accelerators, and inside `jit`, `vmap` and `grad`."""

from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass, replace
from functools import partial
from math import prod
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from manyfit.arithmetic.encoded import EncodedArray
from manyfit.arithmetic.sums import Ops
from manyfit.arithmetic.twofold import exact_sum
from manyfit.inputs.arrays import Values
from manyfit.runtime import shards
from manyfit.runtime.backend import Task
from manyfit.runtime.operands import Operand
from manyfit.runtime.programs import standard_rules
from manyfit.runtime.shards import Batched
from manyfit.runtime.storage import storage_for

FEW_BLOCKS = 4  # Not worth a loop.


@dataclass(frozen=True)
class Traced:
    """Computes in `dtype`, wherever the arrays are."""

    dtype: np.dtype

    def ops(self, may_reorder: bool = False) -> Ops:
        return Ops.MATRIX

    def reading(self, values: Values, batch: tuple[int, ...], rank: int = 2, *, share: bool = True) -> EncodedArray:
        array = values.array
        stored, unit = storage_for(values, self.dtype, keeps_64_bits())
        if isinstance(array, np.ndarray):
            array = Operand(array, (), array.ndim, stored, values).whole()[0]
        elif values.response:
            array = values.response.forward(array.astype(self.dtype))
            unit = replace(unit, error=2 * float(np.finfo(np.float32).eps)) if self.dtype == np.float32 else unit
        elif stored.kind == "c":  # Unsigned integers.
            low = array % 2048
            array = lax.complex(*jax.tree.leaves(exact_sum((array - low).astype(self.dtype), low.astype(self.dtype))))
        return EncodedArray(_batched(jnp.asarray(array, stored), batch, rank), unit)

    def operand(self, array: Any, batch: tuple[int, ...], rank: int) -> Batched:
        """Part of an earlier result, of (*batch, ...) with `rank` axes for each fit."""
        return _batched(jnp.asarray(array, self.dtype if array.dtype.kind == "f" else None), batch, rank)

    def constant(self, number: Any) -> Any:
        """A basis's number, as a result holds it."""
        return jnp.asarray(number, self.dtype)

    def deliver(self, results: Any, batch: tuple[int, ...], front: int = 1) -> Any:
        def shaped(leaf: Any) -> Array:
            if shards.is_batched(leaf):
                return leaf.array
            return jnp.broadcast_to(leaf, (prod(batch), *leaf.shape[1:])).reshape(batch + leaf.shape[1:])

        return jax.tree.map(shaped, results, is_leaf=shards.is_batched)

    def run(self, tasks: Sequence[Task], fits: int) -> Any:
        (task,) = tasks
        with standard_rules():
            return shards.run(task.kernel, task.arguments)

    def precision(self) -> AbstractContextManager[None]:
        return nullcontext()


def keeps_64_bits() -> bool:
    return bool(jax.dtypes.canonicalize_dtype(np.float64) == np.float64)


def in_blocks(kernel: Callable[[Any], Any], inputs: Any, fits: int, size: int) -> Any:
    """`kernel(inputs)`, `size` fits at a time, so that what it works on stays in a CPU's cache."""
    if fits <= FEW_BLOCKS * size:
        return kernel(inputs)

    @jax.jit
    def one_block(start: Array, inputs: Any) -> Any:
        return kernel(jax.tree.map(lambda a: lax.dynamic_slice_in_dim(a, start, size) if len(a) == fits else a, inputs))

    def step(turn: Array, results: Any) -> Any:
        start = jnp.minimum(turn * size, fits - size)  # The last block reaches back.
        return jax.tree.map(
            partial(lax.dynamic_update_slice_in_dim, start_index=start, axis=0), results, one_block(start, inputs)
        )

    shapes = one_block.eval_shape(np.int32(0), inputs)
    room = jax.tree.map(lambda part: jnp.zeros((fits, *part.shape[1:]), part.dtype), shapes)
    return lax.fori_loop(np.int32(0), np.int32(-(-fits // size)), step, room)


def revisit(kernel: Callable[..., Any], chosen: Array, results: Any, inputs: Any, size: int) -> Any:
    """Replace the `chosen` fits' results by `kernel(inputs, results)`, `size` fits at a time.

    A loop, not a branch: under `vmap` both sides of a branch run for every fit.
    """
    fits = len(chosen)
    (order,) = jnp.nonzero(chosen, size=-(-fits // size) * size, fill_value=fits)

    def step(turn: Array, results: Any) -> Any:
        index = lax.dynamic_slice_in_dim(order, turn * size, size)
        taken = jax.tree.map(lambda a: a.at[index].get(mode="clip") if len(a) == fits else a, (inputs, results))
        return jax.tree.map(lambda whole, part: whole.at[index].set(part, mode="drop"), results, kernel(*taken))

    return lax.fori_loop(0, (chosen.sum() + size - 1) // size, step, results)


def _batched(array: Array, batch: tuple[int, ...], rank: int) -> Batched:
    return Batched(array[(None,) * (len(batch) + rank - array.ndim)], batch)
