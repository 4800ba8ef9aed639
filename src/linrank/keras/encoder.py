"""A model's encoding as TensorFlow ops: the twin of ``model.encoding`` and ``model.fields``.

Whatever grows with the model is a variable or a table that is saved with the variables, since a
graph's constants are limited to 2 GB.
"""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import tensorflow as tf

from linrank.keras.equations import Entries, Tensor
from linrank.keras.lookups import KeyTable, TextTable
from linrank.kernels.libsvm import FIELD_BITS
from linrank.kernels.rows import Rows
from linrank.model.catalog import Catalog
from linrank.model.encoding import IndexEncoding, TableEncoding
from linrank.model.fields import CategoryField, CrossField, NumberField, TagsField, TimeField

NO_TIME = np.iinfo(np.int64).min  # NumPy's NaT.
Columns = Mapping[str, Tensor]


class TableEncoder(tf.Module):
    """Raw columns in, entries out. A column that is not given comes from a catalogue."""

    def __init__(self, encoding: TableEncoding, catalogs: Sequence[Catalog]) -> None:
        super().__init__()
        self._encoding = encoding
        fields = dict(enumerate(encoding.fields))
        self._text = TextTable(
            {
                number: (field.values, encoding.starts[number] + 1)
                for number, field in fields.items()
                if isinstance(field, CategoryField | TagsField)
            },
            padded=[number for number, field in fields.items() if isinstance(field, TagsField)],
        )
        crosses = [n for n, field in fields.items() if isinstance(field, CrossField)]
        self._crosses = KeyTable([self._cross_items(number) for number in crosses])
        self._stores = [_Store(catalog, encoding) for catalog in catalogs]

    def __call__(self, columns: Columns) -> Entries:
        found: dict[int, Entries] = {}
        for store in self._stores:
            found = store.fields(columns) | found
        categories = {
            number: columns[field.column]
            for number, field in enumerate(self._encoding.fields)
            if isinstance(field, CategoryField) and field.column in columns
        }
        if categories:
            together = self._categories(categories)
            found |= {n: Entries(together[:, at : at + 1]) for at, n in enumerate(categories)}
        for number, field in enumerate(self._encoding.fields):
            start = int(self._encoding.starts[number])
            if number in found:
                continue
            if isinstance(field, CrossField):
                left, right = (found[parent] for parent in field.parents)
                found[number] = self._cross(left, right, start)
            elif isinstance(field, TagsField):
                found[number] = self._tags(number, field, columns[field.column])
            elif isinstance(field, NumberField):
                found[number] = Entries(_bins(field, columns[field.column])[:, None] + start)
            elif isinstance(field, TimeField):
                found[number] = Entries(_time_slots(field, columns[field.column])[:, None] + start)
        parts = [each for number, each in found.items() if number not in categories]
        parts += [Entries(together)] if categories else []
        features = tf.concat([part.features for part in parts], axis=1)
        if all(part.values is None for part in parts):
            return Entries(features)
        return Entries(features, tf.concat([part.dense_values() for part in parts], axis=1))

    def _categories(self, given: dict[int, Tensor]) -> Tensor:
        """These fields' features, in one look-up: an op costs as much as dozens of strings."""
        features = self._text.find(tf.stack(list(given.values())), list(given))
        return tf.maximum(tf.transpose(features), self._encoding.starts[list(given)])

    def _tags(self, number: int, field: TagsField, tags: Tensor) -> Entries:
        start = int(self._encoding.starts[number])
        features = self._text.find(tags, [number])
        present = features != TextTable.PADDING
        # A row with no tags has the empty tag.
        empty = tf.logical_not(tf.reduce_any(present, axis=1, keepdims=True))
        empty_slot = 1 + np.flatnonzero(np.diff(field.values.offsets) == 0)
        last = tf.zeros_like(empty, tf.int64) + (start + int(empty_slot.sum()))
        features, counts = _merged(
            tf.concat([tf.maximum(features, start), last], axis=1),
            tf.cast(tf.concat([present, empty], axis=1), tf.float32),
        )
        ones = tf.sign(counts)
        return Entries(features, ones * tf.math.rsqrt(tf.reduce_sum(ones, axis=1, keepdims=True)))

    def _cross(self, left: Entries, right: Entries, start: int) -> Entries:
        if left.values is None and right.values is None:
            return Entries(self._crosses.find(left.features * 2**32 + right.features, start))
        keys = left.features[:, :, None] * 2**32 + right.features[:, None]
        values = left.dense_values()[:, :, None] * right.dense_values()[:, None]
        n_rows, lefts, rights = tf.unstack(tf.shape(keys))
        keys, values = (tf.reshape(each, [n_rows, lefts * rights]) for each in (keys, values))
        return _merged(self._crosses.find(keys, start), values)

    def _cross_items(self, number: int) -> tuple[Any, int]:
        """A cross's keys, made of features and not slots so that all crosses can share a table."""
        cross, starts = self._encoding.fields[number], self._encoding.starts
        assert isinstance(cross, CrossField)
        left, right = starts[list(cross.parents)]
        return cross.keys + (left << 32 | right), starts[number] + 1


