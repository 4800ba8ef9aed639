from contextlib import ExitStack

import feed
import numpy as np
import polars as pl
import pytest

import linrank
import linrank.spark
from linrank import InputError
from linrank.config import Config
from linrank.features import history
from linrank.features.history import AGE, ITEM, PAIR, USER
from linrank.io.sources import open_table
from linrank.spark.cluster import addresses
from linrank.spark.dataset import ClusterReader
from linrank.spark.solvers.training import Trainer
from linrank.training.history import ordering
from linrank.training.history.replay import Replay, replay_of
from linrank.training.local import LocalLog, LocalReader
from linrank.training.preparation import prepare

ROLES = feed.ROLES | {"request": "page", "position": "slot"}


def pages(rows):
    """A page's rows have several times, and the log is in no order."""
    number = pl.int_range(pl.len())
    rows = rows.with_columns(page=number // 5, slot=number % 5, ts=pl.col("ts") + number % 5 * 90)
    return rows.sample(fraction=1, shuffle=True, seed=0)


def replayed(reader, config):
    data = prepare(reader, {}, config)
    replay = replay_of(data.log, data.schema, config)
    return data, replay


def in_order(log):
    table = log.gather(LocalLog.whole).table
    return table.take(np.argsort(table.keys(["page", "slot"])))


@pytest.mark.parametrize("is_large", [False, True])
def test_each_rows_history_is_the_local_one(spark, monkeypatch, is_large):
    """A large log's settings come from a sample of it, and its older events are archived."""
    anonymous = pl.when(pl.col("page") % 9 > 0).then("user")
    rows = pages(feed.FEED[:4000]).with_columns(user=anonymous, n=pl.col("page") % 7)
    config = Config.of("fm", ROLES | {"weight": "n"})
    data, local = replayed(LocalReader(open_table(rows)), config)
    with ExitStack() as cleanup, monkeypatch.context() as patch:
        if is_large:
            patch.setattr(ordering, "BUCKET_ROWS", 3000)
            patch.setattr(history, "MOST_EVENTS", 1000)
        frame = spark.createDataFrame(rows.to_arrow())
        spread, ours = replayed(ClusterReader(frame, Trainer(3, 100), cleanup), config)
        found, after = in_order(ours.joined(spread.log, ours.mixed_ages(0))), ours.history()

    for subject, half_lives in local.start.half_lives.items():
        np.testing.assert_allclose(after.half_lives[subject], half_lives, rtol=0.3 * is_large)
    assert (after.prior, after.end) == pytest.approx((local.start.prior, local.history().end))
    assert bool(after.archive) == is_large
    local = Replay(data.log, data.schema, config, ours.start)
    expected = in_order(local.joined(data.log, local.mixed_ages(0)))
    undated = expected.select(["user", "item"])
    now, then = (each.join(undated, data.schema) for each in (after, local.history()))
    for name in ITEM, USER, PAIR, AGE:
        assert np.isfinite(expected[name].values).any()
        np.testing.assert_allclose(found[name].values, expected[name].values, rtol=1e-4, atol=1e-5)
        np.testing.assert_allclose(now[name].values, then[name].values, rtol=1e-4, atol=1e-5)


def test_requests_positions_and_history_are_learnt_as_they_are_locally(spark):
    log, test = pages(feed.EARLIER), pages(feed.LATER)
    cached = spark.sparkContext._jsc.getPersistentRDDs().size()
    options = ROLES | {"epochs": 2, "factor_l2": 0.003}
    ours = linrank.spark.Ranker(**options).fit(spark.createDataFrame(log.to_arrow())).to_local()
    theirs = linrank.Ranker(**options).fit(log)
    assert spark.sparkContext._jsc.getPersistentRDDs().size() == cached
    assert ours.model.schema.request == theirs.model.schema.request
    assert ours.model.encoding.field_names == theirs.model.encoding.field_names
    assert ours.report.keys() == theirs.report.keys()
    assert ours.report["holdout_live"]["rows"] == theirs.report["holdout_live"]["rows"]
    found, expected = (each.evaluate(test, delay=0) for each in (ours, theirs))
    assert found["requests"]["auc"] == pytest.approx(expected["requests"]["auc"], abs=0.015)
    assert found["logloss"] == pytest.approx(expected["logloss"], rel=0.02)
    assert ours.update(test).model.history.end == test["ts"].max()


def test_a_row_without_its_request_is_refused(spark):
    rows = spark.range(9).selectExpr("nullif(id, 3) as page", "id % 2 as click", "id as x")
    with pytest.raises(InputError, match="some rows have no 'page'"):
        linrank.spark.Ranker(label="click", request="page").fit(rows)


def test_each_address_has_a_partition_of_its_own(spark):
    rows = spark.createDataFrame([(each,) for each in addresses(7)], "address int")
    placed = rows.repartition(7, "address").selectExpr("spark_partition_id()").collect()
    assert [partition for (partition,) in placed] == list(range(7))
