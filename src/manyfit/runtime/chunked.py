"""The back end for NumPy arrays: compiled programs, called on chunks of the batch from several threads."""

from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager, ExitStack, nullcontext
from dataclasses import dataclass, replace
from math import prod
from typing import cast

import jax
import numpy as np
from jax import Device
from jax.tree_util import PyTreeDef

from manyfit import devices, tuning
from manyfit.arithmetic.encoded import EncodedArray
from manyfit.arithmetic.ops import IN_ORDER, ON_ACCELERATOR, VECTORISED, Ops
from manyfit.inputs.arrays import Values
from manyfit.runtime import compiler_options, cutting, programs, progress, threads
from manyfit.runtime.backend import Backend, Task, Update
from manyfit.runtime.buffers import borrowable, storage_for
from manyfit.runtime.operands import Operand, for_each_fit, is_shared
from manyfit.runtime.packing import Collection, Packing, PlacedCollection, Placement
from manyfit.runtime.programs import Program, Signature
from manyfit.runtime.subsets import patched
from manyfit.types import AnyArray, Index, Kernel, PyTree, Shape

Keep = Callable[[int, np.ndarray], PyTree]  # Takes a span's number and its table, and copies what is wanted of it.


@dataclass(frozen=True)
class Chunked(Backend):
    """Computes on `device`, in `dtype`, from and to NumPy arrays.

    Among a kernel's arguments an `Operand` is cut by fits; any other leaf goes whole to every block.
    """

    device: Device
    dtype: np.dtype = np.dtype(np.float64)
    gives_jax: bool = False
    others: tuple[Device, ...] = ()  # Further devices of the same kind, which take turns at the chunks.

    is_eager = True

    @property
    def all_devices(self) -> tuple[Device, ...]:
        return self.device, *self.others

    def ops(self, may_reorder: bool = False) -> Ops:
        if devices.is_accelerator(self.device):
            return ON_ACCELERATOR
        return VECTORISED if may_reorder and compiler_options.can_reorder() else IN_ORDER

    def eager(self, purpose: str = "this layout") -> "Chunked":
        return self

    def encode(self, values: Values, batch: Shape, rank: int = 2, *, share: bool = True) -> EncodedArray:
        array = values.array if isinstance(values.array, np.ndarray) else np.asarray(values.array)
        stored, unit = storage_for(values.holding(array), self.dtype, devices.has_64_bits(self.device))
        return EncodedArray(_operand(array, batch, rank, stored, values, share), unit)

    def operand(self, array: AnyArray, batch: Shape, rank: int) -> PyTree:
        array = np.asarray(array)
        return _operand(array, batch, rank, self.dtype if array.dtype.kind == "f" else array.dtype, None, True)

    def gather(self, array: AnyArray, batch: Shape, rank: int, owners: Index) -> PyTree:
        array, others = np.asarray(array), prod(batch[1:])
        flat = self.operand(np.ascontiguousarray(array) if array.strides[0] else array, batch, rank)
        if not isinstance(flat, Operand):
            return flat
        return flat.selected((owners * others + np.arange(others)[:, None]).ravel())

    def for_each_fit(self, arrays: PyTree, fits: int, *, share: bool = True) -> PyTree:
        return for_each_fit(arrays, fits, share=share)

    def selected(self, operands: PyTree, chosen: Index, fits: int) -> PyTree:
        if len(chosen) == fits:
            return operands
        return jax.tree.map(lambda leaf: leaf.selected(chosen) if isinstance(leaf, Operand) else leaf, operands)

    def update_where(self, mask: AnyArray, update: Update, results: PyTree, fit_bytes: int | None) -> PyTree:
        (chosen,) = np.nonzero(mask)
        for part, new in update(chosen, results) if len(chosen) else ():
            results = patched(results, part, new, len(mask))
        return results

    def call(self, function: Kernel, derivative: Kernel, *arguments: PyTree, fits: int) -> PyTree:
        return function(self, *arguments, fits)

    def constant(self, number: AnyArray) -> np.ndarray:
        return np.asarray(number, np.float64)

    def deliver(self, results: PyTree, batch: Shape, front: int = 1) -> PyTree:
        if self.gives_jax:
            with jax.ensure_compile_time_eval():
                return jax.device_put(replace(self, gives_jax=False).deliver(results, batch, front), self.device)
        fits = prod(batch)

        def shaped(array: np.ndarray) -> np.ndarray:
            shape = batch + array.shape[front:]
            return array.reshape(shape) if front > 1 or len(array) == fits else np.broadcast_to(array[0], shape)

        return jax.tree.map(shaped, results)

    def map(self, tasks: Sequence[Task], fits: int, placement: Placement | None = None) -> PyTree:
        """With a `placement`, only some of the fits' results are kept, and they go where it says."""
        flat = [jax.tree.flatten(task.arguments) for task in tasks]
        operands = [leaf for leaf in flat[0][0] if isinstance(leaf, Operand)]
        if devices.is_accelerator(self.device):
            blocks, capacity = cutting.device_sizes(tasks, -(-fits // len(self.all_devices)), self.device)
            chunks = [slice(start, min(start + capacity, fits)) for start in range(0, fits, capacity)]
            workers = 2 * len(self.all_devices)  # For each device, one thread transfers while the other computes.
        else:
            blocks, capacity = cutting.cpu_sizes(tasks)
            workers = max(threads.cores(), len(self.all_devices))
            chunks = cutting.cpu_chunks(fits, capacity, max(blocks), operands, workers, tasks[-1].slowness)
            # Long chunks wait for Python and for fresh pages long enough to keep one more thread busy.
            workers += tasks[0].has_long_chunks and workers > 1

        signatures = tuple(map(_signature, tasks, flat, blocks))
        pipelines = self._compiled(signatures, capacity, len(chunks))
        inputs = [leaves if len(chunks) < tuning.MANY_CHUNKS else list(map(borrowable, leaves)) for leaves, _ in flat]
        # The unused end of a block holds whatever was there before, unless that could keep a loop running.
        filled = blocks[-1] if any(task.slowness > 1 for task in tasks) else 1
        packing, advance = cast(Packing, pipelines[0][-1].packing), progress.expect(tasks[0].title, fits)
        collection = Collection(packing, fits) if placement is None else PlacedCollection(packing, placement)

        def work(k: int) -> None:
            chunk, pipeline = chunks[k], pipelines[k % len(pipelines)]
            packs: PyTree = None
            with self.precision(), _without_debugging():
                for turn, (program, signature, leaves) in enumerate(zip(pipeline, signatures, inputs, strict=True)):
                    counts, windows, _ = _windows(turn, signature, leaves, chunk, capacity, filled)
                    packs = program(counts, windows, packs)
                collection.store(chunk, packs)
            advance(chunk.stop - chunk.start)

        threads.for_each(range(len(chunks)), work, workers)
        return collection.results()

    def segment_sum(self, tasks: Sequence[Task], spans: Sequence[slice], table_rows: int, keep: Keep) -> list[PyTree]:
        """Add up each span's `Entries` in a table. Each span has a task, and the tasks differ only in constants."""
        operands = [leaf for leaf in jax.tree.leaves(tasks[0].arguments) if isinstance(leaf, Operand)]
        block, capacity = cutting.segment_sum_sizes(tasks[0], operands, devices.is_accelerator(self.device))
        signature = _signature(tasks[0], jax.tree.flatten(tasks[0].arguments), block)._replace(table_rows=table_rows)
        pipelines = self._compiled((signature,), capacity, len(spans))
        kept: list[PyTree] = [None] * len(spans)
        advance = progress.expect(tasks[0].title, spans[-1].stop)

        def work(k: int) -> None:
            leaves, span = list(map(borrowable, jax.tree.leaves(tasks[k].arguments))), spans[k]
            (program,) = pipelines[k % len(pipelines)]
            with self.precision(), _without_debugging(), np.errstate(all="ignore"):
                for chunk in cutting.segment_sum_chunks(span, capacity, block, operands, spans[-1].stop):
                    counts, windows, is_copied = _windows(0, signature, leaves, chunk, capacity, 1)
                    counts[programs.GOES_ON] = chunk.start > span.start
                    (table,) = program(counts, windows, None)
                    # The next chunk may be copied to the same memory, and an accelerator can hold few at once.
                    if is_copied or devices.is_accelerator(self.device):
                        table.block_until_ready()
                    advance(chunk.stop - chunk.start)
                kept[k] = keep(k, np.asarray(table))
                program.release()

        threads.for_each(range(len(spans)), work, threads.cores())
        return kept

    def once(self, kernel: Kernel, *arguments: PyTree) -> PyTree:
        """Run a kernel on what all fits share. Its results have a leading axis of one."""
        return self.map([Task(kernel, arguments, tuning.DEVICE_BYTES)], 1)

    def precision(self) -> AbstractContextManager[object]:
        return jax.enable_x64(devices.has_64_bits(self.device))

    def _compiled(self, signatures: tuple[Signature, ...], capacity: int, turns: int) -> list[list[Program]]:
        """A pipeline of programs for each device that gets one of that many turns."""
        in_use = self.all_devices[: max(turns, 1)]
        return [programs.compiled(signatures, capacity, device, devices.has_64_bits(device)) for device in in_use]


def _operand(array: np.ndarray, batch: Shape, rank: int, dtype: np.dtype, source: Values | None, share: bool) -> PyTree:
    """An `Operand`; or a plain array of one fit, if all fits have the same values and may `share` them."""
    if share and prod(batch) > 1 and is_shared(array, rank):
        return Operand(array[(0,) * (array.ndim - rank) + (...,)], (), rank, dtype, source).whole()
    return Operand(array, batch, rank, dtype, source)


def _signature(task: Task, flat: tuple[list[PyTree], PyTreeDef], block: int) -> Signature:
    forms = tuple(leaf.form if isinstance(leaf, Operand) else (leaf.shape, leaf.dtype) for leaf in flat[0])
    return Signature(task.kernel, flat[1], forms, block, task.fits_last, task.reorders)


def _without_debugging() -> AbstractContextManager[object]:
    """NaN is an ordinary result here, and programs run compiled, however a user has set JAX to debug their own."""
    is_eager = jax.config.jax_disable_jit  # type: ignore[attr-defined, unused-ignore]
    if not (jax.debug_nans.value or jax.debug_infs.value or is_eager):
        return nullcontext()
    stack = ExitStack()
    for setting in (jax.debug_nans, jax.debug_infs, jax.disable_jit):
        stack.enter_context(setting(False))
    return stack


def _windows(
    turn: int, signature: Signature, leaves: list[PyTree], chunk: slice, capacity: int, filled: int
) -> tuple[np.ndarray, list[PyTree], bool]:
    """A program's `counts` and inputs for one chunk, and whether any input was copied."""
    counts, windows, is_copied = np.zeros(programs.OFFSETS + len(leaves), np.int32), list(leaves), False
    counts[programs.FITS] = chunk.stop - chunk.start
    padded = -(-(chunk.stop - chunk.start) // filled) * filled  # The last fit is repeated up to this many.
    counts[programs.BLOCKS] = blocks = -(-padded // signature.block)
    for k, leaf in enumerate(leaves):
        if isinstance(leaf, Operand):
            step = leaf.form.step
            lent = leaf.borrow(chunk.start // step, blocks * signature.block // step, capacity)
            part = slice(chunk.start // step, chunk.stop // step)
            windows[k], counts[programs.OFFSETS + k] = lent or (leaf.copy(part, capacity, padded // step, (turn, k)), 0)
            is_copied |= not lent
    return counts, windows, is_copied
