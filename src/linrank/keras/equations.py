"""The models' equations in TensorFlow, for the layers and the SavedModel alike.

    FM pairs  = ½ (|Σ xᵢvᵢ|² − Σ xᵢ²|vᵢ|²)
    FFM pairs = ½ (Σ ⟨T[f, g], T[g, f]⟩ − Σ xᵢ²|v[i, field(i)]|²)

with T[f, g] = Σ xᵢv[i, g] over field f. The last sums take away each feature's pair with itself,
and ``own_squares`` gives their |v|². Factors are [feature, output, rank], or for an FFM
[feature, field, rank].
"""

from collections.abc import Sequence
from typing import Any, NamedTuple

import tensorflow as tf

Tensor = Any


class Entries(NamedTuple):
    """A batch's features and values as [row, n]. A value of 0 is padding; None is all ones."""

    features: Tensor
    values: Tensor | None = None

    @classmethod
    def of_padded(cls, features: Tensor, values: Tensor | None) -> "Entries":
        """From rows in which a negative feature is padding."""
        values = tf.where(features < 0, 0.0, 1.0 if values is None else values)
        return cls(tf.maximum(features, 0), values)

    @classmethod
    def joined(cls, parts: Sequence["Entries"]) -> "Entries":
        """The parts side by side."""
        features = tf.concat([part.features for part in parts], axis=1)
        if all(part.values is None for part in parts):
            return cls(features)
        return cls(features, tf.concat([part.dense_values() for part in parts], axis=1))

    def dense_values(self) -> Tensor:
        return tf.ones_like(self.features, tf.float32) if self.values is None else self.values

    def sums(self, weights: Tensor) -> Tensor:
        """Σ xᵢ weights[i] for each row."""
        if weights.shape.rank == 2:
            terms = tf.gather(weights, self.features)
            if self.values is not None:
                terms *= tf.cast(self.values, weights.dtype)[:, :, None]
            return tf.reduce_sum(terms, axis=1)
        if self.values is not None:
            return self._group_sums(weights, tf.zeros_like(self.features), 1)[:, 0]
        shape = tf.shape(self.features)
        rows = tf.broadcast_to(tf.range(shape[0])[:, None], shape)
        return tf.sparse.segment_sum(
            weights, tf.reshape(self.features, [-1]), tf.reshape(rows, [-1])
        )

    def field_sums(self, factors: Tensor, fields: Tensor, n_fields: int) -> Tensor:
        """The same within each field, as [row, field, ...]. ``fields`` is each feature's."""
        return self._group_sums(factors, tf.gather(fields, self.features), n_fields)

    def _group_sums(self, factors: Tensor, groups: Tensor, n_groups: int) -> Tensor:
        """As a sparse matrix product, so that no tensor holds a vector for each entry."""
        n_rows = tf.shape(self.features, tf.int64)[0]
        rows = tf.range(n_rows)[:, None] * n_groups + tf.cast(groups, tf.int64)
        matrix = tf.SparseTensor(
            tf.reshape(tf.stack([rows, tf.cast(self.features, tf.int64)], axis=2), [-1, 2]),
            tf.reshape(self.dense_values(), [-1]),
            tf.stack([n_rows * n_groups, tf.shape(factors, tf.int64)[0]]),
        )
        flat = tf.reshape(factors, [-1, factors.shape[1:].num_elements()])
        sums = tf.sparse.sparse_dense_matmul(matrix, flat)
        return tf.reshape(sums, [-1, n_groups, *factors.shape[1:]])


def own_squares(factors: Tensor, fields: Tensor | None) -> Tensor:
    """As [feature, output]: the square of the vector with which a feature would meet itself."""
    if fields is not None:
        factors = tf.gather(factors, fields[:, None], batch_dims=1)
    return tf.reduce_sum(tf.square(factors), axis=2)


def pairs(entries: Entries, factors: Tensor, squares: Tensor, fields: Tensor | None) -> Tensor:
    """An FM's pairs, or with ``fields`` an FFM's, as [row, output]."""
    if fields is None:
        all_pairs = tf.reduce_sum(tf.square(entries.sums(factors)), axis=2)
    else:
        sums = entries.field_sums(factors, fields, factors.shape[1])
        all_pairs = tf.reduce_sum(sums * tf.transpose(sums, [0, 2, 1, 3]), axis=[1, 2, 3])[:, None]
    squared = Entries(
        entries.features, None if entries.values is None else tf.square(entries.values)
    )
    return 0.5 * (all_pairs - squared.sums(squares))
