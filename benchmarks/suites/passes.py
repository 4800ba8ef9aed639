"""A training pass through ``fit``, and peak memory, beside xLearn on the generated click log."""

import statistics
import sys

import numpy as np
from sklearn.metrics import roc_auc_score

import linrank
from benchmarks.clicklog import clicklog
from benchmarks.harness import LINRANK, Result, has_avx512, run_process, scratch, timed
from benchmarks.xlearn_log import run_xlearn

JOBS = [("lr", 1), ("fm", 16), ("ffm", 4)]  # The model, and its rank.
TARGETS = {"lr": 3, "fm": 12, "ffm": 6} if has_avx512() else {"lr": 3, "fm": 8, "ffm": 4}
ROUNDS = 3
FIT_A_MATRIX = """
import sys, numpy, scipy.sparse, linrank
name, rank, path = sys.argv[1:]
log = numpy.load(path)
X = scipy.sparse.csr_matrix((log["data"], log["indices"], log["indptr"]), shape=log["shape"])
options = dict(solver="sgd", max_iter=3, early_stopping=False, n_jobs=2, fields=log["fields"])
getattr(linrank, name)(int(rank), **options).fit(X, log["labels"])
"""


def estimator(kind, rank, fields, passes, threads):
    shared = {"solver": "sgd", "max_iter": passes, "early_stopping": False, "n_jobs": threads}
    if kind == "lr":
        return linrank.LogisticRegression(**shared)
    if kind == "fm":
        return linrank.FMClassifier(rank, **shared)
    return linrank.FFMClassifier(rank, fields=fields, **shared)


def seconds_a_pass(kind, rank, matrix, labels, fields, threads):
    """(A six-pass fit − a one-pass fit) / 5."""

    def fit(passes):
        return timed(lambda: estimator(kind, rank, fields, passes, threads).fit(matrix, labels))[0]

    fit(1)
    return statistics.median((fit(6) - fit(1)) / 5 for _ in range(1 if kind == "ffm" else 3))


def in_turn(kind, rank, data, path, threads):
    """Our pass, and then xLearn's with its peak memory. The cores' speed drifts within a minute."""
    ours = seconds_a_pass(kind, rank, *data, threads)
    theirs = run_xlearn(kind, path, threads, 3, rank)
    return ours, theirs.seconds_a_pass, theirs.process.peak_mb


def run():
    yield from on_a_log("click log", *clicklog().split(), with_memory=True)
    # No kernel was tuned on this one.
    yield from on_a_log("31 fields", *clicklog(550_000, 31, 60_000, seed=8).split(450_000))


def on_a_log(title, train, test, with_memory=False):
    matrix = train.matrix()
    with scratch() as folder:
        train.write_text(folder / "train", with_fields=True)
        test.write_text(folder / "test", with_fields=True)
        parts = {name: getattr(matrix, name) for name in ("data", "indices", "indptr", "shape")}
        np.savez(folder / "train.npz", labels=train.labels, fields=train.fields, **parts)
        for kind, rank in JOBS:
            name = kind.upper() + (f" rank {rank}" if kind != "lr" else ", online") + f", {title}"
            their_auc = run_xlearn(kind, folder / "train", 1, 1, rank, folder / "test").last_auc
            data, seconds = (matrix, train.labels, train.fields), {}
            rounds = [
                {
                    threads: in_turn(kind, rank, data, folder / "train", threads)
                    for threads in (1, 2)
                }
                for _ in range(ROUNDS)
            ]
            for threads in (1, 2):
                seconds[threads], theirs, their_peak = np.median([r[threads] for r in rounds], 0)
                model = estimator(kind, rank, train.fields, 1, threads).fit(matrix, train.labels)
                auc = roc_auc_score(test.labels, model.decision_function(test.matrix()))
                note = f"AUC after a pass {auc:.4f}, xLearn {their_auc:.4f}"
                job = f"{name}, a pass, {threads} thread{'s' * (threads > 1)}"
                yield Result(job, seconds[threads], "xLearn", theirs, "s", TARGETS[kind], note)
            yield Result(f"{name}, two threads", seconds[2], "one thread", seconds[1], "s", 1.4)
            if with_memory and kind != "lr":
                yield from memory(name, kind, rank, folder, their_peak)


def memory(name, kind, rank, folder, their_peak):
    """Whole processes: from xLearn's own input file, and from a matrix through an estimator."""
    options = "--model", kind, "--rank", rank, "--solver", "sgd", "--epochs", 3, "--holdout", 0
    command = *LINRANK, "train", folder / "train", *options, "--threads", 2, "-o", folder / "model"
    name_and_rank = f"{kind.upper()}Classifier", rank
    script = sys.executable, "-c", FIT_A_MATRIX, *name_and_rank, folder / "train.npz"
    target = 1 if kind == "fm" else 1 / 0.6
    for way, words in (("from the same file", command), ("through `fit`", script)):
        run_process(*words)  # The compiler's memory is no part of training's.
        ours = run_process(*words).peak_mb
        yield Result(f"{name}, peak memory {way}", ours, "xLearn", their_peak, "MB", target)
