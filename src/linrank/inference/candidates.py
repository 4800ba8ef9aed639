"""Candidates, in whatever form they come, as rows of the items' catalogue."""

import os
from collections.abc import Iterable, Mapping, Sequence
from numbers import Real
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from linrank.errors import InputError
from linrank.features.catalog import Catalog
from linrank.features.columns import ColumnSpec, Table, same_names
from linrank.features.spellings import SEQUENCES
from linrank.features.types import Record, table_of
from linrank.kernels.rows import Positions
from linrank.models.family import Extras
from linrank.models.model import Model


class Candidates(NamedTuple):
    """The items' rows in the catalogue, their ids as given, and any columns given with them."""

    rows: Positions
    ids: Any
    given: Table | None = None
    # By column of ``given``: which candidates give it, if the others take the request's value.
    overriding: Mapping[str, NDArray[np.bool_]] = {}
    sparse: Extras | None = None  # Features that few of them have, already encoded.

    def take(self, places: Positions) -> "Candidates":
        masks = {name: mask[places] for name, mask in self.overriding.items()}
        given = self.given and self.given.take(places)
        sparse = self.sparse and Extras.of(self.sparse.for_each(len(self.rows)).take(places))
        return Candidates(self.rows[places], None, given, masks, sparse)


def candidates_of(
    source: Any, model: Model, items: Catalog, request: Record, ruled: Sequence[str] = ()
) -> Candidates:
    """From ids, mappings, a table or a file. None is the whole catalogue.

    The ``ruled`` columns are read too, whether or not the model knows them.
    """
    if source is None:
        return Candidates(items.listed_rows, items.ids)
    if not isinstance(source, list):
        if isinstance(source, Mapping) and np.isscalar(source.get(items.id_column)):
            source = [source]
        elif isinstance(source, str | os.PathLike | Mapping) or hasattr(source, "columns"):
            return _from_table(source, model, items, ruled)
        elif isinstance(source, Iterable):
            source = as_list(source)
        else:
            raise InputError(f"{source!r:.40} is no collection; give a list of ids, or a table")
    # Looking for mappings first would take longer than looking the ids up.
    if not (source and isinstance(source[0], Mapping)):
        try:
            spec = model.schema.columns[items.id_column]
            return Candidates(items.rows_of_values(source, spec), source)
        except InputError:
            if not any(isinstance(each, Mapping) for each in source):
                raise
    return _from_records(source, model, items, request, ruled)


def as_list(values: Any) -> list[Any]:
    """A collection's values, or one value alone."""
    values = values.tolist() if hasattr(values, "tolist") else values
    is_one = isinstance(values, str | bytes | Mapping) or not isinstance(values, Iterable)
    return [values] if is_one else list(values)


def _own_columns(model: Model, items: Catalog, ruled: Sequence[str]) -> list[str]:
    """What a candidate may say of itself."""
    schema = model.schema
    shown = [name for name, spec in schema.columns.items() if spec.kind == "shown"]
    stored = [name for typed in ruled for name in same_names(typed, list(items.table.columns))]
    return [
        name
        for name in dict.fromkeys([*model.inputs, *shown, *stored])
        if name not in (schema.user, schema.item, schema.position)
    ]


def _other_columns(ruled: Sequence[str], present: Sequence[str], read: Sequence[str]) -> list[str]:
    """Those that only the rules have a use for."""
    wanted = (typed for typed in ruled if not same_names(typed, read))
    return list({name for typed in wanted for name in same_names(typed, present)})


def _spec_of(name: str, records: Sequence[Record]) -> ColumnSpec:
    values = [record[name] for record in records if record.get(name) is not None]
    if any(isinstance(each, SEQUENCES) for each in values):
        return ColumnSpec(name, "tags")
    are_numbers = values and all(isinstance(each, Real) for each in values)
    return ColumnSpec(name, "number" if are_numbers else "category")


def _from_records(
    values: list[Any], model: Model, items: Catalog, request: Record, ruled: Sequence[str]
) -> Candidates:
    id_column = items.id_column
    records = model.respelled(
        [each if isinstance(each, Mapping) else {id_column: each} for each in values]
    )
    for place, record in enumerate(records):
        if id_column not in record:
            raise InputError(
                f"the one at index {place} lacks the item column {id_column!r}; add it"
            )
    ids, named = [record[id_column] for record in records], set().union(*records)
    names = [name for name in _own_columns(model, items, ruled) if name in named]
    others = _other_columns(ruled, list(map(str, named)), [id_column, *names]) if ruled else []
    if not (names or others):
        return Candidates(items.rows_of_values(ids, model.schema.columns[id_column]), ids)
    if (time := model.schema.time) in names and time in request:
        records = [{time: request[time], **record} for record in records]
    # A column that only some candidates give is, for the others, the request's or the stored one.
    of_request = {*request, *(model.users.table.columns if model.users else ())}
    shared = [name for name in names if name in of_request and name in model.schema.features]
    given = model.table_of(records, [name for name in names if name not in shared])
    specs = [model.schema.columns.get(name) or _spec_of(name, records) for name in shared + others]
    given = given.with_columns(table_of(records, specs).columns)
    masks = {name: np.array([name in record for record in records]) for name in shared}
    overriding = {name: mask for name, mask in masks.items() if not mask.all()}
    return Candidates(
        items.rows_of(given[id_column]), ids, given.select(names + others), overriding
    )


def _from_table(source: Any, model: Model, items: Catalog, ruled: Sequence[str]) -> Candidates:
    from linrank.io.sources import listed_ids, open_table

    schema, id_column = model.schema, items.id_column
    if listed := listed_ids(source, id_column):
        return Candidates(items.rows_of_values(listed, schema.columns[id_column]), listed)
    raw, names = open_table(source, schema=schema), _own_columns(model, items, ruled)
    others = _other_columns(ruled, raw.names, [id_column, *names])
    specs = [schema.columns.get(name) or raw.infer(name) for name in [id_column, *names, *others]]
    table = raw.read(specs)
    if id_column not in table:
        raise InputError(f"{raw.origin} lacks the item column {id_column!r}; add it")
    column, given = table[id_column], table.select(names + others)
    ids = np.array(column.values.strings(), object)[column.codes]
    if id_column in raw.names and hasattr(source, "__getitem__") and not isinstance(source, str):
        ids = _as_given(source, id_column, ids)
    return Candidates(items.rows_of(column), ids, given if given.columns else None)


def _as_given(frame: Any, id_column: str, spelled: Any) -> Any:
    """Integers for a column of integers, so that results match the caller's own table."""
    try:
        values = np.asarray(frame[id_column])
    except (TypeError, LookupError):  # A lazy table has no values to give.
        return spelled
    return values.tolist() if values.dtype.kind in "iu" and len(values) == len(spelled) else spelled
