"""What the labels say of the scores, in the form that a sweep takes.

Given a precision for each row, the scores' likelihood is normal. Scores are in standard units:
their mean over the samples, times the ``gain`` and plus the ``shift``, is the model's score.
"""

import math
from collections.abc import Iterable

import numpy as np

from linrank import defaults
from linrank.kernels.rows import Codes, Doubles, Floats
from linrank.kernels.solvers.sweeps import draw_polya_gammas
from linrank.solvers.intercept import shift_to_rate, sigmoid
from linrank.solvers.problem import Examples

_LARGEST_COUNT = 1e9
_LEAST_NOISE = 1e-6  # A variance. Labels with no noise would otherwise outrun float32.


class Normal:
    """y = z + noise, whose precision is learnt. A row's weight multiplies that precision.

    Some users' ratings are far noisier than others'. So each value of one field, the one in which
    the errors differ most, has a multiplier of its own, with a gamma prior about 1.
    """

    score_variance, first_bias = 1.0, 0.0

    def __init__(self, examples: Examples, fit_intercept: bool) -> None:
        self.weights = _evidence(examples)
        self._centre = fit_intercept * float(np.average(examples.labels, weights=self.weights))
        centred = examples.labels - self._centre
        self._gain = math.sqrt(np.average(centred**2, weights=self.weights))
        self.labels = (centred / (self._gain or 1)).astype(np.float32)
        self._mass = float(self.weights.sum(dtype=np.float64))
        self._groups, self._masses = np.zeros(examples.n_rows, np.intp), np.array([self._mass])

    def group_rows(self, scores: Floats, groupings: Iterable[Codes]) -> None:
        """Take the grouping whose groups' squared errors are furthest from alike."""
        squares = (self.labels - scores).astype(np.float64) ** 2
        surplus = self.weights * (squares - np.average(squares, weights=self.weights))
        variance, most = surplus @ surplus / self._mass, 0.0
        for groups in groupings:
            masses = np.bincount(groups, self.weights)
            excess = np.bincount(groups, surplus) ** 2 - variance * masses
            if (evidence := np.sum(excess / (masses + defaults.NOISE_PRIOR_ROWS))) > most:
                most, self._groups, self._masses = evidence, groups.astype(np.intp), masses

    def draw(self, scores: Floats, random: np.random.Generator) -> tuple[Floats, Floats]:
        """Each row's curvature and pull."""
        errors, prior = self.labels - scores, defaults.NOISE_PRIOR_ROWS
        squares = np.bincount(self._groups, self.weights * errors**2) + _LEAST_NOISE * self._masses
        typical = (1 + squares.sum()) / (1 + self._mass)
        precisions = random.gamma((prior + self._masses) / 2, 2 / (prior * typical + squares))
        curvatures = self.weights * precisions.astype(np.float32)[self._groups]
        return curvatures, curvatures * errors

    def predictions(self, scores: Floats) -> Floats:
        return scores

    def gain(self, scores: Floats, predictions: Floats) -> float:
        return self._gain

    def shift(self, scores: Doubles) -> float:
        return self._centre - float(np.average(scores, weights=self.weights))


class Bernoulli:
    """P(y = 1) = sigmoid(z), which is normal in z given a Pólya-Gamma draw (Polson et al., 2013).

    That draw is taken from the inverse Gaussian with its mean and variance, which is many times
    quicker, allows any row weight, and becomes exact as z leaves zero.

    Where one class is rare, the draws overstate the curvature many times, and the chain crawls. So
    the common class is weighted down, as if sampled, which moves only the bias.
    """

    score_variance = math.pi**2 / 3

    def __init__(self, examples: Examples, fit_intercept: bool) -> None:
        self.weights = _evidence(examples)
        if examples.weights is not None and _is_tally(examples):
            self.weights = examples.weights.astype(np.float32)
        self._rate, self._evidence, self.first_bias = examples.mean_label, self.weights, 0.0
        masses = np.bincount(examples.labels.astype(np.intp), self.weights, 2)
        if fit_intercept and masses.all():
            shares = np.minimum(defaults.LONGEST_ODDS * masses[::-1] / masses, 1)
            self.weights = self.weights * shares.astype(np.float32)[examples.labels.astype(int)]
            self.first_bias = math.log(masses[1] * shares[1] / (masses[0] * shares[0]))
        self.labels = examples.labels.astype(np.float32)
        self._pulls_at_zero = self.weights * (self.labels - 0.5)

    def group_rows(self, scores: Floats, groupings: Iterable[Codes]) -> None:
        """A chance decides its own noise."""

    def draw(self, scores: Floats, random: np.random.Generator) -> tuple[Floats, Floats]:
        """Each row's curvature and pull."""
        sizes = np.maximum(np.abs(scores), 0.1)  # Nearer zero, the variance cancels to noise.
        noise = random.standard_normal(len(sizes), np.float32)
        curvatures = random.random(len(sizes), np.float32)
        draw_polya_gammas(sizes, np.tanh(sizes / 2), self.weights, noise, curvatures)
        return curvatures, self._pulls_at_zero - curvatures * scores

    def predictions(self, scores: Floats) -> Floats:
        return sigmoid(scores)

    def gain(self, scores: Floats, predictions: Floats) -> float:
        """How the logit of the mean chance, which is less extreme, follows the mean score."""
        chances = predictions.astype(np.float64).clip(1e-6, 1 - 1e-6)
        emphasis = self.weights * chances * (1 - chances)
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
