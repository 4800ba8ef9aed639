import described_shop as shop
import numpy as np
import polars as pl
from pyspark.sql import functions as sql

import linrank
import linrank.spark
from linrank.spark import cluster


def test_text_vectors_and_maps_are_learnt_and_scored_as_they_are_locally(spark, monkeypatch):
    monkeypatch.setattr(cluster, "_MOST_DIRECT_TASKS", 1)
    log, items = shop.tables()
    log = log.join(items, on="item", maintain_order="left").with_columns(row=pl.int_range(pl.len()))
    frame = spark.createDataFrame(log.to_arrow()).repartitionByRange(2, "row")
    tags = sql.transform("tastes", lambda item: sql.regexp_replace(item, ":[^:]*$", ""))
    weights = sql.transform("tastes", lambda item: sql.substring_index(item, ":", -1).cast("float"))
    frame = frame.withColumn("tastes", sql.map_from_arrays(tags, weights)).cache()
    options = shop.ROLES | {"text": ["title"], "ignore": ["row"], "holdout": 0, "l2": 10.0}
    ranker = linrank.spark.Ranker("lr", tol=1e-5, **options).fit(frame)
    scores = ranker.predict(frame).select("row", "score").toArrow().sort_by("row")["score"]
    np.testing.assert_allclose(scores, ranker.to_local().predict(log), atol=1e-5)
    local = linrank.Ranker("lr", solver="exact", **options).fit(log)
    np.testing.assert_allclose(scores, local.predict(log), atol=0.01)
