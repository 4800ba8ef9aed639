"""History: what each row is told, and that every way of scoring tells it the same."""

import copy
import gc
import weakref
from datetime import timedelta

import numpy as np
import polars as pl
import pytest
from feed import DAY, EARLIER, FEED, LATER, ROLES, START
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from shop import make_shop

import linrank
from linrank import InputError, Ranker, defaults
from linrank.config import Config
from linrank.features import history as histories
from linrank.features import timeline
from linrank.features.columns import Categories, Numbers, Schema, Table
from linrank.features.history import AGE, ITEM, PAIR, USER, History
from linrank.features.target import LabelledRows
from linrank.features.vocabulary import Text
from linrank.inference.vectors import export_vectors
from linrank.training.history import ordering
from linrank.training.history.replay import Replay
from linrank.training.local import LocalLog
from linrank.training.objectives import Objective

HALF_LIVES, PRIOR = np.array([1.0, 3, 10, 100]), 0.25
SCHEMA = Schema({}, [], user="user", item="item", time="ts", request=["request"])
EMPTY = History(dict.fromkeys((ITEM, USER, PAIR), HALF_LIVES), PRIOR, 0.0, 30.0, 30.0)
ROW = st.tuples(
    st.integers(0, 30),
    st.sampled_from(["a", "b", ""]),
    st.sampled_from("xyz"),
    st.sampled_from([0, 0, 1, 4]),
    st.integers(0, 12),
)


@pytest.fixture(scope="module")
def trained():
    return Ranker(**ROLES).fit(EARLIER)


@pytest.fixture
def ranker(trained):
    return copy.copy(trained)


def log_of(rows):
    def chunk(some):
        times, users, items, labels, requests = zip(*some, strict=True)
        ids = {"user": users, "item": items, "request": list(map(str, requests))}
        columns = {name: Categories.of(Text.of(each)) for name, each in ids.items()}
        columns |= {"ts": Numbers(np.array(times, float))}
        columns |= {"row": Numbers(np.array([rows.index(each) for each in some], float))}
        return LabelledRows(Table(len(some), columns), np.array(labels, float), None)

    return LocalLog.of(chunk(rows[start : start + 7]) for start in range(0, len(rows), 7))


def told(rows, delay, after_another=False):
    """Each row's statistics, in the rows' order."""
    replay = Replay(log := log_of(rows), SCHEMA, Config(), EMPTY)
    if after_another:
        replay.joined(log, replay.starts), replay.history()
    table = replay.joined(log, replay.delayed(delay)).whole().table
    found = np.hstack([table[name].values for name in (ITEM, USER, PAIR, AGE)])
    return found[np.argsort(table["row"].values)]


def slowly(rows, row, delay):
    _, user, item, _, request = row
    start = min(each[0] for each in rows if each[4] == request)
    known = [each for each in rows if each[0] < start - delay]
    now, found = max((each[0] for each in known), default=np.nan), []
    for by_user, by_item in (False, True), (True, False), (True, True):
        own = [
            e
            for e in known
            if (not by_user or e[1] == user != "") and (e[2] == item or not by_item)
        ]
        if not own:
            found += [np.nan] * 11
            continue
        times, labels = np.array([(each[0], each[3]) for each in own]).T
        weights = 0.5 ** ((now - times) / HALF_LIVES[:, None])
        smoothing = defaults.PRIOR_ROWS
        means = (weights @ labels + smoothing * PRIOR) / (weights.sum(axis=1) + smoothing)
        positive = max(times[labels > PRIOR], default=np.nan)
        found += [*weights.sum(axis=1), *means, now - min(times), now - max(times), now - positive]
    return [*found, start - now]


ROWS = st.lists(ROW, min_size=1, max_size=40, unique=True)


@given(ROWS, st.sampled_from([0, 4]), st.booleans(), st.booleans())
def test_features_equal_a_slow_version(rows, delay, is_large, after_another):
    with pytest.MonkeyPatch.context() as patch:
        if is_large:  # Sorted on disk, and partly archived.
            patch.setattr(ordering, "BUCKET_ROWS", 5)
            patch.setattr(histories, "MOST_EVENTS", 6)
        found = told(rows, delay, after_another)
    expected = np.array([slowly(rows, row, delay) for row in rows])
    assert_allclose(found, expected, rtol=1e-4, atol=1e-6)


