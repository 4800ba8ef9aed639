"""Lists from a whole catalogue, small and large: everyone's, one user's with rules, and `similar`.

The peers are implicit and pandas. They have the model's factors, and are spared the items' own
weights and all look-up of ids.
"""

import statistics
from dataclasses import replace
from functools import partial

import numpy as np
import pandas as pd
import polars as pl

from benchmarks.harness import LINRANK, Result, run_peer, run_process, scratch, timed
from benchmarks.server import Client, message, serving
from benchmarks.suites.positives import generated_shop
from benchmarks.suites.serving import exchange_seconds
from linrank import Ranker
from linrank.features.encoding import id_features

SMALL, LARGE, RANK, TOP, REQUESTS = 2_000, 100_000, 64, 10, 100
RULES = {"where": {"in_stock": True, "price": {"max": 50}}, "max_per": {"brand": 2}}


def item_table(size):
    random = np.random.default_rng(0)
    columns = {"brand": random.integers(200, size=size), "in_stock": random.random(size) < 0.8}
    return pd.DataFrame({"item": range(size), "price": random.integers(100, size=size), **columns})


def trained(size):
    options = {"rank": RANK, "holdout": 0, "min_count": 1, "show": "brand,in_stock,price"}
    ranker = Ranker(positives_only=True, user="user", item="item", **options)
    log = generated_shop(size, size, 20 * size)
    return ranker.fit(log, pl.DataFrame({"user": range(size)}), item_table(size))


def with_random_weights(model):
    """Vectors of much the same length, and no item more popular: no bound rules any out."""
    factors = np.random.default_rng(0).normal(0, 0.1, model.weights.factors.shape).astype("f4")
    return model.with_weights(
        replace(model.weights, factors=factors, linear=0 * model.weights.linear)
    )


def save_vectors(model, path):
    users, items = (
        model.weights.factors[id_features(model.encoding, catalog)[: catalog.listed], 0]
        for catalog in model.catalogs
    )
    seen = dict(zip(("seen_users", "seen_items"), model.seen.pairs(), strict=True))
    random, size = np.random.default_rng(0), len(items)
    asked = random.choice(np.flatnonzero(model.items.log_counts > 1), REQUESTS)
    excluded = random.integers(size, size=(REQUESTS, 50))
    np.savez(path, users=users, items=items, asked=asked, excluded=excluded, **seen)
    return dict(np.load(path))


def for_everyone(name, model, folder):
    """Both leave out seen items."""
    size = len(save_vectors(model, folder / "vectors.npz")["users"])
    theirs = run_peer("linear", "implicit_recommend", folder / "vectors.npz", TOP).result()
    Ranker.of(model).rank_all(["0"], TOP)  # Kernels compile here.
    runs = [
        timed(lambda: Ranker.of(model).rank_all(top=TOP, exclude_seen=True))
        for _ in range(1 if size > SMALL else 5)
    ]
    assert runs[0][1].height == size * TOP
    seconds = statistics.median(each for each, _ in runs)
    return Result(name, seconds, "implicit", theirs["seconds"], "s", 2, f"rank {RANK}")


def pandas_seconds(saved):
    """It sorts only the best few hundred, which is quicker than sorting all that pass."""
    table = item_table(len(saved["items"]))

    def best(user):
        kept = table[table["in_stock"] & (table["price"] <= 50)]
        scored = kept.assign(score=(saved["items"] @ saved["users"][user])[kept.index])
        return scored.nlargest(20 * TOP, "score").groupby("brand").head(2).head(TOP)

    return statistics.median(timed(lambda user=user: best(user))[0] for user in saved["asked"])


def without_columns(model):
    """Its lists have only ids and scores, as implicit's do."""
    return replace(model, items=replace(model.items, table=model.items.table.select([])))


def in_process_and_served(job, model, method, requests, peer, seconds, folder, parser):
    """Over HTTP, a peer is charged only with its own time and a server that does nothing."""
    ranker = Ranker.of(model).warm()
    call = partial(getattr(ranker, method), top=TOP)
    ours = statistics.median(timed(partial(call, **request))[0] for request in requests)
    yield Result(job, 1000 * ours, peer, 1000 * seconds, "ms", 2)
    ranker.save(path := folder / "model", for_serving=True)
    with serving(path) as server, Client(server.port) as client, Client(parser.port) as idle:
        wait = statistics.median(exchange_seconds(idle, [message("/rank", {})] * REQUESTS))
        messages = [message(f"/{method}", request) for request in requests]
        ours = statistics.median(exchange_seconds(client, messages))
    yield Result("The same over HTTP", 1000 * ours, peer, 1000 * (wait + seconds), "ms", 2)


def for_one(size, model, folder, parser):
    saved, plain = save_vectors(model, vectors := folder / "vectors.npz"), without_columns(model)
    theirs = run_peer("linear", "implicit_requests", vectors, TOP).result()
    ids, excluded = saved["asked"].tolist(), saved["excluded"].tolist()
    similar = [{"item": each} for each in ids]
    without = [{"user": u, "exclude": some} for u, some in zip(ids, excluded, strict=True)]
    ruled = [{"user": each} | RULES for each in ids]
    for job, *details in (
        ("`similar`", plain, "similar", similar, "implicit", theirs["similar"]),
        ("`rank`, less 50 items", plain, "rank", without, "implicit", theirs["recommend"]),
        ("`rank`, `where` and `max_per`", model, "rank", ruled, "pandas", pandas_seconds(saved)),
    ):
        yield from in_process_and_served(f"{job}, {size:,} items", *details, folder, parser)
    once = "linear", "implicit_requests", vectors, TOP, "once"
    script = min(run_peer(*once).seconds for _ in range(2))
    for words in (
        ("similar", "--item"),
        ("rank", "--where=price<=50", "--max-per=brand=2", "--user"),
    ):
        ours = min(
            run_process(*LINRANK, *words, ids[0], folder / "model").seconds for _ in range(2)
        )
        job = f"`linrank {words[0]}`, {size:,} items"
        yield Result(job, ours, "a script with implicit", script, "s", 2, "the whole process")


def run():
    with scratch() as folder, serving(module=["benchmarks.peers.parse_only"]) as parser:
        for size in SMALL, LARGE:
            model = trained(size).model
            yield from for_one(size, model, folder, parser)
            yield (
                everyone := for_everyone(f"Every user's top 10, {size:,} of each", model, folder)
            )
        yield for_everyone("The same, random vectors", with_random_weights(model), folder)
        command = *LINRANK, "rank", folder / "model", "--all-users", "-o", folder / "lists.parquet"
        whole = run_process(*command)
        yield everyone._replace(
            job="`rank --all-users`, to Parquet", ours=whole.seconds, note="the whole process"
        )
        yield Result("The same, peak memory", whole.peak_mb, unit="MB")
