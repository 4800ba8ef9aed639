"""Requests: finding them, the loss and the metrics within them, positions, and baselines."""

import itertools
import json

import numpy as np
import polars as pl
import pytest
from feed import FEED, ROLES, make_feed
from numpy.testing import assert_allclose, assert_array_equal
from scipy.optimize import minimize
from scipy.special import expit
from scipy.stats import spearmanr
from sklearn.metrics import ndcg_score, roc_auc_score

from linrank import InputError, Ranker
from linrank.features.columns import Numbers
from linrank.features.types.knots import KnotField
from linrank.metrics.per_request import summarize_requests
from linrank.training import local

RANDOM = np.random.default_rng(0)
PLAIN = ROLES | {"history": False, "solver": "sgd", "epochs": 2}


def searches(n_requests=1500, page=8, seed=0):
    """``bait`` goes with requests that click more, but within one it lowers a row's chances."""
    random = np.random.default_rng(seed)
    request = np.arange(n_requests * page) // page
    mood = random.normal(size=n_requests)[request]
    bait, merit = mood + random.normal(0, 0.5, len(mood)), random.normal(size=len(mood))
    score = 2.5 * mood - 1.5 * bait + 0.5 * merit - 1
    clicks = random.random(len(score)) < expit(score)
    grades = (score + random.normal(size=len(score)) + 2).round().clip(0, 4)
    return pl.DataFrame(
        {"q": request, "bait": bait, "merit": merit, "click": clicks * 1, "grade": grades}
    )


def test_metrics_equal_scikit_learns_and_an_average_over_tied_orders():
    requests = RANDOM.integers(60, size=240)
    requests = np.unique(requests, return_inverse=True)[1]
    labels, scores = RANDOM.integers(3, size=240) * 1.0, RANDOM.integers(3, size=240) * 1.0
    lists = [(labels[requests == n], scores[requests == n]) for n in range(requests.max() + 1)]
    mixed = [(y, s) for y, s in lists if 0 < (y > 0).sum() < len(y)]

    def reciprocal_rank(y, s):
        orders = (sorted(p, key=lambda i: -s[i]) for p in itertools.permutations(range(len(y))))
        return np.mean([1 / (1 + np.argmax(y[order] > 0)) for order in orders])

    found = summarize_requests(labels, scores, requests, k=3)
    varied = [(y, s) for y, s in lists if np.ptp(y)]
    assert found["measured"] == len(varied)
    assert found["auc"] == pytest.approx(np.mean([roc_auc_score(y > 0, s) for y, s in mixed]))
    assert found["ndcg"] == pytest.approx(
        np.mean([ndcg_score([2**y - 1], [s], k=3) for y, s in varied])
    )
    short = np.isin(requests, np.flatnonzero(np.bincount(requests) < 7))
    found = summarize_requests(labels[short], scores[short], requests[short])
    assert found["mrr"] == pytest.approx(
        np.mean([reciprocal_rank(y, s) for y, s in mixed if len(y) < 7])
    )


@pytest.mark.parametrize("model", ["lr", "fm", "ffm"])
@pytest.mark.parametrize(
    ("label", "other", "metric"), [("click", "grade", "auc"), ("grade", "click", "ndcg")]
)
def test_the_listwise_loss_orders_better_and_stays_calibrated(model, label, other, metric):
    options = {"label": label, "ignore": other, "request": "q", "solver": "sgd"}
    listwise, pointwise = (
        Ranker(model, **options, loss=loss).fit(searches(4000)).evaluate(searches(4000, seed=1))
        for loss in ("auto", "pointwise")
    )
    assert listwise["requests"][metric] > pointwise["requests"][metric] + 0.05
    rates = listwise["calibration"]
    assert rates["predicted"] == pytest.approx(rates["observed"], rel=0.05)


def test_with_history_the_scores_stay_probabilities():
    log = make_feed(16_000)  # Enough that the observed rate is good to 1.5%.
    found = Ranker(**ROLES).fit(log[:60_000]).evaluate(log[60_000:], delay="10m")
    rates = found["calibration"]
    assert rates["predicted"] == pytest.approx(rates["observed"], rel=0.05)
    assert found["logloss"] < found["baselines"]["constant"]["logloss"]


