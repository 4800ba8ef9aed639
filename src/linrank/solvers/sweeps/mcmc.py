"""The Bayesian FM: Gibbs sampling (Freudenthaler et al., 2011), folded into one ordinary FM.

There is no learning rate and no penalty to choose: ``priors`` learns the penalties. Given a
precision for each row, the scores' likelihood is normal, and ``sweeps`` draws the weights. The
chain's scores are in standard units: their mean, times a likelihood's ``gain`` and plus its
``shift``, is the folded model's score.

A score is linear in the bias, in w and in VVᵀ, so the mean score is that of their means. The
mean of VVᵀ is AAᵀ, where A holds the samples' V side by side. A is kept narrow by truncated
singular value decompositions, in which each feature counts as often as it occurs.
"""

import math
from collections.abc import Callable
from dataclasses import replace

import numpy as np
from threadpoolctl import threadpool_limits

from linrank import defaults
from linrank.config import Settings, Task
from linrank.errors import InputError
from linrank.kernels.arranging import raise_to_largest
from linrank.kernels.rows import Doubles, Floats, Positions, Rows
from linrank.kernels.simd import aligned_zeros
from linrank.kernels.solvers.sweeps import MOST_FACTORS
from linrank.metrics.pointwise import default_metric
from linrank.models.family import Weights
from linrank.runtime import check_fits
from linrank.solvers.epochs import Notes, run_epochs
from linrank.solvers.intercept import shift_to_rate, sigmoid
from linrank.solvers.problem import Examples, Fit, Problem
from linrank.solvers.selection import validator
from linrank.solvers.sweeps.priors import FieldPriors
from linrank.solvers.sweeps.sweeper import Sweeper
from linrank.storage import Arrays

_CHECKS = 10
_MOST_RUNS = 100
_BYTES_PER_FACTOR = 48  # The sample, and the fold while it is being narrowed.
_LARGEST_COUNT = 1e9
_LEAST_NOISE = 1e-6  # A variance. Labels with no noise would otherwise outrun float32.


