"""Lists of tags: a feature for each common tag."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache
from typing import Any, cast

import numpy as np

from linrank.config import FeatureOptions
from linrank.features.columns import Categories, ColumnSpec, Lists, without_repeats
from linrank.features.spellings import SEQUENCES, BadCell, text_of
from linrank.features.tallies import TextTally
from linrank.features.types.base import Field, Sample
from linrank.features.types.category import CategoryField, CategoryType
from linrank.kernels.rows import Codes, Rows, offsets_of
from linrank.runtime import pl
from linrank.storage import stored

MAX_TAGS = 10_000


@stored("tags field")
@dataclass(frozen=True, eq=False)
class TagsField(CategoryField):
    """A row's n distinct features each have the value 1/√n, so that long lists do not dominate."""

    def encode(self, column: Lists) -> Rows:
        found = Rows(column.offsets.copy(), cast(Codes, super().encode(column.items)), None)
        rows = without_repeats(found, self.size)
        lengths = np.diff(rows.offsets)
        return rows._replace(values=np.repeat((lengths**-0.5).astype(np.float32), lengths))


class TagsType(CategoryType):
    kind, takes = "tags", "a list of tags"

    def detect(self, sample: Sample) -> str | None:
        if isinstance(sample.values.dtype, pl.List | pl.Array):
            return "lists"
        if (text := sample.text) is None:
            return None
        if text.str.contains(r"(?s)^\[.*\]$").sum() > 0.9 * len(text):
            return "lists in brackets"
        return "lists split by |" if text.str.contains(r"\S\|\S").sum() > 0.02 * len(text) else None

    def parse(self, series: pl.Series, spec: ColumnSpec) -> Lists:
        if not isinstance(series.dtype, pl.List | pl.Array):
            lists = Lists.parse(super().parse(series, spec))
        else:
            series = series.cast(pl.List(series.dtype.inner))
            lengths = series.list.len().fill_null(0).to_numpy()
            offsets = offsets_of(lengths)
            try:
                items = super().parse(series.filter(lengths > 0).explode(), spec)
            except BadCell as error:
                error.row = int(offsets.searchsorted(error.row, side="right")) - 1
                raise
            lists = Lists.of(items.values.text.take(items.codes), offsets)
        for row in np.flatnonzero(np.diff(lists.offsets) > MAX_TAGS)[:1]:
            raise BadCell(series, int(row), f"over the limit of {MAX_TAGS:,} tags; keep the latest")
        return lists

    def parse_values(self, values: Sequence[Any], spec: ColumnSpec) -> Lists:
        lists = tags_of(values)
        if max(map(len, lists), default=0) > MAX_TAGS:
            raise ValueError(f"found one over the limit of {MAX_TAGS:,} tags")
        items = text_of([item for tags in lists for item in tags])
        return Lists.of(items, offsets_of(np.array([len(tags) for tags in lists], np.int64)))

    def count(self, tally: TextTally, column: Lists) -> None:
        tally.add_column(column.items)

    def fields(self, spec: ColumnSpec, tally: Any, options: FeatureOptions) -> list[Field]:
        return [TagsField(spec.name).fitted({spec.name: tally}, options)]


def tags_of(values: Sequence[Any]) -> list[list[Any]]:
    """Each value as a list, whether it is one or spells one."""
    texts = Categories.of(text_of([each for each in values if not isinstance(each, SEQUENCES)]))
    distinct = Lists.of(*texts.values.text.split())
    split = map(cache(distinct.cell), texts.codes.tolist())
    return [list(each) if isinstance(each, SEQUENCES) else next(split) for each in values]
