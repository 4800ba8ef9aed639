"""``linrank.compare`` and ``linrank compare``."""

import json
import os
import re
import subprocess
import sys
from pathlib import Path

import numpy as np
import polars as pl
import pytest
from feed import EARLIER, LATER
from feed import ROLES as FEED_ROLES
from manual import ROOT
from scipy import stats
from shop import ROLES, make_shop

import linrank
from linrank import InputError, Ranker
from linrank.metrics.pointwise import auc

LOG = make_shop(9000, n_users=200, n_items=40)[0].drop("ts")
IS_NEW_USER, IS_NEW_ITEM = (
    pl.col("user").str.ends_with("7"),
    pl.col("item").is_in(["i1", "i2", "i3"]),
)
TRAIN, TEST = LOG[:7000].filter(~IS_NEW_USER & ~IS_NEW_ITEM), LOG[7000:]
QUICK = {"solver": "sgd", "holdout": 0, "epochs": 20}


@pytest.fixture(scope="module")
def good():
    return Ranker("fm", **ROLES, **QUICK).fit(TRAIN)


@pytest.fixture(scope="module")
def poor():
    return Ranker("lr", **ROLES, **QUICK).fit(TRAIN)


def assert_as_evaluated(part, old, new, rows, **options):
    assert part["rows"] == len(rows)
    assert part["metrics"]
    for side, ranker in ("old", old), ("new", new):
        summary = ranker.evaluate(rows, **options)
        if within := summary.get("requests"):
            summary |= {"request_auc": within["auc"], "ndcg": within["ndcg"], "mrr": within["mrr"]}
        for name, found in part["metrics"].items():
            assert found[side] == pytest.approx(summary[name]), name


def test_each_set_of_rows_has_the_metrics_of_evaluate(good, poor):
    rows = TEST.with_columns(n=pl.int_range(pl.len()) % 3 + 1)
    options = {"weight": "n", "negative_rate": 0.5, "k": 3}
    found = linrank.compare(poor, good, rows, **options)
    assert (found["verdict"], found["metric"], found["over"]) == ("better", "auc", "users")
    for name, chosen in ("all", True), ("new_users", IS_NEW_USER), ("new_items", IS_NEW_ITEM):
        assert_as_evaluated(found[name], poor, good, rows.filter(chosen), **options)


def test_the_interval_is_that_of_a_bootstrap_over_users(good, poor):
    labels, old, new = TEST["click"].to_numpy(), poor.predict(TEST), good.predict(TEST)
    users = np.unique(TEST["user"], return_inverse=True)[1]

    def gain(drawn):
        weights = np.bincount(drawn, minlength=200)[users]
        return np.subtract(*(auc(labels, p, weights) for p in (new, old)))

    error = stats.bootstrap([np.arange(200)], gain, n_resamples=300, method="basic", random_state=0)
    found = linrank.compare(poor, good, TEST)["all"]["metrics"]["auc"]
    assert found["high"] - found["low"] == pytest.approx(2 * 1.97 * error.standard_error, rel=0.15)


@pytest.mark.parametrize(("label", "metric"), [("stars", "rmse"), ("grade", "logloss")])
def test_values_and_several_classes(label, metric):
    stars = 1 + 2 * pl.col("click") + (pl.col("device") == "phone")
    log = LOG.with_columns(stars=stars, grade="g" + stars.cast(str)).select("user", "device", label)
    old = Ranker("lr", label=label, user="user", **QUICK).fit(log[:7000])
    new = Ranker("lr", label=label, ignore="device", **QUICK).fit(log[:7000])
    found = linrank.compare(old, new, log[7000:])
    assert (found["verdict"], found["metric"], found["over"]) == ("worse", metric, "users")
    assert found["all"]["metrics"][metric]["new"] == pytest.approx(new.evaluate(log[7000:])[metric])


def test_a_level_order_leaves_it_to_the_loss(good):
    inflated = Ranker("fm", **ROLES, **QUICK, negative_rate=0.1).fit(TRAIN)
    found = linrank.compare(good, inflated, TEST)
    assert (found["verdict"], found["metric"]) == ("worse", "logloss")
    assert linrank.compare(good, inflated, TEST, metric="auc")["verdict"] == "level"
    assert linrank.compare(good, inflated, TEST, tolerance=1)["verdict"] == "level"


def test_a_replay_stays_paired_though_it_reorders_the_rows(monkeypatch):
    old = Ranker("lr", **FEED_ROLES, history=False, solver="sgd").fit(EARLIER)
    new = Ranker("fm", **FEED_ROLES, history=True, holdout=0).fit(EARLIER)
    rows = LATER.sample(fraction=1, shuffle=True, seed=0)
    monkeypatch.setattr("linrank.training.history.ordering.BUCKET_ROWS", 700)
    found = linrank.compare(old, new, rows, delay="10m")
    assert (found["verdict"], found["metric"]) == ("better", "request_auc")
    assert_as_evaluated(found["all"], old, new, rows, delay="10m")
    assert_as_evaluated(linrank.compare(old, new, rows)["all"], old, new, rows)


