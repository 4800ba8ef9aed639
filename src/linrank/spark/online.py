"""FM and FFM on a cluster: passes of AdaGrad, in rounds that end with the workers' steps merged."""

import math
from collections.abc import Callable, Iterator
from dataclasses import replace

import numpy as np
from pyspark.sql import DataFrame
from pyspark.sql.functions import col

from linrank import defaults
from linrank.config import Settings, Task
from linrank.errors import InputError
from linrank.kernels.optimizers import ACCUMULATOR, WEIGHT
from linrank.kernels.rows import Codes, Floats, Positions, Rows
from linrank.models.family import Weights
from linrank.solvers.epochs import run_epochs
from linrank.solvers.parameters import Parameters
from linrank.solvers.problem import Examples, Fit, Problem, joined
from linrank.solvers.selection import validation_loss
from linrank.solvers.sgd import weight_factor, with_defaults
from linrank.spark.cluster import Batches, KeyedSum, KeyedSums, Shared, summed
from linrank.spark.merging import Learning, table_of
from linrank.spark.packing import Packed, Survey, compacted, examples_in
from linrank.storage import Arrays

ROUNDS_PER_PASS = 8
_MOST_TASK_ROWS = 500_000  # A task holds its rows of a round in memory.
_GROWTH = 0.5  # A round takes at most this share of the rows learnt so far.


def fit_in_rounds(
    data: Packed, task: Task, outputs: int, fields: Codes | None, settings: Settings, task_rows: int
) -> Fit:
    """Features are those of the survey. No task is given fewer than about ``task_rows`` rows."""
    if settings.l1 or settings.forgetting or settings.optimizer not in (None, "adagrad"):
        raise InputError("Spark's passes are plain AdaGrad; drop l1, forgetting and optimizer")
    survey = data.survey
    held = _held_share(data, settings)
    sketch = _sketch(survey, task)
    problem = Problem(task, len(survey.features), survey.outline(), outputs, fields)
    problem.check(settings)
    if settings.early_stopping and (held or data.validation is not None):
        problem = replace(problem, validation=sketch)  # The real rows stay on the executors.
    settings = with_defaults(problem, settings)
    learner = _ClusterLearner(data, problem, settings, sketch, held, task_rows)
    return run_epochs(
        learner, settings, survey.n_rows, learner.loss if problem.validation else None
    )


def _held_share(data: Packed, settings: Settings) -> float:
    """The share of the pieces that is kept to stop on."""
    if not settings.early_stopping or data.validation is not None:
        return 0.0
    share = settings.validation_fraction
    return share if share * data.survey.n_rows >= defaults.MIN_VALIDATION_ROWS else 0.0


class _ClusterLearner:
    """A ``Learner`` that holds out the pieces whose key is under ``held``."""

    def __init__(
        self,
        data: Packed,
        problem: Problem,
        settings: Settings,
        sketch: Examples,
        held: float,
        task_rows: int,
    ) -> None:
        self._data, self._held, self._task_rows, self._learnt = data, held, task_rows, 0.0
        parameters = Parameters(problem, settings, sketch, 1, None)
        parameters.start_features(sketch.rows)
        if settings.fit_intercept:
            parameters.biases[:, WEIGHT] = data.survey.best_constant(problem.task, problem.outputs)
        weights, state = parameters.current(copy=False)
        self._table = table_of(weights, state)
        scales = {name: each for name, each in state.items() if not name.endswith("slots")}
        units = scales, weight_factor(float(data.survey.moments[0]) / data.survey.n_rows)
        self._learning = Learning(problem.task, replace(settings, n_jobs=1), weights.fields, *units)

    def run_epoch(self, advance: Callable[[float], None]) -> None:
        n_rows, workers = self._data.survey.n_rows, self._data.workers
        start, rows = self._held, workers * _MOST_TASK_ROWS
        while start < 1:
            if workers > 1:
                wanted = min(n_rows / ROUNDS_PER_PASS, _GROWTH * self._learnt)
                rows = round(np.clip(wanted, self._task_rows, workers * _MOST_TASK_ROWS))
            stop = start + rows / n_rows
            stop = 1 if stop + rows / n_rows / 4 > 1 else stop
            self._run_round(self._between(start, stop), min(workers, rows // self._task_rows or 1))
            self._learnt += (stop - start) * n_rows
            advance((stop - start) * n_rows)
            start = stop

    def current(self, copy: bool) -> tuple[Weights, Arrays]:
        """Always a copy, and without the optimiser's state, since no fit goes on from it."""
        weights = self._learning.fit_of(self._table, np.arange(len(self._table) - 1)).weights
        weights.blocks[:, ~self._table[:-1, :, ACCUMULATOR].any(axis=1)] = 0  # Untrained: no noise.
        return weights, {}

    def loss(self, weights: Weights) -> float:
        """On the held-out rows: the weighted mean over their batches, or NaN."""
        settings = self._learning.settings

        def measure(batches: Batches) -> Iterator[KeyedSums]:
            for examples in map(examples_in, batches):
                if not math.isnan(loss := validation_loss(shared.value, examples, settings)):
                    mass = np.asarray(examples.weights).sum()
                    yield {"loss": KeyedSum.of([mass * loss, mass])}

        pieces = self._between(0, self._held) if self._held else self._data.validation
        with Shared(pieces, weights) as shared:
            found = summed(pieces, measure, self._data.workers)
        return float(np.divide(*found["loss"].dense())) if found else math.nan

    def _between(self, start: float, stop: float) -> DataFrame:
        return self._data.pieces.where((col("key") >= start) & (col("key") < stop))

    def _run_round(self, pieces: DataFrame, tasks: int) -> None:
        def learn(batches: Batches) -> Iterator[KeyedSums]:
            if parts := [examples_in(batch) for batch in batches if batch.num_rows]:
                yield {"steps": _step(*shared.value, joined(parts), tasks)}

        with Shared(pieces, (self._learning, self._table)) as shared:
            found = summed(pieces.coalesce(tasks), learn, tasks)
        if found:
            self._learning.apply(self._table, found["steps"].keys, found["steps"].values)


def last_of(fields: Codes | None) -> Positions:
    """A feature that every selection must hold, since an FFM's layout depends on its last field."""
    return np.array([0 if fields is None else fields.argmax()])


def _step(learning: Learning, table: Floats, examples: Examples, tasks: int) -> KeyedSum:
    examples, features = compacted(examples, last_of(learning.fields))
    rows = np.append(features, len(table) - 1)
    return KeyedSum(rows, learning.step(table.take(rows, axis=0), features, examples, tasks))


def _sketch(survey: Survey, task: Task) -> Examples:
    """Two rows with the data's features, magnitudes and labels' spread, to choose scales from."""
    size = len(survey.features)
    rows = Rows(np.array([0, size, size]), np.arange(size, dtype=np.int32), survey.largest)
    if task != "regression":
        return Examples(rows, np.array([0.0, 1.0]))
    _, mean, square = survey.moments / survey.moments[0]
    return Examples(rows, mean + math.sqrt(max(square - mean**2, 0)) * np.array([-1, 1]))
