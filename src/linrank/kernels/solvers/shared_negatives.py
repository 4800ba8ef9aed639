"""Training an FM to tell the items that were had from drawn ones, with the draws shared.

A row has two *sides*, a request and an item. Each has a constant c, for its own weights and
pairs, and a vector s = Σ xᵢvᵢ. Then

    z = bias + c_request + c_item + ⟨s_request, s_item⟩

So once a batch of requests and a few drawn items are summed, the scores of all the negatives that
they make are one small matrix product, and their gradients two more. The loss is logistic.
"""

import math
from typing import Any, NamedTuple

import numpy as np

from linrank.kernels.fm import Fm
from linrank.kernels.jit import inline, kernel
from linrank.kernels.linear import Visit, forward, pool, step_four
from linrank.kernels.rows import Floats, Rows, entries, feature_at, value_at
from linrank.kernels.simd import (
    LANES,
    ONE,
    aligned_zeros,
    clip,
    first_of_quad,
    load,
    store,
    total,
    zeros,
)

BATCH, DRAWS = 32, LANES  # Requests, and the drawn items that they share.
_LOOKAHEAD = 32
_SQUARINGS = 10
_SURE = np.float32(30)  # A score beyond which a chance is 0 or 1.


class Pairs(NamedTuple):
    """Request r had the item in row r of ``had``. ``drawn`` has ``DRAWS`` rows a batch."""

    requests: Rows
    had: Rows
    drawn: Rows
    weights: Floats  # [request]
    negatives: np.float32  # What a request's negatives weigh together, against its positive.


class Side(NamedTuple):
    """A batch of one side, and the loss's gradient for it. Vectors are padded to whole lanes."""

    constants: Floats  # [step]: c
    sums: Floats  # [step, width]: s
    residuals: Floats  # [step]: ∂loss/∂c
    pulls: Floats  # [step, width]: ∂loss/∂s


class Scratch(NamedTuple):
    requests: Side
    had: Side
    drawn: Side
    columns: Floats  # [width, step]: the drawn items' s
    grid: Floats  # [request, drawn item]: first ⟨s, s⟩, and then ∂loss/∂z
    gradient: Floats  # [width]


