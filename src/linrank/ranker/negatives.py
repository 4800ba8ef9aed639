"""Drawing negatives from the catalogue, for a log of positives only."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from linrank.kernels.rows import Doubles
from linrank.model.encoding import Encoding
from linrank.ranker.encoded import encode_log
from linrank.ranker.logs import LabelledRows, Log
from linrank.ranker.options import Options
from linrank.ranker.preparation import PreparedLog
from linrank.solvers import Examples
from linrank.solvers.contrast import NEGATIVES, draw

_EVEN_SHARE = 0.1  # Of the draws, so that items which nobody has had are learnt too.


def draw_chances(prepared: PreparedLog) -> Doubles:
    """The chance that each row of the items' catalogue is drawn."""
    items = prepared.catalogs["item"]
    listed = np.arange(len(items.log_counts)) < items.listed
    if items.id_column not in prepared.schema.features:  # No weight could undo an uneven draw.
        drawn = listed | (items.log_counts > 0)
        return np.asarray(drawn / drawn.sum())
    mass = items.log_counts + listed * (_EVEN_SHARE * items.log_counts.sum() / max(items.listed, 1))
    return np.asarray(mass / mass.sum())


def with_negatives(prepared: PreparedLog, log: Log, seed: int) -> Log:
    """Each row, and copies of it with other items. A copy may hold an item that the user has had.

    Logged and drawn items alike take their columns from the catalogue, so none can tell them apart.
    """
    items, chances = prepared.catalogs["item"], draw_chances(prepared)

    def read() -> Iterator[LabelledRows]:
        random = np.random.default_rng(seed)
        for rows in log:
            n_rows = rows.table.n_rows
            drawn = draw(chances, NEGATIVES * n_rows, random)
            chosen = np.concatenate([items.rows_of(rows.table[items.id_column]), drawn])
            sources = np.tile(np.arange(n_rows), 1 + NEGATIVES)
            kept = rows.table.select(rows.table.columns.keys() - items.with_ids.columns.keys())
            described = items.with_ids.select(rows.table.columns).take(chosen)
            yield LabelledRows(
                kept.take(sources).with_columns(described.columns),
                (np.arange(len(sources)) < n_rows).astype(np.float64),
                None if rows.weights is None else rows.weights[sources],
            )

    return Log((1 + NEGATIVES) * log.n_rows, read)


@dataclass(frozen=True, eq=False)
class Redrawn:
    """An ``ExampleSource`` of whole rows, whose negatives are new on every pass."""

    prepared: PreparedLog
    log: Log
    encoding: Encoding
    options: Options
    mean_label = 1 / (1 + NEGATIVES)

    @property
    def n_rows(self) -> int:
        return (1 + NEGATIVES) * self.log.n_rows

    def chunks(self, random: np.random.Generator) -> Iterator[Examples]:
        seed, options = int(random.integers(1 << 62)), self.options
        log = with_negatives(self.prepared, self.log, seed)
        examples, _ = encode_log(
            log, self.encoding, seed, options.settings.n_jobs, options.log.stream
        )
        return examples.chunks(random)
