"""Python values as rows of a DataFrame, for Spark to cache, shuffle and bring back."""

import pickle
import re
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray
from pyspark import TaskContext
from pyspark.errors import PythonException
from pyspark.sql import DataFrame

from linrank.errors import InputError
from linrank.features.timeline import grouped
from linrank.features.vocabulary import KeyIndex
from linrank.kernels.rows import Positions
from linrank.spark.sessions import Value, to_arrow

Batches = Iterator[pa.RecordBatch]

# A value is pickled, and cut into pieces. It is the task's ``number``th, bound for ``address``.
VALUES = "address int, task int, number int, piece int, data binary"
IN_ORDER = "task", "number", "piece"
_PIECE_BYTES = 1 << 15  # Before Spark 4, an Arrow batch has 10,000 rows however large they are.
_MOST_DIRECT_TASKS = 4


@contextmanager
def plain_errors() -> Iterator[None]:
    """Raise an executor's ``InputError`` as itself, not as a page of traceback."""
    try:
        yield
    except PythonException as error:
        if found := re.search(r"^linrank\.errors\.InputError: (.*)", str(error), re.M):
            raise InputError(found[1]) from None
        raise


def task_number() -> int:
    return int(TaskContext.get().partitionId())


def written(values: Iterable[tuple[int, Any]]) -> Batches:
    """Rows of ``VALUES`` for these pairs of an address and a value."""
    for number, (address, value) in enumerate(values):
        data = np.frombuffer(pickle.dumps(value, 5), np.uint8)
        cuts = np.append(np.arange(0, len(data), _PIECE_BYTES), len(data))
        pieces = np.arange(len(cuts) - 1, dtype=np.int32)
        places = (np.full_like(pieces, each) for each in (address, task_number(), number))
        yield pa.record_batch([*places, pieces, binary(data, cuts)], ["address", *IN_ORDER, "data"])


def values_in(batches: Iterable[pa.RecordBatch]) -> Iterator[tuple[int, Any]]:
    """The values of rows that are ``IN_ORDER``, each with a number that no other has."""
    pieces, identity = list[pa.Buffer](), 0
    for batch in batches:
        places = (batch[name].to_pylist() for name in IN_ORDER)
        for task, number, piece, data in zip(*places, batch["data"], strict=True):
            if pieces and not piece:
                yield identity, pickle.loads(b"".join(pieces))
                pieces = []
            pieces.append(data.as_buffer())
            identity = task << 32 | number
    if pieces:
        yield identity, pickle.loads(b"".join(pieces))


def binary(array: NDArray[Any], cuts: Positions) -> pa.Array:
    """A binary value for each span of the array."""
    buffers = [None, pa.py_buffer(cuts * array.itemsize), pa.py_buffer(array)]
    return pa.Array.from_buffers(pa.large_binary(), len(cuts) - 1, buffers).cast(pa.binary())


def addresses(partitions: int) -> list[int]:
    """For each partition, a number that Spark's hash sends there. 0, 1, 2… would often collide."""
    from sklearn.utils import murmurhash3_32  # Only the driver need spend a second on this.

    homes = murmurhash3_32(np.arange(32 * partitions, dtype=np.int32), seed=42) % partitions
    return [int(np.argmax(homes == partition)) for partition in range(partitions)]


def homes_of(keys: Positions, partitions: int) -> Positions:
    scattered = keys.astype(np.uint64) * np.uint64(0x9E3779B97F4A7C15) >> np.uint64(40)
    return np.asarray(scattered % partitions, np.int64)


def rows_by_home(homes: Positions, partitions: int) -> list[Positions]:
    order, offsets = grouped(homes.astype(np.int32), partitions)
    return np.split(order, offsets[1:-1])


