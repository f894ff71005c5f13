"""The back end for JAX arrays, where a whole call is one program: on accelerators, and in `jit`, `vmap` and `grad`."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cache, partial
from math import prod
from typing import cast

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from manyfit import tuning
from manyfit.arithmetic.encoded import EncodedArray
from manyfit.arithmetic.ops import IN_ORDER, ON_ACCELERATOR, Ops
from manyfit.arithmetic.stacked import barrier, fits_first
from manyfit.arithmetic.twofold import exact_sum
from manyfit.inputs.arrays import Values
from manyfit.runtime import shards
from manyfit.runtime.backend import Backend, Task, Update
from manyfit.runtime.buffers import storage_for
from manyfit.runtime.chunked import Chunked
from manyfit.runtime.cutting import power_of_two
from manyfit.runtime.operands import Operand
from manyfit.runtime.programs import standard_rules
from manyfit.runtime.shards import Batched, is_batched
from manyfit.runtime.subsets import with_blanks
from manyfit.solvers.solution import either
from manyfit.types import AnyArray, Index, Kernel, PyTree, Shape


@dataclass(frozen=True)
class Traced(Backend):
    """Computes in `dtype`, wherever the arrays are."""

    dtype: np.dtype = np.dtype(np.float32)

    is_eager = False

    def ops(self, may_reorder: bool = False) -> Ops:
        return ON_ACCELERATOR

    def eager(self, purpose: str = "this layout") -> Chunked:
        raise TypeError(f"{purpose} needs concrete arrays, so it cannot run under jit, vmap or grad")

    def encode(self, values: Values, batch: Shape, rank: int = 2, *, share: bool = True) -> EncodedArray:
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

    def operand(self, array: AnyArray, batch: Shape, rank: int) -> Batched:
        return _batched(jnp.asarray(array, self.dtype if array.dtype.kind == "f" else None), batch, rank)

    def gather(self, array: AnyArray, batch: Shape, rank: int, owners: Index) -> Batched:
        return self.operand(jnp.moveaxis(array[owners], 0, len(batch) - 1), (*batch[1:], len(owners)), rank)

    def for_each_fit(self, arrays: PyTree, fits: int, *, share: bool = True) -> PyTree:
        def marked(leaf: PyTree) -> Batched:
            return leaf if is_batched(leaf) else Batched(jnp.asarray(leaf), (fits,))

        return jax.tree.map(marked, arrays, is_leaf=is_batched)

    def selected(self, operands: PyTree, chosen: Index, fits: int) -> PyTree:
        def part(leaf: PyTree) -> PyTree:
            return Batched(self.taken(leaf.array, chosen), chosen.shape) if is_batched(leaf) else leaf

        return jax.tree.map(part, operands, is_leaf=is_batched)

    def taken(self, arrays: PyTree, chosen: Index) -> PyTree:
        if isinstance(chosen, np.ndarray):
            return super().taken(arrays, chosen)
        return jax.tree.map(lambda array: array if len(array) == 1 else array.at[chosen].get(mode="clip"), arrays)

    def constant(self, number: AnyArray) -> Array:
        return jnp.asarray(number, self.dtype)

    def deliver(self, results: PyTree, batch: Shape, front: int = 1) -> PyTree:
        def shaped(leaf: PyTree) -> Array:
            if is_batched(leaf):
                return leaf.array
            return jnp.broadcast_to(leaf, (prod(batch), *leaf.shape[1:])).reshape(batch + leaf.shape[1:])

        return jax.tree.map(shaped, results, is_leaf=is_batched)

    def map(self, tasks: Sequence[Task], fits: int) -> PyTree:
        (task,) = tasks
        with standard_rules():
            return shards.run(task.kernel, task.arguments)

    def update_where(self, mask: AnyArray, update: Update, results: PyTree, fit_bytes: int | None) -> PyTree:
        """A loop over a few of the masked fits at a time, and no branch: under `vmap` both sides of one would run."""
        if not (fits := len(mask)):
            return results
        if fit_bytes is None:
            ((_, new),) = update(np.arange(fits), results)
            return either(mask, new, with_blanks(results, new, fits))
        most = max(tuning.REVISIT_FITS, fits // tuning.REVISIT_TURNS)
        size = max(1, min(fits, tuning.REVISIT_BYTES // fit_bytes, most))
        (order,) = jnp.nonzero(mask, size=-(-fits // size) * size, fill_value=fits)

        def step(turn: Array, results: PyTree) -> PyTree:
            ((chosen, new),) = update(cast(Index, lax.dynamic_slice_in_dim(order, turn * size, size)), results)
            return jax.tree.map(lambda whole, part: whole.at[chosen].set(part, mode="drop"), results, new)

        return lax.fori_loop(0, (mask.sum() + size - 1) // size, step, results)

    def call(self, function: Kernel, derivative: Kernel, *arguments: PyTree, fits: int) -> PyTree:
        with standard_rules():
            return shards.run(_differentiable(function, derivative, self.dtype), arguments, keeps_marks=True)


class _OnShard(Traced):
    """Inside `call`, where the arrays are one device's share, with one axis of fits."""

    def map(self, tasks: Sequence[Task], fits: int) -> PyTree:
        def run(ops: Ops, count: int, arguments: list[tuple[PyTree, ...]]) -> PyTree:
            results: list[PyTree] = []
            for task, given in zip(tasks, shards.unmarked(arguments), strict=True):
                first, *others = (ops if isinstance(argument, Ops) else argument for argument in given)
                results = [task.kernel(first, *results, *others)]
            results = fits_first(results) if tasks[-1].fits_last else results
            return jax.tree.map(lambda array: jnp.broadcast_to(array, (count, *array.shape[1:])), results[0])

        arguments, whole = [task.arguments for task in tasks], partial(run, ON_ACCELERATOR, fits)
        if len(tasks) == 1:
            return whole(arguments)
        size = power_of_two(tuning.TRACED_BLOCK_BYTES // tasks[0].fit_bytes)
        size = min(max(size, tuning.FEWEST_LANES), tuning.TRACED_BLOCK_FITS)
        in_blocks = partial(_in_blocks, partial(run, IN_ORDER), fits, size)
        return lax.platform_dependent(arguments, cpu=in_blocks, default=whole)


@cache
def _differentiable(function: Kernel, derivative: Kernel, dtype: np.dtype) -> Kernel:
    @jax.custom_jvp
    def on_shard(*arguments: PyTree) -> PyTree:
        (fits,) = next(filter(is_batched, jax.tree.leaves(arguments, is_leaf=is_batched))).batch
        # Behind a barrier, constant inputs are not folded at compile time, which would be very slow.
        return function(_OnShard(dtype), *barrier(arguments), fits)

    @on_shard.defjvp
    def with_tangent(arguments: PyTree, tangents: PyTree) -> tuple[PyTree, PyTree]:
        with standard_rules():
            result = on_shard(*arguments)
            return result, derivative(result, *shards.unmarked((arguments, tangents)))

    return jax.jit(on_shard)


def keeps_64_bits() -> bool:
    return bool(jax.dtypes.canonicalize_dtype(np.float64) == np.float64)


def _in_blocks(kernel: Callable[[int, PyTree], PyTree], fits: int, size: int, inputs: PyTree) -> PyTree:
    """`kernel(count, inputs)`, `size` fits at a time, so that what it works on stays in a CPU's cache."""
    if fits <= tuning.FEW_BLOCKS * size:
        return kernel(fits, inputs)

    @jax.jit
    def one_block(start: Array, inputs: PyTree) -> PyTree:
        def cut(leaf: PyTree) -> PyTree:
            is_cut = is_batched(leaf) and leaf.front == (fits,)
            return lax.dynamic_slice_in_dim(leaf.array, start, size) if is_cut else leaf

        return kernel(size, jax.tree.map(cut, inputs, is_leaf=is_batched))

    def step(turn: Array, results: PyTree) -> PyTree:
        start = jnp.minimum(turn * size, fits - size)  # The last block reaches back.
        write = partial(lax.dynamic_update_slice_in_dim, start_index=start, axis=0)
        return jax.tree.map(write, results, one_block(start, inputs))

    shapes = one_block.eval_shape(np.int32(0), inputs)
    blank = jax.tree.map(lambda part: jnp.zeros((fits, *part.shape[1:]), part.dtype), shapes)
    return lax.fori_loop(np.int32(0), np.int32(-(-fits // size)), step, blank)


def _batched(array: Array, batch: Shape, rank: int) -> Batched:
    return Batched(array[(None,) * (len(batch) + rank - array.ndim)], batch)
