"""FM and FFM on a cluster: passes of AdaGrad, in rounds that end with the workers' steps merged."""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace

import numpy as np
from pyspark.sql import DataFrame
from pyspark.sql.functions import col

from linrank import defaults
from linrank.config import Settings, Task
from linrank.errors import InputError
from linrank.kernels.optimizers import SLOTS, WEIGHT
from linrank.kernels.rows import Codes, Floats, Positions, Rows
from linrank.models.family import Weights
from linrank.solvers.online import OnlineLearner
from linrank.solvers.parameters import Forgetting, Parameters
from linrank.solvers.problem import Examples, Fit, Problem, RemoteExamples, joined
from linrank.solvers.sgd import LearnerType, weight_factor
from linrank.spark.cluster import Batches, KeyedSum, KeyedSums, on_one_executor, summed, task_number
from linrank.spark.sessions import Shared, Value
from linrank.spark.solvers.merging import ACCUMULATORS, Learning, Schedule, table_of
from linrank.spark.solvers.packing import Packed, Survey, compacted, examples_in, in_order
from linrank.storage import Arrays


@dataclass(frozen=True, eq=False)
class ClusterExamples(RemoteExamples):
    """The pieces whose keys lie from ``first`` to ``stop``, which hold about ``n_rows``."""

    data: Packed
    pieces: DataFrame
    n_rows: int
    first: float = 0.0
    stop: float = 1.0

    @classmethod
    def of(cls, data: Packed, held: float = 0) -> "tuple[ClusterExamples, ClusterExamples | None]":
        """Those to learn from, and those to stop on: the packed ones, or this share of the rest."""
        whole = cls(data, data.pieces, data.survey.n_rows)
        if data.validation is not None:
            return whole, cls(data, data.validation, data.n_validation_rows, stop=0)
        if (n_held := round(held * whole.n_rows)) < defaults.MIN_VALIDATION_ROWS:
            return whole, None
        kept = replace(whole, n_rows=whole.n_rows - n_held, first=held)
        return kept, replace(whole, n_rows=n_held, stop=held)

    @property
    def mean_label(self) -> float:
        weight, labels, _ = self.data.survey.moments
        return float(labels / weight)

    def chunks(self, random: np.random.Generator) -> Iterator[Examples]:
        yield self.data.survey.stand_in()

    def gather(self, work: Callable[[Examples], Value]) -> Value:
        def task(batches: Batches) -> list[Value] | None:
            parts = [examples_in(batch) for batch in batches if batch.num_rows]
            return [shared.value(joined(parts))] if parts else None

        with Shared(self.pieces, work, for_one_round=True) as shared:
            # Where requests are few and long, a sample may miss them all.
            for share in dict.fromkeys([min(1, defaults.VALIDATION_ROWS / self.n_rows), 1]):
                if found := on_one_executor(in_order(self.part(0, share).repartition(1)), task):
                    return found[0]
        raise InputError("too few rows are held out to stop on; hold out more")

    def learner(
        self, kind: LearnerType, problem: Problem, settings: Settings, start: Fit | None
    ) -> "_ClusterLearner":
        if settings.l1 or settings.optimizer != "adagrad":
            raise InputError("Spark's passes are plain AdaGrad; drop --l1 and --optimizer")
        return _ClusterLearner(self, kind, problem, settings)

    def part(self, start: float, stop: float) -> DataFrame:
        """The pieces between these shares of them. Those that were never shuffled come whole."""
        if self.first == self.stop:
            return self.pieces
        low, high = np.interp([start, stop], [0, 1], [self.first, self.stop]).tolist()
        return self.pieces.where((col("key") >= low) & (col("key") < high))


