"""A linear model's optimum, with L1 and L2 penalties: exactly, or by plain gradient descent.

``solvers.convex`` states the objective. Its loss is summed over the rows, so l2 is 1/C.
"""

import math
from collections.abc import Iterator
from dataclasses import replace
from functools import partial

import numpy as np

from linrank.config import Settings
from linrank.errors import InputError
from linrank.kernels.rows import Doubles, Rows
from linrank.models.family import Weights
from linrank.progress import logger
from linrank.solvers.convex.designs import DenseDesign, Design, SparseDesign
from linrank.solvers.convex.minimize import iterates
from linrank.solvers.convex.objective import Objective, Point, dot
from linrank.solvers.epochs import Iterations, Notes, run_epochs
from linrank.solvers.intercept import calibrated
from linrank.solvers.problem import Fit, Problem

_STEEPEST = {"binary": 0.25, "multiclass": 0.5, "regression": 1.0}  # Bounds on ∂²loss/∂z².
_POWER_ITERATIONS = 10


def fit_exact(problem: Problem, settings: Settings, start: Fit | None = None) -> Fit:
    """Stops within ``tol``/100 of the optimum, relatively, or after ``epochs`` iterations."""
    settings = replace(settings, solver="exact").filled(l2=1.0, tol=1e-4, epochs=100)
    assert settings.tol is not None
    assert settings.epochs is not None
    with np.errstate(invalid="ignore"):
        objective = _objective_of(problem, settings)
        point = objective.best_constant()
        # The gradient is needed anyway, which spares estimators a read of X to check it.
        if isinstance(objective.design, DenseDesign) and not np.isfinite(point.gradient).all():
            raise InputError(
                "Input X contains NaN, infinity or a value too large; impute or rescale it"
            )
    if start is not None:  # A bad start may be so sure of itself that it leaves no curvature.
        point = min(point, point_of(objective, start.weights), key=lambda each: each.value)
    steps = iterates(point, settings.tol / 100, settings.seed, settings.epochs * 4 // 5)
    del point  # So that its arrays are freed after the first step.
    noted = (
        (each.theta, {"excess": each.excess, "converged": float(each.converged)}) for each in steps
    )
    fit = run_epochs(Iterations(noted, partial(weights_of, objective)), settings, 1)
    if not fit.history[-1]["converged"]:
        logger.info("The solver had not converged after %d iterations.", settings.epochs)
    return fit


def fit_gd(problem: Problem, settings: Settings, start: Fit | None = None) -> Fit:
    """θ ← θ − α·∇J(θ) from θ = 0, until no entry of ∇J is above ``tol``. The history has J.

    J is the objective over the rows' total weight. L1 has no gradient at zero, so it shrinks the
    weights after each step.
    """
    settings = settings.filled(l2=1.0, tol=1e-4, epochs=1000)
    objective = _objective_of(problem, settings, centred=False)
    mass = float(objective.row_weights.sum())
    rate = settings.learning_rate or mass / _greatest_curvature(objective)
    shrinkage = rate / mass * objective.l1 * objective.penalised

    def descend(point: Point) -> Iterator[tuple[Point, Notes]]:
        while True:
            theta = point.theta - rate / mass * point.gradient
            theta -= theta.clip(-shrinkage, shrinkage)
            converged = np.abs(theta - point.theta).max() <= rate * (settings.tol or 0)
            if not math.isfinite((point := objective.at(theta)).value):
                raise InputError("gradient descent diverged; lower the learning rate")
            yield point, {"loss": point.value / mass, "converged": float(converged)}

    zeros = np.zeros((problem.outputs, objective.design.width))
    first = objective.at(zeros) if start is None else point_of(objective, start.weights)
    learner = Iterations(descend(first), lambda point: weights_of(objective, point.theta))
    with np.errstate(all="ignore"):
        fit = run_epochs(learner, settings, 1)
    return fit if settings.learning_rate else calibrated(fit, problem, learner.parameters.scores[0])


def _objective_of(problem: Problem, settings: Settings, centred: bool = True) -> Objective:
    """Here the examples' rows may also be a dense array, and their values may be float64."""
    examples = problem.in_memory(settings)
    design: Design
    if isinstance(examples.rows, Rows):
        design = SparseDesign(examples.rows, problem.n_features, settings.fit_intercept)
    else:
        design = DenseDesign(examples.rows, settings.fit_intercept, centred, settings.n_jobs)
    row_weights = np.ones(examples.n_rows) if examples.weights is None else examples.weights
    row_weights = np.require(row_weights, np.float64, ["C", "W"])
    labels = np.require(examples.labels, np.float64, ["C", "W"])
    penalties = float(settings.l1), float(settings.l2 or 0)
    return Objective(design, problem.task, problem.outputs, labels, row_weights, *penalties)


def point_of(objective: Objective, weights: Weights) -> Point:
    design = objective.design
    theta = np.zeros((objective.outputs, design.width))
    theta[:, : design.n_features] = weights.linear.T
    if design.intercept:
        theta[:, -1] = weights.bias
    if design.centre is not None:
        theta[:, -1] += design.centre @ weights.linear
    if objective.outputs > 1 and not objective.l1:
        theta -= theta.mean(axis=0)
    return objective.at(theta)


def weights_of(objective: Objective, theta: Doubles) -> Weights:
    design = objective.design
    linear = np.ascontiguousarray(theta[:, : design.n_features].T)
    bias = theta[:, -1].copy() if design.intercept else np.zeros(objective.outputs)
    if design.centre is not None:
        bias -= design.centre @ linear
    if objective.outputs > 1:
        bias -= bias.mean()
    return Weights("lr", objective.task, bias, linear)


def _greatest_curvature(objective: Objective) -> float:
    """Of the smooth part of F, anywhere. A step of its inverse always descends."""
    design = objective.design
    vector, length = np.random.default_rng(0).normal(size=(1, design.width)), 0.0
    for _ in range(_POWER_ITERATIONS):
        vector = design.transposed_times(objective.row_weights * design.times(vector))
        length = math.sqrt(dot(vector, vector)) or 1.0
        vector /= length
    return _STEEPEST[objective.task] * length + objective.l2
