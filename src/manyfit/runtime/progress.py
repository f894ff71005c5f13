"""Progress bars, one for each pass over the data."""

import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar

_bar_for: ContextVar[Callable[[str, int], Callable[[int], None]] | None] = ContextVar("bar_for", default=None)


@contextmanager
def shown(is_wanted: bool) -> Iterator[None]:
    """Show the passes that this thread starts, on standard error."""
    if not is_wanted or _bar_for.get():
        yield
        return
    from rich.console import Console
    from rich.progress import Progress

    console, lock = Console(stderr=True), threading.Lock()
    display = Progress(console=console, transient=console.is_terminal, redirect_stdout=False)

    def bar_for(title: str, count: int) -> Callable[[int], None]:
        with lock:
            if all(task.description != title for task in display.tasks):
                display.add_task(title, total=count)
            task = next(task for task in display.tasks if task.description == title)
            display.update(task.id, total=max(task.total or 0, task.completed + count))
        return lambda done: display.advance(task.id, done)

    with display:
        token = _bar_for.set(bar_for)
        try:
            yield
        finally:
            _bar_for.reset(token)


def expect(title: str, count: int) -> Callable[[int], None]:
    """Announce that many fits or rows for the bar of that title. The result is to be told of each part that is done."""
    bar_for = _bar_for.get()
    return bar_for(title, count) if bar_for and count else lambda done: None
