"""Logs larger than memory, and the whole way from a CSV file to a saved model."""

import json
import sys

import polars as pl

from benchmarks.clicklog import clicklog
from benchmarks.harness import LINRANK, Result, run_peer, run_process, scratch

ROWS, COPIES, CAP_MB = 2_000_000, 10, 2000
# The kernel refuses private writable memory past this limit, so the cap is enforced, not only seen.
CAPPED = [
    sys.executable,
    "-c",
    f"import resource; resource.setrlimit(resource.RLIMIT_DATA, ({CAP_MB * 10**6},) * 2); "
    "from linrank.cli import main; main()",
]


def run():
    train, test = (part.frame() for part in clicklog(ROWS + 100_000).split(ROWS))
    with scratch() as folder:

        def train_on(name, *options, command=CAPPED):
            words = "train", folder / name, "--label", "click", "-o", folder / "model", *options
            return run_process(*command, *words)

        def test_auc():
            words = "evaluate", folder / "model", folder / "test.csv", "--json"
            return json.loads(run_process(*LINRANK, *words).output)["auc"]

        test.write_csv(folder / "test.csv")
        train.write_csv(folder / "small.csv")
        train_on("test.csv", "--stream", command=LINRANK)  # Compiles what is needed.

        ours = train_on("small.csv", command=LINRANK)
        note = f"default options, AUC {test_auc():.4f}"
        for peer in ("xlearn", "modern-fm"):
            theirs = run_peer("xlearn", "onehot_pipeline", folder / "small.csv", 2, peer)
            name = f"pandas, OneHotEncoder, {peer}"
            yield Result(
                "CSV to saved FM, 2 million rows", ours.seconds, name, theirs.seconds, "s", 5, note
            )

        aucs = []
        for mode in ("--no-stream", "--stream"):
            train_on("small.csv", "--solver", "sgd", mode, command=LINRANK)
            aucs.append(test_auc())
        note = f"in memory {aucs[0]:.4f}, streamed {aucs[1]:.4f}"
        gap = abs(aucs[0] - aucs[1])
        yield Result(
            "Streamed against in memory",
            gap,
            unit="AUC",
            target=0.002,
            note=note,
            lower_is_better=True,
        )

        # Copies of the small log have its vocabulary. Fixed passes make the work comparable.
        same_work = "--solver", "sgd", "--epochs", 1, "--min-count", 1
        for suffix in ("csv", "parquet"):
            runs = []
            for copies in (1, COPIES):
                path = folder / f"log.{suffix}"
                getattr(pl.concat([train.lazy()] * copies), f"sink_{suffix}")(path)
                runs.append(train_on(path.name, *same_work))
                path.unlink()
            small, large = runs
            job = f"FM from {suffix}, 20 million rows"
            yield Result(
                f"{job}, memory",
                large.peak_mb,
                "2 million rows",
                small.peak_mb,
                "MB",
                1 / 1.25,
                f"capped at {CAP_MB} MB",
            )
            yield Result(
                f"{job}, time",
                large.seconds,
                "ten times 2 million rows",
                COPIES * small.seconds,
                "s",
            )
