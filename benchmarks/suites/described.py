"""Logs whose rows hold their items' titles or embeddings, from a file to a model and to scores.

Both sides fit LR once, with the same penalty. The commands are timed on the smallest file and on
the largest.
"""

import sys
from functools import partial
from itertools import product

import numpy as np
import polars as pl
from sklearn.metrics import roc_auc_score

from benchmarks.harness import LINRANK, Result, median_seconds, run_process, scratch
from benchmarks.peers import described_rows as peer
from linrank import Ranker

PEER, ITEMS, LENGTH, SMALL = "Polars and scikit-learn", 5000, 384, 2000
SIZES = {"title": (SMALL, 100_000), "picture": (SMALL, 20_000)}
KINDS = {"title": "text", "picture": "vectors"}


def items_with(column):
    """Each item's cell, and its effect on the score."""
    random = np.random.default_rng(0)
    if column == "title":
        words = random.zipf(1.2, (ITEMS, 8)) % 20_000
        titles = pl.Series([" ".join(map("word{}".format, each)) for each in words])
        return titles, random.normal(0, 0.5, 20_000)[words].sum(axis=1)
    topics = random.normal(size=(ITEMS, 32))
    vectors = topics @ random.normal(size=(32, LENGTH)) + random.normal(size=(ITEMS, LENGTH))
    vectors /= np.linalg.norm(vectors, axis=1, keepdims=True)
    return pl.Series(vectors.round(5).astype(np.float32)).arr.to_list(), topics[:, :2].sum(axis=1)


def write_log(path, column, n_rows, seed):
    """It returns the labels."""
    (cells, effects), random = items_with(column), np.random.default_rng(seed)
    if path.suffix == ".csv" and column == "picture":
        cells = "[" + cells.cast(pl.List(pl.String)).list.join(",") + "]"
    users, items = random.integers(n_rows // 50, size=n_rows), random.integers(ITEMS, size=n_rows)
    clicks = effects[items] - effects.mean() + np.sin(users) > random.logistic(size=n_rows)
    rows = pl.DataFrame({"user": users, column: cells.gather(items), "click": clicks * 1})
    (rows.write_csv if path.suffix == ".csv" else rows.write_parquet)(path)
    return clicks


def in_python(job, learnt, tested, column, labels):
    ranker = Ranker("lr", label="click", user="user", l2=1, holdout=0, **{KINDS[column]: column})
    ours, theirs = partial(ranker.fit, learnt), partial(peer.train, learnt)
    ours(), (fitted := theirs())
    scorers = partial(ranker.predict, tested), partial(peer.predict, tested, *fitted)
    rounds = 5 if len(labels) == SMALL else 1
    note = "AUC {:.4f} against {:.4f}".format(*(roc_auc_score(labels, each()) for each in scorers))
    for name, pair, remark in ("fit", (ours, theirs), note), ("predict", scorers, ""):
        first, second = (median_seconds(each, rounds, warm_up=False) for each in pair)
        yield Result(f"{job}, `{name}`", first, PEER, second, target=2, note=remark)


def commands(job, learnt, tested, column):
    model, pickled, scores = (learnt.with_name(name) for name in ("model", "pickled", "out.csv"))
    options = f"--model lr --label click --user user --l2 1 --holdout 0 --{KINDS[column]} {column}"
    pairs = {
        "train": ([learnt, *options.split(), "-o", model], [learnt, pickled]),
        "predict": ([model, tested, "-o", scores], [tested, pickled, scores]),
    }
    for name, (ours, theirs) in pairs.items():
        first = run_process(*LINRANK, name, *ours).seconds
        second = run_process(sys.executable, peer.__file__, name, *theirs).seconds
        yield Result(f"{job}, `linrank {name}`", first, PEER, second, target=2)


def run():
    for column, sizes in SIZES.items():
        for n_rows, form in product(sizes, ("Parquet", "CSV")):
            with scratch() as folder:
                files = [folder / f"{name}.{form.lower()}" for name in "ab"]
                _, labels = (write_log(path, column, n_rows, n) for n, path in enumerate(files))
                job = f"{KINDS[column].capitalize()}, {n_rows:,} rows of {form}"
                yield from in_python(job, *files, column, labels)
                if (n_rows, form) in ((sizes[0], "Parquet"), (sizes[1], "CSV")):
                    yield from commands(job, *files, column)
