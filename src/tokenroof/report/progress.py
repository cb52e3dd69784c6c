"""A progress bar on standard error, for runs that turn out to be long."""

import sys
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from threading import Timer

from tokenroof.base.workers import Advance

_PATIENCE_S = 1.0


@contextmanager
def progress_bar(title: str, wanted: bool | Advance) -> Iterator[Advance | None]:
    """Gives a function to tell how much is done out of how much, or None if nobody would see the bar.

    A function in place of `wanted` is told instead of the bar.
    """
    if callable(wanted):
        yield wanted
        return
    if not (wanted and sys.stderr and sys.stderr.isatty()):
        yield None
        return
    bar = _Bar(title)
    timer = Timer(_PATIENCE_S, bar.show)
    timer.daemon = True
    with bar.shown:
        timer.start()
        try:
            yield bar.advance
        finally:
            timer.cancel()
            timer.join()


class _Bar:
    def __init__(self, title: str) -> None:
        self.title = title
        self.shown = ExitStack()
        self.done, self.total = 0, 0

    def advance(self, done: int, total: int) -> None:
        self.done, self.total = done, total

    def show(self) -> None:
        from rich.console import Console
        from rich.live import Live
        from rich.progress import BarColumn, Progress, TaskProgressColumn, TimeElapsedColumn

        console = Console(stderr=True)
        columns = Progress(
            self.title, BarColumn(), TaskProgressColumn(), TimeElapsedColumn(), console=console
        )
        task = columns.add_task(self.title, total=None)

        def drawn() -> Progress:
            columns.update(task, completed=self.done, total=self.total or None)
            return columns

        self.shown.enter_context(
            Live(console=console, get_renderable=drawn, transient=True, redirect_stdout=False)
        )
