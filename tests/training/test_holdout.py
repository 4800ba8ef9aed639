"""No held-out row is half known from the rows that are learnt."""

import numpy as np
import polars as pl
import pytest
from shop import ROLES

from linrank import Ranker

RANDOM = np.random.default_rng(0)
COINS = pl.DataFrame(
    {"user": RANDOM.integers(300, size=5000), "item": RANDOM.integers(300, size=5000)}
).with_columns(click=RANDOM.integers(2, size=5000))


@pytest.mark.parametrize(
    "log",
    [
        pl.concat([COINS] * 3),
        pl.concat([COINS] * 12),
        pl.concat([COINS, COINS[:2300]]),
        pl.concat([COINS] * 3).with_row_index("event_id"),
    ],
    ids=["thrice", "twelve times", "in part", "with row ids"],
)
def test_copies_of_coin_flips_cannot_be_predicted(log):
    holdout = Ranker("fm", **ROLES, epochs=50).fit(log).report["holdout"]
    assert holdout["auc"] == pytest.approx(0.5, abs=0.12)
    assert holdout["rows"] == pytest.approx(len(log) / 10, rel=0.3)


def test_copied_libsvm_lines_are_held_out_together(tmp_path):
    lines = [f"{click} {user}:1 {300 + item}:1\n" for user, item, click in COINS.rows()]
    (tmp_path / "log").write_text("".join(lines * 3))
    assert Ranker("fm", epochs=50).fit(tmp_path / "log").report["holdout"]["auc"] < 0.62


def test_honest_repeats_of_an_id_are_still_learnt_from():
    ad = RANDOM.integers(300, size=6000)
    log = {"ad_id": ad, "click": RANDOM.random(6000) < np.where(ad % 2, 0.7, 0.2)}
    assert Ranker("lr", label="click").fit(log).report["holdout"]["auc"] > 0.7


@pytest.mark.parametrize("requests_at_a_time", [1, 40])
def test_a_request_is_held_out_whole(requests_at_a_time):
    request = np.arange(83 * 7) // 7
    log = {
        "user": request,
        "item": np.arange(83 * 7) % 7,
        "time": 1_700_000_000 + (request + 37) // requests_at_a_time,
        "click": RANDOM.integers(2, size=83 * 7),
    }
    holdout = Ranker("lr", **ROLES, time="time").fit(log).report["holdout"]
    assert 0 < holdout["rows"] == holdout["new_users"]["rows"] < 120
    assert holdout["rows"] % 7 == 0
