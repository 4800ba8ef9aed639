"""Proximal Newton steps for an L1 penalty (as in Yuan, Ho and Lin, 2012).

A step minimises the penalty plus a quadratic model of the loss, by coordinate descent, which
leaves exact zeros. Only weights that are not zero, or that their gradient would move, take part.
"""

from functools import cached_property
from typing import Any

import numpy as np

from linrank.kernels.lasso import Coordinates, Implied, ImpliedSoftmax, Written, descend
from linrank.kernels.rows import Doubles, Positions, Rows, offsets_of
from linrank.kernels.sweeping import transpose
from linrank.solvers.convex.objective import Objective, Point
from linrank.solvers.convex.shifts import one_hot_fields, shifted
from linrank.threads import spans

_ALWAYS_AFFORDABLE = 12  # Products. Transposing X and a few rounds over it cost as much.
_MOST_ROUNDS = 3000
_WORK_PER_CALL = 1 << 25
_ROWS_PER_CALL = 1 << 15


class ProximalSteps:
    def __init__(self, objective: Objective) -> None:
        self._objective = objective
        self._rounds = 0  # That the last step took.
        self._fields: list[Positions] = []

    def settled(self, point: Point) -> Point:
        """The point, or a better one with the same scores."""
        if not self._fields:
            return point
        objective = self._objective
        theta = shifted(point.theta, self._fields, objective.design.intercept)
        lower = objective.penalty(theta) < objective.penalty(point.theta)
        return objective.at(theta, point.scores) if lower else point

    def __call__(self, point: Point, slack: float, enough: float) -> tuple[Doubles, Doubles]:
        objective, design = self._objective, self._objective.design
        working = (point.theta != 0) | (np.abs(point.gradient) > objective.l1)
        outputs, features = np.nonzero(working[:, : design.n_features])
        if objective.hessian_price <= max(_ALWAYS_AFFORDABLE, 2 * self._rounds):
            hessian, diagonal, border = _written(point, outputs * design.width + features)
            image_size, work = len(features), len(features) ** 2 // 4
        else:
            hessian, diagonal, border = self._implied(point, outputs, features)
            image_size = design.n_rows * (objective.outputs + (objective.outputs > 1))
            work = image_size + 4 * int(np.diff(self._columns.offsets)[features].sum())

        # In these units the intercepts are independent, and their best values are easy to follow.
        units = _whitening(border[:, :, -1]) if design.intercept else np.zeros((0, 0))
        couplings = np.ascontiguousarray(border[:, outputs, features].T @ units)
        intercept_slopes = point.gradient[:, design.n_features :].ravel() @ units
        problem = Coordinates(
            point.theta[outputs, features],
            point.gradient[outputs, features] - couplings @ intercept_slopes,
            (1 + 1e-10) * diagonal - np.square(couplings).sum(axis=1) + objective.l2 + 1e-200,
            couplings,
            objective.l1,
            objective.l2,
        )
        weights = self._minimise(hessian, problem, image_size, work, slack, enough)
        step = np.zeros_like(point.theta)
        step[outputs, features] = weights - problem.origin
        if design.intercept:
            step[:, -1] = -units @ (intercept_slopes + step[outputs, features] @ couplings)
        return step, design.times(step)

    def _minimise(
        self,
        hessian: Any,
        problem: Coordinates,
        image_size: int,
        work: int,
        slack: float,
        enough: float,
    ) -> Doubles:
        count, intercepts = problem.couplings.shape
        states, progress = np.zeros((2, count + intercepts + image_size)), np.zeros(2)
        states[:, :count] = problem.origin
        self._rounds = 0
        while self._rounds < _MOST_ROUNDS:
            # One round says little of what remains, so progress is judged over the last third.
            rounds, before = 1 + self._rounds // 2, progress[0]
            for first, last in spans(rounds, 1 + _WORK_PER_CALL // (1 + work)):
                descend(hessian, problem, last - first, states, progress)
            self._rounds += rounds
            if before - progress[0] <= max(
                -slack * progress[0], min(-0.5 * progress[0], 0.1 * enough)
            ):
                break
        return np.asarray(states[0, :count])

    def _implied(
        self, point: Point, outputs: Positions, features: Positions
    ) -> tuple[Any, Doubles, Doubles]:
        """The Hessian of the loss, its diagonal, and each intercept's row of it."""
        objective, design = self._objective, self._objective.design
        squares = design.transposed_times(point.own_curvatures, squared=True)
        border = np.empty((objective.outputs * design.intercept, *point.theta.shape))
        for output, unit in enumerate(np.eye(len(border))):
            known = design.is_binary and objective.outputs == 1
            border[output] = (
                squares if known else design.transposed_times(point.bend(unit[:, None]))
            )
        features, outputs = np.ascontiguousarray(features), np.ascontiguousarray(outputs)
        hessian: Any = Implied(self._columns, features, point.curvatures[0])
        if objective.outputs > 1:
            shared = objective.row_weights, point.predictions
            hessian = ImpliedSoftmax(self._columns, features, outputs, *shared)
        return hessian, squares[outputs, features], border

    @cached_property
    def _columns(self) -> Rows:
        rows, n_features = self._objective.design.rows, self._objective.design.n_features
        offsets = offsets_of(rows.feature_counts(n_features))
        values = None if rows.values is None else np.empty_like(rows.values)
        columns, ends = Rows(offsets, np.empty_like(rows.features), values), offsets.copy()
        for span in spans(rows.n_rows, _ROWS_PER_CALL):
            transpose(rows, *span, ends, columns)
        self._fields = one_hot_fields(columns, rows.n_rows)
        return columns


def _written(point: Point, places: Positions) -> tuple[Written, Doubles, Doubles]:
    """As ``_implied``, with the Hessian written out for these places in θ."""
    whole, (outputs, width) = point.loss_hessian(), point.theta.shape
    border = whole[width - 1 :: width].reshape(outputs, outputs, width)
    hessian = whole.take(places, axis=0).take(places, axis=1)
    return (
        Written(hessian),
        hessian.diagonal(),
        border[: outputs * point.objective.design.intercept],
    )


def _whitening(hessian: Doubles) -> Doubles:
    """A matrix W for which WWᵀ is the Hessian's pseudo-inverse."""
    values, vectors = np.linalg.eigh(hessian)
    kept = values > 1e-12 * values.max()
    return np.asarray(vectors[:, kept] / np.sqrt(values[kept]))
