"""Tables as linrank holds them, whatever they were read from, and their schema.

Text is parsed once, into distinct values and a code per row. A missing category is the empty
string, a missing number or time is NaN, and a missing list holds the empty string.
"""

import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, Literal, Self

import numpy as np
from numpy.typing import NDArray

from linrank.config import FileOptions
from linrank.errors import InputError
from linrank.features.vocabulary import KeyIndex, Text, Vocabulary, intern, merge
from linrank.kernels.arranging import merge_repeats, mix
from linrank.kernels.rows import (
    ROWS_PER_CALL,
    Codes,
    Doubles,
    Floats,
    Positions,
    Rows,
    concatenate_rows,
    count_codes,
    look_up,
    offsets_of,
)
from linrank.kernels.text import fingerprint_floats
from linrank.runtime import parallel_map
from linrank.storage import are_codes_below, are_offsets_to, is_array, is_finite, seldom, stored

# The columns of a table read from libsvm or libffm text.
INDEXED_LABEL, INDEXED_FEATURES = "label", "features"
TYPED_NAME = re.compile(r"(.+):(token|float|token_seq|float_seq)")  # As RecBole writes a header.
stored("file options")(FileOptions)


@stored("categories")
@dataclass(frozen=True, eq=False)
class Categories:
    """One string per row: ``values[codes[row]]``. Some values may be in no row."""

    values: Vocabulary
    codes: Codes

    @classmethod
    def of(cls, text: Text) -> Self:
        return cls(*intern(text.normalised()))

    @classmethod
    def concatenate(cls, parts: Sequence[Self]) -> Self:
        # A few rows taken from a large chunk need not bring all its values along.
        lean = [p.compacted() if 4 * len(p.codes) < len(p.values) else p for p in parts]
        values, recodings = merge([part.values for part in lean])
        pairs = zip(recodings, lean, strict=True)
        return cls(values, np.concatenate([recoding.take(part.codes) for recoding, part in pairs]))

    def is_sound(self) -> bool:
        return are_codes_below(self.codes, len(self.values))

    def __len__(self) -> int:
        return len(self.codes)

    def take(self, rows: Positions) -> "Categories":
        return Categories(self.values, self.codes.take(rows))

    def lean(self) -> "Categories":
        """Compacted, if it is a few rows of a catalogue."""
        return self.compacted() if len(self) < len(self.values) else self

    def counts(self) -> Positions:
        return count_codes(self.codes, len(self.values))

    def compacted(self) -> "Categories":
        """Without the values that no row has, and the rest in order of first appearance."""
        codes, firsts = KeyIndex().add(self.codes.astype(np.int64))
        return Categories(self.values.take(self.codes[firsts]), codes)

    def keys(self) -> Positions:
        """A key per row that is the same for equal values in any chunk."""
        return self.values.keys[self.codes]

    def cell(self, row: int) -> str:
        return self.values[self.codes[row]]


@stored("numbers")
@dataclass(frozen=True, eq=False)
class Numbers:
    """One number per row. A time is seconds since 1970, UTC."""

    values: Doubles

    @classmethod
    def concatenate(cls, parts: Sequence[Self]) -> Self:
        return cls(np.concatenate([part.values for part in parts]))

    def is_sound(self) -> bool:
        return is_array(self.values, np.float64, None)

    def __len__(self) -> int:
        return len(self.values)

    def take(self, rows: Positions) -> "Numbers":
        return Numbers(self.values.take(rows))

    def compacted(self) -> "Numbers":
        return self

    def keys(self) -> Positions:
        return np.where(np.isnan(self.values), np.nan, self.values).view(np.int64)

    def cell(self, row: int) -> float:
        return float(self.values[row])


@dataclass(frozen=True, eq=False)
class Statistics:
    """Several numbers per row, as [row, number]."""

    values: Any

    @classmethod
    def concatenate(cls, parts: Sequence[Self]) -> Self:
        return cls(np.concatenate([part.values for part in parts]))

    def take(self, rows: Positions) -> "Statistics":
        return Statistics(self.values.take(rows, 0))

    def compacted(self) -> "Statistics":
        return self