@given(ROWS)
def test_events_that_come_after_later_ones_are_archived_as_if_in_order(rows):
    history = EMPTY
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(histories, "MOST_EVENTS", 4)
        patch.setattr(timeline, "ROWS_IN_CACHE", 3)
        for chunk in log_of(rows):
            history = Replay(LocalLog.of([chunk]), SCHEMA, Config(), history, False).history()
    probes = [(31, user, item, 0, 13) for user in "ab" for item in "xyz"]
    table = history.join(log_of(probes).whole().table, SCHEMA)
    found = np.hstack([table[name].values for name in (ITEM, USER, PAIR, AGE)])
    expected = [slowly([*rows, probe], probe, 0) for probe in probes]
    assert_allclose(found, expected, rtol=1e-4, atol=1e-6)


@given(st.lists(ROW, min_size=2, max_size=40, unique=True), st.integers(0, 39))
def test_a_label_changes_no_row_that_is_not_later(rows, place):
    time, user, item, _, request = rows[place := place % len(rows)]
    changed = [*rows[:place], (time, user, item, 9, request), *rows[place + 1 :]]
    untold = [row[0] <= time or row[4] == request for row in rows]
    assert_array_equal(told(rows, 0)[untold], told(changed, 0)[untold])


def test_history_is_used_unasked_and_is_worth_most_when_fresh(trained):
    live, daily, frozen = (trained.evaluate(LATER, delay=d) for d in ("1m", timedelta(1), None))
    assert live["requests"]["auc"] > 0.7 > 0.62 > daily["requests"]["auc"]
    assert live["requests"]["auc"] > live["baselines"]["popularity"]["requests"]["auc"]
    assert frozen == trained.evaluate(LATER) == trained.evaluate(LATER, delay="30d")
    report = trained.report
    assert report["holdout_live"]["requests"]["auc"] > report["holdout"]["requests"]["auc"] + 0.05


@pytest.mark.parametrize("lateness", [0, 30])
def test_random_labels_cannot_be_predicted_even_if_clicks_are_dated_later(lateness):
    coins = FEED.with_columns(click=np.random.default_rng(1).integers(2, size=len(FEED)))
    coins = coins.with_columns(
        pl.col("ts") + lateness * pl.col("click"), q=np.arange(len(FEED)) // 5
    )
    ranker = Ranker(**ROLES, request="q", history=True, holdout=0.3, solver="sgd").fit(
        coins[:12_000]
    )
    report = ranker.report
    for held in report["holdout"], report["holdout_live"], ranker.evaluate(coins[12_000:]):
        assert [held["auc"], held["requests"]["auc"]] == pytest.approx([0.5, 0.5], abs=0.035)


def test_observing_gives_what_a_replay_does_to_every_way_of_scoring(ranker, tmp_path):
    rows, weights = LATER[:200], ranker.model.weights
    replayed = ranker.scored(rows, delay=0).predictions
    for number, page in enumerate(rows.iter_slices(5)):
        expected = replayed[5 * number :][:5]
        assert_allclose(ranker.predict(page), expected, atol=1e-5)
        assert_allclose([each["prediction"] for each in ranker.explain(page)], expected, atol=1e-5)
        for _ in range(3):  # The first call and later ones take different ways.
            ranking = ranker.rank(page["user"][0], page["item"], {"ts": page["ts"][0]})
            scores = dict(each[:2] for each in ranking)
            assert_allclose([scores[item] for item in page["item"]], expected, atol=1e-5)
        ranker.observe(page.to_dicts() if number % 2 else page)
    assert ranker.model.weights is weights
    ranker.save(tmp_path / "model")
    assert_allclose(
        linrank.load(tmp_path / "model").predict(LATER), ranker.predict(LATER), atol=1e-6
    )


@pytest.mark.parametrize("model", ["lr", "fm", "ffm"])
@pytest.mark.parametrize("time", [None, START - 5, START + 20 * DAY, START + 40 * DAY])
def test_rank_equals_predict_at_any_time(model, time, blends):
    ranker, context = blends[model], {"device": "phone", "ts": time}
    for user in "u3", "someone new":
        for candidates in None, None, ["i1", "new", {"item": "i2", "brand": "b0"}]:
            ranking = ranker.rank(user, candidates, context)
            rows = [{"user": user, "item": each.item} | context for each in ranking]
            for row in rows if candidates else ():
                row |= {"brand": "b0"} if row["item"] == "i2" else {}
            assert_allclose([each.score for each in ranking], ranker.predict(rows), atol=1e-5)


