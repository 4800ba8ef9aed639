"""A whole fit with the listwise loss beside LightGBM's ranker, and ``compare`` beside a bootstrap.

Fits start from a table in memory. Each stops on held-out requests, and is then refitted on all.
"""

import sys
from functools import partial

import numpy as np
import polars as pl
from sklearn.datasets import load_svmlight_file

import linrank
from benchmarks.harness import (
    DATA,
    LINRANK,
    Result,
    median_seconds,
    run_peer,
    run_process,
    scratch,
    timed,
)
from benchmarks.peers import paired_bootstrap
from linrank.metrics.per_request import summarize_requests

SHOWN, USERS, ITEMS = 10, 5000, 2000
BOOTSTRAP = f"scikit-learn, {paired_bootstrap.DRAWS} draws"


def generated(n_rows, seed):
    """Each request has one click, drawn by a softmax over tastes, brands and prices."""
    world, random = np.random.default_rng(0), np.random.default_rng(seed)
    tastes, traits = world.normal(size=(USERS, 4)), world.normal(size=(ITEMS, 4))
    brands, prices = world.integers(50, size=ITEMS), world.lognormal(size=ITEMS)
    appeal = world.normal(0, 0.5, ITEMS) + world.normal(0, 0.5, 50)[brands] - np.log(prices) / 2
    user = np.repeat(random.integers(USERS, size=n_rows // SHOWN), SHOWN)
    item, match = random.integers(ITEMS, size=n_rows), random.normal(size=n_rows)
    scores = appeal[item] + (tastes[user] * traits[item]).sum(axis=1) / 2 + np.tanh(match)
    scores = (scores + random.gumbel(size=n_rows)).reshape(-1, SHOWN)
    columns = {"request": np.arange(n_rows) // SHOWN, "user": user, "item": item, "match": match}
    clicks = (scores == scores.max(axis=1, keepdims=True)).ravel() * 1
    return pl.DataFrame(columns | {"brand": brands[item], "price": prices[item], "y": clicks})


def mq2008():
    """Four parts to learn from, and one to test on."""

    def read(path):
        matrix, labels, queries = load_svmlight_file(path, n_features=46, query_id=True)
        return pl.DataFrame(matrix.toarray()).with_columns(request=queries, y=labels)

    tested, *learnt = map(read, sorted((DATA / "mq2008").glob("Fold*/*.txt")))
    return pl.concat(learnt), tested


def listwise(name, train, test, **options):
    ranker = linrank.Ranker(label="y", request="request", loss="listwise", **options)
    ranker.fit(train.head(20_000))
    seconds, _ = timed(partial(ranker.fit, train))
    with scratch() as folder:
        train.write_parquet(folder / "train.parquet"), test.write_parquet(folder / "test.parquet")
        theirs = run_peer("trees", "lightgbm_ranker", folder).result()["seconds"]
        both = ranker.predict(test), np.load(folder / "predictions.npy")
    labels, requests = test["y"].to_numpy() * 1.0, test["request"].rle_id().cast(int).to_numpy()
    ndcgs = (summarize_requests(labels, each, requests)["ndcg"] for each in both)
    job, note = f"Listwise fit, {name}, {len(train):,} rows", "NDCG@10 {:.4f} against {:.4f}"
    return Result(job, seconds, "LightGBM", theirs, target=2, note=note.format(*ndcgs))


def comparisons(folder):
    log = generated(100_000, 1).rename({"y": "click"}).drop("request")
    paths = folder / "old", folder / "new", folder / "rows.parquet"
    roles = {"label": "click", "user": "user", "item": "item", "solver": "sgd", "holdout": 0}
    models = [linrank.Ranker(**roles, epochs=2, ignore=left).fit(log) for left in (["price"], [])]
    for model, path in zip(models, paths, strict=False):
        model.save(path)
    for n_rows in 2000, 100_000:
        generated(n_rows, 2).rename({"y": "click"}).drop("request").write_parquet(paths[2])
        ours = partial(linrank.compare, *models, paths[2])
        theirs, found = timed(partial(paired_bootstrap.compare, *models, paths[2]))
        auc, (difference, margin) = ours()["all"]["metrics"]["auc"], found["auc"]
        note = f"AUC {auc['difference']:+.4f} ± {auc['high'] - auc['difference']:.4f}"
        note += f" against {difference:+.4f} ± {margin:.4f}"
        job = f"`compare`, {n_rows:,} rows"
        yield Result(job, median_seconds(ours), BOOTSTRAP, theirs, target=2, note=note)
        command = run_process(*LINRANK, "compare", *paths).seconds
        script = run_process(sys.executable, paired_bootstrap.__file__, *paths).seconds
        yield Result("The same, as a command", command, BOOTSTRAP, script, target=2)


def run():
    if (DATA / "mq2008").is_dir():
        yield listwise("MQ2008", *mq2008(), task="regression")
    log, test = generated(1_000_000, 1), generated(100_000, 2)
    roles = {"user": "user", "item": "item", "categorical": ["brand"]}
    yield listwise("generated", log, test, **roles)
    # The default goes on for passes that take it far past the peer's accuracy.
    yield listwise("generated, `epochs=2`", log, test, **roles, epochs=2)
    with scratch() as folder:
        yield from comparisons(folder)
