"""What a column type provides, and the fields that it makes.

A *field* gives every row one *index*, or a list of indices with values: its features, numbered from
0. Index 0 is for missing numbers, and for rare and unseen values: the out-of-vocabulary feature.
"""

from __future__ import annotations

import re
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, ClassVar, Self, cast

import numpy as np

from linrank import defaults
from linrank.config import FeatureOptions
from linrank.features.columns import Column, ColumnSpec
from linrank.features.spellings import as_numbers, as_text, decimal_mark, present, unparsed
from linrank.features.tallies import Tally
from linrank.features.vocabulary import KeyIndex
from linrank.kernels.rows import Codes, Doubles, Positions, Rows
from linrank.runtime import pl
from linrank.storage import is_array

Indices = Codes | Rows
RARE, MISSING = "(rare)", "(missing)"
COLUMN_TYPES: dict[str, ColumnType] = {}


class ColumnType(ABC):
    """How one kind of column is recognised, parsed, counted and turned into fields.

    Defining a subclass with a ``kind`` registers it. Later ones get the first say in ``detect``.
    """

    kind: ClassVar[str]
    takes: ClassVar[str] = "text or a number"  # For messages.
    takes_mappings: ClassVar[bool] = False  # Then a JSON object is one cell, and not columns.
    is_multivalued: ClassVar[bool] = False  # Whether ``most_features`` may pass 1.
    may_be_title: ClassVar[bool] = False  # Then an item's is shown, as well as learnt from.

    def __init_subclass__(cls) -> None:
        if "kind" in vars(cls):
            COLUMN_TYPES[cls.kind] = cls()

    def detect(self, sample: Sample) -> str | None:
        """Why this column is of this kind, if it is."""
        return None

    def spec(self, sample: Sample, reason: str) -> ColumnSpec:
        """All that later files need, to be read as this one is."""
        return ColumnSpec(sample.name, self.kind, reason, decimal=sample.decimal)

    def for_file(self, head: pl.Series, spec: ColumnSpec, file_mark: str | None) -> ColumnSpec:
        """The spec with the spellings that a file's first texts show."""
        return spec

    @abstractmethod
    def parse(self, series: pl.Series, spec: ColumnSpec) -> Column:
        """Raises ``BadCell`` for a value that it cannot read."""

    def parse_values(self, values: Sequence[Any], spec: ColumnSpec) -> Any:
        """A request's values, read as a data frame's. Plain ones may take a quicker way."""
        series = pl.Series(spec.name, list(map(as_text, values)), pl.String)
        return self.parse(series, self.for_file(series, spec, "."))

    def most_features(self, value: Any, spec: ColumnSpec) -> int:
        """How many features a request's value may give a field. Crosses multiply those."""
        return 1

    def new_tally(self, options: FeatureOptions) -> Any:
        """What counts this column, or None if its fields need no counts."""
        return None

    def count(self, tally: Any, column: Any) -> None:  # noqa: B027
        """Add a chunk of the column to its tally."""

    @abstractmethod
    def fields(self, spec: ColumnSpec, tally: Any, options: FeatureOptions) -> list[Field]: ...


@dataclass(frozen=True, eq=False)
class Sample:
    """A column's first values, none missing or padded. ``whole`` reads all of it, in batches."""

    values: pl.Series
    file_mark: str | None
    whole: Iterable[pl.Series]

    @property
    def name(self) -> str:
        return self.values.name

    @property
    def words(self) -> list[str]:
        """Of its name, in lower case."""
        spaced = re.sub(r"([a-z])([A-Z])", r"\1 \2", self.name).lower()
        return re.findall(r"[a-z]+|[^\W\d_a-z]+", spaced)

    @cached_property
    def text(self) -> pl.Series | None:
        """The values, if they are text that is no numbers."""
        if not len(self.values) or self.numbers is not None:
            return None
        if self.values.dtype in (pl.Categorical, pl.Enum):
            return present(self.values.cast(pl.String))
        return self.values if self.values.dtype == pl.String else None

    @property
    def decimal(self) -> str | None:
        return (
            None if self.numbers is None else decimal_mark([self.values]) or self.file_mark or "."
        )

    @cached_property
    def glance(self) -> tuple[pl.Series, pl.Series]:
        """The first few values as numbers, and those of them that are words."""
        values = self.values.head(defaults.FIRST_VALUES)
        return numbers_and_words(values if values.dtype.is_numeric() else values.cast(pl.String))

    @cached_property
    def numbers(self) -> Doubles | None:
        """The finite values, if this is a column of numbers, in whatever spelling."""
        numbers, strays = self.values, self.values[:0]
        if self.values.dtype == pl.String:
            for read in lambda: self.glance, lambda: numbers_and_words(self.values):
                numbers, strays = read()
                if len(strays) > max(1, defaults.STRAY_CELLS * len(numbers)):
                    return None
        elif not self.values.dtype.is_numeric():
            return None
        floats = numbers.cast(pl.Float64).to_numpy()
        finite: Doubles = floats[np.isfinite(floats)]
        # A few numbers beside a word, as in 1, 2, 3, many, are labels.
        if not len(finite) or (len(strays) and len(np.unique(finite)) < 10 * strays.n_unique()):
            return None
        return finite


