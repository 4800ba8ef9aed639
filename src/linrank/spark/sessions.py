"""What differs between classic Spark and Spark Connect, and between Spark's versions."""

import hashlib
import pickle
import tempfile
from functools import cached_property, lru_cache
from pathlib import Path
from typing import Any, Generic, Self, TypeVar
from weakref import WeakKeyDictionary

import pyarrow as pa
from pyspark import cloudpickle
from pyspark.sql import DataFrame
from pyspark.sql import functions as sql
from pyspark.sql.pandas.types import to_arrow_schema

from linrank.errors import InputError
from linrank.runtime import spans

Value = TypeVar("Value")

_BROADCAST_BYTES = 1 << 24  # The JVM holds several copies of whatever passes through it whole.
_SMALL_BYTES = 1 << 20
MOST_QUERY_BYTES = 100_000_000  # A Connect server takes messages of up to 128 MB.
_unpickled: WeakKeyDictionary[Any, Any] = WeakKeyDictionary()  # By a value's first broadcast.


def is_frame(data: Any) -> bool:
    """Before Spark 4, Connect's DataFrame is no subclass of the classic one."""
    return isinstance(data, DataFrame) or (_is_connect(data) and hasattr(data, "mapInArrow"))


def require_frame(data: Any) -> None:
    if not is_frame(data):
        raise InputError(f"a {type(data).__name__} is no Spark DataFrame; use createDataFrame")


def _is_connect(frame: Any) -> bool:
    return type(frame).__module__.startswith("pyspark.sql.connect")


def to_arrow(frame: DataFrame) -> pa.Table:
    if hasattr(type(frame), "toArrow"):
        return frame.toArrow()
    if _is_connect(frame):  # Spark 3.5 has these two under private names.
        return frame._to_table()[0]
    batches = frame._collect_as_arrow()
    return pa.Table.from_batches(batches, None if batches else to_arrow_schema(frame.schema))


def cluster_cores(frame: DataFrame) -> int:
    session = frame.sparkSession
    if not _is_connect(frame):
        return int(session.sparkContext.defaultParallelism)
    # A range has a partition for each core, and the last of them holds its last number.
    return 1 + int(session.range(1).select(sql.spark_partition_id()).first()[0])


class Shared(Generic[Value]):
    """A value of any size for tasks to read. A Python worker unpickles it once.

    Spark Connect has no broadcasts. There, a value goes within the query or, if it is large, as a
    file of the session. Such a file cannot be removed, so none is made of a round's weights.
    """

    def __init__(self, frame: DataFrame, value: Value, for_one_round: bool = False) -> None:
        session, data = frame.sparkSession, cloudpickle.dumps(value, 5)
        self._broadcasts, self._data, self._file = [], b"", ""
        if not _is_connect(frame):
            pieces = (data[start:stop] for start, stop in spans(len(data), _BROADCAST_BYTES))
            self._broadcasts = list(map(session.sparkContext.broadcast, pieces))
        elif len(data) <= (MOST_QUERY_BYTES if for_one_round else _SMALL_BYTES):
            self._data = data
        elif for_one_round:
            raise InputError(
                f"the weights take {len(data) / 1e6:,.0f} MB, and Spark Connect can send only "
                f"{MOST_QUERY_BYTES / 1e6:,.0f} MB a round; make the model smaller, or fit it in "
                "a classic session"
            )
        else:
            self._file = _uploaded(session, data)

    @cached_property
    def value(self) -> Value:
        if not self._broadcasts:
            return _downloaded(self._file) if self._file else pickle.loads(self._data)
        first = self._broadcasts[0]
        if first not in _unpickled:
            _unpickled[first] = pickle.loads(b"".join(piece.value for piece in self._broadcasts))
        return _unpickled[first]

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: Any) -> None:
        for piece in self._broadcasts:
            piece.destroy()


def _uploaded(session: Any, data: bytes) -> str:
    """Named for its content, so that a session keeps one copy of a model however often it comes."""
    name = f"linrank-{hashlib.sha256(data).hexdigest()}.pickle"
    with tempfile.TemporaryDirectory() as folder:
        (path := Path(folder, name)).write_bytes(data)
        session.addArtifact(str(path), file=True)
    return name


@lru_cache(maxsize=4)
def _downloaded(name: str) -> Any:
    from pyspark import SparkFiles  # A client of Connect may lack it.

    return pickle.loads(Path(SparkFiles.get(name)).read_bytes())
