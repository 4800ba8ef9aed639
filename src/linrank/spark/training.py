"""From a DataFrame and a way to encode its batches to weights, for estimators and ``Ranker``."""

from contextlib import AbstractContextManager
from dataclasses import dataclass

import numpy as np
from pyspark.sql import DataFrame

from linrank.config import Settings, Task
from linrank.errors import check_range
from linrank.kernels.rows import Codes, Positions
from linrank.kernels.text import ABSENT
from linrank.models.family import FAMILIES, Weights
from linrank.solvers.problem import Fit
from linrank.spark.linear import fit_linear
from linrank.spark.online import ROUNDS_PER_PASS, fit_in_rounds, last_of
from linrank.spark.packing import Batched, Packed, Sharing, packed

MIN_TASK_ROWS = 25_000


@dataclass(frozen=True)
class Trainer:
    """``workers`` is the most tasks in a round; None is the cluster's cores.

    Fewer are used where each would get under ``task_rows`` rows a round: they would spend longer
    starting than learning, and short steps merge badly.
    """

    workers: int | None = None
    task_rows: int = MIN_TASK_ROWS

    def __post_init__(self) -> None:
        check_range("the number of workers", self.workers, 1, whole=True)
        check_range("the least rows of a task", self.task_rows, 1, whole=True)

    def most_workers(self, frame: DataFrame) -> int:
        return int(self.workers or frame.sparkSession.sparkContext.defaultParallelism)

    def pack(
        self,
        rows: Batched,
        classified: bool,
        fields: Codes | None,
        settings: Settings,
        validation: Batched | None = None,
    ) -> AbstractContextManager[Packed]:
        online = not _is_exact(settings)
        least_rows = self.task_rows * (ROUNDS_PER_PASS if online else 1)
        sharing = Sharing(self.most_workers(rows[0]), least_rows, online, settings.seed)
        return packed(rows, classified, last_of(fields), sharing, validation)

    def fit(
        self, data: Packed, task: Task, outputs: int, fields: Codes | None, settings: Settings
    ) -> Fit:
        """``fields`` is for every feature. The weights are for those of ``data.survey``."""
        if _is_exact(settings):
            return fit_linear(data, task, outputs, settings)
        if fields is not None:
            fields = fields[data.survey.features]
        return fit_in_rounds(data, task, outputs, fields, settings, self.task_rows)


def _is_exact(settings: Settings) -> bool:
    return "exact" in FAMILIES[settings.model].solvers and settings.solver != "sgd"


def widened(weights: Weights, features: Positions, size: int, fields: Codes | None) -> Weights:
    """Weights for these features, as weights for all ``size`` features. The others get zeros."""
    sources = np.full(size, ABSENT)
    sources[features] = np.arange(len(features))
    return weights.take(sources, fields)
