"""Kernels compiled into loops over blocks of fits, which stay in cache.

A program has a capacity of a fixed number of fits and is told at run time how many blocks to do, so
batches of any size share it.
"""

import threading
from collections.abc import Iterator
from concurrent.futures import Future
from contextlib import contextmanager
from functools import cache
from math import prod
from typing import NamedTuple, TypeAlias, cast

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, Device, lax
from jax.stages import Compiled, Traced
from jax.tree_util import PyTreeDef

from manyfit import tuning
from manyfit.arithmetic.stacked import barrier, in_vectors
from manyfit.runtime import compiler_options, threads
from manyfit.runtime.operands import Form
from manyfit.runtime.packing import Packing, SegmentSum
from manyfit.types import Kernel, PyTree, Shape

# A program's run-time numbers are one array of `counts`, since each argument costs time. They are: its blocks,
# its fits, whether to go on adding to the table that it is given, and then where each operand starts in its window.
BLOCKS, FITS, GOES_ON, OFFSETS = range(4)
Leaf: TypeAlias = Form | tuple[Shape, np.dtype]  # An operand, or the shape and type of a constant.
Outputs: TypeAlias = Packing | SegmentSum
_sizes: list[int] = []  # Of the programs that are kept, in characters of their text.
_donated = threading.local()  # Each thread's output buffers, by program.


class Signature(NamedTuple):
    """All that one program is compiled for; see `Task`."""

    kernel: Kernel
    structure: PyTreeDef  # Of its arguments.
    leaves: tuple[Leaf, ...]
    block: int
    fits_last: bool  # Where the kernel's results have their fits.
    reorders: bool
    table_rows: int = 0  # If there are any, the kernel gives `Entries`, which are added to a table.


class Program:
    """A compiled kernel. Each thread has it write to the same memory again, as fresh pages are slow."""

    def __init__(self, compiling: Future[Compiled], packing: Outputs, capacity: int, device: Device) -> None:
        self.compiling, self.packing, self.capacity, self.device = compiling, packing, capacity, device

    def __call__(self, counts: np.ndarray, inputs: list[PyTree], previous: list[Array] | None) -> list[Array]:
        """The packed results, valid until this thread calls this program again."""
        buffers = cast(dict[Program, list[Array]], vars(_donated))
        packs = self.compiling.result()(counts, inputs, previous, buffers.pop(self, None) or self._new_buffers())
        buffers[self] = packs
        while len(buffers) > tuning.KEPT_OUTPUTS:
            del buffers[next(iter(buffers))]
        return packs

    def release(self) -> None:
        """Give this thread's memory up, if there is much of it."""
        buffers = cast(dict[Program, list[Array]], vars(_donated))
        if sum(pack.nbytes for pack in buffers.get(self, ())) > tuning.KEPT_TABLE_BYTES:
            del buffers[self]

    def _new_buffers(self) -> list[Array]:
        with jax.ensure_compile_time_eval():  # The caller may be inside a `jit` of its own.
            shapes = self.packing.shapes(self.capacity)
            return [jax.device_put(np.zeros(*shape), self.device, may_alias=False) for shape in shapes]


@contextmanager
def standard_rules() -> Iterator[None]:
    """Trace under JAX's usual rules of broadcasting and promotion, whatever the user has set."""
    with jax.numpy_rank_promotion("allow"), jax.numpy_dtype_promotion("standard"):
        yield


@cache
def compiled(signatures: tuple[Signature, ...], capacity: int, device: Device, x64: bool) -> list[Program]:
    """Each program compiles on another thread, and is waited for only when it is called."""
    pipeline: list[Program] = []
    for signature in signatures:
        before = cast(Packing, pipeline[-1].packing) if pipeline else None
        pipeline.append(_program(signature, before, signatures[-1].block, capacity, device, x64))
    return pipeline


@cache
def _program(own: Signature, before: Packing | None, lanes: int, capacity: int, device: Device, x64: bool) -> Program:
    """Kept apart from its pipeline, since one solver serves any number of rows."""
    with jax.enable_x64(x64), standard_rules(), jax.disable_jit(False), jax.default_device(device):
        traced, packing = trace(own, before, lanes, capacity)
        lowered = traced.lower()
    _sizes.append(len(lowered.as_text()))
    if sum(_sizes) > tuning.KEPT_PROGRAM_TEXT:  # Those that are still wanted are compiled once more.
        for forget in (compiled.cache_clear, _program.cache_clear, _sizes.clear):
            forget()
    options = dict(compiler_options.tuning()) if device.platform == "cpu" else {}
    options |= compiler_options.REORDERING if own.reorders else {}
    return Program(threads.compiler().submit(lowered.compile, options), packing, capacity, device)


