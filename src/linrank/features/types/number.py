"""Numbers: a feature for each bin and, for whole numbers that may be codes, for each value."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from datetime import timedelta
from typing import Any

import numpy as np
from numpy.typing import NDArray

from linrank import defaults
from linrank.config import FeatureOptions
from linrank.features.columns import ColumnSpec, Numbers
from linrank.features.spellings import (
    BadCell,
    are_day_numbers,
    as_numbers,
    is_blank,
    mark_in_file,
    plain_number,
    refuse_nested,
    unparsed,
    without_currency,
)
from linrank.features.tallies import NumberTally, Tally
from linrank.features.types.base import MISSING, RARE, ColumnType, Field, KeyedValues, Sample
from linrank.features.types.knots import KnotField
from linrank.kernels.rows import Codes, Doubles, Positions
from linrank.progress import logger
from linrank.runtime import pl
from linrank.storage import is_array, stored

_EITHER = "numbers or codes"


@stored("number field")
@dataclass(frozen=True, eq=False)
class NumberField(Field):
    """A number's index is one more than the count of edges at or below it."""

    column: str
    edges: Doubles

    @property
    def size(self) -> int:
        return 2 + len(self.edges)

    def is_sound(self) -> bool:
        return is_array(self.edges, np.float64, None) and bool(
            (np.diff(self.edges, prepend=-np.inf) >= 0).all()
        )

    def encode(self, column: Numbers) -> Codes:
        indices = self.edges.searchsorted(column.values, side="right").astype(np.int32) + np.int32(
            1
        )
        indices[np.isnan(column.values)] = 0
        return indices

    def describe(self, index: int) -> str:
        bounds = [-np.inf, *self.edges, np.inf]
        return f"[{bounds[index - 1]:.10g}, {bounds[index]:.10g})" if index else MISSING


@stored("code field", version=2)
@dataclass(frozen=True, eq=False)
class CodeField(KeyedValues):
    """Whole numbers as categories, beside their bins."""

    column: str
    keys: Positions = field(default_factory=lambda: np.zeros(0, np.int64))

    @property
    def name(self) -> str:
        return f"{self.column}.code"

    def describe(self, index: int) -> str:
        return str(self.keys[index - 1]) if index else RARE

    def tally(self, tallies: Mapping[str, Any]) -> Tally:
        numbers, tally = tallies[self.column], Tally(1 << 30)
        whole = _are_whole(numbers.values) & numbers.is_exact
        tally.add_counted(numbers.values[whole].astype(np.int64), numbers.counts[whole])
        return tally

    def encode(self, column: Numbers) -> Codes:
        is_whole = _are_whole(column.values)
        return self.find(np.where(is_whole, column.values, 0).astype(np.int64)) * is_whole


