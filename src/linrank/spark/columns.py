"""A DataFrame's columns: choosing and adding them by any name, and reading them on executors."""

import math
from collections.abc import Callable, Iterator, Sequence

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from pyspark.ml.linalg import VectorUDT
from pyspark.sql import Column, DataFrame
from pyspark.sql import functions as sql
from pyspark.sql.types import ArrayType, DataType, NumericType, StructType

from linrank.errors import InputError
from linrank.features.columns import ColumnSpec, Table, listed, matching
from linrank.io.sources import open_table
from linrank.io.tables import RawTable
from linrank.kernels.rows import Doubles, Rows, offsets_of

ORIGIN = "the DataFrame"
COMPUTED = "_computed_by_linrank"


def column_named(frame: DataFrame, name: str) -> Column:
    """The column of this name, in any letter case, whatever dots or backticks it holds."""
    return frame[_quoted(frame, name)]


def number_column(frame: DataFrame, name: str) -> Column:
    """With null for whatever is no number."""
    return sql.expr(f"try_cast({_quoted(frame, name)} as double)")


def _quoted(frame: DataFrame, name: str) -> str:
    return "`" + matching(name, frame.columns)[0].replace("`", "``") + "`"


def selected(frame: DataFrame, names: Sequence[str]) -> DataFrame:
    """These columns, renamed by position: Spark's Python functions stumble on dots in names."""
    return frame.select(*_numbered(frame, names))


def struct_of(frame: DataFrame, names: Sequence[str]) -> Column:
    """The same as one column. Arrow cannot count the rows of an empty struct, so it never is."""
    return sql.struct(*_numbered(frame, names) or [sql.lit(0)])


def with_columns(frame: DataFrame, columns: dict[str, Column]) -> DataFrame:
    """Add columns in place of ``COMPUTED``, but never of the user's own. "" is left out."""
    present = {name.casefold() for name in frame.columns}
    if taken := [name for name in columns if name.casefold() in present]:
        raise InputError(f"the DataFrame already has {listed(taken)}; drop or rename it first")
    return frame.withColumns({name: each for name, each in columns.items() if name}).drop(COMPUTED)


def with_computed(
    frame: DataFrame, given: Column, compute: Callable[[pa.Array], pa.Array], kind: DataType
) -> DataFrame:
    """With the column ``COMPUTED``, which executors make of each batch of the given one."""
    frame = row_wise(frame)
    if hasattr(sql, "arrow_udf"):
        return frame.withColumn(COMPUTED, sql.arrow_udf(compute, kind)(given))

    # Before Spark 4.1, a function on Arrow takes whole rows, so every column goes through Python.
    def work(batches: Iterator[pa.RecordBatch]) -> Iterator[pa.RecordBatch]:
        for batch in batches:
            *others, last = batch.columns
            yield pa.record_batch([*others, compute(last)], batch.schema.names)

    names = [f"c{number}" for number in range(len(frame.columns) + 1)]
    whole = frame.select("*", given).toDF(*names)
    schema = StructType(whole.schema.fields[:-1]).add(names[-1], kind)
    return whole.mapInArrow(work, schema).toDF(*frame.columns, COMPUTED)


def row_wise(frame: DataFrame) -> DataFrame:
    """The same rows, safe to give to an Arrow function.

    Spark 4.3 fails to carry vectors past one straight from a columnar source such as Parquet.
    A sample of every row comes between the two.
    """
    return frame.sample(1.0, seed=0) if '"type":"udt"' in frame.schema.json() else frame


def _numbered(frame: DataFrame, names: Sequence[str]) -> list[Column]:
    return [column_named(frame, name).alias(f"c{n}") for n, name in enumerate(names)]


def locate(row: int) -> str:
    """Where a row stands, for a message. A DataFrame's rows have no numbers."""
    return ORIGIN


def table_in(batch: pa.RecordBatch, specs: Sequence[ColumnSpec]) -> Table:
    """A batch that has these specs' columns, in order."""
    raw = opened(pa.Table.from_batches([batch]), [spec.name for spec in specs])
    return raw.read(specs)


def opened(rows: pa.Table, names: Sequence[str]) -> RawTable:
    raw = open_table(rows.rename_columns(list(names)), n_jobs=1, called=ORIGIN)
    raw.locate = locate  # type: ignore[method-assign]
    return raw


def vector_column(frame: DataFrame, name: str) -> Column:
    """As a struct of ``size``, ``indices`` and ``values``. Dense vectors have no indices."""
    column = column_named(frame, name)
    kind = frame.select(column).schema[0].dataType
    if isinstance(kind, VectorUDT):
        parts = sql.unwrap_udt(column)
        size, indices, values = parts["size"], parts["indices"], parts["values"]
    elif isinstance(kind, ArrayType) and isinstance(kind.elementType, NumericType):
        size, indices = sql.lit(None).cast("int"), sql.lit(None).cast("array<int>")
        values = column.cast("array<double>")
    else:
        raise InputError(
            f"column {name!r} holds {kind.simpleString()}, not vectors; "
            "build them with VectorAssembler, or give raw columns to linrank.spark.Ranker"
        )
    size = sql.coalesce(size, sql.array_size(values))
    return sql.struct(size.alias("size"), indices.alias("indices"), values.alias("values"))


def rows_in(vectors: pa.StructArray, size: int | None, name: str) -> Rows:
    """The rows of a ``vector_column``, without zeros. Every vector must have ``size``, if given."""
    sizes, indices, lists = vectors.flatten()
    if lists.null_count:
        raise InputError(f"column {name!r} has a null; fill it in, or remove the row")
    if size is not None and len(odd := sizes.filter(pc.not_equal(sizes, size))):
        raise InputError(
            f"column {name!r} has a vector of size {odd[0]}, not {size}; build all of them alike"
        )
    lengths = lists.value_lengths().to_numpy()
    offsets, values = offsets_of(lengths), lists.flatten().to_numpy(zero_copy_only=False)
    features = np.array(indices.flatten(), np.int32)
    if indices.null_count:
        written = features
        features = (np.arange(len(values)) - np.repeat(offsets[:-1], lengths)).astype(np.int32)
        features[np.repeat(indices.is_valid().to_numpy(zero_copy_only=False), lengths)] = written
    lowest, highest = values.min(initial=1), values.max(initial=1)
    if not max(-lowest, highest) <= np.finfo(np.float32).max:
        raise InputError(f"column {name!r} has NaN, or a value too large for float32; correct it")
    if lowest <= 0:
        kept = np.flatnonzero(values)
        offsets, features, values = kept.searchsorted(offsets), features[kept], values[kept]
    return Rows(offsets, features, None if (values == 1).all() else values.astype(np.float32))


def lists_of(matrix: Doubles) -> pa.ListArray:
    """A list for each row of the matrix."""
    offsets = np.arange(len(matrix) + 1, dtype=np.int32) * math.prod(matrix.shape[1:])
    return pa.ListArray.from_arrays(offsets, matrix.ravel())
