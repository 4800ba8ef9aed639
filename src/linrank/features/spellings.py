"""The ways in which files, frames and requests spell numbers, dates and ids."""

from __future__ import annotations

import re
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from datetime import datetime
from decimal import Decimal
from typing import Any

import numpy as np

from linrank.features.columns import ColumnSpec
from linrank.features.vocabulary import Text
from linrank.kernels.rows import Doubles
from linrank.runtime import pl

_FEW_INTEGERS = 16  # Python spells so many sooner than a kernel starts.

# What people write, in lower case, where a number or a time is missing.
MISSING_MARKS = frozenset(
    {"", "?", "-", "na", "n/a", "#n/a", "<na>", "nan", "nat", "null", "none", "\\n"}
)
_BLANK = rf"(?i)^\s*(?:{'|'.join(map(re.escape, sorted(MISSING_MARKS)))})\s*$"
# The same for an id, less those that may be names, such as Nan.
MISSING_IDS = frozenset(
    {"?", "-", "NA", "N/A", "n/a", "#N/A", "<NA>", "NaN", "nan", "NULL", "null", "None", "\\N"}
)
# Times written in digits alone, in order of preference.
COMPACT_TIMES = (
    *("%Y%m%d", "%Y%m%d%H", "%Y%m%d%H%M", "%Y%m%d%H%M%S"),
    *("%y%m%d", "%y%m%d%H", "%y%m%d%H%M", "%y%m%d%H%M%S"),
)
SEQUENCES = (list, tuple, set, frozenset, np.ndarray)
GLANCE = 5_000
_ISO = "%Y-%m-%d"
_DATES = (
    *("%d/%m/%Y", "%m/%d/%Y", "%d/%m/%y", "%m/%d/%y", "%d-%m-%Y", "%m-%d-%Y", "%d.%m.%Y"),
    *("%Y/%m/%d", "%Y.%m.%d", "%Y年%m月%d日", "%d %b %Y", "%b %d, %Y", "%d-%b-%Y", "%d-%b-%y"),
    "%m %d, %Y",
)
_LIKE_A_DATE = r"^\w+[-/. 年]\w+[-/., 月] ?\d"
_CLOCKS = (
    *(" %H:%M:%S%.f", "", " %H:%M", " %H:%M:%S", " %I:%M %p", " %I:%M:%S %p"),
    *(" %H:%M:%S%.f%#z", " %H:%M%#z", " %H:%M:%S%.f %#z", " %H:%M:%S%#z", " %H:%M:%S %#z"),
)
_CURRENCY = "(?:[A-Z]{0,2}[$]|[€£¥￥₹₩₽₺₫₪฿元円]|USD|EUR|GBP|CNY|RMB|JPY|INR|CHF)"
_ADORNED = rf"[\s,]|{_CURRENCY}"  # What a number may have, that Polars does not read.
_AMOUNT = "[0-9.,][0-9., \u00a0\u202f]*?"
_PRICE = rf"^([-+]?)(?:{_CURRENCY}\s?(-?{_AMOUNT})|({_AMOUNT})\s?{_CURRENCY})$"
_MONTH_NAME = r"([A-Za-z]{3})[A-Za-z]+"  # Its first three letters are what %b reads.


def as_text(value: Any) -> str:
    """A category as a file would spell it."""
    if isinstance(value, (*SEQUENCES, Mapping)):
        raise TypeError(f"found a {type(value).__name__}")
    if _is_missing(value):
        return ""
    if isinstance(value, bool | np.bool_):
        return "true" if value else "false"
    if isinstance(value, float | np.floating) and float(value).is_integer():
        if abs(float(value)) >= (2**24 if isinstance(value, np.float32) else 2**53):
            raise ValueError(f"the float {value} is too large to be an exact id")
        return str(int(value))
    if isinstance(value, Decimal):
        return format(value, "f")
    return value.decode(errors="backslashreplace") if isinstance(value, bytes) else str(value)