@stored("lists")
@dataclass(frozen=True, eq=False)
class Lists:
    """A list of strings per row: the rows ``offsets[row]`` to ``offsets[row + 1]`` of ``items``."""

    items: Categories
    offsets: Positions

    @classmethod
    def of(cls, text: Text, offsets: Positions) -> Self:
        """Lists of these items, less repeats and empty strings. Each list has at least ""."""
        values, rows = _tidy_lists(text, offsets, None)
        return cls(Categories(values, rows.features), rows.offsets)

    @classmethod
    def concatenate(cls, parts: Sequence[Self]) -> Self:
        lengths = np.concatenate([np.diff(part.offsets) for part in parts])
        return cls(Categories.concatenate([part.items for part in parts]), offsets_of(lengths))

    def is_sound(self) -> bool:
        return are_offsets_to(self.offsets, len(self.items.codes))

    def __len__(self) -> int:
        return len(self.offsets) - 1

    def take(self, rows: Positions) -> "Lists":
        taken = Rows(self.offsets, self.items.codes, None).take(rows)
        return Lists(Categories(self.items.values, taken.features), taken.offsets)

    def compacted(self) -> "Lists":
        return Lists(self.items.compacted(), self.offsets)

    def keys(self) -> Positions:
        return _sums(self.items.keys(), self.offsets)

    def cell(self, row: int) -> list[str]:
        return [self.items.cell(item) for item in range(self.offsets[row], self.offsets[row + 1])]


@stored("weighted lists", version=2)
@dataclass(frozen=True, eq=False)
class WeightedLists(Lists):
    """Lists with a weight for each of ``items``."""

    weights: Floats

    @classmethod
    def weighing(cls, text: Text, offsets: Positions, weights: Floats) -> Self:
        """As ``Lists.of``. Repeats add up, and an item that weighs nothing is dropped."""
        text = text._replace(ends=np.where(weights == 0, text.starts, text.ends))
        values, rows = _tidy_lists(text, offsets, weights)
        return cls(Categories(values, rows.features), rows.offsets, rows.dense_values())

    @classmethod
    def concatenate(cls, parts: Sequence[Self]) -> Self:
        lists = Lists.concatenate(parts)
        return cls(lists.items, lists.offsets, np.concatenate([part.weights for part in parts]))

    def is_sound(self) -> bool:
        has_weights = is_array(self.weights, np.float32, len(self.items))
        return super().is_sound() and has_weights and is_finite(self.weights)

    def take(self, rows: Positions) -> "WeightedLists":
        taken = Rows(self.offsets, self.items.codes, self.weights).take(rows)
        items = Categories(self.items.values, taken.features)
        return WeightedLists(items, taken.offsets, taken.dense_values())

    def compacted(self) -> "WeightedLists":
        return replace(self, items=self.items.compacted())

    def keys(self) -> Positions:
        return _sums(mixed(self.items.keys()) + self.weights.view(np.int32), self.offsets)

    def cell(self, row: int) -> list[str]:
        weights = self.weights[self.offsets[row] : self.offsets[row + 1]]
        return [f"{tag}:{weight:g}" for tag, weight in zip(super().cell(row), weights, strict=True)]


def _tidy_lists(text: Text, offsets: Positions, weights: Floats | None) -> tuple[Vocabulary, Rows]:
    items = Categories.of(text)
    values, (recoding, (blank,)) = merge([items.values, Vocabulary.of(Text.of([""]))])
    recoding[recoding == blank] = -1
    rows = without_repeats(Rows(offsets.copy(), recoding.take(items.codes), weights), len(values))
    lengths = np.diff(rows.offsets)
    empty = rows.offsets[:-1][lengths == 0]
    weights = None if rows.values is None else np.insert(rows.values, empty, 1)
    codes = np.insert(rows.features, empty, blank)
    return values, Rows(offsets_of(np.maximum(lengths, 1)), codes, weights)


