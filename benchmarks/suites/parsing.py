"""From a file to parsed, checked and numbered chunks, beside the peers' readers."""

import re
from pathlib import Path

import numpy as np
import polars as pl

from benchmarks.clicklog import clicklog
from benchmarks.harness import DATA, Result, median_seconds, run_peer, scratch, timed
from linrank.io.sources import open_table
from linrank.io.tables import column_specs

TARGET = 8
LIBSVM_PEERS = {"xLearn": "xlearn", "Snap ML": "linear", "scikit-learn": "linear"}
TABLE_ROWS = 2_000_000


def read(path, threads):
    raw = open_table(path, n_jobs=threads)
    return sum(chunk.n_rows for chunk in raw.chunks(list(column_specs(raw, {}).values())))


def peer_seconds(peer, path, threads):
    Path(f"{path}.bin").unlink(missing_ok=True)  # Or xLearn would read its own binary copy.
    process = run_peer(
        LIBSVM_PEERS[peer], "parse_text", peer, path, threads, OMP_NUM_THREADS=str(threads)
    )
    if peer == "xLearn":
        return float(re.search(r"reading problem: ([\d.]+)", process.output)[1])
    return process.result()["seconds"]


def in_turn(path, peers, threads):
    ours = median_seconds(lambda: read(path, threads))
    return [ours, *(peer_seconds(peer, path, threads) for peer in peers)]


def compare(job, path, peers, thread_counts=(1,)):
    megabytes = path.stat().st_size / 1e6
    for threads in thread_counts:
        ours, *times = np.median([in_turn(path, peers, threads) for _ in range(3)], axis=0)
        theirs = dict(zip(peers, times, strict=True))
        fastest = min(theirs, key=theirs.get)
        others = "".join(f"; {peer} {theirs[peer]:.3g} s" for peer in peers if peer != fastest)
        yield Result(
            f"{job}, {threads} thread{'s' * (threads > 1)}",
            *(ours, fastest, theirs[fastest]),
            target=TARGET,
            note=f"{megabytes:.0f} MB at {megabytes / ours:.0f} MB/s{others}",
        )


def write_real_values(path, rows=100_000, columns=30):
    random = np.random.default_rng(0)
    values = pl.DataFrame(random.normal(size=(rows, columns)).round(6))
    entries = [
        pl.format(f"{index}:{{}}", name).alias(name) for index, name in enumerate(values.columns, 1)
    ]
    labels = pl.Series("label", random.integers(0, 2, rows))
    values.select(labels, *entries).write_csv(path, separator=" ", include_header=False)


def sparse_text(folder):
    log = clicklog().split()[0]
    log.write_text(folder / "clicks.svm", with_fields=False)
    yield from compare("libsvm click log", folder / "clicks.svm", LIBSVM_PEERS, (1, 2))
    log.write_text(folder / "clicks.ffm", with_fields=True)
    yield from compare("libffm click log", folder / "clicks.ffm", ["xLearn"], (1, 2))
    write_real_values(folder / "real.svm")
    yield from compare("libsvm, real values", folder / "real.svm", LIBSVM_PEERS)
    if (DATA / "libsvm" / "a9a").exists():
        (folder / "a9a").write_bytes((DATA / "libsvm" / "a9a").read_bytes() * 20)
        yield from compare("libsvm, a9a 20 times over", folder / "a9a", LIBSVM_PEERS)


def tables(folder):
    import pandas as pd

    part = clicklog().split()[0].frame()
    frame = pl.concat([part] * (TABLE_ROWS // part.height))
    for name, write, load in [
        ("CSV", frame.write_csv, pd.read_csv),
        ("Parquet", frame.write_parquet, pd.read_parquet),
    ]:
        write(path := folder / f"clicks.{name.lower()}")
        ours = median_seconds(lambda path=path: read(path, 2), warm_up=False)
        theirs, _ = timed(lambda path=path, load=load: load(path).apply(lambda c: c.factorize()[0]))
        job = f"{name}, {frame.height:,} rows of {frame.width} columns"
        yield Result(job, ours, "pandas, with factorize", theirs)


def run():
    for jobs in sparse_text, tables:
        with scratch() as folder:
            yield from jobs(folder)
