"""Losses: from a row's scores z and label y to the residual ∂loss/∂z."""

import math
from typing import Any, NamedTuple

import numpy as np

from linrank.kernels.jit import generic, implements
from linrank.kernels.rows import Floats
from linrank.kernels.simd import ONE, stay_scalar


class Logistic(NamedTuple):
    """log(1 + eᶻ) − yz, for y of 0 or 1."""

    outputs: int = 1


class Squared(NamedTuple):
    """½(z − y)²."""

    outputs: int = 1


class Softmax(NamedTuple):
    """log Σ exp(z_c) − z_y, for y the number of a class."""

    outputs: int


class ListLogistic(NamedTuple):
    """−Σ yᵢ log(pᵢ / Σ p) over a list, for p = σ(z), blended with ``Logistic``.

    Both are least at the true chances, so the blend stays calibrated (Bai et al., 2023).
    """

    share: float


class ListSquared(NamedTuple):
    """``Squared`` of the errors' differences within a list, blended with ``Squared``."""

    share: float


class SampledSoftmax(NamedTuple):
    """−Σ wᵢyᵢ log(exp(zᵢ) / Σ w exp(z)) over a list, whose rows each stand for w of all items."""

    outputs: int = 1


LIST_LOSSES: dict[str, Any] = {"binary": ListLogistic, "regression": ListSquared}
TASK_LOSSES: dict[str, Any] = {"binary": Logistic, "regression": Squared, "multiclass": Softmax}


@generic
def to_residuals(loss: Any, scores: Floats, label: Any) -> None:
    """Replace one row's scores, one per output, with their residuals."""


@implements(to_residuals, Logistic)
def _logistic(loss: Logistic, scores: Floats, label: Any) -> None:
    scores[0] = ONE / (ONE + math.exp(-scores[0])) - label


@implements(to_residuals, Squared)
def _squared(loss: Squared, scores: Floats, label: Any) -> None:
    scores[0] -= label


@implements(to_residuals, Softmax)
def _softmax(loss: Softmax, scores: Floats, label: Any) -> None:
    highest = scores[0]
    for output in range(loss.outputs):
        highest = max(highest, scores[output])
    mass = np.float32(0)
    for output in range(loss.outputs):
        scores[output] = math.exp(scores[output] - highest)
        mass += scores[output]
    for output in range(loss.outputs):
        scores[output] /= mass
    scores[int(label)] -= ONE


@generic
def batch_residuals(loss: Any, scores: Floats, batches: Any, start: int, size: int) -> None:
    """The same for ``size`` rows of some ``Batches``."""


@implements(batch_residuals, object)
def _row_by_row(loss: Any, scores: Floats, batches: Any, start: int, size: int) -> None:
    for step in range(size):
        to_residuals(loss, scores[step], batches.labels[np.uintp(start + step)])
        stay_scalar()


@implements(batch_residuals, ListLogistic, ListSquared, SampledSoftmax)
def list_by_list(loss: Any, scores: Floats, batches: Any, start: int, size: int) -> None:
    labels, weights, first = batches.labels[start:], batches.weights[start:], 0
    while first < size:
        stop = first + batches.list_sizes[start + first]
        list_residuals(loss, scores, labels, weights, range(np.uintp(first), np.uintp(stop)))
        first = stop


@generic
def list_residuals(loss: Any, scores: Floats, labels: Floats, weights: Floats, rows: range) -> None:
    """The same for the rows of one list, for a loss whose batches go ``list_by_list``."""


@implements(list_residuals, ListLogistic)
def _list_logistic(loss: Any, scores: Floats, labels: Floats, weights: Floats, rows: range) -> None:
    expected = found = 1e-30
    for row in rows:
        scores[row, 0] = ONE / (ONE + math.exp(-scores[row, 0]))
        expected += weights[row] * scores[row, 0]
        found += weights[row] * labels[row]
        stay_scalar()
    for row in rows:
        chance = scores[row, 0]
        in_list = (1 - chance) * (chance * found / expected - labels[row])
        scores[row, 0] = loss.share * in_list + (1 - loss.share) * (chance - labels[row])
        stay_scalar()


@implements(list_residuals, ListSquared)
def _list_squared(loss: Any, scores: Floats, labels: Floats, weights: Floats, rows: range) -> None:
    error, mass = 0.0, 1e-30
    for row in rows:
        scores[row, 0] -= labels[row]
        error += weights[row] * scores[row, 0]
        mass += weights[row]
        stay_scalar()
    for row in rows:
        scores[row, 0] -= loss.share * error / mass
        stay_scalar()


@implements(list_residuals, SampledSoftmax)
def _sampled_softmax(
    loss: Any, scores: Floats, labels: Floats, weights: Floats, rows: range
) -> None:
    highest, expected, found = np.float32(-np.inf), 1e-30, 0.0
    for row in rows:
        highest = max(highest, scores[row, 0])
    for row in rows:
        scores[row, 0] = math.exp(scores[row, 0] - highest)
        expected += weights[row] * scores[row, 0]
        found += weights[row] * labels[row]
        stay_scalar()
    for row in rows:
        scores[row, 0] = scores[row, 0] * found / expected - labels[row]
        stay_scalar()
