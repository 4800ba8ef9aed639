"""Training on ten times the rows, with the same vocabulary, under a memory cap."""

import sys

import polars as pl

from benchmarks.clicklog import clicklog
from benchmarks.harness import Result, run_process, scratch

ROWS, COPIES, CAP_MB = 2_000_000, 10, 2000
# The cap is enforced, not only observed: past it, the system refuses writable memory.
CAPPED = [
    sys.executable,
    "-c",
    f"import resource; resource.setrlimit(resource.RLIMIT_DATA, ({CAP_MB * 10**6},) * 2); "
    "from linrank.cli import main; main()",
]


def run():
    train = clicklog(ROWS).frame()
    with scratch() as folder:
        # Copies of the small log have its vocabulary. Fixed passes make the work comparable.
        same_work = "--solver", "sgd", "--epochs", 1, "--min-count", 1
        for suffix in ("csv", "parquet"):
            runs = []
            for copies in (1, COPIES):
                path = folder / f"log.{suffix}"
                getattr(pl.concat([train.lazy()] * copies), f"sink_{suffix}")(path)
                words = "train", path, "--label", "click", "-o", folder / "model", *same_work
                runs.append(run_process(*CAPPED, *words))
                path.unlink()
            small, large = runs
            job = f"FM from {suffix}, 20 million rows"
            memory = large.peak_mb, "2 million rows", small.peak_mb, "MB"
            yield Result(f"{job}, memory", *memory, 1 / 1.25, f"capped at {CAP_MB} MB")
            linear = COPIES * small.seconds
            yield Result(f"{job}, time", large.seconds, "ten times 2 million rows", linear)
            yield Result(f"{job}, cores busy", large.cores_busy, unit="cores", target=1.8)
