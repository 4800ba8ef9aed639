"""Proximal Newton steps for an L1 penalty (as in Yuan, Ho and Lin, 2012).

A step minimises the penalty plus a quadratic model of the loss, by coordinate descent, which
leaves exact zeros.
"""

from functools import cached_property

import numpy as np

from linrank.kernels.lasso import Coordinates, Implied, ImpliedDense, Written, descend
from linrank.kernels.rows import Doubles, Positions
from linrank.solvers.convex import quadratics
from linrank.solvers.convex.objective import Objective, Point
from linrank.solvers.convex.quadratics import Quadratic
from linrank.solvers.convex.search import Goal, Step, search
from linrank.solvers.convex.shifts import one_hot_fields, shift
from linrank.threads import spans

_ALWAYS_AFFORDABLE = 12  # Products. Transposing X and a few rounds over it cost as much.
_MOST_ROUNDS = 3000
_WORK_PER_CALL = 1 << 25
# A Hessian from m rows of d columns loses about d/m of the gain. It gets this share of the slack.
_SAMPLING_LOSS = 1 / 3


class ProximalSteps:
    def __init__(self, objective: Objective) -> None:
        self._objective = objective
        self._rounds, self._was_cut_short = 0, False  # Of the last step.
        self._has_shifted = False  # In the last step.
        self._rounds_between_shifts = 2

    def __call__(self, point: Point, goal: Goal) -> tuple[Point, float]:
        """A better point, and the gain that was on offer."""
        if self._objective.hessian_price <= max(_ALWAYS_AFFORDABLE, 2 * self._rounds):
            return self._by_written_hessian(point, goal)
        model = quadratics.implied(point)
        if isinstance(model.hessian, ImpliedDense) or not self._fields:
            return search(point, self._step(point, model, goal, _MOST_ROUNDS))
        point, gain = search(point, self._step_among_fields(point, model, goal))
        # With an intercept, a shift leaves next to nothing for the following step's to gain.
        is_settled = self._has_shifted and self._objective.design.intercept
        self._has_shifted = self._was_cut_short and not is_settled
        if not self._has_shifted:
            return point, gain
        point, shift_gain = search(point, Step(shift(point, self._fields, model.diagonal)))
        if shift_gain < 0.2 * gain:  # It is not the fields that hold the descent back.
            self._rounds_between_shifts = min(1 + self._rounds * 3 // 2, _MOST_ROUNDS)
        return point, gain + shift_gain

    def _by_written_hessian(self, point: Point, goal: Goal) -> tuple[Point, float]:
        def search_by(hessian: Doubles) -> tuple[Point, float]:
            model = quadratics.written(point, hessian)
            return search(point, self._step(point, model, goal, _MOST_ROUNDS))

        design = self._objective.design
        count = design.width / (_SAMPLING_LOSS * goal.slack)
        if not goal.is_fine and self._objective.outputs == 1 and count < design.n_rows / 3:
            better, gain = search_by(quadratics.sampled_hessian(point, count, self._draws))
            if gain > goal.enough:  # Only the whole Hessian can say that no more is on offer.
                return better, gain
        return search_by(point.loss_hessian())

    def _step_among_fields(self, point: Point, model: Quadratic, goal: Goal) -> Step:
        objective, rounds = self._objective, self._rounds_between_shifts
        lacks_followers = objective.outputs == 1 and not objective.design.intercept
        if lacks_followers and (field := quadratics.stand_in(point, self._fields, model.diagonal)):
            step = self._step(point, model._replace(followers=field), goal, rounds)
            weights = point.theta[0, field.places]
            if (weights * (weights + step.change[0, field.places]) > 0).all():
                return step  # No weight reached zero, so the penalty was linear, as assumed.
        return self._step(point, model, goal, rounds)

    def _step(self, point: Point, model: Quadratic, goal: Goal, most_rounds: int) -> Step:
        objective, working, (places, border, _) = self._objective, model.working, model.followers
        theta, gradient = point.theta.ravel(), point.gradient.ravel()
        signs = np.sign(theta[places]) * objective.penalised[places % objective.design.width]
        # In these units the followers are independent, and their best values are easy to keep.
        units = _whitening(border[:, places].sum(axis=2))
        couplings = np.ascontiguousarray(border[:, working].T @ units)
        slopes = (gradient[places] + objective.l1 * signs).sum(axis=1) @ units
        diagonal = (1 + 1e-10) * model.diagonal.ravel()[working] - np.square(couplings).sum(axis=1)
        problem = Coordinates(
            theta[working],
            gradient[working] - couplings @ slopes,
            diagonal + objective.l2 + 1e-200,
            couplings,
            objective.l1,
            objective.l2,
            self._turn(model),
        )
        weights, image, gain = self._minimise(problem, model, goal, most_rounds)
        step = np.zeros(len(theta))
        step[working] = weights - problem.origin
        followed = -units @ (slopes + step[working] @ couplings)
        step[places] += followed[:, None]
        moves = None
        if isinstance(model.hessian, Implied | ImpliedDense):
            moves = image[None] + followed.sum() * model.followers.moves
        return Step(step.reshape(point.theta.shape), moves, gain + slopes @ slopes / 2)

    def _minimise(
        self, problem: Coordinates, model: Quadratic, goal: Goal, most_rounds: int
    ) -> tuple[Doubles, Doubles, float]:
        """The working weights, the image of their step, and its gain."""
        count, followers = problem.couplings.shape
        states, progress = np.zeros((2, count + followers + model.image_size)), np.zeros(2)
        states[:, :count] = problem.origin
        # Along collinear columns a large gain comes slowly, so the last step is followed far.
        last_gain = goal.enough * (1e-5 if isinstance(model.hessian, Written) else 1e-3)
        self._rounds, self._was_cut_short = 0, True
        while self._was_cut_short and self._rounds < most_rounds:
            # One round says little of what remains, so progress is judged over the last third.
            rounds, before = 1 + self._rounds // 2, progress[0]
            for first, last in spans(rounds, 1 + _WORK_PER_CALL // (1 + model.work)):
                descend(model.hessian, problem, last - first, states, progress)
            self._rounds += rounds
            gain, recent_gain = -progress[0], before - progress[0]
            negligible = goal.slack * gain if gain > goal.enough else last_gain
            self._was_cut_short = recent_gain > negligible
        return states[0, :count], states[0, count + followers :], -progress[0]

    def _turn(self, model: Quadratic) -> int:
        """Where the last field begins among the working weights, if no other weights follow it."""
        working = model.working
        if isinstance(model.hessian, Implied) and self._fields:
            first, stop = working.searchsorted(self._fields[-1][[0, -1]] + [0, 1])
            if first < stop == len(working):
                return int(first)
        return max(0, len(working) - 1)

    @cached_property
    def _fields(self) -> list[Positions]:
        return one_hot_fields(self._objective.design.columns, self._objective.design.n_rows)

    @cached_property
    def _draws(self) -> Doubles:
        return np.random.default_rng(0).random(self._objective.design.n_rows)


def _whitening(hessian: Doubles) -> Doubles:
    """A matrix W for which WWᵀ is the Hessian's pseudo-inverse."""
    values, vectors = np.linalg.eigh(hessian)
    kept = values > 1e-12 * values.max(initial=0)
    return np.asarray(vectors[:, kept] / np.sqrt(values[kept]))
