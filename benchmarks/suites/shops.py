"""A shop's lists, on Online Retail's last fortnight, and each MovieLens user's last film."""

import json
from datetime import timedelta

import numpy as np
import polars as pl

from benchmarks.harness import DATA, Result, run_peer, scratch, timed
from linrank import Ranker

ROLES = {"positives_only": True, "user": "user", "item": "item", "time": "time"}
DISCOUNTS, FORTNIGHT = 1 / np.log2(np.arange(2, 12)), timedelta(days=14)
COLUMNS = "user", "item", "time"


def ndcg(wanted, lists):
    gains = [
        sum(d for d, item in zip(DISCOUNTS, top, strict=False) if item in items)
        / DISCOUNTS[: len(items)].sum()
        for items, top in zip(wanted, lists, strict=True)
        if items
    ]
    return float(np.mean(gains))


def items_by(log, key):
    groups = log.unique([key, "item"], maintain_order=True).group_by(key, maintain_order=True)
    return dict(groups.agg("item").iter_rows())


def top(ranker, *arguments, **options):
    return [each.item for each in ranker.rank(*arguments, top=10, **options)]


def retail():
    """Purchases by customers with an id: those before the last fortnight, and those in it."""
    rows = pl.read_parquet(DATA / "online-retail" / "onlineretail.parquet")
    rows = rows.filter(pl.col("Quantity") > 0).drop_nulls("CustomerID")
    log = rows.select(
        user=pl.col("CustomerID").cast(pl.Int64).cast(pl.String),
        item="StockCode",
        time="InvoiceDate",
        basket="InvoiceNo",
        title="Description",
    ).sort("time", maintain_order=True)
    is_late = pl.col("time") >= log["time"].max() - FORTNIGHT
    return log.filter(~is_late), log.filter(is_late)


def three_lists(train, test):
    had, bought = items_by(train, "user"), items_by(test, "user")
    users = [user for user in bought if user in had]
    baskets = [items for items in items_by(test, "basket").values() if len(items) >= 5]
    with scratch() as folder:
        train.write_parquet(folder / "train.parquet")
        asked = {"users": users, "baskets": [items[:3] for items in baskets]}
        (folder / "asked.json").write_text(json.dumps(asked))
        peers = run_peer("trees", "shop_lists", folder / "train.parquet", folder / "asked.json")
        peers = peers.result()
    Ranker(**ROLES).fit(train.select(COLUMNS)[:30_000])  # Kernels load here.
    seconds, ranker = timed(lambda: Ranker(**ROLES).fit(train.select(COLUMNS)))

    def result(job, wanted, ours, peer, theirs, target):
        return Result(job, ndcg(wanted, ours), peer, ndcg(wanted, theirs), "NDCG@10", target)

    wanted, lists = [set(bought[user]) for user in users], [top(ranker, user) for user in users]
    yield result("All purchases of known customers", wanted, lists, "LightGBM", peers["all"], 0.39)
    wanted = [set(bought[user]) - set(had[user]) for user in users]
    lists = [top(ranker, user, exclude_seen=True) for user in users]
    yield result("Items new to the customer", wanted, lists, "EASE", peers["new"], 0.085)
    wanted = [set(items[3:]) for items in baskets]
    lists = [top(ranker, recent=items[:3]) for items in baskets]
    yield result("The rest of a basket, no user", wanted, lists, "EASE", peers["basket"], 0.165)
    lately = train.filter(pl.col("time") >= train["time"].max() - FORTNIGHT)
    sellers = lately["item"].value_counts(sort=True)["item"].head(10).to_list()
    for job, chosen in ("New customers", bought.keys() - had), ("Everyone, as if new", bought):
        wanted = [set(bought[user]) for user in chosen]
        ours, theirs = [top(ranker)] * len(wanted), [sellers] * len(wanted)
        yield result(job, wanted, ours, "14-day best sellers", theirs, ndcg(wanted, theirs))
    yield Result("Fitting for all three", seconds, "LightGBM, EASE twice", peers["seconds"], "s", 2)


def new_items(train, test):
    """Of the items with five sales or more in the fortnight, 300 are taken out of the log."""
    items = pl.concat([train, test]).group_by("item").agg(pl.col("title").last()).sort("item")
    selling = test["item"].value_counts().filter(pl.col("count") >= 5)["item"].sort()
    hidden = np.random.default_rng(0).choice(selling, 300, replace=False).tolist()
    kept = train.filter(~pl.col("item").is_in(hidden))
    ranker = Ranker(**ROLES).fit(kept.select(COLUMNS), items=items)
    bought = items_by(test.filter(pl.col("item").is_in(hidden)).join(kept, "user", "semi"), "user")
    wanted, random = list(map(set, bought.values())), np.random.default_rng(0)
    ours = ndcg(wanted, [top(ranker, user, hidden) for user in bought])
    chance = ndcg(wanted, [random.permutation(hidden) for _ in bought])
    yield Result("Among 300 new items", ours, "chance", chance, "NDCG@10", 0.17)


def last_films():
    ratings = pl.read_csv(DATA / "movielens-small" / "ratings.csv")
    log = ratings.select(user="userId", item="movieId", time="timestamp")
    log = log.sort("time", maintain_order=True)
    is_last = pl.col("user").is_last_distinct()
    ours, plain = (
        Ranker(**ROLES, history=history).fit(log.filter(~is_last)).evaluate(log.filter(is_last))
        for history in (None, False)
    )
    job, peer = "MovieLens, each user's last film", "without history"
    yield Result(job, ours["ndcg"], peer, plain["ndcg"], "NDCG@10", 1.4 * plain["ndcg"])


def run():
    train, test = retail()
    yield from three_lists(train, test)
    yield from new_items(train, test)
    yield from last_films()
