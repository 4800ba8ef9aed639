"""The outer loop: choosing a method, and knowing when to stop."""

import math
from collections.abc import Iterator
from itertools import islice
from typing import NamedTuple

import numpy as np

from linrank.kernels.rows import Doubles
from linrank.solvers.convex import dual, lbfgs
from linrank.solvers.convex.newton import LAST_SLACK, NewtonSteps
from linrank.solvers.convex.objective import ROUNDING, Goal, Point
from linrank.solvers.convex.proximal import ProximalSteps

# F may tend to 0, so progress is judged against at least this share of its first value.
SEPARABLE = 1e-3
_CAREFUL = 1e-6  # Whoever asks for less precision than this wants no costly last step.
_LEAP = 0.3  # In a score.


class Iterate(NamedTuple):
    theta: Doubles
    excess: float  # About how far F was above its least as this iteration began, relative to F.
    converged: bool


def iterates(point: Point, precision: float, seed: int, most_passes: int) -> Iterator[Iterate]:
    """Ever better weights, up to the first that are within ``precision`` of the optimum."""
    objective = point.objective
    precision = max(precision, ROUNDING)
    floor = SEPARABLE * point.value + 1e-300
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
    if lbfgs.suits(objective):
        for better, gain, offer in islice(lbfgs.quick_steps(point), most_passes):
            last, point, scale = point, better, better.value + floor
            excess = gain / scale
            # As with Newton steps, a flat direction may hide a gain behind a small offer.
            is_sure = precision > _CAREFUL or 2 * offer <= LAST_SLACK * precision * scale
            if excess <= precision and _is_held_back(last, point, precision):
                break
            converged = is_sure and excess <= precision
            yield Iterate(point.theta, excess, converged)
            if converged:
                return

    steps = ProximalSteps(objective) if objective.l1 else NewtonSteps()
    is_held_back = False
    while True:
        slack = min(0.1, max(math.sqrt(excess), 1e-4))
        enough = (ROUNDING if is_held_back else min(precision, _CAREFUL)) * (point.value + floor)
        if is_held_back and not objective.l1:
            steps = NewtonSteps()  # Its preconditioner holds the curvature that has faded.
        last, (point, gain) = point, steps(point, Goal(slack, enough))
        excess = gain / (point.value + floor)
        is_held_back = excess <= precision and _is_held_back(last, point, precision)
        converged = excess <= precision and not is_held_back
        yield Iterate(point.theta, excess, converged)
        if converged:
            return


def _is_held_back(last: Point, point: Point, precision: float) -> bool:
    """Whether a step gained little only because of a row with a huge value.

    Such a row gives its column a curvature that fades as the row is fitted. Until it has, each
    step moves the row's score a long way, and the gradient stays steep.
    """
    objective = point.objective
    if objective.task == "regression" or np.abs(point.scores - last.scores).max() < _LEAP:
        return False
    steep = 10 * math.sqrt(precision) * objective.row_weights.sum()
    return bool(np.abs(point.gradient).max() > objective.l1 + steep)
