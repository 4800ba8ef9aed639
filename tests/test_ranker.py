"""``Ranker``, from tables to a saved model."""

import logging
import pickle

import numpy as np
import polars as pl
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from shop import ROLES, make_shop

import linrank
from linrank import FMClassifier, InputError, Ranker

LOG, USERS, ITEMS = make_shop()
QUICK = {**ROLES, "time": "ts", "solver": "sgd"}


@pytest.fixture(scope="module")
def ranker():
    return Ranker("fm", **QUICK).fit(LOG, USERS, ITEMS)


def test_fm_learns_the_tastes_that_lr_cannot(ranker):
    assert ranker.report["holdout"]["auc"] > 0.8
    assert (
        Ranker("lr", **QUICK, history=False).fit(LOG, USERS, ITEMS).report["holdout"]["auc"] < 0.6
    )


@pytest.mark.parametrize("solver", ["auto", "sgd"])
def test_only_the_saved_models_choice_of_solver_is_said(solver, caplog):
    with caplog.at_level(logging.INFO, "linrank"):
        report = Ranker("auto", **QUICK | {"solver": solver}).fit(LOG, USERS, ITEMS).report
    said = [line.split(",")[0] for line in caplog.messages if line.startswith("Chose")]
    saved = report["settings"]
    choice = f"Chose the {saved['solver']} solver for {saved['model'].upper()}"
    assert len(report["comparison"]) == 3
    assert said == [choice] * (solver == "auto")


def test_side_tables_are_joined_and_given_columns_override_them(ranker):
    by_id = ranker.predict(LOG[:50])
    whole = (
        LOG[:50]
        .join(USERS, "user", maintain_order="left")
        .join(ITEMS, "item", maintain_order="left")
    )
    assert_allclose(ranker.predict(whole), by_id)
    assert_allclose(ranker.predict(whole.to_pandas()), by_id)
    assert_allclose(ranker.predict(LOG[:50].to_dicts()), by_id)
    assert not np.allclose(ranker.predict(whole.with_columns(brand=pl.lit("b0"))), by_id)


def test_titles_are_shown_but_not_learnt_and_users_names_are_not_kept(ranker, tmp_path):
    assert ranker.model.schema.features == ["user", "item", "device", "age", "brand", "tags"]
    best = ranker.rank("u1", context={"device": "phone"}, top=1)[0]
    assert best.shown == {"title": f"Title {best.item[1:]}"}
    ranker.save(tmp_path / "model")
    assert b"example.com" not in (tmp_path / "model").read_bytes()


def test_ignored_columns_are_never_saved(tmp_path):
    log = LOG.with_columns(secret=pl.lit("hidden-one"))
    items = ITEMS.with_columns(cost=pl.lit("hidden-two"))
    Ranker("lr", **QUICK, ignore=["secret", "cost"]).fit(log, items=items).save(tmp_path / "model")
    assert b"hidden" not in (tmp_path / "model").read_bytes()


def test_a_needed_column_that_is_lacking_is_named(ranker):
    with pytest.raises(InputError, match="'device'"):
        ranker.predict(LOG.drop("device"))
    with pytest.raises(InputError, match="'device'"):
        ranker.rank("u1")


def test_a_flat_log_is_remembered_at_its_latest_values():
    flat = LOG.join(ITEMS, "item").join(USERS.drop("email"), "user").sort("ts")
    last = flat.filter(item="i0")["ts"].max()
    flat = flat.with_columns(brand=pl.when(ts=last).then(pl.lit("b1")).otherwise("brand"))
    ranker = Ranker("fm", **QUICK).fit(flat.sample(fraction=1, shuffle=True, seed=0))
    assert set(ranker.model.items.table.columns) == {"title", "brand", "tags"}
    assert set(ranker.model.users.table.columns) == {"age"}
    row = {"user": "u1", "item": "i0", "device": "phone"}
    stored, latest, earlier = ranker.predict([row, row | {"brand": "b1"}, row | {"brand": "b0"}])
    assert stored == latest != earlier


def test_constancy_is_not_judged_on_ids_with_one_row():
    passers_by = LOG.with_columns(user=pl.format("once{}", pl.int_range(pl.len())))
    ranker = Ranker("lr", **QUICK).fit(pl.concat([LOG[:200], passers_by]))
    assert not ranker.model.users.table.columns


def test_both_side_tables_may_have_a_column_of_one_name():
    users, items = (side.with_columns(country=pl.lit("NO")) for side in (USERS, ITEMS))
    features = Ranker("lr", **QUICK).fit(LOG, users, items).model.schema.features
    assert {"user_country", "item_country"} <= set(features)


def test_duplicate_ids_in_a_side_table_are_refused():
    with pytest.raises(InputError, match="'i0' is a duplicate"):
        Ranker("lr", **QUICK).fit(LOG, items=pl.concat([ITEMS, ITEMS[:1]]))


