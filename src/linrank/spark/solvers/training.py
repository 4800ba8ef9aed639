"""From a DataFrame and a way to encode its batches to weights, for estimators and ``Ranker``."""

from contextlib import AbstractContextManager
from dataclasses import dataclass, replace
from typing import Self, cast

import numpy as np
from pyspark.sql import DataFrame

from linrank import defaults, solvers
from linrank.config import Settings, Task
from linrank.errors import check_range
from linrank.kernels.rows import Codes, Positions
from linrank.kernels.text import ABSENT
from linrank.models.family import FAMILIES, Weights
from linrank.solvers.online import OnlineLearner
from linrank.solvers.problem import Fit, Problem
from linrank.solvers.sgd import beside, fit_online
from linrank.spark.sessions import cluster_cores
from linrank.spark.solvers.linear import fit_linear
from linrank.spark.solvers.online import ClusterExamples
from linrank.spark.solvers.packing import Batched, Packed, Sharing, packed


@dataclass(frozen=True)
class Trainer:
    """``workers`` is the most tasks in a round; None is the cluster's cores.

    Fewer are used where each would get under ``task_rows`` rows a round: they would spend longer
    starting than learning.
    """

    workers: int | None = None
    task_rows: int = defaults.MIN_TASK_ROWS

    def __post_init__(self) -> None:
        check_range("the number of workers", self.workers, 1, whole=True)
        check_range("the least rows of a task", self.task_rows, 1, whole=True)

    def on(self, frame: DataFrame) -> Self:
        """With as many workers as this DataFrame's cluster has cores, unless it was told."""
        return replace(self, workers=self.workers or cluster_cores(frame))

    @property
    def most_workers(self) -> int:
        return cast(int, self.workers)

    def pack(
        self,
        rows: Batched,
        classified: bool,
        first: Positions,
        is_online: bool,
        seed: int,
        validation: Batched | None = None,
    ) -> AbstractContextManager[Packed]:
        rounds = defaults.FEWEST_ROUNDS if is_online else 1
        sharing = Sharing(self.most_workers, self.task_rows, rounds, seed)
        return packed(rows, classified, first, sharing, validation)


def is_exact(settings: Settings) -> bool:
    return "exact" in FAMILIES[settings.model].solvers and settings.solver != "sgd"


def fit_vectors(
    data: Packed, task: Task, outputs: int, fields: Codes | None, settings: Settings
) -> Fit:
    """``fields`` is for every feature. The weights are for those of ``data.survey``."""
    if is_exact(settings):
        return fit_linear(data, task, outputs, settings)
    features = data.survey.features
    examples, held = ClusterExamples.of(
        data, settings.validation_fraction * settings.early_stopping
    )
    fields = None if fields is None else fields[features]
    problem = Problem(task, len(features), examples, outputs, fields, held)
    problem.check(settings)
    return fit_online(problem, settings, None, beside(examples, OnlineLearner))


def fit_problem(problem: Problem, settings: Settings, start: Fit | None) -> Fit:
    """A ``Ranker``'s fit. Online passes take the settings that the local solver would choose."""
    data = cast(ClusterExamples, problem.examples).data
    if is_exact(settings) and problem.loss is None:
        return fit_linear(data, problem.task, problem.outputs, settings)
    if settings.early_stopping and problem.validation is None:
        examples, held = ClusterExamples.of(data, settings.validation_fraction)
        problem = replace(problem, examples=examples, validation=held)
    return solvers.fit(problem, settings, start)


def widened(weights: Weights, features: Positions, size: int, fields: Codes | None) -> Weights:
    """Weights for these features, as weights for all ``size`` features. The others get zeros."""
    sources = np.full(size, ABSENT)
    sources[features] = np.arange(len(features))
    return weights.take(sources, fields)
