"""Training with the user's own rows in place of a holdout."""

import json

import polars as pl
import pytest
from feed import EARLIER, FEED, LATER
from feed import ROLES as FEED_ROLES
from shop import ROLES, make_shop

from linrank import InputError, Ranker

LOG, USERS, ITEMS = make_shop()
LOG = LOG.drop("ts")


def test_the_rows_are_measured_and_not_learnt(linrank_command):
    later = LOG[3000:].with_columns(pl.col("user").replace("u1", "a newcomer"))
    for name, table in {"log": LOG[:3000], "later": later, "items": ITEMS}.items():
        table.write_csv(f"{name}.csv")
    words = "train log.csv --items items.csv --label click --user user --item item --solver sgd"
    words = [*words.split(), "--validation", "later.csv", "-o"]
    report = json.loads(linrank_command(*words, "m", "--json").out)
    assert (report["rows"], report["holdout"]["rows"]) == (3000, 1000)
    assert report["validation"] == json.loads(
        linrank_command("evaluate", "m", "later.csv", "--json").out
    )
    n_new = (later["user"] == "a newcomer").sum()
    assert (
        report["validation"]["new_users"]["rows"] == report["holdout"]["new_users"]["rows"] == n_new
    )
    assert f"{report['validation']['logloss']:.4f}" in linrank_command(*words, "m").out
    linrank_command("update", "m", "later.csv", "-o", "m")
    assert "is an input" in linrank_command(*words, "later.csv", fails=True).err


def test_they_decide_when_to_stop():
    def epochs(rows):
        ranker = Ranker("fm", **ROLES, solver="sgd", holdout=0).fit(LOG[:3000], validation=rows)
        return ranker.report["settings"]["epochs"]

    assert epochs(LOG[3000:].with_columns(click=1 - pl.col("click"))) < epochs(LOG[3000:])


def test_with_history_they_do_as_the_same_rows_held_out():
    given = Ranker("fm", **FEED_ROLES).fit(EARLIER, validation=LATER)
    held = Ranker("fm", **FEED_ROLES, holdout=0.2).fit(FEED).report
    for key in "holdout", "holdout_live":
        assert given.report[key]["rows"] == held[key]["rows"]
        assert given.report[key]["auc"] == pytest.approx(held[key]["auc"], abs=0.02)
    assert given.model.history.end == EARLIER["ts"].max()
    assert given.report["validation"] == given.evaluate(LATER)


def test_positives_only():
    bought = LOG.filter(pl.col("click") == 1).select("user", "item")
    ranker = Ranker("fm", user="user", item="item", positives_only=True, rank=4)
    ranker.fit(bought[:400], validation=bought[400:])
    assert ranker.report["validation"]["ndcg"] == ranker.evaluate(bought[400:])["ndcg"] > 0


@pytest.mark.parametrize(
    ("rows", "complaint"),
    [
        (LOG[:3000], "also in the log"),
        (LOG[3000:].drop("device"), "no column 'device'"),
        (LOG[3000:].drop("click"), "click"),
        (LOG[3000:].with_columns(click=2), "never seen in training"),
        (LOG[:0], "no rows"),
    ],
)
def test_bad_rows(rows, complaint):
    with pytest.raises(InputError, match=complaint):
        Ranker("lr", **ROLES).fit(LOG[:3000], validation=rows)
