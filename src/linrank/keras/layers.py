"""The LR, FM and FFM layers.

Each takes ``{"features": int [batch, n], "values": float [batch, n]}``, or the features alone
if every value is 1, and gives the scores z as [batch, outputs]. A row lists its features in any
order, each at most once, and is padded with −1.
"""

import sys
from collections.abc import Mapping
from typing import Any, ClassVar

import keras
import numpy as np
import tensorflow as tf

from linrank import defaults
from linrank.config import MAX_RANK
from linrank.errors import InputError, check_range
from linrank.keras.equations import Entries, Tensor, own_squares, pairs
from linrank.models.family import FAMILIES

serializable = keras.saving.register_keras_serializable("linrank")
# A layer is made before its rows are known, so it takes the native solver's for a large log.
_FFM_PENALTY = defaults.FFM.penalty(sys.maxsize)


class ScoringLayer(keras.layers.Layer):
    """The bias and linear weights that every model has."""

    kind: ClassVar[str]

    def __init__(self, n_features: int, outputs: int = 1, **kwargs: Any) -> None:
        if keras.backend.backend() != "tensorflow":
            raise InputError("linrank's layers run on TensorFlow; set KERAS_BACKEND=tensorflow")
        check_range("n_features", n_features, 1, 2**31 - 1, whole=True)
        check_range("outputs", outputs, 1, whole=True)
        # Float32 even in a model of mixed precision: the pairs are a difference of large sums.
        super().__init__(**kwargs | {"dtype": "float32"})
        self.supports_jit = False  # XLA would compile anew for each count of distinct features.
        self.n_features, self.outputs = int(n_features), int(outputs)
        self.bias = self.add_weight(shape=(self.outputs,), initializer="zeros", name="bias")
        self.linear = self.add_weight(
            shape=(self.n_features, self.outputs), initializer="zeros", name="linear"
        )

    def build(self, input_shape: Any) -> None:
        """The weights exist already, since they do not depend on the input's shape."""

    def compute_output_spec(self, inputs: Any, training: bool = False) -> Any:
        return keras.KerasTensor((keras.tree.flatten(inputs)[0].shape[0], self.outputs))

    def get_config(self) -> dict[str, Any]:
        return super().get_config() | {"n_features": self.n_features, "outputs": self.outputs}


@serializable
class Linear(ScoringLayer):
    """z = w₀ + Σ wᵢxᵢ."""

    kind = "lr"

    def call(self, inputs: Any) -> Tensor:
        return self.bias + _entries_of(inputs).sums(self.linear.value)


class FactorLayer(ScoringLayer):
    """Adds the latent vectors, their penalty, and the field of each feature."""

    def __init__(
        self,
        n_features: int,
        outputs: int,
        rank: int,
        factor_l2: float,
        fields: Any,
        n_fields: int | None,
        seed: int,
        **kwargs: Any,
    ) -> None:
        check_range("rank", rank, 1, MAX_RANK, whole=True)
        check_range("factor_l2", factor_l2, 0)
        super().__init__(n_features, outputs, **kwargs)
        if fields is not None:
            if np.shape(fields) != (n_features,):
                raise InputError(
                    f"fields has shape {np.shape(fields)}; "
                    f"give the field of each of the {n_features} features"
                )
            names, fields = np.unique(fields, return_inverse=True)
            n_fields = len(names)
        self.rank, self.factor_l2, self.n_fields = int(rank), float(factor_l2), n_fields
        self.seed = seed
        self.factors = self.add_weight(
            shape=(
                self.n_features,
                n_fields if FAMILIES[self.kind].is_field_aware else self.outputs,
                self.rank,
            ),
            initializer=keras.initializers.RandomNormal(stddev=defaults.INIT_STDEV, seed=seed),
            name="factors",
        )
        if n_fields is not None:  # A weight, to keep millions of numbers out of the JSON config.
            self.fields = self.add_weight(
                shape=(self.n_features,),
                initializer="zeros",
                dtype="int64",
                trainable=False,
                name="fields",
            )
            if fields is not None:
                self.fields.assign(fields)

    def get_config(self) -> dict[str, Any]:
        names = "rank", "factor_l2", "n_fields", "seed"
        return super().get_config() | {name: getattr(self, name) for name in names}

    def _scores(self, entries: Entries, distinct: Tensor, training: bool) -> tuple[Tensor, Tensor]:
        """The scores, and the distinct features' factors."""
        factors = tf.gather(self.factors.value, distinct)
        fields = (
            tf.gather(self.fields.value, distinct) if FAMILIES[self.kind].is_field_aware else None
        )
        squares = own_squares(factors, fields)
        if training and self.factor_l2:
            # As in the native solver, a vector pays once for each row that it is in.
            present = tf.cast(entries.values != 0, tf.float32)
            counts = tf.math.unsorted_segment_sum(present, entries.features, tf.size(distinct))
            lengths = squares if fields is None else tf.reduce_sum(tf.square(factors), axis=2)
            n_rows = tf.cast(tf.shape(present)[0], tf.float32)
            self.add_loss(self.factor_l2 / 2 * tf.reduce_sum(counts[:, None] * lengths) / n_rows)
        linear = entries.sums(tf.gather(self.linear.value, distinct))
        return self.bias + linear + pairs(entries, factors, squares, fields), factors