@stored("vectors", version=2)
@dataclass(frozen=True, eq=False)
class Vectors:
    """One vector per row: ``values[codes[row]]``. A missing one is all NaN.

    ``values`` may be the memory of the frame that they were read from, until they are compacted.
    """

    values: Floats
    codes: Codes

    @classmethod
    def of(cls, matrix: Floats) -> Self:
        """With each distinct row of the matrix held once. All that are not finite count as one."""
        return cls(matrix, np.arange(len(matrix), dtype=np.int32))._merged()

    @classmethod
    def concatenate(cls, parts: Sequence[Self]) -> Self:
        lean = [part.lean() for part in parts]
        union = cls.of(np.concatenate([part.values for part in lean]))
        starts = offsets_of(np.array([len(part.values) for part in lean]))
        rows = [part.codes + start for part, start in zip(lean, starts, strict=False)]
        return cls(union.values, union.codes[np.concatenate(rows)])

    def _merged(self) -> Self:
        codes, firsts = KeyIndex().add(self.value_keys)
        return self if len(firsts) == len(codes) else type(self)(self.values[firsts], codes)

    def is_sound(self) -> bool:
        return (
            is_array(self.values, np.float32, None, None)
            and are_codes_below(self.codes, len(self.values))
            and bool(np.isfinite(self.values[self.filled]).all())
        )

    def __len__(self) -> int:
        return len(self.codes)

    @property
    def filled(self) -> NDArray[np.bool_]:
        """Which of ``values`` are not the missing one."""
        return np.asarray(~np.isnan(self.values[:, 0]))

    @cached_property
    def value_keys(self) -> Positions:
        keys, bits = np.empty(len(self.values), np.int64), self.values.view(np.uint32)
        bits.flags.writeable = False  # As a frame's are, so that one kernel serves all.
        fingerprint_floats(bits, keys)
        return keys

    def lean(self) -> "Vectors":
        """Compacted, if it is a few rows of a catalogue."""
        return self.compacted() if len(self) < len(self.values) else self

    def take(self, rows: Any) -> "Vectors":
        return Vectors(self.values, self.codes.take(rows))

    def compacted(self) -> "Vectors":
        codes, firsts = KeyIndex().add(self.codes.astype(np.int64))
        return Vectors(self.values[self.codes[firsts]], codes)

    def keys(self) -> Positions:
        return self.value_keys[self.codes]

    def cell(self, row: int) -> list[float] | None:
        vector = self.values[self.codes[row]]
        return None if np.isnan(vector[0]) else list(vector.tolist())


@dataclass(frozen=True, eq=False)
class Indexed:
    """The entries of libsvm or libffm lines. A feature of ``rows`` is a position in ``indices``."""

    indices: Positions
    rows: Rows

    @classmethod
    def concatenate(cls, parts: Sequence[Self]) -> Self:
        index = KeyIndex()
        recoded = [
            part.rows._replace(features=look_up(index.add(part.indices)[0], part.rows.features))
            for part in (p.compacted() if p.rows.n_entries < len(p.indices) else p for p in parts)
        ]
        return cls(index.keys, concatenate_rows(recoded))

    def take(self, rows: Positions) -> "Indexed":
        return Indexed(self.indices, self.rows.take(rows))

    def compacted(self) -> "Indexed":
        codes, firsts = KeyIndex().add(self.rows.features.astype(np.int64))
        return Indexed(self.indices[self.rows.features[firsts]], self.rows._replace(features=codes))

    def keys(self) -> Positions:
        values = self.rows.dense_values().view(np.int32)
        return _sums(mixed(self.indices)[self.rows.features] + values, self.rows.offsets)


Column = Categories | Numbers | Lists | Vectors | Indexed


def _sums(keys: Positions, offsets: Positions) -> Positions:
    return np.diff(offsets_of(mixed(keys))[offsets])


def mixed(keys: Positions) -> Positions:
    bits = keys.astype(np.uint64)
    mix(bits)
    return bits.view(np.int64)


def concatenate_columns(parts: Sequence[Any]) -> Any:
    """Columns of one kind, one after another."""
    return parts[0] if len(parts) == 1 else type(parts[0]).concatenate(parts)


def without_repeats(rows: Rows, n_features: int) -> Rows:
    """Drop negative features and add up repeated ones. This overwrites ``rows``."""
    merge_repeats(rows, np.full(n_features, -1, np.int64))
    end = rows.offsets[-1]
    values = None if rows.values is None else rows.values[:end]
    return Rows(rows.offsets, rows.features[:end], values)


