"""The optimum of a linear model: logistic, softmax or least squares, with L1 and L2 penalties.

``solvers.convex`` states the objective. Its loss is summed over the rows, so l2 is 1/C.
"""

from dataclasses import replace
from itertools import islice

import numpy as np

from linrank.errors import InputError
from linrank.kernels.rows import Doubles, Rows
from linrank.model.weights import Weights
from linrank.progress import log, track
from linrank.solvers.batch import filled, in_memory
from linrank.solvers.convex.dense import DenseDesign
from linrank.solvers.convex.designs import Design, SparseDesign
from linrank.solvers.convex.minimize import iterates
from linrank.solvers.convex.objective import Objective, Point
from linrank.solvers.problem import Fit, Problem
from linrank.solvers.settings import Settings


def fit_exact(problem: Problem, settings: Settings, start: Fit | None = None) -> Fit:
    """Stops within ``tol``/100 of the optimum, relatively, or after ``epochs`` iterations."""
    settings = replace(settings, solver="exact", early_stopping=False)
    settings = filled(settings, l2=1.0, tol=1e-4, epochs=100)
    assert settings.tol is not None
    assert settings.epochs is not None
    with np.errstate(invalid="ignore"):
        objective = objective_of(problem, settings)
        point = objective.best_constant()
        # The gradient is needed anyway, which spares estimators a read of X to check it.
        if isinstance(objective.design, DenseDesign) and not np.isfinite(point.gradient).all():
            raise InputError("X contains NaN, infinity or a value too large; impute or rescale it")
    if start is not None:  # A bad start may be so sure of itself that it leaves no curvature.
        point = min(point, point_of(objective, start.weights), key=lambda each: each.value)
    history = []
    steps = iterates(point, settings.tol / 100, settings.seed, settings.epochs * 4 // 5)
    del point  # So that its arrays are freed after the first step.
    with track("Solving LR", None) as advance:
        for epoch, last in enumerate(islice(steps, settings.epochs), 1):
            history.append({"epoch": epoch, "excess": last.excess})
            advance(1)
    history[-1]["converged"] = float(last.converged)
    if not last.converged:
        log.info("The solver had not converged after %d iterations.", settings.epochs)
    return Fit(weights_of(objective, last.theta), settings, history)


def objective_of(problem: Problem, settings: Settings, centred: bool = True) -> Objective:
    """Here the examples' rows may also be a dense array, and their values may be float64."""
    if settings.model != "lr":
        raise InputError(f"the {settings.solver} solver is for LR; leave the solver on auto")
    examples = in_memory(problem, settings)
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
