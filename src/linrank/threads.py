"""Threads for kernels that release the GIL.

The threads are kept, as BLAS's are, since many jobs take less time than starting one. The caller
works too, and never waits for a thread that has not begun, so busy cores cost it little.
"""

import math
import os
from collections import deque
from collections.abc import Callable, Iterable
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import suppress
from functools import cache
from typing import TypeVar

from linrank.errors import InputError, LinrankError
from linrank.limits import cpu_quota

Job = TypeVar("Job")
Result = TypeVar("Result")


def core_count() -> int:
    """The number of cores that this process may use."""
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    return min(cores or 1, math.ceil(min(cpu_quota(), 1e6)))


def thread_count(n_jobs: int | None) -> int:
    """Resolve ``n_jobs``: None and -1 are every core, -2 is all but one, and so on."""
    if n_jobs == 0:
        raise InputError("the number of threads is 0; give 1 or more, or -1 for every core")
    if n_jobs is None:
        return core_count()
    return n_jobs if n_jobs > 0 else max(1, core_count() + 1 + n_jobs)


def spans(count: int, size: int) -> list[tuple[int, int]]:
    """Cut ``range(count)`` into (start, stop) pieces of at most ``size``."""
    return [(start, min(start + size, count)) for start in range(0, count, size)]


def parallel_map(
    work: Callable[[Job], Result], jobs: Iterable[Job], n_jobs: int | None = None
) -> list[Result]:
    """Do the jobs on threads, and return their results in order, or raise the earliest's error."""
    jobs = list(jobs)
    if len(jobs) < 2 or (threads := thread_count(n_jobs)) == 1:
        return [work(job) for job in jobs]
    outcomes: list[Future[Result]] = [Future() for _ in jobs]
    waiting = deque(zip(jobs, outcomes, strict=True))

    def take_turns() -> None:
        with suppress(IndexError):  # No job is left.
            while True:
                job, outcome = waiting.popleft()
                try:
                    outcome.set_result(work(job))
                except BaseException as error:  # Ctrl-C, too, drops the jobs not begun.
                    waiting.clear()
                    outcome.set_exception(error)

    try:
        for _ in range(min(threads, len(jobs)) - 1):
            _pool().submit(take_turns)
        take_turns()
        return [outcome.result() for outcome in outcomes]
    finally:
        waiting.clear()


@cache
def _pool() -> ThreadPoolExecutor:
    return ThreadPoolExecutor(core_count())


def require_polars() -> None:
    """Call this before using Polars, which would wait for ever for threads that a fork lost."""
    if _polars_users.setdefault("process", os.getpid()) != os.getpid():
        raise LinrankError(
            "files and data frames cannot be read in a process that was forked after reading one; "
            "start it with multiprocessing.get_context('spawn'), or give rows as dicts"
        )


_polars_users: dict[str, int] = {}
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_pool.cache_clear)
