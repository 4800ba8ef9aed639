"""A DataFrame of raw columns, read on the executors by the code that reads a local table."""

from collections.abc import Callable, Iterator, Sequence
from types import SimpleNamespace
from typing import Any, cast

import pyarrow as pa
from pyspark.sql import DataFrame
from pyspark.sql import functions as sql

from linrank.errors import InputError
from linrank.model.columns import Table
from linrank.model.schema import ColumnSpec
from linrank.spark.cluster import Batches, Value, reduced
from linrank.spark.columns import selected
from linrank.tables.sources import RawTable, open_table

ORIGIN = "the DataFrame"
_SAMPLE_ROWS = 50_000


def locate(row: int) -> str:
    """Where a row stands, for a message. A DataFrame's rows have no numbers."""
    return ORIGIN


def header_of(origin: str, names: Sequence[str], headerless: bool = False) -> RawTable:
    """Stands for a table where only its names are needed, so that its rows need not travel."""
    header = SimpleNamespace(origin=origin, names=names, headerless=headerless, sparse_format=None)
    return cast(RawTable, header)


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
    raw = open_table(rows.rename_columns(list(names)), n_jobs=1, called=ORIGIN)
    raw.locate = locate  # type: ignore[method-assign]
    return raw
