"""Every user's top 10, for 100,000 users and 100,000 items, beside implicit's ``recommend``."""

from dataclasses import replace

import numpy as np
import polars as pl

from benchmarks.harness import LINRANK, Result, run_peer, run_process, scratch, timed
from benchmarks.suites.positives import generated_shop
from linrank import Ranker
from linrank.features.encoding import id_features

SIZE, RANK, TOP = 100_000, 64, 10


def trained():
    ids = np.arange(SIZE)
    options = {"rank": RANK, "holdout": 0, "min_count": 1}
    ranker = Ranker(positives_only=True, user="user", item="item", **options)
    log = generated_shop(SIZE, SIZE, 2_000_000)
    return ranker.fit(log, pl.DataFrame({"user": ids}), pl.DataFrame({"item": ids}))


def with_random_weights(model):
    """Vectors of much the same length, and no item more popular: no bound rules any out."""
    factors = np.random.default_rng(0).normal(0, 0.1, model.weights.factors.shape).astype("f4")
    return model.with_weights(
        replace(model.weights, factors=factors, linear=0 * model.weights.linear)
    )


def compare(name, model, folder):
    """Both leave out seen items. implicit has the factors, and is spared the items' own weights."""
    users, items = (
        model.weights.factors[id_features(model.encoding, catalog)[:SIZE], 0]
        for catalog in model.catalogs
    )
    seen = dict(zip(("seen_users", "seen_items"), model.seen.pairs(), strict=True))
    np.savez(folder / "vectors.npz", users=users, items=items, **seen)
    theirs = run_peer("linear", "implicit_recommend", folder / "vectors.npz", TOP).result()
    Ranker.of(model).rank_all(["0"], TOP)  # Kernels compile here.
    seconds, lists = timed(lambda: Ranker.of(model).rank_all(top=TOP, exclude_seen=True))
    assert lists.height == SIZE * TOP
    yield Result(name, seconds, "implicit", theirs["seconds"], "s", 2, f"rank {RANK}")


def run():
    ranker = trained()
    with scratch() as folder:
        yield from compare("Every user's top 10, a trained model", ranker.model, folder)
        yield from compare("The same, random vectors", with_random_weights(ranker.model), folder)
        ranker.save(model := folder / "model", for_serving=True)
        command = *LINRANK, "rank", model, "--all-users", "-o", folder / "lists.parquet"
        run_process(*command, "--where", "item=0")  # Kernels compile here.
        whole = run_process(*command)
        yield Result("`rank --all-users`, to Parquet", whole.seconds, note="the whole process")
        yield Result("The same, peak memory", whole.peak_mb, unit="MB")
