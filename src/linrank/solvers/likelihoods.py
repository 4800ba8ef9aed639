"""How labels arise from scores, in the form that a Gibbs sweep takes: a normal for each row.

The chain's scores are in standard units. Their mean, times ``gain``, is the folded model's score;
given that score for each training row, ``shift`` says what to add to the bias.
"""

import math

import numpy as np

from linrank.kernels.rows import Doubles, Floats
from linrank.solvers.intercept import shift_to_rate, sigmoid
from linrank.solvers.problem import Examples

# Real noise is heavier in the tails than a normal, and differs between users. A chain that trusts
# the rows fully fits the outliers.
_TRUST = 0.87
_LARGEST_COUNT = 1e9
_LONGEST_ODDS = 30
_LEAST_NOISE = 1e-6  # A variance. Labels with no noise would otherwise outrun float32.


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
        precision = np.float32(_TRUST * random.gamma((1 + self._mass) / 2, 2 / squares))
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
            shares = np.minimum(_LONGEST_ODDS * masses[::-1] / masses, 1)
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
        """The slope from the mean score to the logit of the mean chance, which is less extreme."""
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
