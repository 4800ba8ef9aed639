"""From a DataFrame of raw columns to the model that ``linrank.Ranker`` would make of them."""

import time
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
from pyspark.sql import DataFrame

from linrank.model.catalog import Catalog
from linrank.model.columns import Table
from linrank.model.model import Model
from linrank.model.schema import Schema
from linrank.model.target import Target
from linrank.progress import log as remarks
from linrank.ranker import preparation
from linrank.ranker.advice import advise
from linrank.ranker.learning import fill_untrained, report_of, with_odds
from linrank.ranker.logs import Log, labelled
from linrank.ranker.options import Options
from linrank.ranker.remembering import catalogs_of, read_sides, with_catalogs
from linrank.ranker.scoring import score_rows
from linrank.ranker.training import can_stop_on
from linrank.solvers import Examples, Settings
from linrank.spark.cluster import Shared, Value
from linrank.spark.columns import selected
from linrank.spark.counting import ClusterCensus
from linrank.spark.holdout import split
from linrank.spark.logs import ClusterLog
from linrank.spark.tables import ORIGIN, from_first_rows, header_of, locate, table_in
from linrank.spark.training import Trainer, widened
from linrank.tables.counting import encode_census

_SAMPLE_ROWS = 100_000  # To stop on, and for the metrics of the rows that were learnt.
_HOLDOUT_METRIC_ROWS = 1_000_000


class _PreparedLog(NamedTuple):
    schema: Schema
    target: Target
    log: ClusterLog
    catalogs: dict[str, Catalog]  # By role: "user" and "item".


def learn(frame: DataFrame, sides: dict[str, Any], options: Options, trainer: Trainer) -> Model:
    """A trial with rows held out, and then a fit on every row, as in ``ranker.training``."""
    started = time.perf_counter()
    prepared = _prepare(frame, sides, options, trainer.most_workers(frame))
    log, settings = prepared.log, options.settings
    report: dict[str, Any] = {}
    if parts := split(log, prepared.schema, options.log.holdout, settings.seed):
        kept, unseen = parts
        settings, report = _trial(prepared, kept, unseen, options, trainer)
    model, _ = _fit(prepared, options, replace(settings, early_stopping=False), trainer)
    report = report or _judge_learnt(model, log)
    for advice in report["advice"]:
        remarks.warning(advice)
    report |= {"rows": log.n_rows, "seconds": time.perf_counter() - started}
    return replace(model, training=model.training | report)


def _prepare(frame: DataFrame, sides: dict[str, Any], options: Options, tasks: int) -> _PreparedLog:
    """``sides`` holds the side tables by role. The model keeps them, so they come to the driver."""
    sides = {role: s.toArrow() if isinstance(s, DataFrame) else s for role, s in sides.items()}
    raw_sides = preparation.open_sides(sides, options)
    headers = {role: header_of(s.origin, s.names, s.headerless) for role, s in raw_sides.items()}
    decide = partial(preparation.log_columns, sides=headers, options=options)
    roles, kinds, specs = from_first_rows(frame, decide)
    log = ClusterLog(frame, frame.count(), dict(specs), tasks)
    side_tables = read_sides(raw_sides, roles, kinds, specs)

    header, label = header_of(ORIGIN, frame.columns), roles["label"]
    has_classes = specs[label].kind != "number" and options.log.threshold is None
    labels = log.labels(label) if has_classes else None
    target = preparation.target_of(labels, header, label, kinds, options)
    preparation.check_labels(target, header, options, partial(log.label_counts, target))
    catalogs = catalogs_of(log, list(log.specs), side_tables, roles, kinds, specs)
    return _PreparedLog(preparation.schema_of(header, roles, kinds, specs), target, log, catalogs)


def _trial(
    prepared: _PreparedLog, kept: ClusterLog, unseen: ClusterLog, options: Options, trainer: Trainer
) -> tuple[Settings, dict[str, Any]]:
    """What a fit without the held-out rows chose, and how it did."""
    catalogs, known = dict(prepared.catalogs), unseen.n_rows
    if users := catalogs.get("user"):
        held = unseen.latest_rows(users.id_column, [], None)
        rows, counts = users.rows_of(held.table[users.id_column]), users.log_counts.copy()
        np.subtract.at(counts, rows, held.counts)
        catalogs["user"] = replace(users, log_counts=counts.clip(0))
        known = int(held.counts[counts[rows] > 0].sum())
    validation = unseen.sample(_SAMPLE_ROWS) if can_stop_on(unseen.n_rows, known) else None
    earlier = prepared._replace(log=kept, catalogs=catalogs)
    model, settings = _fit(earlier, options, options.settings, trainer, validation)
    sample = unseen.sample(_HOLDOUT_METRIC_ROWS, prepared.schema.user)
    holdout = _in_one_task(_metrics, model, sample)
    report = {"history": model.training["history"], "holdout": holdout}
    return settings, report | _judge_learnt(model, kept)


def _fit(
    prepared: _PreparedLog,
    options: Options,
    settings: Settings,
    trainer: Trainer,
    validation: ClusterLog | None = None,
) -> tuple[Model, Settings]:
    """Count, encode and learn. The settings come back with every choice filled in."""
    schema, target, log, catalogs = prepared
    names, specs = list(log.specs), list(log.specs.values())

    def encode(batch: pa.RecordBatch) -> Examples:
        rows = labelled(table_in(batch, specs), target, schema.weight, locate)
        encoded = shared.value.transform(join.value(rows.table), 1)
        return Examples(encoded, rows.labels, rows.weights)

    frame, classified = selected(log.frame, names), target.task != "regression"
    to_stop_on = validation and selected(validation.frame, names)
    with Shared(frame, partial(with_catalogs, catalogs, schema.features)) as join:
        encoding = encode_census(ClusterCensus(schema, options.features, log, join), ())
        fields = encoding.feature_fields if settings.model == "ffm" else None
        with (
            Shared(frame, encoding) as shared,
            trainer.pack(frame, encode, classified, fields, settings, to_stop_on) as data,
        ):
            fit = trainer.fit(data, target.task, target.outputs, fields, settings)

    weights = widened(fit.weights, data.survey.features, encoding.n_features, fields)
    trained = np.zeros(encoding.n_features, bool)
    trained[data.survey.features] = data.survey.counts > 0
    fill_untrained(weights, encoding, trained)
    parts = schema, target, encoding, with_odds(weights, options.log.rate)
    users, items = catalogs.get("user"), catalogs.get("item")
    return Model(*parts, users, items, training=report_of(fit, options, [])), fit.settings


def _judge_learnt(model: Model, log: ClusterLog) -> dict[str, Any]:
    """The part of the report that comes from the rows that the model learnt."""
    n_rows = log.n_rows

    def judge(model: Model, sample: Log) -> dict[str, Any]:
        return {"train": _metrics(model, sample), "advice": advise(model, sample, n_rows)}

    return _in_one_task(judge, model, log.sample(_SAMPLE_ROWS))


def _metrics(model: Model, log: Log) -> dict[str, Any]:
    return score_rows(model, log, 1, model.training["negative_rate"]).summary()


def _in_one_task(work: Callable[[Model, Log], Value], model: Model, sample: ClusterLog) -> Value:
    """Do work that is written for a local log."""

    def run(tables: list[Table]) -> Value:
        own = shared.value
        chunks = [labelled(own.complete(t), own.target, own.schema.weight, locate) for t in tables]
        return work(own, Log(sum(table.n_rows for table in tables), lambda: iter(chunks)))

    with Shared(sample.frame, model) as shared:
        return sample.in_one_task(list(sample.specs), run)