def reduced(
    frame: DataFrame,
    work: Callable[[Batches], Value | None],
    merge: Callable[[list[Value]], Value],
    split: Callable[[Value, Callable[[Positions], list[Positions]]], Iterable[Value]] | None = None,
    tasks: int = 1,
    trim: Callable[[Value], Value] | None = None,
) -> Value | None:
    """Merge what ``work`` makes of each of about ``tasks`` partitions, in partition order.

    With more than a few tasks, results are split by key into shards, which executors merge and
    ``trim``. The driver then receives each key once, however many tasks there are.
    """
    shards = -(-tasks // _MOST_DIRECT_TASKS)
    places = addresses(shards)

    def cut(keys: Positions) -> list[Positions]:
        return rows_by_home(homes_of(keys, shards), shards)

    def send(batches: Batches) -> Batches:
        if (result := work(batches)) is not None:
            parts = split(result, cut) if split and shards > 1 else [result]
            yield from written(zip(places, parts, strict=False))

    def merge_shard(batches: Batches) -> Batches:
        if received := [value for _, value in values_in(batches)]:
            merged = merge(received)
            yield from written([(0, trim(merged) if trim else merged)])

    results = frame.mapInArrow(send, VALUES)
    if shards > 1:
        results = results.repartition(shards, "address").sortWithinPartitions(*IN_ORDER)
        results = results.mapInArrow(merge_shard, VALUES)
    with plain_errors():
        parts = [value for _, value in values_in(to_arrow(results).to_batches())]
    return merge(parts) if parts else None


def on_one_executor(frame: DataFrame, work: Callable[[Batches], Value | None]) -> Value | None:
    """For work on a few rows, which need not come to the driver either."""
    return reduced(frame.coalesce(1), work, lambda results: results[0])


def folded(values: Iterable[Value], merge: Callable[[list[Value]], Value]) -> Value | None:
    """Merge a stream of values in order, holding only a few at a time."""
    levels: list[tuple[int, Value]] = []
    for value in values:
        levels.append((0, value))
        while len(levels) >= 8 and levels[-8][0] == levels[-1][0]:
            levels[-8:] = [(levels[-1][0] + 1, merge([each for _, each in levels[-8:]]))]
    return merge([each for _, each in levels]) if levels else None


class KeyedSum(NamedTuple):
    """A row of values for each of some distinct keys. Equal keys merge by ``combine``."""

    keys: Positions
    values: NDArray[Any]
    combine: np.ufunc = np.add

    @classmethod
    def of(cls, values: Any, combine: np.ufunc = np.add) -> "KeyedSum":
        """Keyed by position."""
        return cls(np.arange(len(values)), np.asarray(values), combine)

    def dense(self, size: int | None = None) -> NDArray[Any]:
        """The values in the order of their keys, with zeros for the keys that are absent."""
        values = np.zeros((size or len(self.keys), *self.values.shape[1:]), self.values.dtype)
        values[self.keys] = self.values
        return values


KeyedSums = dict[str, KeyedSum]


def summed(
    frame: DataFrame, work: Callable[[Batches], Iterable[KeyedSums]], tasks: int
) -> KeyedSums:
    """The total of all the sums that ``work`` yields, in every partition."""

    def total(batches: Batches) -> KeyedSums | None:
        return folded(work(batches), _merge_sums)

    return reduced(frame, total, _merge_sums, _split_sums, tasks) or {}


def _merge_sums(parts: list[KeyedSums]) -> KeyedSums:
    return {name: _merged([part[name] for part in parts]) for name in parts[0]}


def _merged(sums: list[KeyedSum]) -> KeyedSum:
    first = sums[0]
    if len(sums) == 1:
        return first
    index = KeyIndex(first.keys)
    places = [index.add(each_sum.keys)[0] for each_sum in sums[1:]]
    values = np.zeros((len(index.keys), *first.values.shape[1:]), first.values.dtype)
    values[: len(first.keys)] = first.values
    for rows, each_sum in zip(places, sums[1:], strict=True):
        values[rows] = first.combine(values.take(rows, axis=0), each_sum.values)
    return KeyedSum(index.keys, values, first.combine)


def _split_sums(
    sums: KeyedSums, cut: Callable[[Positions], list[Positions]]
) -> Iterator[KeyedSums]:
    for chosen in zip(*(cut(each.keys) for each in sums.values()), strict=True):
        pairs = zip(sums.items(), chosen, strict=True)
        yield {
            name: KeyedSum(keys[rows], values[rows], combine)
            for (name, (keys, values, combine)), rows in pairs
        }
