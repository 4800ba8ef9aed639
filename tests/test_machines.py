"""Containers, full disks and damaged caches."""

import os
import resource
import signal
import subprocess
import sys

import pytest
from shop import ROLES, make_shop

from linrank import InputError, Ranker, runtime
from linrank.kernels.jit.cache import PORTABLE, portable_targets
from linrank.runtime import thread_count

LOG, _, ITEMS = make_shop(3000)


@pytest.mark.parametrize(
    ("groups", "files"),
    [
        ("0::/", {"cpu.max": "50000 100000", "memory.max": "9000"}),
        ("0::/a/b", {"a/cpu.max": "9 10", "a/b/cpu.max": "max 10", "a/b/memory.max": "9000"}),
        (
            "4:cpu,cpuacct:/docker/x\n3:memory:/docker/x",
            {
                "cpu/cpu.cfs_quota_us": "100000",
                "cpu/cpu.cfs_period_us": "100000",
                "memory/memory.limit_in_bytes": "9000",
            },
        ),
    ],
)
def test_a_containers_limits_hold(groups, files, tmp_path, monkeypatch):
    files = {f"sys/fs/cgroup/{name}": text for name, text in files.items()}
    for name, text in (files | {"proc/self/cgroup": groups}).items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(f"{text}\n")
    monkeypatch.setattr(runtime, "_ROOT", tmp_path)
    runtime.cpu_quota.cache_clear()
    try:
        assert thread_count(None) == 1
        with pytest.raises(InputError, match="memory holds"):
            Ranker("fm", **ROLES, solver="sgd", stream=False).fit(LOG)
    finally:
        runtime.cpu_quota.cache_clear()


@pytest.mark.parametrize(
    "words",
    [
        "predict m log.csv -o result",
        "evaluate m log.csv --report result",
        "export m --to vectors --context device=phone -o result",
    ],
)
def test_a_full_disk_names_the_file(words, linrank_command, tmp_path):
    LOG.write_csv("log.csv")
    Ranker("fm", **ROLES, time="ts", solver="sgd").fit(LOG).save("m")
    linrank_command(*words.replace("result", "warm").split())
    before, handler = (
        resource.getrlimit(resource.RLIMIT_FSIZE),
        signal.signal(signal.SIGXFSZ, signal.SIG_IGN),
    )
    resource.setrlimit(resource.RLIMIT_FSIZE, (1000, before[1]))
    try:
        outcome = linrank_command(*words.split(), fails=True)
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, before)
        signal.signal(signal.SIGXFSZ, handler)
    assert "could not write" in outcome.err
    assert "result" in outcome.err
    assert {path.name for path in tmp_path.iterdir()} == {"log.csv", "m", "warm"}


def test_a_damaged_kernel_is_compiled_again(tmp_path):
    script = (
        "import numpy; from linrank.kernels.rows import count_codes; "
        "print(count_codes(numpy.int32([1, 1]), 2))"
    )

    def run():
        environment = os.environ | {"NUMBA_CACHE_DIR": str(tmp_path)}
        return subprocess.check_output([sys.executable, "-c", script], env=environment)

    assert run() == b"[0 2]\n"
    (path,) = tmp_path.rglob("*.nbc")
    code = path.read_bytes()
    for damaged in b"", code[:2000], code[:300] + bytes(600) + code[900:]:
        path.write_bytes(damaged)
        assert run() == b"[0 2]\n"
        assert path.read_bytes() != damaged


@pytest.mark.parametrize(
    "stand_in", ["object", "type('New', (c.FunctionCache,), {'__init__': print})"]
)
def test_kernels_run_if_numbas_private_classes_change(stand_in, tmp_path):
    script = (
        f"import numpy, numba, numba.core.caching as c; c.FunctionCache = {stand_in}\n"
        "from linrank.kernels.rows import count_codes; print(count_codes(numpy.int32([1, 1]), 2))"
    )
    environment = os.environ | {"NUMBA_CACHE_DIR": str(tmp_path)}
    assert subprocess.check_output([sys.executable, "-c", script], env=environment).endswith(
        b"[0 2]\n"
    )
    assert list(tmp_path.rglob("*.nbi"))  # Numba's own index.


def compilations(folder, prelude="", **variables):
    """How many kernels a new process compiles to count some codes."""
    script = (
        f"{prelude}\nimport numpy; from linrank.kernels import rows\n"
        "assert rows.count_codes(numpy.int32([1, 1]), 2).tolist() == [0, 2]\n"
        "print(len(rows._count.stats.cache_misses))"
    )
    environment = os.environ | {"NUMBA_CACHE_DIR": str(folder)} | variables
    return int(subprocess.check_output([sys.executable, "-c", script], env=environment))


def test_kernels_are_read_where_nothing_can_be_written(tmp_path):
    read_only = "import os, tempfile; tempfile.TemporaryFile = lambda dir: os.mkdir(dir)"
    assert compilations(tmp_path) == 1
    assert compilations(tmp_path, read_only) == 0


@pytest.mark.skipif("x86-64-v3" not in portable_targets(), reason="needs AVX2")
def test_portable_kernels_serve_only_processors_that_can_run_them(tmp_path):
    filling = "from linrank.kernels.jit.cache import fill_for; fill_for('x86-64-v3')"
    numba = {"NUMBA_CPU_NAME": "x86-64-v3", "NUMBA_CPU_FEATURES": PORTABLE["x86-64-v3"]}
    assert compilations(tmp_path, filling, **numba) == 1
    assert compilations(tmp_path) == 0
    assert compilations(tmp_path, NUMBA_CPU_NAME="nehalem", NUMBA_CPU_FEATURES="+sse4.2") == 1


def test_compile_refuses_an_unknown_model(linrank_command):
    assert "--model is 'gbdt'" in linrank_command("compile", "--model", "lr,gbdt", fails=True).err
