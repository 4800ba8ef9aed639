"""The Bayesian FM: Gibbs sampling (Freudenthaler et al., 2011), folded into one ordinary FM.

There is no learning rate and no penalty to choose: ``priors`` learns the penalties. Each thread
runs a chain. After every *round* of a few sweeps, the chains' means over it join the ``fold``.
"""

import math
from collections.abc import Callable
from dataclasses import replace

import numpy as np
from threadpoolctl import threadpool_limits

from linrank import defaults
from linrank.config import Settings
from linrank.errors import InputError
from linrank.kernels.arranging import raise_to_largest
from linrank.kernels.rows import Codes, Doubles, Floats, Rows
from linrank.kernels.solvers.sweeps import MOST_FACTORS
from linrank.metrics.pointwise import default_metric
from linrank.models.family import Weights
from linrank.runtime import check_fits, parallel_map, thread_count
from linrank.solvers.epochs import Notes, run_epochs
from linrank.solvers.problem import Examples, Fit, Problem
from linrank.solvers.selection import validator
from linrank.solvers.sweeps.fold import Fold
from linrank.solvers.sweeps.likelihoods import Bernoulli, Normal
from linrank.solvers.sweeps.priors import FieldPriors
from linrank.solvers.sweeps.sweeper import Sweeper
from linrank.storage import Arrays

_MOST_RUNS = 100
_BYTES_PER_FACTOR = 32  # For each chain, and as much for the fold while it is being narrowed.
_BYTES_PER_ROW = 100  # For each chain.


def fit_mcmc(problem: Problem, settings: Settings, start: Fit | None = None) -> Fit:
    """``settings.epochs`` sweeps, or enough to converge. Validation rows only draw the curve."""
    if obstacle := why_not_mcmc(problem, settings, start):
        raise InputError(f"the mcmc solver {obstacle}; use sgd")
    settings = replace(settings, solver="mcmc").filled(rank=defaults.MCMC_RANK)
    affordable = defaults.MCMC_WORK // sweep_work(problem, settings.rank)
    limited = settings.filled(epochs=int(np.clip(affordable, *defaults.MOST_SWEEPS)))
    # The fold's matrices are too small to repay BLAS's threads.
    with threadpool_limits(1, "blas"):
        sampler = Sampler(problem, limited, may_stop=not settings.epochs)
        fit = run_epochs(sampler, limited, 1)
    draws = [chain.sweeper.weights(problem.task) for chain in sampler.chains]
    return replace(fit, settings=replace(fit.settings, epochs=len(fit.history)), draws=draws)


