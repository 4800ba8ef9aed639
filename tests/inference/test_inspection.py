"""What a ``Ranker`` says of itself in a notebook, and what ``inspect`` shows."""

import json
from dataclasses import replace

import numpy as np
import polars as pl
import pytest
from shop import ROLES, make_shop
from sklearn.base import clone
from sklearn.model_selection import GridSearchCV

from linrank import FMClassifier, InputError, Ranker

LOG, USERS, ITEMS = make_shop()
LOG = LOG.drop("ts")


@pytest.fixture(scope="module")
def ranker():
    return Ranker("fm", **ROLES, solver="sgd", cross=[("user", "device")]).fit(LOG, items=ITEMS)


def test_the_repr_gives_the_options_and_what_was_learnt(ranker):
    assert repr(Ranker("lr", label="y", threshold=4)) == "Ranker('lr', label='y', threshold=4)"
    for words in "Ranker('fm', label='click'", "FM of rank 16 for click = 1", "4,000 rows":
        assert words in repr(ranker)


def test_a_clone_is_unfitted_and_learns_the_same(ranker):
    copy = clone(ranker)
    assert copy.get_params() == ranker.get_params()
    with pytest.raises(InputError, match="not learnt"):
        copy.predict(LOG)
    assert np.array_equal(copy.fit(LOG, items=ITEMS).predict(LOG), ranker.predict(LOG))
    assert copy.set_params(rank=3, threads=1).fit(LOG).model.weights.rank == 3
    assert (copy.get_params()["n_jobs"], ranker.get_params()["rank"]) == (1, None)
    with pytest.raises(InputError, match="lacks the options"):
        clone(Ranker.of(ranker.model)).fit(LOG)


def test_parameters_reach_an_estimator_and_a_wrong_one_changes_nothing():
    ranker = Ranker(FMClassifier(rank=8), **ROLES).set_params(model__rank=2, min_count=5)
    assert Ranker(**ranker.get_params(deep=False)).config == clone(ranker).config == ranker.config
    with pytest.raises(InputError, match="did you mean 'holdout'"):
        ranker.set_params(model__rank=4, min_count=9, holdot=0)
    assert (ranker.get_params()["model__rank"], ranker.config.rank) == (2, 2)
    assert ranker.config.min_count == 5


def test_a_grid_search_finds_the_model_with_pairs():
    def auc(ranker, rows):
        return ranker.evaluate(rows)["auc"]

    ranker = Ranker(**ROLES, solver="sgd", holdout=0, epochs=20)
    search = GridSearchCV(ranker, {"model": ["lr", "fm"]}, scoring=auc, cv=2).fit(LOG)
    assert search.best_estimator_.model.weights.kind == "fm"


def test_importance_is_the_spread_of_each_fields_part_of_the_score():
    random = np.random.default_rng(0)
    a, b, noise = random.choice(["x", "y"], (3, 1500))
    log = pl.DataFrame({"noise": noise, "b": b, "a": a, "y": 4.0 * (a == "x") + (b == "x")})
    ranker = Ranker("lr", label="y", holdout=0).fit(log)
    assert list(ranker.importance()) == ["a", "b", "noise"]
    assert ranker.importance() == pytest.approx({"a": 2, "b": 0.5, "noise": 0}, abs=0.05)
    only_x = log.filter(pl.col("a") == "x")
    assert ranker.importance(only_x)["a"] == pytest.approx(0, abs=1e-6)
    assert ranker.update(only_x, force=True).importance()["a"] == pytest.approx(0, abs=1e-6)
    with pytest.raises(InputError, match="give rows"):
        Ranker.of(replace(ranker.model, training={})).importance()
    with pytest.raises(InputError, match="no rows"):
        ranker.importance(log[:0])


def test_inspect_leads_with_fields_and_named_items_and_names_no_user(linrank_command, ranker):
    ranker.save("m")
    facts = json.loads(linrank_command("inspect", "m", "--top", 1000, "--json").out)
    assert facts["importance"] == ranker.importance()
    weights = {
        each["name"]: each["value"]
        for row in ranker.explain(LOG[:500])
        for each in row["contributions"]
    }
    assert len(facts["items"]) == len(ITEMS)
    for each in facts["items"]:
        assert each["name"] == f"Title {each['item'][1:]}"
        assert each["weight"] == pytest.approx(weights[f"item={each['item']}"])
    assert {each["feature"].split("=")[0] for each in facts["strongest"]} == {
        "device",
        "brand",
        "tags",
    }
    shown = linrank_command("inspect", "m").out
    assert shown.index("importance") < shown.index("Title ") < shown.index("brand=")