def test_the_kernel_finds_the_optimum_of_the_stated_loss(tmp_path):
    log = searches(3000)
    x, y = log["bait", "merit"].to_numpy() / 4, log["click"].to_numpy()
    lines = (f"{c} qid:{q} 1:{a} 2:{b}\n" for c, q, (a, b) in zip(y, log["q"], x, strict=True))
    (tmp_path / "log").write_text("".join(lines))

    def loss(w):
        p, labels = expit(x @ w[:2] + w[2]).reshape(-1, 8), y.reshape(-1, 8)
        alone = -(labels * np.log(p) + (1 - labels) * np.log1p(-p)).sum()
        return 0.99 * -(labels * np.log(p / p.sum(axis=1, keepdims=True))).sum() + 0.01 * alone

    best = minimize(loss, np.zeros(3), method="Nelder-Mead").x
    options = {"holdout": 0, "epochs": 60, "learning_rate": 0.5}
    found = Ranker("lr", **options).fit(tmp_path / "log").model.weights.linear[:, 0]
    assert found[0] / found[1] == pytest.approx(best[0] / best[1], rel=0.05)


@pytest.mark.parametrize("model", ["fm", "ffm"])
def test_threads_and_long_requests_give_the_same_bits_each_time(model):
    wide = {f"c{n}": RANDOM.integers(5, size=24_000).astype(str) for n in range(26)}
    log = searches(80, 300).drop("grade").with_columns(**wide)
    options = {"label": "click", "request": "q", "holdout": 0, "epochs": 2, "threads": 2}
    first, second = (Ranker(model, **options).fit(log) for _ in range(2))
    assert_array_equal(first.predict(log), second.predict(log))
    assert first.report["train"]["requests"]["auc"] > 0.65


def test_a_stream_keeps_scattered_requests_whole(monkeypatch):
    monkeypatch.setattr(local, "BUCKET_ENTRIES", 10_000)
    log = searches().drop("grade").sample(fraction=1, shuffle=True, seed=0)
    held = Ranker("lr", label="click", request="q", stream=True).fit(log).report["holdout"]
    assert held["rows"] == 8 * held["requests"]["total"]
    assert held["requests"]["auc"] > 0.68


def test_a_request_that_spans_the_holdouts_boundary_stays_whole():
    log = searches().drop("grade").with_columns(ts=pl.col("q") + RANDOM.integers(200, size=12_000))
    held = Ranker("lr", label="click", request="q", time="ts").fit(log).report["holdout"]
    assert held["rows"] == 8 * held["requests"]["total"]


def test_qid_names_the_requests(linrank_command, tmp_path):
    lines = (f"{g:g} qid:{q} 1:{a} 2:{b}\n" for q, a, b, _, g in searches(300).rows())
    (tmp_path / "log").write_text("".join(lines))
    words = "train log --task regression --model lr --metric mrr -o m"
    assert "ndcg@10" in linrank_command(*words.split()).out
    assert (
        json.loads(linrank_command("evaluate", "m", "log", "--json").out)["requests"]["total"]
        == 300
    )


def test_lists_are_found_only_where_they_are_plain(data):
    assert Ranker(**PLAIN).fit(FEED).inspect()["request"] == ["user", "ts"]
    ratings = pl.read_csv(data / "movielens-small" / "ratings.csv")[:20_000]
    ratings.columns = ["user", "item", "click", "ts"]
    assert Ranker(**PLAIN, threshold=4).fit(ratings).inspect()["request"] == []


