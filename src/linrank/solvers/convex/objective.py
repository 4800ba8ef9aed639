"""The objective F, its gradient and Hessian at a point, and how far to go along a step."""

import math
from dataclasses import dataclass
from functools import cached_property
from itertools import combinations
from typing import NamedTuple

import numpy as np

from linrank.config import Task
from linrank.kernels.rows import Doubles
from linrank.solvers.convex.designs import DenseDesign, Design

_LARGEST_HESSIAN = 4096  # Rows: 134 MB.
_LONG_VECTOR = 10_000
_LARGEST_EXPONENT = 700.0  # exp overflows soon after.
_CALL_COST = 20_000  # Python's share of an operation, in the designs' units.
ROUNDING = 1e-15  # Of F, relative.
_SHORTEST, _LONGER = 1e-15, (1.6, 2.56)
_FADING = 1.12  # So much more gain than was promised means that curvature fades along the step.


def dot(left: Doubles, right: Doubles) -> float:
    """The inner product. On long vectors, BLAS would spend longer waking threads than adding."""
    if left.size < _LONG_VECTOR:
        return float(np.vdot(left, right))
    return float(np.einsum("i,i", left.ravel(), right.ravel()))


@dataclass(frozen=True, eq=False)
class Objective:
    design: Design
    task: Task
    outputs: int
    labels: Doubles
    row_weights: Doubles
    l1: float
    l2: float

    @cached_property
    def penalised(self) -> Doubles:
        """1 for each feature, and 0 for the intercept."""
        return (np.arange(self.design.width) < self.design.n_features).astype(np.float64)

    @cached_property
    def targets(self) -> Doubles:
        """What perfect predictions would be, as [output, row]."""
        if self.task != "multiclass":
            return self.labels[None]
        return np.equal.outer(np.arange(self.outputs), self.labels).astype(np.float64)

    @cached_property
    def wrong_ways(self) -> Doubles:
        """For two classes: 1 where a higher score is worse, and −1 where it is better."""
        return 1 - 2 * self.targets

    @cached_property
    def read_once(self) -> DenseDesign | None:
        """The design, if one read of it gives both the scores and the gradient."""
        if isinstance(self.design, DenseDesign) and self.design.reads_once and self.outputs == 1:
            return self.design
        return None

    @cached_property
    def hessian_price(self) -> float:
        """How many products with the Hessian cost as much as writing it out and factorising it."""
        design, size = self.design, self.outputs * self.design.width
        if size > _LARGEST_HESSIAN:
            return math.inf
        grams = max(1, math.comb(self.outputs, 2)) * (design.gram_cost + _CALL_COST)
        factorising = size**2 * (10 + 0.012 * size)
        return (grams + factorising) / (design.product_cost(self.outputs) + 2 * _CALL_COST)

    def penalty(self, theta: Doubles) -> float:
        weights = theta[:, : self.design.n_features]
        lasso = self.l1 * float(np.abs(weights).sum()) if self.l1 else 0.0
        return lasso + (0.5 * self.l2 * dot(weights, weights) if self.l2 else 0.0)

    def at(self, theta: Doubles, scores: Doubles | None = None) -> "Point":
        point_type = _POINTS[self.task]
        if scores is not None:
            return point_type(self, theta, scores)
        if self.read_once is None:
            return point_type(self, theta, self.design.times(theta))
        return point_type(self, theta, *self.scores_and_gradient(theta))

    def scores_and_gradient(self, theta: Doubles) -> tuple[Doubles, Doubles]:
        """Xθ and the loss's gradient, from ``read_once``."""
        assert self.read_once is not None
        losses = self.labels, self.row_weights, self.task == "binary"
        return self.read_once.scores_and_gradient(theta, *losses)

    def best_constant(self) -> "Point":
        """The optimum among models with no weights but the intercept."""
        theta = np.zeros((self.outputs, self.design.width))
        scores = np.zeros(self.targets.shape)
        if self.design.intercept:
            means = np.einsum("or,r->o", self.targets, self.row_weights) / self.row_weights.sum()
            if self.task != "regression":
                means = means.clip(1e-12, 1 - 1e-12)
                means = np.log(means / (1 - means) if self.task == "binary" else means)
            theta[:, -1], scores[:] = means, means[:, None]
        return self.at(theta, scores)


class Point:
    """F at θ, for the squared loss. The other losses are subclasses."""

    def __init__(
        self,
        objective: Objective,
        theta: Doubles,
        scores: Doubles,
        loss_gradient: Doubles | None = None,
    ) -> None:
        self.objective, self.theta, self.scores = objective, theta, scores
        self._loss_gradient = loss_gradient
        self.value = dot(self._losses(), objective.row_weights) + objective.penalty(theta)

    @cached_property
    def residuals(self) -> Doubles:
        """∂F/∂z."""
        return (self.scores - self.objective.targets) * self.objective.row_weights

    @cached_property
    def own_curvatures(self) -> Doubles:
        """∂²F/∂z², the diagonal of each row's Hessian."""
        return self.objective.row_weights[None]

    @cached_property
    def gradient(self) -> Doubles:
        """Of all but the L1 penalty."""
        sums = self._loss_gradient
        if sums is None and self.objective.read_once:
            sums = self.objective.scores_and_gradient(self.theta)[1]
        if sums is None:
            sums = self.objective.design.transposed_times(self.residuals)
        return self._with_ridge(sums, self.theta)

    def bend(self, moves: Doubles) -> Doubles:
        """How the residuals change as the scores move."""
        return self.own_curvatures * moves

    def hessian_times(self, step: Doubles) -> tuple[Doubles, Doubles]:
        """The moves X·step that a step makes in the scores, and its product with the Hessian."""
        design = self.objective.design
        if (dense := self.objective.read_once) is not None:  # It is a squared loss's gradient.
            zeros = np.zeros(design.n_rows)
            moves, sums = dense.scores_and_gradient(step, zeros, self.own_curvatures[0], False)
        else:
            moves = design.times(step)
            sums = design.transposed_times(self.bend(moves))
        return moves, self._with_ridge(sums, step)

    def loss_hessian(self) -> Doubles:
        """Without the penalties, and written out, for θ flattened."""
        return self.objective.design.gram(self.own_curvatures[0])

    def _losses(self) -> Doubles:
        """Of each row. A subclass keeps what its derivatives will need."""
        return 0.5 * np.square(self.scores - self.objective.targets)

    def _with_ridge(self, sums: Doubles, theta: Doubles) -> Doubles:
        if l2 := self.objective.l2:
            count = self.objective.design.n_features
            sums[:, :count] += l2 * theta[:, :count]
        return sums


