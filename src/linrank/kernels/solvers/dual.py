"""Dual coordinate ascent for an L2 penalty (Shalev-Shwartz and Zhang, 2013).

Each row keeps a guess a at its own prediction, and the weights follow from the guesses:

    w = Σ pull·(y − a)·x,    pull = the row's weight / l2

At the optimum every guess is right. A visit moves one guess towards the prediction p, allowing
for how far that moves p itself.
"""

import math

import numpy as np

from linrank.kernels.jit import kernel
from linrank.kernels.rows import (
    Doubles,
    Floats,
    Positions,
    Rows,
    entries,
    feature_at,
    prefetch_row,
    value_at,
)
from linrank.kernels.simd import prefetch, stay_scalar

GUESS, PULL = 0, 1


@kernel
def visit_rows(
    rows: Rows,
    order: Positions,
    logistic: bool,
    duals: Floats,
    weights: Floats,
    intercept: Doubles,
    intercept_square: float,
) -> float:
    """Visit rows in this order. Returns about their share of the duality gap, divided by l2.

    ``duals`` is [row, 2]. The intercept is the weight of a constant feature, times that constant.
    """
    bias, gap, last = intercept[0], 0.0, len(order) - 1
    for position in range(len(order)):
        prefetch_row(rows, order, position)
        prefetch(duals, 2 * order[min(position + 8, last)])
        for entry in entries(rows, order[min(position + 2, last)]):
            prefetch(weights, feature_at(rows, entry))
        row, score, square = order[position], np.float32(0), np.float32(0)
        for entry in entries(rows, row):
            value = np.float32(value_at(rows, entry))
            score += value * weights[feature_at(rows, entry)]
            square += value * value
            stay_scalar()
        guess, pull = duals[row, GUESS], duals[row, PULL]
        prediction, steepness = np.float32(score + bias), np.float32(1)
        if logistic:
            prediction = np.float32(1) / (np.float32(1) + math.exp(-prediction))
            # The sigmoid is steepest nearest ½, and assuming so never overshoots.
            middle = min(max(np.float32(0.5), min(guess, prediction)), max(guess, prediction))
            steepness = middle * (np.float32(1) - middle)
        error = prediction - guess
        change = error / (np.float32(1) + steepness * pull * np.float32(square + intercept_square))
        duals[row, GUESS] = guess + change
        push = pull * change
        for entry in entries(rows, row):
            weights[feature_at(rows, entry)] -= push * np.float32(value_at(rows, entry))
        bias -= push * intercept_square
        gap += pull * error * error / (steepness + np.float32(1e-12))
    intercept[0] = bias
    return gap / 2
