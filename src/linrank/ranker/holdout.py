"""Choosing the rows to hold out, so that none is half known from the rows that are learnt."""

import numpy as np

from linrank.kernels.rows import Doubles
from linrank.model.columns import Table
from linrank.model.schema import Schema
from linrank.model.vocabulary import KeyIndex
from linrank.ranker.logs import Log, Mask, times
from linrank.tables.constancy import agreement, row_keys

MOST_ROWS_PER_CELL = 10
_FEWEST_CELLS = 100
_COPIES = 0.6  # Of labels within a cell. Honest repeats of an uncertain event agree far less.
_SAMPLE_ROWS = 100_000
_TIME_SAMPLE_ROWS = 1 << 21


def held_out(log: Log, schema: Schema, share: float, seed: int) -> Mask:
    """The latest rows if there is a time column, and otherwise random ones."""
    if share and schema.time is not None:
        held = _latest(log, schema, share, seed)
    elif share and _has_repeats(log, schema):
        held = np.concatenate([draws(t, schema.features, seed) < share for t in log.tables])
    else:
        held = log.random_mask(share, seed)
    return held & ~held.all()


def draws(table: Table, names: list[str], seed: int) -> Doubles:
    """A number from 0 to 1 for each row, which is the same for rows that agree in these columns."""
    keys = row_keys(table, names).view(np.uint64) + np.uint64(seed)
    return np.asarray(keys * np.uint64(0x2545F4914F6CDD1D) / 2.0**64)


def _latest(log: Log, schema: Schema, share: float, seed: int) -> Mask:
    """Rows of one time go together. Where they are too many, as a day's are, a user's do."""
    stride = 1 + log.n_rows // _TIME_SAMPLE_ROWS
    chunks = ((span.start, times(rows.table, schema.time)) for span, rows in log.numbered())
    seconds = np.sort(np.concatenate([own[-start % stride :: stride] for start, own in chunks]))
    if not (count := round(len(seconds) * share)):
        return np.zeros(log.n_rows, bool)
    first = seconds[-count]
    tied, later = np.count_nonzero(seconds == first), np.count_nonzero(seconds > first)
    tie_share = 1.0 if tied <= count else (count - later) / tied
    names = schema.features if schema.user is None else [schema.user]

    def is_held(table: Table) -> Mask:
        own = times(table, schema.time)
        held, ties = own > first, np.flatnonzero(own == first)
        held[ties] = draws(table.select(names).take(ties), names, seed) <= tie_share
        return held

    return np.concatenate(list(map(is_held, log.tables)))


def _has_repeats(log: Log, schema: Schema) -> bool:
    """Whether the rows of a *cell*, which have the same features, must be held out together.

    Copies of a row would flatter the model. A tallied cell's clicks and misses do the opposite: a
    model that saw only one of the two rows does the worse on the other the more it learns.
    """
    parts = []
    for rows in log:
        keys = row_keys(rows.table, schema.features)
        chosen = keys % (1 + log.n_rows // _SAMPLE_ROWS) == 0
        parts.append((keys[chosen], rows.labels[chosen]))
    keys, labels = map(np.concatenate, zip(*parts, strict=True))
    n_cells = len(KeyIndex(keys).keys)
    if len(keys) <= 1.01 * n_cells:
        return False
    if schema.weight is not None and len(keys) <= MOST_ROWS_PER_CELL * n_cells:
        return True
    return n_cells >= _FEWEST_CELLS and agreement(keys, labels.view(np.int64))[0] >= _COPIES
