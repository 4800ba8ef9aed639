"""Setting the intercept so that the predicted chances average to the rate of positives.

That holds at any optimum, but a solver that stops short of one is far off if positives are rare.
"""

from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from linrank import defaults
from linrank.config import Task
from linrank.kernels.rows import Doubles
from linrank.solvers.problem import Examples, Fit, Problem

_NEWTON_STEPS = 20
_SAMPLE_ROWS = 50_000


def sigmoid(scores: NDArray[Any]) -> NDArray[Any]:
    return np.asarray((1 + np.tanh(scores / 2)) / 2)


def shift_to_rate(scores: NDArray[Any], weights: NDArray[Any] | None, rate: float) -> float:
    """What to add to these logits, for chances whose mean is ``rate``."""
    shift = 0.0
    for _ in range(_NEWTON_STEPS if 0 < rate < 1 else 0):
        chances = sigmoid(scores + shift)
        curvature = np.average(chances * (1 - chances), weights=weights) + 1e-12
        step = float(np.clip((rate - np.average(chances, weights=weights)) / curvature, -2, 2))
        shift += step
        if abs(step) < 1e-3:
            break
    return shift


def calibrated(fit: Fit, problem: Problem, scores: Doubles | None = None) -> Fit:
    """The fit with its intercept set, if the problem has enough of both classes to tell.

    ``scores`` are those of every row, if they are at hand.
    """
    rate, weights = problem.examples.mean_label, fit.weights
    if problem.task != "binary" or not fit.settings.fit_intercept:
        return fit
    if min(rate, 1 - rate) * problem.examples.n_rows < defaults.FEWEST_POSITIVES:
        return fit

    def shift_for(sample: Examples) -> float:
        if scores is not None:
            return shift_to_rate(scores, sample.weights, rate)
        if sample.weights is None and sample.n_rows > _SAMPLE_ROWS:  # Heavy rows could be missed.
            random = np.random.default_rng(0)
            sample = sample.take(np.sort(random.integers(sample.n_rows, size=_SAMPLE_ROWS)))
        own = weights.scores(sample.rows, fit.settings.n_jobs)[:, 0]
        return shift_to_rate(own, sample.weights, rate)

    shift = problem.on_sample(shift_for)
    if abs(shift) < defaults.NEGLIGIBLE_SHIFT:
        return fit
    return replace(fit, weights=replace(weights, bias=weights.bias + shift))


def best_constant(task: Task, outputs: int, labels: Doubles, weights: Doubles | None) -> Doubles:
    """The intercept of the best model that has no other weight."""
    if task == "regression":
        return np.atleast_1d(np.average(labels, weights=weights))
    masses = np.bincount(labels.astype(np.intp), weights, max(2, outputs))
    masses = np.maximum(masses, masses[masses > 0].min())  # A class may be yet to come.
    logs = np.log(masses / masses.sum())
    return np.asarray(logs[1:] - logs[0] if task == "binary" else logs - logs.mean())
