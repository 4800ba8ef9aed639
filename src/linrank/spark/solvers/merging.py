"""One round of AdaGrad on several workers, and how their steps combine. Spark plays no part here.

Adding the workers' steps is right for a rare feature, which each has only nudged. Averaging is
right for a common one, which each has carried to its best value. The rule here spans the two.
Squared gradients n measure curvature, so a weight whose n grows from n₀ to n₁ closes this share
of the way to its best value:

    p(n₀, n₁) = 1 − exp(−2 c · rate · (√(1 + n₁) − √(1 + n₀)))

One learner that saw every worker's rows would have closed p(n₀, n₀ + Σ Δn). So the step taken is

    Σ Δw · p(n₀, n₀ + Σ Δn) / Σ p(n₀, n₀ + Δn)

``c`` is above 1 because the features of a row all push on the same score. For the same reason a
few directions, such as a shift of every latent vector, are far stiffer than n shows, and summed
steps would overshoot along them. So each of a worker's rows stands in for b of the others': it
moves a weight, and adds to n, b times as much, and the worker feels the stiffness that all would
meet together. Steps longer than a new weight's would be mostly noise, so the boost stops there.

No rule makes up for vectors that grow on one another while their workers are apart. That is
quickest at the start, which one worker learns alone, and the more workers, the shorter the rounds.
"""

import math
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from linrank import defaults
from linrank.config import Settings, Task
from linrank.errors import InputError
from linrank.kernels.optimizers import ACCUMULATOR, FACTOR_ACCUMULATOR, SLOTS, WEIGHT
from linrank.kernels.rows import Codes, Floats, Positions
from linrank.models.family import Weights
from linrank.solvers.online import DivergedError, OnlineLearner
from linrank.solvers.problem import Examples, Fit, Problem
from linrank.solvers.sgd import LearnerType
from linrank.storage import Arrays

ACCUMULATORS = slice(ACCUMULATOR, FACTOR_ACCUMULATOR + 1)
_MOST_TASK_ROWS = 500_000  # A task holds its rows of a round in memory.


