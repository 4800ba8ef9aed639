"""FM and FFM on a cluster: passes of AdaGrad, in rounds that end with the workers' steps merged."""

import math
from collections.abc import Iterator
from dataclasses import replace

import numpy as np
from pyspark.sql import DataFrame
from pyspark.sql.functions import col

from linrank.errors import InputError
from linrank.kernels.optimizers import ENERGY, SLOTS, WEIGHT
from linrank.kernels.rows import Codes, Floats, Positions, Rows
from linrank.metrics import default_metric
from linrank.model.weights import Task
from linrank.solvers import Examples, Fit, Problem, Settings
from linrank.solvers.parameters import Parameters
from linrank.solvers.passes import MIN_VALIDATION_ROWS, validation_loss
from linrank.solvers.sgd import with_defaults
from linrank.spark.cluster import Batches, Shared, Tallies, Tally, tallied
from linrank.spark.merging import Learning, table_of
from linrank.spark.packing import Packed, Survey, all_examples, compacted, examples_in

ROUNDS_PER_PASS = 8
_MOST_TASK_ROWS = 500_000  # A task holds its rows of a round in memory.
_GROWTH = 0.5  # A round takes at most this share of the rows learnt so far.
_MIN_GAIN = 1e-4  # Relative.


def fit_online(
    data: Packed, task: Task, outputs: int, fields: Codes | None, settings: Settings, task_rows: int
) -> Fit:
    """Features are those of the survey. No task is given fewer than about ``task_rows`` rows."""
    if settings.l1 or settings.forgetting or settings.optimizer not in (None, "adagrad"):
        raise InputError("Spark's passes are plain AdaGrad; drop l1, forgetting and optimizer")
    survey = data.survey
    held = held_share(survey.n_rows, settings)
    sketch = _sketch(survey, task)
    problem = Problem(task, len(survey.features), _outline(survey), outputs, fields)
    settings = with_defaults(replace(problem, validation=sketch if held else None), settings)
    assert settings.epochs is not None
    learner = _ClusterLearner(data, problem, settings, sketch, task_rows)

    history: list[dict[str, float]] = []
    best, best_epoch, best_loss = learner.table, settings.epochs, math.inf
    for epoch in range(1, settings.epochs + 1):
        learner.run_pass(held)
        history.append({"epoch": epoch})
        if not held or math.isnan(loss := learner.loss(held)):
            continue
        history[-1][settings.metric or default_metric(task)] = abs(loss)
        if loss + _MIN_GAIN * abs(loss) < best_loss:
            best, best_epoch, best_loss = learner.table.copy(), epoch, loss
        elif epoch - best_epoch >= settings.patience:
            break
    best[~best[:, :, ENERGY].any(axis=1), :, SLOTS:] = 0  # Untrained features keep no noise.
    fit = learner.learning.fit_of(best, np.arange(problem.n_features))
    chosen = replace(settings, epochs=best_epoch, early_stopping=False)
    return Fit(fit.weights, chosen, history, fit.state)


def held_share(n_rows: int, settings: Settings) -> float:
    """The share of the rows that is kept to stop on."""
    share = settings.validation_fraction
    return share if settings.early_stopping and share * n_rows >= MIN_VALIDATION_ROWS else 0.0


class _ClusterLearner:
    def __init__(
        self, data: Packed, problem: Problem, settings: Settings, sketch: Examples, task_rows: int
    ) -> None:
        self._data, self._task_rows, self._learnt = data, task_rows, 0.0
        parameters = Parameters(problem, settings, sketch, 1, None)
        parameters.start_features(sketch.rows)
        if settings.fit_intercept:
            parameters.biases[:, WEIGHT] = data.survey.best_constant(problem.task)
        weights, state = parameters.current(copy=False)
        self.table = table_of(weights, state)
        scales = {name: each for name, each in state.items() if not name.endswith("slots")}
        self.learning = Learning(problem.task, replace(settings, n_jobs=1), weights.fields, scales)

    def run_pass(self, start: float) -> None:
        """Learn from the pieces whose key is ``start`` or more."""
        n_rows, workers = self._data.survey.n_rows, self._data.workers
        rows = workers * _MOST_TASK_ROWS
        while start < 1:
            if workers > 1:
                wanted = min(n_rows / ROUNDS_PER_PASS, _GROWTH * self._learnt)
                rows = round(np.clip(wanted, self._task_rows, workers * _MOST_TASK_ROWS))
            stop = start + rows / n_rows
            stop = 1 if stop + rows / n_rows / 4 > 1 else stop
            self._run_round(self._between(start, stop), min(workers, rows // self._task_rows or 1))
            self._learnt += (stop - start) * n_rows
            start = stop

    def loss(self, stop: float) -> float:
        """On the pieces whose key is under ``stop``: the mean over batches, or NaN."""
        fit = self.learning.fit_of(self.table, np.arange(len(self.table) - 1))
        settings = self.learning.settings

        def measure(batches: Batches) -> Iterator[Tallies]:
            for examples in map(examples_in, batches):
                if not math.isnan(loss := validation_loss(weights.value, examples, settings)):
                    yield {
                        "loss": Tally.of(np.asarray(examples.weights).sum() * np.array([loss, 1]))
                    }

        with Shared(self._data.pieces, fit.weights) as weights:
            found = tallied(self._between(0, stop), measure, self._data.workers)
        return float(np.divide(*found["loss"].dense())) if found else math.nan

    def _between(self, start: float, stop: float) -> DataFrame:
        return self._data.pieces.where((col("key") >= start) & (col("key") < stop))

    def _run_round(self, pieces: DataFrame, tasks: int) -> None:
        def learn(batches: Batches) -> Iterator[Tallies]:
            if (examples := all_examples(batches)) is not None:
                yield {"steps": _step(*shared.value, examples, tasks)}

        with Shared(pieces, (self.learning, self.table)) as shared:
            found = tallied(pieces.coalesce(tasks), learn, tasks)
        if found:
            self.learning.apply(self.table, found["steps"].keys, found["steps"].values)


def last_of(fields: Codes | None) -> Positions:
    """A feature that every selection must hold, since an FFM's layout depends on its last field."""
    return np.array([0 if fields is None else fields.argmax()])


def _step(learning: Learning, table: Floats, examples: Examples, tasks: int) -> Tally:
    examples, features = compacted(examples, last_of(learning.fields))
    rows = np.append(features, len(table) - 1)
    return Tally(rows, learning.step(table.take(rows, axis=0), features, examples, tasks))


def _outline(survey: Survey) -> Examples:
    """No data, only the numbers of rows and entries, which the default settings go by."""
    rows = Rows(np.array([0, survey.counts.sum()]), np.zeros(0, np.int32), None)
    return Examples(rows, np.broadcast_to(0.0, survey.n_rows))


def _sketch(survey: Survey, task: Task) -> Examples:
    """Two rows with the data's features, magnitudes and labels' spread, to choose scales from."""
    size = len(survey.features)
    rows = Rows(np.array([0, size, size]), np.arange(size, dtype=np.int32), survey.largest)
    if task != "regression":
        return Examples(rows, np.array([0.0, 1.0]))
    _, mean, square = survey.moments / survey.moments[0]
    return Examples(rows, mean + math.sqrt(max(square - mean**2, 0)) * np.array([-1, 1]))
