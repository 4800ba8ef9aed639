"""Lists of tags: a feature for each common tag."""

from __future__ import annotations

import re
from collections.abc import Sequence, Sized
from dataclasses import dataclass, replace
from functools import cache
from typing import Any, cast

import numpy as np

from linrank.config import FeatureOptions
from linrank.features.columns import Categories, ColumnSpec, Lists, without_repeats
from linrank.features.spellings import GLANCE, SEQUENCES, BadCell, from_arrow, text_of
from linrank.features.tallies import TextTally
from linrank.features.types.base import Field, Sample
from linrank.features.types.category import CategoryField, CategoryType, as_written
from linrank.features.vocabulary import Text, Vocabulary
from linrank.kernels.rows import Codes, Positions, Rows, offsets_of
from linrank.runtime import pl
from linrank.storage import stored

MAX_TAGS = 10_000
_MARKS = "\x02", ";", ",", "^", "、", "，", "；"  # Hive splits arrays by the first.
_WEAK_MARKS = "/", "+", "&", "#", "~", ":", "\t", "\n"  # A tag may hold these, and spaces.
_BRACKETED = r"(?s)^\[.*\]$"
_LIKE_AN_ID = r"^[A-Za-z_]{0,5}\d+(?:-[01])?$"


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
    is_multivalued = True

    def detect(self, sample: Sample) -> str | None:
        if isinstance(sample.values.dtype, pl.List | pl.Array):
            return "lists"
        if (text := sample.text) is None:
            return None
        if text.str.contains(_BRACKETED).sum() > 0.9 * len(text):
            return "lists in brackets"
        if text.str.contains(r"\S\|\S").sum() > 0.02 * len(text):
            return "lists split by |"
        mark = list_separator(text)
        if mark not in (*_MARKS, " ") or not _are_lists(_distinct(text), mark):
            return None
        return f"lists split by {'spaces' if mark == ' ' else mark if mark > ' ' else 'Ctrl-B'}"

    def spec(self, sample: Sample, reason: str) -> ColumnSpec:
        is_text = sample.values.dtype in (pl.String, pl.Categorical, pl.Enum)
        mark = list_separator(sample.values.cast(pl.String)) if is_text else None
        return replace(super().spec(sample, reason), separator=mark)

    def parse(self, series: pl.Series, spec: ColumnSpec) -> Lists:
        spec = replace(spec, decimal=None)  # A comma stands between tags.
        if not isinstance(series.dtype, pl.List | pl.Array):
            cells = super().parse(series, spec)
            lists = self.column(*_split(cells, spec.separator)).take(cells.codes.astype(np.int64))
        else:
            series = series.cast(pl.List(series.dtype.inner))
            lengths = series.list.len().fill_null(0).to_numpy()
            offsets = offsets_of(lengths)
            try:
                items = super().parse(series.filter(lengths > 0).explode(), spec)
            except BadCell as error:
                error.row = int(offsets.searchsorted(error.row, side="right")) - 1
                raise
            lists = self.column(items.values.text.take(items.codes), offsets)
        for row in np.flatnonzero(np.diff(lists.offsets) > MAX_TAGS)[:1]:
            raise BadCell(series, int(row), f"over the limit of {MAX_TAGS:,} tags; keep the latest")
        return lists

    def parse_values(self, values: Sequence[Any], spec: ColumnSpec) -> Lists:
        lists = tags_of(values, spec.separator)
        if max(map(len, lists), default=0) > MAX_TAGS:
            raise ValueError(f"found one over the limit of {MAX_TAGS:,} tags")
        items = text_of([item for tags in lists for item in tags])
        return self.column(items, offsets_of(np.array([len(tags) for tags in lists], np.int64)))

    def column(self, items: Text, offsets: Positions) -> Lists:
        """From the lists' items, as they were written."""
        return Lists.of(items, offsets)

    def most_features(self, value: Any, spec: ColumnSpec) -> int:
        if isinstance(value, str):
            return 1 + sum(map(value.count, {"|", ",", spec.separator or "|"}))
        return max(len(value), 1) if isinstance(value, Sized) else 1

    def count(self, tally: TextTally, column: Lists) -> None:
        tally.add_column(column.items)

    def fields(self, spec: ColumnSpec, tally: Any, options: FeatureOptions) -> list[Field]:
        return [TagsField(spec.name).fitted({spec.name: tally}, options)]


