"""L-BFGS for a loss that is dear to evaluate, with L1 and L2 penalties. Spark plays no part here.

Each evaluation is a round on the cluster, so the driver spends freely to need few. The first
guess of the Hessian is that of ``curvature``.

With L1 this is an orthant-wise method (Andrew and Gao, 2007): only weights that are not zero, or
that their gradient would move, take part in a step, and none may cross zero in it.

θ is [output, column], with the intercept last if there is one.
"""

import itertools
from collections.abc import Callable, Iterator
from typing import NamedTuple

import numpy as np

from linrank.kernels.rows import Doubles
from linrank.solvers.convex import quasi
from linrank.solvers.convex.objective import dot
from linrank.spark.curvature import LEAST_DAMPING, Curvature, Inverse

_MEMORY = 10
_MOST_TRIALS = 20
_MOST_SOLVES = 4
_FIRST_DAMPING = 1e-2  # With L1: a share of the first diagonal, added to the Hessian.
_CURVED_STEPS = 1, 8, 32, 128  # Those that find the curvature anew, which doubles their cost.
_SMALL_BLOCKS = 100_000  # Numbers. Blocks this cheap are sent again in every round.


class Loss(NamedTuple):
    value: float
    gradient: Doubles
    curvature: Curvature | None


class Iterate(NamedTuple):
    theta: Doubles
    value: float  # With the penalties.
    excess: float  # About how far the value is above its least.


Pair = tuple[Doubles, Doubles]  # A step, and the change that it made in the gradient.
LossAt = Callable[[Doubles, bool], Loss]  # The flag asks for curvature.


def iterates(loss_at: LossAt, theta: Doubles, l1: Doubles, l2: Doubles) -> Iterator[Iterate]:
    """Ever lower points, until none is found. The penalties are given for each column."""

    def penalised_at(theta: Doubles, curved: bool) -> Loss:
        value, gradient, curvature = loss_at(theta, curved)
        value += dot(l2 * theta, theta) / 2 + float((l1 * np.abs(theta)).sum())
        return Loss(value, gradient + l2 * theta, curvature)

    here = penalised_at(theta, True)
    assert here.curvature is not None
    curvature, scales, sparse = here.curvature, here.curvature.diagonal, bool(l1.any())
    pairs: list[Pair] = []
    damping, inverse = _FIRST_DAMPING if sparse else LEAST_DAMPING, None
    for count in itertools.count(1):
        if sparse:
            slope = _steepest(theta, here.gradient, l1)
            orthant = np.where(theta != 0, np.sign(theta), -np.sign(slope)) * (l1 > 0)
            step = _orthant_step(theta, slope, orthant, l1, pairs, curvature, l2 + damping * scales)
        else:
            slope, orthant = here.gradient, None
            inverse = inverse or curvature.inverse(l2 + damping * scales, np.ones_like(theta, bool))
            step = -_corrected(slope, pairs, inverse)
        yield Iterate(theta, here.value, -dot(slope, step) / 2)

        curved = curvature.blocks.size < _SMALL_BLOCKS or count in _CURVED_STEPS
        length = 1.0
        for _ in range(_MOST_TRIALS):
            trial = theta + length * step
            if orthant is not None:
                trial[trial * orthant < 0] = 0
            there, promised = penalised_at(trial, curved), dot(slope, trial - theta)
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
        if there.curvature is not None:
            curvature, inverse = there.curvature, None
            if theta.shape == (1, curvature.blocks.shape[1]):
                pairs = []  # The guess is the Hessian itself.


def _orthant_step(
    theta: Doubles,
    slope: Doubles,
    orthant: Doubles,
    l1: Doubles,
    pairs: list[Pair],
    curvature: Curvature,
    ridge: Doubles,
) -> Doubles:
    """Zero weights that a step would push against their gradient are held, and it is made anew."""
    free = (orthant != 0) | (l1 == 0)
    for _ in range(_MOST_SOLVES):
        inverse = curvature.inverse(ridge, free)
        step = -_corrected(slope * free, [(s * free, y * free) for s, y in pairs], inverse)
        if not (held := (theta == 0) & (step * orthant < 0)).any():
            break
        free &= ~held
    return step


def _steepest(theta: Doubles, gradient: Doubles, l1: Doubles) -> Doubles:
    """The shortest subgradient."""
    return np.where(theta != 0, gradient + l1 * np.sign(theta), gradient - gradient.clip(-l1, l1))


def _corrected(vector: Doubles, pairs: list[Pair], inverse: Inverse) -> Doubles:
    """The product with the inverse Hessian, as the pairs correct it."""
    usable = [quasi.Pair(s, y, bend) for s, y in pairs if (bend := dot(s, y)) > 1e-200]
    return quasi.inverse_hessian_times(vector, usable, inverse)
