"""Times: a feature for the hour, and one for the weekday."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from datetime import UTC, date, datetime
from typing import Any, Literal

import numpy as np

from linrank import defaults
from linrank.config import FeatureOptions
from linrank.errors import InputError
from linrank.features.columns import ColumnSpec, Numbers
from linrank.features.spellings import (
    COMPACT_TIMES,
    GLANCE,
    BadCell,
    are_day_numbers,
    as_seconds,
    as_text,
    compact_digits,
    compact_seconds,
    counted_seconds,
    date_formats,
    parse_date,
    present,
    unparsed,
)
from linrank.features.types.base import MISSING, Field, Sample
from linrank.features.types.category import is_named_as_id
from linrank.features.types.number import NumberType
from linrank.kernels.rows import Codes
from linrank.runtime import pl
from linrank.storage import stored

WEEKDAYS = "Monday", "Tuesday", "Wednesday", "Thursday", "Friday", "Saturday", "Sunday"

_TIME_WORDS = {"time", "timestamp", "ts", "date", "datetime", "at", "epoch", "day", "dt"}
_HOUR_WORDS = {"hour", "hr", "datehour", "yymmddhh", "yyyymmddhh"}
_MANY_TIMES = 20


@stored("time field")
@dataclass(frozen=True, eq=False)
class TimeField(Field):
    """The hour (0 to 23) or weekday (Monday is 0) of a time, in UTC, plus one."""

    column: str
    part: Literal["hour", "weekday"]

    @property
    def name(self) -> str:
        return f"{self.column}.{self.part}"

    @property
    def size(self) -> int:
        return 1 + (24 if self.part == "hour" else 7)

    def encode(self, column: Numbers) -> Codes:
        known = np.isfinite(column.values)
        hours = np.floor(np.where(known, column.values, 0) / 3600).astype(np.int64)
        thursday = 3  # 1 January 1970
        part = hours % 24 if self.part == "hour" else (hours // 24 + thursday) % 7
        return np.where(known, part + 1, 0).astype(np.int32)

    def describe(self, index: int) -> str:
        if not index:
            return MISSING
        return str(index - 1) if self.part == "hour" else WEEKDAYS[index - 1]


class TimeType(NumberType):
    kind, takes = "time", "a time"
    _fault = "which is no time that can be read; write it as 2024-01-31 09:30:00"

    def detect(self, sample: Sample) -> str | None:
        if isinstance(sample.values.dtype, pl.Datetime | pl.Date):
            return "dates"
        if sample.text is not None:
            glance = sample.text.head(defaults.FIRST_VALUES)
            # Any order of day and month will do here: the first rows may not tell.
            for form in date_formats(glance)[:1]:
                if len(unparsed(glance, as_seconds(glance, form))) <= defaults.STRAY_CELLS * len(
                    glance
                ):
                    return "dates"
        is_named = not (_TIME_WORDS | _HOUR_WORDS).isdisjoint(sample.words)
        if sample.numbers is None or not is_named or is_named_as_id(sample):
            return None
        if form := _compact_form(sample):
            return "dates" if form == "%Y%m%d" else f"times as {form}"
        if np.median(np.abs(sample.numbers)) > 3e8:  # After 1979, in seconds.
            return "counts since 1970"
        return None

    def spec(self, sample: Sample, reason: str) -> ColumnSpec:
        form = None if sample.text is None else _date_format(sample.text, sample.whole)
        return replace(super().spec(sample, reason), time_format=_compact_form(sample) or form)

    def for_file(self, head: pl.Series, spec: ColumnSpec, file_mark: str | None) -> ColumnSpec:
        if spec.time_format in COMPACT_TIMES:
            return spec
        sample = present(head.head(10 * GLANCE))
        forms = date_formats(sample, [spec.time_format])
        if not forms or not unparsed(sample, as_seconds(sample, forms[0])).is_empty():
            forms = date_formats(sample)
        return replace(spec, time_format=forms[0]) if len(forms) == 1 else spec

    def parse_values(self, values: Sequence[Any], spec: ColumnSpec) -> Numbers:
        """Events come by the hundred: counts are read at once, and each distinct text once."""
        kinds = set(map(type, values))
        if kinds <= {int, float}:
            seconds = counted_seconds(np.array(values, np.float64), spec.time_format)
            if np.isfinite(seconds).all():
                return Numbers(seconds)
        if kinds == {str}:
            places = {text: place for place, text in enumerate(set(values))}
            distinct = self._read_each(list(places), spec)
            return distinct.take(np.array([places[text] for text in values]))
        return self._read_each(values, spec)

    def new_tally(self, options: FeatureOptions) -> None:
        return None

    def fields(self, spec: ColumnSpec, tally: Any, options: FeatureOptions) -> list[Field]:
        return [TimeField(spec.name, "hour"), TimeField(spec.name, "weekday")]

    def _read(self, series: pl.Series, spec: ColumnSpec) -> pl.Series:
        seconds = as_seconds(series, spec.time_format)
        if spec.decimal is None and are_day_numbers(seconds):
            first = seconds.is_not_null().arg_true()[0]
            raise BadCell(series, first, f"a spreadsheet's day number, {self._fault}")
        rows, found = unparsed(series, seconds), []
        with suppress(ValueError):  # The first that cannot be read is left, to be refused.
            for text in series.gather(rows).cast(pl.String):
                found.append(self._read_one(text, spec))
        return seconds.scatter(rows[: len(found)], found) if found else seconds

    def _read_one(self, value: Any, spec: ColumnSpec) -> float:
        if isinstance(value, np.datetime64):
            value = value.astype("datetime64[us]").item()
        if not isinstance(value, date):
            try:
                number = float(value)
            except ValueError:
                value = parse_date(value.strip(), spec.time_format)
            else:
                if np.isnan(seconds := counted_seconds(np.array([number]), spec.time_format)[0]):
                    raise ValueError(f"{as_text(value)} is no time as {spec.time_format}")
                return float(seconds)
        moment = (
            value if isinstance(value, datetime) else datetime(value.year, value.month, value.day)
        )
        return (moment if moment.tzinfo else moment.replace(tzinfo=UTC)).timestamp()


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


def _compact_form(sample: Sample) -> str | None:
    """The form of times such as 20240131 or 14102100, if every value is in one."""
    if sample.numbers is None:
        return None
    numbers = np.unique(sample.numbers)
    forms = [
        form
        for form in COMPACT_TIMES
        if compact_digits(form) == len(f"{numbers[0]:.0f}")
        and not np.isnan(compact_seconds(numbers, form)).any()
    ]
    # A few counts of seconds, or those of one day, may fit a form of ten digits by chance.
    if len(numbers) < _MANY_TIMES or np.ptp(numbers) < 1e4:
        forms = [form for form in forms if form != "%y%m%d%H%M"]
    if _HOUR_WORDS.intersection(sample.words):  # 20110512 is also noon on 5 November 2020.
        forms.sort(key=lambda form: not form.endswith("%H"))
    return next(iter(forms), None)
