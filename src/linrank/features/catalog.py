"""What a model stores of its users and its items, so that a request needs only ids."""

import struct
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from linrank.errors import InputError
from linrank.features.columns import Categories, ColumnSpec, Table, concatenate_columns
from linrank.features.spellings import MISSING_IDS
from linrank.features.types import column_of
from linrank.features.vocabulary import Text, Vocabulary, merge
from linrank.kernels.rows import Codes, Doubles, Positions, Rows, offsets_of
from linrank.kernels.text import ABSENT, PADDING, fingerprint_joined
from linrank.storage import is_array, stored

RowPairs = tuple[NDArray[Any], NDArray[Any]]  # Rows of the users' catalogue, and of the items'.
MOST_REMEMBERED = 5_000_000
_MOST_BYTES = 1 << 29  # Of ids, past which observing adds none.


@stored("catalog")
@dataclass(frozen=True, eq=False)
class Catalog:
    """Row i of ``table`` describes ``ids[i]``. One more row, of missing values, is for other ids.

    The first ``listed`` ids are the catalogue proper. Any others occur in the log alone.
    """

    id_column: str
    ids: Vocabulary
    table: Table
    listed: int
    log_counts: Positions  # [row]: the rows of the training log with this id
    times: Doubles | None = None  # [row]: of the latest of those rows. Only updates need them.

    def is_sound(self) -> bool:
        n_rows = len(self.ids) + 1
        has_times = self.times is None or is_array(self.times, np.float64, n_rows)
        has_counts = is_array(self.log_counts, np.int64, n_rows)
        return (
            self.table.n_rows == n_rows
            and self.listed in range(n_rows)
            and has_counts
            and has_times
        )

    @cached_property
    def unknown(self) -> int:
        return len(self.ids)

    @cached_property
    def listed_rows(self) -> Positions:
        return np.arange(self.listed)

    def rows_of(self, ids: Categories) -> Positions:
        return self._rows(self.ids.find(ids.values, ids.codes))

    def rows_of_values(self, ids: Sequence[Any], spec: ColumnSpec) -> Positions:
        """The same for Python values. Plain strings and integers are not interned on the way."""
        if len(ids) == 1:
            return np.array([self.row_of(ids[0], spec)])
        keys = _keys(ids)
        return (
            self.rows_of(column_of(ids, spec))
            if keys is None
            else self._rows(self.ids.search(keys))
        )

    def row_of(self, value: Any, spec: ColumnSpec) -> int:
        is_plain = type(value) is int or (type(value) is str and value not in MISSING_IDS)
        keys = keys_of([value], spec) if is_plain else column_of([value], spec).keys()
        code: int = self.ids.search(keys).item()
        return self.unknown if code == ABSENT else code

    def seen(self, ids: Categories) -> NDArray[np.bool_]:
        """Whether each id occurs in the training log."""
        return self._is_seen[self.rows_of(ids)]

    def count_seen(self, rows: Positions) -> int:
        """How many of these rows' ids occur in the training log."""
        return int(np.count_nonzero(self._at(self._is_seen, rows)))

    def are_among(self, rows: Positions, others: NDArray[Any]) -> NDArray[np.bool_]:
        """``np.isin`` for its rows, which is several times as quick."""
        flags = np.zeros(self.table.n_rows, bool)
        flags[others] = True
        return self._at(flags, rows)

    def column_at(self, name: str, rows: Positions) -> Any:
        """That of all the listed rows is kept, for the next request."""
        if rows is not self.listed_rows:
            return self.table[name].take(rows)
        if name not in self._listed_columns:
            self._listed_columns[name] = self.table[name].take(rows)
        return self._listed_columns[name]

    @cached_property
    def _listed_columns(self) -> dict[str, Any]:
        return {}

    @cached_property
    def _is_seen(self) -> NDArray[np.bool_]:
        return self.log_counts > 0

    def _at(self, flags: NDArray[np.bool_], rows: Positions) -> NDArray[np.bool_]:
        return flags[: self.listed] if rows is self.listed_rows else flags.take(rows)

    @cached_property
    def with_ids(self) -> Table:
        """The table with its id column. The last row's id is a blank, which no input can spell."""
        end = self.ids.offsets[-1]
        ids = Vocabulary(
            np.insert(self.ids.data, end, ord(" ")), np.append(self.ids.offsets, end + 1)
        )
        column = Categories(ids, np.arange(len(ids), dtype=np.int32))
        return self.table.with_columns({self.id_column: column})

    def join(self, table: Table, wanted: Iterable[str]) -> Table:
        """Add the wanted columns that are stored here and that ``table`` lacks."""
        lacking = self.table.select(name for name in wanted if name not in table)
        if not lacking.columns or self.id_column not in table:
            return table
        return table.with_columns(lacking.take(self.rows_of(table[self.id_column])).columns)

    def revised(self, fresh: Table, times: Doubles | None = None) -> "Catalog":
        """With the values in ``fresh``, which has an id once at most. New ids are listed.

        Rows of a log come with their ``times``: an older one changes nothing, and none lists an id
        that the side table left out. What does not change is shared, and no id counts as learnt.
        """
        ids: Categories = fresh[self.id_column]
        rows, held = self.rows_of(ids), self.times
        is_new = rows == self.unknown
        n_bytes = (np.diff(ids.values.offsets)[ids.codes] * is_new).cumsum() + len(self.ids.data)
        has_room = (len(self.ids) + is_new.cumsum() <= MOST_REMEMBERED) & (n_bytes <= _MOST_BYTES)
        is_taken = ids.values.filled[ids.codes] & (has_room | ~is_new)
        if times is not None and held is not None:
            is_taken &= is_new | (times >= held[rows])
        joining = np.flatnonzero(is_taken & (is_new if times is not None else rows >= self.listed))
        catalog = self._listing(ids.take(joining), rows[joining]) if len(joining) else self
        chosen = np.flatnonzero(is_taken)
        rows, columns = catalog.rows_of(ids)[chosen], {}
        for name, column in catalog.table.select(fresh.columns).columns.items():
            values = fresh[name].take(chosen)
            if len(changed := np.flatnonzero(values.keys() != column.take(rows).keys())):
                choice = np.arange(len(column))
                choice[rows[changed]] = len(column) + changed
                columns[name] = concatenate_columns([column, values]).take(choice).compacted()
        if times is not None and catalog.times is not None and len(fresh.columns) > 1:
            held = catalog.times.copy()
            held[rows] = times[chosen]
            catalog = replace(catalog, times=held)
        return replace(catalog, table=catalog.table.with_columns(columns)) if columns else catalog

    def _listing(self, ids: Categories, rows: Positions) -> "Catalog":
        """With these ids, which have these rows so far, after those that are listed."""
        unlisted = np.setdiff1d(np.arange(self.listed, self.unknown), rows)
        sources = np.concatenate([np.arange(self.listed), rows, unlisted, [self.unknown]])
        parts = self.ids.text.take(slice(self.listed)), ids.values.text.take(ids.codes)
        pieces = [Vocabulary.of(each) for each in (*parts, self.ids.text.take(unlisted))]
        data = np.concatenate([each.data[: each.offsets[-1]] for each in pieces])
        offsets = offsets_of(np.concatenate([np.diff(each.offsets) for each in pieces]))
        return Catalog(
            self.id_column,
            Vocabulary(np.pad(data, (0, PADDING)), offsets),
            self.table.take(sources),
            self.listed + len(rows),
            self.log_counts[sources],
            None if self.times is None else self.times[sources],
        )

    def _rows(self, codes: Codes) -> Positions:
        """Unsigned, the −1 of an absent id is past every row."""
        return np.minimum(codes.view(np.uint32), self.unknown).astype(np.int64)


