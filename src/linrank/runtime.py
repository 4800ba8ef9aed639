"""What the process has to work with: cores and threads, memory, and Polars.

Threads are kept, as BLAS's are, since many jobs take less time than starting one. The caller works
too, and never waits for a thread that has not begun, so busy cores cost it little.
"""

import atexit
import ctypes
import gc
import math
import os
import sys
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import suppress
from contextvars import copy_context
from functools import cache
from importlib import import_module
from itertools import count, product, starmap, takewhile
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeVar, cast

from linrank.errors import InputError, LinrankError

Job = TypeVar("Job")
Result = TypeVar("Result")
_ROOT = Path("/")
_M_ARENA_MAX = -8
_AMPLE_MEMORY = 4e9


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


def by_slices(work: Callable[[slice], object], length: int, size: int, n_jobs: int | None) -> None:
    """Work on each slice of ``range(length)``, of at most ``size``, on threads."""
    parallel_map(work, starmap(slice, spans(length, size)), n_jobs)


def one_ahead(
    work: Callable[[Job], Result], jobs: Iterable[Job], n_jobs: int | None
) -> Iterator[Result]:
    """Like ``map``, but the next job is done on another thread while a result is in use."""
    if thread_count(n_jobs) == 1 or _is_memory_scarce():
        yield from map(work, jobs)
        return
    with ThreadPoolExecutor(1) as thread:
        coming: deque[Future[Result]] = deque()
        for job in jobs:
            coming.append(thread.submit(copy_context().run, work, job))
            if len(coming) > 1:
                yield coming.popleft().result()
        yield from (each.result() for each in coming)


@cache
def _is_memory_scarce() -> bool:
    """Each stage that works ahead holds another chunk, which comes to some hundreds of MB."""
    return memory_limit() < _AMPLE_MEMORY


def read_ahead(items: Iterator[Job], n_jobs: int | None) -> Iterator[Job]:
    """The next item is made on another thread, while this one is in use."""
    coming = one_ahead(lambda _: next(items, None), count(), n_jobs)
    return cast(Iterator[Job], takewhile(lambda item: item is not None, coming))


@cache
def _pool() -> ThreadPoolExecutor:
    return ThreadPoolExecutor(core_count())


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_pool.cache_clear)


@cache
def cpu_quota() -> float:
    """In cores. joblib reads this too, but importing it would slow every command by a tenth."""
    files = [["cpu.max"], ["cpu.cfs_quota_us", "cpu.cfs_period_us"]]
    return min((quota / period for quota, period in _settings("cpu", files)), default=math.inf)


def memory_limit() -> float:
    """The least of the machine's memory, the container's limit and the process's."""
    if sys.platform == "win32":
        kilobytes = ctypes.c_ulonglong()
        ctypes.windll.kernel32.GetPhysicallyInstalledSystemMemory(ctypes.byref(kilobytes))
        return kilobytes.value * 1024 or math.inf  # Some virtual machines do not say.
    import resource

    limits = [os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES")]
    limits += [resource.getrlimit(kind)[0] for kind in (resource.RLIMIT_AS, resource.RLIMIT_DATA)]
    limits += [
        limit for (limit,) in _settings("memory", [["memory.max"], ["memory.limit_in_bytes"]])
    ]
    return min(limit for limit in limits if limit > 0)


def _settings(controller: str, files: list[list[str]]) -> Iterator[list[int]]:
    """The numbers in each set of files that sets a limit, in our control group or one above it."""
    groups = {Path("/")}
    with suppress(OSError):
        for line in (_ROOT / "proc/self/cgroup").read_text().splitlines():
            _, controllers, own = line.split(":", 2)
            if not controllers or controller in controllers.split(","):
                groups |= {Path(own), *Path(own).parents}
    for group, mount, names in product(groups, ("", controller), files):  # Versions 2 and 1.
        folder = _ROOT / "sys/fs/cgroup" / mount / group.relative_to("/")
        with suppress(OSError, ValueError):  # No limit is written as "max", or as −1.
            numbers = [int(word) for name in names for word in (folder / name).read_text().split()]
            if min(numbers) > 0:
                yield numbers


def check_fits(description: str, n_bytes: float) -> None:
    if n_bytes > (room := memory_limit()):
        raise InputError(
            f"{description} needs {n_bytes / 1e9:,.1f} GB, and memory holds {room / 1e9:,.1f}; "
            "lower --rank, raise --min-count, ignore some columns, or use FM or LR"
        )


def trim_heap() -> None:
    """Give freed pages back to the system."""
    _call("malloc_trim", 0)


def share_one_heap() -> None:
    """Let threads reuse each other's freed memory. It affects the whole process."""
    _call("mallopt", _M_ARENA_MAX, 1)
    # Arrow's own allocator reserves a gigabyte, which counts against a limit on memory.
    os.environ.setdefault("ARROW_DEFAULT_MEMORY_POOL", "system")


def collect_seldom() -> None:
    """Speed up imports and compiling. It affects the whole process."""
    gc.set_threshold(100_000)


def skip_last_collection() -> None:
    """Exit sooner, unless Triton is loaded, which would report what is left as leaked."""
    atexit.register(lambda: None if "triton" in sys.modules else gc.freeze())


def _call(name: str, *arguments: int) -> None:
    if sys.platform == "linux" and (function := getattr(ctypes.CDLL(None), name, None)):
        function(*arguments)


class _Polars:
    """Polars, imported on first use: ranking and libsvm files start sooner without it."""

    _process: int | None = None

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_"):
            raise AttributeError(name)
        if self._process not in (None, os.getpid()):  # It would wait for threads that are gone.
            raise LinrankError(
                "files and data frames cannot be read in a process that was forked after reading "
                "one; start it with multiprocessing.get_context('spawn'), or give rows as dicts"
            )
        self._process = os.getpid()
        return getattr(import_module("polars"), name)


if TYPE_CHECKING:
    import polars as pl
else:
    pl = _Polars()
