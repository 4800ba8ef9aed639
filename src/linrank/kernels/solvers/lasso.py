"""Accelerated coordinate descent on a quadratic with an L1 penalty:

    Q(w) = g·δ + ½·δᵀ(H − UUᵀ + l2·I)δ + l1·‖w‖₁,    δ = w − origin

H is written out, or implied by X's columns. Either way a descent keeps an *image* of δ, linear in
it, from which a coordinate's derivative is cheap. UUᵀ is the curvature that vanishes when the
intercepts follow δ at no cost, which is as if the columns were centred.

A round visits the coordinates forwards and then backwards. That symmetry makes it a proximal
gradient step, so Nesterov's momentum applies (Li, Sun and Toh, 2019).
"""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from linrank.kernels.jit import generic, implements, inline, kernel
from linrank.kernels.rows import Doubles, Positions, Rows, entries, feature_at, value_at


class Coordinates(NamedTuple):
    origin: Doubles
    gradient: Doubles  # g
    diagonal: Doubles  # Of H − UUᵀ + l2·I.
    couplings: Doubles  # U, as [coordinate, intercept]
    l1: float
    l2: float
    turn: int  # The coordinates from here on share no row, so going back over them gains little.


class Written(NamedTuple):
    """The image is Hδ."""

    hessian: Doubles


class Implied(NamedTuple):
    """H = Xᵀ·diag(h)·X. The image is Xδ."""

    columns: Rows
    features: Positions  # [coordinate]
    curvatures: Doubles  # h


class ImpliedDense(NamedTuple):
    """The same, for an X with few zeros."""

    columns: NDArray[Any]  # [feature, row]
    features: Positions
    curvatures: Doubles


class ImpliedSoftmax(NamedTuple):
    """The image is Xδ, as [class, row], and then each row's mean of that under p."""

    columns: Rows
    features: Positions
    classes: Positions
    row_weights: Doubles
    probabilities: Doubles  # p, as [class, row]


@generic
def _derivative(hessian: Any, image: Doubles, coordinate: int) -> Any:
    """One entry of Hδ."""


@generic
def _move(hessian: Any, image: Doubles, coordinate: int, amount: float) -> None:
    """Update the image, for a move of one coordinate."""


@generic
def _quadratic(hessian: Any, image: Doubles, weights: Doubles, origin: Doubles) -> Any:
    """δᵀHδ."""


@kernel
def descend(
    hessian: Any, problem: Coordinates, rounds: int, states: Doubles, progress: Doubles
) -> None:
    """Improve ``states[0]``, which is w, Uᵀδ and the image, end to end.

    ``states[1]`` is the state before, and ``progress`` is Q and the rounds since momentum last
    overshot. All are kept up to date.
    """
    count, intercepts = problem.couplings.shape
    for _ in range(rounds):
        state, before = states[0], states[1]
        momentum = progress[1] / (progress[1] + 3)
        for place in range(len(state)):
            here = state[place]
            state[place], before[place] = here + momentum * (here - before[place]), here
        weights, shifts, image = state[:count], state[count:], state[count + intercepts :]
        for visit in range(count + problem.turn):
            at = visit if visit < count else count + problem.turn - 1 - visit
            _visit(hessian, problem, at, weights, shifts, image)
        value = _value(hessian, problem, weights, shifts, image)
        if value <= progress[0] or momentum == 0:
            progress[0], progress[1] = value, progress[1] + 1
        else:
            progress[1] = 0
            for place in range(len(state)):
                state[place] = before[place]


@inline
def _visit(
    hessian: Any, problem: Coordinates, at: int, weights: Doubles, shifts: Doubles, image: Doubles
) -> None:
    weight, curvature = weights[at], problem.diagonal[at]
    derivative = problem.gradient[at] + problem.l2 * (weight - problem.origin[at])
    derivative += _derivative(hessian, image, at)
    for intercept in range(problem.couplings.shape[1]):
        derivative -= problem.couplings[at, intercept] * shifts[intercept]
    pull = curvature * weight - derivative
    weights[at] = np.copysign(max(abs(pull) - problem.l1, 0.0), pull) / curvature
    amount = weights[at] - weight
    if amount != 0:
        _move(hessian, image, at, amount)
        for intercept in range(problem.couplings.shape[1]):
            shifts[intercept] += amount * problem.couplings[at, intercept]