def keys_of(ids: Sequence[Any], spec: ColumnSpec) -> Positions:
    keys = _keys(ids)
    return column_of(ids, spec).keys() if keys is None else keys


def _keys(ids: Sequence[Any]) -> Positions | None:
    """The keys of ids that are all strings or all 64-bit integers. Otherwise None."""
    try:
        if not ids or type(ids[0]) is not int:
            return _string_keys(ids)
        return _string_keys([str(ids[0])]) if len(ids) == 1 else _integer_keys(ids)
    except (TypeError, ValueError, struct.error):
        return None


def _string_keys(ids: Sequence[str]) -> Positions | None:
    data = np.frombuffer(bytearray("\0".join(ids) + "\0" * PADDING, "utf-8", "replace"), np.uint8)
    keys = np.empty(len(ids), np.int64)
    # It stops short if an id has a zero of its own.
    return keys if fingerprint_joined(data, keys) == len(data) - PADDING else None


def _integer_keys(ids: Sequence[int]) -> Positions | None:
    numbers = np.frombuffer(bytearray(struct.Struct(f"{len(ids)}q").pack(*ids)), np.int64)
    # True and False pass for 1 and 0 there, but are spelled otherwise.
    suspects = (numbers.view(np.uint64) < 2).nonzero()[0].tolist()
    if suspects and any(type(ids[place]) is bool for place in suspects):
        return None
    return Text.of_integers(numbers).keys()


