"""Keeping a long run's memory flat under glibc, which holds on to the gaps that chunks leave."""

import ctypes
import sys

_M_ARENA_MAX = -8


def trim_heap() -> None:
    """Give freed pages back to the system."""
    _call("malloc_trim", 0)


def share_one_heap() -> None:
    """Let threads reuse each other's freed memory. It affects the whole process."""
    _call("mallopt", _M_ARENA_MAX, 1)


def _call(name: str, *arguments: int) -> None:
    if sys.platform == "linux" and (function := getattr(ctypes.CDLL(None), name, None)):
        function(*arguments)
