"""Daily updates, and logs that kept only some of their negatives."""

import json

import numpy as np
import polars as pl
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from shop import ROLES, make_shop

import linrank
from linrank import InputError, Ranker

LOG, USERS, ITEMS = make_shop(6000)
FIRST, SECOND = LOG[:3000], LOG[3000:]


def names(ranker):
    encoding = ranker.model.encoding
    return [encoding.feature_name(feature) for feature in range(encoding.n_features)]


def day(*users):
    return [{"user": user, "item": "i0", "click": number % 2} for number, user in enumerate(users)]


@pytest.mark.parametrize(
    ("model", "optimizer"), [("lr", "ftrl"), ("fm", "adagrad"), ("fm", "sgd"), ("ffm", "ftrl")]
)
def test_saving_between_two_logs_changes_nothing(model, optimizer, tmp_path):
    ranker = Ranker(model, **ROLES, time="ts", solver="sgd", optimizer=optimizer, seed=3, threads=1)
    ranker.fit(FIRST, USERS, ITEMS).save(tmp_path / "model")
    stale = ranker.evaluate(SECOND)
    reloaded = linrank.load(tmp_path / "model").update(SECOND)
    assert_array_equal(ranker.update(SECOND).predict(LOG), reloaded.predict(LOG))
    assert ranker.report["before"] == stale
    assert ranker.evaluate(SECOND)["logloss"] < stale["logloss"]


@pytest.mark.parametrize(
    ("model", "solver"), [("lr", "exact"), ("fm", "als"), ("fm", "mcmc"), ("ffm", "sgd")]
)
@pytest.mark.parametrize("for_serving", [False, True])
def test_any_solvers_model_learns_a_new_user(model, solver, for_serving, tmp_path):
    Ranker(model, **ROLES, time="ts", solver=solver, history=False).fit(FIRST, items=ITEMS).save(
        tmp_path / "m", for_serving
    )
    ranker = linrank.load(tmp_path / "m")
    keen = SECOND[:60].with_columns(user=pl.lit("keen"), click=1)
    stale, kept = ranker.predict(keen).mean(), ranker.evaluate(SECOND[1000:])["logloss"]
    ranker.update(pl.concat([keen, SECOND[60:1000]], how="vertical_relaxed"))
    assert ranker.predict(keen).mean() > stale + 0.03
    assert ranker.evaluate(SECOND[1000:])["logloss"] < kept + 0.01
    assert not ranker.rank("keen", context={"device": "phone"}).unknown_user


@pytest.mark.parametrize("model", ["lr", "fm", "ffm"])
def test_growing_the_encoding_keeps_every_old_score(model, monkeypatch):
    options = {"time": "ts", "history": True, "holdout": 0, "solver": "sgd"}
    ranker = Ranker(model, **ROLES, **options, cross=["user,tags,device"])
    before = ranker.fit(FIRST, items=ITEMS).predict(FIRST)

    def learn_nothing(problem, settings, start):
        return type(start)(start.weights, settings)

    monkeypatch.setattr(linrank.solvers, "fit", learn_nothing)
    newcomers = SECOND.with_columns(user=pl.lit("new ") + pl.col("user"))
    assert_allclose(ranker.update(newcomers).predict(FIRST), before, atol=1e-6)
    assert ranker.report["new_features"] > 60


def test_counts_carry_across_updates(tmp_path):
    Ranker("lr", **ROLES, min_count=3).fit(day("a", "a", "a", "b")).save(tmp_path / "model")
    ranker = linrank.load(tmp_path / "model")
    assert "user=b" not in names(ranker.update(day("b", "a")))
    assert "user=b" in names(ranker.update(day("a", "b")))


def test_the_stalest_ids_make_room_at_the_cap():
    ranker = Ranker("lr", **ROLES, min_count=1, max_values=3, cross=["user,item"]).fit(
        day(*"aaabc")
    )
    ranker.update(day(*"bc")).update(day(*"cc")).update(day(*"dd"))
    assert [name for name in names(ranker) if name.startswith("user")] == [
        *(f"user={user}" for user in ("(rare)", "b", "c", "d")),
        *(f"user×item={pair}" for pair in ("(rare)", "b × i0", "c × i0", "d × i0")),
    ]


