"""Counting values a chunk at a time, in bounded memory."""

from typing import NamedTuple

import numpy as np

from linrank.features.columns import Categories
from linrank.features.vocabulary import KeyIndex, Text, Vocabulary, merge
from linrank.kernels.rows import Floats, Positions, count_codes


class Counted(NamedTuple):
    """A tally as plain arrays, which add up by key. ``firsts`` is the order of first appearance."""

    keys: Positions
    counts: Positions
    firsts: Positions
    text: Vocabulary | None = None
    is_exact: bool = True

    def take(self, chosen: Positions) -> "Counted":
        text = None if self.text is None else self.text.take(chosen)
        return Counted(
            self.keys[chosen], self.counts[chosen], self.firsts[chosen], text, self.is_exact
        )


class Tally:
    """How often each 64-bit key has come, in order of first appearance.

    Past twice ``limit`` keys, all but the ``limit`` commonest are forgotten, the oldest first.
    """

    def __init__(self, limit: int) -> None:
        self.limit = limit
        self._index = KeyIndex()
        self.counts: Positions = np.zeros(0, np.int64)

    @property
    def keys(self) -> Positions:
        return self._index.keys

    def add(self, keys: Positions) -> None:
        """Count each key once for every time that it stands here."""
        self._make_room()
        codes, _ = self._index.add(keys)
        self._grow()
        self.counts += count_codes(codes, len(self.counts))

    def add_counted(self, keys: Positions, counts: Positions) -> Positions:
        """Add counts for distinct keys, and return their new totals."""
        self._make_room()
        codes, _ = self._index.add(keys)
        self._grow()
        totals = self.counts[codes] + counts
        self.counts[codes] = totals
        return totals

    def export(self) -> Counted:
        present = np.flatnonzero(self.counts)
        return Counted(self.keys[present], self.counts[present], present)

    def absorb(self, counted: Counted) -> None:
        self.add_counted(counted.keys, counted.counts)

    def trimmed(self, counted: Counted, min_count: int) -> Counted:
        """Without what could never get a feature. ``counted`` holds its keys' whole counts."""
        order = np.lexsort((counted.firsts, -counted.counts))[: self.limit]
        return counted.take(order[counted.counts[order] >= min_count])

    def common(self, min_count: int, most: int) -> Positions:
        """The positions in ``keys`` of those with enough rows, commonest first."""
        frequent = np.flatnonzero(self.counts >= min_count)
        return frequent[np.argsort(-self.counts[frequent], kind="stable")[:most]]

    def _grow(self) -> None:
        self.counts = np.pad(self.counts, (0, len(self.keys) - len(self.counts)))

    def _make_room(self) -> None:
        if len(self.counts) > 2 * self.limit:
            kept = np.sort(np.argsort(self.counts, kind="stable")[-self.limit :])
            self._index, self.counts = KeyIndex(self.keys[kept]), self.counts[kept]
            self._forgot()

    def _forgot(self) -> None:
        pass


class TextTally(Tally):
    """A tally of strings. It keeps the text only of those that reach ``min_count``."""

    def __init__(self, limit: int, min_count: int) -> None:
        super().__init__(limit)
        self._min_count = min_count
        self._texts = [Vocabulary.of(Text.of([]))]

    def add_values(self, values: Vocabulary, counts: Positions) -> None:
        totals = self.add_counted(values.keys, counts)
        newly_common = (totals >= self._min_count) & (totals - counts < self._min_count)
        self._texts.append(values.take(newly_common))

    def add_column(self, column: Categories) -> None:
        self.add_values(column.values, column.counts())

    def export(self) -> Counted:
        counted = super().export()
        return counted._replace(text=self.spell(counted.keys))

    def absorb(self, counted: Counted) -> None:
        assert counted.text is not None
        self.add_values(counted.text, counted.counts)

    def spell(self, keys: Positions) -> Vocabulary:
        """The strings with these keys, which have all reached ``min_count``."""
        texts, _ = merge(self._texts)
        return texts.take(texts.index.find(keys))

    def _forgot(self) -> None:
        self._texts = [self.spell(self.keys[self.counts >= self._min_count])]


class NumberTally:
    """The distinct finite numbers and their counts; close ones merge when there are too many."""

    _MOST = 1 << 18

    def __init__(self) -> None:
        self.values, self.is_exact = np.zeros(0), True
        self.counts: Positions = np.zeros(0, np.int64)

    def add_counted(self, values: np.ndarray, counts: Positions) -> None:
        if len(self.values) > self._MOST:
            self._thin()
        if len(self.values):
            values, codes = np.unique(np.concatenate([self.values, values]), return_inverse=True)
            counts = np.bincount(codes, np.concatenate([self.counts, counts])).astype(np.int64)
        self.values, self.counts = values, counts

    def add(self, values: np.ndarray) -> None:
        self.add_counted(*np.unique(values[np.isfinite(values)], return_counts=True))

    def export(self) -> Counted:
        keys = (self.values + 0.0).view(np.int64)
        return Counted(keys, self.counts, np.arange(len(keys)), None, self.is_exact)

    def absorb(self, counted: Counted) -> None:
        order = np.argsort(values := counted.keys.view(np.float64))
        self.add_counted(values[order], counted.counts[order])
        self.is_exact &= counted.is_exact

    def trimmed(self, counted: Counted, min_count: int) -> Counted:
        self.absorb(counted)
        self.add(np.zeros(0))  # It thins itself before it takes more.
        return self.export()

    def _thin(self) -> None:
        """Keep the values at which the running count passes a step, so quantiles barely move."""
        running, self.is_exact = np.cumsum(self.counts), False
        steps = running // (1 + running[-1] // (self._MOST // 8))
        ends = np.diff(steps, prepend=0) > 0
        ends[:-1] |= ends[1:]  # A common value keeps its own count.
        ends[-1] = True
        self.values, self.counts = self.values[ends], np.diff(running[ends], prepend=0)


class VectorSample:
    """The distinct vectors of lowest key: the same sample, however the log is cut up."""

    def __init__(self, size: int) -> None:
        self.size, self._keys = size, np.zeros(0, np.int64)
        self.vectors: Floats = np.zeros((0, 0), np.float32)

    def add(self, keys: Positions, vectors: Floats, rows: Positions) -> None:
        """Offer these rows of ``vectors``."""
        rows = rows[np.argsort(keys[rows])[: self.size]]
        rows = rows[~np.isin(keys[rows], self._keys)]
        keys, vectors = keys[rows], vectors[rows]
        vectors += 0  # Equal vectors are exported as equal bytes, which −0 lacks.
        if len(self._keys):
            lowest = np.argsort(keys := np.concatenate([self._keys, keys]))[: self.size]
            keys, vectors = keys[lowest], np.concatenate([self.vectors, vectors])[lowest]
        self._keys, self.vectors = keys, vectors

    def export(self) -> Counted:
        places, text = np.arange(len(self._keys)), Vocabulary.of(Text.of_rows(self.vectors))
        return Counted(self._keys, np.ones_like(places), places, text)

    def absorb(self, counted: Counted) -> None:
        if count := len(counted.keys):
            assert counted.text is not None
            vectors = counted.text.data[: counted.text.offsets[-1]].view(np.float32)
            self.add(counted.keys, vectors.reshape(count, -1), np.arange(count))

    def trimmed(self, counted: Counted, min_count: int) -> Counted:
        return counted.take(np.argsort(counted.keys)[: self.size])
