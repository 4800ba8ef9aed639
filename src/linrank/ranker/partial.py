"""Encoding only some of a model's fields, such as the user's or the item's."""

from collections.abc import Iterable, Sequence, Set
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple, Self

from linrank.kernels.rows import Codes, Positions, Rows
from linrank.model.catalog import Catalog
from linrank.model.columns import Table
from linrank.model.encoding import Encoding, TableEncoding
from linrank.model.fields import CrossField


@dataclass(frozen=True, eq=False)
class PartialEncoding(TableEncoding):
    """Its rows hold only the fields with these ``numbers``. Features are numbered as ever."""

    numbers: Sequence[int]

    @classmethod
    def of(cls, whole: TableEncoding, numbers: Iterable[int]) -> Self:
        return cls(whole.fields, list(numbers))

    @cached_property
    def columns(self) -> set[str]:
        return set().union(*map(self.columns_of, self.numbers))

    def transform(self, table: Table, n_jobs: int | None = 1) -> Rows:
        slots = self.slots(table, self._with_parents, n_jobs=n_jobs)
        return self.assemble({n: slots[n] for n in self.numbers}, table.n_rows, n_jobs)

    def stored(self, catalog: Catalog, rows: Positions) -> Table:
        """Those of its columns that a catalogue holds."""
        return catalog.with_ids.select(self.columns).take(rows)

    def stored_rows(self, catalog: Catalog, rows: Positions) -> Rows:
        return self.transform(self.stored(catalog, rows))

    @cached_property
    def _with_parents(self) -> list[int]:
        needed = set(self.numbers)
        for number, field in reversed(list(enumerate(self.fields))):
            if number in needed and isinstance(field, CrossField):
                needed.update(field.parents)
        return sorted(needed)


def id_features(encoding: Encoding, catalog: Catalog) -> Codes | None:
    """The feature of each id in a catalogue, unless the model does not use the ids."""
    if not isinstance(encoding, TableEncoding) or catalog.id_column not in encoding.field_names:
        return None
    number = encoding.field_names.index(catalog.id_column)
    return PartialEncoding.of(encoding, [number]).transform(catalog.with_ids).features


class Sides(NamedTuple):
    """The fields that use none of the item's columns, only those, and some of both."""

    request: PartialEncoding
    item: PartialEncoding
    mixed: PartialEncoding

    @classmethod
    def of(cls, encoding: TableEncoding, item_columns: Set[str]) -> Self:
        request, item, mixed = groups = list[int](), list[int](), list[int]()
        for number in range(len(encoding.fields)):
            used = encoding.columns_of(number)
            group = item if used <= item_columns else mixed if used & item_columns else request
            group.append(number)
        return cls(*(PartialEncoding.of(encoding, numbers) for numbers in groups))
