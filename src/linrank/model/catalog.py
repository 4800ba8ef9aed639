"""What a model remembers of its users or its items, so that a request needs only ids."""

from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from linrank.kernels.rows import Codes, Positions
from linrank.model.columns import Categories, Table
from linrank.model.storage import stored
from linrank.model.vocabulary import Text, Vocabulary, merge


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

    @property
    def stranger(self) -> int:
        return len(self.ids)

    def rows_of(self, ids: Categories) -> Positions:
        return self._rows(self.ids.find(ids.values, ids.codes))

    def rows_of_keys(self, keys: Positions) -> Positions:
        """The same, from ``Text.keys``."""
        return self._rows(self.ids.index.find(keys))

    def seen(self, ids: Categories) -> NDArray[np.bool_]:
        """Whether each id occurs in the training log."""
        return self.log_counts[self.rows_of(ids)] > 0

    def with_ids(self) -> Table:
        """The table with its id column. The stranger's id is one that no input can spell."""
        ids, _ = merge([self.ids, Vocabulary.of(Text.of([" "]))])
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
