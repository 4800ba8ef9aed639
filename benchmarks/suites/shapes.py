"""Passes on inputs of other shapes and on busy cores, beside xLearn."""

import subprocess
import sys
from contextlib import ExitStack

import numpy as np
from scipy import sparse

from benchmarks.clicklog import clicklog
from benchmarks.harness import Result, scratch
from benchmarks.suites.passes import in_turn, seconds_a_pass
from linrank.runtime import core_count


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


def run():
    with scratch() as folder:
        yield from other_shapes(folder)
        yield from busy_cores()
