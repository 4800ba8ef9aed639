"""What the benchmarks share: timing, running a peer in its own environment, and result rows."""

import json
import os
import re
import statistics
import sys
import tempfile
import time
from contextlib import contextmanager
from pathlib import Path
from typing import NamedTuple

ROOT = Path(__file__).resolve().parents[1]
DATA = Path(os.environ.get("LINRANK_DATA", ROOT.parent / "shared" / "data"))
PEERS = Path(os.environ.get("LINRANK_PEERS", ROOT / ".venv-peers"))
LINRANK = [sys.executable, "-m", "linrank"]


class Result(NamedTuple):
    """One job. With ``unit`` "s", "ms" or "MB", the target is for ``theirs / ours``.

    For any other unit, such as "AUC", it is a bound on ``ours``: a floor, or a ceiling if
    ``lower_is_better``.
    """

    job: str
    ours: float
    peer: str = ""
    theirs: float | None = None
    unit: str = "s"
    target: float | None = None
    note: str = ""
    lower_is_better: bool = False

    @property
    def ratio(self):
        is_cost = self.unit in ("s", "ms", "MB") and self.theirs is not None
        return self.theirs / self.ours if is_cost else None

    @property
    def met(self):
        if self.target is None:
            return None
        if self.ratio is not None:
            return self.ratio >= self.target
        return self.ours <= self.target if self.lower_is_better else self.ours >= self.target


class Process(NamedTuple):
    seconds: float
    peak_mb: float
    output: str
    cores_busy: float

    def result(self):
        """The JSON on the last line that holds some."""
        return json.loads([line for line in self.output.splitlines() if line.startswith("{")][-1])


def timed(work):
    """The seconds that ``work()`` takes, and what it returns."""
    started = time.perf_counter()
    result = work()
    return time.perf_counter() - started, result


def median_seconds(work, repeats=3, warm_up=True):
    if warm_up:
        work()
    return statistics.median(timed(work)[0] for _ in range(repeats))


def run_process(*words, cwd=ROOT, **environment):
    """Run a command to its end, and measure the whole process."""
    import psutil

    with tempfile.TemporaryFile("w+") as out, tempfile.TemporaryFile("w+") as err:
        environment = os.environ | {"USER": os.environ.get("USER", "benchmark")} | environment
        started, peak, used = time.perf_counter(), 0, _childrens_seconds()
        child = psutil.Popen(
            list(map(str, words)), stdout=out, stderr=err, cwd=cwd, env=environment
        )
        while child.poll() is None:
            peak = max(peak, _high_water_mark(child.pid))
            time.sleep(0.005)
        seconds = time.perf_counter() - started
        out.seek(0), err.seek(0)
        if child.returncode:
            raise RuntimeError(f"{words} failed:\n{out.read()[-2000:]}{err.read()[-4000:]}")
        return Process(seconds, peak / 1e6, out.read(), (_childrens_seconds() - used) / seconds)


def _childrens_seconds():
    times = os.times()
    return times.children_user + times.children_system


def _high_water_mark(pid):
    """Peak resident bytes. ``getrusage`` would count the parent's memory at the fork."""
    lines = Path(f"/proc/{pid}/status").read_text().splitlines()
    return max(
        (int(line.split()[1]) * 1024 for line in lines if line.startswith("VmHWM")), default=0
    )


def run_peer(environment, script, *arguments, **variables):
    """Run ``benchmarks/peers/SCRIPT.py`` with the Python of a peer's own environment."""
    python = PEERS / environment / "bin" / "python"
    if not python.exists():
        raise SystemExit(f"{python} is missing; docs/benchmarks.md says how to install the peers")
    return run_process(
        python, ROOT / "benchmarks" / "peers" / f"{script}.py", *arguments, **variables
    )


@contextmanager
def scratch():
    with tempfile.TemporaryDirectory(prefix="linrank-benchmark-") as folder:
        yield Path(folder)


def processor():
    """Its name and generation, and the widest vectors that it has."""
    from llvmlite import binding

    from linrank.runtime import core_count

    name = re.search(r"model name\s*: (.*)", Path("/proc/cpuinfo").read_text())
    vectors = "with AVX-512" if has_avx512() else "without AVX-512"
    generation = binding.get_host_cpu_name()
    return f"{core_count()} cores of {name[1] if name else 'a processor'} ({generation}), {vectors}"


def has_avx512():
    from llvmlite import binding

    return binding.get_host_cpu_features().get("avx512f", False)
