"""Everything that a model file holds."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from linrank.errors import InputError
from linrank.kernels.rows import Rows
from linrank.model.catalog import Catalog
from linrank.model.columns import Table, concatenate_columns
from linrank.model.encoding import Encoding
from linrank.model.records import Record, table_of
from linrank.model.schema import Schema
from linrank.model.seen import Seen
from linrank.model.storage import Arrays, stored
from linrank.model.target import Target
from linrank.model.weights import Weights


@stored("model")
@dataclass(frozen=True, eq=False)
class Model:
    schema: Schema
    target: Target
    encoding: Encoding
    weights: Weights
    users: Catalog | None = None
    items: Catalog | None = None
    training: dict[str, Any] = field(default_factory=dict)  # Settings and results, as JSON.
    optimizer_state: Arrays = field(default_factory=dict)  # Scoring does not need it.
    positives_only: bool = False  # Negatives were sampled, so scores are not probabilities.
    seen: Seen | None = None

    @property
    def catalogs(self) -> list[Catalog]:
        return [catalog for catalog in (self.users, self.items) if catalog is not None]

    def complete(self, table: Table) -> Table:
        """Add the stored columns that the table lacks, and check that it then has all."""
        for catalog in self.catalogs:
            table = catalog.join(table, self.schema.features)
        require(self.schema.features, table.columns)
        return table

    def encode(self, table: Table, n_jobs: int | None = None) -> Rows:
        return self.encoding.transform(self.complete(table), n_jobs)

    def table_of(self, records: Sequence[Record], names: Sequence[str]) -> Table:
        """These columns, from Python mappings. A key that one lacks takes the stored value."""
        given = {name: np.array([name in record for record in records], bool) for name in names}
        ids = [catalog.id_column for catalog in self.catalogs]
        wanted = dict.fromkeys([*ids, *(name for name in names if given[name].any())])
        table = table_of(records, [self.schema.columns[name] for name in wanted])
        for catalog in self.catalogs:
            rows = catalog.rows_of(table[catalog.id_column])
            identified = np.array([catalog.id_column in record for record in records], bool)
            for name, stored_column in catalog.table.select(names).columns.items():
                column = stored_column.take(rows)
                if name in table:
                    choice = np.arange(len(records)) + len(records) * given[name]
                    column = concatenate_columns([column, table[name]]).take(choice)
                table = table.with_columns({name: column})
                given[name] |= identified
        require(names, [name for name in names if given[name].all()])
        return table


def require(needed: Iterable[str], present: Iterable[str]) -> None:
    """Refuse input that lacks a column which the model needs."""
    present = set(present)
    if lacking := [name for name in needed if name not in present]:
        raise InputError(
            f"the model needs {', '.join(map(repr, lacking))}, which the input lacks; "
            "add it as a column or, to rank, as context"
        )
