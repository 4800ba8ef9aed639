"""Training rows, packed once into a cached DataFrame that each round reads as it is.

Each row is a *piece*: some examples, with each of their arrays as a binary value.
In an Arrow batch those values lie end to end, so a batch of pieces is itself a set of examples.
"""

from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray
from pyspark.sql import DataFrame
from pyspark.sql import functions as sql

from linrank.config import Task
from linrank.errors import InputError
from linrank.features.columns import without_repeats
from linrank.features.vocabulary import KeyIndex
from linrank.kernels.arranging import raise_to_largest
from linrank.kernels.rows import Doubles, Floats, Positions, Rows, offsets_of
from linrank.solvers.intercept import best_constant
from linrank.solvers.problem import Examples
from linrank.spark.cluster import (
    Batches,
    KeyedSum,
    KeyedSums,
    binary,
    homes_of,
    plain_errors,
    summed,
    task_number,
)
from linrank.spark.sessions import Shared

_ARRAYS = {
    "lengths": np.int32,
    "features": np.int32,
    "values": np.float32,
    "labels": np.float64,
    "weights": np.float64,
    "requests": np.int64,
}
PIECES = "key double, " + ", ".join(f"{name} binary" for name in _ARRAYS)
CHANGED = "the DataFrame gave other rows when Spark computed it again; checkpoint or save it first"
_PIECES_PER_WORKER = 2048  # Enough that any round's share of them mixes many parts of the log.
_LONGEST_PIECE = 1024
_ENTRIES_PER_PIECE = 1 << 17
_MOST_UNEVEN = 1.5
_STAND_IN_ROWS = 1000
Batched = tuple[DataFrame, Callable[[Batches], Iterable[Examples]]]  # Rows, and how to encode them.


def examples_in(batch: pa.RecordBatch) -> Examples:
    """The examples in a batch of pieces."""
    lengths, features, stored, labels, weights, requests = (
        _joined(batch[name], dtype) for name, dtype in _ARRAYS.items()
    )
    values = stored if len(stored) else None
    if 0 < len(stored) < len(features):  # Pieces whose values are all 1 store none.
        values = np.ones(len(features), np.float32)
        sizes = np.diff(_offsets(batch["features"])) // 4
        values[np.repeat(np.diff(_offsets(batch["values"])) > 0, sizes)] = stored
    rows = Rows(offsets_of(lengths), features, values)
    return Examples(rows, labels, weights, requests if len(requests) else None)


