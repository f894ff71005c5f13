"""Timing a call, with its first run, which compiles, kept apart."""

import time
from collections.abc import Callable
from typing import TypeVar

import jax

T = TypeVar("T")
SECONDS = 0.3  # No further repeat starts once the repeats have taken this long.


def timed(run: Callable[[], T]) -> tuple[T, float, float]:
    """The result, the time of the first call, and the best of up to five more."""
    times: list[float] = []
    while len(times) < 2 or (len(times) < 6 and sum(times[1:]) < SECONDS):
        start = time.perf_counter()
        result = jax.block_until_ready(run())
        times.append(time.perf_counter() - start)
    return result, times[0], min(times[1:])
