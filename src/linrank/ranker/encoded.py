"""A log's encoded rows, as the solvers take them: in memory if they fit, or else streamed."""

from collections.abc import Iterable, Iterator
from itertools import chain

import numpy as np

from linrank.kernels.rows import Positions, Rows, concatenate_rows
from linrank.limits import memory_limit
from linrank.model.encoding import Encoding
from linrank.progress import track
from linrank.ranker.logs import Log
from linrank.solvers.problem import Examples, ExampleSource
from linrank.tables.spool import Spool

MOST_ENTRIES_IN_MEMORY = 100_000_000
BUCKET_ENTRIES = 16_000_000
_BYTES_PER_ENTRY = 16  # A feature and a value, and their shuffled copy.


class ShuffledExamples:
    """Examples on disk, dealt at random into buckets that each fit in memory.

    So each bucket is a fair sample, even of a log that is sorted by time, user or label.
    """

    def __init__(self, parts: Iterable[Examples], buckets: int, seed: int) -> None:
        self.n_rows, self._buckets = 0, buckets
        self._pieces: Spool[Examples] = Spool(memory_bytes=0)
        random = np.random.default_rng(seed)
        sums = np.zeros(2)
        for part in parts:
            self.n_rows += part.n_rows
            weights = np.ones(part.n_rows) if part.weights is None else part.weights
            sums += (weights * part.labels).sum(), weights.sum()
            bucket = (random.random(part.n_rows) * buckets).astype(np.uint16)
            order, sizes = np.argsort(bucket, kind="stable"), np.bincount(bucket, minlength=buckets)
            for chosen in np.split(order, np.cumsum(sizes)[:-1]):
                self._pieces.append(part.take(chosen))
        self.mean_label = float(sums[0] / (sums[1] or 1))

    def chunks(self, random: np.random.Generator) -> Iterator[Examples]:
        for bucket in random.permutation(self._buckets):
            places = range(bucket, len(self._pieces), self._buckets)
            if (chunk := joined(self._pieces[place] for place in places)).n_rows:
                yield chunk
            del chunk  # Before the next one is read.


def encode_log(
    log: Log, encoding: Encoding, seed: int, n_jobs: int | None, stream: bool | None = None
) -> tuple[ExampleSource, Positions]:
    """The examples, and how many of them hold each feature."""
    counts = np.zeros(encoding.n_features, np.int64)

    def encode() -> Iterator[Examples]:
        with track("Encoding", log.n_rows) as advance:
            for rows in log:
                encoded = encoding.transform(rows.table, n_jobs)
                counts[:] += encoded.feature_counts(len(counts))
                yield Examples(encoded, rows.labels, rows.weights)
                advance(encoded.n_rows)

    parts = encode()
    first = next(parts)
    # A row's offset, label and weight take as much room as six entries.
    size = log.n_rows * (6 + first.rows.n_entries // first.n_rows)
    if stream is False or (stream is None and size <= _room()):
        return joined(chain([first], parts)), counts
    return ShuffledExamples(chain([first], parts), 1 + size // BUCKET_ENTRIES, seed), counts


def _room() -> float:
    """The entries that may stay in memory. Under a tight limit, they get a third of it."""
    return min(MOST_ENTRIES_IN_MEMORY, memory_limit() / 3 / _BYTES_PER_ENTRY)


def joined(parts: Iterable[Examples]) -> Examples:
    labels, weights = [], []

    def rows() -> Iterator[Rows]:
        for part in parts:
            labels.append(part.labels)
            weights.extend([] if part.weights is None else [part.weights])
            yield part.rows

    whole = concatenate_rows(rows())
    return Examples(whole, np.concatenate(labels), np.concatenate(weights) if weights else None)
