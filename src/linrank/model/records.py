"""Python values, as a request holds them, into columns. This path needs no table library."""

import math
import re
from collections.abc import Mapping, Sequence
from contextlib import suppress
from datetime import UTC, date, datetime, timedelta
from typing import Any

import numpy as np

from linrank.errors import InputError
from linrank.kernels.rows import Doubles, offsets_of
from linrank.model.columns import Categories, Lists, Numbers, Table
from linrank.model.schema import ColumnSpec
from linrank.model.vocabulary import Text

Record = Mapping[str, Any]

# What people write, in lower case, where a number or a time is missing.
MISSING_MARKS = frozenset(
    {"", "?", "-", "na", "n/a", "#n/a", "<na>", "nan", "nat", "null", "none", "\\n"}
)
# What may follow a date.
CLOCKS = " %H:%M:%S.%f", "", " %H:%M", " %H:%M:%S", " %I:%M %p", " %I:%M:%S %p"
COMPACT_DATE = "%Y%m%d"
MONTH_NAME = r"([A-Za-z]{3})[A-Za-z]+"  # Its first three letters are what %b reads.
MAX_TAGS = 10_000
SEQUENCES = (list, tuple, set, frozenset, np.ndarray)


def column_of(values: Sequence[Any], spec: ColumnSpec) -> Categories | Numbers | Lists:
    """Read Python values as a column of the spec's kind."""
    try:
        if spec.kind == "number":
            return Numbers(np.array([_number(value, spec) for value in values], np.float64))
        if spec.kind == "time":
            return Numbers(np.array([_time(value, spec) for value in values], np.float64))
        if spec.kind == "tags":
            lists = [tags_of(value) for value in values]
            if max(map(len, lists), default=0) > MAX_TAGS:
                raise ValueError(f"found one over the limit of {MAX_TAGS:,} tags")
            items = text_of([item for tags in lists for item in tags])
            return Lists.of(items, offsets_of(np.array([len(tags) for tags in lists], np.int64)))
        return Categories.of(text_of(values))
    except (TypeError, ValueError, OverflowError) as error:
        wanted = {"number": "a number", "time": "a time", "tags": "a list of tags"}
        raise InputError(
            f"column {spec.name!r} takes {wanted.get(spec.kind, 'text or a number')} "
            f"({str(error)[:100]}); correct the value, or leave it empty"
        ) from error


def table_of(records: Sequence[Record], specs: Sequence[ColumnSpec]) -> Table:
    """The specs' columns. A key that a record lacks is a missing value."""
    columns = {
        spec.name: column_of([record.get(spec.name) for record in records], spec) for spec in specs
    }
    return Table(len(records), columns)


def text_of(values: Sequence[Any]) -> Text:
    kinds = set(map(type, values))
    if kinds <= {str}:
        return Text.of(values)
    return Text.of(list(map(str if kinds <= {str, int} else as_text, values)))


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
    return value.decode(errors="backslashreplace") if isinstance(value, bytes) else str(value)


def number_pattern(mark: str) -> str:
    """Matches a number with this decimal mark, and any marks between its thousands."""
    group = "[, \u00a0\u202f]" if mark == "." else "[. \u00a0\u202f]"
    whole = rf"(?:[1-9][0-9]{{0,2}}(?:{group}[0-9]{{3}})+|[0-9]+)"
    return rf"^[-+]?{whole}(?:[{mark}][0-9]+)?(?:[eE][-+]?[0-9]+)?$"


def epoch_seconds(counts: Doubles) -> Doubles:
    """Seconds, from counts since 1970 of seconds, or of milli-, micro- or nanoseconds."""
    # 1e11 seconds is the year 5138, and 1e11 milliseconds is 1973.
    thousands = np.searchsorted([1e11, 1e14, 1e17], np.abs(counts), side="right")
    return np.asarray(counts / 1000.0**thousands)


def _is_missing(value: Any) -> bool:
    return value is None or type(value).__name__ == "NAType" or bool(value != value)


def _is_blank(value: Any) -> bool:
    return value.strip().lower() in MISSING_MARKS if isinstance(value, str) else _is_missing(value)


def _number(value: Any, spec: ColumnSpec) -> float:
    if _is_blank(value):
        return math.nan
    if isinstance(value, timedelta | np.timedelta64):
        return float(value / np.timedelta64(1, "s"))
    mark = spec.decimal or "."
    if isinstance(value, str) and "," in value and re.match(number_pattern(mark), value.strip()):
        value = re.sub(rf"[^-+\deE{mark}]", "", value).replace(",", ".")
    return float(value)


def _time(value: Any, spec: ColumnSpec) -> float:
    if _is_blank(value):
        return math.nan
    if isinstance(value, np.datetime64):
        value = value.astype("datetime64[us]").item()
    elif isinstance(value, str):
        value = _parse_time(value.strip(), spec.time_format)
    elif spec.time_format == COMPACT_DATE and not isinstance(value, date):
        value = _parse_time(as_text(value), COMPACT_DATE)
    if not isinstance(value, date):
        return float(epoch_seconds(np.array(float(value))))
    moment = value if isinstance(value, datetime) else datetime(value.year, value.month, value.day)
    return (moment if moment.tzinfo else moment.replace(tzinfo=UTC)).timestamp()


def _parse_time(text: str, time_format: str | None) -> datetime | float:
    with suppress(ValueError):
        number = float(text)
        if time_format != COMPACT_DATE or len(text) != len("20240131"):
            return number
    if time_format is not None:
        for clock in CLOCKS:
            with suppress(ValueError):
                return datetime.strptime(re.sub(MONTH_NAME, r"\1", text), time_format + clock)
    # A request may use the standard forms whatever the log used.
    return datetime.fromisoformat(text.removesuffix(" UTC"))


def tags_of(value: Any) -> Sequence[Any]:
    if isinstance(value, SEQUENCES):
        return list(value)
    return Lists.parse(Categories.of(text_of([value]))).cell(0)
