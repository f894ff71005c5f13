"""One thread per core. A compiled program releases the interpreter lock while it runs."""

import os
import sys
import threading
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import cache
from typing import TypeVar

from manyfit import tuning

Item = TypeVar("Item")
_was_started = False  # Whether JAX had started its threads when this process last forked, or was forked.
_has_lost_threads = False


def cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


@cache
def compiler() -> ThreadPoolExecutor:
    return ThreadPoolExecutor(tuning.COMPILER_THREADS, "manyfit-compiler")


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


def require_threads() -> None:
    """In a forked process JAX would wait for ever on threads that only the parent has."""
    if _has_lost_threads:
        raise RuntimeError(
            "this process was forked after JAX had started, so JAX would hang in it. Start workers with spawn, as in "
            "multiprocessing.get_context('spawn').Pool(); or use threads, or one call for all the fits"
        )


def _before_fork() -> None:
    global _was_started
    # JAX has no public way to ask this. If the private one goes, a refusal is safer than a hang.
    is_started = getattr(sys.modules.get("jax._src.xla_bridge"), "backends_are_initialized", None)
    _was_started = is_started is None or is_started()


def _in_child() -> None:
    global _has_lost_threads
    _has_lost_threads = _was_started


if hasattr(os, "register_at_fork"):
    os.register_at_fork(before=_before_fork, after_in_child=_in_child)
