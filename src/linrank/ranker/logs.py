"""A labelled log that can be gone over many times, a chunk at a time, however large it is."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import NDArray

from linrank.errors import InputError
from linrank.kernels.rows import Doubles, Positions
from linrank.model.columns import Table
from linrank.model.target import Target
from linrank.solvers.problem import held_out_mask
from linrank.tables.catalogs import Sightings, latest_rows
from linrank.tables.constancy import constancy
from linrank.tables.tally import NumberTally
from linrank.threads import spans

Mask = NDArray[np.bool_]
_BLOCK_ROWS = 1 << 21


@dataclass(frozen=True, eq=False)
class LabelledRows:
    """Rows, their encoded labels, and their weights."""

    table: Table
    labels: Doubles
    weights: Doubles | None

    def take(self, rows: Positions) -> "LabelledRows":
        weights = None if self.weights is None else self.weights[rows]
        return LabelledRows(self.table.take(rows), self.labels[rows], weights)


@dataclass(frozen=True, eq=False)
class Log:
    """``read`` yields the same chunks on every call."""

    n_rows: int
    read: Callable[[], Iterator[LabelledRows]]

    def __iter__(self) -> Iterator[LabelledRows]:
        return self.read()

    @property
    def tables(self) -> "Tables":
        return Tables(self)

    def map_tables(self, change: Callable[[Table], Table]) -> "Log":
        return Log(self.n_rows, lambda: (replace(rows, table=change(rows.table)) for rows in self))

    def numbered(self) -> Iterator[tuple[slice, LabelledRows]]:
        """Each chunk, with the rows of the whole that it holds."""
        start = 0
        for rows in self:
            yield slice(start, start := start + rows.table.n_rows), rows

    def where(self, mask: Mask) -> "Log":
        def read() -> Iterator[LabelledRows]:
            for span, rows in self.numbered():
                if len(chosen := np.flatnonzero(mask[span])):
                    yield rows if len(chosen) == rows.table.n_rows else rows.take(chosen)

        return Log(int(np.count_nonzero(mask)), read)

    def random_mask(self, share: float, seed: int) -> Mask:
        blocks = enumerate(spans(self.n_rows, _BLOCK_ROWS))
        return np.concatenate([held_out_mask(b - a, share, seed + n) for n, (a, b) in blocks])

    def label_counts(self) -> NumberTally:
        tally = NumberTally()
        for rows in self:
            tally.add(rows.labels)
        return tally

    def constancy(self, id_column: str, names: Sequence[str]) -> dict[str, float]:
        return constancy(self.tables, self.n_rows, id_column, names)

    def latest_rows(self, id_column: str, names: Sequence[str], time: str | None) -> Sightings:
        chunks = ((table.select([id_column, *names]), times(table, time)) for table in self.tables)
        return latest_rows(chunks, id_column)

    def whole(self) -> LabelledRows:
        """The chunks as one, without their weights."""
        # Rows taken from a chunk would otherwise keep all of its values in memory.
        chunks = [replace(rows, table=rows.table.compacted()) for rows in self]
        table = Table.concatenate([rows.table for rows in chunks])
        return LabelledRows(table, np.concatenate([rows.labels for rows in chunks]), None)

    def sample(self, most: int) -> "Log":
        return self if self.n_rows <= most else self.where(self.random_mask(most / self.n_rows, 0))


@dataclass(frozen=True, eq=False)
class Tables:
    """A log's tables, which can be gone over more than once."""

    log: Log

    def __iter__(self) -> Iterator[Table]:
        return (rows.table for rows in self.log)


def times(table: Table, column: str | None) -> Doubles:
    """Rows with no time count as the oldest."""
    if column is None or column not in table:
        return np.zeros(table.n_rows)
    return np.asarray(np.nan_to_num(table[column].values, nan=-1e300))


def labelled(
    table: Table, target: Target, weight: str | None, locate: Callable[[int], str]
) -> LabelledRows:
    """``locate`` says where in its file a row is. With no label column, all rows are positive."""
    labels = target.encode(table[target.column], locate) if target.column else np.ones(table.n_rows)
    if weight is None or weight not in table:
        return LabelledRows(table, labels, None)
    weights = table[weight].values
    for row in np.flatnonzero(~((weights >= 0) & (weights < 1e30)))[:1]:
        raise InputError(
            f"{locate(row)}: the weight {weight!r} is {weights[row]}; give a number of 0 or more"
        )
    return LabelledRows(table, labels, weights)