@serializable
class FM(FactorLayer):
    """z = w₀ + Σ wᵢxᵢ + Σᵢ<ⱼ ⟨vᵢ, vⱼ⟩xᵢxⱼ (Rendle, 2010).

    With ``fields`` and ``return_vectors``, it also gives each field's Σ xᵢvᵢ, as
    [batch, field, outputs · rank], for other layers to build on.
    """

    kind = "fm"

    def __init__(
        self,
        n_features: int,
        rank: int = 16,
        *,
        outputs: int = 1,
        fields: Any = None,
        factor_l2: float = defaults.FM.factor_l2,
        return_vectors: bool = False,
        seed: int = 0,
        n_fields: int | None = None,
        **kwargs: Any,
    ) -> None:
        if return_vectors and fields is None and n_fields is None:
            raise InputError("return_vectors needs the field of each feature; give FM its fields")
        super().__init__(n_features, outputs, rank, factor_l2, fields, n_fields, seed, **kwargs)
        self.return_vectors = return_vectors

    def call(self, inputs: Any, training: bool = False) -> Any:
        entries, distinct = _among_distinct(inputs)
        scores, factors = self._scores(entries, distinct, training)
        if not self.return_vectors:
            return scores
        assert self.n_fields is not None
        sums = entries.field_sums(factors, tf.gather(self.fields.value, distinct), self.n_fields)
        return scores, tf.reshape(sums, [-1, self.n_fields, self.outputs * self.rank])

    def compute_output_spec(self, inputs: Any, training: bool = False) -> Any:
        scores = super().compute_output_spec(inputs)
        if not self.return_vectors:
            return scores
        return scores, keras.KerasTensor((scores.shape[0], self.n_fields, self.outputs * self.rank))

    def get_config(self) -> dict[str, Any]:
        return super().get_config() | {"return_vectors": self.return_vectors}


@serializable
class FFM(FactorLayer):
    """z = w₀ + Σ wᵢxᵢ + Σᵢ<ⱼ ⟨v[i, field(j)], v[j, field(i)]⟩xᵢxⱼ (Juan et al., 2016)."""

    kind = "ffm"

    def __init__(
        self,
        n_features: int,
        rank: int = 4,
        *,
        outputs: int = 1,
        fields: Any = None,
        factor_l2: float = _FFM_PENALTY,
        seed: int = 0,
        n_fields: int | None = None,
        **kwargs: Any,
    ) -> None:
        if fields is None and n_fields is None:
            raise InputError("an FFM needs the field of each feature; give fields")
        if outputs != 1:
            raise InputError("an FFM has one output; use an FM for several classes")
        super().__init__(n_features, outputs, rank, factor_l2, fields, n_fields, seed, **kwargs)

    def call(self, inputs: Any, training: bool = False) -> Tensor:
        return self._scores(*_among_distinct(inputs), training)[0]


def _entries_of(inputs: Any) -> Entries:
    if isinstance(inputs, Mapping):
        return Entries.of_padded(inputs["features"], inputs.get("values"))
    return Entries.of_padded(inputs, None)


def _among_distinct(inputs: Any) -> tuple[Entries, Tensor]:
    """The entries, with features renumbered as places among the distinct ones, and those."""
    features, values = _entries_of(inputs)
    distinct, places = tf.unique(tf.reshape(features, [-1]))
    return Entries(tf.reshape(places, tf.shape(features)), values), distinct