def new_scratch(rank: int) -> Scratch:
    width = -(-rank // LANES) * LANES

    def side(size: int) -> Side:
        return Side(*map(aligned_zeros, [(size,), (size, width), (size,), (size, width)]))

    columns, grid, gradient = map(aligned_zeros, [(width, DRAWS), (BATCH, DRAWS), (width,)])
    return Scratch(side(BATCH), side(BATCH), side(DRAWS), columns, grid, gradient)


@kernel
def train_pairs(
    model: Fm, optimizer: Any, bias: np.float32, pairs: Pairs, span: tuple[int, int], work: Scratch
) -> None:
    """Learn from a span of the requests, which starts at a whole batch.

    A side bears the penalty of each whole row that it stands for. That is on xᵢvᵢ, so that the
    faint entries of a list are not held down the harder.
    """
    shared, share = (model, optimizer, work.gradient), pairs.negatives / np.float32(DRAWS)
    for start in range(span[0], span[1], BATCH):
        size, first_draw = min(BATCH, span[1] - start), start // BATCH * DRAWS
        weights = pairs.weights[start : start + size]
        _sum_side(model, pairs.requests, start, size, work.requests)
        _sum_side(model, pairs.had, start, size, work.had)
        _sum_side(model, pairs.drawn, first_draw, DRAWS, work.drawn)
        _meet_drawn(bias, weights, share, work)
        _meet_had(bias, weights, work.requests, work.had)
        _step_side(shared, pairs.requests, start, size, work.requests, ONE + pairs.negatives)
        _step_side(shared, pairs.had, start, size, work.had, ONE)
        _step_side(shared, pairs.drawn, first_draw, DRAWS, work.drawn, share * np.float32(size))


@inline
def _sum_side(model: Fm, rows: Rows, start: int, size: int, side: Side) -> None:
    for step in range(size):
        place = step * side.sums.shape[1]
        visit = Visit(start + step, 0, 0, place, _LOOKAHEAD, False)
        constant = forward(model, rows, visit, side.sums)
        side.constants[step] = constant + pool(model, side.sums, place, 0, 1, side.sums[step])


@inline
def _meet_drawn(bias: np.float32, weights: Floats, share: np.float32, work: Scratch) -> None:
    """Set the gradients of the requests and the drawn items. Each negative weighs ``share``."""
    requests, drawn, grid = work.requests, work.drawn, work.grid
    for step in range(DRAWS):
        for place in range(len(work.columns)):
            work.columns[place, step] = drawn.sums[step, place]
    _multiply(requests.sums, work.columns, grid)
    constants, by_item = bias + load(drawn.constants, 0), zeros()
    for step in range(BATCH):
        weight = share * weights[step] if step < len(weights) else np.float32(0)
        scores = requests.constants[step] + constants + load(grid, step * DRAWS)
        residuals = weight / (ONE + _exp(zeros() - scores))
        store(grid, step * DRAWS, residuals)
        requests.residuals[step] = total(residuals)
        by_item += residuals
    store(drawn.residuals, 0, by_item)
    _multiply(grid, drawn.sums, requests.pulls)
    _multiply(grid.T, requests.sums, drawn.pulls)


@inline
def _meet_had(bias: np.float32, weights: Floats, requests: Side, had: Side) -> None:
    """Add the positives' gradients to the requests', and set those of the items that were had."""
    width = had.sums.shape[1]
    for step in range(len(weights)):
        places, products = range(step * width, (step + 1) * width, LANES), zeros()
        for place in places:
            products += load(requests.sums, place) * load(had.sums, place)
        score = bias + requests.constants[step] + had.constants[step] + total(products)
        residual = had.residuals[step] = -weights[step] / (ONE + math.exp(score))
        requests.residuals[step] += residual
        for place in places:
            pull = load(requests.pulls, place) + residual * load(had.sums, place)
            store(requests.pulls, place, pull)
            store(had.pulls, place, residual * load(requests.sums, place))


@inline
def _step_side(shared: Any, rows: Rows, start: int, size: int, side: Side, visits: Any) -> None:
    """∂loss/∂vᵢ = xᵢ (∂loss/∂s + ∂loss/∂c · (s − xᵢvᵢ))."""
    model, optimizer, gradient = shared
    rank, width, penalty = model.rank, len(gradient), visits * optimizer.factor_l2
    for step in range(size):
        residual = side.residuals[step]
        for entry in entries(rows, start + step):
            unit, x, squares = np.intp(feature_at(rows, entry)), value_at(rows, entry), zeros()
            for lane in range(0, width, LANES):
                v = load(model.factors, unit * width + lane)
                others = load(side.sums, step * width + lane) - x * v
                pull = load(side.pulls, step * width + lane) + residual * others
                squares += pull * pull
                store(gradient, lane, x * (pull + penalty * x * v))
            mean_square = total(squares) / np.float32(rank)
            units, values = (unit, unit, unit, unit), (x, x, x, x)
            rate = first_of_quad(
                step_four(optimizer, model.slots, units, values, residual, mean_square), 0
            )
            for lane in range(0, width, LANES):
                v = load(model.factors, unit * width + lane)
                store(model.factors, unit * width + lane, v - rate * load(gradient, lane))


@inline
def _multiply(left: Floats, right: Floats, out: Floats) -> None:
    """out = left @ right, four rows at a time."""
    width = out.shape[1]
    for row in range(0, len(out), 4):
        for lane in range(0, width, LANES):
            a = b = c = d = zeros()
            for inner in range(len(right)):
                part, column = load(right, inner * width + lane), np.uintp(inner)
                a += left[np.uintp(row), column] * part
                b += left[np.uintp(row + 1), column] * part
                c += left[np.uintp(row + 2), column] * part
                d += left[np.uintp(row + 3), column] * part
            for offset, sums in enumerate((a, b, c, d)):
                store(out, (row + offset) * width + lane, sums)


@inline
def _exp(scores: Any) -> Any:
    """(1 + z/n)ⁿ. A sigmoid made of it is within 0.0003 of the true one."""
    power = ONE + np.float32(2.0**-_SQUARINGS) * clip(scores, _SURE)
    for _ in range(_SQUARINGS):
        power = power * power
    return power
