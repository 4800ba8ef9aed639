"""A log on this machine: read once, and gone over a chunk at a time, however large it is."""

import zlib
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from itertools import chain
from pathlib import Path
from typing import Any, Self, cast

import numpy as np

from linrank import defaults, solvers
from linrank.config import Config
from linrank.errors import InputError
from linrank.features.columns import Categories, Column, ColumnSpec, Indexed, Lists, Table, mixed
from linrank.features.encoding import Encoding, FieldSubset
from linrank.features.fitting import Counting, Counts
from linrank.features.target import LabelledRows, Target, distinct_labels, labelled
from linrank.io.spool import Spool
from linrank.io.tables import RawTable, located, require_label
from linrank.kernels.rows import Doubles, Floats, Positions
from linrank.progress import track
from linrank.runtime import memory_limit, one_ahead, parallel_map, read_ahead, spans
from linrank.solvers.problem import Examples, ExampleSource, joined, random_places
from linrank.training.dataset import (
    Change,
    Chunks,
    Dataset,
    Encoded,
    Held,
    Holder,
    Mask,
    PreparedLog,
    Rule,
    Value,
    shaped,
)

_BLOCK_ROWS = 1 << 21
_ROWS_WORTH_THREADS = 100_000


_DIGEST_ROWS = 20_000
_DIGEST_BYTES = 1 << 22


MOST_ENTRIES_IN_MEMORY = 100_000_000
BUCKET_ENTRIES = 16_000_000
_BYTES_PER_ENTRY = 16  # A feature and a value, and their shuffled copy.


