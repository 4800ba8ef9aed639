"""Logs of positives only: NDCG@10 over the catalogue, beside popularity and implicit's ALS."""

import json

import numpy as np
import polars as pl

from benchmarks.harness import DATA, LINRANK, Result, run_peer, run_process, scratch

ROLES = "--positives-only", "--user", "user", "--item", "item"


def generated_tastes(n_users=6000, n_items=1500):
    """Many users with about ten items each, chosen by hidden tastes and by popularity."""
    random = np.random.default_rng(1)
    appeal = random.normal(size=(n_users, 12)) @ random.normal(0, 0.5, (12, n_items))
    appeal += random.normal(size=n_items) + random.gumbel(size=appeal.shape)
    places = appeal.argsort(axis=1).argsort(axis=1)
    users, items = np.nonzero(places >= n_items - random.geometric(0.1, (n_users, 1)))
    return pl.DataFrame({"user": users, "item": items}).sample(fraction=1, shuffle=True, seed=0)


def compare(name, pairs, must_win):
    """Every fifth row is for testing. Both sides see the ids alone."""
    with scratch() as folder:
        train, test, model = folder / "train.csv", folder / "test.csv", folder / "model"
        held = pl.int_range(pl.len()) % 5 == 4
        pairs.filter(~held).write_csv(train), pairs.filter(held).write_csv(test)
        trained = json.loads(
            run_process(*LINRANK, "train", train, *ROLES, "-o", model, "--json").output
        )
        ours = json.loads(run_process(*LINRANK, "evaluate", model, test, "--json").output)
        als = run_peer("linear", "implicit_als", train, test, OPENBLAS_NUM_THREADS="1").result()
    peers = {
        "popularity": ours["popularity"]["ndcg"],
        "implicit ALS, default": als["default"],
        "implicit ALS, tuned on the test rows": als["tuned"],
    }
    for peer, ndcg in peers.items():
        yield Result(name, ours["ndcg"], peer, ndcg, "NDCG@10", ndcg if must_win else None)
    note = "choosing settings, and fitting"
    yield Result(name, trained["seconds"], "implicit ALS, six fits", als["grid_seconds"], note=note)


def run():
    ratings = pl.read_csv(DATA / "movielens-small" / "ratings.csv")
    pairs = ratings.select(user="userId", item="movieId")
    yield from compare("MovieLens, every rating", pairs, must_win=True)
    yield from compare(
        "MovieLens, ratings of 4 or more", pairs.filter(ratings["rating"] >= 4), True
    )
    yield from compare("Generated tastes, sparse", generated_tastes(), must_win=False)