def text_of(values: Sequence[Any]) -> Text:
    kinds = set(map(type, values))
    if kinds <= {str}:
        return Text.of(values)
    if kinds == {int} and len(values) > _FEW_INTEGERS:
        with suppress(OverflowError):
            return Text.of_integers(np.array(values, np.int64))
    return Text.of(list(map(str if kinds <= {str, int} else as_text, values)))


def epoch_seconds(counts: Doubles) -> Doubles:
    """Seconds, from counts since 1970 of seconds, or of milli-, micro- or nanoseconds."""
    # 1e11 seconds is the year 5138, and 1e11 milliseconds is 1973.
    thousands = np.searchsorted([1e11, 1e14, 1e17], np.abs(counts), side="right")
    return np.asarray(counts / 1000.0**thousands)


def _is_missing(value: Any) -> bool:
    return value is None or type(value).__name__ == "NAType" or bool(value != value)


def is_blank(value: Any) -> bool:
    return value.strip().lower() in MISSING_MARKS if isinstance(value, str) else _is_missing(value)


class BadCell(Exception):
    """A value that cannot be read. Whoever catches this knows where the row stands."""

    def __init__(self, series: pl.Series, row: int, fault: str) -> None:
        value = series[row : row + 1].to_list()[0]
        super().__init__(f"column {series.name!r} has {str(value)[:60]!r}, {fault}")
        self.row, self.column = row, series.name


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


def number_pattern(mark: str) -> str:
    """Matches a number with this decimal mark, and any marks between its thousands."""
    group = "[, \u00a0\u202f]" if mark == "." else "[. \u00a0\u202f]"
    whole = rf"(?:[1-9][0-9]{{0,2}}(?:{group}[0-9]{{3}})+|[0-9]+)"
    return rf"^[-+]?{whole}(?:[{mark}][0-9]+)?(?:[eE][-+]?[0-9]+)?$"


def present(series: pl.Series) -> pl.Series:
    """The values that are not missing, without surrounding blanks."""
    if series.dtype != pl.String:
        return series.drop_nulls()
    text = series.str.strip_chars()
    return text.filter(text != "")


def unparsed(series: pl.Series, parsed: pl.Series) -> pl.Series:
    """The rows whose value could not be parsed, and is no mark for a missing one."""
    if parsed.null_count() == series.null_count():
        return pl.Series(dtype=pl.UInt32)
    rows = (parsed.is_null() & series.is_not_null()).arg_true()
    return rows.filter(~are_blank(series.gather(rows)))


def are_blank(series: pl.Series) -> pl.Series:
    """``is_blank`` for a column with no nulls."""
    return series.cast(pl.String).str.contains(_BLANK)


def decimal_mark(columns: Iterable[pl.Series]) -> str | None:
    """The decimal mark that these columns show, if they show one. 1,234 and 1.234 do not."""
    marks = set()
    for series in columns:
        if series.dtype == pl.String:
            text = series.head(GLANCE).str.strip_chars()
            text = text.filter(text.str.contains(r"\d[.,]\d"))
            if not text.is_empty():
                fitting = [mark for mark in ".," if as_numbers(text, mark).is_not_null().all()]
                marks |= set(fitting) if len(fitting) == 1 else set()
    return marks.pop() if len(marks) == 1 else None


def plain_numbers(text: pl.Series, mark: str) -> pl.Series:
    """With numbers such as 1.234,5 written as 1234.5, and other text as it was."""
    text = text.str.strip_chars()
    plain = text.str.replace_all(rf"[^-+\deE{mark}]", "").str.replace(",", ".", literal=True)
    return plain.zip_with(text.str.contains(number_pattern(mark)).fill_null(False), text)


