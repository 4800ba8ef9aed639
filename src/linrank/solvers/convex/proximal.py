"""Proximal Newton steps for an L1 penalty (as in Yuan, Ho and Lin, 2012).

A step minimises the penalty plus a quadratic model of the loss, by coordinate descent, which
leaves exact zeros. Only weights that are not zero, or that their gradient would move, take part.
"""

from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from linrank.kernels.lasso import Coordinates, Implied, ImpliedSoftmax, Written, descend
from linrank.kernels.rows import Doubles, Positions, Rows, offsets_of
from linrank.kernels.sweeping import transpose
from linrank.solvers.convex.objective import Objective, Point
from linrank.solvers.convex.search import Goal, search
from linrank.solvers.convex.shifts import one_hot_fields, shift
from linrank.threads import spans

Places = tuple[Positions, Positions]  # In θ: outputs and columns.

_ALWAYS_AFFORDABLE = 12  # Products. Transposing X and a few rounds over it cost as much.
_MOST_ROUNDS = 3000
_WORK_PER_CALL = 1 << 25
_ROWS_PER_CALL = 1 << 15


class _Curvature(NamedTuple):
    """The loss's Hessian, for the weights that take part."""

    hessian: Any  # As the kernel takes it.
    diagonal: Doubles  # [output, column]
    border: Doubles  # The intercepts' rows, as [intercept, output, column].
    image_size: int
    work: int  # Of a round.


class ProximalSteps:
    def __init__(self, objective: Objective) -> None:
        self._objective = objective
        self._rounds, self._was_cut_short = 0, False  # Of the last step.
        self._rounds_between_shifts = 2

    def __call__(self, point: Point, goal: Goal) -> tuple[Point, float]:
        """A better point, and the gain that was on offer."""
        objective = self._objective
        moving = (point.theta != 0) | (np.abs(point.gradient) > objective.l1)
        moving[:, objective.design.n_features :] = False
        working = np.divmod(np.flatnonzero(moving), objective.design.width)
        is_written = objective.hessian_price <= max(_ALWAYS_AFFORDABLE, 2 * self._rounds)
        curvature = _written(point, working) if is_written else self._implied(point, working)
        may_shift = not is_written and bool(self._fields)
        most_rounds = self._rounds_between_shifts if may_shift else _MOST_ROUNDS
        point, gain = search(point, self._step(point, working, curvature, goal, most_rounds))
        if not (may_shift and self._was_cut_short):
            return point, gain
        point, shift_gain = search(point, shift(point, self._fields, curvature.diagonal))
        if shift_gain < 0.2 * gain:  # It is not the fields that hold the descent back.
            self._rounds_between_shifts = min(1 + self._rounds * 3 // 2, _MOST_ROUNDS)
        return point, gain + shift_gain

    def _step(
        self, point: Point, working: Places, curvature: _Curvature, goal: Goal, most_rounds: int
    ) -> Doubles:
        objective, design, border = self._objective, self._objective.design, curvature.border
        # In these units the intercepts are independent, and their best values are easy to follow.
        units = _whitening(border[:, :, -1]) if design.intercept else np.zeros((0, 0))
        couplings = np.ascontiguousarray(border[:, *working].T @ units)
        intercept_slopes = point.gradient[:, design.n_features :].ravel() @ units
        diagonal = (1 + 1e-10) * curvature.diagonal[working] - np.square(couplings).sum(axis=1)
        problem = Coordinates(
            point.theta[working],
            point.gradient[working] - couplings @ intercept_slopes,
            diagonal + objective.l2 + 1e-200,
            couplings,
            objective.l1,
            objective.l2,
        )
        step = np.zeros_like(point.theta)
        step[working] = self._minimise(problem, curvature, goal, most_rounds) - problem.origin
        if design.intercept:
            step[:, -1] = -units @ (intercept_slopes + step[working] @ couplings)
        return step

    def _minimise(
        self, problem: Coordinates, curvature: _Curvature, goal: Goal, most_rounds: int
    ) -> Doubles:
        count, intercepts = problem.couplings.shape
        states, progress = np.zeros((2, count + intercepts + curvature.image_size)), np.zeros(2)
        states[:, :count] = problem.origin
        # Along collinear columns a large gain comes slowly, so the last step is followed far.
        last_gain = goal.enough * (1e-5 if isinstance(curvature.hessian, Written) else 1e-3)
        self._rounds, self._was_cut_short = 0, True
        while self._was_cut_short and self._rounds < most_rounds:
            # One round says little of what remains, so progress is judged over the last third.
            rounds, before = 1 + self._rounds // 2, progress[0]
            for first, last in spans(rounds, 1 + _WORK_PER_CALL // (1 + curvature.work)):
                descend(curvature.hessian, problem, last - first, states, progress)
            self._rounds += rounds
            gain, recent_gain = -progress[0], before - progress[0]
            negligible = goal.slack * gain if gain > goal.enough else last_gain
            self._was_cut_short = recent_gain > negligible
        return np.asarray(states[0, :count])

    def _implied(self, point: Point, working: Places) -> _Curvature:
        objective, design, columns = self._objective, self._objective.design, self._columns
        sums, diagonal = design.moments(point.own_curvatures)
        border = np.empty((objective.outputs * design.intercept, *point.theta.shape))
        if objective.outputs == 1:
            border[:] = sums
        else:
            for output, unit in enumerate(np.eye(len(border))):
                border[output] = design.transposed_times(point.bend(unit[:, None]))
        classes, features = working
        hessian: Any = Implied(columns, features, point.curvatures[0])
        image_size = design.n_rows
        if objective.outputs > 1:
            shared = objective.row_weights, point.predictions
            hessian = ImpliedSoftmax(columns, features, classes, *shared)
            image_size *= objective.outputs + 1
        entries = int((columns.offsets[features + 1] - columns.offsets[features]).sum())
        return _Curvature(hessian, diagonal, border, image_size, image_size + 4 * entries)

    @cached_property
    def _columns(self) -> Rows:
        rows, n_features = self._objective.design.rows, self._objective.design.n_features
        offsets = offsets_of(rows.feature_counts(n_features))
        values = None if rows.values is None else np.empty_like(rows.values)
        columns, ends = Rows(offsets, np.empty_like(rows.features), values), offsets.copy()
        for span in spans(rows.n_rows, _ROWS_PER_CALL):
            transpose(rows, *span, ends, columns)
        return columns

    @cached_property
    def _fields(self) -> list[Positions]:
        return one_hot_fields(self._columns, self._objective.design.n_rows)


def _written(point: Point, working: Places) -> _Curvature:
    whole, (outputs, width) = point.loss_hessian(), point.theta.shape
    border = whole[width - 1 :: width].reshape(outputs, outputs, width)
    places = working[0] * width + working[1]
    return _Curvature(
        Written(whole.take(places, axis=0).take(places, axis=1)),
        whole.diagonal().reshape(outputs, width),
        border[: outputs * point.objective.design.intercept],
        image_size=len(places),
        work=len(places) ** 2 // 4,
    )


def _whitening(hessian: Doubles) -> Doubles:
    """A matrix W for which WWᵀ is the Hessian's pseudo-inverse."""
    values, vectors = np.linalg.eigh(hessian)
    kept = values > 1e-12 * values.max()
    return np.asarray(vectors[:, kept] / np.sqrt(values[kept]))
