"""What a shop's team would build for three lists: LightGBM on counters, and EASE twice.

Usage: shop_lists.py TRAIN.parquet QUESTIONS.json. It prints each list's items, and the seconds.
"""

import json
import sys
import time
from pathlib import Path

import lightgbm
import numpy as np
import pandas as pd
from scipy import sparse

PERIOD, PERIODS, HALF_LIVES = 14, 6, (7, 60, 10_000)  # Days.
OWN, BEST_SELLERS, EASE_PENALTY = 80, 40, 500


def ease(groups, items, n_items):
    """Steck (2019): each item regressed on all the others, in closed form."""
    had = sparse.csr_array(
        (np.ones(len(items), "f4"), (groups, items)), (groups.max() + 1, n_items)
    )
    had.data[:] = 1
    inverse = np.linalg.inv((had.T @ had).toarray() + EASE_PENALTY * np.eye(n_items, dtype="f4"))
    weights = inverse / -inverse.diagonal()
    np.fill_diagonal(weights, 0)
    return had, weights


def counters(days, cut, users, shape):
    """These users' own items and the best sellers, with counts from before the cut."""
    past = days[days.day < cut]
    where = past.user, past.item
    counts = {h: sparse.csr_array((2 ** ((past.day - cut) / h), where), shape) for h in HALF_LIVES}
    sold = {h: each.sum(axis=0) for h, each in counts.items()}
    own = counts[60][users].tocoo()
    rows = pd.DataFrame({"user": users[own.row], "item": own.col, "count": own.data})
    rows = rows.sort_values("count", ascending=False).groupby("user").head(OWN)
    best = np.argsort(-sold[7])[:BEST_SELLERS]
    popular = pd.DataFrame({"user": users.repeat(len(best)), "item": np.tile(best, len(users))})
    rows = pd.concat([rows[["user", "item"]], popular]).drop_duplicates().sort_values("user")
    user, item = rows.user.to_numpy(), rows.item.to_numpy()
    for h, each in counts.items():
        rows[f"pair {h}"], rows[f"user {h}"] = each[user, item], each.sum(axis=1)[user]
        rows[f"item {h}"] = sold[h][item] / sold[h].sum()
    rows["reorders"] = (sold[10_000] / (1 + (counts[60] > 0).sum(axis=0)))[item]
    since = (cut - past.groupby(["user", "item"]).day.max()).rename("since")
    return rows.merge(since.reset_index(), how="left")


def trees_on_counters(log, shape):
    days = log[~log.assign(day=np.floor(log.day)).duplicated(["user", "item", "day"])]
    parts = []
    for cut in -PERIOD * np.arange(1, PERIODS + 1):
        coming = days.loc[days.day.between(cut, cut + PERIOD), ["user", "item"]].drop_duplicates()
        rows = counters(days, cut, np.intersect1d(coming.user, days.user[days.day < cut]), shape)
        parts.append(rows.merge(coming.assign(bought=1), how="left").assign(cut=cut))
    rows = pd.concat(parts)
    sizes = rows.groupby(["cut", "user"], sort=False).size()
    trees = lightgbm.LGBMRanker(n_estimators=200, learning_rate=0.05, verbose=-1)
    trees.fit(
        rows.drop(columns=["user", "item", "bought", "cut"]), rows.bought.fillna(0), group=sizes
    )
    return days, trees


def main(train, questions):
    orders = pd.read_parquet(train)
    asked = json.loads(Path(questions).read_text())
    started = time.perf_counter()
    (user, users), (item, items) = pd.factorize(orders.user), pd.factorize(orders.item)
    day = (orders.time - orders.time.max()).dt.total_seconds() / 86_400 - 1e-6
    log = pd.DataFrame({"user": user, "item": item, "day": day})
    days, trees = trees_on_counters(log, (len(users), len(items)))
    had, by_user = ease(user, item, len(items))
    _, by_basket = ease(pd.factorize(orders.basket)[0], item, len(items))
    seconds = time.perf_counter() - started

    known = users.get_indexer(asked["users"])
    rows = counters(days, 0, known, had.shape)
    rows["score"] = trees.predict(rows.drop(columns=["user", "item"]))
    best = rows.sort_values("score", ascending=False).groupby("user").head(10).groupby("user").item
    best = best.agg(list)
    fresh = np.where(had[known].toarray() > 0, -np.inf, had[known] @ by_user)
    rests = []
    for shown in map(items.get_indexer, asked["baskets"]):
        scores = by_basket[shown := shown[shown >= 0]].sum(axis=0)
        scores[shown] = -np.inf
        rests.append(scores)
    lists = {
        "all": [best[each] for each in known],
        "new": np.argsort(-fresh)[:, :10],
        "basket": np.argsort(-np.array(rests))[:, :10],
    }
    named = {name: [items[row].tolist() for row in each] for name, each in lists.items()}
    print(json.dumps(named | {"seconds": seconds}))


if __name__ == "__main__":
    main(*sys.argv[1:])
