"""Finding the columns of a flat log that describe its users or items, and those that name them."""

from collections.abc import Iterable, Sequence

import numpy as np

from linrank.kernels.rows import Positions, count_codes
from linrank.model.columns import Categories, Column, Indexed, Lists, Numbers, Table
from linrank.model.vocabulary import KeyIndex

NEARLY_CONSTANT = 0.9
_SAMPLE_ROWS = 100_000
_FEWEST_IDS = 50


def constancy(
    chunks: Iterable[Table], n_rows: int, id_column: str, names: Sequence[str]
) -> dict[str, float]:
    """How constant each column is within an id, from 0 to 1, judged on ids with several rows.

    It is the share of rows, beyond one an id, that have their id's commonest value.
    """
    if not names:
        return {}
    ids, columns = _sample(chunks, n_rows, id_column, names)
    owners, firsts = KeyIndex().add(ids)

    def share(keys: Positions) -> float:
        values, _ = KeyIndex().add(keys)
        pairs, pair_rows = KeyIndex().add(owners.astype(np.int64) << 32 | values)
        commonest = np.zeros(len(firsts), np.int64)
        np.maximum.at(commonest, owners[pair_rows], count_codes(pairs, len(pair_rows)))
        return float((commonest - 1).sum() / max(len(ids) - len(firsts), 1))

    return {name: share(keys) for name, keys in zip(names, columns, strict=True)}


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
