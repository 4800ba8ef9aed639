"""Reading new rows as a trained model read its log."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any

from linrank.errors import InputError
from linrank.model.columns import Table
from linrank.model.model import Model
from linrank.model.records import Record
from linrank.model.schema import ColumnSpec, Schema
from linrank.ranker.intake import located, require_label
from linrank.ranker.logs import LabelledRows, labelled
from linrank.tables.sources import RawTable, Source, open_table


def as_records(rows: Source) -> list[Record] | None:
    """The rows, if they are one mapping of values or a list of them."""
    if isinstance(rows, Mapping) and not all(map(_is_column, rows.values())):
        return [rows]
    return rows if isinstance(rows, list) and all(isinstance(r, Mapping) for r in rows) else None


def open_rows(
    rows: Source, schema: Schema, n_jobs: int | None, empty_rows: bool = False
) -> RawTable:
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
    model: Model, rows: Source, n_jobs: int | None, weight: str | None = None
) -> Iterator[LabelledRows]:
    schema, label = model.schema, model.target.column
    if weight is not None:
        schema = with_weight(schema, weight)
    raw = open_rows(rows, schema, n_jobs)
    names = [*schema.features, label, *filter(None, [schema.weight])]
    for chunk, locate in located(_chunks(raw, schema, names), raw):
        require_label(chunk, label, raw)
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