def fit_mcmc(problem: Problem, settings: Settings, start: Fit | None = None) -> Fit:
    """``settings.epochs`` sweeps. Validation rows only draw the learning curve."""
    if obstacle := why_not_mcmc(problem, settings, start):
        raise InputError(f"the mcmc solver {obstacle}; use sgd")
    settings = _with_defaults(problem, settings)
    # The fold's matrices are too small to repay BLAS's threads.
    with threadpool_limits(1, "blas"):
        return run_epochs(Chain(problem, settings), settings, 1)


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
    slices = -(-_chain_rank(rank or defaults.MCMC_RANKS[0]) // MOST_FACTORS)
    return 3 * examples.n_rows + slices * (examples.rows.n_entries + 24 * problem.n_features)


def _with_defaults(problem: Problem, settings: Settings) -> Settings:
    """Small data gets the larger rank and the most sweeps."""
    roomy = (
        sweep_work(problem, defaults.MCMC_RANKS[1]) * defaults.MOST_SWEEPS <= 2 * defaults.MCMC_WORK
    )
    rank = settings.rank or defaults.MCMC_RANKS[roomy]
    sweeps = min(
        max(defaults.MCMC_WORK // sweep_work(problem, rank), defaults.FEWEST_SWEEPS),
        defaults.MOST_SWEEPS,
    )
    epochs = settings.epochs or sweeps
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
        self._scores, self._sweeps, sweeps = sweeper.scores(), 0, settings.epochs or 1
        self._burn_in, self._loss_of = int(defaults.BURN_IN * sweeps), validator(problem, settings)
        self._checks = np.linspace(sweeps, self._burn_in, _CHECKS, endpoint=False).astype(int)
        self._metric = settings.metric or default_metric(problem.task)

    def run_epoch(self, advance: Callable[[float], None]) -> Notes | None:
        """Draw the rows' precisions, then the weights, and then the priors."""
        self._sweeps += 1
        sweeper, random = self._sweeper, self._random
        curvatures, pulls = self._likelihood.draw(self._scores, random)
        priors = self._priors.current()
        sweeper.sweep(curvatures, pulls, priors, self._fit_intercept, random, defaults.STRIDE)
        if self._sweeps > defaults.SETTLING_SWEEPS:
            self._priors.draw(sweeper.thetas, random)
        self._scores = sweeper.scores()
        advance(1)
        if self._sweeps > self._burn_in:
            self._fold.add(sweeper.bias, sweeper.linear, sweeper.factors())
            self._likelihood.keep(self._scores)
            if self._loss_of and self._sweeps in self._checks:
                loss = self._loss_of(self.folded())
                return None if math.isnan(loss) else {self._metric: abs(loss)}
        return None

    def current(self, copy: bool) -> tuple[Weights, Arrays]:
        return self.folded(), {}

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


class Normal:
    """y = z + noise, whose precision is learnt. A row's weight multiplies that precision."""

    score_variance, first_bias = 1.0, 0.0

    def __init__(self, examples: Examples, fit_intercept: bool) -> None:
        self._weights = _evidence(examples)
        self._centre = fit_intercept * float(np.average(examples.labels, weights=self._weights))
        centred = examples.labels - self._centre
        self._gain = math.sqrt(np.average(centred**2, weights=self._weights))
        self._labels = (centred / (self._gain or 1)).astype(np.float32)
        self._mass = float(self._weights.sum(dtype=np.float64))

    def draw(self, scores: Floats, random: np.random.Generator) -> tuple[Floats, Floats]:
        """Each row's curvature and pull."""
        errors = self._labels - scores
        pulls = self._weights * errors
        squares = 1 + float((pulls * errors).sum()) + _LEAST_NOISE * self._mass
        precision = np.float32(
            defaults.NOISE_TEMPERING * random.gamma((1 + self._mass) / 2, 2 / squares)
        )
        return precision * self._weights, precision * pulls

    def keep(self, scores: Floats) -> None:
        """The mean of the scores is already the best prediction."""

    def gain(self) -> float:
        return self._gain

    def shift(self, scores: Doubles) -> float:
        return self._centre - float(np.average(scores, weights=self._weights))


class Bernoulli:
    """P(y = 1) = sigmoid(z), which is normal in z given a Pólya-Gamma draw (Polson et al., 2013).

    That draw is taken from the inverse Gaussian with its mean and variance, which is many times
    quicker, allows any row weight, and becomes exact as z leaves zero.

    Where one class is rare, the draws overstate the curvature many times, and the chain crawls. So
    the common class is weighted down, as if sampled, which moves only the bias.
    """

    score_variance = math.pi**2 / 3

    def __init__(self, examples: Examples, fit_intercept: bool) -> None:
        self._weights = _evidence(examples)
        if examples.weights is not None and _is_tally(examples):
            self._weights = examples.weights.astype(np.float32)
        self._rate, self._evidence, self.first_bias = examples.mean_label, self._weights, 0.0
        masses = np.bincount(examples.labels.astype(np.intp), self._weights, 2)
        if fit_intercept and masses.all():
            shares = np.minimum(defaults.LONGEST_ODDS * masses[::-1] / masses, 1)
            self._weights = self._weights * shares.astype(np.float32)[examples.labels.astype(int)]
            self.first_bias = math.log(masses[1] * shares[1] / (masses[0] * shares[0]))
        self._pulls_at_zero = self._weights * (examples.labels - 0.5).astype(np.float32)
        self._samples, self._score_sums, self._chance_sums = 0, *np.zeros((2, examples.n_rows))

    def draw(self, scores: Floats, random: np.random.Generator) -> tuple[Floats, Floats]:
        """Each row's curvature and pull."""
        size = np.maximum(np.abs(scores), 0.1)  # Nearer zero, the variance cancels to noise.
        tanh = np.tanh(size / 2)
        mean, variance = tanh / (2 * size), (2 * tanh - size * (1 - tanh**2)) / (4 * size**3)
        shapes = np.maximum(self._weights * mean**2 / variance, 1e-12)
        curvatures = self._weights * mean * random.wald(1.0, shapes).astype(np.float32)
        return curvatures, self._pulls_at_zero - curvatures * scores

    def keep(self, scores: Floats) -> None:
        self._samples += 1
        self._score_sums += scores
        self._chance_sums += sigmoid(scores)

    def gain(self) -> float:
        """How the logit of the mean chance, which is less extreme, follows the mean score."""
        scores = self._score_sums / self._samples
        chances = (self._chance_sums / self._samples).clip(1e-6, 1 - 1e-6)
        emphasis = self._weights * chances * (1 - chances)
        centred = scores - np.average(scores, weights=emphasis)
        gaps = np.log(chances / (1 - chances)) - scores
        spread = emphasis @ centred**2 + 1e-6 * emphasis.sum()
        return max(1 + float(emphasis @ (centred * gaps) / spread), 0)

    def shift(self, scores: Doubles) -> float:
        return shift_to_rate(scores, self._evidence, self._rate)


def _evidence(examples: Examples) -> Floats:
    """How many observations each row is worth.

    Weights that only stress some rows are scaled to sum to the effective number of rows (Kish,
    1965). Otherwise their units would decide how far the rows outweigh the priors.
    """
    if examples.weights is None:
        return np.ones(examples.n_rows, np.float32)
    weights = examples.weights / examples.weights.max()
    return (weights * (weights.sum() / (weights**2).sum())).astype(np.float32)


def _is_tally(examples: Examples) -> bool:
    """Whether the weights count events, as in a log with a row for each case and outcome."""
    rows, weights = examples.rows, examples.weights
    if weights is None or (weights % 1).any() or weights.max() > _LARGEST_COUNT:
        return False
    marks = np.random.default_rng(0).random(rows.features.max(initial=0) + 1)
    cases = np.bincount(rows.row_numbers(), marks[rows.features] * rows.dense_values(), rows.n_rows)
    outcomes = [cases[examples.labels == label] for label in (0, 1)]
    repeats = any(len(np.unique(each)) < len(each) for each in outcomes)
    return not repeats and len(np.intersect1d(*outcomes)) > min(map(len, outcomes)) / 2


class Fold:
    """The mean of the samples so far, as an FM of this rank."""

    def __init__(self, counts: Positions, rank: int) -> None:
        self.samples, self._rank = 0, rank
        self._emphasis = np.sqrt(counts + 1, dtype=np.float32)[:, None]
        self._bias, self._linear = 0.0, np.zeros(len(counts))
        self._sketch = np.zeros((len(counts), 0), np.float32)  # A, with rows times the emphasis

    def add(self, bias: float, linear: Floats, factors: Floats) -> None:
        self.samples += 1
        self._bias += bias
        self._linear += linear
        wide = np.hstack([self._sketch, factors * self._emphasis])
        _, axes = np.linalg.eigh((wide.T @ wide).astype(np.float64))
        # Spare width lets a direction that is weak in every sample add up to a strong one.
        self._sketch = wide @ axes[:, : -2 * self._rank - 1 : -1].astype(np.float32)

    def weights(self, task: Task, gain: float, feature_scales: Doubles) -> Weights:
        """The FM whose scores are ``gain`` times the mean, for features times these scales."""
        gain /= self.samples
        kept = self._sketch[:, : self._rank]
        factors = aligned_zeros((len(kept), 1, self._rank))
        scales = self._emphasis * feature_scales[:, None]
        factors[:, 0, : kept.shape[1]] = kept * gain**0.5 / scales
        linear = (gain * self._linear / feature_scales).astype(np.float32)[:, None]
        return Weights("fm", task, np.array([gain * self._bias]), linear, factors, self._rank)
