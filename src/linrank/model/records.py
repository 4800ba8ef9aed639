"""Python values, as a request holds them, into columns. This path needs no table library."""

import math
import re
from collections.abc import Mapping, Sequence
from datetime import UTC, date, datetime, timedelta
from decimal import Decimal
from typing import Any

import numpy as np

from linrank.errors import InputError
from linrank.kernels.rows import Doubles, offsets_of
from linrank.model.columns import Categories, Lists, Numbers, Table
from linrank.model.schema import ColumnSpec
from linrank.model.vocabulary import Text
from linrank.threads import require_polars

Record = Mapping[str, Any]

# What people write, in lower case, where a number or a time is missing.
MISSING_MARKS = frozenset(
    {"", "?", "-", "na", "n/a", "#n/a", "<na>", "nan", "nat", "null", "none", "\\n"}
)
COMPACT_DATE = "%Y%m%d"
# Python's own parsers read these as a table's would.
_PLAIN_NUMBER = re.compile(r"[-+]?[0-9]+(\.[0-9]+)?([eE][-+]?[0-9]+)?")
_PLAIN_TIME = re.compile(r"\d{4}-\d\d-\d\d([T ]\d\d:\d\d(:\d\d(\.\d+)?)?(Z|[-+]\d\d:\d\d)?)?")
MAX_TAGS = 10_000
SEQUENCES = (list, tuple, set, frozenset, np.ndarray)


def column_of(values: Sequence[Any], spec: ColumnSpec) -> Categories | Numbers | Lists:
    """Read Python values as a column of the spec's kind."""
    try:
        if spec.kind in ("number", "time"):
            return _numbers(values, spec)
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
    if isinstance(value, Decimal):
        return format(value, "f")
    return value.decode(errors="backslashreplace") if isinstance(value, bytes) else str(value)


def epoch_seconds(counts: Doubles) -> Doubles:
    """Seconds, from counts since 1970 of seconds, or of milli-, micro- or nanoseconds."""
    # 1e11 seconds is the year 5138, and 1e11 milliseconds is 1973.
    thousands = np.searchsorted([1e11, 1e14, 1e17], np.abs(counts), side="right")
    return np.asarray(counts / 1000.0**thousands)


def _is_missing(value: Any) -> bool:
    return value is None or type(value).__name__ == "NAType" or bool(value != value)


def _is_blank(value: Any) -> bool:
    return value.strip().lower() in MISSING_MARKS if isinstance(value, str) else _is_missing(value)


def _numbers(values: Sequence[Any], spec: ColumnSpec) -> Numbers:
    """Text in any but the standard spellings is read as a data frame's would be."""
    read = _number if spec.kind == "number" else _time
    numbers = [math.nan if _is_blank(value) else read(value, spec) for value in values]
    if spelled := [row for row, number in enumerate(numbers) if number is None]:
        require_polars()
        from linrank.model.spellings import read_spelled

        for row, number in zip(
            spelled, read_spelled([as_text(values[row]) for row in spelled], spec), strict=True
        ):
            numbers[row] = number
    return Numbers(np.array(numbers, np.float64))


def _number(value: Any, spec: ColumnSpec) -> float | None:
    if isinstance(value, timedelta | np.timedelta64):
        return float(value / np.timedelta64(1, "s"))
    return None if isinstance(value, str) and not _PLAIN_NUMBER.fullmatch(value) else float(value)


def _time(value: Any, spec: ColumnSpec) -> float | None:
    if isinstance(value, np.datetime64):
        value = value.astype("datetime64[us]").item()
    elif isinstance(value, str) and _PLAIN_TIME.fullmatch(value):
        value = datetime.fromisoformat(value)
    if not isinstance(value, date):
        count = None if spec.time_format == COMPACT_DATE else _number(value, spec)
        return None if count is None else float(epoch_seconds(np.array(count)))
    moment = value if isinstance(value, datetime) else datetime(value.year, value.month, value.day)
    return (moment if moment.tzinfo else moment.replace(tzinfo=UTC)).timestamp()


def tags_of(value: Any) -> Sequence[Any]:
    if isinstance(value, SEQUENCES):
        return list(value)
    return Lists.parse(Categories.of(text_of([value]))).cell(0)
