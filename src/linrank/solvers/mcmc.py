"""The Bayesian FM: Gibbs sampling (Freudenthaler et al., 2011), folded into one ordinary FM.

There is no learning rate and no penalty to choose: ``priors`` learns the penalties. Given a
precision for each row, the scores' likelihood is normal, and ``sweeps`` draws the weights.
"""

import math
from dataclasses import replace

import numpy as np
from threadpoolctl import threadpool_limits

from linrank.errors import InputError
from linrank.kernels.arranging import raise_to_largest
from linrank.kernels.rows import Doubles, Floats, Rows
from linrank.kernels.sweeping import MOST_FACTORS
from linrank.metrics import default_metric
from linrank.model.weights import Weights
from linrank.progress import track
from linrank.solvers.folding import Fold
from linrank.solvers.likelihoods import Bernoulli, Normal
from linrank.solvers.memory import check_fits
from linrank.solvers.passes import validation_loss
from linrank.solvers.priors import FieldPriors
from linrank.solvers.problem import Examples, Fit, Problem
from linrank.solvers.settings import Settings
from linrank.solvers.sweeps import Sweeper

FEWEST_SWEEPS, _MOST_SWEEPS = 50, 200
_WORK = 200_000_000  # What a fit aims to spend, in the units of ``sweep_work``.
_THOROUGH = 3
_RANKS = 16, 32
_STRIDE = 1.8
_SETTLING_SWEEPS = 2  # The priors stay as guessed until the weights mean something.
_BURN_IN = 0.15
_CHECKS = 10
_MOST_RUNS = 100
_BYTES_PER_FACTOR = 48  # The sample, and the fold while it is being narrowed.


def fit_mcmc(problem: Problem, settings: Settings, start: Fit | None = None) -> Fit:
    """``settings.epochs`` sweeps. Validation rows only draw the learning curve."""
    if obstacle := why_not_mcmc(problem, settings, start):
        raise InputError(f"the mcmc solver {obstacle}; use sgd")
    settings = _with_defaults(problem, settings)
    assert settings.epochs is not None
    chain, history = Chain(problem, settings), []
    burn_in = int(_BURN_IN * settings.epochs)
    checks = np.linspace(settings.epochs, burn_in, _CHECKS, endpoint=False).astype(int)
    # The fold's matrices are too small to repay BLAS's threads.
    with track("Sampling FM", settings.epochs) as advance, threadpool_limits(1, "blas"):
        for epoch in range(1, settings.epochs + 1):
            chain.step(keep=epoch > burn_in, adapt=epoch > _SETTLING_SWEEPS)
            history.append({"epoch": float(epoch)})
            if problem.validation is not None and epoch > burn_in and epoch in checks:
                loss = validation_loss(chain.folded(), problem.validation, settings)
                if not math.isnan(loss):
                    history[-1][settings.metric or default_metric(problem.task)] = abs(loss)
            advance(1)
    return Fit(chain.folded(), settings, history)


def why_not_mcmc(problem: Problem, settings: Settings, start: Fit | None) -> str | None:
    if start is not None:
        return "cannot go on from earlier weights"
    if settings.model != "fm":
        return f"trains FM, not {settings.model.upper()}"
    if problem.task == "multiclass":
        return "takes two classes or a number, not several classes"
    if not isinstance(problem.examples, Examples):
        return "needs every row in memory"
    if settings.l1 or settings.l2 is not None or settings.factor_l2 is not None:
        return "learns its own penalties, and takes none"
    return None