def numbers_and_words(values: pl.Series) -> tuple[pl.Series, pl.Series]:
    numbers = as_numbers(values, ".")
    if numbers.has_nulls() and values.cast(pl.String).str.contains("[.,]").any():
        numbers = numbers.fill_null(as_numbers(values, ","))
    return numbers, values.gather(unparsed(values, numbers))


class Field(ABC):
    """Subclasses are stored dataclasses."""

    column: (
        str  # A field that is made from earlier ones has none, but their numbers as ``parents``.
    )
    parents: Sequence[int] = ()
    is_dense: ClassVar[bool] = False  # A row has all its indices but 0, with values around zero.
    # For one with parents: its kind and why it was made, and whether a new pair has no feature.
    origin: ClassVar[tuple[str, str]] = "cross", "as asked"
    skips_new_pairs: ClassVar[bool] = False
    pairs_parents: ClassVar[bool] = False  # Each of one parent's entries meets each of the other's.

    @property
    def name(self) -> str:
        return self.column

    @property
    @abstractmethod
    def size(self) -> int: ...

    @property
    def usual_entries(self) -> int:
        """About how many of its features a row has."""
        return 1

    def suits(self, parents: Sequence[Field]) -> bool:
        """Whether it can be made from these, as a model file may claim."""
        return len(parents) in (0, 2)

    @abstractmethod
    def encode(self, *inputs: Any) -> Indices:
        """From its column or, if it has parents, from their indices."""

    @abstractmethod
    def describe(self, index: int) -> str: ...

    def parent_indices(self, index: int) -> Sequence[int]:
        """The parents' indices that this one stands for, if any. They then describe it."""
        return ()

    def renumbered(self, moved: Callable[[Positions], Positions]) -> Self:
        """After its parents have grown. ``moved`` gives pairs' new keys, negative if gone."""
        return self

    def places_in(self, other: Field) -> Positions | None:
        """The index nearest each of its own, in the same field as fitted to other rows."""
        return np.arange(self.size) * other.size // self.size  # Bins and knots are in order.


class VocabularyField(Field):
    """A field with a feature for each common value, which an update can add to."""

    @property
    @abstractmethod
    def value_keys(self) -> Positions:
        """The value with key i has the index i + 1."""

    @property
    def size(self) -> int:
        return 1 + len(self.value_keys)

    def places_in(self, other: Field) -> Positions | None:
        if self.parents or not isinstance(other, VocabularyField):  # Parents' indices differ too.
            return None
        return np.append(0, 1 + KeyIndex(other.value_keys).find(self.value_keys))

    def tally(self, tallies: Mapping[str, Any]) -> Tally:
        """The counts of its keys, given the tallies of the columns and crosses."""
        return cast(Tally, tallies[self.name])

    @abstractmethod
    def with_values(self, kept: Positions, new_keys: Positions, tally: Any) -> Self:
        """With the values at these positions, and then those that have these keys."""

    def fitted(self, tallies: Mapping[str, Any], options: FeatureOptions) -> Self:
        """With the values that are common, commonest first."""
        tally = self.tally(tallies)
        common = tally.common(options.min_count, options.max_values)
        return self.with_values(common[:0], tally.keys[common], tally)


class KeyedValues(VocabularyField):
    """Its values are whole numbers, and are their own ``keys``."""

    keys: Positions

    def is_sound(self) -> bool:
        return is_array(self.keys, np.int64, None)

    @property
    def value_keys(self) -> Positions:
        return self.keys

    def with_values(self, kept: Positions, new_keys: Positions, tally: Any) -> Self:
        return cast(
            Self, replace(cast(Any, self), keys=np.concatenate([self.keys[kept], new_keys]))
        )

    def find(self, keys: Positions) -> Codes:
        return self._index.find(keys) + np.int32(1)

    @cached_property
    def _index(self) -> KeyIndex:
        return KeyIndex(self.keys)