def test_ids_that_a_side_table_lacks_are_counted_and_left_out_of_the_catalogue(caplog):
    ranker = Ranker("lr", **QUICK).fit(LOG, items=ITEMS[2:])
    assert f"2 item ids, in {LOG['item'].is_in(['i0', 'i1']).sum()} rows" in caplog.text
    assert len(ranker.rank("u1", context={"device": "phone"})) == 28


def test_the_latest_rows_are_held_out_and_the_saved_model_has_learnt_from_them():
    late = pl.int_range(pl.len()) >= 3600
    log = LOG.with_columns(
        user=pl.when(late & (pl.col("ts") % 1200 == 200))
        .then(pl.lit("newcomer"))
        .otherwise("user"),
        device=pl.when(late).then(pl.lit("watch")).otherwise("device"),
    )
    ranker = Ranker("fm", **QUICK).fit(log.reverse())
    holdout = ranker.report["holdout"]
    assert holdout["rows"] == 400
    assert holdout["new_users"]["rows"] == (log["user"] == "newcomer").sum() > 0
    assert holdout["unseen"]["device"] == 1
    assert ranker.evaluate(log[3600:])["unseen"]["device"] == 0


def test_strangers_alone_do_not_decide_when_to_stop():
    strangers = LOG[:444].with_columns(user=pl.lit("s") + pl.col("user"), ts=pl.col("ts") + 10**7)
    ranker = Ranker("fm", **QUICK).fit(pl.concat([LOG, strangers]), items=ITEMS)
    assert ranker.report["holdout"]["known_users"]["rows"] == 0
    assert ranker.evaluate(LOG)["auc"] > 0.8


def test_saved_and_pickled_models_score_alike_and_training_repeats(ranker, tmp_path):
    ranker.save(tmp_path / "model")
    copies = linrank.load(tmp_path / "model"), pickle.loads(pickle.dumps(ranker))
    for other in (*copies, Ranker("fm", **QUICK).fit(LOG, USERS, ITEMS)):
        assert_array_equal(other.predict(LOG), ranker.predict(LOG))


def test_an_estimator_may_stand_for_the_model():
    ranker = Ranker(FMClassifier(rank=3, solver="sgd", max_iter=2), **ROLES).fit(LOG)
    assert ranker.model.weights.rank == 3


def test_weights_express_aggregated_clicks_and_impressions():
    log = pl.DataFrame(
        {"ad": ["a", "a", "b", "b"], "click": [1, 0, 1, 0], "n": [100, 900, 300, 700]}
    )
    ranker = Ranker("lr", label="click", weight="n").fit(log)
    assert_allclose(ranker.predict([{"ad": "a"}, {"ad": "b"}]), [0.1, 0.3], atol=0.01)


@pytest.mark.parametrize(("model", "worst"), [("lr", 0.1), ("ffm", 0.25)])
def test_a_cells_clicks_and_misses_are_held_out_together(model, worst):
    random, (ad, site) = np.random.default_rng(0), np.divmod(np.arange(600), 20)
    odds = np.exp(random.normal(-3, 0.7, 30)[ad] + random.normal(0, 0.5, 20)[site])
    rates, impressions = odds / (1 + odds), random.integers(200, 2000, 600)
    clicks = random.binomial(impressions, rates)
    cells = pl.DataFrame({"ad_id": ad, "site_id": site})
    outcomes = {1: clicks, 0: impressions - clicks}
    log = pl.concat(cells.with_columns(click=click, n=n) for click, n in outcomes.items())
    ranker = Ranker(model, label="click", weight="n").fit(log)
    assert np.abs(ranker.predict(cells) / rates - 1).mean() < worst


def test_a_loaded_model_is_not_refitted_without_its_options(ranker, tmp_path):
    ranker.save(tmp_path / "model")
    with pytest.raises(InputError, match="call update"):
        linrank.load(tmp_path / "model").fit(LOG)


def test_a_classifier_never_becomes_a_regression():
    with pytest.raises(InputError, match="threshold="):
        Ranker(FMClassifier(), label="ts").fit(LOG)


@pytest.mark.parametrize(
    ("call", "complaint"),
    [
        (lambda ranker: Ranker(FMClassifier), "an estimator, as in"),
        (lambda ranker: Ranker(label=["click"]), "one column"),
        (lambda ranker: Ranker(treads=2), "did you mean 'threads'"),
        (lambda ranker: ranker.inspect(top=-1), "top is -1"),
    ],
)
def test_a_wrong_argument_is_named(ranker, call, complaint):
    with pytest.raises(InputError, match=complaint):
        call(ranker)


def test_a_misspelt_option_is_named():
    with pytest.raises(InputError, match="'treshold'; did you mean 'threshold'"):
        Ranker("fm", treshold=4)
