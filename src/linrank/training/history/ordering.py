"""Sorting a log that may be larger than memory."""

from collections.abc import Callable, Iterator
from itertools import pairwise

import numpy as np

from linrank.features.columns import Table
from linrank.features.target import LabelledRows
from linrank.features.timeline import grouped
from linrank.io.spool import Spool
from linrank.kernels.rows import Doubles
from linrank.training.local import LocalLog, compacted, concatenated

BUCKET_ROWS = 500_000
_SAMPLES_PER_BUCKET = 200


def in_buckets(log: LocalLog, key: Callable[[Table], Doubles]) -> Iterator[LabelledRows]:
    """The log in chunks that fit in memory, none of which has a key below an earlier one's."""
    if log.n_rows <= BUCKET_ROWS:
        chunks = [rows if rows.table.n_rows == log.n_rows else compacted(rows) for rows in log]
        yield from [concatenated(chunks)] if chunks else []
        return
    n_buckets, stride = -(-log.n_rows // BUCKET_ROWS), max(1, BUCKET_ROWS // _SAMPLES_PER_BUCKET)
    samples = (rows.table.take(np.arange(0, rows.table.n_rows, stride)) for rows in log)
    sample = np.sort(np.nan_to_num(np.concatenate(list(map(key, samples)))))
    bounds = sample[np.arange(1, n_buckets) * len(sample) // n_buckets]
    pieces: Spool[LabelledRows] = Spool()
    places: list[list[int]] = [[] for _ in range(n_buckets)]
    random = np.random.default_rng(0)
    for rows in log:
        keys = np.nan_to_num(key(rows.table))
        buckets = bounds.searchsorted(keys).astype(np.int32)
        # A key on a bound may have too many rows for a bucket, so they go to all that it touches.
        tied = np.flatnonzero(bounds.take(buckets, mode="clip") == keys)
        buckets[tied] = random.integers(buckets[tied], bounds.searchsorted(keys[tied], "right") + 1)
        order, offsets = grouped(buckets, n_buckets)
        for own, (start, stop) in zip(places, pairwise(offsets), strict=True):
            if start < stop:
                own.append(len(pieces))
                pieces.append(compacted(rows.take(order[start:stop])))
    for own in filter(None, places):
        yield concatenated([pieces[place] for place in own])