def why_not_mcmc(problem: Problem, settings: Settings, start: Fit | None) -> str | None:
    if start is not None:
        return "cannot go on from earlier weights"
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
    slices = -(-_chain_rank(rank or defaults.MCMC_RANK) // MOST_FACTORS)
    return 3 * examples.n_rows + slices * (examples.rows.n_entries + 24 * problem.n_features)


def _chain_rank(rank: int) -> int:
    """The samples' rank: a slice that would be under half full is not worth its sweep."""
    return min(rank, MOST_FACTORS * max(1, round(rank / MOST_FACTORS)))


class Chain:
    """A sample of the weights and of their priors, which each sweep replaces."""

    def __init__(
        self, sweeper: Sweeper, priors: FieldPriors, random: np.random.Generator, sweeps: int
    ) -> None:
        self.sweeper, self._priors, self._random, self.sweeps = sweeper, priors, random, sweeps
        self.scores = sweeper.scores()

    def run(
        self, sweeps: int, likelihood: Normal | Bernoulli, problem: Problem, fit_intercept: bool
    ) -> tuple[Weights, Floats]:
        """The means, over so many sweeps, of the weights and of the rows' scores and predictions.

        Vectors turn too slowly for their mean over a few sweeps to lose anything but noise.
        """
        sweeper, priors, random = self.sweeper, self._priors, self._random
        bias, thetas = 0.0, np.zeros_like(sweeper.thetas)
        outputs = np.zeros((2, len(self.scores)), np.float32)
        for _ in range(sweeps):
            self.sweeps += 1
            is_settled = self.sweeps > defaults.SETTLING_SWEEPS
            rows = likelihood.draw(self.scores, random)
            scaling = priors.scale_precisions() if is_settled else None
            scales = sweeper.sweep(
                *rows, priors.current(), fit_intercept, random, defaults.STRIDE, scaling
            )
            if is_settled:
                priors.rescale(scales)
                priors.draw(sweeper.thetas, random)
            self.scores = sweeper.scores()
            bias += sweeper.bias
            thetas += sweeper.thetas
            outputs[0] += self.scores
            outputs[1] += likelihood.predictions(self.scores)
        outputs /= sweeps
        return sweeper.weights(problem.task, (bias / sweeps, thetas / sweeps)), outputs


class Sampler:
    """The chains, and the fold of their samples: a ``Learner`` whose epoch is a sweep of each."""

    def __init__(self, problem: Problem, settings: Settings, may_stop: bool) -> None:
        examples = problem.in_memory(settings)
        assert settings.rank is not None
        self._problem, self._settings, self._may_stop = problem, settings, may_stop
        kind = Normal if problem.task == "regression" else Bernoulli
        self._likelihood = kind(examples, settings.fit_intercept)
        n_chains = _chain_count(problem, examples, settings)
        rows, self._feature_scales = _bounded(examples.rows, problem.n_features)
        self._first = first = Sweeper(rows, problem.n_features, _chain_rank(settings.rank), 1)
        fields = problem.fields
        if fields is None:
            fields = first.runs()
            fields *= fields[-1] < _MOST_RUNS  # Not one-hot: one prior for all is better.
        first.give_scales(fields)
        self.chains = parallel_map(
            lambda number: self._new_chain(number, rows, fields), range(n_chains), settings.n_jobs
        )
        self._fold, self._loss_of = Fold(first.counts, settings.rank), validator(problem, settings)
        self._means, self._mass = np.zeros((2, rows.n_rows), np.float32), 0.0
        self._due, self._done = 0, 0
        self._burn_in = 0 if problem.draws else min(defaults.BURN_IN, (settings.epochs or 0) // 3)

    def _new_chain(self, number: int, rows: Rows, fields: Codes) -> Chain:
        settings, earlier = self._settings, self._problem.draws
        sweeper = self._first.twin() if number else self._first
        random = np.random.Generator(np.random.SFC64([settings.seed, number, len(earlier)]))
        # The more features a row has, the less each of them and each pair is likely to matter.
        mass = rows.n_entries if rows.values is None else float(rows.values @ rows.values)
        length, spread = max(mass / rows.n_rows, 1), self._likelihood.score_variance / 2
        linear = spread / length
        factor = defaults.FIRST_PAIRS * spread / (length**1.5 * math.sqrt(sweeper.rank))
        variances = sweeper.pack(np.array([linear]), np.full((1, sweeper.rank), factor))
        variances[variances == 0] = 1  # Unused lanes.
        priors = FieldPriors(fields, sweeper.counts, rows.n_rows, variances)
        if earlier:
            draw = earlier[number % len(earlier)]
            sweeper.thetas[:] = sweeper.pack(draw.linear[:, 0], draw.blocks[0])
            sweeper.bias = float(draw.bias[0])
            priors.catch_up(sweeper.thetas, random)
            return Chain(sweeper, priors, random, defaults.SETTLING_SWEEPS)
        stdev = math.sqrt(factor) if settings.init_stdev is None else settings.init_stdev
        factors = random.normal(0, stdev, (len(fields), sweeper.rank))
        sweeper.thetas[:] = sweeper.pack(np.zeros(len(fields)), factors)
        sweeper.bias = self._likelihood.first_bias
        return Chain(sweeper, priors, random, 0)

    def run_epoch(self, advance: Callable[[float], None]) -> Notes | None:
        """Sweeps fall due, and are made a round at a time, so that threads seldom wait."""
        settings, likelihood = self._settings, self._likelihood
        self._due += 1
        if self._due % defaults.ROUND and self._due not in (self._burn_in, settings.epochs):
            return None
        if self._done == (0 if self._problem.draws else defaults.ROUND):  # The errors now tell.
            likelihood.group_rows(self.chains[0].scores, self._first.groupings())
        sweeps, self._done = self._due - self._done, self._due
        results = parallel_map(
            lambda chain: chain.run(sweeps, likelihood, self._problem, settings.fit_intercept),
            self.chains,
            settings.n_jobs,
        )
        advance(sweeps)
        return self._keep(results, sweeps) if self._done > self._burn_in else None

    def _keep(self, results: list[tuple[Weights, Floats]], sweeps: int) -> Notes:
        models, outputs = zip(*results, strict=True)
        weight = sweeps * (self._done - self._burn_in) ** defaults.RECENCY
        self._fold.add(models, weight)
        self._mass += weight
        share, moves = weight / self._mass, sum(outputs) / len(outputs) - self._means
        self._means += np.float32(share) * moves
        # The mean of several rounds is about this far from where endless ones would take it.
        weights, errors = self._likelihood.weights, self._likelihood.labels - self._means[1]
        unsettled = share * float(weights @ moves[1] ** 2) / (float(weights @ errors**2) + 1e-30)
        may_stop = self._may_stop and self._done >= defaults.SHORTEST_CHAIN
        notes: Notes = {"converged": True} if may_stop and unsettled < defaults.CONVERGED else {}
        if self._loss_of and not math.isnan(loss := self._loss_of(self._folded(is_exact=False))):
            notes[self._settings.metric or default_metric(self._problem.task)] = abs(loss)
        return notes

    def current(self, copy: bool) -> tuple[Weights, Arrays]:
        return self._folded(is_exact=True), {}

    def _folded(self, is_exact: bool) -> Weights:
        """The kept samples as one FM, in the units of the labels and the features."""
        gain = self._likelihood.gain(*self._means)
        weights = self._fold.weights(self._problem.task, gain, self._feature_scales)
        if not self._settings.fit_intercept:
            return weights
        scores = gain * self._means[0]
        if is_exact:
            rows = self._problem.in_memory(self._settings).rows
            scores = weights.scores(rows, self._settings.n_jobs)[:, 0]
        return replace(weights, bias=weights.bias + self._likelihood.shift(scores))


def _chain_count(problem: Problem, examples: Examples, settings: Settings) -> int:
    """One for each thread, within a limit."""
    count = min(thread_count(settings.n_jobs), defaults.MOST_CHAINS)
    factors = _BYTES_PER_FACTOR * problem.n_features * (settings.rank or 0)
    check_fits(
        f"sampling an FM of {problem.n_features:,} features on {count} threads",
        factors
        + 12 * examples.rows.n_entries
        + count * (factors + _BYTES_PER_ROW * examples.n_rows),
    )
    return count


def _bounded(rows: Rows, n_features: int) -> tuple[Rows, Doubles]:
    """The rows with no value beyond ±1, which is what the priors expect; and the divisors."""
    largest: Floats = np.ones(n_features, np.float32)
    if rows.values is not None:
        raise_to_largest(rows, largest)
        rows = rows._replace(values=rows.values / largest[rows.features])
    return rows, largest.astype(np.float64)
