"""A generated grocer's orders, in which each thing that a shop's model should learn is planted."""

import numpy as np
import polars as pl

DAY, DAYS, USERS, AISLES, PER_AISLE = 86_400, 120, 150, 6, 15
KINDS = "tea", "cheese", "soap", "wine", "pasta", "candle"
ITEMS = [f"i{n}" for n in range(AISLES * PER_AISLE)]
SUMMER, WINTER = "i0", "i1"  # Everyone buys the first until day 80, and then the second.
GIN, TONIC = "i2", "i3"  # They are bought together, whatever the aisle.
ROLES = {"positives_only": True, "user": "user", "item": "item", "time": "time"}


def aisle(item):
    return int(item[1:]) % AISLES


def catalogue(items=ITEMS):
    """An item's title names its aisle, beside a word that says nothing."""
    titles = [f"{KINDS[aisle(i)]} {'abcde'[int(i[1:]) % 5] * 3} no{i[1:]}" for i in items]
    return pl.DataFrame({"item": items, "title": titles})


def staples(user):
    """The two items that a user buys again and again, from outside their own aisle."""
    return [ITEMS[6 + (user * 7 + step * 31) % (len(ITEMS) - 6)] for step in (1, 2)]


def orders(n_baskets=1500, seed=0):
    random, rows = np.random.default_rng(seed), []
    for time in np.sort(random.choice(DAYS * DAY, n_baskets, replace=False)):
        user = int(random.integers(USERS))
        basket = [item for item in staples(user) if random.random() < 0.7]
        basket += [ITEMS[AISLES * n + user % AISLES] for n in random.integers(1, PER_AISLE, 2)]
        basket += [SUMMER if time < 80 * DAY else WINTER] * (random.random() < 0.4)
        basket += [GIN, TONIC] * (random.random() < 0.05)
        rows += [(f"u{user}", item, 1_700_000_000 + time) for item in dict.fromkeys(basket)]
    return pl.DataFrame(rows, ["user", "item", "time"], orient="row")


def split(log, day=105):
    is_late = pl.col("time") >= 1_700_000_000 + day * DAY
    return log.filter(~is_late), log.filter(is_late)
