"""Columns of MLlib vectors, or of arrays of numbers, as the kernels' rows."""

import math

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from pyspark.ml.linalg import VectorUDT
from pyspark.sql import Column, DataFrame
from pyspark.sql import functions as sql
from pyspark.sql.types import ArrayType, NumericType

from linrank.errors import InputError
from linrank.kernels.rows import Doubles, Rows, offsets_of
from linrank.spark.columns import column_named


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
