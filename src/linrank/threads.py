"""Threads for kernels that release the GIL.

A pool lives for one call, so forked processes and concurrent callers share nothing.
"""

import os
from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor
from typing import TypeVar

from linrank.errors import InputError

Job = TypeVar("Job")
Result = TypeVar("Result")


def core_count() -> int:
    """The number of cores that this process may use."""
    if hasattr(os, "sched_getaffinity"):
        return len(os.sched_getaffinity(0))
    return os.cpu_count() or 1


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
    """Do the jobs on threads and return their results in order. Ctrl-C drops those not begun."""
    jobs = list(jobs)
    if len(jobs) < 2 or (threads := thread_count(n_jobs)) == 1:
        return [work(job) for job in jobs]
    with ThreadPoolExecutor(threads) as pool:
        return list(pool.map(work, jobs))
