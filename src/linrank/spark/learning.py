"""From a DataFrame of raw columns to the model that ``linrank.Ranker`` would make of them."""

import time
from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from types import SimpleNamespace
from typing import Any

import numpy as np
import pyarrow as pa
from pyspark.sql import DataFrame

from linrank.errors import InputError
from linrank.model.catalog import Catalog
from linrank.model.columns import Table
from linrank.model.encoding import Encoding
from linrank.model.model import Model
from linrank.model.schema import Schema
from linrank.model.target import Target
from linrank.model.weights import Weights
from linrank.ranker.learning import fill_untrained, report_of, with_odds
from linrank.ranker.logs import labelled
from linrank.ranker.options import Options
from linrank.ranker.preparation import log_columns, schema_of, target_of
from linrank.ranker.remembering import catalogs_of, read_sides
from linrank.solvers import Examples
from linrank.solvers.dispatch import MAX_FIELDS
from linrank.solvers.settings import check_range
from linrank.spark.cluster import Shared
from linrank.spark.counting import ClusterCensus, ClusterLog
from linrank.spark.tables import ORIGIN, from_first_rows, selected, table_in
from linrank.spark.training import Trainer, widened
from linrank.tables.counting import encode_census
from linrank.tables.sources import open_table


def learn(frame: DataFrame, sides: dict[str, Any], options: Options, trainer: Trainer) -> Model:
    """``sides`` holds the side tables by role. The model keeps them, so they come to the driver."""
    started = time.perf_counter()
    raw_sides = {
        role: open_table(side.toArrow() if isinstance(side, DataFrame) else side)
        for role, side in sides.items()
    }
    headers: list[Any] = [_header(side.names) for side in raw_sides.values()]
    roles, kinds, specs = from_first_rows(frame, lambda raw: log_columns(raw, headers, options))
    log, header = (
        ClusterLog(frame, dict(specs), trainer.most_workers(frame)),
        _header(frame.columns),
    )
    side_tables = read_sides(raw_sides, roles, kinds, specs)
    target = target_of(log.labels(roles["label"]), header, roles["label"], options.log)
    catalogs = catalogs_of(log, list(log.specs), side_tables, roles, kinds, specs)
    schema = schema_of(header, roles, kinds, specs)

    with Shared(frame, partial(_joined, list(catalogs.values()), schema.features)) as join:
        encoding = encode_census(ClusterCensus(schema, options.features, log, join), ())
        weights, report = _train(log, join, schema, target, encoding, options, trainer)
    report["seconds"] = time.perf_counter() - started
    users, items = catalogs.get("user"), catalogs.get("item")
    return Model(schema, target, encoding, weights, users, items, training=report)


def _train(
    log: ClusterLog,
    join: Shared[Any],
    schema: Schema,
    target: Target,
    encoding: Encoding,
    options: Options,
    trainer: Trainer,
) -> tuple[Weights, dict[str, Any]]:
    """A trial with rows held out finds the number of passes, and then every row is learnt."""
    specs, settings, holdout = list(log.specs.values()), options.settings, options.log.holdout
    fields = encoding.feature_fields if settings.model == "ffm" else None
    if fields is not None:
        check_range("the number of fields", len(encoding.field_names), 1, MAX_FIELDS)
        if target.task == "multiclass":
            raise InputError("FFM takes two classes or a number; for several, use FM or LR")
    settings = replace(settings, early_stopping=holdout > 0, validation_fraction=holdout or 0.1)

    def encode(batch: pa.RecordBatch) -> Examples:
        rows = labelled(table_in(batch, specs), target, schema.weight, lambda row: ORIGIN)
        return Examples(
            shared.value.transform(join.value(rows.table), 1), rows.labels, rows.weights
        )

    frame, classified = selected(log.frame, list(log.specs)), target.task != "regression"
    with (
        Shared(frame, encoding) as shared,
        trainer.pack(frame, encode, classified, fields, settings) as data,
    ):
        if classified and np.count_nonzero(data.survey.masses) < 2:
            raise InputError(f"{target.column!r} has only one class; give rows of both outcomes")
        fit = trial = trainer.fit(data, target.task, target.outputs, fields, settings)
        if trainer.holds_out(data, settings):
            fit = trainer.fit(data, target.task, target.outputs, fields, trial.settings)
    survey = data.survey
    weights = widened(fit.weights, survey.features, encoding.n_features, fields)
    trained = np.zeros(encoding.n_features, bool)
    trained[survey.features] = survey.counts > 0
    fill_untrained(weights, encoding, trained)
    report = report_of(fit, options, []) | {"rows": survey.n_rows, "history": trial.history}
    return with_odds(weights, options.log.negative_rate or 1), report


def _header(names: Sequence[str]) -> Any:
    """Stands for a table, where only its names are needed."""
    return SimpleNamespace(origin=ORIGIN, names=list(names), headerless=False, sparse_format=None)


def _joined(catalogs: Sequence[Catalog], features: Sequence[str], table: Table) -> Table:
    for catalog in catalogs:
        table = catalog.join(table, features)
    return table
