"""Which of a flat log's columns are stored for each user or item, and which are shown."""

import numpy as np
import polars as pl
import pytest
from shop import ROLES

from linrank import InputError, Ranker


def stored(ranker):
    return {c["name"]: c["stored_per"] for c in ranker.inspect()["columns"] if c["stored_per"]}


def flagged(n_rows, share, n_ids=20):
    random = np.random.default_rng(0)
    user, item = random.integers(n_ids, size=(2, n_rows))
    promoted = random.random(n_rows) < share
    promoted[np.flatnonzero(item == 0)[-1]] = True
    click = random.random(n_rows) < np.where(promoted, 0.9, 0.02 + 0.5 * item / n_ids)
    device = np.where(random.random(n_rows) < 0.04, "tv", "phone")
    columns = {"user": user, "item": item, "promoted": promoted.astype(int), "device": device}
    return pl.DataFrame(columns | {"click": click})


def test_a_rare_flag_is_context_and_does_not_lift_the_worst_item():
    ranker = Ranker("lr", **ROLES).fit(flagged(4000, 0.04))
    assert stored(ranker) == {}
    with pytest.raises(InputError, match="'promoted', 'device'"):
        ranker.rank(1)
    ranking = ranker.rank(1, context={"promoted": 0, "device": "phone"})
    assert "0" in [each.item for each in ranking[-3:]]


def test_values_that_a_sample_would_miss_are_judged_too():
    log = flagged(400_000, 0, n_ids=4000).with_columns(
        banned=pl.col("item") == 7, vip=pl.col("user") == 9, shop=pl.lit("only")
    )
    ranker = Ranker("lr", **ROLES, solver="sgd", epochs=1, holdout=0).fit(log)
    assert stored(ranker) == {"banned": "item", "vip": "user", "shop": "user"}


def test_positives_keep_a_rare_flag_as_context():
    log = flagged(4000, 0.04).filter("click").drop("click")
    ranker = Ranker(positives_only=True, user="user", item="item", holdout=0, epochs=1).fit(log)
    assert ranker.model.schema.features == ["user", "item", "promoted", "device"]
    assert stored(ranker) == {}


@pytest.mark.parametrize("offers", [1, 3])
def test_a_users_address_is_never_an_items_title(offers, tmp_path):
    item = np.arange(3000) % (100 * offers)
    log = pl.DataFrame({"item": item, "user": item % 100, "click": np.arange(3000) % 7 == 0})
    log = log.with_columns(email=pl.format("u{}@example.com", "user"))
    ranker = Ranker("lr", **ROLES).fit(log)
    assert [each.shown for each in ranker.rank(1, top=3)] == [{}] * 3
    ranker.save(tmp_path / "model")
    assert b"example.com" not in (tmp_path / "model").read_bytes()


def test_loyal_users_do_not_hide_their_favourites_title():
    random = np.random.default_rng(0)
    user = random.integers(500, size=10_000)
    item = np.where(random.random(10_000) < 0.7, user % 50, random.integers(50, size=10_000))
    log = pl.DataFrame({"user": user, "item": item, "click": random.integers(2, size=10_000)})
    ranker = Ranker("lr", **ROLES).fit(log.with_columns(title=pl.format("Film {}", "item")))
    assert ranker.rank(1, [3])[0].shown == {"title": "Film 3"}


def test_an_items_value_that_changed_for_good_is_stored_but_a_holiday_is_not():
    log = flagged(12_000, 0.04, n_ids=60).with_row_index("ts")
    log = log.with_columns(
        premium=(pl.col("item") < 3) | (pl.col("item").is_between(3, 6) & (pl.col("ts") > 10_000)),
        holiday=pl.col("ts").is_between(5000, 5500),
    )
    assert stored(Ranker("lr", **ROLES, time="ts").fit(log)) == {"premium": "item"}
