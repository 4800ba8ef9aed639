"""How far to go along a step."""

from typing import NamedTuple

import numpy as np

from linrank.kernels.rows import Doubles
from linrank.solvers.convex.objective import Point, dot

ROUNDING = 1e-15  # Of F, relative.

_SHORTEST, _LONGER = 1e-15, (1.6, 2.56)
_FADING = 1.12  # So much more gain than was promised means that curvature fades along the step.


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
