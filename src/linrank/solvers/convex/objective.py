"""The objective F, with its gradient and its Hessian at a point."""

import math
from dataclasses import dataclass
from functools import cached_property
from itertools import combinations

import numpy as np

from linrank.kernels.rows import Doubles
from linrank.model.weights import Task
from linrank.solvers.convex.designs import Design

_LARGEST_HESSIAN = 4096  # Rows: 134 MB.
_CALL_COST = 20_000  # Python's share of an operation, in the designs' units.


def dot(left: Doubles, right: Doubles) -> float:
    """The inner product. BLAS would spend longer waking its threads than adding."""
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
        return 0.5 * self.l2 * dot(weights, weights) + lasso

    def at(self, theta: Doubles, scores: Doubles | None = None) -> "Point":
        return Point(self, theta, self.design.times(theta) if scores is None else scores)

    def best_constant(self) -> "Point":
        """The optimum among models with no weights but the intercept."""
        theta = np.zeros((self.outputs, self.design.width))
        scores = np.zeros(self.targets.shape)
        if self.design.intercept:
            means = (self.targets * self.row_weights).sum(axis=1) / self.row_weights.sum()
            if self.task != "regression":
                means = means.clip(1e-12, 1 - 1e-12)
                means = np.log(means / (1 - means) if self.task == "binary" else means)
            theta[:, -1], scores[:] = means, means[:, None]
        return Point(self, theta, scores)


class Point:
    """F at θ. A row's loss has the Hessian diag(h) in its scores, less h·pᵀ for softmax."""

    def __init__(self, objective: Objective, theta: Doubles, scores: Doubles) -> None:
        self.objective, self.theta, self.scores = objective, theta, scores
        targets = objective.targets
        if objective.task == "regression":
            self.predictions, losses = scores, 0.5 * np.square(scores - targets)
        elif objective.task == "binary":
            bounded = np.maximum(scores, -700)
            self.predictions = 1 / (1 + np.exp(-bounded))
            likelier = np.maximum(self.predictions, 1 - self.predictions)
            losses = np.maximum(scores, 0) - targets * scores - np.log(likelier)
        else:
            lowered = scores - scores.max(axis=0)
            odds = np.exp(lowered)
            masses = odds.sum(axis=0)
            self.predictions = odds / masses
            losses = np.log(masses) - np.einsum("or,or->r", lowered, targets)
        self.value = dot(losses, objective.row_weights) + objective.penalty(theta)

    @cached_property
    def slopes(self) -> Doubles:
        """∂F/∂z."""
        return (self.predictions - self.objective.targets) * self.objective.row_weights

    @cached_property
    def gradient(self) -> Doubles:
        """Of all but the L1 penalty."""
        return self._through_design(self.slopes, self.theta)

    @cached_property
    def curvatures(self) -> Doubles:
        """h."""
        if self.objective.task == "regression":
            return self.objective.row_weights[None]
        weighted = self.predictions * self.objective.row_weights
        return weighted * (1 - self.predictions) if self.objective.task == "binary" else weighted

    @cached_property
    def own_curvatures(self) -> Doubles:
        """∂²F/∂z², the diagonal of each row's Hessian."""
        if self.objective.task == "multiclass":
            return self.curvatures * (1 - self.predictions)
        return self.curvatures

    def bend(self, moves: Doubles) -> Doubles:
        """How the slopes change as the scores move."""
        if self.objective.task == "multiclass":
            moves = moves - np.einsum("or,or->r", moves, self.predictions)
        return self.curvatures * moves

    def hessian_times(self, step: Doubles, moves: Doubles) -> Doubles:
        """The product with a step, given the moves X·step that it makes in the scores."""
        return self._through_design(self.bend(moves), step)

    def loss_hessian(self) -> Doubles:
        """Without the penalties, and written out, for θ flattened."""
        design, (outputs, width) = self.objective.design, self.theta.shape
        if outputs == 1:
            return design.gram(self.curvatures[0])
        blocks = np.zeros((outputs, width, outputs, width))
        for one, other in combinations(range(outputs), 2):
            gram = design.gram(self.curvatures[one] * self.predictions[other])
            blocks[one, :, other] = blocks[other, :, one] = -gram
            blocks[one, :, one] += gram
            blocks[other, :, other] += gram
        return blocks.reshape(self.theta.size, -1)

    def _through_design(self, amounts: Doubles, theta: Doubles) -> Doubles:
        design = self.objective.design
        sums = design.transposed_times(amounts)
        sums[:, : design.n_features] += self.objective.l2 * theta[:, : design.n_features]
        return sums
