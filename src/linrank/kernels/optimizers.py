"""Optimisers: from a gradient g to a step.

Each linear weight has a quad of *slots*, so that it shares a cache line with its state:

    WEIGHT         w
    ACCUMULATOR         n, the sum of the weight's squared gradients
    FACTOR_ACCUMULATOR  the same for the feature's latent vector: one sum for all its numbers
    DUAL           FTRL's z

FTRL is the proximal form of McMahan et al., "Ad Click Prediction: a View from the Trenches"
(2013). It keeps linear weights sparse; beside it, latent vectors take AdaGrad steps.
"""

from typing import Any, NamedTuple

import numpy as np

from linrank.kernels.jit import generic, implements, inline
from linrank.kernels.rows import Floats
from linrank.kernels.simd import ONE, clip, only_slot, root, slot_of, zeros

WEIGHT, ACCUMULATOR, FACTOR_ACCUMULATOR, DUAL = range(4)
SLOTS = 4


class Sgd(NamedTuple):
    """w ← w − rate · (g + l2 · w)."""

    rate: np.float32
    l2: np.float32
    factor_l2: np.float32


class AdaGrad(NamedTuple):
    """w ← w − rate · (g + l2 · w) / √(1 + n)."""

    rate: np.float32
    l2: np.float32
    factor_l2: np.float32


class Ftrl(NamedTuple):
    """w = −sign(z) · max(|z| − l1, 0) / (√(1 + n) / rate + l2)."""

    rate: np.float32
    l2: np.float32
    factor_l2: np.float32
    l1: np.float32


Optimizer = Sgd | AdaGrad | Ftrl


@generic
def step(optimizer: Any, slots: Any, gradient: Any, mean_square: Any) -> Any:
    """Step four weights at once. Each argument is a vector with a quad per weight.

    ``mean_square`` is the mean square of the gradient of the feature's latent vector. Returns
    the new slots, and the latent vectors' step sizes.
    """


@implements(step, Sgd)
def _sgd(optimizer: Sgd, slots: Any, gradient: Any, mean_square: Any) -> Any:
    move = optimizer.rate * (gradient + optimizer.l2 * slots)
    return slots - only_slot(move, WEIGHT), optimizer.rate + zeros()


@implements(step, AdaGrad)
def _adagrad(optimizer: AdaGrad, slots: Any, gradient: Any, mean_square: Any) -> Any:
    gradient += optimizer.l2 * slot_of(slots, WEIGHT)
    slots, rates = _accumulate(optimizer, slots, gradient, mean_square)
    move = slot_of(rates, ACCUMULATOR) * only_slot(gradient, WEIGHT)
    return slots - move, slot_of(rates, FACTOR_ACCUMULATOR)


@implements(step, Ftrl)
def _ftrl(optimizer: Ftrl, slots: Any, gradient: Any, mean_square: Any) -> Any:
    before = (ONE / optimizer.rate) * root(ONE + slot_of(slots, ACCUMULATOR))
    slots, rates = _accumulate(optimizer, slots, gradient, mean_square)
    after = ONE / slot_of(rates, ACCUMULATOR)
    dual = slot_of(slots, DUAL) + gradient - (after - before) * slot_of(slots, WEIGHT)
    weight = (clip(dual, optimizer.l1) - dual) / (optimizer.l2 + after)
    accumulators = only_slot(slots, ACCUMULATOR) + only_slot(slots, FACTOR_ACCUMULATOR)
    slots = only_slot(weight, WEIGHT) + accumulators + only_slot(dual, DUAL)
    return slots, slot_of(rates, FACTOR_ACCUMULATOR)


@inline
def _accumulate(optimizer: Any, slots: Any, gradient: Any, mean_square: Any) -> Any:
    """Add to both accumulators. Returns the slots, and each one's step size in its lane.

    A step is as slow as its longest chain of operations, so lanes are masked before a product,
    which can then fuse with its sum.
    """
    own = only_slot(gradient, ACCUMULATOR)
    slots = own * own + (slots + only_slot(mean_square, FACTOR_ACCUMULATOR))
    return slots, optimizer.rate / root(ONE + slots)


def start_duals(optimizer: Ftrl, slots: Floats) -> None:
    """Where another solver made a weight, set the z at which FTRL holds it."""
    stiffness = np.sqrt(1 + slots[:, ACCUMULATOR]) / optimizer.rate + optimizer.l2
    duals = -slots[:, WEIGHT] * stiffness - np.sign(slots[:, WEIGHT]) * optimizer.l1
    slots[:, DUAL] = np.where(slots[:, DUAL] == 0, duals, slots[:, DUAL])
