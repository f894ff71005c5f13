"""Refusing to run JAX in a forked process, where it would wait for ever on threads that only the parent has."""

import os
import sys

_was_started = False  # Whether JAX had started its threads when this process last forked, or was forked.
_has_lost_threads = False


def require_threads() -> None:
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
