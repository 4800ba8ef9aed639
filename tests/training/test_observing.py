"""Observing: doubtful and missing times, and new or changed users and items."""

import copy
import time

import numpy as np
import polars as pl
import pytest
from feed import DAY, EARLIER, FEED, LATER, ROLES
from numpy.testing import assert_allclose, assert_array_equal
from shop import make_shop

from linrank import InputError, Ranker, defaults
from linrank.features import catalog as catalogs

END = int(EARLIER["ts"].max())
UNTIMED = LATER.drop("ts").head(300)
LOG, USERS, ITEMS = make_shop()
PHONE = {"device": "phone", "ts": None}


@pytest.fixture(scope="module")
def trained():
    return Ranker(**ROLES, history=True, solver="sgd").fit(EARLIER)


@pytest.fixture(scope="module", params=[True, False], ids=["history", "no history"])
def shop(request):
    """Its table of items lacks two that the log has."""
    options = {"history": request.param, "solver": "sgd", "epochs": 3, "holdout": 0}
    return Ranker(**ROLES, **options).fit(LOG, USERS, ITEMS[2:])


def click(ts):
    return {"ts": ts, "user": "u1", "item": "i50", "click": 1}


def held(ranker):
    return sum(map(len, ranker.model.history.runs))


@pytest.mark.parametrize("way", ["observe", "update"])
@pytest.mark.parametrize("stray", [END + 30 * DAY, 4_000_000_000])
def test_a_row_from_the_future_follows_the_others(trained, way, stray, caplog):
    rows = LATER[:500].to_dicts()
    sound = getattr(copy.copy(trained), way)([*rows, click(rows[-1]["ts"])])
    spoilt = getattr(copy.copy(trained), way)([*rows, click(stray)])
    assert_allclose(spoilt.predict(UNTIMED), sound.predict(UNTIMED), atol=1e-6)
    assert "1 row is dated far past" in caplog.text


