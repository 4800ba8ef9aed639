"""How often users take an item again, as a grocer's do and a cinema's do not."""

from typing import Any

import numpy as np

from linrank.features.columns import Schema, mixed
from linrank.features.history import NOBODY, id_keys, times_of
from linrank.features.target import LabelledRows
from linrank.features.visits import visit_starts
from linrank.features.vocabulary import KeyIndex
from linrank.kernels.rows import Positions
from linrank.training.dataset import Dataset

_SAMPLE_ROWS = 200_000


def repeat_share(log: Dataset, schema: Schema) -> float:
    """Of some users' rows after their first visit, those with an item from an earlier one.

    With no times, any row may be a repeat.
    """
    user, item, one_in = str(schema.user), str(schema.item), 1 + log.n_rows // _SAMPLE_ROWS

    def some(rows: LabelledRows) -> list[Any]:
        table, users = rows.table, rows.table.keys([user])
        is_chosen = (users % one_in == 0) & (id_keys(table, user) != NOBODY)
        columns = users, table.keys([user, item]), times_of(table, schema)
        return [each[is_chosen] for each in columns]

    users, pairs, times = log.collect(some)
    if np.isnan(times).all():
        return 1 - _n_distinct(pairs) / len(pairs) if len(pairs) else 0.0
    order = np.lexsort((times, users))
    users, pairs, times = users[order], pairs[order], times[order]
    is_first = np.r_[True, np.diff(users) != 0]
    visits = np.cumsum(visit_starts(times, np.flatnonzero(is_first), False), dtype=np.int64)
    is_later = visits > np.maximum.accumulate(visits * is_first)
    n_later = _n_distinct(mixed(visits[is_later]) + pairs[is_later])
    n_repeats = _n_distinct(mixed(visits) + pairs) - _n_distinct(pairs)
    return n_repeats / max(n_later, 1)


def _n_distinct(keys: Positions) -> int:
    return len(KeyIndex(keys).keys)
