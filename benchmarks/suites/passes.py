"""A training pass through ``fit``, and peak memory, beside xLearn on the generated click log."""

import statistics
import sys

import numpy as np
from sklearn.metrics import roc_auc_score

import linrank
from benchmarks.clicklog import ClickLog, clicklog
from benchmarks.harness import Result, run_process, scratch, timed
from benchmarks.xlearn_log import run_xlearn

JOBS = [("lr", 1, 3), ("fm", 16, 8), ("ffm", 4, 4)]  # The model, its rank, and the target.


def estimator(kind, rank, fields, passes, threads):
    shared = {"solver": "sgd", "max_iter": passes, "early_stopping": False, "n_jobs": threads}
    if kind == "lr":
        return linrank.LogisticRegression(**shared)
    if kind == "fm":
        return linrank.FMClassifier(rank, **shared)
    return linrank.FFMClassifier(rank, fields=fields, **shared)


def seconds_a_pass(kind, rank, matrix, labels, fields, threads, repeats=3):
    """(A six-pass fit − a one-pass fit) / 5, and the one-pass model."""

    def fit(passes):
        return timed(lambda: estimator(kind, rank, fields, passes, threads).fit(matrix, labels))

    model = fit(1)[1]
    return statistics.median((fit(6)[0] - fit(1)[0]) / 5 for _ in range(repeats)), model


def run():
    train, test = clicklog().split()
    matrix = train.matrix()
    with scratch() as folder:
        train.write_text(folder / "train", with_fields=True)
        test.write_text(folder / "test", with_fields=True)
        np.savez(folder / "train.npz", ids=train.ids, labels=train.labels, fields=train.fields)
        for kind, rank, target in JOBS:
            name = kind.upper() + (f" rank {rank}" if kind != "lr" else ", online")
            their_auc = run_xlearn(kind, folder / "train", 1, 1, rank, folder / "test").last_auc
            seconds = {}
            for threads in (1, 2):
                theirs = run_xlearn(kind, folder / "train", threads, 3, rank)
                seconds[threads], model = seconds_a_pass(
                    kind, rank, matrix, train.labels, train.fields, threads
                )
                auc = roc_auc_score(test.labels, model.decision_function(test.matrix()))
                note = f"AUC after a pass {auc:.4f}, xLearn {their_auc:.4f}"
                job = f"{name}, a pass, {threads} thread{'s' * (threads > 1)}"
                yield Result(
                    job, seconds[threads], "xLearn", theirs.seconds_a_pass, "s", target, note
                )
            yield Result(f"{name}, two threads", seconds[2], "one thread", seconds[1], "s", 1.4)
            if kind != "lr":
                ours = run_process(sys.executable, "-m", __name__, kind, rank, folder / "train.npz")
                target = 1 if kind == "fm" else 1 / 0.6
                yield Result(
                    f"{name}, peak memory",
                    ours.peak_mb,
                    "xLearn",
                    theirs.process.peak_mb,
                    "MB",
                    target,
                )


if __name__ == "__main__":
    log = ClickLog(**np.load(sys.argv[3]))
    estimator(sys.argv[1], int(sys.argv[2]), log.fields, 3, 2).fit(log.matrix(), log.labels)
