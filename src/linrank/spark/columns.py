"""Choosing and adding a DataFrame's columns, whatever their names."""

from collections.abc import Sequence

from pyspark.sql import Column, DataFrame
from pyspark.sql import functions as sql

from linrank.errors import InputError
from linrank.tables.sources import listed
from linrank.tables.specs import matching


def column_named(frame: DataFrame, name: str) -> Column:
    """The column of this name, in any letter case, whatever dots or backticks it holds."""
    return frame["`" + matching(name, frame.columns)[0].replace("`", "``") + "`"]


def selected(frame: DataFrame, names: Sequence[str]) -> DataFrame:
    """These columns, renamed by position: Spark's Python functions stumble on dots in names."""
    return frame.select(*_numbered(frame, names))


def struct_of(frame: DataFrame, names: Sequence[str]) -> Column:
    """The same as one column. Arrow cannot count the rows of an empty struct, so it never is."""
    return sql.struct(*_numbered(frame, names) or [sql.lit(0)])


def with_columns(frame: DataFrame, columns: dict[str, Column]) -> DataFrame:
    """Add columns, but never in place of the user's own. One named "" is left out."""
    present = {name.casefold() for name in frame.columns}
    if taken := [name for name in columns if name.casefold() in present]:
        raise InputError(f"the DataFrame already has {listed(taken)}; drop or rename it first")
    return row_wise(frame).withColumns({name: each for name, each in columns.items() if name})


def row_wise(frame: DataFrame) -> DataFrame:
    """The same rows, safe to give to an Arrow function.

    Spark 4.3 fails to carry vectors past one straight from a columnar source such as Parquet.
    A sample of every row comes between the two.
    """
    return frame.sample(1.0, seed=0) if '"type":"udt"' in frame.schema.json() else frame


def _numbered(frame: DataFrame, names: Sequence[str]) -> list[Column]:
    return [column_named(frame, name).alias(f"c{n}") for n, name in enumerate(names)]
