"""L-BFGS with L1 and L2 penalties, from a first guess at the Hessian that the caller supplies.

On a cluster, each evaluation is a round, so the guess is a good one. On dense columns of like
scale, a plain scaling will do: a step then costs one gradient, where Newton's costs several.

With L1 this is an orthant-wise method (Andrew and Gao, 2007): only weights that are not zero, or
that their gradient would move, take part in a step, and none may cross zero in it.
"""

import itertools
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import numpy as np

from linrank.kernels.rows import Doubles
from linrank.solvers.convex.designs import DenseDesign
from linrank.solvers.convex.newton import Preconditioner, scaling
from linrank.solvers.convex.objective import Objective, Point, dot

_MEMORY = 10
_MOST_TRIALS = 20
_MOST_SOLVES = 4
_FIRST_DAMPING = 1e-2  # With L1: a share of the first diagonal, added to the Hessian.


LEAST_DAMPING = 1e-10  # A share of the diagonal, which keeps rounding from making H singular.

_LEAST_PRICE = 4  # Of the Hessian, in products.
_MOST_VARIANCE = 25  # Of a column, over that of the median one.
_PATIENCE, _SHRINKAGE = 3, 0.4  # In so many steps, the gain must shrink to this share.
# Of the first step, for two classes. The loss flattens along it, so tall data takes a longer one.
# Wide data fits every row, and what it overshoots only the penalty can take back.
_TALL_LENGTH, _WIDE_LENGTH = 1.5, 0.7
Pair = tuple[Doubles, Doubles]  # A step, and the change that it made in the gradient.


class HessianGuess(NamedTuple):
    # Given a ridge and which weights are free: the product with the inverse.
    inverse: Callable[[Doubles, Any], Preconditioner]
    diagonal: Any = 0.0
    is_exact: bool = False


class Loss(NamedTuple):
    value: float
    gradient: Doubles
    hessian: HessianGuess | None
    point: Any = None  # The caller's own.


class Estimate(NamedTuple):
    theta: Doubles
    loss: Loss  # With the penalties.
    excess: float  # About how far its value is above the least.


LossAt = Callable[
    [Doubles, int], Loss
]  # It is told the step's number. Step 0 must guess a Hessian.


def lbfgs_steps(loss_at: LossAt, theta: Doubles, l1: Doubles, l2: Doubles) -> Iterator[Estimate]:
    """Ever lower points, until none is found. The penalties are given for each column."""

    def penalised_at(theta: Doubles, count: int) -> Loss:
        value, gradient, hessian, point = loss_at(theta, count)
        value += dot(l2 * theta, theta) / 2 + float((l1 * np.abs(theta)).sum())
        return Loss(value, gradient + l2 * theta, hessian, point)

    here = penalised_at(theta, 0)
    assert here.hessian is not None
    hessian, scales, sparse = here.hessian, here.hessian.diagonal, bool(l1.any())
    pairs: list[Pair] = []
    damping, inverse = _FIRST_DAMPING if sparse else LEAST_DAMPING, None
    for count in itertools.count(1):
        if sparse:
            subgradient = _steepest(theta, here.gradient, l1)
            orthant = np.where(theta != 0, np.sign(theta), -np.sign(subgradient)) * (l1 > 0)
            step = _orthant_step(
                theta, subgradient, orthant, l1, pairs, hessian, l2 + damping * scales
            )
        else:
            subgradient, orthant = here.gradient, None
            inverse = inverse or hessian.inverse(l2 + damping * scales, np.ones_like(theta, bool))
            step = -_corrected(subgradient, pairs, inverse)
        yield Estimate(theta, here, -dot(subgradient, step) / 2)

        length = 1.0
        for _ in range(_MOST_TRIALS):
            trial = theta + length * step
            if orthant is not None:
                trial[trial * orthant < 0] = 0
            there, promised = penalised_at(trial, count), dot(subgradient, trial - theta)
            if there.value < here.value + 1e-4 * min(promised, 0):
                break
            bend = there.value - here.value - promised  # Go to the least of the parabola.
            length *= min(0.5, max(0.1, -promised / (2 * bend))) if bend > 0 else 0.1
        else:
            return
        if sparse:
            damping = max(damping / 3, LEAST_DAMPING) if length == 1 else min(damping * 10, 1)
        pairs = [*pairs[1 - _MEMORY :], (trial - theta, there.gradient - here.gradient)]
        theta, here = trial, there
        if there.hessian is not None:
            hessian, inverse = there.hessian, None
            pairs = [] if hessian.is_exact else pairs


