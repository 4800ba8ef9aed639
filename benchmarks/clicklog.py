"""A generated click log shaped like advertising data: Zipf ids, and labels from a planted FM."""

from functools import cache
from typing import NamedTuple

import numpy as np
from scipy import sparse
from scipy.optimize import brentq
from scipy.special import expit

TRAIN_ROWS = 500_000  # Of the default 600,000; the rest are for testing.


class ClickLog(NamedTuple):
    ids: np.ndarray  # [row, field]: the column that is 1
    labels: np.ndarray
    fields: np.ndarray  # [column]

    def matrix(self):
        offsets = np.arange(0, self.ids.size + 1, self.ids.shape[1], dtype=np.int32)
        parts = np.ones(self.ids.size, np.float32), self.ids.ravel(), offsets
        return sparse.csr_matrix(parts, shape=(len(self.ids), len(self.fields)))

    def split(self, rows=TRAIN_ROWS):
        return tuple(
            ClickLog(self.ids[part], self.labels[part], self.fields)
            for part in (slice(rows), slice(rows, None))
        )

    def frame(self):
        """As a Polars table: ``click``, then ``f0``, ``f1`` and so on."""
        import polars as pl

        columns = {f"f{field}": ids for field, ids in enumerate(self.ids.T)}
        return pl.DataFrame({"click": self.labels.astype(np.int8), **columns})

    def write_text(self, path, with_fields):
        """As libffm, or as libsvm."""
        import polars as pl

        entries = [
            pl.format((f"{field}:" if with_fields else "") + "{}:1", f"f{field}").alias(f"f{field}")
            for field in range(self.ids.shape[1])
        ]
        self.frame().lazy().select("click", *entries).sink_csv(
            path, separator=" ", include_header=False
        )


def _standardised(values):
    return (values - values.mean()) / values.std()


@cache
def clicklog(rows=600_000, fields=39, largest=200_000, seed=0):
    """Fields have from 10 to ``largest`` values, and a quarter of the rows are clicks."""
    random = np.random.default_rng(seed)
    sizes = np.geomspace(10, largest, fields).round().astype(int)
    ids = np.empty((rows, fields), np.int32)
    for field, size in enumerate(sizes):
        popularity = np.arange(1, size + 1) ** -1.1
        by_popularity = sizes[:field].sum() + random.permutation(size)
        places = np.cumsum(popularity / popularity.sum()).searchsorted(random.random(rows))
        ids[:, field] = by_popularity[places.clip(max=size - 1)]

    weights, vectors = random.normal(size=sizes.sum()), random.normal(size=(sizes.sum(), 4))
    linear, pairs, sums = np.zeros(rows), np.zeros(rows), np.zeros((rows, 4))
    for column in ids.T:
        linear += weights[column]
        pairs += np.einsum("rk,rk->r", sums, vectors[column])
        sums += vectors[column]
    scores = 0.9 * _standardised(linear) + 1.3 * _standardised(pairs)
    shift = brentq(lambda shift: expit(scores + shift).mean() - 0.25, -9, 9)
    labels = random.random(rows) < expit(scores + shift)
    return ClickLog(ids, labels.astype(np.float32), np.repeat(np.arange(fields), sizes))
