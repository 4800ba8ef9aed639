"""The encoding: the one transform from a table to sparse rows."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from linrank.kernels.assembling import place_lists, place_singles
from linrank.kernels.libsvm import FIELD_BITS
from linrank.kernels.rows import Codes, Positions, Rows, look_up, offsets_of
from linrank.model.columns import Indexed, Table, without_repeats
from linrank.model.fields import SHARED, CrossField, Field, Slots
from linrank.model.schema import INDEXED_FEATURES
from linrank.model.storage import is_array, stored
from linrank.model.vocabulary import KeyIndex
from linrank.threads import parallel_map, spans

_ENTRIES_IN_CACHE = 1 << 17
_ROWS_WORTH_THREADS = 50_000


@stored("table encoding")
@dataclass(frozen=True, eq=False)
class TableEncoding:
    """Fields, in order. Their slots, one field after another, are the features."""

    fields: Sequence[Field]

    def is_sound(self) -> bool:
        crosses = [(n, f) for n, f in enumerate(self.fields) if isinstance(f, CrossField)]
        return all(
            len(f.parents) == 2 and 0 <= min(f.parents) <= max(f.parents) < n for n, f in crosses
        )

    @cached_property
    def starts(self) -> Positions:
        """Each field's first feature, and then the number of features."""
        return offsets_of(np.array([field.size for field in self.fields], np.int64))

    @property
    def n_features(self) -> int:
        return int(self.starts[-1])

    @property
    def field_names(self) -> list[str]:
        return [field.name for field in self.fields]

    @cached_property
    def feature_fields(self) -> Codes:
        """The field of each feature."""
        return np.repeat(np.arange(len(self.fields), dtype=np.int32), np.diff(self.starts))

    def columns_of(self, number: int) -> set[str]:
        """The columns that a field draws on."""
        field = self.fields[number]
        if isinstance(field, CrossField):
            return set().union(*map(self.columns_of, field.parents))
        return {field.column}

    def feature_name(self, feature: int) -> str:
        number = int(self.feature_fields[feature])
        slot = int(feature - self.starts[number])
        return f"{self.fields[number].name}={self._describe(number, slot)}"

    def transform(self, table: Table, n_jobs: int | None = None) -> Rows:
        slots = self.slots(table, range(len(self.fields)), n_jobs=n_jobs)
        return self.assemble(slots, table.n_rows, n_jobs)

    def slots(
        self,
        table: Table,
        numbers: Iterable[int],
        parents: dict[int, Slots] | None = None,
        n_jobs: int | None = None,
    ) -> dict[int, Slots]:
        """The slots of these fields. A cross finds its parents among them, or in ``parents``."""

        def from_column(number: int) -> Slots | None:
            field = self.fields[number]
            return None if isinstance(field, CrossField) else field.slots(table[field.column])

        numbers = list(numbers)
        threads = n_jobs if table.n_rows > _ROWS_WORTH_THREADS else 1
        known = dict(parents or {})
        for number, slots in zip(numbers, parallel_map(from_column, numbers, threads), strict=True):
            field = self.fields[number]
            if isinstance(field, CrossField):
                slots = field.slots(*(known[parent] for parent in field.parents))
            assert slots is not None
            known[number] = slots
        return {number: known[number] for number in numbers}

    def assemble(self, slots: dict[int, Slots], n_rows: int, n_jobs: int | None = None) -> Rows:
        """Rows that hold these fields' features."""
        lists = {number: each for number, each in slots.items() if isinstance(each, Rows)}
        singles = {number: each for number, each in slots.items() if not isinstance(each, Rows)}
        offsets = np.arange(n_rows + 1) * len(singles)
        for each in lists.values():
            offsets += each.offsets
        values = np.empty(offsets[-1], np.float32) if lists else None
        rows = Rows(offsets, np.empty(offsets[-1], np.int32), values)
        shifts = self.starts[list(singles)].astype(np.int32)

        def fill(span: tuple[int, int]) -> None:
            ends = offsets[slice(*span)].copy()
            if singles:
                block = np.concatenate([each[slice(*span)] for each in singles.values()])
                place_singles(block.reshape(len(singles), -1), shifts, ends, rows)
            for number, each in lists.items():
                place_lists(each, self.starts[number], span[0], ends, rows)

        # An odd number of rows keeps a block's fields out of each other's cache sets.
        block_rows = max(1024, _ENTRIES_IN_CACHE // max(len(slots), 1)) | 17
        parallel_map(fill, spans(n_rows, block_rows), n_jobs if n_rows > _ROWS_WORTH_THREADS else 1)
        return rows

    def _describe(self, number: int, slot: int) -> str:
        field = self.fields[number]
        if not isinstance(field, CrossField):
            return field.describe(slot)
        if not slot:
            return SHARED
        return " × ".join(map(self._describe, field.parents, field.parent_slots(slot)))


@stored("index encoding")
@dataclass(frozen=True, eq=False)
class IndexEncoding:
    """For libsvm and libffm: feature i is the index ``keys[i]``. Other indices are dropped.

    With fields, a key is ``index << 12 | field``.
    """

    keys: Positions
    with_fields: bool

    def is_sound(self) -> bool:
        return is_array(self.keys, np.int64, None)

    @classmethod
    def by_field(cls, keys: Positions, with_fields: bool) -> "IndexEncoding":
        """With these keys, each field's together."""
        fields = cls(keys, with_fields).feature_fields.astype(np.int16)
        return cls(keys[np.argsort(fields, kind="stable")], with_fields)

    @property
    def n_features(self) -> int:
        return len(self.keys)

    @property
    def field_names(self) -> list[str]:
        return [str(field) for field in self._fields[0]] if self.with_fields else [INDEXED_FEATURES]

    @property
    def feature_fields(self) -> Codes:
        return self._fields[1]

    def feature_name(self, feature: int) -> str:
        index, field = divmod(int(self.keys[feature]), 1 << FIELD_BITS)
        return f"{field}:{index}" if self.with_fields else str(self.keys[feature])

    def transform(self, table: Table, n_jobs: int | None = None) -> Rows:
        column: Indexed = table[INDEXED_FEATURES]
        recoding, rows = self._index.find(column.keys), column.rows
        rows = rows._replace(features=look_up(recoding, rows.features, n_jobs))
        if recoding.min(initial=0) >= 0:
            return rows
        values = None if rows.values is None else rows.values.copy()
        return without_repeats(Rows(rows.offsets.copy(), rows.features, values), self.n_features)

    @cached_property
    def _index(self) -> KeyIndex:
        return KeyIndex(self.keys)

    @cached_property
    def _fields(self) -> tuple[Positions, Codes]:
        """The fields as written, and each feature's place among them."""
        written = self.keys & ((1 << FIELD_BITS) - 1 if self.with_fields else 0)
        present = np.bincount(written) > 0
        return np.flatnonzero(present), (np.cumsum(present, dtype=np.int32) - np.int32(1))[written]


Encoding = TableEncoding | IndexEncoding
