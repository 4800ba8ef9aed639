"""A trained model as TensorFlow ops, from raw columns to what ``predict`` gives."""

import tensorflow as tf

from linrank.keras.encoder import Columns, IndexEncoder, TableEncoder
from linrank.keras.equations import Entries, Tensor, own_squares, pairs
from linrank.keras.lookups import frozen
from linrank.model.encoding import IndexEncoding
from linrank.model.model import Model
from linrank.model.weights import ModelKind, Weights


class Scorer(tf.Module):
    """The encoder, the terms of its kind of model as [row, output], and the task's link."""

    def __init__(self, model: Model) -> None:
        super().__init__()
        encoding, weights = model.encoding, model.weights
        self._encoder = (
            IndexEncoder(encoding)
            if isinstance(encoding, IndexEncoding)
            else TableEncoder(encoding, model.catalogs)
        )
        self._task, self._bias = weights.task, frozen(weights.bias)
        self._terms = _TERMS[weights.kind](weights)

    def __call__(self, columns: Columns) -> Tensor:
        scores = self._bias + tf.cast(self._terms(self._encoder(columns)), tf.float64)
        if self._task == "multiclass":
            return tf.nn.softmax(scores)
        return (tf.sigmoid(scores) if self._task == "binary" else scores)[:, 0]


class _Linear(tf.Module):
    def __init__(self, weights: Weights) -> None:
        super().__init__()
        self._linear = frozen(weights.linear)

    def __call__(self, parts: list[Entries]) -> Tensor:
        return tf.add_n([part.sums(self._linear) for part in parts])


class _Fm(tf.Module):
    """Keeps uᵢ = wᵢ − ½|vᵢ|² after each vector, so that one pass over a row sums both.

    z − w₀ = ½|Σ xᵢvᵢ|² + Σ xᵢuᵢ + ½ Σ (xᵢ − xᵢ²)|vᵢ|², and the last sum is 0 where x is 1.
    """

    def __init__(self, weights: Weights) -> None:
        super().__init__()
        squares = own_squares(weights.factors, None)
        own_terms = tf.cast(weights.linear, tf.float32) - squares / 2
        self._vectors = frozen(tf.concat([weights.factors, own_terms[:, :, None]], axis=2))
        self._squares = frozen(squares)

    def __call__(self, parts: list[Entries]) -> Tensor:
        sums = tf.add_n([part.sums(self._vectors) for part in parts])
        vectors, own_terms = tf.split(sums, [-1, 1], axis=2)
        scores = tf.reduce_sum(tf.square(vectors), axis=2) / 2 + tf.squeeze(own_terms, 2)
        for features, values in parts:
            if values is not None:
                scores += Entries(features, values - tf.square(values)).sums(self._squares) / 2
        return scores


class _Ffm(_Linear):
    def __init__(self, weights: Weights) -> None:
        super().__init__(weights)
        factors = tf.constant(weights.field_vectors())
        self._factors, self._fields = frozen(factors), frozen(weights.fields)
        self._squares = frozen(own_squares(factors, weights.fields))

    def __call__(self, parts: list[Entries]) -> Tensor:
        linear = super().__call__(parts)
        paired = pairs(Entries.joined(parts), self._factors, self._squares, self._fields)
        return linear + tf.cast(paired, linear.dtype)


_TERMS: dict[ModelKind, type[_Linear | _Fm]] = {"lr": _Linear, "fm": _Fm, "ffm": _Ffm}
