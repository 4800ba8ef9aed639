"""The encoding: the one transform from a table to sparse rows."""

from collections.abc import Iterable, Sequence, Set
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple, Self

import numpy as np

from linrank.features.catalog import Catalog
from linrank.features.columns import INDEXED_FEATURES, Indexed, Table, without_repeats
from linrank.features.types.base import Field, Indices
from linrank.features.vocabulary import KeyIndex
from linrank.kernels.arranging import place_lists, place_singles
from linrank.kernels.libsvm import FIELD_BITS
from linrank.kernels.rows import Codes, Positions, Rows, look_up, offsets_of
from linrank.runtime import parallel_map, spans
from linrank.storage import is_array, stored

_ENTRIES_IN_CACHE = 1 << 17
_ROWS_WORTH_THREADS = 50_000


@stored("table encoding")
@dataclass(frozen=True, eq=False)
class TableEncoding:
    """Fields, in order. Their indices, one field after another, are the features."""

    fields: Sequence[Field]

    def is_sound(self) -> bool:
        numbered = enumerate(self.fields)
        return all(
            all(0 <= p < n for p in f.parents) and f.suits([self.fields[p] for p in f.parents])
            for n, f in numbered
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
        return (
            set().union(*map(self.columns_of, field.parents)) if field.parents else {field.column}
        )

    def feature_name(self, feature: int) -> str:
        number = int(self.feature_fields[feature])
        index = int(feature - self.starts[number])
        return f"{self.fields[number].name}={self._describe(number, index)}"

    def transform(self, table: Table, n_jobs: int | None = None) -> Rows:
        indices = self.indices(table, range(len(self.fields)), n_jobs=n_jobs)
        return self.assemble(indices, table.n_rows, n_jobs)

    def indices(
        self, table: Table, numbers: Iterable[int], n_jobs: int | None = None
    ) -> dict[int, Indices]:
        """Those of these fields, among which a cross must have its parents."""
        fields = {number: self.fields[number] for number in numbers}
        plain = {number: field for number, field in fields.items() if not field.parents}
        threads = n_jobs if table.n_rows > _ROWS_WORTH_THREADS else 1
        encoded = parallel_map(
            lambda field: field.encode(table[field.column]), plain.values(), threads
        )
        found = dict(zip(plain, encoded, strict=True))
        for number, field in fields.items():
            if field.parents:
                found[number] = field.encode(*(found[parent] for parent in field.parents))
        return found

    def assemble(self, indices: dict[int, Indices], n_rows: int, n_jobs: int | None = None) -> Rows:
        """Rows that hold these fields' features."""
        lists = {number: each for number, each in indices.items() if isinstance(each, Rows)}
        singles = {number: each for number, each in indices.items() if not isinstance(each, Rows)}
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
        block_rows = max(1024, _ENTRIES_IN_CACHE // max(len(indices), 1)) | 17
        parallel_map(fill, spans(n_rows, block_rows), n_jobs if n_rows > _ROWS_WORTH_THREADS else 1)
        return rows

    def _describe(self, number: int, index: int) -> str:
        field = self.fields[number]
        parts = map(self._describe, field.parents, field.parent_indices(index))
        return " × ".join(parts) or field.describe(index)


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
    def by_field(cls, keys: Positions) -> "IndexEncoding":
        """With these keys that have fields, each field's together."""
        fields = cls(keys, True).feature_fields.astype(np.int16)
        return cls(keys[np.argsort(fields, kind="stable")], True)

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
        recoding, rows = self._index.find(column.indices), column.rows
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


class FieldSubset:
    """Encodes only the fields with these ``numbers``. Features are numbered as in the whole."""

    def __init__(self, whole: TableEncoding, numbers: Iterable[int]) -> None:
        self._whole, self.numbers, self.n_features = whole, list(numbers), whole.n_features
        self.columns = set().union(*map(whole.columns_of, self.numbers))
        needed = set(self.numbers)
        for number, field in reversed(list(enumerate(whole.fields))):
            needed.update(field.parents if number in needed else ())
        self._with_parents = sorted(needed)

    def transform(self, table: Table, n_jobs: int | None = 1) -> Rows:
        if len(self._with_parents) == 1:  # As for a request's value, which has no time to spare.
            field = self._whole.fields[number := self.numbers[0]]
            own = field.encode(table[field.column])
            if isinstance(own, Rows) and own.values is not None:
                return Rows(own.offsets, own.features + self._whole.starts.item(number), own.values)
            return self._whole.assemble({number: own}, table.n_rows, n_jobs)
        indices = self._whole.indices(table, self._with_parents, n_jobs)
        return self._whole.assemble({n: indices[n] for n in self.numbers}, table.n_rows, n_jobs)

    def stored(self, catalog: Catalog, rows: Positions) -> Table:
        """Those of its columns that a catalogue holds."""
        return catalog.with_ids.select(self.columns).take(rows)

    def stored_rows(self, catalog: Catalog, rows: Positions) -> Rows:
        return self.transform(self.stored(catalog, rows))


def dense_features(encoding: Encoding) -> list[range]:
    """The features of each dense field."""
    if not isinstance(encoding, TableEncoding):
        return []
    numbers = (number for number, field in enumerate(encoding.fields) if field.is_dense)
    return [range(*encoding.starts[number : number + 2]) for number in numbers]


def id_features(encoding: Encoding, catalog: Catalog) -> Codes | None:
    """The feature of each id in a catalogue, unless the model does not use the ids."""
    if not isinstance(encoding, TableEncoding) or catalog.id_column not in encoding.field_names:
        return None
    number = encoding.field_names.index(catalog.id_column)
    return FieldSubset(encoding, [number]).transform(catalog.with_ids).features


class FieldGroups(NamedTuple):
    """The fields that use none of the item's columns, only those, and some of both."""

    request: FieldSubset
    item: FieldSubset
    mixed: FieldSubset

    @classmethod
    def of(cls, encoding: TableEncoding, item_columns: Set[str]) -> Self:
        request, item, mixed = groups = list[int](), list[int](), list[int]()
        for number in range(len(encoding.fields)):
            used = encoding.columns_of(number)
            group = item if used <= item_columns else mixed if used & item_columns else request
            group.append(number)
        return cls(*(FieldSubset(encoding, numbers) for numbers in groups))
