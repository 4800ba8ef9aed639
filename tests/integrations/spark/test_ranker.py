from datetime import UTC, datetime, timedelta

import feed
import numpy as np
import polars as pl
import pytest
from sklearn.metrics import roc_auc_score

import linrank
import linrank.spark
from linrank import InputError, defaults
from linrank.spark import cluster
from linrank.training.objectives import pointwise

FILMS = {
    "label": "rating",
    "user": "userId",
    "item": "movieId",
    "time": "timestamp",
    "threshold": 4,
    "solver": "sgd",
    "history": False,
}


def column(frame, name, order="row"):
    return np.array(frame.select(order, name).toArrow().sort_by(order)[name].to_pylist())


def untidy_log(n_rows=3000):
    random = np.random.default_rng(0)
    users, items = random.zipf(1.3, n_rows) % 200, random.zipf(1.2, n_rows) % 90
    start = datetime(2024, 1, 1, tzinfo=UTC)
    return pl.DataFrame(
        {
            "user": [(f"{u}", f" {u} ", f"{u}.0")[row % 3] for row, u in enumerate(users)],
            "item": items,
            "home.town": [("Köln", "北京", None, "")[u % 4] for u in users],
            "tags": [[f"t{i % 5}", f"t{i % 7}"][: i % 3] for i in items],
            "price": np.where(items % 9, random.lognormal(size=n_rows).round(2), np.nan),
            "shown_at": [start + timedelta(hours=int(h)) for h in random.integers(0, 999, n_rows)],
            "mobile": random.random(n_rows) < 0.5,
            "outcome": np.array(["buy", "click", "skip"])[(users + items % 2) % 3],
        }
    )


@pytest.mark.parametrize("direct_tasks", [4, 1], ids=["merged on the driver", "merged in shards"])
def test_the_encoding_and_lr_are_the_local_ones(spark, monkeypatch, direct_tasks):
    monkeypatch.setattr(cluster, "_MOST_DIRECT_TASKS", direct_tasks)
    log = untidy_log()
    options = {"label": "outcome", "user": "user", "item": "item", "holdout": 0, "l2": 30.0}
    options |= {"cross": [("home.town", "tags", "mobile")], "min_count": 3, "max_values": 60}
    frame = spark.createDataFrame(log.with_row_index("row").cast({"row": pl.Int64}).to_arrow())
    frame = frame.repartitionByRange(2, "row").sortWithinPartitions("row").cache()
    ranker = linrank.spark.Ranker("lr", ignore=["row"], tol=1e-5, **options).fit(frame)
    local = linrank.Ranker("lr", solver="exact", **options).fit(log)

    ours, theirs = ranker.to_local().model, local.model
    assert ours.schema.columns == theirs.schema.columns
    names = [
        list(map(m.encoding.feature_name, range(m.weights.n_features))) for m in (ours, theirs)
    ]
    assert names[0] == names[1]
    np.testing.assert_allclose(
        column(ranker.predict(frame), "score"), local.predict(log), atol=0.01
    )
    request = [{"user": 3, "item": 5, "price": 1, "shown_at": "2024-02-02", "mobile": True}]
    np.testing.assert_allclose(
        ranker.to_local().predict(request), local.predict(request), atol=0.01
    )


@pytest.fixture(scope="module")
def films(spark, movielens, data, tmp_path_factory):
    """The training log as a DataFrame, and the file of a model that learnt from it on Spark."""
    log = spark.createDataFrame(movielens[0].drop("title", "genres").to_arrow()).cache()
    movies = spark.createDataFrame(pl.read_csv(data / "movielens-small" / "movies.csv").to_arrow())
    path = tmp_path_factory.mktemp("films") / "films.linrank"
    linrank.spark.Ranker("fm", epochs=3, **FILMS).fit(log, items=movies).to_local().save(path)
    return log, path


def test_a_saved_model_scores_alike_here_and_there(spark, films, movielens):
    rows = movielens[1].select("userId", "movieId", row=pl.int_range(pl.len()))
    scored = linrank.spark.load(films[1]).predict(spark.createDataFrame(rows.to_arrow()))
    scores = column(scored, "score")
    np.testing.assert_allclose(scores, linrank.load(films[1]).predict(rows), atol=1e-5)
    assert roc_auc_score(movielens[1]["rating"] >= 4, scores) > 0.785