def _orthant_step(
    theta: Doubles,
    subgradient: Doubles,
    orthant: Doubles,
    l1: Doubles,
    pairs: list[Pair],
    hessian: HessianGuess,
    ridge: Doubles,
) -> Doubles:
    """Zero weights that a step would push against their gradient are held, and it is made anew."""
    free = (orthant != 0) | (l1 == 0)
    for _ in range(_MOST_SOLVES):
        inverse = hessian.inverse(ridge, free)
        step = -_corrected(subgradient * free, [(s * free, y * free) for s, y in pairs], inverse)
        if not (held := (theta == 0) & (step * orthant < 0)).any():
            break
        free &= ~held
    return step


def _steepest(theta: Doubles, gradient: Doubles, l1: Doubles) -> Doubles:
    """The shortest subgradient."""
    return np.where(theta != 0, gradient + l1 * np.sign(theta), gradient - gradient.clip(-l1, l1))


def _corrected(vector: Doubles, pairs: list[Pair], guess: Preconditioner) -> Doubles:
    """The product with a guess at the inverse Hessian, as the pairs correct it (Nocedal, 1980)."""
    usable = [
        (step, change, bend) for step, change in pairs if (bend := dot(step, change)) > 1e-200
    ]
    amounts = []
    for step, change, bend in reversed(usable):
        amounts.append(dot(step, vector) / bend)
        vector = vector - amounts[-1] * change
    vector = guess(vector)
    for _, change, bend in usable[-1:]:
        vector *= bend / dot(change, guess(change))
    for (step, change, bend), amount in zip(usable, reversed(amounts), strict=True):
        vector += (amount - dot(change, vector) / bend) * step
    return vector


def suits(objective: Objective) -> bool:
    design = objective.design
    if objective.l1 or objective.outputs > 1 or not isinstance(design, DenseDesign):
        return False
    if objective.hessian_price < _LEAST_PRICE:
        return False
    variances = np.sort(design.variances)
    return bool(variances[-1] < _MOST_VARIANCE * variances[len(variances) // 2])


def quick_steps(start: Point) -> Iterator[tuple[Point, float, float]]:
    """While they converge quickly: each new point, the gain on offer before it, and that after."""
    scaled, none = _scaling(start), np.zeros(1)

    def loss_at(theta: Doubles, step: int) -> Loss:
        point = start.objective.at(theta) if step else start
        return Loss(
            point.value, point.gradient, None if step else HessianGuess(lambda *_: scaled), point
        )

    gains: list[float] = []
    for last, new in itertools.pairwise(lbfgs_steps(loss_at, start.theta, none, none)):
        gains.append(max(last.excess, last.loss.value - new.loss.value))
        yield new.loss.point, gains[-1], new.excess
        if len(gains) > _PATIENCE and gains[-1] > _SHRINKAGE * gains[-1 - _PATIENCE]:
            return


def _scaling(point: Point) -> Preconditioner:
    """A guess at the inverse Hessian, and so at the first step's length, from a sample of rows.

    Every column gets the same scale. Scaled apart, collinear columns would gather weights that
    cancel in the scores, and that only the penalty can remove, slowly.
    """
    objective, design = point.objective, point.objective.design
    assert isinstance(design, DenseDesign)
    mass, variance = point.own_curvatures.sum() + 1e-100, design.variances.mean()
    inverse = np.where(objective.penalised, 1 / (mass * variance + objective.l2), 1 / mass)
    is_off_centre = design.intercept and np.square(design.means).mean() > 0.1 * variance
    first_guess = scaling(inverse, np.append(design.means, 0)[None] if is_off_centre else None)
    step = first_guess(-point.gradient)
    moves = design.sample @ step[0, : design.n_features] + step[0, -1] * design.intercept
    curvature = mass * np.square(moves).mean() + objective.l2 * dot(step, step) + 1e-300
    length = -dot(step, point.gradient) / curvature
    if objective.task == "binary":
        length *= _TALL_LENGTH if design.n_rows > design.n_features else _WIDE_LENGTH
    return lambda vector: length * first_guess(vector)
