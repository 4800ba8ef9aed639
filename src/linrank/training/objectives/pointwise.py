"""The pointwise objective, in which each row is an example. The others are its subclasses."""

import math
from collections.abc import Sequence
from dataclasses import replace
from typing import Any, ClassVar, Self

from linrank.config import Config, Settings
from linrank.evaluation.pointwise import score_rows
from linrank.features.catalog import Catalog
from linrank.features.columns import ColumnSpec, Schema
from linrank.features.encoding import Encoding
from linrank.features.fitting import Counts
from linrank.features.types.base import Field
from linrank.metrics.pointwise import METRICS, default_metric
from linrank.models.family import Weights
from linrank.models.model import Model
from linrank.solvers.problem import Fit
from linrank.training.baselines import popularity_of
from linrank.training.catalogs import Specs
from linrank.training.dataset import Chunks, Dataset, Encoded, PreparedLog
from linrank.training.history.joining import with_history
from linrank.training.history.new_ids import without_new_ids, without_new_items
from linrank.training.history.replay import Replay

OBJECTIVES: dict[str, type["Objective"]] = {}
_TRAIN_METRIC_ROWS = 100_000


class Objective:
    """Log loss, softmax or squared error, as the task has it. Defining a subclass registers it."""

    name: ClassVar[str] = "pointwise"
    loss: ClassVar[Any] = None  # A kernel's loss, in place of the task's own.
    examples_per_row: ClassVar[int] = 1

    def __init_subclass__(cls) -> None:
        OBJECTIVES[cls.name] = cls

    def __init__(
        self, data: PreparedLog, config: Config, validation: Dataset | None = None
    ) -> None:
        self.data, self.config, self.validation = data, config, validation

    @classmethod
    def prepared(
        cls, data: PreparedLog, config: Config, has_trial: bool
    ) -> tuple["Objective", Replay | None]:
        """The objective for a first fit, on the log with all that it may learn from.

        With a replay, the rows have history, and the trial decides whether to keep it.
        """
        data = replace(data, popularity=popularity_of(data, config))
        data, replay = with_history(data, config, has_trial or bool(data.schema.request))
        return cls(data, replace(config, shares_numbers=_tries_knots(data.schema, config))), replay

    @classmethod
    def updating(cls, old: Model, data: PreparedLog, config: Config) -> Self:
        """The objective for an update of this model, on the new rows."""
        return cls(data, config)

    def on(self, data: PreparedLog, **options: Any) -> Self:
        """On the same rows, with other columns or options."""
        return type(self)(data, replace(self.config, **options), self.validation)

    @staticmethod
    def drop_columns(
        log: Dataset, names: Sequence[str], catalogs: dict[str, Catalog], specs: Specs
    ) -> list[str]:
        """Which of the log's own columns it cannot learn from."""
        return []

    def helpful_columns(self, models: Sequence[Model]) -> Sequence[ColumnSpec] | None:
        """The optional columns to keep, judged by models without them. None asks for a trial."""
        return None

    def examples(self, log: Dataset, seed: int) -> Dataset:
        """The rows that are counted and encoded."""
        return log

    def masked(self, log: Dataset, is_update: bool = False) -> Dataset:
        """The examples, once counted, with some ids out of vocabulary, to train that feature."""
        schema, history = self.data.schema, self.data.history
        if history is not None:
            return without_new_ids(log, schema, history)
        return without_new_items(log, schema) if schema.request and not is_update else log

    def own_fields(self, counts: Counts) -> list[Field]:
        """Fields that it adds to those of the columns."""
        return []

    def solve(self, encoded: Encoded, settings: Settings, start: Fit | None) -> Fit:
        """Fit the weights, afresh or from those of ``start``."""
        problem = replace(encoded.problem, loss=self.loss)
        return encoded.fit(problem, self.with_metric(settings), start)

    def with_metric(self, settings: Settings) -> Settings:
        """Where there are requests, the order within them is what counts."""
        task = self.data.target.task
        if not self.data.schema.request or task == "multiclass":
            return settings
        return settings.filled(metric="auc" if task == "binary" else "ndcg")

    def corrected(self, weights: Weights, encoding: Encoding, sign: int = 1) -> Weights:
        """Weights that fit the examples, corrected for how those were sampled; −1 undoes that.

        Keeping a share of the negatives divides the odds by it, which moves only the bias.
        """
        shift = sign * math.log(self.config.negative_rate or 1)
        return replace(weights, bias=weights.bias + shift) if shift else weights

    def finished(self, model: Model, is_trial: bool) -> Model:
        """With whatever the objective adds to a model after the solver's fit."""
        return model

    @staticmethod
    def unfinished(model: Model) -> Model:
        """Without those additions, which is what an update goes on from."""
        return model

    @staticmethod
    def score(model: Model, chunks: Chunks, config: Config) -> Any:
        """Labelled rows' results, whose ``summary`` gives the metrics."""
        return score_rows(model, chunks, config)

    @classmethod
    def measure(
        cls, model: Model, log: Dataset, config: Config, was_learnt: bool
    ) -> dict[str, Any]:
        """The metrics of training's report."""
        config, most = replace(config, device="cpu"), _TRAIN_METRIC_ROWS if was_learnt else None
        light = replace(
            model, optimizer_state={}, popularity=None if was_learnt else model.popularity
        )

        def summary(rows: Chunks) -> Any:
            return cls.score(light, rows, config).summary()

        return dict(log.gather(summary, most, model.schema.request))

    def held_out_loss(self, summary: dict[str, Any]) -> float:
        """What models are selected on: the metric asked for, or else the task's own."""
        name = self.with_metric(self.config.settings).metric or default_metric(
            self.data.target.task
        )
        if name in summary.get("requests", ()):
            return 1 - float(summary["requests"][name] or math.nan)  # Margins are shares of this.
        if name not in METRICS:
            return math.nan
        return METRICS[name].as_loss(summary.get(name))


OBJECTIVES[Objective.name] = Objective


def _tries_knots(schema: Schema, config: Config) -> bool:
    """Knots win where few requests must order many scores. On plain tables, bins did as well."""
    names = set(schema.features) - {schema.position}
    has_numbers = any(schema.columns[name].kind == "number" for name in names)
    is_open = not config.crosses() and config.bins == Config.bins
    return bool(schema.request) and has_numbers and is_open
