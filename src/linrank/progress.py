"""Progress bars and remarks. Bars are off unless a caller asks for them."""

import logging
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from contextvars import ContextVar

from linrank.errors import for_caller

logger = logging.getLogger("linrank")

_QUIET_SECONDS = 0.5
_showing = ContextVar("showing", default=False)


def _respell(record: logging.LogRecord) -> bool:
    record.msg = for_caller(record.msg)
    return True


logger.addFilter(_respell)


@contextmanager
def showing_progress(enabled: bool = True) -> Iterator[None]:
    """Let long work inside this block draw bars on stderr."""
    token = _showing.set(enabled or _showing.get())
    try:
        yield
    finally:
        _showing.reset(token)


@contextmanager
def track(label: str, total: float | None) -> Iterator[Callable[[float], None]]:
    """Yield a function that reports an amount of work done. Short work draws nothing."""
    if not _showing.get():
        yield lambda amount: None
        return
    started = time.monotonic()
    done = 0.0
    draw: Callable[[float], None] | None = None
    with ExitStack() as cleanup:

        def advance(amount: float) -> None:
            nonlocal done, draw
            done += amount
            if draw is None and time.monotonic() - started > _QUIET_SECONDS:
                draw = cleanup.enter_context(_bar(label, total))
            if draw is not None:
                draw(done)

        yield advance


@contextmanager
def _bar(label: str, total: float | None) -> Iterator[Callable[[float], None]]:
    from rich.console import Console
    from rich.progress import BarColumn, Progress, TextColumn, TimeElapsedColumn

    console = Console(file=sys.stderr)
    columns = TextColumn("{task.description}", markup=False), BarColumn(), TimeElapsedColumn()
    with Progress(
        *columns,
        console=console,
        transient=True,
        redirect_stdout=False,
        disable=not (console.is_terminal or console.is_jupyter),
    ) as bar:
        task = bar.add_task(label, total=total)
        yield lambda done: bar.update(task, completed=done)
