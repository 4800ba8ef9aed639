"""Tuning glibc, which holds on to the gaps that chunks leave, and Python's garbage collector."""

import atexit
import ctypes
import gc
import sys

_M_ARENA_MAX = -8


def trim_heap() -> None:
    """Give freed pages back to the system."""
    _call("malloc_trim", 0)


def share_one_heap() -> None:
    """Let threads reuse each other's freed memory. It affects the whole process."""
    _call("mallopt", _M_ARENA_MAX, 1)


def collect_seldom() -> None:
    """Speed up imports and compiling. It affects the whole process."""
    gc.set_threshold(100_000)


def skip_last_collection() -> None:
    """Exit sooner. Some libraries, such as Triton, would report what is left as leaked."""
    atexit.register(gc.freeze)


def _call(name: str, *arguments: int) -> None:
    if sys.platform == "linux" and (function := getattr(ctypes.CDLL(None), name, None)):
        function(*arguments)
