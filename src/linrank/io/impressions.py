"""Logs with a row for each request, expanded to a row for each item that it showed.

The label column lists the items that were clicked (EB-NeRD), or has a label for each item (search
logs). Or there is none, and each item ends in its label, as N27-1 does (MIND).
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from functools import partial

import numpy as np

from linrank.errors import InputError, option_name
from linrank.features.columns import Categories, same_names
from linrank.features.spellings import GLANCE, present, spelled
from linrank.features.types.category import as_written
from linrank.features.types.tags import list_separator, split_cells
from linrank.features.vocabulary import KeyIndex
from linrank.io.containers import Advance, unheard
from linrank.io.parts import Batch, Part, chunk_rows
from linrank.io.tables import RawTable, resolve
from linrank.kernels.rows import Positions
from linrank.progress import logger
from linrank.runtime import pl, spans

_LABELLED_ITEM = r"^(.+)-([01])$"


def shown_lists(
    raw: RawTable, asked: Sequence[str], item: str | None, label: str | None
) -> list[str]:
    """The columns to expand, the items' first. Items and clicks in lists need no option."""
    if raw.sparse_format is not None:
        if asked:
            raise InputError(f"{raw.origin} has no lists to expand; drop --expand")
        return []
    lists = [resolve(name, raw) for name in asked]
    items = [] if item is None else same_names(str(item), raw.names)[:1]
    if items and not lists and _plainly_lists(raw, items[0], label):
        lists = items
    lists.sort(key=lambda name: name not in items)
    # The fields of one list of objects run side by side.
    parents = tuple(f"{name.rpartition('.')[0]}." for name in lists if "." in name)
    fields = [
        name for name in raw.names if name.startswith(parents) and raw.holds_lists(name, True)
    ]
    return list(dict.fromkeys([*lists, *fields]))


def _plainly_lists(raw: RawTable, item: str, label: str | None) -> bool:
    labels = [] if label is None else same_names(str(label), raw.names)
    # A label that is no column can only be within the items.
    if raw.holds_lists(item, typed=True) or (label is not None and not labels):
        return True
    if not raw.holds_lists(item):
        return False
    if labels and raw.holds_lists(labels[0]):
        return True
    # Beside a plain label, or none, text such as a|b may be one item's id.
    logger.warning(
        "Column %r looks like lists, but each cell is read as one item. For a row for each, "
        "name it in %s.",
        *(item, option_name("expand")),
    )
    return False


