"""The priors of the Bayesian FM, which are learnt with it: one for each field and lane.

    θᵢ = μ + β·tᵢ + dᵢ        dᵢ = ρ·dᵢ₋₁ + noise of precision λ

In a field of many values, tᵢ is the log of the value's count, so that a rare item is pulled
towards other rare items and not towards the average hit. In a field of few values, ρ ties each
to the one before it: it comes out near 1 for the bins of a smooth effect, and near 0 for labels.

λ given θ, and θ given λ, would each move by a fraction of a percent a sweep, and take hundreds of
sweeps to find how much a field matters. So θ is also ξ times weights with such a prior, for a
standard normal ξ, which the sweep draws given the rows (Liu and Wu, 1999; Gelman, 2006).

Where fields are many and features have few rows, what a field alone says of its prior is mostly
noise. The fields are then *pooled*: together they decide how far β and ρ may stray from 0, and
their weights' variances are drawn towards one another.
"""

import numpy as np

from linrank import defaults
from linrank.kernels.rows import Codes, Doubles, Floats, Positions
from linrank.kernels.simd import LANES
from linrank.kernels.solvers.sweeps import LINEAR, MOMENTS, Prior, add_moments

_STEPS_PER_DOUBLING = 2  # Counts are rounded to steps, and a step's features share one prior.
_STEPS_PER_UNIT = 4
_MOST_STEPS = 128
_LINK_RANGE = -0.5, 1.0
_LEAST_SCALE = 1e-3
_CATCHING_UP = 3  # Draws, each of which learns from the one before.
_TIGHTENINGS = 10.0 ** np.arange(5)


