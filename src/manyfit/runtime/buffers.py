"""Memory that JAX can borrow, which must start on a 64-byte boundary."""

import threading
from math import prod
from typing import Any

import numpy as np

from manyfit import tuning

BOUNDARY = 64
_scratch = threading.local()


def aligned(size: int) -> np.ndarray:
    """`size` bytes that start on a boundary."""
    memory = np.zeros(size + BOUNDARY, np.uint8)
    start = -memory.ctypes.data % BOUNDARY
    return memory[start : start + size]


def aligned_zeros(shape: tuple[int, ...], dtype: np.dtype) -> np.ndarray:
    return aligned(prod(shape) * dtype.itemsize).view(dtype).reshape(shape)


def reused(slot: tuple[int, int], size: int) -> np.ndarray:
    """Memory that this thread reuses, since fresh pages cost more than the copy into them."""
    if size > tuning.KEPT_INPUT_BYTES:
        return aligned(size)
    buffers: dict[Any, Any] = vars(_scratch)
    if len(buffers.get(slot, ())) < size:
        buffers[slot] = aligned(size)
    return buffers[slot][:size]
