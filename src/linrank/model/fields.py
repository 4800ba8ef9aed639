"""Fields. Each turns a column, or two other fields, into numbered *slots*: its features.

A field gives every row one slot, or a list of slots with values. Slot 0 is the shared slot, for
rare and unseen values; for numbers and times, it means missing.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Literal

import numpy as np
from numpy.typing import NDArray

from linrank.kernels.rows import Codes, Doubles, Positions, Rows, offsets_of
from linrank.model.columns import Categories, Lists, Numbers, without_repeats
from linrank.model.storage import is_array, stored
from linrank.model.vocabulary import KeyIndex, Vocabulary

Slots = Codes | Rows
SHARED, MISSING = "(rare)", "(missing)"
WEEKDAYS = "Monday", "Tuesday", "Wednesday", "Thursday", "Friday", "Saturday", "Sunday"


@dataclass(frozen=True, eq=False)
class _ValueField:
    column: str
    values: Vocabulary

    @property
    def name(self) -> str:
        return self.column

    @property
    def size(self) -> int:
        return 1 + len(self.values)

    def describe(self, slot: int) -> str:
        return (self.values[slot - 1] or MISSING) if slot else SHARED

    def _look_up(self, column: Categories) -> Codes:
        slots = self.values.find(column.values, column.codes)
        slots += 1
        return slots


@stored("category field")
@dataclass(frozen=True, eq=False)
class CategoryField(_ValueField):
    """Value i of the vocabulary has slot i + 1."""

    def slots(self, column: Categories) -> Codes:
        return self._look_up(column)


@stored("tags field")
@dataclass(frozen=True, eq=False)
class TagsField(_ValueField):
    """A row's n distinct slots each have the value 1/√n, so that long lists do not dominate."""

    def slots(self, column: Lists) -> Rows:
        found = Rows(column.offsets.copy(), self._look_up(column.items), None)
        rows = without_repeats(found, self.size)
        lengths = np.diff(rows.offsets)
        return rows._replace(values=np.repeat((lengths**-0.5).astype(np.float32), lengths))


@stored("number field")
@dataclass(frozen=True, eq=False)
class NumberField:
    """A number's slot is one more than the count of edges at or below it."""

    column: str
    edges: Doubles

    @property
    def name(self) -> str:
        return self.column

    @property
    def size(self) -> int:
        return 2 + len(self.edges)

    def is_sound(self) -> bool:
        return is_array(self.edges, np.float64, None) and bool(
            (np.diff(self.edges, prepend=-np.inf) >= 0).all()
        )

    def slots(self, column: Numbers) -> Codes:
        slots = self.edges.searchsorted(column.values, side="right").astype(np.int32) + np.int32(1)
        slots[np.isnan(column.values)] = 0
        return slots

    def describe(self, slot: int) -> str:
        bounds = [-np.inf, *self.edges, np.inf]
        return f"[{bounds[slot - 1]:.10g}, {bounds[slot]:.10g})" if slot else MISSING


@stored("code field", version=2)
@dataclass(frozen=True, eq=False)
class CodeField:
    """Whole numbers as categories, beside their bins: the number ``keys[i]`` has slot i + 1."""

    column: str
    keys: Positions

    @property
    def name(self) -> str:
        return f"{self.column}.code"

    @property
    def size(self) -> int:
        return 1 + len(self.keys)

    def is_sound(self) -> bool:
        return is_array(self.keys, np.int64, None)

    @cached_property
    def _index(self) -> KeyIndex:
        return KeyIndex(self.keys)

    def slots(self, column: Numbers) -> Codes:
        is_code = are_codes(column.values)
        slots = self._index.find(np.where(is_code, column.values, 0).astype(np.int64))
        return np.where(is_code, slots + np.int32(1), np.int32(0))

    def describe(self, slot: int) -> str:
        return str(self.keys[slot - 1]) if slot else SHARED


def are_codes(numbers: Doubles) -> NDArray[np.bool_]:
    return np.asarray((np.abs(numbers) < 2.0**53) & (np.floor(numbers) == numbers))


@stored("time field")
@dataclass(frozen=True, eq=False)
class TimeField:
    """The hour (0 to 23) or weekday (Monday is 0) of a time, in UTC, plus one."""

    column: str
    part: Literal["hour", "weekday"]

    @property
    def name(self) -> str:
        return f"{self.column}.{self.part}"

    @property
    def size(self) -> int:
        return 1 + (24 if self.part == "hour" else 7)

    def slots(self, column: Numbers) -> Codes:
        known = np.isfinite(column.values)
        hours = np.floor(np.where(known, column.values, 0) / 3600).astype(np.int64)
        thursday = 3  # 1 January 1970
        part = hours % 24 if self.part == "hour" else (hours // 24 + thursday) % 7
        return np.where(known, part + 1, 0).astype(np.int32)

    def describe(self, slot: int) -> str:
        if not slot:
            return MISSING
        return str(slot - 1) if self.part == "hour" else WEEKDAYS[slot - 1]


@stored("cross field")
@dataclass(frozen=True, eq=False)
class CrossField:
    """Pairs of slots of two earlier fields. The pair with ``keys[i]`` has slot i + 1."""

    name: str
    parents: Sequence[int]
    keys: Positions  # left slot << 32 | right slot

    @property
    def size(self) -> int:
        return 1 + len(self.keys)

    def is_sound(self) -> bool:
        return is_array(self.keys, np.int64, None)

    @cached_property
    def _index(self) -> KeyIndex:
        return KeyIndex(self.keys)

    def slots(self, left: Slots, right: Slots) -> Slots:
        keys, pairs = pair_up(left, right)
        slots = self._index.find(keys) + np.int32(1)
        if pairs is None:
            return slots
        return without_repeats(pairs._replace(features=slots), self.size)

    def parent_slots(self, slot: int) -> tuple[int, int]:
        return divmod(int(self.keys[slot - 1]), 1 << 32)


ColumnField = CategoryField | TagsField | NumberField | CodeField | TimeField
Field = ColumnField | CrossField


def as_rows(slots: Slots) -> Rows:
    return slots if isinstance(slots, Rows) else Rows(np.arange(len(slots) + 1), slots, None)


def pair_up(left: Slots, right: Slots) -> tuple[Positions, Rows | None]:
    """The key of each pair of a row's left and right slots.

    If either side has lists, the rows that hold the pairs come too, with the values' products.
    """
    if not isinstance(left, Rows) and not isinstance(right, Rows):
        return left.astype(np.int64) << 32 | right, None
    left, right = as_rows(left), as_rows(right)
    rows = left.row_numbers()
    partners = right.take(rows)
    lengths = np.diff(partners.offsets)
    keys = np.repeat(left.features.astype(np.int64) << 32, lengths) | partners.features
    values = np.repeat(left.dense_values(), lengths) * partners.dense_values()
    offsets = offsets_of(np.diff(left.offsets) * np.diff(right.offsets))
    return keys, Rows(offsets, partners.features, values)