def as_piece(examples: Examples) -> pa.RecordBatch:
    """Cut up if long, since the JVM copies a piece whole, several times."""
    n_pieces = min(1 + examples.rows.n_entries // _ENTRIES_PER_PIECE, max(examples.n_rows, 1))
    cuts = np.arange(n_pieces + 1) * examples.n_rows // n_pieces
    return as_pieces(examples, cuts, np.zeros(n_pieces))


def as_pieces(examples: Examples, cuts: Positions, keys: Doubles) -> pa.RecordBatch:
    """A piece for each span of the examples."""
    rows, n_rows = examples.rows, examples.n_rows
    entry_cuts = rows.offsets[cuts]
    parts = (
        (np.diff(rows.offsets), cuts),
        (rows.features, entry_cuts),
        ([], 0 * cuts) if rows.values is None else (rows.values, entry_cuts),
        (examples.labels, cuts),
        (np.ones(n_rows) if examples.weights is None else examples.weights, cuts),
        ([], 0 * cuts) if examples.requests is None else (examples.requests, cuts),
    )
    columns = [
        binary(np.ascontiguousarray(array, dtype), offsets)
        for (array, offsets), dtype in zip(parts, _ARRAYS.values(), strict=True)
    ]
    return pa.record_batch([keys, *columns], ["key", *_ARRAYS])


def _offsets(column: pa.Array) -> NDArray[Any]:
    dtype = np.int64 if pa.types.is_large_binary(column.type) else np.int32
    return np.frombuffer(column.buffers()[1], dtype)[column.offset :][: len(column) + 1]


def _joined(column: pa.Array, dtype: Any) -> NDArray[Any]:
    """A copy, since read-only arrays would compile a second copy of every kernel."""
    start, stop = _offsets(column)[[0, -1]]
    return np.frombuffer(column.buffers()[2][start:stop] if stop > start else b"", dtype).copy()


@dataclass(frozen=True, eq=False)
class Survey:
    """What one look at the rows tells."""

    n_rows: int
    longest_partition: int
    checksum: int
    features: Positions  # Those that were asked for, and then the others, commonest first.
    counts: Positions  # [listed feature]
    largest: Floats  # [listed feature]: the greatest magnitude, or 1
    moments: Doubles  # The sums of weight, weight · label and weight · label².
    masses: Doubles  # [class]: the sum of weight. Empty if the labels are no classes.
    mean_square: float  # Of an entry's value.
    has_requests: bool

    def best_constant(self, task: Task, outputs: int) -> Doubles:
        if task == "regression":
            return np.asarray(self.moments[1:2] / self.moments[0])
        return best_constant(task, outputs, np.arange(len(self.masses), dtype=float), self.masses)

    def stand_in(self) -> Examples:
        """No data, only rows with entries as many, large and common, for the defaults."""
        n_entries = round(_STAND_IN_ROWS * int(self.counts.sum()) / self.n_rows)
        offsets = np.arange(_STAND_IN_ROWS + 1) * n_entries // _STAND_IN_ROWS
        values = np.full(n_entries, self.mean_square**0.5, np.float32)
        entries = np.linspace(0, self.counts.sum(), n_entries, endpoint=False)
        features = np.cumsum(self.counts).searchsorted(entries, "right").astype(np.int32)
        rows = Rows(offsets, features, values)
        requests = np.arange(_STAND_IN_ROWS) if self.has_requests else None
        return Examples(rows, np.zeros(_STAND_IN_ROWS), None, requests)


class Sharing(NamedTuple):
    """How rows are shared out. Each worker gets ``task_rows`` or more in each of ``rounds``."""

    most_workers: int
    task_rows: int
    rounds: int  # In a pass. With one, rows move only where the partitions are uneven.
    seed: int


@dataclass(frozen=True, eq=False)
class Packed:
    """A partition of pieces per worker. Shuffled pieces are sorted by a random ``key`` in [0, 1).

    The pieces of a request share a key. A feature is numbered by its place in ``survey.features``.
    """

    pieces: DataFrame
    workers: int
    task_rows: int
    survey: Survey
    validation: DataFrame | None = None  # Pieces of other rows, to stop on.
    n_validation_rows: int = 0


@contextmanager
def packed(
    rows: Batched,
    classified: bool,
    first: Positions,
    sharing: Sharing,
    held_out: Batched | None,
) -> Iterator[Packed]:
    """Encode, survey and share out the rows. The features ``first`` are listed first."""

    frame, encode = rows
    validation, encode_held = held_out or (None, encode)

    def pack(batches: Batches) -> Batches:
        yield from (as_piece(examples) for examples in encode(batches) if examples.n_rows)

    def renumber(batches: Batches) -> Batches:
        yield from (as_piece(_renumbered(batch, index.value)) for batch in batches)

    def pack_validation(batches: Batches) -> Batches:
        for examples in (each for each in encode_held(batches) if each.n_rows):
            yield as_piece(replace(examples, rows=known_rows(examples.rows, index.value)))

    with ExitStack() as cleanup:
        blocks = frame.coalesce(sharing.most_workers).mapInArrow(pack, PIECES).cache()
        cleanup.callback(blocks.unpersist)
        survey = _survey(blocks, classified, first, sharing.most_workers)
        workers = min(
            sharing.most_workers, survey.n_rows // (sharing.task_rows * sharing.rounds) or 1
        )
        index = cleanup.enter_context(Shared(frame, KeyIndex(survey.features)))
        share = survey.n_rows // workers
        if sharing.rounds > 1 or survey.longest_partition > _MOST_UNEVEN * share:
            pieces = _shuffled(blocks, index, share, workers, sharing.seed).cache()
        else:
            pieces = blocks.coalesce(workers).mapInArrow(renumber, PIECES).cache()
        cleanup.callback(pieces.unpersist)
        with plain_errors():
            pieces.count()
        blocks.unpersist()
        n_held = 0
        if validation is not None:
            validation = validation.mapInArrow(pack_validation, PIECES).cache()
            cleanup.callback(validation.unpersist)
            with plain_errors():
                n_held = (validation.select(sql.sum(sql.length("labels"))).first()[0] or 0) // 8
        yield Packed(
            pieces, workers, sharing.task_rows, survey, validation if n_held else None, n_held
        )


def known_rows(rows: Rows, index: KeyIndex) -> Rows:
    """With each feature numbered as in the index, or dropped if it is not there."""
    features = index.find(rows.features.astype(np.int64))
    return without_repeats(rows._replace(features=features), len(index.keys))


def compacted(examples: Examples, also: Positions) -> tuple[Examples, Positions]:
    """The examples with their features numbered from 0, and what each number stands for."""
    index = KeyIndex(also)
    codes, _ = index.add(examples.rows.features.astype(np.int64))
    return replace(examples, rows=examples.rows._replace(features=codes)), index.keys


def checksum_of(examples: Examples) -> int:
    """Adds up over any division of the rows."""
    labelled = int(np.count_nonzero(examples.labels))
    return examples.n_rows + 3 * examples.rows.n_entries + 7 * labelled


def _survey(blocks: DataFrame, classified: bool, first: Positions, tasks: int) -> Survey:
    def look(batches: Batches) -> Iterator[KeyedSums]:
        for batch in batches:
            examples, features = compacted(examples_in(batch), first[:0])
            labels, weights = examples.labels, np.asarray(examples.weights)
            largest = np.ones(len(features), np.float32)
            if examples.rows.values is not None:
                raise_to_largest(examples.rows, largest)
            yield {
                "rows": KeyedSum(np.array([task_number()]), np.array([examples.n_rows])),
                "checksum": KeyedSum.of([checksum_of(examples)]),
                "counts": KeyedSum(features, examples.rows.feature_counts(len(features))),
                "largest": KeyedSum(features[largest > 1], largest[largest > 1], np.maximum),
                "moments": KeyedSum.of([weights.sum(), weights @ labels, weights @ labels**2]),
                "squares": KeyedSum.of([_sum_of_squares(examples.rows)]),
                "requests": KeyedSum.of([examples.requests is not None], np.maximum),
                "masses": KeyedSum.of(
                    np.bincount(labels.astype(int), weights) if classified else []
                ),
            }

    found = summed(blocks, look, tasks)
    if not found or not found["counts"].values.any():
        raise InputError("there are no rows or no features to learn from; check the input")
    if not found["moments"].dense()[0]:
        raise InputError("every weight is 0; give some rows a weight")
    rows, (features, counts, _) = found["rows"].values.tolist(), found["counts"]
    index = KeyIndex(first)
    index.add(features[np.lexsort((features, -counts))])
    listed_counts, largest = (
        np.zeros(len(index.keys), np.int64),
        np.ones(len(index.keys), np.float32),
    )
    listed_counts[index.find(features)] = counts
    largest[index.find(found["largest"].keys)] = found["largest"].values
    return Survey(
        sum(rows),
        max(rows),
        int(found["checksum"].values[0]),
        index.keys,
        listed_counts,
        largest,
        found["moments"].dense(),
        found["masses"].dense(),
        float(found["squares"].values[0] / counts.sum()),
        bool(found["requests"].values[0]),
    )


def _sum_of_squares(rows: Rows) -> float:
    return float(
        rows.n_entries if rows.values is None else np.square(rows.values, dtype=float).sum()
    )


def _renumbered(batch: pa.RecordBatch, index: KeyIndex) -> Examples:
    examples = examples_in(batch)
    features = index.find(examples.rows.features.astype(np.int64))
    if features.min(initial=0) < 0:
        raise InputError(CHANGED)
    return replace(examples, rows=examples.rows._replace(features=features))


def _shuffled(
    blocks: DataFrame, index: Shared[KeyIndex], share: int, workers: int, seed: int
) -> DataFrame:
    """Each worker gets about ``share`` rows."""
    size = int(np.clip(share // _PIECES_PER_WORKER, 1, _LONGEST_PIECE))
    n_keys = workers * _PIECES_PER_WORKER

    def deal(batches: Batches) -> Batches:
        random = np.random.default_rng([seed, task_number()])
        for batch in batches:
            examples = _renumbered(batch, index.value)
            if examples.requests is None:
                order, starts = (
                    random.permutation(examples.n_rows),
                    np.arange(0, examples.n_rows, size),
                )
                keys = random.random(len(starts))
            else:
                homes = homes_of(examples.requests + seed, n_keys)
                order = np.argsort(homes, kind="stable")
                homes, starts = np.unique(homes[order], return_index=True)
                keys = homes / n_keys
            yield as_pieces(examples.take(order), np.append(starts, examples.n_rows), keys)

    return in_order(blocks.mapInArrow(deal, PIECES).repartition(workers, "key"))


def in_order(pieces: DataFrame) -> DataFrame:
    """By key. Pieces of one key arrive in any order, so what they hold settles it."""
    return pieces.sortWithinPartitions("key", sql.xxhash64(*_ARRAYS))
