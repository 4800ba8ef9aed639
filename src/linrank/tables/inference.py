"""Deciding what kind of thing a column holds, from its name and a sample of its values."""

import re
from collections.abc import Iterable

import numpy as np
import polars as pl

from linrank.errors import InputError
from linrank.kernels.rows import Doubles
from linrank.model.records import COMPACT_DATE
from linrank.model.schema import ColumnSpec, Kind
from linrank.model.spellings import (
    are_day_numbers,
    as_numbers,
    as_seconds,
    date_formats,
    decimal_mark,
    present,
    unparsed,
)
from linrank.progress import log

# Matched against a name's words, in lower case and joined by spaces.
_ID_NAME = re.compile(
    r"\b(ids?|uid|uuid|guid|sku|code|zip|zipcode|postcode|hash|category|type)$|^onehot |编号$"
    r"|^(user|item|movie|product|session|customer|ad)(id)?$"
)
_TIME_WORDS = {"time", "timestamp", "ts", "date", "datetime", "at", "epoch", "day", "dt"}
_LONG_INTEGER = 1e9
_STRAYS = 0.05  # With at most this share of other text, a column of numbers or dates has faults.
_FEW_NUMBERS, _FEW_WORDS = 20, 3  # More numbers than this, beside so few words, are a quantity.
_GLANCE = 500
_WITH_UNIT = r"^[$€£¥] ?\d[\d.,]*$|^-?\d[\d.,]*( ?[%$€£¥元]| \p{L}{1,4})$"


def infer_spec(
    sample: pl.Series, kind: Kind | None, file_mark: str | None, whole: Iterable[pl.Series]
) -> ColumnSpec:
    """``sample`` has no missing values. ``whole`` is read only if its dates are ambiguous."""
    mark = decimal_mark([sample]) or file_mark or "."
    numbers = _numbers(sample)
    if isinstance(sample.dtype, pl.Categorical | pl.Enum):  # Never numbers, but maybe tags.
        sample = present(sample.cast(pl.String))
    if kind is not None:
        reason = "as asked"
    elif numbers is None:
        kind, reason = _other_kind(sample)
    else:
        kind, reason = _numeric_kind(sample, numbers)
    if numbers is not None:
        is_compact = kind == "time" and _are_compact_dates(numbers)
        return ColumnSpec(sample.name, kind, reason, COMPACT_DATE if is_compact else None, mark)
    if kind == "time" and sample.dtype == pl.String:
        return ColumnSpec(sample.name, kind, reason, _date_format(sample, whole))
    return ColumnSpec(sample.name, kind, reason)


def holds_values(sample: pl.Series) -> bool:
    numbers = _numbers(sample.to_physical() if sample.dtype == pl.Duration else sample)
    return numbers is not None and len(np.unique(numbers)) > 2


def _numbers(sample: pl.Series) -> Doubles | None:
    """The finite values, if this is a column of numbers, in whatever spelling."""
    if not sample.dtype.is_numeric() and sample.dtype != pl.String:
        return None
    for values in sample.head(_GLANCE), sample:
        numbers, strays = _numbers_and_words(values)
        if len(strays) > max(1, _STRAYS * len(values)):
            return None
    finite = numbers.filter(numbers.is_finite())
    # A few numbers beside a word, as in 1, 2, 3, many, are labels.
    if finite.is_empty() or (len(strays) and finite.n_unique() < 10 * strays.n_unique()):
        return None
    return finite.to_numpy()


def _numbers_and_words(values: pl.Series) -> tuple[pl.Series, pl.Series]:
    numbers = as_numbers(values, ".")
    if numbers.has_nulls():
        numbers = numbers.fill_null(as_numbers(values, ","))
    return numbers, values.gather(unparsed(values, numbers))


def _other_kind(sample: pl.Series) -> tuple[Kind, str]:
    if isinstance(sample.dtype, pl.List | pl.Array):
        return "tags", "lists"
    if isinstance(sample.dtype, pl.Datetime | pl.Date):
        return "time", "dates"
    if sample.dtype == pl.Duration:
        return "number", "seconds"
    if sample.dtype.is_float():
        return "number", "no values"
    if sample.is_empty():
        return "category", "no values"
    if sample.dtype != pl.String:
        return "category", "labels"
    glance = sample.head(_GLANCE)
    for form in date_formats(glance)[:1]:
        # Any order of day and month will do here: the first rows may not tell.
        if len(unparsed(glance, as_seconds(glance, form))) <= _STRAYS * len(glance):
            return "time", "dates"
    if sample.str.contains(r"(?s)^\[.*\]$").sum() > 0.9 * len(sample):
        return "tags", "lists in brackets"
    if sample.str.contains(r"\S\|\S").sum() > 0.02 * len(sample):
        return "tags", "lists split by |"
    numbers, words = _numbers_and_words(glance)
    has_units = glance.str.contains(_WITH_UNIT).all() and sample.n_unique() > _FEW_NUMBERS
    if has_units or (numbers.n_unique() > _FEW_NUMBERS and 0 < words.n_unique() <= _FEW_WORDS):
        log.warning(
            "Column %r is read as categories, since it has values such as %r. "
            "To have it read as numbers, write only numbers and empty cells.",
            sample.name,
            (glance if has_units else words)[0][:60],
        )
        return "category", "numbers with text"
    return "category", "text"


