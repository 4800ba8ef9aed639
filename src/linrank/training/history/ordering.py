"""Sorting a log that may be larger than memory."""

from collections.abc import Callable, Iterator

import numpy as np

from linrank.features.columns import Table
from linrank.features.target import LabelledRows
from linrank.io.spool import Spool
from linrank.kernels.rows import Doubles
from linrank.training.local import LocalLog, compacted, concatenated

BUCKET_ROWS = 500_000
_SAMPLES_PER_BUCKET = 200


def in_buckets(log: LocalLog, key: Callable[[Table], Doubles]) -> LocalLog:
    """The log in chunks that fit in memory, none of which has a key below an earlier one's."""
    n_buckets = -(-log.n_rows // BUCKET_ROWS)
    if n_buckets <= 1:
        return LocalLog.of([log.whole()] if n_buckets else [])

    def keyed() -> Iterator[tuple[LabelledRows, np.ndarray]]:
        """Complex numbers sort by both parts, so the second splits a key that has many rows."""
        random = np.random.default_rng(0)
        for rows in log:
            yield rows, np.nan_to_num(key(rows.table)) + 1j * random.random(rows.table.n_rows)

    stride = max(1, BUCKET_ROWS // _SAMPLES_PER_BUCKET)
    sample = np.sort(np.concatenate([keys[::stride].copy() for _, keys in keyed()]))
    bounds = sample[np.arange(1, n_buckets) * len(sample) // n_buckets]
    pieces: Spool[LabelledRows] = Spool(memory_bytes=0)
    owners = []
    for rows, keys in keyed():
        buckets = bounds.searchsorted(keys)
        order = np.argsort(buckets, kind="stable")
        present, starts = np.unique(buckets[order], return_index=True)
        for chosen in np.split(order, starts[1:]):
            pieces.append(compacted(rows.take(chosen)))
        owners += present.tolist()

    def read() -> Iterator[LabelledRows]:
        for bucket in sorted(set(owners)):
            places = np.flatnonzero(np.equal(owners, bucket)).tolist()
            yield concatenated([pieces[place] for place in places])

    return LocalLog(log.n_rows, read)
