"""Losses: from a row's scores z and label y to the residual ∂loss/∂z."""

import math
from typing import Any, NamedTuple

import numpy as np

from linrank.kernels.jit import generic, implements
from linrank.kernels.rows import Floats
from linrank.kernels.simd import ONE


class Logistic(NamedTuple):
    """log(1 + eᶻ) − yz, for y of 0 or 1."""

    outputs: int = 1


class Squared(NamedTuple):
    """½(z − y)²."""

    outputs: int = 1


class Softmax(NamedTuple):
    """log Σ exp(z_c) − z_y, for y the number of a class."""

    outputs: int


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
