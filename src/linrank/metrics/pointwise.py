"""Metrics over all rows. Each takes labels, predictions and optional row weights.

Predictions are probabilities of the positive class, a probability per class, or values. A
metric that the rows leave undefined, such as AUC with one class, is None.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

Array = NDArray[Any]
_TINY = 1e-15
_CLASSES = ("binary", "multiclass")
BINS = 10


def class_masses(labels: Array, predictions: Array, weights: Array | None) -> tuple[Array, Array]:
    """The weight of positive rows, and of negative ones, at each distinct score, lowest first."""
    order = np.argsort(predictions)
    mass = 1.0 if weights is None else weights[order].astype(np.float64)
    ties = np.flatnonzero(np.diff(predictions[order], prepend=-np.inf))
    positives = np.asarray(mass * labels[order])
    negatives = mass - positives
    if len(ties) == len(order):
        return positives, negatives
    return np.add.reduceat(positives, ties), np.add.reduceat(negatives, ties)


def auc(labels: Array, predictions: Array, weights: Array | None = None) -> float | None:
    """The chance that a positive row outscores a negative one; a tie counts half."""
    positives, negatives = class_masses(labels, predictions, weights)
    pairs = positives.sum() * negatives.sum()
    if not pairs:
        return None
    return float((positives * (np.cumsum(negatives) - negatives / 2)).sum() / pairs)


def log_losses(labels: Array, predictions: Array) -> Array:
    if predictions.ndim == 1:
        likelihoods = np.where(labels > 0, predictions, 1 - predictions)
    else:
        likelihoods = predictions[np.arange(len(labels)), labels.astype(np.intp)]
    return np.asarray(-np.log(np.maximum(likelihoods, _TINY)))


def logloss(labels: Array, predictions: Array, weights: Array | None = None) -> float:
    return _mean(log_losses(labels, predictions), weights)


def accuracy(labels: Array, predictions: Array, weights: Array | None = None) -> float:
    return _mean(_decisions(predictions) == labels, weights)


def precision(labels: Array, predictions: Array, weights: Array | None = None) -> float:
    return _class_average(labels, predictions, weights, lambda hit, said, true: (hit, said))


def recall(labels: Array, predictions: Array, weights: Array | None = None) -> float:
    return _class_average(labels, predictions, weights, lambda hit, said, true: (hit, true))


def f1(labels: Array, predictions: Array, weights: Array | None = None) -> float:
    return _class_average(
        labels, predictions, weights, lambda hit, said, true: (2 * hit, said + true)
    )


def rmse(labels: Array, predictions: Array, weights: Array | None = None) -> float:
    return float(np.sqrt(_mean((predictions - labels) ** 2, weights)))


def mae(labels: Array, predictions: Array, weights: Array | None = None) -> float:
    return _mean(np.abs(predictions - labels), weights)


class Metric(NamedTuple):
    compute: Callable[[Array, Array, Array | None], float | None]
    higher_is_better: bool
    tasks: tuple[str, ...]

    def as_loss(self, value: float | None) -> float:
        """So that lower is better. NaN if it is undefined."""
        return np.nan if value is None else -value if self.higher_is_better else value


METRICS = {
    "auc": Metric(auc, True, ("binary",)),
    "logloss": Metric(logloss, False, _CLASSES),
    "accuracy": Metric(accuracy, True, _CLASSES),
    "precision": Metric(precision, True, _CLASSES),
    "recall": Metric(recall, True, _CLASSES),
    "f1": Metric(f1, True, _CLASSES),
    "rmse": Metric(rmse, False, ("regression",)),
    "mae": Metric(mae, False, ("regression",)),
}


def default_metric(task: str) -> str:
    """The metric that training itself minimises."""
    return "rmse" if task == "regression" else "logloss"


def summarize(
    task: str, labels: Array, predictions: Array, weights: Array | None = None
) -> dict[str, Any]:
    """The number of rows, and every metric that applies to the task."""
    summary: dict[str, Any] = {"rows": len(labels)}
    if len(labels) and (weights is None or weights.any()):
        for name, metric in METRICS.items():
            if task in metric.tasks:
                summary[name] = metric.compute(labels, predictions, weights)
    return summary


def _mean(values: Array, weights: Array | None) -> float:
    return float(np.average(values.astype(np.float64, copy=False), weights=weights))


def _decisions(predictions: Array) -> Array:
    return predictions > 0.5 if predictions.ndim == 1 else predictions.argmax(axis=1)


def _class_average(
    labels: Array,
    predictions: Array,
    weights: Array | None,
    ratio: Callable[[Array, Array, Array], tuple[Array, Array]],
) -> float:
    """A ratio for the positive class, or its mean over the classes that occur. 0/0 is 0."""
    classes = 2 if predictions.ndim == 1 else predictions.shape[1]
    cells = labels.astype(np.intp) * classes + _decisions(predictions)
    confusion = np.bincount(cells, weights, classes**2).reshape(classes, classes)
    said, true = confusion.sum(axis=0), confusion.sum(axis=1)
    top, bottom = ratio(confusion.diagonal(), said, true)
    ratios = np.divide(top, bottom, out=np.zeros(classes), where=bottom > 0)
    return float(ratios[1] if predictions.ndim == 1 else ratios[said + true > 0].mean())


def calibration(labels: Array, predictions: Array, weights: Array | None = None) -> dict[str, Any]:
    """The mean prediction and outcome, over all rows and in bins of about equal numbers of rows.

    ``error`` is the bins' mean gap. With several classes, the prediction is the likeliest class's
    probability, and the outcome is whether that class is right.
    """
    if predictions.ndim == 2:
        labels, predictions = predictions.argmax(axis=1) == labels, predictions.max(axis=1)
    edges = np.quantile(np.sort(predictions), np.linspace(0, 1, BINS + 1)[1:-1])
    bins = np.zeros(len(labels), np.uint8)
    for edge in edges:  # With so few edges, this is faster than a binary search.
        bins += predictions > edge
    mass = np.bincount(bins, weights)
    predicted, observed = (
        np.bincount(bins, each if weights is None else each * weights)
        for each in (predictions, labels)
    )
    rows = mass if weights is None else np.bincount(bins)
    return {
        "predicted": float(predicted.sum() / mass.sum()),
        "observed": float(observed.sum() / mass.sum()),
        "error": float(np.abs(predicted - observed).sum() / mass.sum()),
        "bins": [
            {
                "rows": int(rows[each]),
                "predicted": float(predicted[each] / mass[each]),
                "observed": float(observed[each] / mass[each]),
            }
            for each in np.flatnonzero(mass)
        ],
    }


class Curves(NamedTuple):
    """A point for each distinct score, highest first, taken as the threshold."""

    false_positive_rate: Array
    recall: Array
    precision: Array

    @property
    def average_precision(self) -> float:
        return float(np.diff(self.recall, prepend=0) @ self.precision)


def curves(labels: Array, predictions: Array, weights: Array | None = None) -> Curves | None:
    """None unless both classes occur."""
    positives, negatives = (
        np.cumsum(each[::-1]) for each in class_masses(labels, predictions, weights)
    )
    if not positives[-1] or not negatives[-1]:
        return None
    reached = positives + negatives > 0
    positives, negatives = positives[reached], negatives[reached]
    return Curves(
        negatives / negatives[-1], positives / positives[-1], positives / (positives + negatives)
    )
