"""Getting values to the executors, and their results back. Spark schedules and retries."""

import pickle
import re
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from functools import partial
from typing import Any, Generic, NamedTuple, TypeVar
from weakref import WeakKeyDictionary

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray
from pyspark import TaskContext, cloudpickle
from pyspark.errors import PythonException
from pyspark.sql import DataFrame

from linrank.errors import InputError
from linrank.features.vocabulary import KeyIndex
from linrank.kernels.rows import Positions
from linrank.runtime import spans

Value = TypeVar("Value")
Batches = Iterator[pa.RecordBatch]

_PIECE_BYTES = 1 << 24  # The JVM holds several copies of whatever passes through it whole.
_MOST_DIRECT_TASKS = 4
_RESULT = "task int, shard int, piece int, data binary"
_unpickled: WeakKeyDictionary[Any, Any] = WeakKeyDictionary()


def require_classic(frame: Any) -> None:
    """Refuse anything but a DataFrame of a classic session."""
    if not isinstance(frame, DataFrame):
        raise InputError(f"a {type(frame).__name__} is no Spark DataFrame; use createDataFrame")
    if type(frame).__module__.startswith("pyspark.sql.connect"):
        raise InputError(
            "linrank.spark sends models by broadcast, which Spark Connect lacks; "
            "use a classic session (master, not remote)"
        )


def pieces_of(data: bytes) -> list[bytes]:
    return [data[start:stop] for start, stop in spans(len(data), _PIECE_BYTES)]


class Shared(Generic[Value]):
    """A value of any size, broadcast in pieces. A Python worker unpickles it once."""

    def __init__(self, frame: DataFrame, value: Value) -> None:
        context = frame.sparkSession.sparkContext
        self._pieces = [
            context.broadcast(piece) for piece in pieces_of(cloudpickle.dumps(value, 5))
        ]

    @property
    def value(self) -> Value:
        first = self._pieces[0]
        if first not in _unpickled:
            _unpickled[first] = pickle.loads(b"".join(piece.value for piece in self._pieces))
        return _unpickled[first]

    def __enter__(self) -> "Shared[Value]":
        return self

    def __exit__(self, *_: Any) -> None:
        for piece in self._pieces:
            piece.destroy()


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

    def send(batches: Batches) -> Batches:
        if (result := work(batches)) is not None:
            parts = (
                split(result, partial(_shards_of, shards=shards))
                if split and shards > 1
                else [result]
            )
            for shard, part in enumerate(parts):
                yield from _written(part, shard)

    def merge_shard(batches: Batches) -> Batches:
        if received := list(batches):
            merged = merge(_read(pa.Table.from_batches(received)))
            yield from _written(trim(merged) if trim else merged, 0)

    results = frame.mapInArrow(send, _RESULT)
    if shards > 1:
        results = results.repartition(shards, "shard").mapInArrow(merge_shard, _RESULT)
    with plain_errors():
        parts = _read(results.toArrow())
    return merge(parts) if parts else None


def _written(value: Any, shard: int) -> Batches:
    for number, piece in enumerate(pieces_of(pickle.dumps(value, 5))):
        places = [np.array([each], np.int32) for each in (task_number(), shard, number)]
        yield pa.record_batch([*places, [piece]], ["task", "shard", "piece", "data"])


def _read(results: pa.Table) -> list[Any]:
    values: dict[tuple[int, int], list[Any]] = {}
    places = zip(*(results[name].to_pylist() for name in ("task", "shard", "piece")), strict=True)
    for row, (task, shard, _) in sorted(enumerate(places), key=lambda pair: pair[1]):
        values.setdefault((task, shard), []).append(results["data"][row].as_buffer())
    return [pickle.loads(b"".join(pieces)) for pieces in values.values()]


def folded(values: Iterable[Value], merge: Callable[[list[Value]], Value]) -> Value | None:
    """Merge a stream of values in order, holding only a few at a time."""
    levels: list[tuple[int, Value]] = []
    for value in values:
        levels.append((0, value))
        while len(levels) >= 8 and levels[-8][0] == levels[-1][0]:
            levels[-8:] = [(levels[-1][0] + 1, merge([each for _, each in levels[-8:]]))]
    return merge([each for _, each in levels]) if levels else None


def _shards_of(keys: Positions, shards: int) -> list[Positions]:
    """The positions of each shard's keys."""
    scattered = keys.astype(np.uint64) * np.uint64(0x9E3779B97F4A7C15) >> np.uint64(40)
    homes = (scattered % shards).astype(np.uint16)
    ends = np.cumsum(np.bincount(homes, minlength=shards))
    return np.split(np.argsort(homes, kind="stable"), ends[:-1])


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