def test_each_users_top_items_are_the_local_ones(spark, films, movielens):
    log, path = films
    users = spark.createDataFrame([(1,), (414,), (99999,)], "userId long")
    found = linrank.spark.load(path).rank(users, top=5, exclude=log).collect()
    assert len(found) == 15
    for row in found:
        had = set(movielens[0].filter(userId=row.userId)["movieId"].cast(str))
        ranking = [each for each in linrank.load(path).rank(row.userId) if each.item not in had]
        assert row.movieId == ranking[row.rank - 1].item
        assert row.score == pytest.approx(ranking[row.rank - 1].score, abs=1e-5)


def test_a_model_from_spark_can_be_inspected_and_updated(films, movielens):
    local, rows = linrank.load(films[1]), movielens[1].drop("title", "genres")
    assert local.rank(1, top=1)[0].shown["title"]
    before = local.evaluate(rows)["auc"]
    assert local.update(rows).evaluate(rows)["auc"] > before
    assert local.inspect()["training"]["rows"] == sum(map(len, movielens))


def test_the_report_is_the_local_one(films, movielens):
    ours = linrank.load(films[1]).report
    rows = movielens[0].drop("title")
    theirs = linrank.Ranker("fm", epochs=3, **FILMS).fit(rows).report
    assert ours.keys() == theirs.keys()
    for part in "train", "holdout":
        assert ours[part].keys() == theirs[part].keys()
        assert ours[part]["rows"] == pytest.approx(theirs[part]["rows"], abs=50)
        assert ours[part]["auc"] == pytest.approx(theirs[part]["auc"], abs=0.01)
    new_users = [report["holdout"]["new_users"]["rows"] for report in (ours, theirs)]
    assert new_users[0] == pytest.approx(new_users[1], rel=0.03)  # One user starts at the cut.


