"""A small generated log with every kind of column, for the tests of ``Ranker``."""

import numpy as np
import polars as pl

ROLES = {"label": "click", "user": "user", "item": "item"}


def make_shop(n_rows=4000, n_users=60, n_items=30, seed=0):
    """The log, the users and the items. A user likes one brand."""
    random = np.random.default_rng(seed)
    liked, brand = random.integers(3, size=n_users), np.arange(n_items) % 3
    users = {
        "user": [f"u{number}" for number in range(n_users)],
        "age": random.integers(18, 70, n_users),
        "email": [f"u{number}@example.com" for number in range(n_users)],
    }
    items = {
        "item": [f"i{number}" for number in range(n_items)],
        "title": [f"Title {number}" for number in range(n_items)],
        "brand": [f"b{number}" for number in brand],
        "tags": ["|".join(random.choice(list("abcde"), 2, replace=False)) for _ in brand],
    }
    user, item = random.integers(n_users, size=n_rows), random.integers(n_items, size=n_rows)
    log = {
        "ts": 1_700_000_000 + 600 * np.arange(n_rows),
        "user": [f"u{number}" for number in user],
        "item": [f"i{number}" for number in item],
        "device": random.choice(["phone", "laptop"], n_rows),
        "click": (random.random(n_rows) < np.where(liked[user] == brand[item], 0.8, 0.1)).astype(
            int
        ),
    }
    return pl.DataFrame(log), pl.DataFrame(users), pl.DataFrame(items)
