"""A generated feed: pages of items that come and go, and whose appeal changes by the hour."""

from functools import cache

import numpy as np
import polars as pl

from linrank import Ranker

ROLES = {"label": "click", "user": "user", "item": "item", "time": "ts"}
START, DAY = 1_700_000_000, 86_400


def make_feed(n_requests=3000, page=5, seed=0):
    random = np.random.default_rng(seed)
    request = np.arange(n_requests * page) // page
    day = np.sort(random.uniform(0, 10, n_requests))
    item = (day[:, None] * 6).astype(int) + random.random((n_requests, 12)).argsort()[:, :page]
    item, user = item.ravel(), random.integers(40, size=n_requests)[request]
    appeal = 1.5 * np.sin(4 * day[request] + random.uniform(0, 7, 80)[item]) - 1.5
    return pl.DataFrame(
        {
            "ts": START + (day[request] * DAY).astype(int),
            "user": [f"u{each}" for each in user],
            "item": [f"i{each}" for each in item],
            "click": (random.random(len(item)) < 1 / (1 + np.exp(-appeal))).astype(int),
        }
    )


FEED = make_feed()
EARLIER, LATER = FEED[:12_000], FEED[12_000:]


@cache
def with_history(kind):
    options = {"history": True, "solver": "sgd", "epochs": 2, "holdout": 0, "threads": 1}
    return Ranker(kind, **ROLES, **options).fit(EARLIER)
