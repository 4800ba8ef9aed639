"""A small shop with every kind of column, and rankers trained on it."""

from functools import cache

import numpy as np
import polars as pl

from linrank import Ranker

USERS = [f"u{number}" for number in range(40)]
ITEMS = list(range(100, 160))
CONTEXT = {"device": "phone", "when": "2026-03-02T21:15:00", "basket": ["tea", "pot"], "speed": 3.5}
CROSSES = [
    ("region", "brand"),  # A user's column with an item's.
    ("region", "device"),  # With context.
    ("device", "styles"),  # Context with an item's tags.
    ("brand", "price"),  # Within the item.
    ("likes", "age"),  # Within the user.
    ("user", "item"),
]
MODELS = {
    "lr": ("lr", {}),
    "lr crossed": ("lr", {"cross": CROSSES}),
    "fm": ("fm", {"rank": 20}),
    "fm crossed": ("fm", {"rank": 5, "cross": CROSSES}),
    "ffm": ("ffm", {"rank": 4}),
    "ffm in planes": ("ffm", {"rank": 6, "threads": 2}),
    "ffm crossed": ("ffm", {"rank": 3, "cross": CROSSES}),
}


def tables(seed=0, rows=3000):
    """The log, the users and the items. Some cells are empty, and some ids have no rows."""
    random = np.random.default_rng(seed)

    def pick(values, count):
        return [values[each] for each in random.integers(len(values), size=count)]

    users = {
        "user": USERS,
        "age": pick([20.0, 31.5, 44.0, 67.0, None], len(USERS)),
        "region": pick(["north", "south", "东部", None], len(USERS)),
        "likes": pick(["a|b", "b", "a|c|d", None], len(USERS)),
    }
    items = {
        "item": ITEMS,
        "title": [f"Thing no. {item}" for item in ITEMS],
        "brand": pick(["acme", "bolt", "cove", None], len(ITEMS)),
        "styles": pick(["old|red", "red", "new|blue|red", None], len(ITEMS)),
        "price": pick([1.5, 9.99, 20.25, 75.0, None], len(ITEMS)),
    }
    log = {
        "user": pick([*USERS[:-2], None], rows),
        "item": pick([*ITEMS[:-3], 999], rows),
        "device": pick(["phone", "laptop", None], rows),
        "when": (np.datetime64("2026-03-01T00:00:00") + random.integers(10**6, size=rows)).astype(
            str
        ),
        "basket": pick(["tea|pot", "tea", "cup|tea|jam", None], rows),
        "speed": random.random(rows) * 10,
        "click": random.integers(2, size=rows),
    }
    return pl.DataFrame(log), pl.DataFrame(users), pl.DataFrame(items)


@cache
def trained(name, seed=0, **more):
    """Large initial factors, so that every pair of fields moves the scores."""
    kind, options = MODELS[name]
    log, users, items = tables(seed)
    ranker = Ranker(
        kind,
        label="click",
        user="user",
        item="item",
        numeric="age,price,speed",
        tags="likes,styles,basket",
        timestamps="when",
        show="title",
        **{"solver": "sgd", "epochs": 2, "holdout": 0, "threads": 1} | options | more,
        **{} if kind == "lr" else {"init_stdev": 0.2},
    )
    return ranker.fit(log, users=users, items=items)
