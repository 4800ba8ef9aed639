"""Each way into Spark, once: on Spark Connect, and in a classic session of each older Spark."""

import feed
import numpy as np
import polars as pl
import pyspark
import pytest

import linrank
import linrank.spark
from benchmarks.clicklog import clicklog
from benchmarks.cluster import connect_session, local_session, vector_frame
from linrank import InputError
from linrank.spark import sessions

IS_OLDER = tuple(map(int, pyspark.__version__.split(".")[:2])) < (4, 1)
KINDS = pl.DataFrame({"item": [f"i{n}" for n in range(80)], "kind": list("abcd" * 20)})
on_connect = pytest.mark.skipif(IS_OLDER, reason="only the newest Spark is tested with Connect")


@pytest.fixture(scope="module")
def spark():
    quick = {"spark.driver.extraJavaOptions": "-XX:TieredStopAtLevel=1 -XX:+UseSerialGC"}
    with (local_session if IS_OLDER else connect_session)(**quick) as session:
        yield session


@pytest.fixture(scope="module")
def frame_of(spark, tmp_path_factory):
    def through_a_file(rows):
        rows.write_parquet(path := tmp_path_factory.mktemp("rows") / "rows.parquet")
        return spark.read.parquet(str(path))

    return through_a_file


@pytest.fixture(scope="module")
def fitted(frame_of):
    options = {"holdout": 0, "epochs": 2, "workers": 2, "min_task_rows": 5000} | feed.ROLES
    return linrank.spark.Ranker(**options).fit(frame_of(feed.EARLIER), items=frame_of(KINDS))


def test_a_ranker_learns_requests_and_history(fitted):
    found = fitted.to_local().evaluate(feed.LATER, delay=0)
    local = linrank.Ranker(holdout=0, epochs=2, **feed.ROLES).fit(feed.EARLIER, items=KINDS)
    expected = local.evaluate(feed.LATER, delay=0)["requests"]["auc"]
    assert found["requests"]["auc"] == pytest.approx(expected, abs=0.02)
    assert fitted.report["loss"] == "listwise"


@pytest.mark.parametrize("small_bytes", [10**7, 0], ids=["in the query", "as a file"])
def test_scores_are_the_local_ones_and_other_columns_stay(
    fitted, frame_of, monkeypatch, small_bytes
):
    monkeypatch.setattr(sessions, "_SMALL_BYTES", small_bytes)
    rows = feed.LATER[:50].with_columns(
        pl.Series("a.big id", [2**60 + 1, None] * 25), tags=pl.concat_list("user", "item")
    )
    for _ in range(2):
        scored = pl.DataFrame([row.asDict() for row in fitted.predict(frame_of(rows)).collect()])
        assert scored.drop("score").equals(rows)
        np.testing.assert_allclose(scored["score"], fitted.to_local().predict(rows), atol=1e-6)


def test_rankings_are_the_local_ones(fitted, frame_of):
    first, *others = fitted.to_local().rank("u1", top=4)
    had = frame_of(pl.DataFrame({"user": ["u1"], "item": [first.item]}))
    found = fitted.rank(had.select("user"), top=3, exclude=had).orderBy("rank").collect()
    assert [row.item for row in found] == [each.item for each in others]


def test_an_estimator_fits_saves_and_transforms(spark, tmp_path):
    log = clicklog(2000, 3, 10)
    frame = vector_frame(spark, tmp_path, log.matrix(), label=log.labels)
    model = linrank.spark.LogisticRegression().fit(frame)
    model.save(path := str(tmp_path / "model"))
    rows = type(model).load(path).transform(frame).orderBy("row").collect()
    expected = (
        linrank.LogisticRegression().fit(log.matrix(), log.labels).predict_proba(log.matrix())
    )
    np.testing.assert_allclose([row.probability for row in rows], expected, atol=1e-3)
    np.testing.assert_array_equal(rows[7].features.indices, log.ids[7])


def test_an_executors_refusal_is_plain(spark):
    rows = spark.range(9).selectExpr("array(id) as features", "'many' as label")
    with pytest.raises(InputError, match=r"^column 'label' has a null, or something that is no"):
        linrank.spark.LogisticRegression().fit(rows)


@on_connect
def test_weights_too_large_for_a_query_are_refused(spark, monkeypatch):
    monkeypatch.setattr(sessions, "MOST_QUERY_BYTES", 100)
    rows = spark.range(9).selectExpr("array(id) as features", "id % 2 as label")
    with pytest.raises(InputError, match="fit it in a classic session"):
        linrank.spark.FMClassifier().fit(rows)


@on_connect
def test_rounds_read_the_cache_and_not_the_source(spark, tmp_path):
    def noted(batches):
        with (tmp_path / "reads").open("a") as file:
            file.write(".")
        yield from batches

    rows = spark.range(0, 99, 1, 1).selectExpr("array(id % 3) as features", "id % 2 as label")
    estimator = linrank.spark.FMClassifier(maxIter=3, earlyStopping=False)
    estimator.fit(rows.mapInArrow(noted, rows.schema))
    assert (tmp_path / "reads").read_text() == ".."  # For the vectors' size, and to encode them.
