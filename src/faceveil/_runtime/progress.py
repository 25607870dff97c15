"""Progress for long work, on standard error. Quick work shows nothing."""

import io
import sys
import time
from collections.abc import Callable, Iterable, Iterator, Sized
from contextlib import ExitStack, contextmanager
from typing import TextIO, TypeVar

from faceveil._runtime.text import shown

T = TypeVar("T")

_QUIET_SECONDS = 1.0
_LOG_LINE_SECONDS = 15.0


@contextmanager
def progress(description: str, total: int | None = None) -> Iterator[Callable[[int], None]]:
    """Yields `advance(steps)`. A terminal gets a bar; a log gets a line now and then."""
    log = sys.stderr or io.StringIO()  # a daemon or a windowed program has none
    stream = getattr(log, "__wrapped__", log)  # the command line's wrapper would escape the bar
    terminal, description = stream.isatty(), shown(description)
    done, due = 0, time.monotonic() + (_QUIET_SECONDS if terminal else _LOG_LINE_SECONDS)
    draw: Callable[[int], None] | None = None

    def advance(steps: int) -> None:
        nonlocal done, due, draw
        done += steps
        if time.monotonic() < due:
            return
        if terminal:
            draw = draw or _start_bar(stack, stream, description, total)
            draw(done)
        else:
            count = f"{done:,} of {total:,}" if total else f"{done:,}"
            print(f"{description}: {count}" if done or total else description, file=log)
            due = time.monotonic() + _LOG_LINE_SECONDS

    with ExitStack() as stack:
        yield advance


def track(items: Iterable[T], description: str, total: int | None = None) -> Iterator[T]:
    """`items`, with progress."""
    if total is None and isinstance(items, Sized):
        total = len(items)
    with progress(description, total) as advance:
        for item in items:
            yield item
            advance(1)


def _start_bar(stack: ExitStack, stream: TextIO, description: str, total: int | None) -> Callable[[int], None]:
    from rich.console import Console
    from rich.progress import BarColumn, MofNCompleteColumn, Progress, TextColumn, TimeRemainingColumn

    columns = TextColumn("{task.description}", markup=False), BarColumn(), MofNCompleteColumn(), TimeRemainingColumn()
    bar = stack.enter_context(Progress(*columns, console=Console(file=stream), transient=True, redirect_stdout=False))
    task = bar.add_task(description, total=total)
    return lambda done: bar.update(task, completed=done)
