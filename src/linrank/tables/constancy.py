"""Finding the columns of a flat log that describe its users or items, and those that name them."""

from collections.abc import Iterable, Sequence

import numpy as np
from numpy.typing import NDArray

from linrank.kernels.rows import Codes, Positions, count_codes
from linrank.model.columns import Categories, Column, Indexed, Lists, Numbers, Table
from linrank.model.vocabulary import KeyIndex

NEARLY_CONSTANT = 0.9
_SAMPLE_ROWS = 100_000
_FEWEST_IDS = 50
_ENOUGH_EXCEPTIONS = 20


def constancy(
    chunks: Iterable[Table], n_rows: int, id_column: str, names: Sequence[str]
) -> dict[str, float]:
    """How constant each column is within an id: 1 if wholly, and 0 if no more than by chance."""
    if not names:
        return {}
    ids, columns = _sample(chunks, n_rows, id_column, names)
    found = {}
    for name, keys in zip(names, columns, strict=True):
        found[name], by_chance = agreement(ids, keys)
        if by_chance < _ENOUGH_EXCEPTIONS and len(ids) < n_rows:
            # So rare a value is judged on the ids that have it, which the sample may lack.
            distinct, counts = np.unique(keys, return_counts=True)
            usual = distinct[counts.argmax()] if len(keys) else 0
            more_ids, more_keys = _unusual_ids(chunks, id_column, name, usual)
            rest = ~np.isin(ids, more_ids)
            found[name], _ = agreement(np.r_[ids[rest], more_ids], np.r_[keys[rest], more_keys])
    return found


def agreement(group_keys: Positions, keys: Positions) -> tuple[float, int]:
    """How far rows agree within their groups, beyond chance, and the exceptions by chance.

    An exception is a row that lacks its group's commonest key. Chance is the keys shuffled.
    """
    owners, firsts = KeyIndex().add(group_keys)
    shared = count_codes(owners, len(firsts))[owners] > 1
    values, distinct = KeyIndex().add(keys)
    groups, values = owners[shared], values[shared]

    def exceptions(values: Codes) -> int:
        pairs, rows = KeyIndex().add(groups.astype(np.int64) << 32 | values)
        commonest = np.zeros(len(firsts), np.int64)
        np.maximum.at(commonest, groups[rows], count_codes(pairs, len(rows)))
        return len(values) - int(commonest.sum())

    by_chance = exceptions(np.random.default_rng(0).permutation(values))
    if not by_chance:
        return float(len(distinct) == 1 and shared.any()), 0
    return max(0.0, 1 - exceptions(values) / by_chance), by_chance


def _unusual_ids(
    chunks: Iterable[Table], id_column: str, name: str, usual: int
) -> tuple[Positions, Positions]:
    """The keys of the id and the column, in the rows of some ids that have an unusual value."""
    wanted = np.zeros(0, np.int64)
    for chunk in chunks:
        ids = chunk[id_column].take(np.flatnonzero(value_keys(chunk[name]) != usual))
        named = np.diff(ids.values.offsets)[ids.codes] > 0
        wanted = np.union1d(wanted, value_keys(ids)[named])[:_FEWEST_IDS]
    parts = []
    for chunk in chunks:
        rows = np.flatnonzero(np.isin(value_keys(chunk[id_column]), wanted))
        parts.append([value_keys(chunk[each].take(rows)) for each in (id_column, name)])
    id_keys, keys = map(np.concatenate, zip(*parts, strict=True))
    return id_keys, keys


def is_title(column: Categories) -> bool:
    """Whether a column with a row per id is nearly unique: a name, not something to learn from."""
    filled = np.diff(column.values.offsets) > 0
    counts = column.counts()[filled]
    return bool(counts.sum() > 0 and (counts == 1).sum() >= 0.8 * counts.sum())


def _sample(
    chunks: Iterable[Table], n_rows: int, id_column: str, names: Sequence[str]
) -> tuple[Positions, list[Positions]]:
    """Keys for the rows of some ids, from all over the log: a day's rows may share anything."""
    parts, one_in = [], 0
    for chunk in chunks:
        ids: Categories = chunk[id_column]
        one_in = one_in or 1 + min(n_rows // _SAMPLE_ROWS, len(ids.values) // _FEWEST_IDS)
        scattered = ids.values.keys.view(np.uint64) * np.uint64(0x9E3779B97F4A7C15) >> np.uint64(40)
        judged = (scattered % one_in == 0) & (np.diff(ids.values.offsets) > 0)
        rows = np.flatnonzero(judged[ids.codes])
        rows = rows[:: 1 + len(rows) * n_rows // (4 * _SAMPLE_ROWS * chunk.n_rows)]
        parts.append([value_keys(chunk[name].take(rows)) for name in (id_column, *names)])
    id_keys, *columns = map(np.concatenate, zip(*parts, strict=True))
    return id_keys, columns


def value_keys(column: Column) -> Positions:
    """A key per row, or per libsvm entry, that is the same for equal values in any chunk."""
    if isinstance(column, Indexed):
        return column.keys[column.rows.features] ^ column.rows.dense_values().view(np.int32)
    if isinstance(column, Lists):
        keys = column.items.values.keys[column.items.codes]
        return np.add.reduceat(keys * (keys | 1), column.offsets[:-1])
    if isinstance(column, Numbers):
        return np.where(np.isnan(column.values), np.nan, column.values).view(np.int64)
    return column.values.keys[column.codes]


def row_keys(table: Table, names: Iterable[str]) -> Positions:
    """A key per row that is the same, in any chunk, for rows that agree in these columns."""
    keys = np.zeros(table.n_rows, np.uint64)
    for column in table.select(names).columns.values():
        own = value_keys(column).view(np.uint64)
        if isinstance(column, Indexed):
            sums = np.cumsum(np.append(np.uint64(0), _mixed(own)))
            own = np.diff(sums[column.rows.offsets])
        keys = _mixed(keys + own)
    return keys.view(np.int64)


def _mixed(keys: NDArray[np.uint64]) -> NDArray[np.uint64]:
    keys = (keys ^ keys >> np.uint64(32)) * np.uint64(0x9E3779B97F4A7C15)
    keys ^= keys >> np.uint64(29)
    return keys
