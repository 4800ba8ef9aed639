"""Progress bars and remarks. Bars are off unless a caller asks for them."""

import logging
import sys
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from contextvars import ContextVar, copy_context
from threading import Event
from typing import Any

from linrank.errors import for_caller
from linrank.runtime import parallel_map

logger = logging.getLogger("linrank")

_QUIET_SECONDS = 0.5
_showing = ContextVar("showing", default=False)
_abandoned: ContextVar[Event | None] = ContextVar("abandoned", default=None)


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
    is_shown, abandoned, started = _showing.get(), _abandoned.get(), time.monotonic()
    done = 0.0
    draw: Callable[[float], None] | None = None
    with ExitStack() as cleanup:

        def advance(amount: float) -> None:
            nonlocal done, draw
            if abandoned is not None and abandoned.is_set():
                raise KeyboardInterrupt
            done += amount
            if is_shown and draw is None and time.monotonic() - started > _QUIET_SECONDS:
                draw = cleanup.enter_context(_bar(label, total))
            if draw is not None:
                draw(done)

        yield advance


def concurrently(jobs: Sequence[Callable[[], Any]], n_jobs: int | None) -> list[Any]:
    """Long jobs, on threads. Ctrl-C reaches one, and the rest stop when they next report work."""
    abandoned = Event()

    def run(job: Callable[[], Any]) -> Any:
        _abandoned.set(abandoned)
        return job()

    try:  # A thread's own context is kept, so that only the caller's draws a bar.
        return parallel_map(lambda job: copy_context().run(run, job), jobs, n_jobs)
    finally:
        abandoned.set()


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
