import logging
from collections import Counter
from functools import cache

import numpy as np
import polars as pl
import pytest
from scipy.special import expit
from sklearn.metrics import roc_auc_score

import linrank
from linrank import Ranker
from linrank.features.types.rates import RateField

ROLES = {"label": "click", "user": "user", "item": "item"}


@cache
def habits(n_rows=12_000, seed=0, strength=3.0):
    """Each user meets a few items again and again, and has a view of each that no rank explains."""
    fixed, random = np.random.default_rng(0), np.random.default_rng(seed + 1)
    own, views = fixed.integers(300, size=(200, 10)), fixed.normal(size=(200, 10))
    user, place = random.integers(200, size=n_rows), random.integers(10, size=n_rows)
    item = own[user, place]
    chances = expit(strength * views[user, place] + item % 2 - 0.5)
    columns = {"user": user, "item": item, "device": random.choice(["a", "b", "c"], n_rows)}
    return pl.DataFrame(columns | {"click": (random.random(n_rows) < chances).astype(int)})


@cache
def trained():
    return Ranker(**ROLES).fit(habits())


def rates_of(ranker):
    return [field for field in ranker.model.encoding.fields if isinstance(field, RateField)]


def auc(ranker, rows):
    return roc_auc_score(rows["click"], ranker.predict(rows))


def counted(ranker):
    """The first rate's rows and clicks, by the names of its two values."""
    fields, rate = ranker.model.encoding.fields, rates_of(ranker)[0]
    left, right = (fields[number] for number in rate.parents)
    names = ((left.describe(key >> 32), right.describe(key % 2**32)) for key in rate.keys.tolist())
    return dict(zip(names, map(tuple, rate.sums.tolist()), strict=True))


def tallied(rows):
    sums = rows.group_by("user", "item").agg(pl.len(), pl.sum("click")).iter_rows()
    return {(str(user), str(item)): (n, clicks) for user, item, n, clicks in sums}


def test_the_trial_finds_the_pair_and_its_held_out_figure_is_honest():
    ranker, later = trained(), habits(6000, seed=1)
    assert rates_of(ranker)[0].name == "rate(user, item)"
    plain = Ranker(**ROLES, pair_rates=False).fit(habits())
    assert not rates_of(plain)
    assert auc(ranker, later) > auc(plain, later) + 0.01
    assert ranker.report["holdout"]["auc"] == pytest.approx(auc(ranker, later), abs=0.025)
    assert counted(ranker) == tallied(habits())


def test_a_log_with_nothing_in_its_pairs_gets_none():
    assert not rates_of(Ranker(**ROLES).fit(habits(strength=0.0)))


def test_lr_has_rates_only_if_asked_and_a_log_sorted_by_label_does_not_mislead_it():
    rows, later = habits().sort("click"), habits(6000, seed=1)
    assert not rates_of(Ranker("lr", **ROLES).fit(rows))
    ranker = Ranker("lr", **ROLES, pair_rates=True).fit(rows)
    assert auc(ranker, later) == pytest.approx(auc(trained(), later), abs=0.015)


def test_copies_of_rows_are_not_taken_for_a_pattern():
    rows = habits(4000, strength=0.0).with_columns(n=pl.int_range(4000) % 997)
    assert not rates_of(Ranker(**ROLES).fit(pl.concat([rows] * 3)))


def test_a_saved_model_ranks_and_explains_as_it_predicts(tmp_path):
    trained().save(tmp_path / "model", for_serving=True)
    ranker = linrank.load(tmp_path / "model")
    for user in "7", "7", "stranger":  # The second request finds the first one's caches.
        ranked = ranker.rank(user, context={"device": "a"}, top=300, exclude_seen=False)
        rows = [{"user": user, "item": each.item, "device": "a"} for each in ranked]
        scores = [each.score for each in ranked]
        np.testing.assert_allclose(scores, trained().predict(rows), atol=1e-5)
    lists = ranker.rank_all(["7"], context={"device": "a"}, top=5)
    assert list(lists["item"]) == [r.item for r in ranker.rank("7", context={"device": "a"}, top=5)]
    (explanation,) = ranker.explain(habits()[:1])
    assert explanation["prediction"] == pytest.approx(ranker.predict(habits()[:1])[0], abs=1e-5)
    assert any("rate(user, item)=mean label" in c["name"] for c in explanation["contributions"])
    assert Counter(each["kind"] for each in ranker.inspect()["columns"])["rate"] >= 1


def test_an_update_adds_its_rows_to_the_counts(tmp_path):
    trained().save(tmp_path / "model")
    newcomers = habits(6000, seed=3).with_columns(pl.col("user") + 1000)
    more = pl.concat([habits(6000, seed=2), newcomers])
    ranker, later = linrank.load(tmp_path / "model").update(more), habits(6000, seed=1)
    assert counted(ranker) == tallied(pl.concat([habits(), more]))
    assert auc(ranker, later) > auc(trained(), later)
    assert auc(ranker, later.with_columns(pl.col("user") + 1000)) > 0.8


def test_counts_follow_their_values_when_an_update_drops_others():
    ranker = Ranker(**ROLES, max_values=2000).fit(habits())
    crowd = pl.concat([habits(1900, seed=4).with_columns(user=1000 + pl.int_range(1900))] * 2)
    found = counted(ranker.update(crowd.with_columns(click=pl.int_range(3800) // 1900)))
    old = {pair: sums for pair, sums in found.items() if int(pair[0]) < 1000}
    assert 0 < len({user for user, _ in old}) <= 100
    assert old.items() <= tallied(habits()).items()


def test_vectors_say_that_they_lack_the_rates_and_are_exact_for_unmet_pairs(tmp_path, caplog):
    with caplog.at_level(logging.WARNING, "linrank"):
        linrank.export_vectors(trained(), tmp_path, {"device": "a"})
    assert "The vectors lack rate(user, item)" in caplog.text
    items, users = (pl.read_parquet(tmp_path / f"{name}.parquet") for name in ("items", "users"))
    items = items.filter(~pl.col("id").cast(int).is_in(habits().filter(user=7)["item"].to_list()))
    scores = items["vector"].to_numpy() @ users.filter(id="7")["vector"].to_numpy()[0]
    rows = items.select(item="id", user=7, device=pl.lit("a"))
    np.testing.assert_allclose(expit(scores), trained().predict(rows), atol=1e-5)
