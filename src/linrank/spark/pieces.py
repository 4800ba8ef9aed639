"""Examples as the rows of a DataFrame, in a form that costs Python little to read.

Each row is a *piece*: some examples, with each of their arrays as a binary value.
In an Arrow batch those values lie end to end, so a batch of pieces is itself a set of examples.
"""

from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from linrank.kernels.rows import Doubles, Positions, Rows, offsets_of
from linrank.solvers import Examples

_ARRAYS = {
    "lengths": np.int32,
    "features": np.int32,
    "values": np.float32,
    "labels": np.float64,
    "weights": np.float64,
}
PIECES = "key double, " + ", ".join(f"{name} binary" for name in _ARRAYS)


def examples_in(batch: pa.RecordBatch) -> Examples:
    """The examples in a batch of pieces."""
    lengths, features, stored, labels, weights = (
        _joined(batch[name], dtype) for name, dtype in _ARRAYS.items()
    )
    values = stored if len(stored) else None
    if 0 < len(stored) < len(features):  # Pieces whose values are all 1 store none.
        values = np.ones(len(features), np.float32)
        sizes = np.diff(_offsets(batch["features"])) // 4
        values[np.repeat(np.diff(_offsets(batch["values"])) > 0, sizes)] = stored
    return Examples(Rows(offsets_of(lengths), features, values), labels, weights)


def as_piece(examples: Examples) -> pa.RecordBatch:
    return as_pieces(examples, examples.n_rows, np.zeros(1))


def as_pieces(examples: Examples, size: int, keys: Doubles) -> pa.RecordBatch:
    """The examples, cut into pieces of ``size``."""
    rows, n_rows = examples.rows, examples.n_rows
    cuts = np.append(np.arange(0, n_rows, size), n_rows)
    entry_cuts = rows.offsets[cuts]
    parts = (
        (np.diff(rows.offsets), cuts),
        (rows.features, entry_cuts),
        ([], 0 * cuts) if rows.values is None else (rows.values, entry_cuts),
        (examples.labels, cuts),
        (np.ones(n_rows) if examples.weights is None else examples.weights, cuts),
    )
    columns = [
        _binary(np.ascontiguousarray(array, dtype), offsets)
        for (array, offsets), dtype in zip(parts, _ARRAYS.values(), strict=True)
    ]
    return pa.record_batch([keys, *columns], ["key", *_ARRAYS])


def _binary(array: NDArray[Any], offsets: Positions) -> pa.Array:
    buffers = [None, pa.py_buffer(offsets * array.itemsize), pa.py_buffer(array)]
    return pa.Array.from_buffers(pa.large_binary(), len(offsets) - 1, buffers).cast(pa.binary())


def _offsets(column: pa.Array) -> NDArray[Any]:
    dtype = np.int64 if pa.types.is_large_binary(column.type) else np.int32
    return np.frombuffer(column.buffers()[1], dtype)[column.offset :][: len(column) + 1]


def _joined(column: pa.Array, dtype: Any) -> NDArray[Any]:
    """A copy, since read-only arrays would compile a second copy of every kernel."""
    start, stop = _offsets(column)[[0, -1]]
    return np.frombuffer(column.buffers()[2][start:stop] if stop > start else b"", dtype).copy()