class FieldPriors:
    """μ, β, ρ and λ, each as [slice, field, lane].

    ``variances`` is [slice, 1, lane]: a guess at θ's. The chain starts from it, and it sets the
    scale of the priors on μ, β and λ.
    """

    def __init__(self, fields: Codes, counts: Positions, n_rows: int, variances: Floats) -> None:
        self._fields, self._variances = fields, variances.astype(np.float64)
        sizes = np.bincount(fields)
        self._pooled = len(
            sizes
        ) > defaults.PRIOR_FEW_FIELDS and n_rows < defaults.PRIOR_AMPLE_ROWS * np.count_nonzero(
            counts
        )
        steps = (
            np.round(_STEPS_PER_DOUBLING * np.log2(counts + 1))
            * (sizes > defaults.PRIOR_MANY_VALUES)[fields]
        )
        keys, groups = np.unique(fields * np.float64(_MOST_STEPS) + steps, return_inverse=True)
        self._groups = groups.astype(np.int32)
        self._group_fields = (keys // _MOST_STEPS).astype(np.intp)
        typical = self._by_field(steps)[:, 0] / np.maximum(sizes, 1)
        trends = (keys % _MOST_STEPS - typical[self._group_fields]) / _STEPS_PER_UNIT
        self._group_trends, self._trends = trends[:, None], trends.astype(np.float32)[groups]

        self._sizes = sizes[:, None]
        self._trend_squares = self._by_field(self._trends**2)
        self._followers = self._by_field(np.diff(groups, prepend=-1) == 0)
        self._linked = (self._sizes > defaults.PRIOR_FEW_VALUES) & (
            self._sizes <= defaults.PRIOR_MANY_VALUES
        )
        self._precisions = np.repeat(1 / self._variances, len(sizes), axis=1)
        self._scales = np.ones_like(self._precisions)  # |ξ|
        self._means, self._slopes, self._links = np.zeros((3, *self._precisions.shape))

    def current(self) -> list[Prior]:
        """The prior of each slice, as a sweep takes it."""
        own = self._group_fields
        means = self._means[:, own] + self._slopes[:, own] * self._group_trends
        parts = means, self._precisions[:, own], self._links[:, own]
        return [Prior(self._groups, *each) for each in np.stack(parts, 1).astype(np.float32, "C")]

    def scale_precisions(self) -> Floats:
        """The prior of what a sweep multiplies ξ by. A lane with −∞ is left as it is."""
        precisions = (self._scales**2).astype(np.float32, "C")
        if self._pooled:  # A scale of its own would let a field slip out of the pool.
            precisions[0, :, LINEAR] = -np.inf
        return precisions

    def rescale(self, scales: Floats) -> None:
        """Follow a sweep that multiplied each field's θ by these."""
        sizes = np.maximum(np.abs(scales), _LEAST_SCALE / self._scales)
        self._scales *= sizes
        self._precisions /= sizes**2
        self._means *= scales
        self._slopes *= scales

    def catch_up(self, thetas: Floats, random: np.random.Generator) -> None:
        """Take up θ from another chain."""
        squares = np.stack([self._by_field(lane**2) for part in thetas for lane in part.T])
        squares = squares.reshape(len(thetas), LANES, -1).swapaxes(1, 2) / self._sizes.clip(1)
        self._scales = np.sqrt(squares / self._variances).clip(_LEAST_SCALE, 1)
        self._precisions /= self._scales**2
        for _ in range(_CATCHING_UP):
            self.draw(thetas, random)

    def draw(self, thetas: Floats, random: np.random.Generator) -> None:
        """Draw ρ, λ, μ and β in turn, each given the others and θ."""

        def normal(pull: Doubles, precision: Doubles) -> Doubles:
            return (pull + np.sqrt(precision) * random.normal(size=pull.shape)) / precision

        def near_zero(pull: Doubles, mass: Doubles, loosest: Doubles | float) -> Doubles:
            tightening = _tightening(pull, mass, loosest, random) if self._pooled else 1
            return normal(pull, mass + loosest * tightening)

        variances = self._variances * self._scales**2
        sums = np.zeros((len(thetas), len(self._sizes), MOMENTS, LANES), np.float32)
        for part, prior, out in zip(thetas, self.current(), sums, strict=True):
            add_moments(part, prior, self._fields, self._trends, out)
        d, d_squares, d_trend, follower, before, before_squares, products = np.moveaxis(sums, 2, 0)

        pull, mass = self._precisions * self._linked * np.stack([products, before_squares])
        link = (
            near_zero(pull, mass, defaults.PRIOR_LINK_PRECISION).clip(*_LINK_RANGE) * self._linked
        )
        squares = np.maximum(d_squares - 2 * link * products + link**2 * before_squares, 0)
        pooled_weights = np.zeros_like(squares)
        pooled_weights[0, :, LINEAR] = self._pooled * defaults.POOLING * (len(self._sizes) - 1)
        typical = np.exp(-np.log(self._precisions).mean(axis=1, keepdims=True))
        spread = defaults.PRIOR_LEAST_VARIANCE * variances + squares + pooled_weights * typical
        precision = random.gamma((1 + self._sizes + pooled_weights) / 2, 2 / spread)
        self._links, self._precisions = link, precision

        # A change in μ moves a follower's noise by only 1 − ρ times as much.
        pull = d - link * follower - link * (1 - link) * before
        mass = self._sizes - self._followers * (1 - (1 - link) ** 2)
        stiffness = precision * mass + defaults.PRIOR_MEAN_PRECISION / variances
        self._means = normal(precision * (pull + mass * self._means), stiffness)
        mass = precision * self._trend_squares
        pull = precision * d_trend + mass * self._slopes
        self._slopes = near_zero(pull, mass, 1 / variances)

    def _by_field(self, values: np.ndarray) -> Doubles:
        return np.bincount(self._fields, values)[:, None].astype(np.float64)


def _tightening(
    pull: Doubles, mass: Doubles, loosest: Doubles | float, random: np.random.Generator
) -> Doubles:
    """Draw what to multiply a prior's precision by, given every field's pull and curvature."""
    precisions = loosest * _TIGHTENINGS[:, None, None, None]
    evidence = pull**2 / (mass + precisions) - np.log1p(mass / precisions)
    logs = evidence.sum(axis=2, keepdims=True) / 2
    return np.asarray(_TIGHTENINGS[(logs + random.gumbel(size=logs.shape)).argmax(axis=0)])
