"""Sharing jobs that are too short to start threads for.

The threads are kept, as BLAS's are. The caller works too, and never waits for a thread that has
not begun, so busy cores and other callers cost it little.
"""

import os
from collections import deque
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import cache

from linrank.threads import Job, Result, core_count, thread_count


@cache
def _pool() -> ThreadPoolExecutor:
    return ThreadPoolExecutor(core_count())


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_pool.cache_clear)


def shared_map(
    work: Callable[[Job], Result], jobs: Sequence[Job], n_jobs: int | None
) -> list[Result]:
    """As ``parallel_map``."""
    waiting, results = deque(enumerate(jobs)), {}

    def take_turns() -> None:
        while True:
            try:
                number, job = waiting.popleft()
            except IndexError:
                return
            results[number] = work(job)

    others = [_pool().submit(take_turns) for _ in range(min(thread_count(n_jobs), len(jobs)) - 1)]
    try:
        take_turns()
    finally:
        waiting.clear()
    for other in others:
        if not other.cancel():
            other.result()
    return [results[number] for number in range(len(jobs))]
