"""Matrices and tables as ``tf.data`` batches for the layers."""

from typing import Any

import numpy as np
import tensorflow as tf
from sklearn.utils import check_array

from linrank.errors import InputError, check_range
from linrank.estimators.matrices import rows_of
from linrank.features.columns import Table
from linrank.features.target import labelled
from linrank.inference.prediction import as_records, read_chunks
from linrank.keras.equations import Tensor
from linrank.kernels.rows import Rows
from linrank.ranker import Ranker


def dataset(
    data: Any,
    labels: Any = None,
    sample_weight: Any = None,
    *,
    ranker: Ranker | None = None,
    batch_size: int = 1024,
    shuffle: bool = False,
    seed: int = 0,
) -> tf.data.Dataset:
    """Batches of a matrix's rows or, with ``ranker``, of a table as that ranker encodes it.

    A table brings its own labels and weights, if it has those columns. ``shuffle`` gives each
    epoch a new order.
    """
    check_range("batch_size", batch_size, 1, whole=True)
    if ranker is None:
        rows = rows_of(check_array(data, accept_sparse="csr", dtype=(np.float64, np.float32)))
    else:
        rows, own_labels, own_weights = _encoded(data, ranker)
        labels = own_labels if labels is None else labels
        sample_weight = own_weights if sample_weight is None else sample_weight
    targets = [] if labels is None else [_per_row("labels", labels, rows.n_rows)]
    if targets and sample_weight is not None:
        targets.append(_per_row("sample_weight", sample_weight, rows.n_rows))
    features = _by_row(rows.features, rows)
    values = None if rows.values is None else _by_row(rows.values, rows)

    def batch(chosen: Tensor) -> Any:
        padded = _padded(features, chosen, -1)
        scales = tf.cast(padded >= 0, "float32") if values is None else _padded(values, chosen)
        given = {"features": padded, "values": scales}
        return (given, *(tf.gather(each, chosen) for each in targets)) if targets else given

    order = tf.data.Dataset.range(rows.n_rows)
    if shuffle:
        order = order.shuffle(max(rows.n_rows, 1), seed)
    return order.batch(batch_size).map(batch).prefetch(2)


def _encoded(source: Any, ranker: Ranker) -> tuple[Rows, Any, Any]:
    model = ranker.model
    extras = [name for name in (model.target.column, model.schema.weight) if name is not None]
    if (records := as_records(source)) is not None:
        extras = [name for name in extras if any(name in record for record in records)]
    chunks = read_chunks(model, source, [*model.inputs, *extras], None)
    table = Table.concatenate(list(chunks))
    if model.target.column not in table:
        return model.encode(table), None, None
    examples = labelled(table, model.target, model.schema.weight, lambda row: f"row {row + 1}")
    return model.encode(table), examples.labels, examples.weights


def _per_row(name: str, numbers: Any, n_rows: int) -> Tensor:
    if np.shape(numbers) != (n_rows,):
        raise InputError(
            f"{name} has shape {np.shape(numbers)}; give one for each of {n_rows} rows"
        )
    return tf.constant(np.asarray(numbers, np.float32))


def _by_row(entries: Any, rows: Rows) -> Tensor:
    """A dense tensor where the rows are of one length, as they mostly are, or else a ragged one."""
    lengths = np.diff(rows.offsets)
    if rows.n_rows and lengths.min() == lengths.max():
        return tf.constant(entries.reshape(rows.n_rows, lengths[0]))
    return tf.RaggedTensor.from_row_splits(entries, rows.offsets)


def _padded(entries: Tensor, chosen: Tensor, padding: int = 0) -> Tensor:
    taken = tf.gather(entries, chosen)
    return taken.to_tensor(padding) if isinstance(taken, tf.RaggedTensor) else taken