def as_numbers(series: pl.Series, mark: str | None) -> pl.Series:
    """Null where a value is missing or is no number. With no mark, only 1234.5 is a number."""
    if series.dtype.is_numeric() or series.dtype == pl.Boolean:
        return series.cast(pl.Float64)
    if series.dtype == pl.Duration:
        return series.dt.total_microseconds() / 1e6
    text = series.cast(pl.String)
    if mark == ",":
        text = _without_currencies(text.str.strip_chars())
        has_point = text.str.contains(".", literal=True) & ~text.str.contains(number_pattern(mark))
        return plain_numbers(text, mark).set(has_point, None).cast(pl.Float64, strict=False)
    numbers = text.cast(pl.Float64, strict=False)
    if numbers.null_count() > text.null_count():
        rows = (numbers.is_null() & text.is_not_null()).arg_true()
        if (rest := text.gather(rows)).str.contains(_ADORNED).any():
            rest = _without_currencies(rest.str.strip_chars())
            rest = plain_numbers(rest, mark) if mark else rest
            numbers = numbers.scatter(rows, rest.cast(pl.Float64, strict=False))
    return numbers


def _without_currencies(text: pl.Series) -> pl.Series:
    rows = text.str.contains(_CURRENCY).arg_true()
    if rows.is_empty():
        return text
    return text.scatter(rows, text.gather(rows).str.replace(_PRICE, "${1}${2}${3}"))


def without_currency(text: str) -> str:
    """$3.99 and 3,99 € as their amounts."""
    price = None if text.replace(".", "").isdigit() else re.match(_PRICE, text.strip())
    return "".join(price.groups("")) if price else text


def compact_digits(form: str) -> int:
    return len(form) + 2 * ("%Y" in form)