@pytest.fixture(scope="module")
def blends():
    log, users, items = make_shop()
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(defaults, "PLAIN_SHARES", [0.5])
        options = ROLES | {"history": True, "epochs": 8}
        return {m: Ranker(m, **options).fit(log, users, items) for m in ("lr", "fm", "ffm")}


def test_a_blend_of_a_given_rank_is_measured_at_that_rank(monkeypatch):
    measured, measure = [], Objective.measure.__func__

    def noted(cls, model, *rest, **named):
        measured.append(model.weights.rank)
        return measure(cls, model, *rest, **named)

    monkeypatch.setattr(Objective, "measure", classmethod(noted))
    log, users, items = make_shop()
    ranker = Ranker(**ROLES, history=True, rank=7, solver="sgd").fit(log, users, items)
    assert ranker.model.past_weights is not None
    assert set(measured) == {ranker.model.weights.rank} == {7}


def test_observed_items_join_the_catalogue_and_rise_with_their_clicks(ranker):
    now = int(EARLIER["ts"].max())
    ranker.observe(
        [
            {"ts": now + n, "user": f"u{n % 40}", "item": item, "click": int(item == "hit")}
            for n in range(60)
            for item in ("hit", "dud")
        ]
    )
    order = [each.item for each in ranker.rank("a visitor")]
    assert order.index("hit") < 5
    assert order.index("dud") > len(order) / 2


def test_a_row_that_is_observed_and_then_learnt_counts_once(trained):
    direct = copy.copy(trained).update(LATER)
    observed = copy.copy(trained).observe(LATER[:2000]).update(LATER)
    assert sum(map(len, observed.model.history.runs)) == len(FEED)
    assert observed.report["before"]["logloss"] == pytest.approx(direct.report["before"]["logloss"])
    rows = LATER.drop("ts")
    assert_allclose(observed.predict(rows), direct.predict(rows), atol=1e-3)
    assert np.abs(trained.predict(rows) - direct.predict(rows)).max() > 0.05


def test_the_rows_order_does_not_matter(trained):
    shuffled = Ranker(**ROLES).fit(EARLIER.sample(fraction=1, shuffle=True, seed=0))
    found = [each.evaluate(LATER, delay=60)["requests"]["auc"] for each in (trained, shuffled)]
    assert found[0] == pytest.approx(found[1], abs=0.02)


def test_a_log_past_every_bound_trains_and_keeps_the_latest(monkeypatch, trained):
    monkeypatch.setattr(ordering, "BUCKET_ROWS", 1500)
    monkeypatch.setattr(histories, "MOST_EVENTS", 2000)
    monkeypatch.setattr(histories, "MOST_ARCHIVED", 500)
    ranker = Ranker(**ROLES, stream=True).fit(EARLIER.reverse())
    history = ranker.model.history
    assert 1000 < sum(map(len, history.runs)) <= 2000
    assert history.end == EARLIER["ts"].max()
    assert len(history.archive[PAIR].keys) == 500
    assert history.archive[PAIR].times.min() > START + 4 * DAY
    assert ranker.evaluate(LATER, delay=60)["requests"]["auc"] > 0.68


def test_a_replaced_archive_is_freed_without_the_collector(monkeypatch, trained):
    monkeypatch.setattr(histories, "MOST_EVENTS", 2000)
    history = trained.model.history.trimmed()
    history.holds(PAIR, np.arange(3))
    archived = weakref.ref(history.archive[PAIR].sums)
    gc.disable()
    try:
        del history
        assert archived() is None
    finally:
        gc.enable()


def test_a_delay_holds_for_rows_that_were_observed(ranker):
    before = ranker.scored(LATER, delay="1d").predictions
    assert_allclose(ranker.observe(LATER).scored(LATER, delay="1d").predictions, before, atol=1e-5)


def test_observed_items_count_as_seen(ranker):
    best = ranker.rank("a visitor", top=1)[0].item
    ranker.observe([{"user": "a visitor", "item": best, "click": 1}])
    assert best not in [each.item for each in ranker.rank("a visitor", exclude_seen=True)]


def test_an_update_with_no_times_adds_its_events_once(ranker):
    rows = LATER.drop("ts")
    assert sum(map(len, ranker.observe(rows).update(rows).model.history.runs)) == len(FEED)


