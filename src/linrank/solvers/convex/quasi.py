"""Quasi-Newton steps (L-BFGS), for dense columns of like scale, as long as they converge quickly.

Each costs one gradient, where a Newton step costs several. If the columns are nearly independent,
these steps reach the optimum; if not, they soon give way to Newton's.
"""

from collections import deque
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from linrank.kernels.rows import Doubles
from linrank.solvers.convex.dense import DenseDesign
from linrank.solvers.convex.newton import Preconditioner, scaling
from linrank.solvers.convex.objective import Objective, Point, dot
from linrank.solvers.convex.search import Step, search

_MEMORY = 5
_LEAST_PRICE = 4  # Of the Hessian, in products.
_MOST_VARIANCE = 25  # Of a column, over that of the median one.
_PATIENCE, _SHRINKAGE = 3, 0.4  # In so many steps, the gain must shrink to this share.
# Of the first step, for two classes. The loss flattens along it, so tall data takes a longer one.
# Wide data fits every row, and what it overshoots only the penalty can take back.
_TALL_LENGTH, _WIDE_LENGTH = 1.5, 0.7


class Pair(NamedTuple):
    step: Doubles
    change: Doubles  # That the step made in the gradient.
    bend: float  # Their inner product, which must be positive.


def suits(objective: Objective) -> bool:
    design = objective.design
    if objective.l1 or objective.outputs > 1 or not isinstance(design, DenseDesign):
        return False
    if objective.hessian_price < _LEAST_PRICE:
        return False
    variances = np.sort(design.variances)
    return bool(variances[-1] < _MOST_VARIANCE * variances[len(variances) // 2])


def quick_steps(point: Point) -> Iterator[tuple[Point, float, float]]:
    """Each new point, the gain that was on offer before it, and about what still is."""
    first_guess, step = _beginning(point)
    pairs: deque[Pair] = deque(maxlen=_MEMORY)
    gains: list[float] = []
    while len(gains) <= _PATIENCE or gains[-1] <= _SHRINKAGE * gains[-1 - _PATIENCE]:
        last, (point, gain) = point, search(point, Step(step))
        step, change = point.theta - last.theta, point.gradient - last.gradient
        if not (bend := dot(step, change)) > 0:
            return
        pairs.append(Pair(step, change, bend))
        gains.append(gain)
        step = inverse_hessian_times(-point.gradient, pairs, first_guess)
        yield point, gain, -dot(step, point.gradient) / 2


def inverse_hessian_times(
    vector: Doubles, pairs: Sequence[Pair], first_guess: Preconditioner
) -> Doubles:
    """The product with a guess at the inverse Hessian, as the pairs correct it (Nocedal, 1980)."""
    amounts = []
    for step, change, bend in reversed(pairs):
        amounts.append(dot(step, vector) / bend)
        vector = vector - amounts[-1] * change
    vector = first_guess(vector)
    if pairs:
        _, change, bend = pairs[-1]
        vector *= bend / dot(change, first_guess(change))
    for (step, change, bend), amount in zip(pairs, reversed(amounts), strict=True):
        vector += (amount - dot(change, vector) / bend) * step
    return vector


def _beginning(point: Point) -> tuple[Preconditioner, Doubles]:
    """The first guess at the inverse Hessian and the first step, both from a sample of rows.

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
    return first_guess, length * step
