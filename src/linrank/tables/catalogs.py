"""Building the catalogues of users and items, from side tables and from the log itself."""

from collections.abc import Callable, Iterable, Sequence
from typing import Any, NamedTuple

import numpy as np

from linrank.errors import InputError
from linrank.kernels.keys import ABSENT
from linrank.kernels.rows import Doubles, Positions
from linrank.model.catalog import Catalog
from linrank.model.columns import Categories, Table, concatenate_columns
from linrank.model.records import column_of
from linrank.model.schema import ColumnSpec
from linrank.model.vocabulary import Vocabulary, merge

MOST_REMEMBERED = 5_000_000


class Sightings(NamedTuple):
    """Rows of a log, when each was seen, and for how many rows it stands."""

    table: Table
    times: Doubles
    counts: Positions


def check_ids(ids: Categories, column: str, locate: Callable[[int], str]) -> None:
    """Refuse a side table in which an id is missing or stands twice."""
    for row in np.flatnonzero(~_named(ids.values)[ids.codes])[:1]:
        raise InputError(f"{locate(row)}: there is no {column}; fill it in or remove the row")
    for code in np.flatnonzero(ids.counts() > 1)[:1]:
        first, second = np.flatnonzero(ids.codes == code)[:2]
        raise InputError(
            f"{locate(second)}: {column} {ids.values[code]!r} is a duplicate of {locate(first)}; "
            "keep one row for each id"
        )


def latest_rows(chunks: Iterable[tuple[Table, Doubles]], id_column: str) -> Sightings:
    """Each id's latest row, from chunks and their times. Past a limit, the stalest ids go."""
    parts: list[Sightings] = []
    for table, times in chunks:
        fresh = Sightings(table, times, np.ones(table.n_rows, np.int64))
        parts.append(merge_latest([fresh], id_column))
        if sum(part.table.n_rows for part in parts[1:]) > parts[0].table.n_rows:
            parts = [merge_latest(parts, id_column)]
    return merge_latest(parts, id_column)


def build_catalog(
    id_column: str,
    logged: Sightings,
    side: Table | None,
    specs: dict[str, ColumnSpec],
    earlier: Catalog | None = None,
) -> Catalog:
    """A value comes from the side table, or else from the later of the log and ``earlier``."""
    log_ids = logged.table[id_column].values
    tables = [table for table in (side, logged.table) if table is not None]
    if earlier is not None:
        tables.append(earlier.with_ids.take(np.arange(len(earlier.ids))))
    listed = _listed(log_ids, None if side is None else side[id_column], earlier)
    ids, (_, *recodings) = merge(
        [listed, *(table[id_column].compacted().values for table in tables)]
    )

    sources = []
    for table, recoding in zip(tables, recodings, strict=True):
        rows = np.full(len(ids) + 1, ABSENT)
        rows[recoding] = np.arange(table.n_rows)
        rows[:-1][~_named(ids)] = ABSENT  # Rows with no id are not one person's.
        sources.append((table, rows))
    log_rows, times = ids.index.find(log_ids.keys), np.full(len(ids) + 1, -np.inf)
    if earlier is not None and earlier.times is not None:
        times[recodings[-1]] = earlier.times[:-1]
    sources[side is not None][1][log_rows[logged.times < times[log_rows]]] = ABSENT
    times[log_rows] = np.maximum(times[log_rows], logged.times)
    names = dict.fromkeys(name for table in reversed(tables) for name in table.columns)
    columns = {name: _overlay(sources, specs[name]) for name in names if name != id_column}

    counts = np.zeros(len(ids) + 1, np.int64)
    counts[log_rows] = logged.counts
    if earlier is not None:
        counts[recodings[-1]] += earlier.log_counts[:-1]
    table = Table(len(ids) + 1, columns)
    return Catalog(id_column, ids, table, len(listed), counts, times if columns else None)


def outer_join(tables: Sequence[Table], id_column: str, specs: dict[str, ColumnSpec]) -> Table:
    """A row for each id in any of the tables, which have an id once at most."""
    ids, recodings = merge([table[id_column].compacted().values for table in tables])
    sources = [(table, np.full(len(ids), ABSENT)) for table in tables]
    for (table, rows), recoding in zip(sources, recodings, strict=True):
        rows[recoding] = np.arange(table.n_rows)
    return Table(len(ids), {name: _overlay(sources, spec) for name, spec in specs.items()})


def _listed(
    log_ids: Vocabulary, side_ids: Categories | None, earlier: Catalog | None
) -> Vocabulary:
    """The side table's ids; without one, those listed before and those that the log brings."""
    if side_ids is not None:
        return side_ids.compacted().values
    if earlier is None:
        return log_ids.take(_named(log_ids))
    new = _named(log_ids) & (earlier.ids.index.find(log_ids.keys) == ABSENT)
    return merge([earlier.ids.take(slice(earlier.listed)), log_ids.take(new)])[0]


def _named(ids: Vocabulary) -> Any:
    return np.diff(ids.offsets) > 0


def merge_latest(parts: Sequence[Sightings], id_column: str) -> Sightings:
    """One row for each id, in order of first appearance. Among equal times, later rows win."""
    table = Table.concatenate([part.table for part in parts])
    times = np.concatenate([part.times for part in parts])
    counts = np.concatenate([part.counts for part in parts])
    ids: Categories = table[id_column].compacted()
    order = np.argsort(times, kind="stable")
    places = np.zeros(len(ids.values), np.int64)
    np.maximum.at(places, ids.codes[order], np.arange(table.n_rows))
    kept = np.sort(np.argsort(places)[-MOST_REMEMBERED:])
    rows = order[places[kept]]
    columns = {name: column.take(rows).compacted() for name, column in table.columns.items()}
    totals = np.bincount(ids.codes, counts).astype(np.int64)
    return Sightings(Table(len(rows), columns), times[rows], totals[kept])


def _overlay(sources: Sequence[tuple[Table, Positions]], spec: ColumnSpec) -> Any:
    """For each id, the value in the first table that has both the column and a row for the id."""
    parts, size = [column_of([None], spec)], 1
    choice = np.zeros(len(sources[0][1]), np.int64)
    for table, rows in sources:
        if spec.name in table:
            choice = np.where((choice == 0) & (rows != ABSENT), size + rows, choice)
            parts.append(table[spec.name])
            size += table.n_rows
    return concatenate_columns(parts).take(choice).compacted()