class _LogisticPoint(Point):
    """It works in place where it can: fresh memory costs more than the arithmetic."""

    @cached_property
    def residuals(self) -> Doubles:
        return self._derivatives[0]

    @cached_property
    def own_curvatures(self) -> Doubles:
        return self._derivatives[1]

    @cached_property
    def _derivatives(self) -> tuple[Doubles, Doubles]:
        masses = 1 + self._odds
        misses = np.divide(self._odds, masses, out=self._odds)  # The wrong class's chance.
        misses *= self.objective.row_weights
        curvatures = np.divide(misses, masses, out=masses)
        return np.multiply(misses, self.objective.wrong_ways, out=misses), curvatures

    def _losses(self) -> Doubles:
        errors, beyond = self.objective.wrong_ways * self.scores, None
        if errors.max() > _LARGEST_EXPONENT:
            beyond = np.maximum(errors - _LARGEST_EXPONENT, 0)
            errors = np.minimum(errors, _LARGEST_EXPONENT)
        self._odds = np.exp(errors, out=errors)  # Of the wrong class.
        return np.log1p(self._odds) if beyond is None else np.log1p(self._odds) + beyond


class SoftmaxPoint(Point):
    """With probabilities p, a row's loss has the Hessian diag(p) − ppᵀ in its scores."""

    predictions: Doubles  # p

    @cached_property
    def residuals(self) -> Doubles:
        return (self.predictions - self.objective.targets) * self.objective.row_weights

    @cached_property
    def own_curvatures(self) -> Doubles:
        return self._weighted * (1 - self.predictions)

    def bend(self, moves: Doubles) -> Doubles:
        return self._weighted * (moves - np.einsum("or,or->r", moves, self.predictions))

    def loss_hessian(self) -> Doubles:
        design, (outputs, width) = self.objective.design, self.theta.shape
        blocks = np.zeros((outputs, width, outputs, width))
        for one, other in combinations(range(outputs), 2):
            gram = design.gram(self._weighted[one] * self.predictions[other])
            blocks[one, :, other] = blocks[other, :, one] = -gram
            blocks[one, :, one] += gram
            blocks[other, :, other] += gram
        return blocks.reshape(self.theta.size, -1)

    @cached_property
    def _weighted(self) -> Doubles:
        return self.predictions * self.objective.row_weights

    def _losses(self) -> Doubles:
        lowered = self.scores - self.scores.max(axis=0)
        odds = np.exp(lowered)
        masses = odds.sum(axis=0)
        self.predictions = odds / masses
        return np.log(masses) - np.einsum("or,or->r", lowered, self.objective.targets)


_POINTS = {"regression": Point, "binary": _LogisticPoint, "multiclass": SoftmaxPoint}


class Goal(NamedTuple):
    """How closely to work out a step."""

    slack: float  # The share of the gain on offer that the step may leave.
    enough: float  # A gain so small that the step will be the last.

    @property
    def is_fine(self) -> bool:
        """Whether steps have become too short to change the Hessian much."""
        return self.slack <= 0.02


class Step(NamedTuple):
    change: Doubles  # In θ.
    moves: Doubles | None = None  # X·change, if it is known.
    promise: float = np.inf  # The gain by a quadratic model. Without one, it is never lengthened.


def search(point: Point, step: Step) -> tuple[Point, float]:
    """A better point along the step, and the gain that was on offer; 0 if rounding hides it."""
    objective, (change, moves, promise) = point.objective, step
    fall, end = -dot(point.gradient, change), point.theta + change
    if objective.l1:
        rises = np.abs(end) - np.abs(point.theta)
        fall -= objective.l1 * float(rises[:, : objective.design.n_features].sum())
    if fall <= 0:
        return point, 0.0
    best = whole = objective.at(end, None if moves is None else point.scores + moves)

    def at(length: float) -> Point:
        theta = point.theta + length * change
        if objective.l1 and length > 1:  # Weights stop when they reach zero.
            theta[(theta * end <= 0) & (objective.penalised > 0)] = 0
            return objective.at(theta)
        return objective.at(theta, point.scores + length * (whole.scores - point.scores))

    length, noise = 1.0, 10 * ROUNDING * point.value
    while not best.value <= point.value - 1e-3 * length * fall + noise:
        length /= 2
        if length < _SHORTEST:
            return point, 0.0
        best = at(length)
    if length == 1 and point.value - best.value > _FADING * promise + noise:
        for further in map(at, _LONGER):
            if not further.value < best.value:
                break
            best = further
    return best, max(fall / 2, point.value - best.value - noise)
