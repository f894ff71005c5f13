"""Solutions of which only the coefficients and statuses are ready."""

from __future__ import annotations

import threading
from collections.abc import Callable

from manyfit.runtime import threads
from manyfit.solvers.solution import Solution
from manyfit.types import AnyArray, PyTree


class Deferred:
    """A stand-in for the `Solution` that `finish` will give. Pickling finishes it."""

    def __init__(self, coef: AnyArray, status: AnyArray, finish: Callable[[], Solution]) -> None:
        self.coef, self.status = coef, status
        self._rest: Solution | Callable[[], Solution] = finish
        self._lock = threading.Lock()

    def whole(self) -> Solution:
        """Call `finish` once, then drop it, so that the data which it holds can be freed."""
        if not isinstance(self._rest, Solution):
            threads.require_threads()
        with self._lock:
            if not isinstance(self._rest, Solution):
                self._rest = self._rest()
                self.coef, self.status = self._rest.coef, self._rest.status
            return self._rest

    def mapped(self, change: Callable[[PyTree], PyTree]) -> Deferred:
        return Deferred(change(self.coef), change(self.status), lambda: change(self.whole()))

    def __reduce__(self) -> tuple[object, ...]:
        return Solution, tuple(self.whole())


def finish_on_reading(owner: type, field: str) -> None:
    """Let a dataclass's field be given a `Deferred`, which is finished when anyone, JAX too, reads the field."""

    def read(holder: object) -> Solution:
        value = vars(holder)[field]
        return value.whole() if isinstance(value, Deferred) else value

    setattr(owner, field, property(read, lambda holder, value: vars(holder).update({field: value})))
