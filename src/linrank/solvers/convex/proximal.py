"""Proximal Newton steps for an L1 penalty (as in Yuan, Ho and Lin, 2012).

A step minimises the penalty plus a quadratic model of the loss, by coordinate descent, which
leaves exact zeros.

Only weights that are not zero, or that their gradient would move, are *working*. The intercepts
are *followers*: after each move of a working weight, they take their best values at no cost.

Every row has one feature of a one-hot field. So a constant c can pass from that field's weights
to the intercept, or to another such field. Weights at zero resist: they stay there, and their
rows' scores move instead. Coordinate descent makes this move only by hundreds of tiny steps, but
the best c is the root of a piecewise linear function.
"""

from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from linrank.kernels.rows import Doubles, Positions, Rows
from linrank.kernels.solvers.lasso import (
    Coordinates,
    Implied,
    ImpliedDense,
    ImpliedSoftmax,
    Written,
    descend,
)
from linrank.kernels.solvers.sweeps import number_runs
from linrank.runtime import spans
from linrank.solvers.convex.designs import DenseDesign, Design
from linrank.solvers.convex.objective import Goal, Objective, Point, SoftmaxPoint, Step, search

_LEAST_USED = 0.9  # Of the weights of a field that stands in for the intercept.
_ALWAYS_AFFORDABLE = 12  # Products. Transposing X and a few rounds over it cost as much.
_MOST_ROUNDS = 3000
_WORK_PER_CALL = 1 << 25
# A Hessian from m rows of d columns loses about d/m of the gain. It gets this share of the slack.
_SAMPLING_LOSS = 1 / 3
_FARTHEST = 1e3  # No shift is greater.
_LEAST_SHIFTED = 0.1  # Of a field's weights. With more zeros, it resists too much to need help.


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
        model = implied(point)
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
            model = written(point, hessian)
            return search(point, self._step(point, model, goal, _MOST_ROUNDS))

        design = self._objective.design
        count = design.width / (_SAMPLING_LOSS * goal.slack)
        if not goal.is_fine and self._objective.outputs == 1 and count < design.n_rows / 3:
            better, gain = search_by(sampled_hessian(point, count, self._draws))
            if gain > goal.enough:  # Only the whole Hessian can say that no more is on offer.
                return better, gain
        return search_by(point.loss_hessian())

    def _step_among_fields(self, point: Point, model: Quadratic, goal: Goal) -> Step:
        objective, rounds = self._objective, self._rounds_between_shifts
        lacks_followers = objective.outputs == 1 and not objective.design.intercept
        if lacks_followers and (field := stand_in(point, self._fields, model.diagonal)):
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
        derivatives = (gradient[places] + objective.l1 * signs).sum(axis=1) @ units
        diagonal = (1 + 1e-10) * model.diagonal.ravel()[working] - np.square(couplings).sum(axis=1)
        problem = Coordinates(
            theta[working],
            gradient[working] - couplings @ derivatives,
            diagonal + objective.l2 + 1e-200,
            couplings,
            objective.l1,
            objective.l2,
            self._turn(model),
        )
        weights, image, gain = self._minimise(problem, model, goal, most_rounds)
        step = np.zeros(len(theta))
        step[working] = weights - problem.origin
        followed = -units @ (derivatives + step[working] @ couplings)
        step[places] += followed[:, None]
        moves = None
        if isinstance(model.hessian, Implied | ImpliedDense):
            moves = image[None] + followed.sum() * model.followers.moves
        return Step(step.reshape(point.theta.shape), moves, gain + derivatives @ derivatives / 2)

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


def one_hot_fields(columns: Rows, n_rows: int) -> list[Positions]:
    """The sets of neighbouring features that put a single 1 in each row."""
    counts, runs = np.diff(columns.offsets), np.empty(columns.n_rows, np.int32)
    number_runs(columns, np.full(n_rows, -1, np.int32), runs)
    fields = []
    for run in np.flatnonzero(np.bincount(runs, counts) == n_rows):
        first, stop = runs.searchsorted(np.array([run, run + 1], np.int32))
        within = slice(columns.offsets[first], columns.offsets[stop])
        if columns.values is None or (columns.values[within] == 1).all():
            fields.append(first + np.flatnonzero(counts[first:stop]))
    return fields


def shift(point: Point, fields: list[Positions], curvatures: Doubles) -> Doubles:
    """The step that shifts these fields best, given about the diagonal of the loss's Hessian."""
    step = np.zeros_like(point.theta)
    for output, weights in enumerate(point.theta):
        used = [
            each for each in fields if np.count_nonzero(weights[each]) >= _LEAST_SHIFTED * len(each)
        ]
        models = [_Field(point, output, each, curvatures[output, each]) for each in used]
        price = 0.0
        if models and not point.objective.design.intercept:  # The drops must cancel.
            prices = np.sort(np.concatenate([model.prices for model in models]))
            price = float(np.interp(0, sum(model.drop(prices) for model in models), prices))
        for features, model in zip(used, models, strict=True):
            step[output, features] = model.weights(price) - weights[features]
            if point.objective.design.intercept:
                step[output, -1] += model.drop(price)
    return step


class _Field:
    """Each weight is taken to be at rest between its penalty and a spring, tied at an anchor.

    Taking c from the field moves every anchor by −c. The *price* of taking more rises with c.
    """

    def __init__(self, point: Point, output: int, features: Positions, springs: Doubles) -> None:
        self._l1, self._l2 = l1, l2 = point.objective.l1, point.objective.l2
        weights, derivatives = point.theta[output, features], point.gradient[output, features]
        self._springs = springs = np.maximum(springs, l1 / _FARTHEST)
        tensions = np.where(
            weights, l1 * np.sign(weights) + l2 * weights, -derivatives.clip(-l1, l1)
        )
        self._anchors = weights + tensions / springs

        # The price is steep in c while a weight is held at zero, and gentle otherwise.
        gentle = springs * l2 / (springs + l2) + 1e-9 * l1
        bends = np.concatenate([self._anchors - l1 / springs, self._anchors + l1 / springs])
        order = bends.argsort()
        changes = np.concatenate([springs - gentle, gentle - springs])[order]
        self._amounts = np.r_[bends.min() - _FARTHEST, bends[order], bends.max() + _FARTHEST]
        steepness = gentle.sum() + np.r_[0, changes.cumsum().clip(min=0)]
        rises = np.r_[0, (steepness * np.diff(self._amounts)).cumsum()]
        self._first_price = -tensions.sum()
        self.prices = rises - np.interp(0, self._amounts, rises) + self._first_price

    def drop(self, price: Any) -> Any:
        """How far the rows' scores fall on average: the amount, less what the springs give back."""
        return self._amount(price) - (price - self._first_price) / self._springs.sum()

    def weights(self, price: float) -> Doubles:
        pulls = self._springs * (self._anchors - self._amount(price))
        return (pulls - pulls.clip(-self._l1, self._l1)) / (self._springs + self._l2)

    def _amount(self, price: Any) -> Any:
        return np.interp(price, self.prices, self._amounts)
