"""Quadratic models of the loss, as coordinate descent takes them.

Only weights that are not zero, or that their gradient would move, are *working*. The intercepts
are *followers*: after each move of a working weight, they take their best values at no cost.
"""

from typing import Any, NamedTuple

import numpy as np

from linrank.kernels.lasso import Implied, ImpliedDense, ImpliedSoftmax, Written
from linrank.kernels.rows import Doubles, Positions
from linrank.solvers.convex.dense import DenseDesign
from linrank.solvers.convex.designs import Design
from linrank.solvers.convex.objective import Point, SoftmaxPoint

_LEAST_USED = 0.9  # Of the weights of a field that stands in for the intercept.


class Followers(NamedTuple):
    places: Positions  # [follower, weight]: the weights that move as one, in θ flattened.
    border: Doubles  # [follower, place in θ]: their rows of the Hessian.
    moves: Doubles | float = 1.0  # Of the scores, for a unit step of one output's follower.


class Quadratic(NamedTuple):
    working: Positions  # In θ flattened.
    hessian: Any  # Of the working weights, as the kernel takes it.
    diagonal: Doubles  # [output, column]
    followers: Followers
    image_size: int
    work: int  # Of a round.


def written(point: Point, hessian: Doubles) -> Quadratic:
    working, intercepts = _working(point), _intercepts(point)
    return Quadratic(
        working,
        Written(hessian.take(working, axis=0).take(working, axis=1)),
        hessian.diagonal().reshape(point.theta.shape),
        Followers(intercepts[:, None], hessian[intercepts]),
        image_size=len(working),
        work=len(working) ** 2 // 4,
    )


def sampled_hessian(point: Point, count: float, draws: Doubles) -> Doubles:
    """One output's, from about so many rows, drawn by their curvature. ``draws`` are uniform."""
    design, curvatures = point.objective.design, point.own_curvatures[0]
    each = curvatures.sum() / count
    hessian = design.gram(np.maximum(curvatures, each) * (each * draws < curvatures))
    # The sample may miss a rare feature, or all the rows in which two features differ.
    sampled, exact = hessian.diagonal(), design.moments(point.own_curvatures)[1][0]
    np.fill_diagonal(hessian, sampled + np.abs(exact - sampled) * point.objective.penalised)
    return hessian


def implied(point: Point) -> Quadratic:
    """The Hessian is left in X's columns."""
    objective, design, working = point.objective, point.objective.design, _working(point)
    sums, diagonal = design.moments(point.own_curvatures)
    classes, features = np.divmod(working, design.width)
    hessian: Any
    if isinstance(point, SoftmaxPoint):
        shared = objective.row_weights, point.predictions
        hessian = ImpliedSoftmax(design.columns, features, classes, *shared)
        units = np.eye(objective.outputs * design.intercept)[:, :, None]
        border = np.array([design.transposed_times(point.bend(unit)) for unit in units])
        image_size = design.n_rows * (objective.outputs + 1)
    else:
        if isinstance(design, DenseDesign) and design.is_full:
            hessian = ImpliedDense(design.transposed, features, point.own_curvatures[0])
        else:
            hessian = Implied(design.columns, features, point.own_curvatures[0])
        border, image_size = sums[: int(design.intercept)], design.n_rows
    followers = Followers(_intercepts(point)[:, None], border.reshape(-1, point.theta.size))
    work = image_size + 4 * _entries(hessian, design)
    return Quadratic(working, hessian, diagonal, followers, image_size, work)


def stand_in(point: Point, fields: list[Positions], diagonal: Doubles) -> Followers | None:
    """For one output with no intercept: the weights in use of a one-hot field, moving as one.

    Without a follower, every common feature pulls on the mean score, and descent crawls. The
    penalty is linear until a weight reaches zero, so the field that is farthest from that is taken.
    """
    weights = point.theta[0]
    fields = [each for each in fields if np.count_nonzero(weights[each]) >= _LEAST_USED * len(each)]
    if not fields:
        return None
    field = max(fields, key=lambda each: np.abs(weights[each][weights[each] != 0]).min())
    used = field[weights[field] != 0]
    if len(used) == len(field) and point.objective.design.columns.values is None:
        border = diagonal.copy()  # Among ones, Xᵀh is the diagonal.
        border[0, used] += point.objective.l2
        return Followers(used[None], border)
    direction = np.zeros_like(point.theta)
    direction[0, used] = 1
    moves, border = point.hessian_times(direction)
    return Followers(used[None], border, moves)


def _working(point: Point) -> Positions:
    moving = (point.theta != 0) | (np.abs(point.gradient) > point.objective.l1)
    moving[:, point.objective.design.n_features :] = False
    return np.flatnonzero(moving)


def _intercepts(point: Point) -> Positions:
    design = point.objective.design
    return np.arange(len(point.theta) * design.intercept) * design.width + design.n_features


def _entries(hessian: Any, design: Design) -> int:
    if isinstance(hessian, ImpliedDense):
        return design.n_rows * len(hessian.features)
    offsets = design.columns.offsets
    return int((offsets[hessian.features + 1] - offsets[hessian.features]).sum())