def test_positives_only():
    bought, later = (rows.filter(pl.col("click") == 1).drop("click") for rows in (TRAIN, TEST))
    options = {"user": "user", "item": "item", "positives_only": True, "holdout": 0}
    new = Ranker("fm", rank=4, **options).fit(bought)
    old = Ranker("lr", **options).fit(bought)
    found = linrank.compare(old, new, later, k=5)
    assert (found["verdict"], found["metric"]) == ("better", "ndcg")
    for side, ranker in ("old", old), ("new", new):
        expected = ranker.evaluate(later, k=5)["recall"]
        assert found["all"]["metrics"]["recall"][side] == pytest.approx(expected)
    counts = []
    for excluding in True, False:
        part = linrank.compare(old, new, later, k=5, exclude_seen=excluding)["all"]
        expected = new.evaluate(later, k=5, exclude_seen=excluding)["recall"]
        assert part["metrics"]["recall"]["new"] == pytest.approx(expected)
        counts.append(part["rows"])
    assert counts[0] < counts[1] == len(later)
    # A context that changes no order must not change the requests for one model alone.
    blind = Ranker("lr", **options).fit(bought.drop("device"))
    assert linrank.compare(blind, old, later)["verdict"] == "level"


def test_the_exit_status_tells_worse_from_bad_input(linrank_command, good, poor):
    good.save("good")
    poor.save("poor")
    TEST.write_csv("test.csv")
    assert "clearly better" in linrank_command("compare", "poor", "good", "test.csv").out
    assert "neither" in linrank_command("compare", "good", "good", "test.csv").out
    words = "compare", "good", "poor", "test.csv", "--json", "--report"
    worse = linrank_command(*words, "page.html", fails=True)
    assert worse.code == 3
    assert json.loads(worse.out) == linrank.compare("good", "poor", "test.csv")
    headings = re.findall("<h2>(.*?)</h2>", Path("page.html").read_text())
    assert headings == ["All rows", "New users", "New items", "Differences"]
    for target in "good", "poor", "test.csv":
        assert linrank_command(*words, target, fails=True).code == 1
    assert linrank_command("compare", "good", "absent", "test.csv", fails=True).code == 1


def test_the_manuals_daily_job_keeps_the_old_model_after_a_broken_day(tmp_path, good):
    page = (ROOT / "docs" / "updating.md").read_text("utf-8")
    job = re.search(r"## The daily job.*?```sh\n(.*?)```", page, re.S)[1]
    wrong_ids = {f"i{number}": f"i{number + 1}" for number in range(40)}
    day = pl.concat([TRAIN] * 4).with_columns(pl.col("item").replace(wrong_ids))
    day.write_csv(tmp_path / "yesterday.csv")
    TEST.write_csv(tmp_path / "this-morning.csv")
    good.save(tmp_path / "shop.linrank")
    path = {"PATH": f"{Path(sys.executable).parent}:{os.defpath}"}
    done = subprocess.run(job, shell=True, cwd=tmp_path, env=os.environ | path, check=False)
    updates = linrank.load(tmp_path / "shop.linrank").report.get("updates", 0)
    assert (done.returncode, updates) == (3, 0)


def test_rows_that_one_model_has_learnt_are_refused(good, caplog):
    broken = TEST.with_columns(pl.col("click").shuffle(0))
    updated = Ranker.of(good.model).update(broken)
    with pytest.raises(InputError, match="the new model has learnt"):
        linrank.compare(good, updated, broken)
    assert linrank.compare(good, updated, broken, force=True)["verdict"] == "better"
    assert "says little" in caplog.text


def test_some_of_the_rows_that_an_update_learnt_get_a_warning(caplog):
    old = Ranker("lr", **FEED_ROLES, history=False, **QUICK).fit(EARLIER)
    new = Ranker.of(old.model).update(LATER[:2000])
    linrank.compare(old, new, LATER[2000:])
    assert "flatter" not in caplog.text
    linrank.compare(old, new, LATER[1000:])
    assert "50% of these rows" in caplog.text


@pytest.mark.parametrize(
    ("options", "complaint"),
    [
        ({"rows": TEST[:5]}, "too few"),
        ({"rows": TEST[:0]}, "no rows"),
        ({"rows": TEST.drop("click")}, "click"),
        ({"rows": TEST.drop("device")}, "needs 'device'"),
        ({"metric": "rmse"}, "choose one of gauc, ndcg, auc, logloss"),
        ({"weight": "n"}, "no column 'n'"),
        ({"tolerance": -1}, "tolerance is -1"),
        ({"delay": "soon"}, "delay"),
        ({"exclude_seen": True}, "labelled rows are all measured"),
        ({"new": 7}, "give a Ranker"),
        ({"new": {"task": "regression"}}, "two of one task"),
        ({"new": {"positive": "0"}}, "different labels"),
    ],
)
def test_bad_input(good, options, complaint):
    if isinstance(options.get("new"), dict):
        options = {"new": Ranker("lr", **ROLES, **QUICK, **options["new"]).fit(TRAIN)}
    with pytest.raises(InputError, match=complaint):
        linrank.compare(**{"old": good, "new": good, "rows": TEST} | options)
