"""How far a column of a flat log depends on an id alone, and so describes the user or the item."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from linrank import defaults
from linrank.features.catalog import times_in
from linrank.features.columns import Table
from linrank.features.target import LabelledRows
from linrank.features.vocabulary import KeyIndex
from linrank.kernels.rows import Codes, Doubles, Positions, count_codes
from linrank.training.dataset import Dataset

_SAMPLE_ROWS = 100_000


def dependence(
    log: Dataset, id_column: str, names: Sequence[str], time: str | None = None
) -> dict[str, float]:
    """For each column, 1 if it is constant within an id, and 0 if no more so than by chance.

    Given ``time``, a value may also hold for a while and then change for good.
    """
    if not names:
        return {}
    one_in = 1 + log.n_rows // _SAMPLE_ROWS

    def extract(table: Table, rows: Positions, names: Sequence[str]) -> list[Any]:
        rows = rows[table[id_column].values.filled[table[id_column].codes[rows]]]
        return [
            times_in(table, time)[rows],
            *(table[n].take(rows).keys() for n in (id_column, *names)),
        ]

    def some_rows(rows: LabelledRows) -> list[Any]:
        """Those of some ids, from all over the log; and, in case the ids are few, some of all."""
        chosen = np.flatnonzero(rows.table.keys([id_column]) % one_in == 0)
        chosen = chosen[:: 1 + len(chosen) * one_in // (4 * rows.table.n_rows)]
        is_chosen = np.arange(rows.table.n_rows) % (8 * one_in) == 0
        is_chosen[chosen] = True
        return extract(rows.table, np.flatnonzero(is_chosen), names)

    def with_unusual_ids(name: str, keys: Positions) -> list[Any]:
        """So rare a value is judged on the ids that have it, which the sample may lack."""
        distinct, counts = np.unique(keys, return_counts=True)
        usual = distinct[counts.argmax()] if len(keys) else 0

        def owners(table: Table) -> Positions:
            ids = table[id_column].keys()[table[name].keys() != usual]
            return np.unique(ids)[: defaults.RARE_VALUE_IDS]

        def their_rows(table: Table) -> list[Any]:
            return extract(table, np.flatnonzero(np.isin(table[id_column].keys(), wanted)), [name])

        (unusual,) = log.collect(lambda rows: [owners(rows.table)])
        wanted = np.unique(unusual)[: defaults.RARE_VALUE_IDS]
        more = log.collect(lambda rows: their_rows(rows.table))
        rest = ~np.isin(ids, wanted)
        return [np.r_[old[rest], new] for old, new in zip((ids, keys), more[1:], strict=True)]

    times, ids, *columns = log.collect(some_rows)
    found = {}
    for name, keys in zip(names, columns, strict=True):
        found[name], by_chance = agreement(ids, keys)
        if by_chance < defaults.ENOUGH_EXCEPTIONS and one_in > 1:
            found[name], _ = agreement(*with_unusual_ids(name, keys))
        elif time and (1 - found[name]) * by_chance < (1 - defaults.NEARLY_CONSTANT) * len(ids):
            found[name] = max(found[name], _persistence(ids, keys, times))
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


def _persistence(ids: Positions, keys: Positions, times: Doubles) -> float:
    """How much less an id's value changes from row to row than if nearby rows swapped values."""
    order = np.argsort(times, kind="stable")
    ids, keys = ids[order], keys[order]
    blocks = np.arange(len(ids)) // defaults.NEIGHBOURING_ROWS
    nearby = np.argsort(blocks + np.random.default_rng(0).random(len(ids)))
    by_id = np.argsort(ids, kind="stable")
    is_same = np.diff(ids[by_id]) == 0
    changes, by_chance = (
        np.count_nonzero(np.diff(each[by_id])[is_same]) for each in (keys, keys[nearby])
    )
    return float(1 - changes / by_chance) if by_chance >= defaults.ENOUGH_EXCEPTIONS else 0.0
