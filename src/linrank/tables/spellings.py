"""The ways in which text spells numbers and dates."""

from collections.abc import Iterable

import polars as pl

from linrank.model.records import (
    CLOCKS,
    COMPACT_DATE,
    MISSING_MARKS,
    MONTH_NAME,
    epoch_seconds,
    number_pattern,
)

_GLANCE = 5_000
_ISO = "%Y-%m-%d"
_DATES = (
    *("%d/%m/%Y", "%m/%d/%Y", "%d/%m/%y", "%m/%d/%y", "%d-%m-%Y", "%m-%d-%Y", "%d.%m.%Y"),
    *("%Y/%m/%d", "%Y.%m.%d", "%Y年%m月%d日", "%d %b %Y", "%b %d, %Y", "%d-%b-%Y", "%d-%b-%y"),
)
_LIKE_A_DATE = r"^\w+[-/. 年]\w+[-/., 月] ?\d"
_ZONED = (" %H:%M:%S%.f%#z", " %H:%M%#z", " %H:%M:%S%.f %#z")


def present(series: pl.Series) -> pl.Series:
    """The values that are not missing, without surrounding blanks."""
    if series.dtype != pl.String:
        return series.drop_nulls()
    text = series.str.strip_chars()
    return text.filter(text != "")


def unparsed(series: pl.Series, parsed: pl.Series) -> pl.Series:
    """The rows whose value could not be parsed, and is no mark for a missing one."""
    rows = (parsed.is_null() & series.is_not_null()).arg_true()
    text = series.gather(rows).cast(pl.String).str.strip_chars().str.to_lowercase()
    return rows.filter(~text.is_in(MISSING_MARKS))


def decimal_mark(columns: Iterable[pl.Series]) -> str | None:
    """The decimal mark that these columns show, if they show one. 1,234 and 1.234 do not."""
    marks = set()
    for series in columns:
        if series.dtype == pl.String:
            text = series.head(_GLANCE).str.strip_chars()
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
        text = text.str.strip_chars()
        has_point = text.str.contains(".", literal=True) & ~text.str.contains(number_pattern(mark))
        return plain_numbers(text, mark).set(has_point, None).cast(pl.Float64, strict=False)
    numbers = text.cast(pl.Float64, strict=False)
    if numbers.null_count() > text.null_count():
        rows = (numbers.is_null() & text.is_not_null()).arg_true()
        rest = text.gather(rows).str.strip_chars()
        rest = plain_numbers(rest, mark) if mark else rest
        numbers = numbers.scatter(rows, rest.cast(pl.Float64, strict=False))
    return numbers


def as_seconds(series: pl.Series, time_format: str | None) -> pl.Series:
    """Seconds since 1970; null where a value is missing or is no time. No zone means UTC."""
    if isinstance(series.dtype, pl.Datetime | pl.Date):
        return series.dt.epoch("us") / 1e6
    counts = pl.Series(epoch_seconds(as_numbers(series, ".").to_numpy()), nan_to_null=True)
    if time_format != COMPACT_DATE and counts.null_count() <= series.null_count():
        return counts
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
    text = text.gather_every(1 + len(text) // _GLANCE)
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
    rows = text.str.contains(r"^\d{8}(\.0+)?$" if form == COMPACT_DATE else year).arg_true()
    text = text.gather(rows)
    if form == _ISO:
        text = text.str.strip_suffix(" UTC").str.replace("T", " ", literal=True)
    elif form == COMPACT_DATE:
        text = text.str.head(len("20240131"))
    elif "%b" in form:
        text = text.str.replace(MONTH_NAME, "${1}")
    for clock in [*(each.replace(".%f", "%.f") for each in CLOCKS), *_ZONED]:
        if rows.is_empty():
            break
        times = text.str.to_datetime(form + clock, time_unit="us", strict=False).dt.epoch("us")
        seconds = seconds.scatter(rows, times / 1e6)
        rows, text = rows.filter(times.is_null()), text.filter(times.is_null())
    return seconds
