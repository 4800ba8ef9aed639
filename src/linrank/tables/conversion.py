"""A Polars column into one of linrank's, read as its spec says."""

import numpy as np
import polars as pl

from linrank.errors import InputError
from linrank.kernels.rows import offsets_of
from linrank.model.columns import Categories, Lists, Numbers
from linrank.model.records import MISSING_MARKS, epoch_seconds
from linrank.model.schema import ColumnSpec
from linrank.model.vocabulary import Text

_ISO_FORMATS = (
    "%Y-%m-%d %H:%M:%S%.f",
    "%Y-%m-%d %H:%M:%S%.f%#z",
    "%Y-%m-%d",
    "%Y-%m-%d %H:%M",
    "%Y-%m-%d %H:%M%#z",
)


def convert(series: pl.Series, spec: ColumnSpec, origin: str) -> Categories | Numbers | Lists:
    is_list = isinstance(series.dtype, pl.List | pl.Array)
    if spec.kind == "tags" and is_list:
        lists = series.cast(pl.List(series.dtype.inner))  # type: ignore[attr-defined]
        lengths = lists.list.len().fill_null(0).to_numpy()
        return Lists.of(_text(lists.filter(lengths > 0).explode()), offsets_of(lengths))
    if series.dtype.is_nested():
        raise InputError(
            f"{origin}: column {spec.name!r} holds {series.dtype}, which is no {spec.kind}; "
            "flatten it, or leave it out with --ignore"
        )
    if spec.kind == "tags":
        return Lists.parse(Categories.of(_text(series)))
    if spec.kind in ("category", "shown"):
        return Categories.of(_text(series))
    parsed = as_numbers(series) if spec.kind == "number" else as_seconds(series, spec.time_format)
    if (bad := unparsed(series, parsed)).len():
        raise InputError(
            f"{origin}: data row {bad[0] + 1} has {str(series[bad[0]])[:60]!r} in column "
            f"{spec.name!r}, which is no {spec.kind}; correct it, or train with it in --categorical"
        )
    return Numbers(np.require(parsed.to_numpy(), np.float64, "W"))


def as_numbers(series: pl.Series) -> pl.Series:
    """Null where a value is missing or is no number."""
    if series.dtype.is_numeric() or series.dtype == pl.Boolean:
        return series.cast(pl.Float64)
    return series.cast(pl.String).str.strip_chars().cast(pl.Float64, strict=False)


def as_seconds(series: pl.Series, time_format: str | None) -> pl.Series:
    """Seconds since 1970; null where a value is missing or is no time. No zone means UTC."""
    if isinstance(series.dtype, pl.Datetime | pl.Date):
        return series.dt.epoch("us") / 1e6
    seconds = pl.Series(np.full(len(series), np.nan), nan_to_null=True)
    if time_format is not None:
        seconds = _strptime(series.cast(pl.String).str.strip_chars(), time_format)
    counts = pl.Series(epoch_seconds(as_numbers(series).to_numpy()), nan_to_null=True)
    seconds = seconds.zip_with(seconds.is_not_null(), counts)
    for form in _ISO_FORMATS:
        if seconds.null_count() <= series.null_count():
            break
        text = series.cast(pl.String).str.strip_chars().str.replace("T", " ", literal=True)
        seconds = seconds.zip_with(seconds.is_not_null(), _strptime(text, form))
    return seconds


def unparsed(series: pl.Series, parsed: pl.Series) -> pl.Series:
    """The rows whose value could not be parsed, and is no mark for a missing one."""
    rows = (parsed.is_null() & series.is_not_null()).arg_true()
    text = series.gather(rows).cast(pl.String).str.strip_chars().str.to_lowercase()
    return rows.filter(~text.is_in(MISSING_MARKS))


def _strptime(text: pl.Series, form: str) -> pl.Series:
    return text.str.to_datetime(form, time_unit="us", strict=False).dt.epoch("us") / 1e6


def _text(series: pl.Series) -> Text:
    if series.dtype.is_float():
        series = series.fill_nan(None)
    strings = series.cast(pl.String).fill_null("")
    return Text.packed(strings.str.join("").cast(pl.Binary)[0], strings.str.len_bytes().to_numpy())
