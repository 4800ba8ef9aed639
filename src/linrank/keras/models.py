"""Ready models: a layer, its task's activation and loss, and an optimiser for sparse rows."""

from typing import Any

import keras
import tensorflow as tf

from linrank import defaults
from linrank.config import Task
from linrank.errors import InputError, check_choice
from linrank.keras.layers import FFM, FM, Linear, ScoringLayer, serializable
from linrank.keras.optimizer import SparseAdagrad

LAYERS: dict[str, type[ScoringLayer]] = {"lr": Linear, "fm": FM, "ffm": FFM}
ACTIVATIONS: dict[Task, str] = {
    "binary": "sigmoid",
    "multiclass": "softmax",
    "regression": "linear",
}
_LOSSES = {
    "binary": "binary_crossentropy",
    "multiclass": "sparse_categorical_crossentropy",
    "regression": "mean_squared_error",
}
_STEPS_PER_CALL = 32  # A step is shorter than the Python around it.
_ROWS_MEASURED = 64


@serializable
class RowModel(keras.Model):
    """A functional model of ``inputs`` that suits SparseAdagrad's steps to its rows' length."""

    def train_step(self, data: Any) -> Any:
        if isinstance(self.optimizer, SparseAdagrad):
            rows, _, _ = keras.utils.unpack_x_y_sample_weight(data)
            present = tf.cast(rows["features"][:_ROWS_MEASURED] >= 0, tf.float32)
            n_rows = tf.cast(tf.shape(present)[0], tf.float32)
            self.optimizer.suit_rows_of(tf.math.divide_no_nan(tf.reduce_sum(present), n_rows))
        return super().train_step(data)


def inputs() -> dict[str, Any]:
    """The inputs of a functional model that takes what ``dataset`` yields."""
    return {
        "features": keras.Input((None,), dtype="int32", name="features"),
        "values": keras.Input((None,), name="values"),
    }


def build_model(
    kind: str,
    n_features: int,
    task: Task = "binary",
    *,
    classes: int | None = None,
    intercept: float = 0.0,
    learning_rate: float | None = None,
    metrics: Any = None,
    **layer_options: Any,
) -> keras.Model:
    """A compiled "lr", "fm" or "ffm" that gives probabilities, or values for "regression".

    A "multiclass" task needs the number of ``classes``. The bias starts at ``intercept``; for
    regression, give the mean label. Other keywords go to the layer, which is named ``scores``.
    """
    check_choice("kind", kind, LAYERS)
    check_choice("task", task, ACTIVATIONS)
    if (task == "multiclass") != (classes is not None):
        raise InputError('classes and task="multiclass" go together; give both, or neither')
    layer = LAYERS[kind](n_features, outputs=classes or 1, name="scores", **layer_options)
    layer.bias.assign(layer.bias + intercept)
    rows = inputs()
    activation = keras.layers.Activation(ACTIVATIONS[task], dtype="float32")
    model = RowModel(rows, activation(layer(rows)), name=kind)
    model.compile(
        SparseAdagrad(learning_rate or defaults.KERAS_RATES[kind]),
        _LOSSES[task],
        metrics=metrics,
        steps_per_execution=_STEPS_PER_CALL,
    )
    return model