def test_side_tables_can_be_refreshed_and_seen_items_follow():
    ranker = Ranker("fm", **ROLES, time="ts", solver="sgd").fit(FIRST[:300], USERS, ITEMS)
    fresh = pl.concat([ITEMS[:1].with_columns(item=pl.lit("new")), ITEMS[:0:-1]]).with_columns(
        title=pl.col("item") + "!"
    )
    ranker.update(SECOND[:300], items=fresh)
    ranking = ranker.rank("u1", context={"device": "phone"}, exclude_seen=True)
    had = pl.concat([FIRST[:300], SECOND[:300]]).filter(user="u1")["item"]
    assert {each.item for each in ranking} == set(fresh["item"]) - set(had)
    assert all(each.shown["title"] == f"{each.item}!" for each in ranking)


def test_new_libsvm_indices_get_features(tmp_path):
    (tmp_path / "a").write_text("1 5:1\n0 7:1\n" * 50)
    (tmp_path / "b").write_text("1 900000000000:1\n0 7:1\n" * 50)
    ranker = Ranker("fm", solver="sgd").fit(tmp_path / "a").update(tmp_path / "b")
    assert names(ranker) == ["5", "7", "900000000000"]
    assert ranker.evaluate(tmp_path / "b")["auc"] == 1


def test_a_retried_job_is_refused_unless_forced(linrank_command, tmp_path):
    for name, part in (("a", FIRST), ("b", SECOND[:500]), ("c", SECOND[500:])):
        part.write_csv(tmp_path / f"{name}.csv")
    SECOND[:500].write_parquet(tmp_path / "b.parquet")
    linrank_command("train", "a.csv", "--label", "click", "--solver", "sgd", "-o", "m")
    assert "before the update" in linrank_command("update", "m", "b.csv", "-o", "m").out
    saved = (tmp_path / "m").read_bytes()
    for again in (["a.csv"], ["b.csv"], ["b.parquet"], ["c.csv", "b.csv"]):
        assert "--force" in linrank_command("update", "m", *again, "-o", "m", fails=True).err
    assert (tmp_path / "m").read_bytes() == saved
    linrank_command("update", "m", "b.csv", "-o", "m", "--force")


@pytest.mark.parametrize(("model", "solver"), [("lr", "auto"), ("fm", "auto"), ("ffm", "sgd")])
def test_sampled_negatives_are_corrected_exactly_once(model, solver, linrank_command, tmp_path):
    random = np.random.default_rng(0)

    def impressions(rate):
        ad, site = random.integers(20, size=(2, 250_000))
        click = random.random(len(ad)) < 0.02 * (0.5 + ad / 19)
        frame = pl.DataFrame({"ad_id": ad, "site_id": site, "click": click})
        return frame.filter(click | (random.random(len(ad)) < rate))

    for name, rate in (("a", 0.1), ("b", 0.1), ("c", 0.2), ("all", 1)):
        impressions(rate).write_parquet(tmp_path / name)
    chosen = "--model", model, "--solver", solver
    for words in (
        ["train", "a", "--label", "click", *chosen, "--negative-rate", 0.1],
        ["update", "m", "b"],
        ["update", "m", "c", "--negative-rate", 0.2],
    ):
        outcome = linrank_command(*words, "-o", "m")
        assert linrank.load(tmp_path / "m").predict(tmp_path / "all").mean() == pytest.approx(
            0.02, rel=0.05
        )
        assert ("negative rate of 0.1" in outcome.err) == (words[-1] == "b")
    sampled = json.loads(
        linrank_command("evaluate", "m", "b", "--negative-rate", 0.1, "--json").out
    )
    whole = json.loads(linrank_command("evaluate", "m", "all", "--json").out)
    assert sampled["logloss"] == pytest.approx(whole["logloss"], rel=0.05)


def test_a_negative_rate_needs_two_classes():
    with pytest.raises(InputError, match="two classes"):
        Ranker("lr", label="ts", negative_rate=0.5).fit(FIRST)


@pytest.mark.parametrize(
    ("asked", "complaint"),
    [
        ({"negative_rate": 0}, "negative_rate is 0"),
        ({"weight": "n"}, "lacks the weight column 'n'"),
        ({"weight": "ts"}, "another role"),
        ({"items": ITEMS[:0]}, "no rows"),
    ],
)
def test_a_refused_update_leaves_the_model(asked, complaint):
    ranker = Ranker("lr", **ROLES, time="ts", solver="sgd").fit(FIRST[:300], items=ITEMS)
    model = ranker.model
    with pytest.raises(InputError, match=complaint):
        ranker.update(SECOND, **asked)
    assert ranker.model is model


def test_heavy_rows_do_not_make_an_update_overshoot():
    model = Ranker("lr", **ROLES, time="ts", history=False).fit(FIRST).model
    plain = Ranker.of(model).update(SECOND)
    heavy = Ranker.of(model).update(SECOND.with_columns(n=30), weight="n")
    assert_allclose(heavy.predict(LOG), plain.predict(LOG), atol=1e-5)