class _ClusterLearner:
    """A ``Learner`` whose features are those of the survey."""

    def __init__(
        self, examples: ClusterExamples, kind: LearnerType, problem: Problem, settings: Settings
    ) -> None:
        self._examples, self._learnt, survey = examples, 0, examples.data.survey
        self._forgetting = Forgetting(problem, settings, None)
        sketch = _sketch(survey, problem.task)
        start = None
        if kind is not OnlineLearner:  # It knows its own intercept, and its first sums.
            weights, state = kind(replace(problem, examples=sketch), settings, None).current(False)
            start = Fit(weights, settings, state=state)
        parameters = Parameters(problem, settings, sketch, 1, start)
        parameters.start_features(sketch.rows.feature_counts(problem.n_features))
        if settings.fit_intercept and start is None:
            parameters.biases[:, WEIGHT] = survey.best_constant(problem.task, problem.outputs)
        weights, state = parameters.current(copy=False)
        data, n_fields = examples.data, problem.n_fields * weights.family.is_field_aware
        self._schedule = Schedule(examples.n_rows, data.workers, data.task_rows, n_fields)
        self._table = table_of(weights, state)
        self._first_sums = self._table[0, :, ACCUMULATORS].copy()
        self._learning = Learning(
            problem.task,
            replace(settings, n_jobs=1, epochs=1),
            weights.fields,
            {name: each for name, each in state.items() if not name.endswith("slots")},
            weight_factor(float(survey.moments[0]) / survey.n_rows),
            problem.loss,
            problem.by_request,
            kind,
        )

    def run_epoch(self, advance: Callable[[float], None]) -> None:
        examples, data, done = self._examples, self._examples.data, 0
        self._forgetting.begin_epoch(self._shrink)
        self._forgetting.count(data.survey.counts)
        for rows, tasks in self._schedule.rounds(self._learnt):
            shares = done / examples.n_rows, (done := done + rows) / examples.n_rows
            self._run_round(examples.part(*shares), tasks, self._learnt + done)
            advance(rows)
        self._learnt += done

    def current(self, copy: bool) -> tuple[Weights, Arrays]:
        """Always a copy, and without the optimiser's state, since no fit goes on from it."""
        weights = self._learning.fit_of(self._table, np.arange(len(self._table) - 1)).weights
        is_untrained = (self._table[:-1, :, ACCUMULATORS] == self._first_sums).all(axis=(1, 2))
        weights.blocks[:, is_untrained] = 0  # Their first vectors are only noise.
        return weights, {}

    def _shrink(self, linear_shares: Floats, factor_shares: Floats) -> None:
        self._table[:-1, :, WEIGHT] *= linear_shares
        self._table[:-1, :, SLOTS:] *= factor_shares[..., None]

    def _run_round(self, pieces: DataFrame, tasks: int, seed: int) -> None:
        def learn(batches: Batches) -> Iterator[KeyedSums]:
            if parts := [examples_in(batch) for batch in batches if batch.num_rows]:
                yield {"steps": step_of(*shared.value, joined(parts), tasks, seed + task_number())}

        with Shared(pieces, (self._learning, self._table), for_one_round=True) as shared:
            found = summed(pieces.coalesce(tasks), learn, tasks)
        if found:
            self._learning.apply(self._table, found["steps"].keys, found["steps"].values)


def last_of(fields: Codes | None) -> Positions:
    """A feature that every selection must hold, since an FFM's layout depends on its last field."""
    return np.array([0 if fields is None else fields.argmax()])


def step_of(
    learning: Learning, table: Floats, examples: Examples, tasks: int, seed: int
) -> KeyedSum:
    """One task's step, for the rows of the table that it touches."""
    if learning.kind is not OnlineLearner:  # It may draw any feature, as a negative's.
        step = learning.step(table.copy(), np.arange(len(table) - 1), examples, tasks, seed)
        rows = np.flatnonzero(step[..., ACCUMULATORS].any(axis=(1, 2)))
        return KeyedSum(rows, step[rows])
    examples, features = compacted(examples, last_of(learning.fields))
    rows = np.append(features, len(table) - 1)
    return KeyedSum(rows, learning.step(table.take(rows, axis=0), features, examples, tasks, seed))


def _sketch(survey: Survey, task: Task) -> Examples:
    """Two rows with the data's features, magnitudes and labels' spread, to choose scales from."""
    size = len(survey.features)
    rows = Rows(np.array([0, size, size]), np.arange(size, dtype=np.int32), survey.largest)
    if task != "regression":
        return Examples(rows, np.array([0.0, 1.0]))
    _, mean, square = survey.moments / survey.moments[0]
    return Examples(rows, mean + math.sqrt(max(square - mean**2, 0)) * np.array([-1, 1]))
