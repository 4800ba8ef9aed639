"""Alternating least squares for an FM (Rendle et al., 2011). A pass is one sweep, which lowers

    Σ s·loss(z, y) + ½·l2·‖w‖² + ½·factor_l2·‖V‖²

The loss is ½(z − y)², or the logistic loss. For that, a sweep works on the parabola that touches
the loss at z and never falls below it (Jaakkola and Jordan, 2000).
"""

import math
from collections.abc import Callable
from dataclasses import replace

import numpy as np

from linrank import defaults
from linrank.config import Settings
from linrank.errors import InputError
from linrank.kernels.arranging import raise_to_largest
from linrank.kernels.rows import Floats
from linrank.models.family import FAMILIES, Weights
from linrank.solvers.epochs import run_epochs
from linrank.solvers.intercept import shift_to_rate, sigmoid
from linrank.solvers.problem import Fit, Problem
from linrank.solvers.selection import validator, with_validation
from linrank.solvers.sweeps.sweeper import Sweeper
from linrank.storage import Arrays

_LEAST_L2 = 1e-6  # With none, rounding decides the weights that the rows leave open.


def fit_als(problem: Problem, settings: Settings, start: Fit | None = None) -> Fit:
    if problem.task == "multiclass" or settings.l1:
        raise InputError("ALS has no L1 penalty or third class; use the sgd solver")
    if problem.task == "binary":
        settings = settings.filled(**defaults.ALS_CLASSES)
    else:
        settings = settings.filled(
            **defaults.als_values(float(problem.in_memory(settings).labels.std()))
        )
    settings = settings.filled(
        rank=FAMILIES[settings.model].online.rank and defaults.ALS_RANK, epochs=defaults.ALS_SWEEPS
    )
    problem = with_validation(problem, settings)
    learner = AlsLearner(problem, settings, start)
    return run_epochs(learner, settings, problem.examples.n_rows, validator(problem, settings))


class AlsLearner:
    """A ``Learner`` for settings whose every choice is made."""

    def __init__(self, problem: Problem, settings: Settings, start: Fit | None) -> None:
        self._examples = examples = problem.in_memory(settings)
        rank = 0 if FAMILIES[settings.model].online.rank is None else settings.rank or 0
        if start is not None and start.weights.rank != rank:
            raise InputError(f"the weights have rank {start.weights.rank}; keep it, or fit afresh")
        self._task, self._fit_intercept = problem.task, settings.fit_intercept
        self._sweeper = sweeper = Sweeper(examples.rows, problem.n_features, rank, settings.n_jobs)
        penalties = (max(each or 0, _LEAST_L2) for each in (settings.l2, settings.factor_l2))
        self._priors = sweeper.ridge(*penalties)
        # Sweeps work in float32, which has no digits to spare for the labels' mean.
        centred = problem.task == "regression" and settings.fit_intercept
        self._offset = float(np.average(examples.labels, weights=examples.weights)) * centred
        self._labels = (examples.labels - self._offset).astype(np.float32)
        self._row_weights = np.asarray(1 if examples.weights is None else examples.weights, "f4")
        largest = np.ones(problem.n_features, np.float32)
        if examples.rows.values is not None:
            raise_to_largest(examples.rows, largest)
        # Beside a partner near zero, a factor's best value is huge, and float32 would lose the
        # partner in their sum. Shorter steps let the two grow together.
        sweeper.reach[:] = math.sqrt(np.abs(self._labels).max() or 1) / largest
        if start is None:
            factors = _first_factors(largest, sweeper, settings)
            sweeper.thetas[:] = sweeper.pack(np.zeros(problem.n_features), factors)
        else:
            old = start.weights
            factors = old.linear[:, :0] if old.factors is None else old.factors[:, 0]
            sweeper.thetas[:] = sweeper.pack(old.linear[:, 0], factors)
            sweeper.bias = float(old.bias[0]) - self._offset

    def run_epoch(self, advance: Callable[[float], None]) -> None:
        scores, weights = self._sweeper.scores(), self._row_weights
        curvatures, pulls = weights, self._labels - scores
        if self._task == "binary":
            if self._fit_intercept:  # The parabola would take hundreds of sweeps to a rare rate.
                shift = shift_to_rate(scores, self._examples.weights, self._examples.mean_label)
                self._sweeper.bias += shift
                scores += shift
            halves = np.where(np.abs(scores) < 1e-4, np.float32(1e-4), scores) / 2
            curvatures = weights * np.tanh(halves) / (4 * halves)
            pulls = self._labels - sigmoid(scores)
        self._sweeper.sweep(curvatures, weights * pulls, self._priors, self._fit_intercept)
        advance(len(scores))

    def current(self, copy: bool) -> tuple[Weights, Arrays]:
        if not np.isfinite(self._sweeper.thetas).all():
            raise InputError("ALS overflowed; scale down the largest columns of X, or the labels")
        weights = self._sweeper.weights(self._task)
        weights = replace(weights, bias=weights.bias + self._offset)
        return weights if weights.rank else replace(weights, kind="lr", factors=None), {}


def _first_factors(largest: Floats, sweeper: Sweeper, settings: Settings) -> Floats:
    """Noise, but none for an empty column, and less for one whose values would magnify it."""
    spreads = (settings.init_stdev or 0) / largest * (sweeper.counts > 0)
    random = np.random.default_rng(settings.seed)
    noise = random.standard_normal((len(spreads), sweeper.rank), np.float32)
    return np.asarray(noise * spreads[:, None], np.float32)
