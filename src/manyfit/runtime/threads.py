"""One thread per core. A compiled program releases the interpreter lock while it runs."""

import os
import threading
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import cache
from typing import TypeVar

Item = TypeVar("Item")


def cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


@cache
def compiler() -> ThreadPoolExecutor:
    return ThreadPoolExecutor(4, "manyfit-compiler")


@cache
def _helpers() -> ThreadPoolExecutor:
    return ThreadPoolExecutor(os.cpu_count() or 1, "manyfit")


def for_each(items: Sequence[Item], work: Callable[[Item], object], threads: int) -> None:
    """Do the work on this thread and some helpers. An error or Ctrl-C stops all after their current item."""
    if len(items) == 1:
        work(items[0])
        return
    remaining, lock = iter(items), threading.Lock()

    def drain() -> None:
        nonlocal remaining
        try:
            while True:
                with lock:
                    item = next(remaining, None)
                if item is None:
                    return
                work(item)
        finally:
            remaining = iter(())

    helpers = [_helpers().submit(drain) for _ in range(min(threads, len(items)) - 1)]
    drain()
    for helper in helpers:
        if not helper.cancel():  # One that never started is queued behind another call's work.
            helper.result()