@dataclass(frozen=True)
class Schedule:
    """No task of a round gets under ``task_rows`` rows. ``n_fields`` is an FFM's, or else 0."""

    n_rows: int
    workers: int
    task_rows: int
    n_fields: int

    def rounds(self, learnt: int) -> Iterator[tuple[int, int]]:
        """The rows and the tasks of each round of a pass, which follows so many rows."""
        end = learnt + self.n_rows
        alone = min(defaults.WARM_START_ROWS, math.ceil(defaults.WARM_START_SHARE * self.n_rows))
        if self._tasks(end) == 1:
            alone = _MOST_TASK_ROWS
        while left := end - learnt:
            tasks = self._tasks(learnt)
            rows = alone if tasks == 1 else self._most_rows(tasks, learnt)
            rows = left if left < 1.25 * rows else rows
            yield rows, min(tasks, rows // self.task_rows or 1)
            learnt += rows

    def _tasks(self, learnt: int) -> int:
        choices = range(self.workers, 1, -1)
        return next((k for k in choices if self._most_rows(k, learnt) >= k * self.task_rows), 1)

    def _most_rows(self, tasks: int, learnt: int) -> int:
        rounds = min(defaults.FEWEST_ROUNDS * math.sqrt(tasks / 2), defaults.MOST_ROUNDS)
        rounds *= 1 + min(self.n_fields / defaults.FIELDS_THAT_DOUBLE_ROUNDS, 2)
        usual = min(max(self.n_rows, learnt) / rounds, self.n_rows / defaults.FEWEST_ROUNDS)
        return math.ceil(min(usual, defaults.ROUND_GROWTH * learnt, tasks * _MOST_TASK_ROWS))


@dataclass(frozen=True, eq=False)
class Learning:
    """What stays the same from round to round.

    What changes is a *table*, [feature, output, slots and then factors], whose last row is the
    bias. A *step* is like some rows of a table, with two more columns for p.
    """

    task: Task
    settings: Settings
    fields: Codes | None
    scales: Arrays
    weight_scale: float  # What row weights are multiplied by.
    loss: Any = None
    by_request: bool = False
    kind: LearnerType = OnlineLearner

    def step(
        self, table: Floats, features: Positions, examples: Examples, workers: int, seed: int
    ) -> Floats:
        """Learn from rows whose feature i is ``features[i]``. ``table`` is a copy of theirs."""
        # With the rate times √b, dividing 1 + n by b makes a row count b times.
        boost = max(defaults.BOOST_PER_WORKER * workers, 1)
        longest = max(workers / defaults.STEADY_WORKERS, 1)
        if boost > 1:
            sums = 1 + table[..., ACCUMULATORS]
            table[..., ACCUMULATORS] = np.clip(boost / longest**2, sums / boost, sums * boost) - 1
        rate = (self.settings.learning_rate or 0) * math.sqrt(boost)
        settings = replace(
            self.settings, learning_rate=rate, seed=(self.settings.seed + seed) % 2**63
        )
        examples = replace(examples, weights=np.asarray(examples.weights) * self.weight_scale)
        start = self.fit_of(table, features)
        weights = start.weights
        problem = Problem(self.task, len(features), examples, weights.outputs, weights.fields)
        problem = replace(problem, loss=self.loss, by_request=self.by_request)
        learner = self.kind(problem, settings, start)
        try:
            learner.run_epoch(lambda rows: None)
        except DivergedError:
            raise InputError("training diverged; lower the learning rate") from None
        step = table_of(*learner.current(copy=False), spare=2)
        step[..., :-2] -= table
        step[..., -2:] = _closed(table, step, rate)
        return step

    def apply(self, table: Floats, rows: Positions, total: Floats) -> None:
        """Move these rows of the table, given the sum of the workers' steps."""
        closed = _closed(table[rows, :, :SLOTS], total, self.settings.learning_rate or 0)
        shares = closed / np.maximum(total[..., -2:], 1e-30)
        total[..., WEIGHT] *= shares[..., 0]
        total[..., SLOTS:-2] *= shares[..., 1:]
        table[rows] += total[..., :-2]

    def fit_of(self, table: Floats, features: Positions) -> Fit:
        """The model and optimiser state in a table, whose rows are these features."""
        blocks = np.ascontiguousarray(table[:-1, :, SLOTS:]).reshape(1, len(table) - 1, -1)
        fields = None if self.fields is None else self.fields[features]
        bias, linear = table[-1, :, WEIGHT].astype(np.float64), table[:-1, :, WEIGHT].copy()
        state = self.scales | {
            "feature_slots": table[:-1, None, :, 1:SLOTS],
            "bias_slots": table[-1, :, 1:SLOTS],
        }
        if "feature_scales" in state:
            state["feature_scales"] = state["feature_scales"][features]
        weights = Weights.of_blocks(
            self.settings.model, self.task, bias, linear, blocks, self.settings.rank or 0, fields
        )
        return Fit(weights, self.settings, state=state)


def _closed(table: Floats, step: Floats, rate: float) -> Floats:
    before, added = 1 + table[..., ACCUMULATORS], step[..., ACCUMULATORS] + np.float32(1e-12)
    growth = added / (np.sqrt(before + added) + np.sqrt(before))
    return -np.expm1(np.float32(-2 * defaults.COUPLING * rate) * growth)


def table_of(weights: Weights, state: Arrays, spare: int = 0) -> Floats:
    width = weights.blocks.shape[2] // weights.outputs
    table = np.zeros((weights.n_features + 1, weights.outputs, SLOTS + width + spare), np.float32)
    table[:-1, :, WEIGHT], table[-1, :, WEIGHT] = weights.linear, weights.bias
    table[:-1, :, 1:SLOTS] = state["feature_slots"][:, 0]
    table[-1, :, 1:SLOTS] = state["bias_slots"]
    table[:-1, :, SLOTS : SLOTS + width] = weights.blocks.reshape(*weights.linear.shape, width)
    return table