class Impressions(Part):
    """``lists`` run side by side, and the first holds the items. Other columns are repeated."""

    def __init__(self, part: Part, lists: Sequence[str], label: str | None) -> None:
        self._part, self.origin, self.size = part, part.origin, part.size
        self.headerless, self.regional, self.names = part.headerless, part.regional, [*part.names]
        self._lists = [own for name in lists for own in same_names(name, part.names)[:1]]
        self._shown = self._lists[0]
        self._label = next(iter(same_names(label, part.names)), None) if label else None
        self.declared = {n: kind for n, kind in part.declared.items() if not kind.endswith("_seq")}
        used = list(dict.fromkeys([*self._lists, *filter(None, [self._label])]))
        head = next((batch.frame for batch in part.batches(used, unheard)), None)
        head = pl.DataFrame(dict.fromkeys(used, ())) if head is None else head.head(GLANCE)
        self._separators = {name: _separator(head[name]) for name in used}
        shown = self._as_lists(head[self._shown])
        self._is_listed = head[self._shown].dtype.is_nested() or (shown.list.len() > 1).any()
        items = _items(shown).cast(pl.String)
        self._suffixed = None  # The column of labels that are cut from the items.
        if len(items) and items.str.contains(_LABELLED_ITEM).all():
            if self._label == self._shown:
                raise InputError(
                    f"{self.origin}: {self._shown!r} holds items with their labels; name it in "
                    "--item and give --label a new name, such as click"
                )
            if label and self._label is None:
                self._suffixed = label
                self.names.append(label)
        if self._label in self._lists:
            self._label = None
        elif self._label is not None:
            self._settle_label(shown, self._as_lists(head[self._label]))
        self._has_warned = False

    @classmethod
    def if_listed(cls, part: Part, lists: Sequence[str], label: str | None) -> Part:
        """Later rows for a model may already be one for each item."""
        if not same_names(lists[0], part.names):
            return part
        expanded = cls(part, lists, label)
        return expanded if expanded._is_listed or expanded._suffixed else part

    def _settle_label(self, shown: pl.Series, labels: pl.Series) -> None:
        """Lists as long as the items', which do not just name those, have a label for each."""
        assert self._label is not None
        are_as_long = (labels.list.len() == shown.list.len()).all()
        if are_as_long and _clicks(shown, labels)[1]:
            self._lists.append(self._label)
            self._label = None

    def batches(self, names: Sequence[str], advance: Advance) -> Iterator[Batch]:
        stored = [name for name in dict.fromkeys([self._shown, *names]) if name != self._suffixed]
        for whole, locate in self._part.batches(stored, advance):
            lists = {name: self._as_lists(whole[name]) for name in self._lists if name in stored}
            lengths = lists[self._shown].list.len().cast(pl.Int64)
            for name, column in lists.items():
                for row in (column.list.len() != lengths).arg_true().head(1):
                    raise InputError(
                        f"{locate(row)} has {lengths[row]} items in {self._shown!r}, but "
                        f"{len(column[row])} in {name!r}; give one for each"
                    )
            frame = whole.select(pl.nth([*map(whole.columns.index, stored)]))
            frame = frame.with_columns(lists.values())
            step = max(1, chunk_rows(len(stored)) * frame.height // max(lengths.sum(), 1))
            for start, stop in spans(frame.height, int(step)):
                rows = np.repeat(np.arange(start, stop), lengths[start:stop].to_numpy())
                if len(rows):
                    place = partial(lambda rows, locate, row: locate(int(rows[row])), rows, locate)
                    yield Batch(self._expanded(frame[start:stop], rows - start), place)

    def _expanded(self, requests: pl.DataFrame, rows: Positions) -> pl.DataFrame:
        shown = requests[self._shown]
        columns = {}
        for column in requests:
            if column.name in self._lists:
                columns[column.name] = _items(column)
            elif column.name == self._label:
                columns[column.name], strays = _clicks(shown, self._as_lists(column))
                if strays and not self._has_warned:
                    self._has_warned = True
                    logger.warning(
                        "%s: %r names items that are not in %r. Those are left out.",
                        *(self.origin, column.name, self._shown),
                    )
            else:
                columns[column.name] = column.gather(rows)
        if self._suffixed is not None:
            text = columns[self._shown].cast(pl.String)
            columns[self._suffixed] = text.str.extract(_LABELLED_ITEM, 2)
            columns[self._shown] = text.str.replace(r"-[01]$", "")
        return pl.DataFrame(columns)

    def _as_lists(self, column: pl.Series) -> pl.Series:
        """Every cell as a list, with its items in order and any repeats."""
        if isinstance(column.dtype, pl.List | pl.Array):
            return column.cast(pl.List(column.dtype.inner)).fill_null([])
        return split_cells(spelled(column), self._separators[column.name]).alias(column.name)


def _separator(head: pl.Series) -> str | None:
    return list_separator(present(head), is_sure=True) if head.dtype == pl.String else None


def _items(lists: pl.Series) -> pl.Series:
    return lists.filter(lists.list.len() > 0).explode()


def _clicks(shown: pl.Series, clicked: pl.Series) -> tuple[pl.Series, bool]:
    """For each shown item, whether its row names it as clicked; and whether it names any other."""

    def keys(lists: pl.Series) -> tuple[Positions, Categories]:
        rows = np.repeat(np.arange(len(lists)), lists.list.len().to_numpy())
        return rows << 32, as_written(_items(lists), is_id=True)

    (rows, items), (click_rows, clicks) = keys(shown), keys(clicked)
    is_named = clicks.values.filled[clicks.codes]
    codes = items.values.find(clicks.values, clicks.codes)
    wanted, offered = (click_rows + codes)[is_named], rows + items.codes
    index = KeyIndex(wanted)
    found = index.find(offered)
    labels = pl.Series((found >= 0).astype(np.int8))
    return labels, len(np.unique(found[found >= 0])) < len(index.keys)
