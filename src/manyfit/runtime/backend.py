"""A piece of work for a batch of fits, wherever it runs."""

from collections.abc import Callable
from typing import Any, NamedTuple


class Task(NamedTuple):
    """A kernel and its arguments. In a sequence, each later kernel gets the results before as its second argument."""

    kernel: Callable[..., Any]
    arguments: tuple[Any, ...]
    fit_bytes: int  # The memory that the kernel works in, per fit.
    fits_last: bool = False  # Where its results have their fits.
    reorders: bool = False  # Whether the compiler may reorder its additions.
    lanes: int | None = None  # The fits in a block, for a kernel that is vectorised across them.
    # For fits so small that setting a chunk up costs more than missing the cache. Such chunks get a spare thread too.
    has_long_chunks: bool = False
    slowness: int = 1  # Roughly its time per byte. Slow kernels get small chunks, to spread and to stop promptly.
