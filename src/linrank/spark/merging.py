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
steps would overshoot along them. So a worker starts from a smaller n₀: its longer steps stand in
for the other workers' steps, and it feels the stiffness that they would all meet together.
"""

from dataclasses import dataclass, replace

import numpy as np

from linrank.config import Settings, Task
from linrank.errors import InputError
from linrank.kernels.optimizers import ACCUMULATOR, FACTOR_ACCUMULATOR, SLOTS, WEIGHT
from linrank.kernels.rows import Codes, Floats, Positions
from linrank.models.family import Weights
from linrank.solvers.online import DivergedError, OnlineLearner
from linrank.solvers.problem import Examples, Fit, Problem
from linrank.storage import Arrays

_ACCUMULATORS = slice(ACCUMULATOR, FACTOR_ACCUMULATOR + 1)
_COUPLING = 4
_BOOST_PER_WORKER = 0.6  # Under a half, merged steps swing to and fro. More adds noise.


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

    def step(self, table: Floats, features: Positions, examples: Examples, workers: int) -> Floats:
        """Learn from rows whose feature i is ``features[i]``. ``table`` is a copy of theirs."""
        if (boost := _BOOST_PER_WORKER * workers) > 1:
            table[..., _ACCUMULATORS] = np.maximum(
                (1 + table[..., _ACCUMULATORS]) / boost**2 - 1, 0
            )
        examples = replace(examples, weights=np.asarray(examples.weights) * self.weight_scale)
        start = self.fit_of(table, features)
        weights = start.weights
        problem = Problem(self.task, len(features), examples, weights.outputs, weights.fields)
        learner = OnlineLearner(problem, self.settings, start)
        try:
            learner.run_epoch(lambda rows: None)
        except DivergedError:
            raise InputError("training diverged; lower the learning rate") from None
        step = table_of(*learner.current(copy=False), spare=2)
        step[..., :-2] -= table
        step[..., -2:] = self._closed(table, step)
        return step

    def apply(self, table: Floats, rows: Positions, total: Floats) -> None:
        """Move these rows of the table, given the sum of the workers' steps."""
        shares = self._closed(table[rows, :, :SLOTS], total) / np.maximum(total[..., -2:], 1e-30)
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

    def _closed(self, table: Floats, step: Floats) -> Floats:
        before, added = 1 + table[..., _ACCUMULATORS], step[..., _ACCUMULATORS] + np.float32(1e-12)
        growth = added / (np.sqrt(before + added) + np.sqrt(before))
        return -np.expm1(np.float32(-2 * _COUPLING * (self.settings.learning_rate or 0)) * growth)


def table_of(weights: Weights, state: Arrays, spare: int = 0) -> Floats:
    width = weights.blocks.shape[2] // weights.outputs
    table = np.zeros((weights.n_features + 1, weights.outputs, SLOTS + width + spare), np.float32)
    table[:-1, :, WEIGHT], table[-1, :, WEIGHT] = weights.linear, weights.bias
    table[:-1, :, 1:SLOTS] = state["feature_slots"][:, 0]
    table[-1, :, 1:SLOTS] = state["bias_slots"]
    table[:-1, :, SLOTS : SLOTS + width] = weights.blocks.reshape(*weights.linear.shape, width)
    return table
