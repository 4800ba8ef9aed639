"""Refusing a model that cannot fit in memory, before any of it is allocated."""

import math
import os
import sys
from pathlib import Path

from linrank.errors import InputError


def check_fits(description: str, n_bytes: float, room: float | None = None) -> None:
    """``room`` is the memory at hand; by default, all that this process may use."""
    room = memory_limit() if room is None else room
    if n_bytes > room:
        raise InputError(
            f"{description} needs {n_bytes / 1e9:,.1f} GB, and memory holds {room / 1e9:,.1f}; "
            "lower --rank, raise --min-count, ignore some columns, or use FM or LR"
        )


def memory_limit() -> float:
    """The least of the machine's memory, the container's limit and the process's."""
    if sys.platform == "win32":
        return math.inf
    import resource

    limits = [os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES")]
    limits += [resource.getrlimit(kind)[0] for kind in (resource.RLIMIT_AS, resource.RLIMIT_DATA)]
    container = Path("/sys/fs/cgroup/memory.max")
    if container.is_file() and (text := container.read_text().strip()).isdigit():
        limits.append(int(text))
    return min(limit for limit in limits if limit > 0)