def _date_format(sample: pl.Series, whole: Iterable[pl.Series]) -> str | None:
    forms = date_formats(sample)
    batches = iter(whole)
    while len(forms) > 1:
        if (batch := next(batches, None)) is None:
            raise InputError(
                f"column {sample.name!r} has dates such as {sample[0]!r}, and none shows whether "
                "the day or the month comes first; write them as 2024-01-31"
            )
        forms = date_formats(present(batch.cast(pl.String)), forms) or forms
    return forms[0] if forms else None


def _are_compact_dates(numbers: Doubles) -> bool:
    """Whether these are dates written as 20240131."""
    if not ((numbers >= 19_000_101) & (numbers < 22_000_000)).all():
        return False
    months, days = numbers // 100 % 100, numbers % 100
    return bool(np.isin(months, range(1, 13)).all() and np.isin(days, range(1, 32)).all())


def _numeric_kind(sample: pl.Series, numbers: Doubles) -> tuple[Kind, str]:
    words = re.findall(
        r"[a-z]+|[^\W\d_a-z]+", re.sub(r"([a-z])([A-Z])", r"\1 \2", sample.name).lower()
    )
    typical = np.median(np.abs(numbers))
    is_id = _ID_NAME.search(" ".join(words))
    if _TIME_WORDS.intersection(words) and not is_id:
        if typical > 3e8:  # After 1979, in seconds.
            return "time", "counts since 1970"
        if _are_compact_dates(numbers):
            return "time", "dates"
        if {"date", "day", "datetime"}.intersection(words) and are_day_numbers(pl.Series(numbers)):
            log.warning(
                "Column %r is read as numbers, but looks like a spreadsheet's day numbers. "
                "To learn from weekdays, write them as 2024-01-31.",
                sample.name,
            )
            return "number", "day numbers"
    if (numbers != np.floor(numbers)).any():
        return "number", "numbers"
    if is_id:
        return "category", "named as an id"
    if sample.dtype == pl.String and sample.str.contains(r"^0\d").any():
        return "category", "leading zeros"
    if typical >= _LONG_INTEGER:
        return "category", "long integers"
    if (_are_codes(numbers) or _count_arrivals(numbers)) and _keep_their_frequencies(numbers):
        return "category", "integer codes"
    return "number", "numbers"


def _are_codes(integers: Doubles) -> bool:
    """Whether these look like numbered categories: neighbours with unrelated frequencies.

    Neighbouring values of a quantity, such as an age or a count, are about equally common.
    """
    values, counts = np.unique(integers, return_counts=True)
    if len(values) < 32 or values[0] < 0 or counts[0] > 0.5 * len(integers):
        return False
    # Prices repeat with their items' popularity, but crowd at the low end of a wide range.
    spread = (values - values[0]) / (values[-1] - values[0])
    is_even = np.abs(spread - np.linspace(0, 1, len(values))).max() < 0.03 + len(values) ** -0.5
    if not is_even and len(values) < 0.2 * (values[-1] - values[0]):
        return False
    others = np.sort(counts)[:-1]  # One value, such as a default, may dwarf the rest anywhere.
    uneven = others.var() > 5 * others.mean()
    # Quantities heap on round numbers, which would pass for unrelated frequencies.
    heaped = (values[np.argsort(-counts)[:8]] % 5 == 0).sum() >= 7
    logs = np.log(counts)
    return bool(uneven and not heaped and np.corrcoef(logs[:-1], logs[1:])[0, 1] < 0.35)


def _count_arrivals(integers: Doubles) -> bool:
    """Whether values were numbered as they first came, as label encoders do."""
    steps = np.diff(np.maximum.accumulate(integers))
    recurs = (np.diff(integers) < 0).mean() > 0.1 if len(steps) else False  # Unlike a counter.
    return bool(recurs and integers[0] in (0, 1) and steps.max() == 1 and steps.sum() >= 32)


def _keep_their_frequencies(integers: Doubles) -> bool:
    """Whether a value that is commoner than the next stays so. A running count's only pauses."""
    values, codes = np.unique(integers, return_inverse=True)
    halves = np.array_split(codes, 2)
    early, late = (np.diff(np.sqrt(np.bincount(half, minlength=len(values)))) for half in halves)
    early, late = (np.diff(steps) for steps in (early, late))  # A smooth decline is no evidence.
    return bool(early @ late > 0.3 * np.sqrt((early @ early) * (late @ late)))