def test_traffic_after_a_real_pause_is_believed_but_not_strays_that_add_up(trained):
    paused, busy, late = copy.copy(trained), copy.copy(trained), END + 30 * DAY
    for step in range(1, 4):
        rows = [click(late + step)] * (defaults.CONFIRMING_ROWS // 2)
        paused.observe(rows)
        busy.observe([*rows, click(END + step)])
    assert (paused.model.history.end, busy.model.history.end) == (late + 3, END + 3)
    assert busy.observe([click(time.time() + 2 * DAY)] * 1000).model.history.end == END + 3


def test_rows_observed_without_times_and_learnt_with_them_count_once(trained):
    direct = copy.copy(trained).update(LATER)
    twice = copy.copy(trained).observe(LATER[:900].drop("ts")).observe(LATER[900:1500].drop("ts"))
    twice.update(LATER)
    assert (held(twice), twice.model.history.guessed) == (len(FEED), None)
    assert_allclose(twice.predict(UNTIMED), direct.predict(UNTIMED), atol=1e-3)


def test_sampled_negatives_count_as_weights_would(trained):
    rows = LATER[:500]
    sampled = copy.copy(trained).observe(rows, negative_rate=0.5)
    doubled = copy.copy(trained).observe(pl.concat([rows, rows.filter(click=0)]))
    assert_allclose(sampled.predict(UNTIMED), doubled.predict(UNTIMED), atol=1e-5)


def test_new_and_changed_items_score_as_if_each_request_described_them(shop):
    changes = [
        {"item": "new", "brand": "b1", "title": "Novel"},
        {"item": "i5", "brand": "b0"},
        {"ITEM": "i0", "tags": ["a"]},
        {"item": "i5", "title": "Renamed"},
    ]
    described = [changes[0], changes[1] | changes[3], {"item": "i0", "tags": "a"}, "i6"]
    ranker = copy.copy(shop).observe(items=changes, users=[{"user": "u3", "age": 99}])
    found = ranker.rank("u3", ["new", "i5", "i0", "i6"], PHONE)
    expected = shop.rank({"user": "u3", "age": 99}, described, PHONE)
    assert [(each.item, each.shown) for each in found] == [(e.item, e.shown) for e in expected]
    assert_allclose([each.score for each in found], [each.score for each in expected], atol=1e-5)
    assert {each.item for each in ranker.rank("u3", context=PHONE)} == {
        *ITEMS["item"][2:],
        *("new", "i0"),
    }
    assert ranker.model.is_sound()


@pytest.mark.parametrize("joining", ["new", "i1"])
def test_what_users_have_had_outlasts_new_ids(shop, joining):
    ranker = copy.copy(shop).observe(items=[{"item": joining}], users=[{"user": "newcomer"}])
    everything = ITEMS["item"].to_list()
    for user in USERS["user"][::7]:
        left = {each.item for each in ranker.rank(user, everything, PHONE, exclude_seen=True)}
        assert left == set(everything) - set(LOG.filter(user=user)["item"])


def test_stored_values_follow_the_latest_row_and_known_ones_copy_nothing(shop):
    ranker, last = copy.copy(shop), int(LOG["ts"].max())
    ranker.observe(LOG[-50:].join(ITEMS, on="item").filter(pl.col("item") > "i1"))
    assert ranker.model.items.table is shop.model.items.table
    assert ranker.model.users is shop.model.users
    for ts, title in (last + 2, "Latest"), (last + 1, "Late"):
        ranker.observe([click(ts) | {"item": "i7", "brand": title}])
    items = ranker.model.items
    assert items.table["brand"].cell(items.ids.strings().index("i7")) == "Latest"


def test_a_full_catalogue_takes_no_more_ids(shop, monkeypatch):
    monkeypatch.setattr(catalogs, "MOST_REMEMBERED", len(ITEMS) + 3)
    ranker = copy.copy(shop).observe(items=[{"item": f"new {n}"} for n in range(9)])
    assert len(ranker.model.items.ids) == len(ITEMS) + 3


@pytest.mark.parametrize("log", [None, [], LOG.clear()], ids=["none", "list", "frame"])
def test_a_table_of_items_needs_no_rows(shop, log):
    table = pl.concat([ITEMS[5:], ITEMS[:1].with_columns(item=pl.lit("new"))])
    updated, observed = (getattr(copy.copy(shop), way) for way in ("update", "observe"))
    for ranker, listed in (updated(log, items=table), 5), (observed(log, items=table), 2):
        ranked = {each.item for each in ranker.rank("u3", context=PHONE)}
        assert ranked == {*ITEMS["item"][listed:], "new"}
        assert_array_equal(ranker.predict(LOG[:200]), shop.predict(LOG[:200]))
        like = shop.predict([{"user": "u3"} | table.row(-1, named=True) | PHONE])
        assert np.isclose(ranker.rank("u3", ["new"], PHONE)[0].score, like[0], atol=1e-5)


def test_the_command_takes_a_table_of_items_alone(shop, linrank_command):
    shop.save("model")
    ITEMS.write_csv("items.csv")
    LOG.clear().write_csv("empty.csv")
    for data in [], ["empty.csv"]:
        linrank_command("update", "model", *data, "--items", "items.csv", "-o", "new")
        assert "i0" in linrank_command("rank", "new", "--user=u1", "--top=99", *CONTEXT).out
    assert "nothing to update" in linrank_command("update", "model", "-o", "new", fails=True).err


CONTEXT = "--context=device=phone", "--context=ts="


@pytest.mark.parametrize(
    ("given", "words"),
    [
        ({}, "nothing to observe"),
        ({"rows": [{"item": "i1", "click": 1}]}, "no 'user'; .* or null for a guest"),
        ({"items": [{"item": "a"}, {"brand": "b"}]}, r"items\[1\]: there is no 'item'"),
        ({"users": [{"user": "a", "age": "old"}]}, "users: column 'age'"),
        ({"rows": [click(END), click(END), click("soon")]}, r"rows\[2\]: column 'ts'"),
    ],
)
def test_faults_are_named(shop, given, words):
    with pytest.raises(InputError, match=words):
        copy.copy(shop).observe(**given)