def compact_seconds(numbers: Doubles, form: str) -> Doubles:
    """Seconds since 1970 for times such as 14102100, in one of COMPACT_TIMES; NaN for others."""
    digits = compact_digits(form)
    fits = (numbers >= 10.0 ** (digits - 1)) & (numbers < 10.0**digits) & (numbers % 1 == 0)
    # With zeros for whatever the form lacks, all end in month, day, hour, minute and second.
    full = np.where(fits, numbers, 0).astype(np.int64) * 10 ** (12 - len(form))
    month, day, hour, minute, second = (full // 100**place % 100 for place in range(4, -1, -1))
    year = full // 100**5
    if "%y" in form:
        year += np.where(year < 69, 2000, 1900)  # As strptime has it.
    months = ((year - 1970) * 12 + month - 1).astype("datetime64[M]")
    days = months.astype("datetime64[D]") + (day - 1)
    fits &= (year >= 1900) & (year < 2200) & (month >= 1) & (month <= 12)
    fits &= (days.astype("datetime64[M]") == months) & (hour < 24) & (minute < 60) & (second < 60)
    return np.where(
        fits, days.astype(np.int64) * 86400 + hour * 3600 + minute * 60 + second, np.nan
    )


def counted_seconds(numbers: Doubles, form: str | None) -> Doubles:
    """Seconds since 1970 for numbers. One with a compact form's digits must be in that form."""
    if form not in COMPACT_TIMES:
        return epoch_seconds(numbers)
    digits = compact_digits(form)
    is_compact = (numbers >= 10.0 ** (digits - 1)) & (numbers < 10.0**digits)
    if form == "%Y%m%d%H":  # Seconds have ten digits too, and reach 1900… only in 2030.
        is_compact &= numbers >= 1.9e9
    with np.errstate(invalid="ignore"):
        return np.where(is_compact, compact_seconds(numbers, form), epoch_seconds(numbers))


def as_seconds(series: pl.Series, time_format: str | None) -> pl.Series:
    """Seconds since 1970; null where a value is missing or is no time. No zone means UTC."""
    if isinstance(series.dtype, pl.Datetime | pl.Date):
        return series.dt.epoch("us") / 1e6
    numbers = as_numbers(series, ".").to_numpy()
    counts = pl.Series(counted_seconds(numbers, time_format), nan_to_null=True)
    if counts.null_count() <= series.null_count():
        return counts
    time_format = None if time_format in COMPACT_TIMES else time_format
    text = series.cast(pl.String).str.strip_chars()
    seconds = _dates(text, time_format or _ISO)
    if time_format is not None and seconds.null_count() > text.null_count():
        seconds = seconds.fill_null(_dates(text, _ISO))
    return seconds.fill_null(counts)


def are_day_numbers(numbers: pl.Series) -> bool:
    """Whether these could be days since 1900, as a spreadsheet shows dates with no format."""
    return numbers.count() > 0 and bool(numbers.is_between(20_000, 80_000).all())


def date_formats(text: pl.Series, among: Iterable[str | None] | None = None) -> list[str | None]:
    """The formats that read the most of these values. None is ISO 8601."""
    text = text.filter(text.str.contains(_LIKE_A_DATE)).unique(maintain_order=True)
    if text.is_empty():
        return []
    text = text.gather_every(1 + len(text) // GLANCE)
    counts: dict[str | None, int] = {}
    for form in [None, *_DATES] if among is None else among:
        seconds = _dates(text, form or _ISO)
        if count := seconds.count():
            if form is None and count == len(text):
                return [None]
            counts[form] = count
    return [form for form, count in counts.items() if count == max(counts.values())]


def _dates(text: pl.Series, form: str) -> pl.Series:
    """Seconds since 1970, for dates in this form that have any time of day, or none."""
    seconds = pl.repeat(None, len(text), dtype=pl.Float64, eager=True)
    # Polars would take 24 for the year 24.
    year = r"\d{4}" if "%Y" in form else r"^\d\d?\W\w+\W\d\d\b"
    rows = text.str.contains(year).arg_true()
    text = text.gather(rows)
    if form == _ISO:
        text = text.str.strip_suffix(" UTC").str.replace("T", " ", literal=True)
    elif "%b" in form:
        text = text.str.replace(_MONTH_NAME, "${1}")
    for clock in _CLOCKS:
        if rows.is_empty():
            break
        times = text.str.to_datetime(form + clock, time_unit="us", strict=False).dt.epoch("us")
        seconds = seconds.scatter(rows, times / 1e6)
        rows, text = rows.filter(times.is_null()), text.filter(times.is_null())
    return seconds


def mark_in_file(sample: pl.Series, spec: ColumnSpec, file_mark: str | None) -> str | None:
    """The decimal mark of this file's column: by its own values, its others', or training's."""
    return decimal_mark([sample]) or file_mark or ("," if spec.decimal == "," else None)


def plain_number(text: str, mark: str | None) -> str:
    """``plain_numbers`` for one value, which Polars would take many times as long over."""
    if not (mark and "," in text and re.match(number_pattern(mark), text.strip())):
        return text
    return re.sub(rf"[^-+\deE{mark}]", "", text).replace(",", ".")


def parse_date(text: str, form: str | None) -> datetime:
    """This defines which dates are read. ``as_seconds`` is a quick way through the usual ones."""
    for clock in _CLOCKS if form not in (None, *COMPACT_TIMES) else ():
        with suppress(ValueError):
            pattern = f"{form}{clock}".replace("%.f", ".%f").replace("%#z", "%z")
            return datetime.strptime(re.sub(_MONTH_NAME, r"\1", text), pattern)
    return datetime.fromisoformat(text.removesuffix(" UTC"))


def from_arrow(array: Any) -> pl.Series:
    """Lists go through a table: Polars 1.35 crashes on lists of text that came in as a Series."""
    import pyarrow as pa

    is_nested = pa.types.is_nested(array.type)
    return pl.DataFrame(pa.table({"lists": array}))["lists"] if is_nested else pl.Series(array)


def is_opaque(series: pl.Series) -> bool:
    """Whether it holds Python objects, or an extension type, which early Polars lacks."""
    return isinstance(series.dtype, (pl.Object, getattr(pl, "BaseExtension", pl.Object)))


def refuse_nested(series: pl.Series, spec: ColumnSpec) -> None:
    if series.dtype.is_nested() or is_opaque(series):
        fault = f"which is no {spec.kind}; flatten the column, or leave it out with --ignore"
        raise BadCell(series, series.is_not_null().arg_max() or 0, fault)