class _Store(tf.Module):
    """The features of a catalogue's columns, worked out beforehand for each of its rows."""

    def __init__(self, catalog: Catalog, encoding: TableEncoding) -> None:
        super().__init__()
        self._id_column, self._stranger = catalog.id_column, catalog.stranger
        self._fields = [
            (number, field.column)
            for number, field in enumerate(encoding.fields)
            if not isinstance(field, CrossField) and field.column in catalog.table
        ]
        self._ids = TextTable({0: (catalog.ids, 0)} if self._fields else {})
        self._arrays = []
        for number, slots in encoding.slots(catalog.table, dict(self._fields)).items():
            offsets, slots, values = slots if isinstance(slots, Rows) else (None, slots, None)
            arrays = [slots + encoding.starts[number], offsets, values]
            self._arrays.append([frozen(each) for each in arrays if each is not None])

    def fields(self, columns: Columns) -> dict[int, Entries]:
        lacking = {
            number: arrays
            for (number, column), arrays in zip(self._fields, self._arrays, strict=True)
            if column not in columns
        }
        if not lacking:
            return {}
        rows = self._ids.find(columns[self._id_column][:, None], [0])
        rows = tf.where(rows < 0, np.int64(self._stranger), rows)
        return {number: _taken(rows, *arrays) for number, arrays in lacking.items()}


class IndexEncoder(tf.Module):
    """libsvm or libffm entries in, as padded ``indices``, ``values`` and perhaps ``fields``."""

    def __init__(self, encoding: IndexEncoding) -> None:
        super().__init__()
        self._features = KeyTable([(encoding.keys, 0)])

    def __call__(self, columns: Columns) -> Entries:
        keys = columns["indices"]
        if "fields" in columns:
            keys = keys * 2**FIELD_BITS + columns["fields"]
        return Entries.of_padded(*_merged(self._features.find(keys, -1), columns["values"]))


def _merged(features: Tensor, values: Tensor) -> Entries:
    """With the values of a feature's repeats in a row added to its first."""
    shape = tf.shape(features, tf.int64)
    distinct, groups = tf.unique(tf.reshape(tf.range(shape[0])[:, None] * 2**32 + features, [-1]))
    size = tf.size(groups)
    firsts = tf.math.unsorted_segment_min(tf.range(size), groups, tf.size(distinct))
    totals = tf.math.unsorted_segment_sum(tf.reshape(values, [-1]), tf.gather(firsts, groups), size)
    return Entries(features, tf.reshape(totals, shape))


def frozen(array: Any) -> tf.Variable:
    return tf.Variable(array, trainable=False)


def _taken(
    rows: Tensor, features: Tensor, offsets: Tensor = None, values: Tensor = None
) -> Entries:
    """These rows, given as [row, 1], of a stored field."""
    if offsets is None:
        return Entries(tf.gather(features, rows))
    starts, ends = tf.gather(offsets, rows), tf.gather(offsets, rows + 1)
    places = starts + tf.range(tf.maximum(tf.reduce_max(ends - starts), 0))
    within = tf.minimum(places, ends - 1)
    return Entries(
        tf.gather(features, within), tf.where(places < ends, tf.gather(values, within), 0)
    )


def _bins(field: NumberField, numbers: Tensor) -> Tensor:
    # Bucketize would round the edges to float32.
    below = tf.searchsorted(tf.constant(field.edges), numbers, side="right", out_type=tf.int64)
    return tf.where(tf.math.is_nan(numbers), np.int64(0), below + 1)


def _time_slots(field: TimeField, seconds: Tensor) -> Tensor:
    hours = seconds // 3600
    thursday = 3  # 1 January 1970
    part = hours % 24 if field.part == "hour" else (hours // 24 + thursday) % 7
    return tf.where(seconds == NO_TIME, np.int64(0), part + 1)
