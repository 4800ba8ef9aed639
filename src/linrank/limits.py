"""The processor time and the memory that this process may use, within a container too."""

import math
import os
import sys
from collections.abc import Iterator
from contextlib import suppress
from functools import cache
from itertools import product
from pathlib import Path

_ROOT = Path("/")


@cache
def cpu_quota() -> float:
    """In cores. joblib reads this too, but importing it would slow every command by a tenth."""
    files = [["cpu.max"], ["cpu.cfs_quota_us", "cpu.cfs_period_us"]]
    return min((quota / period for quota, period in _settings("cpu", files)), default=math.inf)


def memory_limit() -> float:
    """The least of the machine's memory, the container's limit and the process's."""
    if sys.platform == "win32":
        return math.inf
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