def sweep_work(problem: Problem, rank: int | None) -> int:
    """The cost of a sweep, counted in visits to an entry."""
    examples = problem.examples
    assert isinstance(examples, Examples)
    slices = -(-_chain_rank(rank or _RANKS[0]) // MOST_FACTORS)
    return 3 * examples.n_rows + slices * (examples.rows.n_entries + 24 * problem.n_features)


def _with_defaults(problem: Problem, settings: Settings) -> Settings:
    """Small data gets the larger rank and the most sweeps."""
    roomy = sweep_work(problem, _RANKS[1]) * _MOST_SWEEPS <= 2 * _WORK
    rank = settings.rank or _RANKS[roomy]
    sweeps = min(max(_WORK // sweep_work(problem, rank), FEWEST_SWEEPS), _MOST_SWEEPS)
    epochs = settings.epochs or sweeps * (_THOROUGH if settings.thorough and roomy else 1)
    return replace(settings, solver="mcmc", rank=rank, epochs=epochs, early_stopping=False)


def _chain_rank(rank: int) -> int:
    """The samples' rank: a slice that would be under half full is not worth its sweep."""
    return min(rank, MOST_FACTORS * max(1, round(rank / MOST_FACTORS)))


class Chain:
    """The sampler's state, and the fold of the samples that it has kept."""

    def __init__(self, problem: Problem, settings: Settings) -> None:
        examples = problem.examples
        assert isinstance(examples, Examples)
        assert settings.rank is not None
        check_fits(
            f"sampling an FM of {problem.n_features:,} features",
            _BYTES_PER_FACTOR * problem.n_features * settings.rank + 12 * examples.rows.n_entries,
        )
        self._examples, self._n_jobs = examples, settings.n_jobs
        self._task, self._fit_intercept = problem.task, settings.fit_intercept
        self._random = np.random.default_rng(settings.seed)
        kind = Normal if problem.task == "regression" else Bernoulli
        self._likelihood = kind(examples, settings.fit_intercept)
        rows, self._feature_scales = _bounded(examples.rows, problem.n_features)
        rank = _chain_rank(settings.rank)
        self._sweeper = sweeper = Sweeper(rows, problem.n_features, rank, settings.n_jobs)

        # The more features a row has, the less each of them and each pair is likely to matter.
        mass = rows.n_entries if rows.values is None else float(rows.values @ rows.values)
        length, spread = max(mass / rows.n_rows, 1), self._likelihood.score_variance / 2
        linear, factor = spread / length, spread / (length**1.5 * math.sqrt(rank))
        variances = sweeper.pack(np.array([linear]), np.full((1, rank), factor))
        fields = problem.fields
        if fields is None:
            fields = sweeper.runs()
            fields *= fields[-1] < _MOST_RUNS  # Not one-hot: one prior for all is better.
        variances[variances == 0] = 1  # Unused lanes.
        self._priors = FieldPriors(fields, sweeper.counts, rows.n_rows, variances)

        stdev = math.sqrt(factor) if settings.init_stdev is None else settings.init_stdev
        factors = self._random.normal(0, stdev, (problem.n_features, rank))
        sweeper.thetas[:] = sweeper.pack(np.zeros(problem.n_features), factors)
        sweeper.bias = self._likelihood.first_bias
        self._fold = Fold(sweeper.counts, settings.rank)
        self._scores = sweeper.scores()

    def step(self, keep: bool, adapt: bool) -> None:
        """Draw the rows' precisions, then the weights, and then if ``adapt`` the priors."""
        sweeper, random = self._sweeper, self._random
        curvatures, pulls = self._likelihood.draw(self._scores, random)
        priors = self._priors.current()
        sweeper.sweep(curvatures, pulls, priors, self._fit_intercept, random, _STRIDE)
        if adapt:
            self._priors.draw(sweeper.thetas, random)
        self._scores = sweeper.scores()
        if keep:
            self._fold.add(sweeper.bias, sweeper.linear, sweeper.factors())
            self._likelihood.keep(self._scores)

    def folded(self) -> Weights:
        """The kept samples as one FM, in the units of the labels and the features."""
        weights = self._fold.weights(self._task, self._likelihood.gain(), self._feature_scales)
        if not self._fit_intercept:
            return weights
        shift = self._likelihood.shift(weights.scores(self._examples.rows, self._n_jobs)[:, 0])
        return replace(weights, bias=weights.bias + shift)


def _bounded(rows: Rows, n_features: int) -> tuple[Rows, Doubles]:
    """The rows with no value beyond ±1, which is what the priors expect; and the divisors."""
    largest: Floats = np.ones(n_features, np.float32)
    if rows.values is not None:
        raise_to_largest(rows, largest)
        rows = rows._replace(values=rows.values / largest[rows.features])
    return rows, largest.astype(np.float64)
