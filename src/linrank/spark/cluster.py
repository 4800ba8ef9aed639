"""Getting values to the executors, and their results back. Spark schedules and retries."""

import pickle
import re
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from typing import Any, Generic, TypeVar
from weakref import WeakKeyDictionary

import numpy as np
import pyarrow as pa
from pyspark import TaskContext
from pyspark.errors import PythonException
from pyspark.sql import DataFrame

from linrank.errors import InputError
from linrank.kernels.rows import Positions
from linrank.threads import spans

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
        self._pieces = [context.broadcast(piece) for piece in pieces_of(pickle.dumps(value, 5))]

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
    split: Callable[[Value, int], Iterable[Value]] | None = None,
    tasks: int = 1,
    trim: Callable[[Value], Value] = lambda value: value,
) -> Value | None:
    """Merge what ``work`` makes of each of about ``tasks`` partitions, in partition order.

    With more than a few tasks, results are split by key into shards, which executors merge and
    ``trim``. The driver then receives each key once, however many tasks there are.
    """
    shards = -(-tasks // _MOST_DIRECT_TASKS)

    def send(batches: Batches) -> Batches:
        if (result := work(batches)) is not None:
            parts = split(result, shards) if split and shards > 1 else [result]
            for shard, part in enumerate(parts):
                yield from _written(part, shard)

    def merge_shard(batches: Batches) -> Batches:
        if received := list(batches):
            yield from _written(trim(merge(_read(pa.Table.from_batches(received)))), 0)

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


def shards_of(keys: Positions, shards: int) -> list[Positions]:
    """The positions of each shard's keys."""
    scattered = keys.astype(np.uint64) * np.uint64(0x9E3779B97F4A7C15) >> np.uint64(40)
    homes = (scattered % shards).astype(np.uint16)
    ends = np.cumsum(np.bincount(homes, minlength=shards))
    return np.split(np.argsort(homes, kind="stable"), ends[:-1])
