"""Choosing the rows to hold out, so that none leaks into the rows that are learnt."""

import math
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import NDArray

from linrank import defaults
from linrank.features.catalog import times_in
from linrank.features.columns import Schema, Table
from linrank.features.target import LabelledRows
from linrank.features.vocabulary import KeyIndex
from linrank.kernels.rows import Doubles, Positions
from linrank.training.dataset import Dataset, Log, Mask
from linrank.training.dependence import agreement
from linrank.training.requests import request_starts

_SAMPLE_ROWS = 100_000
_TIME_SAMPLE_ROWS = 1 << 21


def hold_out(log: Log, schema: Schema, share: float, seed: int) -> tuple[Log, Log] | None:
    """The kept rows and the held-out ones: the latest if there is a time column, or random ones."""
    if not share:
        return None
    time, first, together = schema.time, 0.0, schema.request
    starts = request_starts(log, schema) if time and together else partial(times_in, column=time)
    if time is not None:
        first, share = _boundary(log, time, share)
    if share < 1 and not together:
        # Where one time has too many rows, as a day has, a user's stay together.
        together = [schema.user] if time and schema.user else _cell_columns(log, schema)

    def is_held(table: Table, draws: NDArray[Any]) -> Mask:
        times = starts(table).clip(-1e300)
        held, tied = times > first, np.flatnonzero(times == first)
        held[tied] = (
            table.select(together).take(tied).draws(together, seed) if together else draws[tied]
        ) <= share
        return held

    parts = log.split(is_held, seed)
    return parts if all(part.n_rows for part in parts) else None


def _boundary(log: Dataset, time: str, share: float) -> tuple[float, float]:
    """The first time that is held out, and the share of its rows that are."""
    stride = 1 + log.n_rows // _TIME_SAMPLE_ROWS
    (seconds,) = log.collect(lambda rows: [times_in(rows.table, time)[::stride].copy()])
    if not (count := round(len(seconds) * share)):
        return math.inf, 1.0
    first = np.partition(seconds, -count)[-count]
    tied, later = np.count_nonzero(seconds == first), np.count_nonzero(seconds > first)
    return float(first), 1.0 if tied <= count else float((count - later) / tied)


def _cell_columns(log: Dataset, schema: Schema) -> list[str]:
    """The columns of a *cell*, if rows that agree in them all must be held out together.

    Duplicates would flatter the model. An aggregated cell's clicks and misses do the opposite: a
    model that saw only one of the two rows does the worse on the other the more it learns.
    """
    one_in = 1 + log.n_rows // _SAMPLE_ROWS

    def sample(names: list[str]) -> list[Any]:
        def extract(rows: LabelledRows) -> tuple[Positions, Doubles]:
            chosen = (keys := rows.table.keys(names)) % one_in == 0
            return keys[chosen], rows.labels[chosen]

        return log.collect(extract)

    # A row's own id, or its number, would hide that it is a copy.
    features = schema.features
    heads = log.collect(lambda rows: _distinct_heads(rows.table, features))
    names = [
        n
        for n, each in zip(features, heads, strict=True)
        if not (each.all() and _are_distinct(sample([n])[0]))
    ]
    keys, labels = sample(names)
    if len(keys) <= defaults.DUPLICATED_ROWS_PER_CELL * (n_cells := len(KeyIndex(keys).keys)):
        return []
    is_aggregated = schema.weight is not None and len(keys) <= defaults.MOST_ROWS_PER_CELL * n_cells
    has_duplicates = (
        n_cells >= defaults.FEWEST_CELLS
        and agreement(keys, labels.view(np.int64))[0] >= defaults.DUPLICATE_AGREEMENT
    )
    return names if is_aggregated or has_duplicates else []


def _distinct_heads(table: Table, names: list[str]) -> list[list[bool]]:
    head = table.select(names).take(np.arange(min(table.n_rows, 2000)))
    return [[_are_distinct(head[name].keys())] for name in names]


def _are_distinct(keys: Positions) -> bool:
    return len(KeyIndex(keys).keys) == len(keys)
