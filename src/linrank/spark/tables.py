"""A DataFrame of raw columns, read on the executors by the code that reads a local table."""

from collections.abc import Callable, Iterator, Sequence
from typing import Any, TypeVar

import pyarrow as pa
from pyspark.sql import DataFrame
from pyspark.sql import functions as sql

from linrank.errors import InputError
from linrank.model.columns import Table
from linrank.model.schema import ColumnSpec
from linrank.spark.cluster import Batches, reduced
from linrank.spark.vectors import column_named
from linrank.tables.sources import RawTable, open_table

Value = TypeVar("Value")

ORIGIN = "the DataFrame"
_SAMPLE_ROWS = 50_000


def selected(frame: DataFrame, names: Sequence[str]) -> DataFrame:
    """These columns, renamed by position: Spark's Python functions stumble on dots in names."""
    columns = (column_named(frame, name).alias(f"c{n}") for n, name in enumerate(names))
    return frame.select(*columns)


def table_in(batch: pa.RecordBatch, specs: Sequence[ColumnSpec]) -> Table:
    """A batch that has these specs' columns, in order."""
    raw = _opened(pa.Table.from_batches([batch]), [spec.name for spec in specs])
    return raw.read(specs)


def tables_in(batches: Batches, specs: Sequence[ColumnSpec]) -> Iterator[Table]:
    return (table_in(batch, specs) for batch in batches if batch.num_rows)


def on_one_executor(frame: DataFrame, work: Callable[[Batches], Value]) -> Value:
    """For work on a few rows, which need not come to the driver either."""
    found = reduced(frame.coalesce(1), work, lambda results: results[0])
    if found is None:
        raise InputError(f"{ORIGIN} has no rows; give a log with rows")
    return found


def from_first_rows(frame: DataFrame, decide: Callable[[RawTable], Value]) -> Value:
    """Decide from the rows that a local table's kinds are inferred from.

    Those are the first, and then the first values of any column that starts empty.
    """
    names, frame = frame.columns, selected(frame, frame.columns).coalesce(1)

    def look(batches: Batches) -> Any:
        if not (filled := [batch for batch in batches if batch.num_rows]):
            return None
        rows = pa.Table.from_batches(filled)
        empty = [name for name in rows.column_names if rows[name].null_count == _SAMPLE_ROWS]
        return empty, decide(_opened(rows, names))

    sample = frame.limit(_SAMPLE_ROWS)
    empty, decided = on_one_executor(sample, look)
    if empty:
        for name in empty:
            sample = sample.union(frame.where(sql.col(name).isNotNull()).limit(_SAMPLE_ROWS))
        _, decided = on_one_executor(sample, look)
    return decided


def _opened(rows: pa.Table, names: Sequence[str]) -> RawTable:
    raw = open_table(rows.rename_columns(list(names)), n_jobs=1)
    raw.origin = ORIGIN
    raw.locate = lambda row: ORIGIN  # type: ignore[method-assign]  # Rows have no numbers there.
    return raw