@inline
def _value(
    hessian: Any, problem: Coordinates, weights: Doubles, shifts: Doubles, image: Doubles
) -> Any:
    """Q(w) − Q(origin)."""
    value = _quadratic(hessian, image, weights, problem.origin) / 2
    for intercept in range(problem.couplings.shape[1]):
        value -= shifts[intercept] ** 2 / 2
    for at in range(len(weights)):
        step = weights[at] - problem.origin[at]
        value += step * (problem.gradient[at] + problem.l2 * step / 2)
        value += problem.l1 * (abs(weights[at]) - abs(problem.origin[at]))
    return value


@implements(_derivative, Written)
def _written_derivative(hessian: Written, image: Doubles, coordinate: int) -> Any:
    return image[coordinate]


@implements(_move, Written)
def _written_move(hessian: Written, image: Doubles, coordinate: int, amount: float) -> None:
    line = hessian.hessian[coordinate]
    for other in range(len(line)):
        image[other] += amount * line[other]


@implements(_quadratic, Written)
def _written_quadratic(hessian: Written, image: Doubles, weights: Doubles, origin: Doubles) -> Any:
    quadratic = 0.0
    for at in range(len(weights)):
        quadratic += (weights[at] - origin[at]) * image[at]
    return quadratic


@implements(_derivative, Implied)
def _implied_derivative(hessian: Implied, image: Doubles, coordinate: int) -> Any:
    derivative = 0.0
    for entry in entries(hessian.columns, hessian.features[coordinate]):
        row = feature_at(hessian.columns, entry)
        derivative += value_at(hessian.columns, entry) * hessian.curvatures[row] * image[row]
    return derivative


@implements(_move, Implied)
def _implied_move(hessian: Implied, image: Doubles, coordinate: int, amount: float) -> None:
    for entry in entries(hessian.columns, hessian.features[coordinate]):
        image[feature_at(hessian.columns, entry)] += amount * value_at(hessian.columns, entry)


@implements(_derivative, ImpliedDense)
def _dense_derivative(hessian: ImpliedDense, image: Doubles, coordinate: int) -> Any:
    column, derivative = hessian.columns[hessian.features[coordinate]], 0.0
    for row in range(len(column)):
        derivative += column[row] * hessian.curvatures[row] * image[row]
    return derivative


@implements(_move, ImpliedDense)
def _dense_move(hessian: ImpliedDense, image: Doubles, coordinate: int, amount: float) -> None:
    column = hessian.columns[hessian.features[coordinate]]
    for row in range(len(column)):
        image[row] += amount * column[row]


@implements(_quadratic, Implied, ImpliedDense)
def _implied_quadratic(hessian: Implied, image: Doubles, weights: Doubles, origin: Doubles) -> Any:
    quadratic = 0.0
    for row in range(len(image)):
        quadratic += hessian.curvatures[row] * image[row] ** 2
    return quadratic


@inline
def _class_view(hessian: ImpliedSoftmax, image: Doubles, chosen: int) -> tuple[Any, Any, Any]:
    """A class's probabilities and moves, and the mean moves."""
    classes, n_rows = hessian.probabilities.shape
    return hessian.probabilities[chosen], image[chosen * n_rows :], image[classes * n_rows :]


@implements(_derivative, ImpliedSoftmax)
def _softmax_derivative(hessian: ImpliedSoftmax, image: Doubles, coordinate: int) -> Any:
    shares, moves, means = _class_view(hessian, image, hessian.classes[coordinate])
    derivative = 0.0
    for entry in entries(hessian.columns, hessian.features[coordinate]):
        row = feature_at(hessian.columns, entry)
        curvature = hessian.row_weights[row] * shares[row]
        derivative += value_at(hessian.columns, entry) * curvature * (moves[row] - means[row])
    return derivative


@implements(_move, ImpliedSoftmax)
def _softmax_move(hessian: ImpliedSoftmax, image: Doubles, coordinate: int, amount: float) -> None:
    shares, moves, means = _class_view(hessian, image, hessian.classes[coordinate])
    for entry in entries(hessian.columns, hessian.features[coordinate]):
        row, move = feature_at(hessian.columns, entry), amount * value_at(hessian.columns, entry)
        moves[row] += move
        means[row] += move * shares[row]


@implements(_quadratic, ImpliedSoftmax)
def _softmax_quadratic(
    hessian: ImpliedSoftmax, image: Doubles, weights: Doubles, origin: Doubles
) -> Any:
    quadratic = 0.0
    for chosen in range(len(hessian.probabilities)):
        shares, moves, means = _class_view(hessian, image, chosen)
        for row in range(len(shares)):
            quadratic += hessian.row_weights[row] * shares[row] * (moves[row] - means[row]) ** 2
    return quadratic
