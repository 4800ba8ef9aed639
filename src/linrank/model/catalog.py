"""What a model remembers of its users or its items, so that a request needs only ids."""

import struct
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, cast

import numpy as np
from numpy.typing import NDArray

from linrank.kernels.ranking import LONGEST_INTEGER, spell_integers
from linrank.kernels.rows import Codes, Doubles, Positions
from linrank.kernels.text import PADDING, fingerprint_joined
from linrank.model.columns import Categories, Table
from linrank.model.records import column_of
from linrank.model.schema import ColumnSpec
from linrank.model.storage import is_array, stored
from linrank.model.vocabulary import Text, Vocabulary


@stored("catalog")
@dataclass(frozen=True, eq=False)
class Catalog:
    """Row i of ``table`` describes ``ids[i]``. One more row, of missing values, is a stranger's.

    The first ``listed`` ids are the catalogue proper. Any others occur in the log alone.
    """

    id_column: str
    ids: Vocabulary
    table: Table
    listed: int
    log_counts: Positions  # [row]: the rows of the training log with this id
    times: Doubles | None = None  # [row]: of the latest of those rows. Only updates need them.

    def is_sound(self) -> bool:
        n_rows = len(self.ids) + 1
        has_times = self.times is None or is_array(self.times, np.float64, n_rows)
        has_counts = is_array(self.log_counts, np.int64, n_rows)
        return (
            self.table.n_rows == n_rows
            and self.listed in range(n_rows)
            and has_counts
            and has_times
        )

    @property
    def stranger(self) -> int:
        return len(self.ids)

    def rows_of(self, ids: Categories) -> Positions:
        return self._rows(self.ids.find(ids.values, ids.codes))

    def rows_of_values(self, ids: Sequence[Any], spec: ColumnSpec) -> Positions:
        """The same for Python values. Plain strings and integers are not interned on the way."""
        keys = _keys(ids)
        if keys is None:
            return self.rows_of(cast(Categories, column_of(ids, spec)))
        return self._rows(self.ids.search(keys))

    def seen(self, ids: Categories) -> NDArray[np.bool_]:
        """Whether each id occurs in the training log."""
        return self.log_counts[self.rows_of(ids)] > 0

    @cached_property
    def with_ids(self) -> Table:
        """The table with its id column. The stranger's id is a blank, which no input can spell."""
        end = self.ids.offsets[-1]
        ids = Vocabulary(
            np.insert(self.ids.data, end, ord(" ")), np.append(self.ids.offsets, end + 1)
        )
        column = Categories(ids, np.arange(len(ids), dtype=np.int32))
        return self.table.with_columns({self.id_column: column})

    def join(self, table: Table, wanted: Iterable[str]) -> Table:
        """Add the wanted columns that are stored here and that ``table`` lacks."""
        lacking = self.table.select(name for name in wanted if name not in table)
        if not lacking.columns or self.id_column not in table:
            return table
        return table.with_columns(lacking.take(self.rows_of(table[self.id_column])).columns)

    def _rows(self, codes: Codes) -> Positions:
        return np.where(codes < 0, np.int64(self.stranger), codes)


def _keys(ids: Sequence[Any]) -> Positions | None:
    """The keys of ids that are all strings or all 64-bit integers. Otherwise None."""
    try:
        return _integer_keys(ids) if ids and type(ids[0]) is int else _string_keys(ids)
    except (TypeError, struct.error):
        return None


def _string_keys(ids: Sequence[str]) -> Positions | None:
    data = np.frombuffer(bytearray("\0".join(ids) + "\0" * PADDING, "utf-8", "replace"), np.uint8)
    keys = np.empty(len(ids), np.int64)
    # It stops short if an id has a zero of its own.
    return keys if fingerprint_joined(data, keys) == len(data) - PADDING else None


def _integer_keys(ids: Sequence[int]) -> Positions | None:
    numbers = np.empty(len(ids), np.int64)
    struct.Struct(f"{len(ids)}q").pack_into(numbers.data, 0, *ids)
    # True and False pass for 1 and 0 there, but are spelled otherwise.
    suspects = (numbers.view(np.uint64) < 2).nonzero()[0].tolist()
    if any(type(ids[place]) is bool for place in suspects):
        return None
    data = np.empty(len(ids) * LONGEST_INTEGER + PADDING, np.uint8)
    text = Text(data, np.empty_like(numbers), np.empty_like(numbers))
    spell_integers(numbers, *text)
    return text.keys()
