"""The outer loop: choosing a method, and knowing when to stop."""

import math
from collections.abc import Iterator
from itertools import islice
from typing import NamedTuple

from linrank.kernels.rows import Doubles
from linrank.solvers.convex import dual, quasi
from linrank.solvers.convex.newton import LAST_SLACK, NewtonSteps
from linrank.solvers.convex.objective import Point
from linrank.solvers.convex.proximal import ProximalSteps
from linrank.solvers.convex.search import ROUNDING, Goal

# F may tend to 0, so progress is judged against at least this share of its first value.
_SEPARABLE = 1e-3
_CAREFUL = 1e-6  # Whoever asks for less precision than this wants no costly last step.


class Iterate(NamedTuple):
    theta: Doubles
    excess: float  # About how far F was above its least as this iteration began, relative to F.
    converged: bool


def iterates(point: Point, precision: float, seed: int, most_passes: int) -> Iterator[Iterate]:
    """Ever better weights, up to the first that are within ``precision`` of the optimum."""
    objective = point.objective
    precision = max(precision, ROUNDING)
    floor = _SEPARABLE * point.value + 1e-300
    if most_passes and dual.suits(objective):
        enough = max(precision, dual.FINEST_PRECISION)
        for done, (theta, gap) in enumerate(dual.dual_passes(point, seed), 1):
            # F costs half a pass, so it is only refreshed when that could end the passes.
            if gap <= enough * (point.value + floor) or done == most_passes:
                point = objective.at(theta)
            excess = gap / (point.value + floor)
            converged = excess <= precision and precision == enough
            yield Iterate(theta, excess, converged)
            if converged:
                return
            if excess <= enough or done == most_passes:
                break

    excess = 1.0
    if quasi.suits(objective):
        quick_steps = islice(quasi.quick_steps(point), most_passes)
        for point, gain, offer in quick_steps:
            scale = point.value + floor
            excess = gain / scale
            # As with Newton steps, a flat direction may hide a gain behind a small offer.
            is_sure = precision > _CAREFUL or 2 * offer <= LAST_SLACK * precision * scale
            converged = is_sure and excess <= precision
            yield Iterate(point.theta, excess, converged)
            if converged:
                return

    steps = ProximalSteps(objective) if objective.l1 else NewtonSteps()
    while True:
        slack = min(0.1, max(math.sqrt(excess), 1e-4))
        point, gain = steps(point, Goal(slack, min(precision, _CAREFUL) * (point.value + floor)))
        excess = gain / (point.value + floor)
        yield Iterate(point.theta, excess, excess <= precision)
        if excess <= precision:
            return
