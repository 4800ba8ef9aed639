"""Passes on inputs of other shapes, on busy cores and without AVX-512, beside xLearn."""

import json
import subprocess
import sys
from contextlib import ExitStack

import numpy as np
from scipy import sparse

from benchmarks.clicklog import clicklog
from benchmarks.harness import Result, run_process, scratch
from benchmarks.suites.passes import in_turn, seconds_a_pass
from benchmarks.xlearn_log import run_xlearn
from linrank.runtime import core_count

HASWELL = {
    "NUMBA_CPU_NAME": "haswell",
    "NUMBA_CPU_FEATURES": "+avx2,+fma,+avx,+bmi,+bmi2,+lzcnt,+popcnt,+sse4.2,-avx512f",
}


def one_hot(rows, fields, largest):
    log = clicklog(rows, fields, largest, seed=1)
    return log.matrix(), log.labels, log.fields


def dense(rows=150_000, columns=40):
    values = np.random.default_rng(0).normal(0, 0.3, (rows, columns)).round(3)
    return sparse.csr_matrix(values), values[:, 0] * values[:, 1] > 0, np.arange(columns)


def long_lists(rows=50_000, tags=20_000, length=100):
    matrix, labels, fields = one_hot(rows, 3, 5000)
    lists = sparse.random(
        rows, tags, length / tags, "csr", rng=0, data_rvs=lambda n: np.full(n, 0.1)
    )
    return sparse.hstack([matrix, lists], "csr"), labels, np.append(fields, np.full(tags, 3))


SHAPES = {
    "3 fields, a million ids": (
        lambda: one_hot(1_000_000, 3, 1_000_000),
        [("lr", 1), ("fm", 10), ("fm", 64), ("ffm", 4), ("ffm", 10)],
    ),
    "12 fields": (
        lambda: one_hot(500_000, 12, 20_000),
        [("fm", 4), ("fm", 10), ("fm", 64), ("ffm", 10), ("ffm", 64)],
    ),
    "200 fields": (lambda: one_hot(25_000, 200, 1000), [("fm", 10), ("fm", 64), ("ffm", 4)]),
    "40 real-valued columns": (dense, [("lr", 1), ("fm", 10), ("ffm", 4)]),
    "lists of 100 tags": (long_lists, [("fm", 10), ("ffm", 4)]),
}


def write_libffm(path, matrix, labels, fields):
    import polars as pl

    columns = {"field": fields[matrix.indices], "index": matrix.indices, "value": matrix.data}
    rows = np.repeat(np.arange(len(labels)), np.diff(matrix.indptr))
    entries = pl.DataFrame({"row": rows, **columns}).select(
        "row", text=pl.format("{}:{}:{}", *columns)
    )
    lines = entries.group_by("row", maintain_order=True).agg(pl.col("text").str.join(" "))
    lines = lines.select(pl.Series("label", labels.astype(int)), "text")
    lines.write_csv(path, separator=" ", include_header=False, quote_style="never")


def other_shapes(folder):
    for number, (name, (make, models)) in enumerate(SHAPES.items()):
        data, path = make(), folder / f"shape-{number}"
        write_libffm(path, *data)
        for kind, rank in models:
            ours, theirs, _ = np.median([in_turn(kind, rank, data, path, 2) for _ in range(3)], 0)
            model = kind.upper() + f" rank {rank}" * (kind != "lr")
            yield Result(f"{model}, {name}", ours, "xLearn", theirs, "s", 2)


def click_log_pass(kind, rank, threads):
    train, _ = clicklog().split()
    data = train.matrix(), train.labels, train.fields
    return seconds_a_pass(kind, rank, *data, threads)


def busy_cores():
    with ExitStack() as spinners:
        for _ in range(core_count()):
            spinner = spinners.enter_context(
                subprocess.Popen([sys.executable, "-c", "while 1: pass"])
            )
            spinners.callback(spinner.kill)
        default, alone = (click_log_pass("fm", 16, threads) for threads in (None, 1))
    yield Result("FM rank 16, every core busy", default, "one thread", alone, "s", 1 / 1.5)


def without_avx512(folder):
    clicklog().split()[0].write_text(folder / "log", with_fields=True)
    for kind, rank in (("fm", 16), ("ffm", 4)):
        process = run_process(sys.executable, "-m", __name__, kind, rank, **HASWELL)
        ours = process.result()["seconds"]
        theirs = run_xlearn(kind, folder / "log", 2, 2, rank).seconds_a_pass
        yield Result(f"{kind.upper()} rank {rank}, AVX2 only", ours, "xLearn", theirs, "s", 2)


def run():
    with scratch() as folder:
        yield from other_shapes(folder)
        yield from busy_cores()
        yield from without_avx512(folder)


if __name__ == "__main__":
    print(json.dumps({"seconds": click_log_pass(sys.argv[1], int(sys.argv[2]), threads=2)}))