@stored("seen")
@dataclass(frozen=True, eq=False)
class Seen:
    """User row u has had the item rows ``items[offsets[u]:offsets[u + 1]]``, in rising order.

    Users past the end of ``offsets`` have had none.
    """

    offsets: Positions
    items: Codes

    @classmethod
    def of(cls, chunks: Iterable[RowPairs]) -> Self:
        """The distinct pairs of these chunks. Memory follows their number, not the log's length.

        To add to an earlier one, pass its ``pairs()`` as a chunk.
        """
        parts = [np.empty(0, np.int64)]
        for users, items in chunks:
            parts.append(np.asarray(users, np.int64) << 32 | items)
            if sum(map(len, parts[1:])) > len(parts[0]):
                parts = [_distinct(parts)]
        keys = parts[0] if len(parts) == 1 else _distinct(parts)
        return cls(offsets_of(np.bincount(keys >> 32)), keys.astype(np.int32))

    def pairs(self) -> RowPairs:
        counts = np.diff(self.offsets)
        return np.repeat(np.arange(len(counts), dtype=np.int32), counts), self.items

    def as_rows(self, n_users: int) -> Rows:
        return Rows(
            np.pad(self.offsets, (0, n_users + 1 - len(self.offsets)), "edge"), self.items, None
        )

    def renumbered(self, users: Positions, items: Positions) -> "Seen":
        """Given each old row's new one, in both catalogues."""
        user_rows, item_rows = users[: len(self.offsets) - 1], items[:-1]
        if (np.diff(user_rows) < 0).any() or (np.diff(item_rows) < 0).any():
            old_users, old_items = self.pairs()
            return Seen.of([(users[old_users], items[old_items])])
        counts = np.bincount(user_rows, np.diff(self.offsets)).astype(np.int64)
        is_kept = np.array_equal(item_rows, np.arange(len(item_rows)))
        return Seen(offsets_of(counts), self.items if is_kept else items.astype("i4")[self.items])

    def items_of(self, user: int) -> Codes:
        if user + 1 >= len(self.offsets):
            return self.items[:0]
        return self.items[self.offsets[user] : self.offsets[user + 1]]


def _distinct(parts: list[Positions]) -> Positions:
    # Sorting in place takes less time and memory than the hash table of ``np.unique``.
    keys = np.concatenate(parts)
    keys.sort()
    first = np.ones(len(keys), bool)
    first[1:] = keys[1:] != keys[:-1]
    return keys[first]


class LatestRows(NamedTuple):
    """Rows of a log, when each was seen, and for how many rows it stands."""

    table: Table
    times: Doubles
    counts: Positions


def check_ids(ids: Categories, column: str, locate: Callable[[int], str]) -> None:
    """Refuse a side table in which an id is missing or stands twice."""
    for row in np.flatnonzero(~ids.values.filled[ids.codes])[:1]:
        raise InputError(f"{locate(row)}: there is no {column}; fill it in or remove the row")
    for code in np.flatnonzero(ids.counts() > 1)[:1]:
        first, second = np.flatnonzero(ids.codes == code)[:2]
        raise InputError(
            f"{locate(second)}: {column} {ids.values[code]!r} is a duplicate of {locate(first)}; "
            "keep one row for each id"
        )


def latest_rows(chunks: Iterable[tuple[Table, Doubles]], id_column: str) -> LatestRows:
    """Each id's latest row, from chunks and their times. Past a limit, the stalest ids go."""
    parts: list[LatestRows] = []
    for table, times in chunks:
        fresh = LatestRows(table, times, np.ones(table.n_rows, np.int64))
        parts.append(merge_latest([fresh], id_column))
        if sum(part.table.n_rows for part in parts[1:]) > parts[0].table.n_rows:
            parts = [merge_latest(parts, id_column)]
    return parts[0] if len(parts) == 1 else merge_latest(parts, id_column)


def build_catalog(
    id_column: str,
    logged: LatestRows,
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
        rows[:-1][~ids.filled] = ABSENT  # Rows with no id are not one person's.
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
        return log_ids.take(log_ids.filled)
    new = log_ids.filled & (earlier.ids.index.find(log_ids.keys) == ABSENT)
    return merge([earlier.ids.take(slice(earlier.listed)), log_ids.take(new)])[0]


def merge_latest(parts: Sequence[LatestRows], id_column: str) -> LatestRows:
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
    return LatestRows(Table(len(rows), columns), times[rows], totals[kept])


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


def times_in(table: Table, column: str | None) -> Doubles:
    """Rows with no time count as the oldest."""
    if column is None or column not in table:
        return np.zeros(table.n_rows)
    return np.asarray(np.nan_to_num(table[column].values, nan=-1e300))
