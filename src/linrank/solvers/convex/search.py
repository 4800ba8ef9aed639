"""How far to go along a step."""

from typing import NamedTuple

import numpy as np

from linrank.kernels.rows import Doubles
from linrank.solvers.convex.objective import Point, dot

ROUNDING = 1e-15  # Of F, relative.

_SHORTEST, _LONGEST = 1e-15, 2


class Goal(NamedTuple):
    """How closely to work out a step."""

    slack: float  # The share of the gain on offer that the step may leave.
    enough: float  # A gain so small that the step will be the last.


def search(point: Point, step: Doubles, moves: Doubles | None = None) -> tuple[Point, float]:
    """A better point along the step, and the gain that was on offer; 0 if rounding hides it.

    ``moves`` is X·step, if it is known.
    """
    objective = point.objective
    fall = -dot(point.gradient, step)
    if objective.l1:
        rises = np.abs(point.theta + step) - np.abs(point.theta)
        fall -= objective.l1 * float(rises[:, : objective.design.n_features].sum())
    if fall <= 0:
        return point, 0.0
    moves = objective.design.times(step) if moves is None else moves

    def at(length: float) -> Point:
        return objective.at(point.theta + length * step, point.scores + length * moves)

    noise = 10 * ROUNDING * point.value
    length, best = 1.0, at(1.0)
    while not best.value <= point.value - 1e-3 * length * fall + noise:
        length /= 2
        if length < _SHORTEST:
            return point, 0.0
        best = at(length)
    # A parabola would gain half the fall. More means that curvature fades along the step.
    fading = length == 1 and not objective.l1 and point.value - best.value > 0.56 * fall + noise
    while fading and length < _LONGEST and (further := at(1.6 * length)).value < best.value:
        length, best = 1.6 * length, further
    return best, max(fall / 2, point.value - best.value - noise)
