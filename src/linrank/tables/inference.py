"""Deciding what kind of thing a column holds, from its name and a sample of its values."""

import re

import numpy as np
import polars as pl

from linrank.kernels.rows import Doubles
from linrank.model.schema import ColumnSpec, Kind
from linrank.tables.conversion import as_numbers, as_seconds, unparsed

_SAMPLE_ROWS = 100_000
_GLANCE_ROWS = 200
_ID_WORDS = {
    "id",
    "ids",
    "uid",
    "uuid",
    "guid",
    "sku",
    "code",
    "zip",
    "zipcode",
    "postcode",
    "hash",
}
_TIME_WORDS = {"time", "timestamp", "ts", "date", "datetime", "at", "epoch"}
_LONG_INTEGER = 1e9


def infer_spec(series: pl.Series, kind: Kind | None = None) -> ColumnSpec:
    if kind is not None:
        return ColumnSpec(series.name, kind, "as asked")
    present = series.drop_nulls()
    return ColumnSpec(series.name, *_kind(present.gather_every(1 + len(present) // _SAMPLE_ROWS)))


def _kind(sample: pl.Series) -> tuple[Kind, str]:
    dtype = sample.dtype
    if isinstance(dtype, pl.List | pl.Array):
        return "tags", "lists"
    if isinstance(dtype, pl.Datetime | pl.Date):
        return "time", "dates"
    if (not dtype.is_numeric() and dtype != pl.String) or sample.is_empty():
        return "category", "labels"
    numbers = as_numbers(sample)
    if unparsed(sample, numbers).is_empty() and numbers.is_finite().any():
        return _numeric_kind(sample, numbers.filter(numbers.is_finite()).to_numpy())
    text = sample.cast(pl.String).str.strip_chars()
    glance = text.head(_GLANCE_ROWS)
    if all(_are_times(values) for values in (glance, text)):
        return "time", "dates"
    if text.str.contains(r"^\[.*\]$").sum() > 0.9 * np.count_nonzero(text != ""):
        return "tags", "lists in brackets"
    if text.str.contains(r"\S\|\S").sum() > 0.02 * len(text):
        return "tags", "lists split by |"
    return "category", "text"


def _are_times(text: pl.Series) -> bool:
    seconds = as_seconds(text, None)
    return unparsed(text, seconds).is_empty() and seconds.null_count() < len(text)


def _numeric_kind(sample: pl.Series, numbers: Doubles) -> tuple[Kind, str]:
    words = re.findall(r"[a-z]+", re.sub(r"([a-z])([A-Z])", r"\1 \2", sample.name).lower())
    typical = np.median(np.abs(numbers))
    if _TIME_WORDS.intersection(words) and typical > 3e8:  # After 1979, in seconds.
        return "time", "counts since 1970"
    if (numbers != np.floor(numbers)).any():
        return "number", "numbers"
    if words and words[-1] in _ID_WORDS:
        return "category", "named as an id"
    if sample.dtype == pl.String and sample.str.contains(r"^\s*0\d").any():
        return "category", "leading zeros"
    if typical >= _LONG_INTEGER:
        return "category", "long integers"
    if _are_codes(numbers):
        return "category", "integer codes"
    return "number", "numbers"


def _are_codes(integers: Doubles) -> bool:
    """Whether these look like numbered categories: close neighbours with unrelated frequencies.

    Neighbouring values of a quantity, such as an age or a count, are about equally common.
    """
    values, counts = np.unique(integers, return_counts=True)
    if len(values) < 32 or values[0] < 0 or len(values) < 0.02 * (values[-1] - values[0]):
        return False
    uneven = counts.var() > 10 * counts.mean()
    # Quantities heap on round numbers, which would pass for unrelated frequencies.
    heaped = (values[np.argsort(-counts)[:8]] % 5 == 0).sum() >= 7
    logs = np.log(counts)
    return bool(uneven and not heaped and np.corrcoef(logs[:-1], logs[1:])[0, 1] < 0.35)
