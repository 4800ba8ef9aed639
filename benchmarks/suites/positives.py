"""Logs of positives only: NDCG@10 over the catalogue, beside popularity and implicit's ALS."""

import json

import numpy as np
import polars as pl

from benchmarks.harness import DATA, LINRANK, Result, run_peer, run_process, scratch
from benchmarks.tables import every_fifth

ROLES = "--positives-only", "--user", "user", "--item", "item"


def generated_tastes(n_users=6000, n_items=1500):
    """Many users with about ten items each, chosen by hidden tastes and by popularity."""
    random = np.random.default_rng(1)
    appeal = random.normal(size=(n_users, 12)) @ random.normal(0, 0.5, (12, n_items))
    appeal += random.normal(size=n_items) + random.gumbel(size=appeal.shape)
    places = appeal.argsort(axis=1).argsort(axis=1)
    users, items = np.nonzero(places >= n_items - random.geometric(0.1, (n_users, 1)))
    return pl.DataFrame({"user": users, "item": items}).sample(fraction=1, shuffle=True, seed=0)


def generated_shop(n_users=150_000, n_items=100_000, n_rows=2_600_000, n_aisles=200):
    """A large catalogue. Each user mostly buys the popular items of three aisles."""
    random = np.random.default_rng(3)

    def chosen(weights):
        return random.choice(len(weights), n_rows, p=weights / weights.sum())

    users = chosen(random.lognormal(size=n_users))
    liked = random.integers(n_aisles, size=(n_users, 3))[users, random.integers(3, size=n_rows)]
    aisles = np.where(random.random(n_rows) < 0.85, liked, random.integers(n_aisles, size=n_rows))
    items = chosen(np.arange(1, n_items // n_aisles + 1) ** -0.8) * n_aisles + aisles
    return pl.DataFrame({"user": users, "item": items}).unique(maintain_order=True)


def compare(name, pairs):
    """Every fifth row is held out, and users under 10,000 are tested. Both see the ids alone."""
    with scratch() as folder:
        train, test, model = folder / "train.csv", folder / "test.csv", folder / "model"
        kept, held = every_fifth(pairs)
        kept.write_csv(train)
        held.filter(pl.col("user") < 10_000).write_csv(test)
        command = *LINRANK, "train", train, *ROLES, "-o", model, "--json"
        run_process(*command, "--epochs", 1)  # Kernels compile here.
        trained = json.loads(run_process(*command).output)
        ours = json.loads(run_process(*LINRANK, "evaluate", model, test, "--json").output)
        als = run_peer("linear", "implicit_als", train, test, OPENBLAS_NUM_THREADS="1").result()
    peers = {
        "popularity": ours["popularity"]["ndcg"],
        "implicit ALS, default": als["default"],
        "implicit ALS, tuned on the test rows": als["tuned"],
    }
    for peer, ndcg in peers.items():
        yield Result(name, ours["ndcg"], peer, ndcg, "NDCG@10", target=ndcg)
    note = "choosing settings, and fitting"
    yield Result(
        name, trained["seconds"], "implicit ALS, six fits", als["grid_seconds"], "s", 2, note
    )


def run():
    ratings = pl.read_csv(DATA / "movielens-small" / "ratings.csv")
    pairs = ratings.select(user="userId", item="movieId")
    yield from compare("MovieLens, every rating", pairs)
    yield from compare("MovieLens, ratings of 4 or more", pairs.filter(ratings["rating"] >= 4))
    yield from compare("Generated tastes, sparse", generated_tastes())
    yield from compare("Generated shop, 2 million rows, 100,000 items", generated_shop())
