"""A Polars column into one of linrank's, read as its spec says."""

import numpy as np
import polars as pl

from linrank.kernels.rows import Positions, offsets_of
from linrank.model.columns import Categories, Lists, Numbers
from linrank.model.records import MAX_TAGS, as_text
from linrank.model.schema import ColumnSpec
from linrank.model.spellings import (
    are_day_numbers,
    as_numbers,
    as_seconds,
    plain_numbers,
    unparsed,
)
from linrank.model.vocabulary import KeyIndex, Text

_GLANCE = 5_000
_ROUNDED_ID = r"^-?\d(\.\d+)?[eE]\+(1[1-9]|[2-9]\d)$"  # As spreadsheets and pandas leave long ids.


class BadCell(Exception):
    """A value that cannot be read. Whoever catches this knows where the row stands."""

    def __init__(self, series: pl.Series, row: int, fault: str) -> None:
        value = series[row : row + 1].to_list()[0]
        super().__init__(f"column {series.name!r} has {str(value)[:60]!r}, {fault}")
        self.row = row


def convert(series: pl.Series, spec: ColumnSpec) -> Categories | Numbers | Lists:
    if spec.kind == "tags":
        return _lists(series, spec)
    if spec.kind in ("category", "shown"):
        return _categories(series, spec)
    _refuse_nested(series, spec)
    if spec.kind == "number":
        parsed = as_numbers(series, spec.decimal)
        fault = "which is no number; write it as 1234.5, or train with the column in --categorical"
    else:
        parsed = as_seconds(series, spec.time_format)
        fault = "which is no time that can be read; write it as 2024-01-31 09:30:00"
        if spec.decimal is None and are_day_numbers(parsed):
            first = parsed.is_not_null().arg_true()[0]
            raise BadCell(series, first, f"a spreadsheet's day number, {fault}")
    for row in unparsed(series, parsed).head(1):
        raise BadCell(series, row, fault)
    return Numbers(np.require(parsed.to_numpy(), np.float64, "W"))


def _lists(series: pl.Series, spec: ColumnSpec) -> Lists:
    if not isinstance(series.dtype, pl.List | pl.Array):
        lists = Lists.parse(_categories(series, spec))
    else:
        series = series.cast(pl.List(series.dtype.inner))
        lengths = series.list.len().fill_null(0).to_numpy()
        offsets = offsets_of(lengths)
        try:
            items = _categories(series.filter(lengths > 0).explode(), spec)
        except BadCell as error:
            error.row = int(offsets.searchsorted(error.row, side="right")) - 1
            raise
        lists = Lists.of(items.values.text.take(items.codes), offsets)
    for row in np.flatnonzero(np.diff(lists.offsets) > MAX_TAGS)[:1]:
        raise BadCell(series, int(row), f"over the limit of {MAX_TAGS:,} tags; keep the latest")
    return lists


def _categories(series: pl.Series, spec: ColumnSpec) -> Categories:
    """Find the distinct values first: only they need to be spelled and normalised."""
    _refuse_nested(series, spec)
    codes, firsts = KeyIndex().add(_keys(series))
    distinct = series.gather(firsts)
    if distinct.dtype.is_float():
        distinct = distinct.fill_nan(None)
    if spec.kind != "shown":
        for code in _are_rounded(distinct).arg_true().head(1):
            fault = "a float too large to be an exact id; store the column as integers or as text"
            raise BadCell(series, int(firsts[code]), fault)
    if distinct.dtype == pl.String and spec.kind == "category" and spec.decimal is not None:
        distinct = plain_numbers(distinct, spec.decimal)
    normal = Categories.of(_text(spelled(distinct)))
    unmerged = len(normal.values) == len(normal.codes)
    return Categories(normal.values, codes if unmerged else normal.codes.take(codes))


def _keys(series: pl.Series) -> Positions:
    """A 64-bit hash of each value. It is never stored, so it may vary with Polars' version."""
    return series.hash().to_numpy(writable=True).view(np.int64)


def spelled(series: pl.Series) -> pl.Series:
    """Values as ``as_text`` spells them, by Polars where it does the same."""
    if (
        series.dtype.is_temporal()
        or series.dtype == pl.Binary
        or (series.dtype.is_float() and series.abs().is_between(0, 1e-4, closed="none").any())
    ):
        values = series.to_numpy() if series.dtype.is_float() else series.to_list()
        return pl.Series([as_text(value) for value in values], dtype=pl.String)
    text = series.cast(pl.String)
    return text.replace("-0.0", "0") if series.dtype.is_float() else text


def _text(strings: pl.Series) -> Text:
    strings = strings.fill_null("")
    return Text.packed(strings.str.join("").cast(pl.Binary)[0], strings.str.len_bytes().to_numpy())


def _are_rounded(values: pl.Series) -> pl.Series:
    if values.dtype == pl.String:
        return values.str.contains(_ROUNDED_ID)
    if values.dtype.is_float():
        return values.abs() >= (2.0**53 if values.dtype == pl.Float64 else 2.0**24)
    return pl.Series(dtype=pl.Boolean)


def _refuse_nested(series: pl.Series, spec: ColumnSpec) -> None:
    if series.dtype.is_nested() or isinstance(series.dtype, pl.Object | pl.BaseExtension):
        fault = f"which is no {spec.kind}; flatten the column, or leave it out with --ignore"
        raise BadCell(series, series.is_not_null().arg_max() or 0, fault)