@stored("table")
@dataclass(frozen=True, eq=False)
class Table:
    """Named columns of equal length. The schema says which class each column has."""

    n_rows: int
    columns: dict[str, Any] = field(default_factory=dict)

    @classmethod
    def concatenate(cls, parts: Sequence[Self]) -> Self:
        columns = {
            name: concatenate_columns([part[name] for part in parts]) for name in parts[0].columns
        }
        return cls(sum(part.n_rows for part in parts), columns)

    def is_sound(self) -> bool:
        return all(len(column) == self.n_rows for column in self.columns.values())

    def __getitem__(self, name: str) -> Any:
        return self.columns[name]

    def __contains__(self, name: object) -> bool:
        return name in self.columns

    def take(self, rows: Positions, n_jobs: int | None = 1) -> "Table":
        if n_jobs == 1 or len(rows) < ROWS_PER_CALL:
            return Table(len(rows), {name: each.take(rows) for name, each in self.columns.items()})
        taken = parallel_map(lambda column: column.take(rows), self.columns.values(), n_jobs)
        return Table(len(rows), dict(zip(self.columns, taken, strict=True)))

    def compacted(self) -> "Table":
        return Table(self.n_rows, {name: each.compacted() for name, each in self.columns.items()})

    def keys(self, names: Iterable[str]) -> Positions:
        """A key per row that is the same, in any chunk, for rows that agree in these columns."""
        keys = np.zeros(self.n_rows, np.int64)
        for column in self.select(names).columns.values():
            keys = mixed(keys + column.keys())
        return keys

    def draws(self, names: Iterable[str], seed: int = 0) -> Doubles:
        """The same as random numbers from 0 to 1."""
        return np.asarray(mixed(self.keys(names) + seed).view(np.uint64) / 2.0**64)

    def select(self, names: Iterable[str]) -> "Table":
        """Those of the named columns that the table has."""
        return Table(self.n_rows, {name: self[name] for name in names if name in self})

    def with_columns(self, columns: dict[str, Any]) -> "Table":
        return Table(self.n_rows, self.columns | columns)


@stored("column")
@dataclass(frozen=True)
class ColumnSpec:
    """A column's kind, and why. A ``shown`` column, such as a title, is text and no feature."""

    name: str
    kind: str
    reason: str = ""
    # A date's form, for strptime; any time of day may follow. None is ISO 8601, or a count.
    time_format: str | None = None
    decimal: str | None = None  # The decimal mark, if the training file had numbers here.
    separator: str | None = seldom(None)  # Between tags, besides | and the commas in brackets.
    is_id: bool = seldom(False)  # Whether marks such as NA are missing values.
    is_title: bool = seldom(False)  # An item's text, which is shown as well as learnt from.
    length: int = seldom(0)  # Of a vector.

    @property
    def is_learnable(self) -> bool:
        return self.kind != "shown"

    @property
    def is_shown(self) -> bool:
        return self.is_title or not self.is_learnable


@stored("schema")
@dataclass(frozen=True)
class Schema:
    columns: dict[str, ColumnSpec]
    features: list[str]  # The columns that the encoding draws on.
    label: str | None = None
    user: str | None = None
    item: str | None = None
    time: str | None = None
    weight: str | None = None
    header: list[str] = field(default_factory=list)  # The training log's columns, in order.
    headerless: bool = False
    sparse_format: Literal["libsvm", "libffm"] | None = None
    # Rows that agree in these columns were shown together.
    request: list[str] = field(default_factory=list)
    position: str | None = None
    top_position: float | None = None
    file_options: FileOptions | None = seldom(None)

    def learning(self, specs: Sequence[ColumnSpec]) -> "Schema":
        """With these columns among the features, read as these specs say."""
        columns = {spec.name: spec for spec in specs}
        features = list(dict.fromkeys([*self.features, *columns]))
        return replace(self, columns=self.columns | columns, features=features)


def same_names(typed: str, names: Sequence[str]) -> list[str]:
    """The name as typed or, failing that, in any letter case, with or without a RecBole type."""
    if typed in names:
        return [typed]
    folded = folded_name(typed.strip())
    return [name for name in names if folded_name(name) == folded]


def folded_name(name: str) -> str:
    name = name.casefold()
    return found[1] if ":" in name and (found := TYPED_NAME.fullmatch(name)) else name


def listed(names: Sequence[str]) -> str:
    return ", ".join([*(name[:60] for name in names[:60]), *(["…"] if len(names) > 60 else [])])


def matching(typed: str, names: Sequence[str]) -> list[str]:
    found = same_names(typed, names)
    if not found:
        raise InputError(f"there is no column {typed!r}; choose from {listed(names)}")
    return found


def check_requests(table: Table, name: str) -> None:
    if name in table and not table[name].values.filled[table[name].codes].all():
        raise InputError(f"some rows have no {name!r}; give each row its request")


def require(needed: Iterable[str], present: Iterable[str]) -> None:
    """Refuse input that lacks a column which the model needs."""
    present = set(present)
    if lacking := [name for name in needed if name not in present]:
        raise InputError(
            f"the model needs {', '.join(map(repr, lacking))}, which the input lacks; "
            "add it as a column or, to rank, as context"
        )