def test_a_refresh_keeps_apart_columns_that_differ_by_a_prefix():
    items = ITEMS.with_columns(item_brand=pl.lit("house"))
    ranker = Ranker("lr", **ROLES, time="ts", solver="sgd").fit(FIRST[:300], items=items)
    ranker.update(SECOND[:300], items=items.with_columns(brand=pl.lit("b1")))
    stored = ranker.model.items.table
    assert (stored["brand"].cell(0), stored["item_brand"].cell(0)) == ("b1", "house")


@pytest.mark.parametrize(("task", "metric"), [("regression", "rmse"), ("multiclass", "logloss")])
def test_values_and_several_classes_can_be_updated(task, metric):
    log = LOG.with_columns(click=pl.col("click") + 2 * (pl.col("device") == "phone"))
    ranker = Ranker("lr", **ROLES, time="ts", task=task).fit(log[:300])
    stale = ranker.evaluate(log[4000:])[metric]
    assert ranker.update(log[300:4000]).evaluate(log[4000:])[metric] < stale


@pytest.mark.parametrize("solver", ["auto", "sgd", "als"])
@pytest.mark.parametrize("n_rows", [10, 30, 100])
def test_an_fm_of_a_few_rows_gains_from_many(solver, n_rows):
    ranker = Ranker("fm", **ROLES, time="ts", solver=solver).fit(LOG[600:][:n_rows], items=ITEMS)
    assert ranker.update(LOG[1000:3000]).evaluate(SECOND)["logloss"] < 0.5


@pytest.mark.parametrize("task", [None, "regression"])
def test_a_day_that_lost_its_clicks_is_refused_unless_forced(task):
    ranker = Ranker("lr", **ROLES, time="ts", task=task).fit(FIRST)
    model, lost = ranker.model, SECOND.with_columns(click=0)
    with pytest.raises(InputError, match=r"is 0, where the model predicts 0\.3.*`force=True`"):
        ranker.update(lost)
    assert ranker.model is model
    assert ranker.update(lost, force=True).predict(FIRST).mean() < 0.25


def test_an_unsampled_day_is_refused_after_a_sampled_log():
    sampled = FIRST.filter((pl.col("click") == 1) | (pl.int_range(pl.len()) % 10 == 0))
    ranker = Ranker("lr", **ROLES, time="ts", negative_rate=0.1).fit(sampled)
    with pytest.raises(InputError, match="`negative_rate`"):
        ranker.update(SECOND)
    assert ranker.update(SECOND, negative_rate=1).predict(LOG).mean() == pytest.approx(
        0.33, abs=0.03
    )


def test_older_rows_leave_newer_stored_values(tmp_path):
    def labelled(log, name):
        return log.with_columns(title=pl.format(name + " {}", "item"))

    early, middle, late = LOG[:2000], LOG[2000:4000], LOG[4000:].filter(pl.col("item") != "i0")
    first = pl.concat([labelled(early, "early"), labelled(late, "late")])
    Ranker("lr", **ROLES, time="ts", show="title").fit(first).save(tmp_path / "model")
    ranker = linrank.load(tmp_path / "model").update(labelled(middle, "middle"))
    ranking = ranker.rank("u1", ["i0", "i1"], {"device": "phone"})
    assert {each.shown["title"] for each in ranking} == {"middle i0", "late i1"}


@pytest.mark.parametrize("write", [pl.DataFrame.write_csv, pl.DataFrame.write_parquet])
def test_days_may_each_have_an_empty_part(write, tmp_path):
    for name, log in ("a", FIRST), ("b", SECOND):
        (tmp_path / name).mkdir()
        write(log, tmp_path / name / "part-0")
        write(log[:0], tmp_path / name / "part-1")
        (tmp_path / name / "part-2").touch()
    ranker = Ranker("lr", **ROLES, time="ts").fit(tmp_path / "a")
    assert ranker.update(tmp_path / "b" / "part-*").report["rows"] == len(LOG)


def test_of_two_updates_at_once_neither_is_lost_unnoticed(tmp_path):
    path = tmp_path / "model"
    Ranker("lr", **ROLES, time="ts").fit(FIRST).save(path)
    one, other, old = (linrank.load(path) for _ in range(3))
    one.update(SECOND[:1000]).save(path)
    with pytest.raises(linrank.LinrankError, match="run this update again"):
        other.update(SECOND[1000:2000]).save(path)
    one.update(SECOND[2000:]).save(path)
    assert linrank.load(path).report["rows"] == 5000
    old.save(path)  # Going back on purpose loses nothing by accident.
