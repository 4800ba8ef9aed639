"""Lists of tags that each carry a weight, written ``drama:0.8|noir:0.2`` or as a mapping."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Any, cast

import numpy as np

from linrank.config import FeatureOptions
from linrank.features.columns import ColumnSpec, Lists, WeightedLists, without_repeats
from linrank.features.spellings import GLANCE, BadCell, as_text, present
from linrank.features.types.base import Field, Sample
from linrank.features.types.category import CategoryField
from linrank.features.types.tags import TagsField, TagsType, tags_of
from linrank.features.vocabulary import Text
from linrank.kernels.rows import Codes, Doubles, Positions, Rows
from linrank.runtime import pl
from linrank.storage import stored

MAX_WEIGHT = 1e30  # So that a list's sum fits float32.
_WEIGHT = r": ?[-+]?(?:\d+\.?\d*|\.\d+)(?:[eE][-+]?\d+)?"
_LONGEST_WEIGHT = 32  # Bytes.


@stored("weighted tags field", version=2)
@dataclass(frozen=True, eq=False)
class WeightedTagsField(TagsField):
    """A row's values are its weights, shrunk if need be to length 1, which plain tags have."""

    def encode(self, column: Any) -> Rows:
        found = cast(Codes, CategoryField.encode(self, column.items))
        rows = without_repeats(Rows(column.offsets.copy(), found, column.weights.copy()), self.size)
        weights, owners = rows.dense_values().astype(np.float64), rows.row_numbers()
        lengths = np.sqrt(np.bincount(owners, weights**2))
        return rows._replace(values=(weights / lengths.clip(1)[owners]).astype(np.float32))


class WeightedTagsType(TagsType):
    kind, takes = "weighted tags", "tags with weights, such as drama:0.8"
    takes_mappings = True

    def detect(self, sample: Sample) -> str | None:
        """Whole numbers after a colon may be part of a tag, as in size:42."""
        values = sample.values.head(GLANCE)
        is_typed = values.dtype == pl.List(pl.String)
        if not is_typed and sample.text is None:
            return None
        cells = values.list.join("|") if is_typed else values.cast(pl.String)
        if not cells.str.contains(r": ?-?\d*\.\d").any():
            return None
        is_object = cells.str.starts_with("{").all()
        if not (is_typed or is_object or super().detect(_without_weights(sample))):
            return None
        first = tags_of(values.head(200).to_list(), self.spec(sample, "").separator)
        items = pl.Series([item for items in first for item in items], dtype=pl.String)
        is_weighted = items.str.contains(rf"\S{_WEIGHT}$").sum() > 0.9 * len(items)
        return "lists of tag:weight" if is_weighted else None

    def spec(self, sample: Sample, reason: str) -> ColumnSpec:
        if sample.text is None:
            return ColumnSpec(sample.name, self.kind, reason)
        if sample.text.str.starts_with("{").any():
            return ColumnSpec(sample.name, self.kind, reason, separator=",")
        return super().spec(_without_weights(sample), reason)

    def parse(self, series: pl.Series, spec: ColumnSpec) -> Lists:
        lists = super().parse(series, spec)
        for row in _unsound(lists)[:1]:
            fault = "with a weight that is no finite number; write each item as drama:0.8"
            raise BadCell(series, int(row), fault)
        return lists

    def parse_values(self, values: Sequence[Any], spec: ColumnSpec) -> Lists:
        lists = super().parse_values(list(map(with_colons, values)), spec)
        if len(_unsound(lists)):
            raise ValueError("found a weight that is no finite number")
        return lists

    def fields(self, spec: ColumnSpec, tally: Any, options: FeatureOptions) -> list[Field]:
        return [WeightedTagsField(spec.name).fitted({spec.name: tally}, options)]

    def column(self, items: Text, offsets: Positions) -> Lists:
        """An item's weight follows its last colon. With none, it is 1."""
        data, starts, ends = items = items.normalised()
        colons = np.concatenate([[-1], np.flatnonzero(data == ord(":"))])
        colons = colons[colons.searchsorted(ends) - 1]
        has_weight, weights = colons >= starts, np.ones(len(starts))
        weights[has_weight] = _numbers(Text(data, colons + 1, ends).take(has_weight))
        weights[~(np.abs(weights) <= MAX_WEIGHT)] = np.nan
        ends = np.where(has_weight, colons, ends)
        is_quoted = (ends - starts > 1) & (data[starts] == data[ends - 1])
        is_quoted &= (data[starts] == ord('"')) | (data[starts] == ord("'"))
        tags = Text(data, starts + is_quoted, ends - is_quoted)
        return WeightedLists.weighing(tags, offsets, weights.astype(np.float32))


def has_pairs(value: Any) -> bool:
    """Whether this is a mapping, or a list of pairs."""
    if isinstance(value, list | tuple) and value:  # A list of lists of numbers is a matrix.
        first = value[0]
        return type(first) is tuple or (type(first) is list and str in map(type, first[:1]))
    return isinstance(value, Mapping)


def with_colons(value: Any) -> Any:
    """A mapping, or a list of pairs, as a list of ``tag:weight``. Anything else is as it was."""
    if not has_pairs(value):
        return value

    def spelled(tag: Any, weight: Any) -> str:
        return "" if weight is None else f"{as_text(tag)}:{float(weight)!r}"

    items = value.items() if isinstance(value, Mapping) else value
    return [spelled(*item) if isinstance(item, list | tuple) else item for item in items]


def _without_weights(sample: Sample) -> Sample:
    text = sample.values.head(GLANCE).cast(pl.String).str.replace_all(_WEIGHT, "")
    return replace(sample, values=present(text))


def _numbers(text: Text) -> Doubles:
    """NaN for text that is no number."""
    lengths = text.ends - text.starts
    places = np.arange(min(lengths.max(initial=1), _LONGEST_WEIGHT))
    windows = np.lib.stride_tricks.sliding_window_view(
        np.pad(text.data, (0, len(places))), len(places)
    )
    spellings = (windows[text.starts] * (places < lengths[:, None])).view(f"S{len(places)}")[:, 0]
    spellings[lengths > len(places)] = b""
    with suppress(ValueError):
        return spellings.astype(np.float64)
    numbers = np.full(len(spellings), np.nan)
    with suppress(ValueError):  # All from the first fault on stay NaN.
        for place, spelling in enumerate(spellings):
            numbers[place] = float(spelling)
    return numbers


def _unsound(lists: Any) -> Positions:
    """The rows with a weight that could not be read."""
    entries = np.flatnonzero(np.isnan(lists.weights))
    return np.asarray(lists.offsets.searchsorted(entries, side="right") - 1)
