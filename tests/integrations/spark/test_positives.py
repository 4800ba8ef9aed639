from contextlib import ExitStack

import numpy as np
import polars as pl
import pytest

import linrank
import linrank.spark
from linrank import InputError
from linrank.config import Config
from linrank.features import history
from linrank.io.sources import open_table
from linrank.spark.dataset import ClusterReader
from linrank.spark.solvers.training import Trainer
from linrank.training.history.replay import replay_of
from linrank.training.local import LocalLog, LocalReader
from linrank.training.preparation import prepare

ROLES = {"user": "user", "item": "item", "positives_only": True}


def purchases(n_rows, seed=0):
    """Each user mostly takes items of one of ten kinds."""
    random = np.random.default_rng(seed)
    users = random.integers(1000, size=n_rows)
    kinds = np.where(random.random(n_rows) < 0.8, users % 10, random.integers(10, size=n_rows))
    items = kinds + 10 * (random.random(n_rows) ** 2 * 40).astype(int)
    times = 1_700_000_000 + 100 * (np.arange(n_rows) + seed * 100_000)
    return pl.DataFrame({"user": users, "item": items, "ts": times})


@pytest.mark.parametrize(
    "options",
    [{"time": "ts", "epochs": 2}, {"ignore": ["ts"], "epochs": 2, "factor_l2": 0.02}],
    ids=["in time", "with no time"],
)
def test_positives_rank_as_well_as_they_do_locally(spark, options):
    log, later = purchases(20_000), purchases(3000, seed=1)
    frame = spark.createDataFrame(log.to_arrow())
    ours = linrank.spark.Ranker(**ROLES, **options).fit(frame).to_local()
    theirs = linrank.Ranker(**ROLES, **options).fit(log)
    assert ours.model.encoding.field_names == theirs.model.encoding.field_names
    np.testing.assert_array_equal(ours.model.seen.offsets[-1], theirs.model.seen.offsets[-1])
    assert ours.report["holdout"].keys() == theirs.report["holdout"].keys()
    found, expected = (each.evaluate(later) for each in (ours, theirs))
    assert found["ndcg"] > max(0.9 * expected["ndcg"], 2 * found["popularity"]["ndcg"])


def test_repeats_and_latest_items_are_the_local_ones(spark, monkeypatch):
    log, config = (
        purchases(3000).with_columns(pl.col("user") % 50),
        Config.of("fm", ROLES | {"time": "ts"}),
    )
    monkeypatch.setattr(history, "MOST_EVENTS", 1000)
    tables = []
    with ExitStack() as cleanup:
        frame = spark.createDataFrame(log.to_arrow())
        for reader in LocalReader(open_table(log)), ClusterReader(frame, Trainer(2, 100), cleanup):
            data = prepare(reader, {}, config)
            replay = replay_of(data.log, data.schema, config)
            table = replay.joined(data.log, replay.starts).gather(LocalLog.whole).table
            table, after = table.take(np.argsort(table["ts"].values)), replay.history()
            tables.append((table, after.join(table.select(["user", "item"]), data.schema)))
    assert after.archived_latest
    for expected, found in zip(*tables, strict=True):
        np.testing.assert_array_equal(found[history.LATEST].values, expected[history.LATEST].values)
        for name in after.half_lives:
            np.testing.assert_allclose(found[name].values, expected[name].values, 1e-4, 1e-5)


def test_positives_need_an_fm(spark):
    with pytest.raises(InputError, match="positives_only, but for an FM"):
        linrank.spark.Ranker("lr", **ROLES).fit(spark.range(3))
