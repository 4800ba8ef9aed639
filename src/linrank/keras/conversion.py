"""Carrying weights between linrank and Keras."""

from dataclasses import asdict, replace
from typing import Any

import keras
import numpy as np
from sklearn.utils.validation import check_is_fitted

import linrank
from linrank import defaults
from linrank.config import Settings, Task
from linrank.errors import InputError
from linrank.keras.layers import FactorLayer, ScoringLayer
from linrank.keras.models import ACTIVATIONS, LAYERS, build_model
from linrank.models.family import Weights
from linrank.models.model import Model
from linrank.ranker import Ranker

_FACTS_OF_LOG = "rows", "digests", "negative_rate", "min_count", "max_values"


def to_keras(trained: Any, **options: Any) -> keras.Model:
    """A compiled Keras model with a copy of a Ranker's or an estimator's weights.

    Keywords are those of ``build_model``, such as ``learning_rate`` and ``metrics``.
    """
    weights = _weights_of(trained)
    classes = weights.outputs if weights.task == "multiclass" else None
    options = _layer_options(trained, {"learning_rate": defaults.KERAS_FINE_TUNING_RATE} | options)
    model = build_model(weights.kind, weights.n_features, weights.task, classes=classes, **options)
    _copy_into(model.get_layer("scores"), weights)
    return model


def to_layer(trained: Any, **options: Any) -> ScoringLayer:
    """The layer alone, to build a larger model on. Keywords go to the layer."""
    weights, options = _weights_of(trained), _layer_options(trained, options)
    layer = LAYERS[weights.kind](weights.n_features, outputs=weights.outputs, **options)
    _copy_into(layer, weights)
    return layer


def from_keras(model: keras.Model, like: Any = None) -> Any:
    """A new Ranker or estimator with a copy of a Keras model's weights.

    ``like`` is the Ranker whose encoding the model was trained on, or an estimator whose classes
    it was. Its kind and rank need not match. Without it, the result is an estimator.
    """
    layer, task = _layer_and_task(model)
    if like is None:
        return _estimator(_weights_in(layer, task or "regression"), None)
    known = _weights_of(like)
    found = task or known.task, layer.n_features, layer.outputs
    if found != (known.task, known.n_features, known.outputs):
        raise InputError(
            f"the Keras model's task, features and outputs are {found}, but those of `like` are "
            f"{known.task, known.n_features, known.outputs}; give the one it was built for"
        )
    weights = _weights_in(layer, known.task)
    if not isinstance(like, Ranker):
        return _estimator(weights, getattr(like, "classes_", None))
    if weights.fields is not None and not np.array_equal(weights.fields, _fields_of(like)):
        raise InputError(
            "the FFM's fields are not the ranker's; "
            "build it with fields=ranker.model.encoding.feature_fields"
        )
    return Ranker.of(_with_weights(like.model, weights))


def _with_weights(model: Model, weights: Weights) -> Model:
    """What describes the old weights goes. What describes the log stays, for ``update``."""
    settings = Settings(weights.kind, "sgd", weights.rank or None)
    training = {name: value for name, value in model.training.items() if name in _FACTS_OF_LOG}
    training |= {"settings": asdict(settings), "trained_in": "Keras"}
    return replace(model, training=training).with_weights(weights)


def _weights_of(trained: Any) -> Weights:
    if isinstance(trained, Ranker):
        return trained.model.weights
    if not hasattr(trained, "solver_settings"):
        raise InputError(f"found a {type(trained).__name__}; give a Ranker or a linrank estimator")
    check_is_fitted(trained, "weights_")
    weights: Weights = trained.weights_
    return weights


def _layer_options(trained: Any, given: dict[str, Any]) -> dict[str, Any]:
    """Training goes on under the penalty that the sgd solver chose, unless another is given."""
    if not (rank := _weights_of(trained).rank):
        return given
    if isinstance(trained, Ranker):
        settings = trained.model.training.get("settings", {})
    else:
        settings = asdict(getattr(trained, "settings_", Settings()))
    if settings.get("solver") == "sgd" and settings.get("factor_l2") is not None:
        given = {"factor_l2": settings["factor_l2"]} | given
    return given | {"rank": rank, "fields": _fields_of(trained)}


def _copy_into(layer: ScoringLayer, weights: Weights) -> None:
    layer.bias.assign(weights.bias)
    layer.linear.assign(weights.linear)
    if weights.rank:
        layer.factors.assign(weights.family.vectors(weights))


def _fields_of(trained: Any) -> Any:
    return trained.model.encoding.feature_fields if isinstance(trained, Ranker) else trained.fields


def _layer_and_task(model: keras.Model) -> tuple[ScoringLayer, Task | None]:
    """The one scoring layer, and the task that its activation implies, if it has one."""
    steps = getattr(model, "operations", None) or getattr(model, "layers", [model])
    layer, *rest = [step for step in steps if not isinstance(step, keras.layers.InputLayer)]
    tasks = {keras.activations.get(name): task for task, name in ACTIVATIONS.items()}
    if isinstance(layer, ScoringLayer):
        if not rest:
            return layer, "multiclass" if layer.outputs > 1 else None
        if list(map(type, rest)) == [keras.layers.Activation] and rest[0].activation in tasks:
            return layer, tasks[rest[0].activation]
    raise InputError(
        "linrank scores one Linear, FM or FFM layer, with a sigmoid or softmax, and this model "
        "has more; serve it with TensorFlow, or give from_keras that layer alone"
    )


def _weights_in(layer: ScoringLayer, task: Task) -> Weights:
    bias, linear = layer.bias.numpy().astype(np.float64), layer.linear.numpy()
    weights = Weights(layer.kind, task, bias, linear)
    if isinstance(layer, FactorLayer):
        fields = layer.fields.numpy().astype(np.int32) if weights.family.is_field_aware else None
        factors = weights.family.from_vectors(layer.factors.numpy(), fields)
        weights = replace(weights, factors=factors, rank=layer.rank, fields=fields)
    if not all(np.isfinite(each).all() for each in (bias, linear, weights.blocks)):
        raise InputError("the Keras model's weights are not finite; train it at a lower rate")
    return weights


def _estimator(weights: Weights, classes: Any) -> Any:
    regresses = weights.task == "regression"
    if weights.rank:
        name = weights.kind.upper() + ("Regressor" if regresses else "Classifier")
        estimator = getattr(linrank, name)(rank=weights.rank, fields=weights.fields)
    elif regresses:
        raise InputError("no estimator does linear regression; give a Ranker as `like`")
    else:
        estimator = linrank.LogisticRegression()
    estimator.weights_, estimator.n_features_in_ = weights, weights.n_features
    if not regresses:
        estimator.classes_ = np.arange(max(weights.outputs, 2)) if classes is None else classes
    return estimator
