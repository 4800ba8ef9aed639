"""The outer loop: choosing a method, searching along its steps, and knowing when to stop."""

import math
from collections.abc import Iterator
from typing import NamedTuple

from linrank.kernels.rows import Doubles
from linrank.solvers.convex import dual
from linrank.solvers.convex.newton import NewtonSteps
from linrank.solvers.convex.objective import Point, dot
from linrank.solvers.convex.proximal import ProximalSteps

_ROUNDING = 1e-15  # Of F, relative.
_SEPARABLE = (
    1e-3  # F may tend to 0, so progress is judged against at least this share of a guess's.
)
_MOST_HALVINGS = 50


class Iterate(NamedTuple):
    theta: Doubles
    excess: float  # About how far F was above its least as this iteration began, relative to F.
    converged: bool


def iterates(start: Point, precision: float, seed: int, most_passes: int) -> Iterator[Iterate]:
    """Ever better weights, up to the first that are within ``precision`` of the optimum."""
    objective, point = start.objective, start
    precision = max(precision, _ROUNDING)
    floor = _SEPARABLE * start.value + 1e-300
    if most_passes and dual.suits(objective):
        enough = max(precision, dual.FINEST_PRECISION)
        for done, (theta, gap) in enumerate(dual.dual_passes(start, seed), 1):
            # F costs half a pass, so it is only refreshed when that could end the passes.
            if gap <= enough * (point.value + floor) or done == most_passes:
                point = objective.at(theta)
            excess = gap / (point.value + floor)
            converged = excess <= enough == precision
            yield Iterate(theta, excess, converged)
            if converged:
                return
            if excess <= enough or done == most_passes:
                break

    steps = ProximalSteps(objective) if objective.l1 else NewtonSteps()
    excess = 1.0
    while excess > precision:
        slack = min(0.1, max(math.sqrt(excess), 1e-4))
        point, gain = _search(point, *steps(point, slack, precision * (point.value + floor)))
        if isinstance(steps, ProximalSteps):
            unsettled, point = point, steps.settled(point)
            gain += unsettled.value - point.value
        excess = gain / (point.value + floor)
        yield Iterate(point.theta, excess, excess <= precision)


def _search(point: Point, step: Doubles, moves: Doubles) -> tuple[Point, float]:
    """A better point along the step, and the gain that was on offer; 0 if rounding hides it."""
    objective = point.objective

    def at(length: float) -> Point:
        return objective.at(point.theta + length * step, point.scores + length * moves)

    fall = -dot(point.gradient, step)
    if objective.l1:
        rises = abs(point.theta + step) - abs(point.theta)
        fall -= objective.l1 * float((rises * objective.penalised).sum())
    noise = 10 * _ROUNDING * point.value
    length, best = 1.0, at(1.0)
    while not best.value <= point.value - 1e-3 * length * fall + noise:
        length /= 2
        if length < 0.5**_MOST_HALVINGS:
            return point, 0.0
        best = at(length)
    # Where rows are nearly separable, curvature fades along the step and a longer one is better.
    fading = length == 1 and not objective.l1 and point.value - best.value > 0.56 * fall + noise
    if fading and (further := at(1.6)).value < best.value:
        best = further
    return best, max(fall / 2, point.value - best.value - noise, 0.0)
