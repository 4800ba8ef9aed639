"""Alternating least squares for an FM (Rendle et al., 2011). A pass is one sweep, which lowers

    Σ s·loss(z, y) + ½·l2·‖w‖² + ½·factor_l2·‖V‖²

The loss is ½(z − y)², or the logistic loss. For that, a sweep works on the parabola that touches
the loss at z and never falls below it (Jaakkola and Jordan, 2000).
"""

from collections.abc import Callable

import numpy as np

from linrank.errors import InputError
from linrank.model.storage import Arrays
from linrank.model.weights import Weights
from linrank.solvers.batch import filled, in_memory
from linrank.solvers.passes import run_passes, with_validation
from linrank.solvers.problem import Fit, Problem
from linrank.solvers.settings import Settings
from linrank.solvers.sweeps import Sweeper

_LEAST_L2 = 1e-6  # With none, rounding decides the weights that the rows leave open.


def fit_als(problem: Problem, settings: Settings, start: Fit | None = None) -> Fit:
    if settings.model == "ffm" or problem.task == "multiclass" or settings.l1:
        raise InputError("ALS has no FFM, L1 penalty or third class; use the sgd solver")
    # Latent vectors grow with the root of the labels' scale, and the loss with its square.
    labels = in_memory(problem, settings).labels
    scale = float(labels.std()) if problem.task == "regression" else 0.5
    rank = None if settings.model == "lr" else 8
    settings = filled(
        settings,
        rank=rank,
        epochs=50,
        l2=4.0 if problem.task == "regression" else 1.0,
        factor_l2=14 * scale,
        init_stdev=0.1 * scale**0.5,
    )
    problem = with_validation(problem, settings)
    return run_passes(AlsLearner(problem, settings, start), problem, settings)


class AlsLearner:
    """A ``Learner`` for settings whose every choice is made."""

    def __init__(self, problem: Problem, settings: Settings, start: Fit | None) -> None:
        examples, rank = (
            in_memory(problem, settings),
            (settings.rank or 0) * (settings.model == "fm"),
        )
        self._task, self._fit_intercept = problem.task, settings.fit_intercept
        self._sweeper = sweeper = Sweeper(examples.rows, problem.n_features, rank, settings.n_jobs)
        penalties = (max(each or 0, _LEAST_L2) for each in (settings.l2, settings.factor_l2))
        self._priors = sweeper.ridge(*penalties)
        # Sweeps work in float32, which has no digits to spare for the labels' mean.
        centred = problem.task == "regression" and settings.fit_intercept
        self._offset = float(np.average(examples.labels, weights=examples.weights)) * centred
        self._labels = (examples.labels - self._offset).astype(np.float32)
        self._row_weights = np.float32(1) if examples.weights is None else examples.weights
        linear, factors = (
            np.zeros(problem.n_features),
            np.zeros((problem.n_features, rank), np.float32),
        )
        if start is None:
            np.random.default_rng(settings.seed).standard_normal(dtype=np.float32, out=factors)
            factors *= (np.float32(settings.init_stdev or 0) * (sweeper.counts > 0))[:, None]
        elif start.weights.rank != rank:
            raise InputError(f"the weights have rank {start.weights.rank}; keep it, or fit afresh")
        else:
            linear, sweeper.bias = start.weights.linear[:, 0], start.weights.bias[0] - self._offset
            factors = factors if start.weights.factors is None else start.weights.factors[:, 0]
        sweeper.thetas[:] = sweeper.pack(linear, factors)

    def run_pass(self, advance: Callable[[float], None]) -> None:
        scores = self._sweeper.scores()
        curvatures, pulls = self._row_weights, self._labels - scores
        if self._task == "binary":
            halves = np.where(np.abs(scores) < 1e-4, np.float32(1e-4), scores) / 2
            curvatures = curvatures * np.tanh(halves) / (4 * halves)
            pulls = self._labels - (1 + np.tanh(scores / 2)) / 2
        self._sweeper.sweep(
            curvatures, self._row_weights * pulls, self._priors, self._fit_intercept
        )
        advance(len(scores))

    def current(self, copy: bool) -> tuple[Weights, Arrays]:
        weights = self._sweeper.weights(self._task)
        if not np.isfinite(self._sweeper.thetas).all():
            raise InputError("ALS overflowed; scale down the largest columns of X, or the labels")
        bias = weights.bias + self._offset
        if not weights.rank:
            return Weights("lr", self._task, bias, weights.linear), {}
        return Weights("fm", self._task, bias, weights.linear, weights.factors, weights.rank), {}
