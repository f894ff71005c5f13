"""Progress bars, one for each pass over the data."""

import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any


class _Bars:
    def __init__(self, display: Any) -> None:
        self.display, self.lock = display, threading.Lock()
        self.tasks: dict[str, Any] = {}

    def expect(self, title: str, count: int) -> Callable[[int], None]:
        with self.lock:
            if title not in self.tasks:
                self.display.add_task(title, total=count)
                self.tasks[title] = self.display.tasks[-1]
            task = self.tasks[title]
            self.display.update(task.id, total=max(task.total, task.completed + count))
        return lambda done: self.display.advance(task.id, done)


_bars: ContextVar[_Bars | None] = ContextVar("bars", default=None)


@contextmanager
def shown(is_wanted: bool) -> Iterator[None]:
    """Show the passes that this thread starts, on standard error."""
    if not is_wanted or _bars.get():
        yield
        return
    from rich.console import Console
    from rich.progress import Progress

    console = Console(stderr=True)
    with Progress(console=console, transient=console.is_terminal, redirect_stdout=False) as display:
        token = _bars.set(_Bars(display))
        try:
            yield
        finally:
            _bars.reset(token)


def expect(title: str, count: int) -> Callable[[int], None]:
    """Announce that many fits or rows for the bar of that title. The result is to be told of each part that is done."""
    bars = _bars.get()
    return bars.expect(title, count) if bars and count else lambda done: None