class NumberType(ColumnType):
    kind, takes = "number", "a number"
    _fault = "which is no number; write it as 1234.5, or train with the column in --categorical"

    def detect(self, sample: Sample) -> str | None:
        if sample.numbers is None:
            return "seconds" if sample.values.dtype == pl.Duration else "no values"
        if {"date", "day", "datetime"} & set(sample.words) and are_day_numbers(
            pl.Series(sample.numbers)
        ):
            logger.warning(
                "Column %r is read as numbers, but looks like a spreadsheet's day numbers. "
                "To learn from weekdays, write them as 2024-01-31.",
                sample.name,
            )
            return "day numbers"
        return _EITHER if look_like_codes(sample.numbers) else "numbers"

    def for_file(self, head: pl.Series, spec: ColumnSpec, file_mark: str | None) -> ColumnSpec:
        return replace(spec, decimal=mark_in_file(head, spec, file_mark))

    def parse(self, series: pl.Series, spec: ColumnSpec) -> Numbers:
        refuse_nested(series, spec)
        parsed = self._read(series, spec)
        for row in unparsed(series, parsed).head(1):
            raise BadCell(series, row, self._fault)
        return Numbers(np.require(parsed.to_numpy(), np.float64, "W"))

    def parse_values(self, values: Sequence[Any], spec: ColumnSpec) -> Numbers:
        if set(map(type, values)) <= {int, float}:
            return Numbers(np.array(values, np.float64))
        return self._read_each(values, spec)

    def _read_each(self, values: Sequence[Any], spec: ColumnSpec) -> Numbers:
        numbers = [math.nan if is_blank(each) else self._read_one(each, spec) for each in values]
        return Numbers(np.array(numbers, np.float64))

    def new_tally(self, options: FeatureOptions) -> NumberTally | None:
        return NumberTally()

    def count(self, tally: NumberTally, column: Numbers) -> None:
        tally.add(column.values)

    def fields(self, spec: ColumnSpec, tally: Any, options: FeatureOptions) -> list[Field]:
        fields: list[Field]
        if options.shares_numbers and len(tally.values) > defaults.NUMBER_KNOTS:
            places = np.linspace(1, tally.counts.sum(), 1000)
            sample = tally.values[np.cumsum(tally.counts).searchsorted(places)]
            fields = [KnotField.at_quantiles(spec.name, sample[:, None], defaults.NUMBER_KNOTS)]
        else:
            fields = [NumberField(spec.name, bin_edges(tally.values, tally.counts, options.bins))]
        if spec.reason == _EITHER or (
            spec.reason != "as asked" and _may_be_codes(tally, options.bins)
        ):
            fields.append(CodeField(spec.name).fitted({spec.name: tally}, options))
        return fields

    def _read(self, series: pl.Series, spec: ColumnSpec) -> pl.Series:
        return as_numbers(series, spec.decimal)

    def _read_one(self, value: Any, spec: ColumnSpec) -> float:
        if isinstance(value, timedelta | np.timedelta64):
            return float(value / np.timedelta64(1, "s"))
        if isinstance(value, str):
            value = plain_number(without_currency(value), spec.decimal)
        return float(value)


def bin_edges(distinct: Doubles, counts: Positions, bins: int) -> Doubles:
    """Edges between sorted distinct values, for bins of about equal counts.

    A value common enough to fill a bin gets one to itself, and the others share the rest.
    """
    starts = _bin_starts(counts, bins)
    lows, highs = distinct[starts - 1].tolist(), distinct[starts].tolist()
    return np.array(list(map(_round_between, lows, highs)), np.float64)


def _bin_starts(counts: Positions, bins: int) -> Positions:
    """The place among the distinct values of each bin's first, but for the first bin's."""
    cuts = np.arange(1, len(counts))
    if len(counts) <= bins:
        return cuts
    heavy = counts >= counts.sum() / bins
    share = counts[~heavy].sum() / max(bins - heavy.sum(), bins // 2)
    filled = (np.cumsum(np.where(heavy, 0, counts)) - counts / 2) // max(share, 1)
    return np.asarray(cuts[heavy[1:] | heavy[:-1] | (filled[1:] != filled[:-1])])


def _round_between(low: float, high: float) -> float:
    """A short number strictly between two, so that rounding does not move either across it."""
    for digits in range(1, 17):
        edge = float(f"{low / 2 + high / 2:.{digits}g}")
        if low + (high - low) / 4 < edge < high - (high - low) / 4:
            return edge
    return high


def _may_be_codes(tally: NumberTally, bins: int) -> bool:
    """Whether these are whole numbers that recur, many of which share a bin with a commoner one.

    Nothing but the label could tell such codes from a quantity, so the model gets both readings.
    """
    if not (tally.is_exact and len(tally.values) and _are_whole(tally.values).all()):
        return False
    recurring = np.where(tally.counts >= defaults.RECURRING_CODE_ROWS, tally.counts, 0)
    commonest = np.maximum.reduceat(recurring, np.r_[0, _bin_starts(tally.counts, bins)])
    return bool(recurring.sum() - commonest.sum() > defaults.MERGED_CODE_SHARE * tally.counts.sum())


def _are_whole(numbers: Doubles) -> NDArray[np.bool_]:
    return np.asarray((np.abs(numbers) < 2.0**53) & (np.floor(numbers) == numbers))


def look_like_codes(numbers: Doubles) -> bool:
    return bool(_are_whole(numbers).all()) and (_are_uneven(numbers) or _count_arrivals(numbers))


def _are_uneven(integers: Doubles) -> bool:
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
