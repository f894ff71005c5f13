"""How a batch is cut: into chunks, one for each call of a program, and each chunk into blocks."""

from collections.abc import Sequence
from itertools import pairwise

from jax import Device

from manyfit import tuning
from manyfit.runtime import threads
from manyfit.runtime.backend import Task
from manyfit.runtime.operands import Operand


def cpu_sizes(tasks: Sequence[Task]) -> tuple[list[int], int]:
    """The fits in each task's blocks, and in a chunk. Neither depends on the size of the batch."""
    budget = min(tuning.CHUNK_BYTES, tuning.ALL_THREADS_BYTES // threads.cores())
    most = tuning.LONG_CHUNK_FITS if tasks[0].has_long_chunks else tuning.CHUNK_FITS
    capacity = min(most, power_of_two(budget // max(task.fit_bytes * task.slowness for task in tasks)))

    def block(task: Task) -> int:
        if task.lanes is None:
            return min(capacity, tuning.LONGEST_BLOCK, power_of_two(tuning.BLOCK_BYTES // task.fit_bytes))
        return min(task.lanes, capacity) if capacity >= tuning.FEWEST_LANES else 1

    blocks = list(map(block, tasks))
    blocks = [size if task.lanes else min(size, blocks[-1]) for task, size in zip(tasks, blocks, strict=True)]
    return blocks, capacity - capacity % blocks[-1]


def device_sizes(tasks: Sequence[Task], fits: int, device: Device) -> tuple[list[int], int]:
    """An accelerator takes a whole chunk as one block. Small batches round up to a power of four."""
    memory = (device.memory_stats() or {}).get("bytes_limit", tuning.DEVICE_SHARE * tuning.DEVICE_BYTES)
    most = power_of_two(memory // tuning.DEVICE_SHARE // max(task.fit_bytes * task.slowness for task in tasks))
    capacity = min(most, max(tuning.FEWEST_LANES if tasks[0].lanes else 1, 4 ** -(-max(fits - 1, 0).bit_length() // 2)))
    return [capacity] * len(tasks), capacity


def segment_sum_sizes(task: Task, operands: Sequence[Operand], on_accelerator: bool) -> tuple[int, int]:
    """The rows in a block and in a chunk, for a kernel that takes each row as a fit."""
    if on_accelerator:
        capacity = power_of_two(tuning.DEVICE_ROW_BYTES // task.fit_bytes)
        return capacity, capacity
    # A narrow block is filled a column at a time, so it should stay in the nearest cache.
    longest = tuning.FEWEST_LANES if task.fit_bytes <= tuning.NARROW_ROW_BYTES else tuning.LONGEST_BLOCK
    block = min(longest, power_of_two(tuning.COPY_BYTES // task.fit_bytes))
    rows = power_of_two(tuning.CHUNK_BYTES // sum(operand.form.fit_bytes for operand in operands))
    return block, max(block, min(rows, tuning.CHUNK_ROWS))


def segment_sum_chunks(span: slice, capacity: int, block: int, operands: Sequence[Operand], rows: int) -> list[slice]:
    """At least one chunk for a span of the rows. As in `cpu_chunks`, the ends of borrowed rows stand alone."""
    first, last = span.start, span.stop
    if _lends(rows, capacity, block, operands):
        first = min(max(first, block), last)
        if last == rows:
            last = first + max((rows - first) // block - 1, 0) * block
    edges = sorted({span.start, *range(first, last, capacity), *range(last, span.stop, capacity), span.stop})
    return [slice(*pair) for pair in pairwise(edges)] or [span]


def cpu_chunks(fits: int, capacity: int, block: int, operands: list[Operand], cores: int, slowness: int) -> list[slice]:
    """Chunks that keep every core busy. What is copied for a chunk stays small, to be read from cache."""
    if 0 < fits <= block:
        return [slice(0, fits)]
    lends = _lends(fits, capacity, block, operands)
    copied = sum(operand.form.fit_bytes for operand in operands if not (lends and operand.lends))
    most = min(capacity, max(block, power_of_two(tuning.COPY_BYTES // max(copied, 1))))
    pieces = -(-fits // most)
    if fits * slowness > most // tuning.SPREAD_SHARE:
        pieces = -(-pieces // cores) * cores
    # Where chunks are borrowed the first and last block stand alone: no aligned window may reach them.
    blocks = -(-fits // block)
    first, last = (1, blocks - 1) if lends else (0, blocks)
    edges = {0, blocks, *(first + (last - first) * k // pieces for k in range(pieces + 1))} if fits else set()
    return [slice(start * block, min(stop * block, fits)) for start, stop in pairwise(sorted(edges))]


def _lends(fits: int, capacity: int, block: int, operands: Sequence[Operand]) -> bool:
    """Whether any operand is long enough to hold a program's window, and can be read in place."""
    return fits >= capacity + 3 * block and any(operand.lends for operand in operands)


def power_of_two(at_most: int) -> int:
    return 1 << max(at_most.bit_length() - 1, 0)
