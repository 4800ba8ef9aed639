"""Reading the tables of users and items: for a fit, for an update, and as changes to observe."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from linrank.errors import InputError
from linrank.features.catalog import Catalog, check_ids
from linrank.features.columns import (
    Categories,
    ColumnSpec,
    Table,
    listed,
    same_names,
)
from linrank.io.events.records import Records, are_records
from linrank.io.sides import open_side
from linrank.io.tables import ColumnError, RawTable, Source, column_specs
from linrank.models.model import Model
from linrank.training.catalogs import Kinds, Roles, Specs


def read_sides(
    raw_sides: dict[str, RawTable], roles: Roles, kinds: Kinds, specs: Specs
) -> dict[str, Table]:
    """Read the side tables, and add their columns to ``specs``."""
    tables, logged = {}, list(specs)
    for role, names in stored_names(raw_sides, roles).items():
        raw, own = raw_sides[role], {}
        # An option may call a column by either name, but a bare c1 is the log's.
        asked = {} if raw.headerless else {name: kinds[name] for name in names if name in kinds}
        asked |= {name: kinds[stored] for name, stored in names.items() if stored in kinds}
        try:
            for name, spec in column_specs(raw, asked, skip=raw.names - names.keys()).items():
                stored, *_ = same_names(names[name], logged) or [names[name]]
                own[name] = specs.setdefault(stored, replace(spec, name=stored))
            tables[role] = read_side(raw, specs[roles[role]], own)
        except ColumnError as error:
            if error.column not in names or "ignore" in str(error):
                raise
            raise InputError(f"{error}, or name {names[error.column]!r} in --ignore") from None
    return tables


def stored_names(raw_sides: dict[str, RawTable], roles: Roles) -> dict[str, dict[str, str]]:
    """By role, the name in the model of each column of a side table, other than its id."""
    stored = {}
    for role, raw in raw_sides.items():
        if role not in roles:
            raise InputError(f"{raw.origin} is joined by id; name the id column with --{role}")
        # Both tables may have, say, a country; and neither may stand in for the label.
        others = [name for each in raw_sides.values() if each is not raw for name in each.names]
        taken, id_name = [*roles.values(), *others], _id_name(raw, roles[role])
        stored[role] = {
            name: f"{role}_{name}" if raw.headerless or same_names(name, taken) else name
            for name in raw.names
            if name != id_name
        }
    return stored


def _id_name(raw: RawTable, id_column: str) -> str:
    """A side table's column of ids. With no header, that is its first."""
    found = raw.names[:1] if raw.headerless else same_names(id_column, raw.names)
    if len(found) != 1:
        raise InputError(
            f"{raw.origin} has no column {id_column!r} to join on, only {listed(raw.names)}; "
            "put its ids in a column of that name"
        )
    return found[0]


def read_side(raw: RawTable, id_spec: ColumnSpec, specs: Specs) -> Table:
    """``specs`` goes from a column's name in the table to the spec that it is stored under."""
    id_name = _id_name(raw, id_spec.name)
    specs = {id_name: id_spec} | specs
    table = raw.read([replace(spec, name=name) for name, spec in specs.items()])
    if raw.headerless and same_names(id_spec.name, [table[id_name].cell(0)]):
        raise InputError(f"{raw.locate(0)} has numbers for column names; name them with words")
    check_ids(table[id_name], id_spec.name, raw.locate)
    return Table(table.n_rows, {specs[name].name: column for name, column in table.columns.items()})


def read_fresh(model: Model, role: str, side: Source) -> Table:
    """Those columns of a side table that the model stores."""
    catalog, schema = _catalog(model, role), model.schema
    raw = open_side(side, role, catalog.id_column, None, schema.file_options)
    specs = {own: schema.columns[name] for own, name in _stored(catalog, role, raw.names).items()}
    table = read_side(raw, schema.columns[catalog.id_column], specs)
    if not table.n_rows:
        raise InputError(f"{raw.origin} has no rows; give the {role}s, or drop --{role}s")
    return table


def read_changes(model: Model, role: str, side: Source) -> Table:
    """New or changed users or items. Of mappings, a key that one lacks keeps its stored value."""
    if not (are_records(side) and side):
        return read_fresh(model, role, side)
    catalog, schema = _catalog(model, role), model.schema
    id_column, keys = catalog.id_column, [str(key) for key in set().union(*side)]
    id_keys = [id_column, getattr(schema.file_options, f"{role}_key", None) or "id"]
    names = {key: id_column for key in keys if same_names(key, id_keys)}
    names |= {key: name for key in keys for name in _stored(catalog, role, [key]).values()}
    # Where a mapping has two keys for one column, the model's own spelling wins.
    order = sorted(names, key=lambda key: (key.casefold() == names[key].casefold(), key))
    records = [{names[key]: each[key] for key in order if key in each} for each in side]
    id_values = [{id_column: each.get(id_column)} for each in records]
    raw = Records(id_values, f"{role}s", schema)
    ids: Categories = raw.read([schema.columns[id_column]])[id_column]
    for row in np.flatnonzero(~ids.values.filled[ids.codes])[:1]:
        raise InputError(f"{role}s[{row}]: there is no {id_column!r}; add it")
    merged: dict[int, dict[str, Any]] = {}
    for code, record in zip(ids.codes.tolist(), records, strict=True):
        merged.setdefault(code, {}).update(record)
    try:
        table = model.table_of(list(merged.values()), list(names.values()))
    except InputError as error:
        raise InputError(f"{role}s: {error}") from None
    return table.select(names.values())


def _catalog(model: Model, role: str) -> Catalog:
    if role not in model.catalogs_by_role:
        raise InputError(f"the model has no {role} column to join --{role}s on; train a new one")
    return model.catalogs_by_role[role]


def _stored(catalog: Catalog, role: str, names: Sequence[str]) -> dict[str, str]:
    """From those of a side table's columns that the catalogue stores, to its names for them."""
    found = {}
    for stored in catalog.table.columns:
        spellings = same_names(stored, names)
        # Training puts the role before a name that another table has too.
        if (plain := stored.removeprefix(f"{role}_")) not in catalog.table:
            spellings += same_names(plain, names)
        if spellings:
            found[spellings[0]] = stored
    return found
