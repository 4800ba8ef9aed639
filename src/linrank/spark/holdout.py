"""Dividing a log on a cluster into rows to learn from, and rows to judge the model on."""

from dataclasses import replace

import numpy as np
import pyarrow as pa
from pyspark.sql import Column
from pyspark.sql import functions as sql

from linrank.model.schema import Schema
from linrank.ranker.holdout import MOST_ROWS_PER_CELL
from linrank.ranker.logs import times
from linrank.spark.cluster import plain_errors
from linrank.spark.columns import column_named, row_wise, struct_of
from linrank.spark.logs import ClusterLog
from linrank.spark.tables import table_in

_HELD = "held out by linrank"
_QUANTILES = 200


def split(log: ClusterLog, schema: Schema, share: float, seed: int) -> list[ClusterLog]:
    """The rows that are kept and those that are held out, or nothing if either would be empty.

    The latest rows are held out if there is a time column, and otherwise random ones.
    """
    if not share:
        return []
    with plain_errors():
        draws = _draws(log, schema, seed)
        held = draws < share if schema.time is None else _latest(log, schema.time, share, draws)
        marked = row_wise(log.frame).withColumn(_HELD, held)
        n_held = marked.where(marked[_HELD]).count()
    if not 0 < n_held < log.n_rows:
        return []
    return [
        replace(log, frame=marked.where(marked[_HELD] == side).drop(_HELD), n_rows=n_rows)
        for side, n_rows in ((False, log.n_rows - n_held), (True, n_held))
    ]


def _draws(log: ClusterLog, schema: Schema, seed: int) -> Column:
    """A random number from 0 to 1 for each row.

    It is a hash of the features, so it does not change with the order that a job finds the rows
    in, and an aggregated log's clicks and misses stay together. Only where each combination of
    features has many rows does every row draw for itself.
    """
    names = [name for name in log.specs if name in (*schema.features, schema.user, schema.item)]
    is_by_user = schema.time is not None and schema.user is not None  # Keeps requests whole.
    names = [str(schema.user)] if is_by_user else names
    hashes = sql.xxhash64(sql.lit(seed), *(column_named(log.frame, name) for name in names))
    (n_distinct,) = log.frame.select(sql.approx_count_distinct(hashes)).first()
    if not is_by_user and log.n_rows > MOST_ROWS_PER_CELL * n_distinct:
        return sql.rand(seed)
    return sql.pmod(hashes, 2**32) / 2**32


def _latest(log: ClusterLog, time: str, share: float, draws: Column) -> Column:
    """Whether each row is among the latest. ``draws`` decide between equal times."""
    specs = [log.specs[time]]

    @sql.arrow_udf("double")
    def read_seconds(batch: pa.Array) -> pa.Array:
        return pa.array(times(table_in(pa.RecordBatch.from_struct_array(batch), specs), time))

    seconds = read_seconds(struct_of(log.frame, [time]))
    levels = np.append(np.linspace(0, 1 - share, _QUANTILES), np.linspace(1 - share, 1, _QUANTILES))
    (quantiles,) = log.frame.select(sql.percentile_approx(seconds, levels.tolist())).first()
    first = quantiles[_QUANTILES]
    # The quantiles that equal the first held time tell how many such rows lie on either side.
    tied = np.equal(quantiles, first).reshape(2, -1).mean(axis=1) * [1 - share, share]
    return (seconds > first) | ((seconds == first) & (draws < float(tied[1] / tied.sum())))
