"""Reading new rows as a model read its log, and predicting for them."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from linrank.errors import InputError
from linrank.features.columns import INDEXED_FEATURES, ColumnSpec, Schema, Table, check_requests
from linrank.features.encoding import TableEncoding
from linrank.features.target import LabelledRows, labelled
from linrank.features.types import Record
from linrank.features.types.category import CategoryField
from linrank.io.tables import RawTable, Source, located, require_label
from linrank.kernels.rows import Doubles, Rows
from linrank.models.model import Model
from linrank.progress import logger
from linrank.solvers.gpu import scorer_on


def as_records(rows: Source) -> list[Record] | None:
    """The rows, if they are one mapping of values or a list of them."""
    if isinstance(rows, Mapping) and not all(map(_is_column, rows.values())):
        return [rows]
    return rows if isinstance(rows, list) and all(isinstance(r, Mapping) for r in rows) else None


def open_rows(
    rows: Source, schema: Schema, n_jobs: int | None, empty_rows: bool = False
) -> RawTable:
    from linrank.io.sources import open_table  # Ranking needs no reader.

    if isinstance(rows, RawTable):
        return rows
    raw = open_table(rows, schema=schema, n_jobs=n_jobs, empty_rows=empty_rows)
    if raw.sparse_format != schema.sparse_format:
        form = schema.sparse_format or "a table"
        raise InputError(f"{raw.origin} is in another form than the log; give {form}")
    return raw


def read_chunks(
    model: Model, rows: Source, names: Sequence[str], n_jobs: int | None
) -> Iterator[Table]:
    """Those of the named columns that the rows have, and their ids."""
    if (records := as_records(rows)) is not None:
        return iter([model.table_of(records, names)])
    return _chunks(open_rows(rows, model.schema, n_jobs, True), model.schema, names)


def read_labelled(
    model: Model,
    rows: Source,
    n_jobs: int | None,
    weight: str | None = None,
    also: Sequence[str] = (),
) -> Iterator[LabelledRows]:
    schema, label = model.schema, model.target.column
    if weight is not None:
        schema = with_weight(schema, weight)
    raw = open_rows(rows, schema, n_jobs)
    names = [*model.inputs, *also, *schema.request, label, *filter(None, [schema.weight])]
    for chunk, locate in located(_chunks(raw, schema, names), raw):
        require_label(chunk, label, raw)
        for name in set(schema.request) - {schema.user, schema.time}:
            check_requests(chunk, name)
        if weight is not None and weight not in chunk:
            raise InputError(f"{raw.origin} has no column {weight!r}; check --weight")
        yield labelled(chunk, model.target, schema.weight, locate)


def with_weight(schema: Schema, name: str) -> Schema:
    """The schema with row weights in this column."""
    if name in schema.features or name == schema.label:
        raise InputError(f"the model learns from {name!r}; put row weights in another column")
    spec = ColumnSpec(name, "number", "the weight column")
    return replace(schema, columns=schema.columns | {name: spec}, weight=name)


def _chunks(raw: RawTable, schema: Schema, names: Sequence[str]) -> Iterator[Table]:
    wanted = {*names, schema.user, schema.item}
    return raw.chunks([spec for name, spec in schema.columns.items() if name in wanted])


def _is_column(value: Any) -> bool:
    return hasattr(value, "__len__") and not isinstance(value, str)


class Predictor:
    """Predicts for chunks, and counts the values in them that have no feature of their own."""

    def __init__(self, model: Model, n_jobs: int | None = None, device: str = "cpu") -> None:
        self._model, self._n_jobs = model, n_jobs
        self._scores = scorer_on(device, model.weights, n_jobs)
        self._counts = np.zeros(model.encoding.n_features, np.int64)
        self._offered = 0  # Rows of a table, or entries of libsvm lines.

    def predict(self, table: Table) -> Doubles:
        rows = self._model.encode(table, self._n_jobs)
        self._count(table, rows)
        return self._model.predictions(table, rows, self._scores(rows))

    def unseen_shares(self) -> dict[str, float]:
        """By column, the share of values that were unseen in training, or too rare."""
        encoding, offered = self._model.encoding, max(self._offered, 1)
        if not isinstance(encoding, TableEncoding):
            return {INDEXED_FEATURES: float(self._offered - self._counts.sum()) / offered}
        return {
            field.name: float(self._counts[start] / offered)
            for field, start in zip(encoding.fields, encoding.starts, strict=False)
            if isinstance(field, CategoryField)
        }

    def _count(self, table: Table, rows: Rows) -> None:
        self._counts += rows.feature_counts(len(self._counts))
        indexed = self._model.schema.sparse_format is not None
        self._offered += table[INDEXED_FEATURES].rows.n_entries if indexed else table.n_rows


def remark_on_unseen(shares: dict[str, float]) -> None:
    if worst := sorted((name for name in shares if shares[name]), key=lambda name: -shares[name]):
        listed = ", ".join(f"{name} {shares[name]:.2%}" for name in worst[:8])
        logger.info("Values that were unseen or rare in training: %s.", listed)
