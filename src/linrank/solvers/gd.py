"""Plain gradient descent for a linear model: θ ← θ − α·∇J(θ), from θ = 0.

J is the exact solver's objective divided by the number of rows, or by their total weight. An L1
penalty has no gradient at zero, so it shrinks the weights towards zero after each step.
"""

import math
from dataclasses import replace

import numpy as np

from linrank.errors import InputError
from linrank.progress import track
from linrank.solvers.batch import filled
from linrank.solvers.convex.objective import Objective, dot
from linrank.solvers.exact import objective_of, point_of, weights_of
from linrank.solvers.intercept import calibrated
from linrank.solvers.problem import Fit, Problem
from linrank.solvers.settings import Settings

_STEEPEST = {"binary": 0.25, "multiclass": 0.5, "regression": 1.0}  # Bounds on ∂²loss/∂z².
_POWER_ITERATIONS = 10


def fit_gd(problem: Problem, settings: Settings, start: Fit | None = None) -> Fit:
    """Stops when no entry of ∇J is above ``tol``. The history has J after each step."""
    settings = filled(replace(settings, early_stopping=False), l2=1.0, tol=1e-4, epochs=1000)
    assert settings.tol is not None
    assert settings.epochs is not None
    objective = objective_of(problem, settings, centred=False)
    mass = float(objective.row_weights.sum())
    rate = settings.learning_rate or mass / _greatest_curvature(objective)
    shrinkage = rate / mass * objective.l1 * objective.penalised
    if start is None:
        point = objective.at(np.zeros((problem.outputs, objective.design.width)))
    else:
        point = point_of(objective, start.weights)
    history: list[dict[str, float]] = []
    with track("Descending", settings.epochs) as advance, np.errstate(all="ignore"):
        for epoch in range(1, settings.epochs + 1):
            theta = point.theta - rate / mass * point.gradient
            theta -= theta.clip(-shrinkage, shrinkage)
            converged = np.abs(theta - point.theta).max() <= rate * settings.tol
            point = objective.at(theta)
            if not math.isfinite(point.value):
                raise InputError("gradient descent diverged; lower the learning rate")
            history.append({"epoch": epoch, "loss": point.value / mass})
            advance(1)
            if converged:
                break
    history[-1]["converged"] = float(converged)
    fit = Fit(weights_of(objective, point.theta), settings, history)
    if settings.learning_rate:
        return fit
    return calibrated(fit, problem, point.scores[0])


def _greatest_curvature(objective: Objective) -> float:
    """Of the smooth part of F, anywhere. A step of its inverse always descends."""
    design = objective.design
    vector, length = np.random.default_rng(0).normal(size=(1, design.width)), 0.0
    for _ in range(_POWER_ITERATIONS):
        vector = design.transposed_times(objective.row_weights * design.times(vector))
        length = math.sqrt(dot(vector, vector)) or 1.0
        vector /= length
    return _STEEPEST[objective.task] * length + objective.l2