@dataclass(frozen=True, eq=False)
class LocalLog(Dataset):
    """``read`` yields the same chunks on every call."""

    n_rows: int
    read: Callable[[], Iterator[LabelledRows]]
    n_jobs: int | None = 1

    @classmethod
    def of(cls, chunks: Iterable[LabelledRows]) -> Self:
        """Chunks that may come only once, kept in memory or on disk."""
        kept: Spool[LabelledRows] = Spool()
        n_rows = 0
        for rows in chunks:
            if rows.table.n_rows:
                kept.append(rows)
                n_rows += rows.table.n_rows
        return cls(n_rows, lambda: iter(kept))

    def __iter__(self) -> Iterator[LabelledRows]:
        return self.read()

    def ahead(self) -> Iterator[LabelledRows]:
        """The chunks, each fetched while the one before it is in use."""
        return read_ahead(self.read(), self.n_jobs if self.n_rows > _ROWS_WORTH_THREADS else 1)

    def changed(self, change: Change, n_rows: int | None = None) -> Self:
        return replace(
            self,
            n_rows=self.n_rows if n_rows is None else n_rows,
            read=lambda: (change(rows, number) for number, rows in enumerate(self)),
        )

    def followed_by(self, other: Self) -> Self:
        return replace(self, n_rows=self.n_rows + other.n_rows, read=lambda: chain(self, other))

    def split(self, rule: Rule, seed: int) -> tuple[Self, Self]:
        places = self._places(seed)
        mask = np.concatenate([rule(rows.table, places[span]) for span, rows in self._numbered()])
        return self._where(~mask), self._where(mask)

    def reduce(self, work: Callable[[Chunks], Value], merge: Any, shard: Any = None) -> Value:
        return work(self)

    def gather(
        self, work: Callable[[Any], Value], most: int | None = None, together: Sequence[str] = ()
    ) -> Value:
        return work(self if most is None else self.sample(most, together))

    def count(self, counts: Counts, counting: Counting) -> None:
        counting(counts, (rows.table for rows in self.ahead()))

    @contextmanager
    def encode(
        self, encoding: Encoding, data: PreparedLog, config: Config, validation: Self | None
    ) -> Iterator[Encoded]:
        request = data.schema.request
        examples, counts = self.examples(encoding, config, request)
        problem = shaped(examples, encoding, data)
        if validation is not None:
            sample = validation.sample(defaults.VALIDATION_ROWS, request)
            rows, _ = sample.examples(encoding, replace(config, stream=False), request)
            problem = replace(problem, validation=cast(Examples, rows))
        yield Encoded(encoding, counts, problem, solvers.fit)

    def holding(self, make: Callable[[Any], Held]) -> Holder[Held]:
        held = make(self)
        return lambda work: work(held)

    def examples(
        self, encoding: Encoding | FieldSubset, config: Config, request: Sequence[str] = ()
    ) -> tuple[ExampleSource, Positions]:
        """They are in memory if they fit."""
        counts = np.zeros(encoding.n_features, np.int64)

        def encode() -> Iterator[Examples]:
            with track("Encoding", self.n_rows) as advance:
                for rows in self.ahead():
                    part = examples_of(rows, encoding, request, config.n_jobs)
                    counts[:] += part.rows.feature_counts(len(counts), config.n_jobs)
                    yield part
                    advance(part.n_rows)

        room = min(MOST_ENTRIES_IN_MEMORY, memory_limit() / 3 / _BYTES_PER_ENTRY)
        parts, held, n_rows, n_entries = encode(), deque[Examples](), 0, 0
        for part in parts:  # With history, later rows are longer, so each chunk is a new guess.
            held.append(part)
            n_rows, n_entries = n_rows + part.n_rows, n_entries + part.rows.n_entries
            # A row's offset, label and weight take as much room as six entries.
            size = self.n_rows * (6 + n_entries // n_rows)
            if config.stream or (config.stream is None and size > room):
                everything, buckets = chain(_drained(held), parts), 1 + size // BUCKET_ENTRIES
                return ShuffledExamples(everything, buckets, config.seed, config.n_jobs), counts
        return joined(_drained(held), config.n_jobs), counts

    def whole(self) -> LabelledRows:
        """The chunks as one."""
        return concatenated([compacted(rows) for rows in self])

    def sample(self, most: int, together: Sequence[str] = ()) -> Self:
        """About so many rows. Those that agree in the columns ``together`` come all or none."""
        share = most / self.n_rows
        if share >= 1:
            return self
        if not together:
            return self._where(self._places(0) < share)
        chosen = self.split(lambda table, _: table.draws(together) < share, 0)[1]
        return chosen if chosen.n_rows else self.sample(most)

    def _places(self, seed: int) -> Floats:
        blocks = enumerate(spans(self.n_rows, _BLOCK_ROWS))
        return np.concatenate(
            [random_places(stop - start, seed + n, self.n_jobs) for n, (start, stop) in blocks]
        )

    def _numbered(self) -> Iterator[tuple[slice, LabelledRows]]:
        """Each chunk, with the rows of the whole that it holds."""
        start = 0
        for rows in self.ahead():
            yield slice(start, start := start + rows.table.n_rows), rows

    def _where(self, mask: Mask) -> Self:
        def read() -> Iterator[LabelledRows]:
            for span, rows in self._numbered():
                if len(chosen := np.flatnonzero(mask[span])):
                    yield (
                        rows if len(chosen) == rows.table.n_rows else rows.take(chosen, self.n_jobs)
                    )

        return replace(self, n_rows=int(np.count_nonzero(mask)), read=read)


def _drained(parts: deque[Examples]) -> Iterator[Examples]:
    """Each is freed once it has been used."""
    while parts:
        yield parts.popleft()


def examples_of(
    rows: LabelledRows, encoding: Encoding | FieldSubset, request: Sequence[str], n_jobs: int | None
) -> Examples:
    requests = rows.table.keys(request) if request else None
    return Examples(encoding.transform(rows.table, n_jobs), rows.labels, rows.weights, requests)


def compacted(rows: LabelledRows) -> LabelledRows:
    """Rows taken from a chunk would otherwise keep all of its values in memory."""
    return replace(rows, table=rows.table.compacted())


def concatenated(chunks: Sequence[LabelledRows]) -> LabelledRows:
    weights = [rows.weights for rows in chunks if rows.weights is not None]
    return LabelledRows(
        Table.concatenate([rows.table for rows in chunks]),
        np.concatenate([rows.labels for rows in chunks]),
        np.concatenate(weights) if weights else None,
    )


class ShuffledExamples:
    """Examples on disk, dealt at random into buckets that each fit in memory.

    So each bucket is a fair sample, even of a log that is sorted by time, user or label.
    """

    def __init__(
        self, parts: Iterable[Examples], buckets: int, seed: int, n_jobs: int | None = 1
    ) -> None:
        self.n_rows, self._buckets, self._n_jobs = 0, buckets, n_jobs
        self._pieces: Spool[Examples] = Spool(memory_bytes=0)
        random, sums = np.random.default_rng(seed), np.zeros(2)

        def deal(part: Examples) -> list[Examples]:
            self.n_rows += part.n_rows
            weights = np.ones(part.n_rows) if part.weights is None else part.weights
            sums[:] += (weights * part.labels).sum(), weights.sum()
            bucket = (random.random(part.n_rows) * buckets).astype(np.uint16)
            if part.requests is not None:
                bucket = (mixed(part.requests + seed) % buckets).astype(np.uint16)
            order, sizes = np.argsort(bucket, kind="stable"), np.bincount(bucket, minlength=buckets)
            return parallel_map(part.take, np.split(order, np.cumsum(sizes)[:-1]), n_jobs)

        def write(pieces: list[Examples]) -> None:
            for piece in pieces:
                self._pieces.append(piece)

        list(one_ahead(write, map(deal, parts), n_jobs))
        self.mean_label = float(sums[0] / (sums[1] or 1))

    def chunks(self, random: np.random.Generator) -> Iterator[Examples]:
        for bucket in random.permutation(self._buckets):
            places = range(bucket, len(self._pieces), self._buckets)
            pieces = deque(parallel_map(self._pieces.__getitem__, places, self._n_jobs))
            if (chunk := joined(_drained(pieces), self._n_jobs)).n_rows:
                yield chunk
            del chunk  # Before the next one is read.


class LocalReader:
    """A ``Reader`` that keeps the parsed chunks. ``label`` is empty in a log of positives only."""

    def __init__(self, raw: RawTable, n_jobs: int | None = 1) -> None:
        self.header, self._n_jobs, self._n_rows = raw, n_jobs, 0
        self._chunks: Spool[Table] = Spool()

    def inspect(self, decide: Callable[[RawTable], Value]) -> Value:
        return decide(self.header)

    def read(self, specs: Sequence[ColumnSpec], label: str) -> Categories | None:
        raw, labels = self.header, list[Categories]()

        def keep(chunk: Table) -> None:
            require_label(chunk, label, raw)
            if chunk.n_rows:
                self._chunks.append(chunk)
                self._n_rows += chunk.n_rows
                if label and isinstance(chunk[label], Categories):
                    labels[:] = [distinct_labels([*labels, chunk[label]])]

        list(one_ahead(keep, raw.chunks(specs), self._n_jobs))
        if not self._n_rows:
            raise InputError(f"{raw.origin} has no rows; give a log with rows")
        self.digests = [self._rows_digest(), *map(_file_digest, raw.paths_with_rows())]
        return next(iter(labels), None)

    def labelled(self, target: Target, weight: str | None) -> LocalLog:
        outcomes: Spool[tuple[Doubles, Doubles | None]] = Spool(memory_bytes=1 << 25)
        weighty = False
        for chunk, locate in located(read_ahead(iter(self._chunks), self._n_jobs), self.header):
            rows = labelled(chunk, target, weight, locate)
            outcomes.append((rows.labels, rows.weights))
            weighty |= rows.weights is None or bool(rows.weights.any())
        if not weighty:
            raise InputError(
                f"{self.header.origin}: every {weight!r} is 0; give some rows a weight"
            )
        chunks = self._chunks
        return LocalLog(
            self._n_rows,
            lambda: (LabelledRows(t, *o) for t, o in zip(chunks, outcomes, strict=True)),
            self._n_jobs,
        )

    def _rows_digest(self) -> str:
        """From the number of rows and the first of them, whatever the file's format."""
        first = self._chunks[0]
        head, digest = first.take(np.arange(min(first.n_rows, _DIGEST_ROWS))), 0
        for name in sorted(head.columns):
            digest = zlib.crc32(_digest_keys(head[name]).tobytes(), digest)
        return f"{self._n_rows} rows {digest:08x}"


def _file_digest(path: Path) -> str:
    """From the file's size and both its ends."""
    size = path.stat().st_size
    with path.open("rb") as file:
        head = file.read(_DIGEST_BYTES)
        file.seek(max(size - _DIGEST_BYTES, len(head)))
        return f"{size} bytes {zlib.crc32(head + file.read()):08x}"


def _digest_keys(column: Column) -> Positions:
    """Saved models hold digests of these, so they must never change."""
    if isinstance(column, Indexed):
        return column.indices[column.rows.features] ^ column.rows.dense_values().view(np.int32)
    if type(column) is Lists:
        keys = column.items.keys()
        return np.add.reduceat(keys * (keys | 1), column.offsets[:-1])
    return column.keys()