def tags_of(values: Sequence[Any], separator: str | None = None) -> list[list[Any]]:
    """Each value as a list, whether it is one or spells one."""
    texts = Categories.of(text_of([each for each in values if not isinstance(each, SEQUENCES)]))
    items, offsets = _split(texts, separator)
    distinct = Lists(Categories.of(items), offsets)
    split = map(cache(distinct.cell), texts.codes.tolist())
    return [list(each) if isinstance(each, SEQUENCES) else next(split) for each in values]


def split_cells(text: pl.Series, separator: str | None) -> pl.Series:
    """Text as a column of lists, whose items keep their order and their repeats."""
    import pyarrow as pa

    cells = as_written(text)
    spans, offsets = _split(cells, separator)
    items = Vocabulary.of(spans)
    strings = pa.LargeStringArray.from_buffers(
        len(items), pa.py_buffer(items.offsets), pa.py_buffer(items.data)
    )
    return from_arrow(pa.LargeListArray.from_arrays(offsets, strings)).gather(cells.codes)


def list_separator(text: pl.Series, is_sure: bool = False) -> str | None:
    """The mark between the items of these lists. None is for ``a|b`` and ``[a, b]``.

    Unless it ``is_sure`` that cells hold several, one such as Science Fiction may be one tag.
    """
    if not text.head(GLANCE).str.contains_any([*_MARKS, *_WEAK_MARKS, " "]).any():
        return None
    text = _distinct(text)

    def cells_with(mark: str) -> int:
        return int(text.str.contains(mark, literal=True).sum())

    if text.str.contains(_BRACKETED).sum() > len(text) / 2:
        return " " if cells_with(" ") and not cells_with(",") else None  # As NumPy prints arrays.
    strong, weak = max(_MARKS, key=cells_with), max(_WEAK_MARKS, key=cells_with)
    if 2 * cells_with(weak) < cells_with(" ") or not cells_with(weak):
        weak = " "
    if cells_with("|") > 0.02 * len(text) or not cells_with(strong) + cells_with(weak):
        return None
    if cells_with(strong) > 0.1 * cells_with(weak):
        return strong
    items = text.str.split(weak).explode()
    return weak if is_sure or items.n_unique() < len(items) else None


def _distinct(text: pl.Series) -> pl.Series:
    return text.head(GLANCE).unique(maintain_order=True)


def _are_lists(cells: pl.Series, mark: str) -> bool:
    """Whether these different cells draw on one stock of items, in any place and number.

    Names and addresses have a part for each place. In titles, many words stand only once.
    """
    lists = cells.str.strip_chars("{}").str.split(mark).list.eval(pl.element().str.strip_chars())
    lengths, items = lists.list.len(), lists.explode()
    if (lengths > 1).sum() < max(10, len(cells) / 5):
        return False
    counts, firsts = items.unique_counts(), lists.list.first().unique()
    moving = firsts.is_in(lists.list.slice(1).explode().drop_nulls().implode()).sum()
    if moving < len(firsts) / 3:
        return False
    is_varied = lengths.n_unique() > 2 or lengths.unique_counts().to_numpy().max() < 0.9 * len(
        cells
    )
    if items.str.contains(_LIKE_AN_ID).all():
        return bool(is_varied or len(items) > 3 * len(cells))
    are_few_alone = (counts == 1).sum() < max(len(counts) / 5, len(items) / 30)
    is_stock = are_few_alone if mark == " " else len(items) > 3 * len(counts)
    return bool(is_varied and is_stock and len(counts) < len(cells))


def _split(cells: Categories, separator: str | None) -> tuple[Text, Positions]:
    """The items of each distinct cell, and where each cell's start."""
    if separator is None:
        return cells.values.text.split()
    return Text.of([_respelled(cell, separator) for cell in cells.values.strings()]).split()


def _respelled(cell: str, separator: str) -> str:
    """As ``a|b`` or ``[a, b]``."""
    if cell[:1] + cell[-1:] not in ("[]", "{}"):  # PostgreSQL writes arrays in braces.
        return "|".join(cell.split()) if separator == " " else cell.replace(separator, "|")
    inner = cell[1:-1].strip()
    if separator == " " and "," not in inner:
        inner = ",".join(re.findall(r"""'[^']*'|"[^"]*"|\S+""", inner))
    return f"[{inner}]"