def test_ids_of_requests_and_visits_are_no_features():
    log = FEED.with_columns(
        impression_id=pl.col("ts") * 7,
        token=pl.format("t{}-{}", "user", pl.col("ts") // 20_000),
        campaign=pl.format("c{}", pl.col("ts") // 20_000),
        plan=pl.col("user").str.slice(0, 2),
    )
    assert set(Ranker(**PLAIN).fit(log).model.schema.features) == {
        "user",
        "item",
        "campaign",
        "plan",
    }
    asked = Ranker(**PLAIN, request="token", categorical="impression_id").fit(log).model.schema
    assert "impression_id" in asked.features
    assert "token" not in asked.features


@pytest.mark.parametrize("name", ["search_id", "research_id", "shrimp_id"])
def test_a_name_alone_drops_no_column(name):
    values = RANDOM.integers(40, size=12_000)
    assert (
        Ranker("lr", label="y").fit({name: values, "y": values % 2}).report["holdout"]["auc"] > 0.99
    )


def test_request_ids_that_each_user_counts_from_one_are_told_apart():
    log = FEED.with_columns(n=pl.col("ts").rank("dense").over("user"))
    held = Ranker(**PLAIN, request="n").fit(log).report["holdout"]
    assert held["rows"] == 5 * held["requests"]["total"]


@pytest.mark.parametrize("timed", [{}, {"time": "ts", "history": True}])
def test_an_item_gets_no_credit_for_its_place(timed):
    quality, favour = RANDOM.normal(0, 0.6, 30), RANDOM.normal(size=30)
    shown = RANDOM.random((8000, 30)).argsort()[:, :6]
    places = (RANDOM.normal(0, 0.7, shown.shape) - favour[shown]).argsort()
    item, (request, slot) = (
        np.take_along_axis(shown, places, 1).ravel(),
        np.divmod(np.arange(48_000), 6),
    )
    click = RANDOM.random(48_000) < expit(quality[item] - 0.7 * slot)
    log = pl.DataFrame(
        {"q": request, "ts": request, "item": item, "slot": slot + 1, "click": click}
    )
    options = {"label": "click", "item": "item", "request": "q"} | timed
    log = log if timed else log.drop("ts")

    def agreement(ranker):
        scores = dict(each[:2] for each in ranker.rank(None, range(30)))
        return spearmanr([scores[n] for n in range(30)], quality)[0]

    fair = Ranker(**options, position="slot").fit(log)
    assert agreement(fair) > 0.9 > 0.75 > agreement(Ranker(**options, ignore="slot").fit(log))
    top, unplaced, last = fair.predict(
        [{"item": 3, "slot": 1}, {"item": 3}, {"item": 3, "slot": 6}]
    )
    assert fair.rank(None, [3], {"slot": 6})[0].score == pytest.approx(top, abs=1e-6)
    assert unplaced == top > 3 * last


def test_knots_interpolate_as_numpy_does():
    field = KnotField.at_quantiles("x", RANDOM.lognormal(size=(500, 1)), 6)
    knots, heights = field.knots[0, :6], np.r_[-7, RANDOM.normal(size=6)]
    numbers = np.r_[RANDOM.lognormal(0, 3, 200), knots, -np.inf, np.inf, np.nan]
    rows = field.encode(Numbers(numbers))
    found = np.bincount(rows.row_numbers(), heights[rows.features] * rows.values)
    assert_allclose(found, np.nan_to_num(np.interp(numbers, knots, heights[1:]), nan=-7), atol=1e-6)


def test_a_model_that_only_overfits_falls_back_to_a_baseline(caplog):
    random = np.random.default_rng(3)
    item, flips = random.integers(20, size=20_000), np.arange(20_000) >= 18_000
    lure = random.integers(2, size=20_000)
    click = random.random(20_000) < expit(item / 10 - 1 + np.where(flips, -2, 2) * (lure - 0.5))
    log = pl.DataFrame({"ts": np.arange(20_000), "item": item, "lure": lure, "click": click})
    ranker = Ranker(label="click", item="item", time="ts", history=False, epochs=5).fit(log)
    assert "falls back" in caplog.text
    assert ranker.report["fallback"] == "popularity"
    found = ranker.evaluate(log[18_000:])
    assert found["logloss"] == pytest.approx(found["baselines"]["popularity"]["logloss"], abs=1e-4)
    refreshed = ranker.update(log[18_000:]).evaluate(log[18_000:])
    assert refreshed["auc"] == pytest.approx(refreshed["baselines"]["popularity"]["auc"])


def test_the_table_shows_baselines_and_no_thresholds_that_nothing_reaches(linrank_command):
    rare = {"item": np.arange(3000) % 9, "click": RANDOM.random(3000) < 0.05}
    pl.DataFrame(rare).write_csv("log.csv")
    out = linrank_command("train", "log.csv", "--label", "click", "--item", "item", "-o", "m").out
    assert "a constant" in out
    assert "recent popularity" in out
    assert "precision" not in out


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"loss": "listwise"}, "needs requests"),
        ({"metric": "mrr"}, "within requests"),
        ({"loss": "listwise", "request": "q", "solver": "mcmc"}, "not for the mcmc"),
        ({"request": "gappy"}, "some rows have no 'gappy'"),
    ],
)
def test_what_needs_requests_says_so(options, words):
    log = searches(50).with_columns(gappy=pl.when(pl.col("q") > 3).then("q"))
    with pytest.raises(InputError, match=words):
        Ranker(label="click", **options).fit(log)
