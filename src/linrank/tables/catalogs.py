"""Building the catalogues of users and items, from side tables and from the log itself."""

from collections.abc import Sequence

import numpy as np

from linrank.errors import InputError
from linrank.kernels.keys import ABSENT
from linrank.kernels.rows import Positions, count_codes
from linrank.model.catalog import Catalog
from linrank.model.columns import Categories, Lists, Numbers, Table, concatenate_columns
from linrank.model.records import column_of
from linrank.model.schema import ColumnSpec
from linrank.model.vocabulary import KeyIndex, merge

NEARLY_CONSTANT = 0.9
_SAMPLE_ROWS = 200_000


def check_ids(ids: Categories, column: str, origin: str) -> None:
    """Refuse a side table in which an id is missing or stands twice."""
    counts = ids.counts()
    blank = np.diff(ids.values.offsets) == 0
    for row in np.flatnonzero(blank[ids.codes])[:1]:
        raise InputError(
            f"{origin}: data row {row + 1} has no {column}; fill it in or remove the row"
        )
    for code in np.flatnonzero(counts > 1)[:1]:
        first, second = np.flatnonzero(ids.codes == code)[:2] + 1
        raise InputError(
            f"{origin}: data rows {first} and {second} both have {column} {ids.values[code]!r}; "
            "keep one row for each id"
        )


def build_catalog(
    id_column: str,
    log: Table,
    side: Table | None,
    remembered: Sequence[str],
    specs: dict[str, ColumnSpec],
) -> Catalog:
    """The side table's columns, and the latest value of each remembered column of the log."""
    logged: Categories = log[id_column]
    named = (logged.counts() > 0) & (np.diff(logged.values.offsets) > 0)
    first = logged.values.take(named) if side is None else side[id_column].compacted().values
    ids, (_, recoding) = merge([first, logged.values])
    log_rows = recoding.take(logged.codes)
    latest = np.full(len(ids) + 1, ABSENT)
    latest[log_rows] = np.arange(log.n_rows)  # The last assignment wins.

    columns = {name: _pick(log[name], latest, specs[name]) for name in remembered}
    if side is not None:
        rows = np.where(np.arange(len(ids) + 1) < side.n_rows, np.arange(len(ids) + 1), ABSENT)
        for name in side.columns:
            if name != id_column:
                columns[name] = _pick(side[name], rows, specs[name])
    counts = count_codes(log_rows, len(ids) + 1)
    return Catalog(id_column, ids, Table(len(ids) + 1, columns), len(first), counts)


def constancy(log: Table, id_column: str, names: Sequence[str]) -> dict[str, float]:
    """How constant each column is within an id, from 0 to 1, judged on ids with several rows.

    It is the share of rows, beyond one an id, that have their id's commonest value.
    """
    ids: Categories = log[id_column]
    counts = ids.counts()
    judged = (counts > 1) & (np.diff(ids.values.offsets) > 0)
    judged &= (
        np.arange(len(counts)) % (1 + min(counts[judged].sum() // _SAMPLE_ROWS, judged.sum() // 50))
        == 0
    )
    rows = np.flatnonzero(judged[ids.codes])[-4 * _SAMPLE_ROWS :]
    owners, firsts = KeyIndex().add(ids.codes[rows].astype(np.int64))
    if len(rows) == len(firsts):
        return dict.fromkeys(names, 0.0)

    def share(name: str) -> float:
        values, _ = KeyIndex().add(_value_keys(log[name].take(rows)))
        pairs, pair_rows = KeyIndex().add(owners.astype(np.int64) << 32 | values)
        commonest = np.zeros(len(firsts), np.int64)
        np.maximum.at(commonest, owners[pair_rows], count_codes(pairs, len(pair_rows)))
        return float((commonest - 1).sum() / (len(rows) - len(firsts)))

    return {name: share(name) for name in names}


def is_title(column: Categories) -> bool:
    """Whether a column with a row per id is nearly unique: a name, not something to learn from."""
    filled = np.diff(column.values.offsets) > 0
    counts = column.counts()[filled]
    return bool(counts.sum() > 0 and (counts == 1).sum() >= 0.8 * counts.sum())


def _value_keys(column: Categories | Numbers | Lists) -> Positions:
    if isinstance(column, Lists):
        keys = column.items.values.keys[column.items.codes]
        return np.add.reduceat(keys * (keys | 1), column.offsets[:-1])
    if isinstance(column, Numbers):
        return np.where(np.isnan(column.values), np.nan, column.values).view(np.int64)
    return column.codes.astype(np.int64)


def _pick(
    column: Categories | Numbers | Lists, rows: Positions, spec: ColumnSpec
) -> Categories | Numbers | Lists:
    """These rows of a column; an ABSENT row is a missing value."""
    present = rows != ABSENT
    padded = concatenate_columns([column_of([None], spec), column.take(rows[present])])
    return padded.take(np.cumsum(present) * present).compacted()
