"""``Ranker`` for Spark: DataFrames of raw columns in, DataFrames of scores and rankings out."""

from contextlib import ExitStack
from typing import Any, Self

from pyspark.sql import DataFrame
from pyspark.sql import functions as sql

import linrank
from linrank.defaults import MIN_TASK_ROWS
from linrank.errors import InputError, check_range
from linrank.features.columns import Schema
from linrank.features.types import Record
from linrank.files import PathLike
from linrank.models.family import FAMILIES
from linrank.spark import history, scoring  # noqa: F401  (It registers its replay.)
from linrank.spark.columns import COMPUTED, ORIGIN, column_named, with_columns
from linrank.spark.dataset import ClusterReader
from linrank.spark.sessions import is_frame, require_frame, to_arrow
from linrank.spark.solvers.training import Trainer


class _LearningOnSpark(linrank.Ranker):
    trainer: Trainer
    cleanup: ExitStack

    def _reader(self, log: DataFrame, schema: Schema | None = None) -> ClusterReader:
        require_frame(log)
        config = self.config
        family = FAMILIES.get(config.model)
        solvers = {"auto", *{"sgd", "exact"}.intersection(family.solvers if family else ())}
        local_only = {
            "the model 'auto'": config.model == "auto",
            f"the solver {config.solver!r}": config.solver not in solvers,
            "a GPU": config.device != "cpu",
            "positives_only, but for an FM with no cross,": config.positives_only
            and (config.crosses() or not (family and family.shares_negatives)),
            "columns": config.columns,
            "pair_rates": config.pair_rates,
            "expand": config.expand,
        }
        for name in filter(local_only.get, local_only):
            raise InputError(f"{name} is not for Spark; drop it, or use linrank.Ranker")
        origin = ORIGIN if schema is None else "the validation DataFrame"
        return ClusterReader(log, self.trainer, self.cleanup, origin)


class Ranker:
    """Takes the arguments of ``linrank.Ranker``, and learns the same kind of model on a cluster.

    ``workers`` is the most tasks in a round, by default the cluster's cores. Fewer are used
    where each would get under ``min_task_rows`` rows.
    """

    def __init__(
        self,
        model: Any = "fm",
        *,
        workers: int | None = None,
        min_task_rows: int = MIN_TASK_ROWS,
        **options: Any,
    ) -> None:
        self._local = _LearningOnSpark(model, **options)
        self._local.trainer = Trainer(workers, min_task_rows)

    @classmethod
    def of(cls, local: linrank.Ranker) -> Self:
        """To score and rank on Spark with a ranker that has already learnt."""
        ranker = cls()
        ranker._local = _LearningOnSpark.of(local.model)
        return ranker

    @property
    def report(self) -> dict[str, Any]:
        """What training chose and measured, as in the local ``report``."""
        return self._local.report

    def to_local(self) -> linrank.Ranker:
        """The ordinary ranker, to inspect, update, save and serve."""
        return linrank.Ranker.of(self._local.model)

    def save(self, path: PathLike) -> None:
        """Write the ordinary model file, on the driver."""
        self._local.save(path)

    def fit(
        self,
        log: DataFrame,
        users: Any = None,
        items: Any = None,
        validation: DataFrame | None = None,
    ) -> Self:
        """Learn from every row. A side table is a DataFrame, or anything the local one takes.

        ``validation`` holds later rows to choose and measure on, in place of a holdout.
        """
        if is_frame(log) and is_frame(validation) and log.sameSemantics(validation):
            raise InputError("the validation DataFrame is the log itself; give other rows")
        # The model keeps the side tables, so they come to the driver.
        with ExitStack() as self._local.cleanup:
            self._local.fit(log, _collected(users), _collected(items), validation)
        return self

    def predict(self, rows: DataFrame, column: str = "score") -> DataFrame:
        """The rows, with what the local ``predict`` gives as one more column."""
        require_frame(rows)
        return with_columns(
            scoring.with_scores(self._local.model, rows), {column: sql.col(COMPUTED)}
        )

    transform = predict

    def rank(
        self,
        users: DataFrame,
        candidates: Any = None,
        context: Record | None = None,
        top: int = 10,
        exclude_seen: bool | None = None,
        exclude: DataFrame | None = None,
    ) -> DataFrame:
        """Each row of ``users`` with its ``top`` items: a ``rank`` from 1, the item, a ``score``.

        The other columns of ``users`` are context. ``exclude`` holds pairs of a user and an item
        to leave out, such as the log. The other arguments are those of the local ``rank``.
        """
        require_frame(users)
        check_range("top", top, 1, whole=True)
        model, requests = self._local.model, self._with_excluded(users, exclude)
        rankings = scoring.with_rankings(
            model,
            requests,
            sql.col("_excluded"),
            candidates=_collected(candidates),
            context=context,
            top=top,
            exclude_seen=exclude_seen,
        )
        ranked = rankings.select("*", sql.posexplode(COMPUTED).alias("_place", "_ranked"))
        columns = {
            "rank": sql.col("_place") + 1,
            str(model.schema.item): sql.col("_ranked.item"),
            "score": sql.col("_ranked.score"),
        }
        return with_columns(ranked, columns).drop("_place", "_ranked", "_excluded")

    def _with_excluded(self, users: DataFrame, pairs: DataFrame | None) -> DataFrame:
        if pairs is None:
            return users.withColumn("_excluded", sql.lit(None).cast("array<string>"))
        schema = self._local.model.schema
        if schema.user is None or schema.item is None:
            raise InputError("exclude needs a model that knows users and items; train with both")
        items = sql.collect_set(column_named(pairs, schema.item)).alias("_excluded")
        by_user = pairs.groupBy(column_named(pairs, schema.user).alias("_user")).agg(items)
        joined = users.join(by_user, column_named(users, schema.user) == sql.col("_user"), "left")
        return joined.drop("_user")


def _collected(table: Any) -> Any:
    return to_arrow(table) if is_frame(table) else table


def load(path: PathLike) -> Ranker:
    """Open any model file on the driver, to score and rank on Spark."""
    return Ranker.of(linrank.load(path))