def test_a_stray_time_does_not_stretch_the_half_lives(trained):
    stray = pl.concat([EARLIER[:1].with_columns(ts=pl.lit(0, pl.Int64)), EARLIER])
    found = Ranker(**ROLES, holdout=0).fit(stray).model.history.half_lives[ITEM]
    assert_allclose(found, trained.model.history.half_lives[ITEM], rtol=0.05)


@pytest.mark.parametrize("for_serving", [False, True])
@pytest.mark.parametrize(
    ("model", "loss"), [("fm", "auto"), ("fm", "pointwise"), ("lr", "pointwise")]
)
def test_daily_updates_keep_up_with_training_again(model, loss, for_serving, tmp_path):
    Ranker(model, **ROLES, loss=loss).fit(FEED[:7500]).save(tmp_path / "model", for_serving)
    ranker = linrank.load(tmp_path / "model")
    for day in FEED[7500:12_000].iter_slices(1500):
        ranker.update(day)
    again = Ranker(model, **ROLES, loss=loss).fit(EARLIER)
    updated, fresh = (each.evaluate(LATER, delay="10m") for each in (ranker, again))
    assert updated["requests"]["auc"] > fresh["requests"]["auc"] - 0.025
    assert updated["logloss"] < fresh["logloss"] + 0.02


def test_values_have_a_history_too():
    noise = np.random.default_rng(0).normal(size=len(FEED))
    log = FEED.with_columns(click=100 + 20 * pl.col("click") + noise)
    ranker = Ranker(**ROLES).fit(log[:12_000])
    live = ranker.evaluate(log[12_000:], delay=0)
    assert (
        live["rmse"]
        < min(live["baselines"]["constant"]["rmse"], ranker.evaluate(log[12_000:])["rmse"]) - 0.2
    )


def test_explanations_have_readable_names(trained):
    (found,) = trained.explain({"user": "u1", "item": "i50"})
    names = [each["name"] for each in found["contributions"]]
    assert any(name.startswith("history(item)=mean label (half-life ") for name in names)
    assert "history(item) × history(age)" in names


def test_vectors_are_exact_for_items_that_the_user_has_not_met(ranker, tmp_path):
    ranker.observe(LATER[:500])
    export_vectors(ranker, tmp_path / "vectors")
    users, items = (
        pl.read_parquet(tmp_path / "vectors" / f"{n}.parquet") for n in ("users", "items")
    )
    met = FEED[:12_500].filter(user=users["id"][0])["item"]
    items = items.filter(~pl.col("id").is_in(met.implode()))
    scores = np.array(items["vector"].to_list()) @ users["vector"][0].to_numpy()
    rows = [{"user": users["id"][0], "item": item} for item in items["id"]]
    assert len(rows) > 1
    assert_allclose(1 / (1 + np.exp(-scores)), ranker.predict(rows), atol=1e-5)


def test_a_random_split_scores_no_worse_for_it(data):
    ratings = pl.read_csv(data / "movielens-small" / "ratings.csv")[:30_000]
    tested = np.arange(len(ratings)) % 5 == 4
    roles = {"label": "rating", "user": "userId", "item": "movieId", "time": "timestamp"}
    found = [
        Ranker(**roles, history=history, epochs=50)
        .fit(ratings.filter(~tested))
        .evaluate(ratings.filter(tested))
        for history in (True, False)
    ]
    assert found[0]["rmse"] <= found[1]["rmse"]


@pytest.mark.parametrize(
    ("work", "words"),
    [
        (lambda r: r.evaluate(LATER, delay="soon"), "write it as 30s"),
        (lambda r: r.evaluate(LATER, delay=-1), "write it as 30s"),
        (lambda r: r.evaluate(LATER.drop("ts"), delay="1h"), "every row needs a 'ts'"),
        (lambda r: r.observe(LATER.drop("click")), "click"),
        (lambda r: r.observe(LATER.drop("item")), "'item'"),
        (lambda r: Ranker(label="click", user="user", history=True), "give `time`"),
        (
            lambda r: Ranker(**ROLES, history=True).fit(FEED[:5].vstack(FEED[:5])),
            "several times|labels",
        ),
        (lambda r: Ranker(label="click").fit(FEED[:100]).observe(LATER), "train with `time`"),
    ],
)
def test_what_cannot_be_done_is_refused(ranker, work, words):
    model = ranker.model
    with pytest.raises(InputError, match=words):
        work(ranker)
    assert ranker.model is model
