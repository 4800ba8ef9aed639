"""Training rows, packed once into a cached DataFrame that each round reads as it is."""

from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
import pyarrow as pa
from pyspark.sql import DataFrame

from linrank.errors import InputError
from linrank.kernels.arranging import raise_to_largest
from linrank.kernels.rows import Doubles, Floats, Positions, Rows
from linrank.model.columns import without_repeats
from linrank.model.vocabulary import KeyIndex
from linrank.model.weights import Task
from linrank.solvers import Examples
from linrank.spark.cluster import Batches, Shared, plain_errors, task_number
from linrank.spark.pieces import PIECES, as_piece, as_pieces, examples_in
from linrank.spark.tallies import Tallies, Tally, tallied

CHANGED = "the DataFrame gave other rows when Spark computed it again; checkpoint or save it first"

_PIECES_PER_WORKER = 2048  # Enough that any round's share of them mixes many parts of the log.
_LONGEST_PIECE = 1024
_MOST_UNEVEN = 1.5


@dataclass(frozen=True, eq=False)
class Survey:
    """What one look at the rows tells. Features that occur are listed commonest first."""

    n_rows: int
    longest_partition: int
    checksum: int
    features: Positions
    counts: Positions  # [listed feature]
    largest: Floats  # [listed feature]: the greatest magnitude, or 1
    moments: Doubles  # The sums of weight, weight · label and weight · label².
    masses: Doubles  # [class]: the sum of weight. Empty if the labels are no classes.

    def best_constant(self, task: Task, outputs: int) -> Doubles:
        if task == "regression":
            return np.asarray(self.moments[1:2] / self.moments[0])
        masses = np.pad(self.masses, (0, max(outputs, 2) - len(self.masses)))
        logs = np.log(masses / masses.sum() + 0.5 / self.n_rows)
        return np.asarray(logs[1:] - logs[0] if task == "binary" else logs - logs.mean())


class Sharing(NamedTuple):
    """How rows are shared out. Each worker gets ``least_rows`` or more."""

    most_workers: int
    least_rows: int
    shuffled: bool  # If not, rows move only where the partitions are uneven.
    seed: int


@dataclass(frozen=True, eq=False)
class Packed:
    """A partition of pieces per worker. Shuffled pieces are sorted by a random ``key`` in [0, 1).

    A feature is numbered by its place in ``survey.features``.
    """

    pieces: DataFrame
    workers: int
    survey: Survey
    validation: DataFrame | None = None  # Pieces of other rows, to stop on.


@contextmanager
def packed(
    frame: DataFrame,
    encode: Callable[[pa.RecordBatch], Examples],
    classified: bool,
    also: Positions,
    sharing: Sharing,
    validation: DataFrame | None,
) -> Iterator[Packed]:
    """Encode, survey and share out the rows. The features ``also`` are listed, if in no row."""

    def pack(batches: Batches) -> Batches:
        yield from (as_piece(encode(batch)) for batch in batches if batch.num_rows)

    def renumber(batches: Batches) -> Batches:
        yield from (as_piece(_renumbered(batch, index.value)) for batch in batches)

    def pack_validation(batches: Batches) -> Batches:
        for examples in (encode(batch) for batch in batches if batch.num_rows):
            yield as_piece(replace(examples, rows=known_rows(examples.rows, index.value)))

    with ExitStack() as cleanup:
        blocks = frame.coalesce(sharing.most_workers).mapInArrow(pack, PIECES).cache()
        cleanup.callback(blocks.unpersist)
        survey = _survey(blocks, classified, also, sharing.most_workers)
        workers = min(sharing.most_workers, survey.n_rows // sharing.least_rows or 1)
        index = cleanup.enter_context(Shared(frame, KeyIndex(survey.features)))
        share = survey.n_rows // workers
        if sharing.shuffled or survey.longest_partition > _MOST_UNEVEN * share:
            size = int(np.clip(share // _PIECES_PER_WORKER, 1, _LONGEST_PIECE))
            pieces = _shuffled(blocks, index, size, workers, sharing.seed).cache()
        else:
            pieces = blocks.coalesce(workers).mapInArrow(renumber, PIECES).cache()
        cleanup.callback(pieces.unpersist)
        with plain_errors():
            pieces.count()
        blocks.unpersist()
        if validation is not None:
            validation = validation.coalesce(1).mapInArrow(pack_validation, PIECES).cache()
            cleanup.callback(validation.unpersist)
        yield Packed(pieces, workers, survey, validation)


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


def _survey(blocks: DataFrame, classified: bool, also: Positions, tasks: int) -> Survey:
    def look(batches: Batches) -> Iterator[Tallies]:
        for batch in batches:
            examples, features = compacted(examples_in(batch), also)
            labels, weights = examples.labels, np.asarray(examples.weights)
            largest = np.ones(len(features), np.float32)
            if examples.rows.values is not None:
                raise_to_largest(examples.rows, largest)
            yield {
                "rows": Tally(np.array([task_number()]), np.array([examples.n_rows])),
                "checksum": Tally.of([checksum_of(examples)]),
                "counts": Tally(features, examples.rows.feature_counts(len(features))),
                "largest": Tally(features[largest > 1], largest[largest > 1], np.maximum),
                "moments": Tally.of([weights.sum(), weights @ labels, weights @ labels**2]),
                "masses": Tally.of(np.bincount(labels.astype(int), weights) if classified else []),
            }

    found = tallied(blocks, look, tasks)
    if not found or not found["counts"].values.any():
        raise InputError("there are no rows or no features to learn from; check the input")
    if not found["moments"].dense()[0]:
        raise InputError("every weight is 0; give some rows a weight")
    rows, (features, counts, _) = found["rows"].values.tolist(), found["counts"]
    order = np.lexsort((features, -counts))
    features, largest = features[order], np.ones(len(features), np.float32)
    largest[KeyIndex(features).find(found["largest"].keys)] = found["largest"].values
    moments, masses = found["moments"].dense(), found["masses"].dense()
    checksum = int(found["checksum"].values[0])
    return Survey(sum(rows), max(rows), checksum, features, counts[order], largest, moments, masses)


def _renumbered(batch: pa.RecordBatch, index: KeyIndex) -> Examples:
    examples = examples_in(batch)
    features = index.find(examples.rows.features.astype(np.int64))
    if features.min(initial=0) < 0:
        raise InputError(CHANGED)
    return replace(examples, rows=examples.rows._replace(features=features))


def _shuffled(
    blocks: DataFrame, index: Shared[KeyIndex], size: int, workers: int, seed: int
) -> DataFrame:
    def deal(batches: Batches) -> Batches:
        random = np.random.default_rng([seed, task_number()])
        for batch in batches:
            examples = _renumbered(batch, index.value)
            examples = examples.take(random.permutation(examples.n_rows))
            yield as_pieces(examples, size, random.random(-(-examples.n_rows // size)))

    return blocks.mapInArrow(deal, PIECES).repartition(workers, "key").sortWithinPartitions("key")