def test_validation_rows_are_measured_as_locally_and_not_learnt(spark):
    rows = feed.FEED.with_columns(page=pl.int_range(pl.len()) // 5)
    earlier, later = rows[:12_000], rows[12_000:]
    options = feed.ROLES | {"request": "page", "history": True, "epochs": 2}
    frames = [spark.createDataFrame(each.to_arrow()) for each in (earlier, later)]
    ours = linrank.spark.Ranker(**options).fit(frames[0], validation=frames[1]).to_local()
    theirs = linrank.Ranker(**options).fit(earlier, validation=later).report
    assert (ours.report["rows"], ours.model.history.end) == (len(earlier), earlier["ts"].max())
    assert ours.report["validation"]["auc"] == pytest.approx(ours.evaluate(later)["auc"])
    for part in "holdout", "holdout_live":
        assert ours.report[part]["rows"] == len(later)
        assert ours.report[part]["auc"] == pytest.approx(theirs[part]["auc"], abs=0.02)


def test_bad_validation_rows_are_refused(spark):
    log = spark.range(200).selectExpr("id % 7 as x", "id % 2 as click")
    complaints = {
        "the log itself": log,
        "validation DataFrame has no column 'x'": log.drop("x"),
        "lacks the label": log.drop("click"),
        "validation DataFrame has no rows": log.limit(0),
        "no Spark DataFrame": [{"x": 1, "click": 1}],
    }
    for complaint, rows in complaints.items():
        with pytest.raises(InputError, match=complaint):
            linrank.spark.Ranker("lr", label="click").fit(log, validation=rows)


def test_the_latest_rows_tell_when_to_stop(spark, monkeypatch):
    """Taste flips on the last day, of which half is held out, so every pass does worse there."""
    monkeypatch.setattr(defaults, "VALIDATION_ROWS", 1000)
    monkeypatch.setattr(pointwise, "_TRAIN_METRIC_ROWS", 1000)
    log = spark.range(0, 4000, 1, 1).selectExpr(
        "string(id % 2) = '1' as red", "concat('2024-03-0', 1 + id div 800) as day"
    )
    log = log.withColumn("click", log.red != (log.day == "2024-03-05"))
    report = linrank.spark.Ranker("fm", label="click", time="day", patience=1).fit(log).report
    assert report["holdout"]["rows"] == pytest.approx(400, abs=60)
    assert report["train"]["rows"] == pytest.approx(1000, abs=100)
    assert report["holdout"]["auc"] == 0
    assert report["history"][0]["logloss"] == pytest.approx(report["holdout"]["logloss"])
    assert report["settings"]["epochs"] == 1


def test_a_tallied_cells_rows_are_held_out_together(spark):
    log = spark.range(0, 1000, 1, 3).selectExpr("id div 2 as item", "id % 2 as click", "9 as n")
    options = {"label": "click", "weight": "n", "holdout": 0.2, "min_count": 1, "l2": 1}
    ours = linrank.spark.Ranker("lr", **options).fit(log).report["holdout"]
    theirs = linrank.Ranker("lr", history=False, **options).fit(log.toArrow()).report["holdout"]
    assert ours["rows"] == theirs["rows"] == pytest.approx(200, abs=60)
    assert ours["unseen"]["item"] == 1


def test_a_libsvm_model_scores_sparks_reading_of_the_file(spark, data):
    path = data / "libsvm" / "sample_libsvm_data.txt"
    local = linrank.Ranker("fm", solver="sgd", epochs=1, holdout=0).fit(path)
    scored = linrank.spark.Ranker.of(local).predict(spark.read.format("libsvm").load(str(path)))
    np.testing.assert_allclose(
        [row.score for row in scored.collect()], local.predict(path), atol=1e-5
    )


def test_bad_input_is_refused(spark, films):
    log, path = films
    with pytest.raises(InputError, match="needs 'movieId'"):
        linrank.spark.load(path).predict(log.select("userId"))
    with pytest.raises(InputError, match="the DataFrame has no column 'click'"):
        linrank.spark.Ranker(label="click").fit(log)
    with pytest.raises(InputError, match="has no rows"):
        linrank.spark.Ranker(label="rating").fit(log.limit(0))
    with pytest.raises(InputError, match="'mcmc' is not for Spark"):
        linrank.spark.Ranker(label="rating", solver="mcmc").fit(log)
    with pytest.raises(InputError, match="every 'rating' is below 6"):
        linrank.spark.Ranker(label="rating", threshold=6).fit(log.limit(9))
    with pytest.raises(InputError, match="a loaded model lacks the options"):
        linrank.spark.load(path).fit(log)
    with pytest.raises(InputError, match="no Spark DataFrame"):
        linrank.spark.load(path).predict([{"userId": 1}])


def test_large_float_ids_are_excluded_in_any_time_zone(spark):
    log = [{"u": 1, "item": 10**7 + n % 3, "click": n % 2} for n in range(60)]
    ranker = linrank.spark.Ranker.of(
        linrank.Ranker("lr", label="click", user="u", item="item").fit(log)
    )
    had = spark.createDataFrame([(1, 1e7), (1, 1e7 + 2)], "u int, item double")
    spark.conf.set("spark.sql.session.timeZone", "GMT+8")
    try:
        ranked = ranker.rank(had.select("u").distinct(), exclude=had)
        assert [row.item for row in ranked.collect()] == ["10000001"]
        rows = spark.range(48).selectExpr(
            "timestamp_seconds(id * 3600) as at", "id % 24 < 12 as click"
        )
        hourly = linrank.spark.Ranker("lr", label="click", holdout=0).fit(rows).to_local()
        assert hourly.predict([{"at": 3600}, {"at": 13 * 3600}]).round().tolist() == [1, 0]
    finally:
        spark.conf.unset("spark.sql.session.timeZone")


def test_a_local_model_with_history_scores_alike_here(spark):
    local = linrank.Ranker(**feed.ROLES).fit(feed.EARLIER)
    for rows in feed.LATER[:200], feed.LATER[:200].drop("ts"):
        scored = linrank.spark.Ranker.of(local).predict(spark.createDataFrame(rows.to_arrow()))
        found = [row["score"] for row in scored.collect()]
        assert found == pytest.approx(local.predict(rows), abs=1e-6)