def trace(signature: Signature, before: Packing | None, lanes: int, capacity: int) -> tuple[Traced, Outputs]:
    block, spec = signature.block, jax.ShapeDtypeStruct

    def read(leaf: Leaf, array: PyTree, offset: Array, first: Array) -> Array:
        if not isinstance(leaf, Form):
            return array
        if leaf.place:
            shape = leaf.shape(capacity)
            return jnp.moveaxis(_slice(array[: prod(shape)].reshape(shape), first, block, leaf.place), leaf.place, 0)
        size, count = prod(leaf.core), block // leaf.step
        start = first if leaf.step == 1 else lax.div(first, np.int32(leaf.step))
        if leaf.has_starts:
            window, starts = array
            entries = jax.vmap(lambda at: _slice(window, at, size, 0))(_slice(starts, start, count, 0))
            return barrier(in_vectors(entries)).reshape(count, *leaf.core)
        values = _slice(array, offset + start * size, count * size, 0)
        is_fetched = signature.reorders and _is_slow_by_columns(leaf)
        return (barrier(in_vectors(values)) if is_fetched else values).reshape(count, *leaf.core)

    def spec_of(leaf: Leaf) -> PyTree:
        if not isinstance(leaf, Form):
            return spec(*leaf)
        window = spec((leaf.window(capacity),), leaf.dtype)
        return (window, spec((capacity // leaf.step,), np.int32)) if leaf.has_starts else window

    @jax.jit
    def one_block(first: Array, counts: Array, inputs: list[Array], previous: PyTree) -> PyTree:
        given = enumerate(zip(signature.leaves, inputs, strict=True), OFFSETS)
        leaves = [read(leaf, array, counts[k], first) for k, (leaf, array) in given]
        arguments = list(signature.structure.unflatten(leaves))
        if before is not None:
            arguments.insert(1, before.read(previous, first))
        return signature.kernel(*arguments)

    def loop(counts: Array, inputs: list[Array], previous: PyTree, donated: list[Array]) -> list[Array]:
        def store(index: Array, packs: list[Array]) -> list[Array]:
            results = one_block(index * block, counts, inputs, previous)
            if isinstance(packing, SegmentSum):
                return packing.add(packs, results, index * block, counts[FITS])
            return packing.write(packs, results, index * block, block)

        if isinstance(packing, SegmentSum):  # A loop of one turn or none clears the table in place.
            donated = lax.fori_loop(counts[GOES_ON], np.int32(1), lambda _, old: [*map(jnp.zeros_like, old)], donated)
        if block == capacity:
            return store(counts[BLOCKS] * 0, donated)
        return lax.fori_loop(np.int32(0), counts[BLOCKS], store, donated)

    inputs = list(map(spec_of, signature.leaves))
    counts = spec((OFFSETS + len(signature.leaves),), np.int32)
    previous = before and [spec(*shape) for shape in before.shapes(capacity)]
    results = one_block.eval_shape(spec((), np.int32), counts, inputs, previous)
    packing: Outputs
    if signature.table_rows:
        packing = SegmentSum((signature.table_rows, results.values.shape[1]), results.values.dtype)
    else:
        packing = Packing.of(results, lanes if signature.fits_last else None)
    donated = [spec(*shape) for shape in packing.shapes(capacity)]
    loop.__name__ = getattr(signature.kernel, "__name__", "program")
    # With `keep_unused`, JAX 0.12 would hold on to the program for ever.
    return jax.jit(loop, donate_argnums=3).trace(counts, inputs, previous, donated), packing


def _is_slow_by_columns(form: Form) -> bool:
    """Whether to read a block into cache first. A CPU fetches ahead down a column only if long rows are whole lines."""
    row_bytes = form.core[-1] * form.dtype.itemsize if len(form.core) == 2 else 0
    is_awkward = row_bytes > tuning.SHORT_ROW_BYTES and row_bytes % tuning.CACHE_LINE > 0
    return is_awkward and form.fit_bytes <= tuning.CACHED_BYTES


def _slice(array: Array, start: Array, size: int, axis: int) -> Array:
    return lax.dynamic_slice_in_dim(array, start, size, axis % array.ndim, allow_negative_indices=False)
