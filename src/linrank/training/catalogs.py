"""Deciding what a model stores of its users and items, from side tables and from the log."""

from collections.abc import Sequence
from dataclasses import replace
from functools import cache
from typing import Any

import numpy as np

from linrank import defaults
from linrank.errors import InputError
from linrank.features.catalog import Catalog, LatestRows, build_catalog, check_ids
from linrank.features.columns import (
    Categories,
    ColumnSpec,
    Table,
    concatenate_columns,
    listed,
    same_names,
)
from linrank.features.history import id_keys
from linrank.features.target import LabelledRows
from linrank.features.vocabulary import KeyIndex
from linrank.io.events.records import Records, are_records
from linrank.io.sides import open_side
from linrank.io.tables import ColumnError, RawTable, Source, column_specs
from linrank.kernels.rows import Positions
from linrank.models.model import Model
from linrank.progress import logger
from linrank.training.dataset import Dataset
from linrank.training.dependence import dependence

Roles = dict[str, str]  # From a role, such as "user", to its column.
Kinds = dict[str, str | None]
Specs = dict[str, ColumnSpec]
_UNIQUE = "unique to each"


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


def catalogs_of(
    log: Dataset,
    names: Sequence[str],
    sides: dict[str, Table],
    roles: Roles,
    kinds: Kinds,
    specs: Specs,
) -> dict[str, Catalog]:
    """A catalogue for each role. ``names`` are the log's columns. Marks titles in ``specs``."""
    present = [role for role in ("item", "user") if role in roles]
    taken = {*roles.values(), *(name for side in sides.values() for name in side.columns)}
    free = [name for name in names if name not in taken]
    # A user's rows come in visits, so any context would seem to hold for a while.
    times = {"item": roles.get("time"), "user": None}
    shares = {role: dependence(log, roles[role], free, times[role]) for role in present}

    def owner(name: str) -> str | None:
        if specs[name].kind == "shown":
            return "item"
        fitting = [role for role in present if shares[role][name] >= defaults.NEARLY_CONSTANT]
        if len(fitting) < 2:
            return next(iter(fitting), None)
        # One side lies within the other, as personal offers do within users. It is the wider's.
        return min(("user", "item"), key=n_ids)

    @cache
    def n_ids(role: str) -> int:
        return log.latest_rows(roles[role]).table.n_rows

    personal = [
        name
        for name, share in shares.get("user", {}).items()
        if share >= defaults.NEARLY_CONSTANT
        or (
            share >= defaults.PERSONAL_AGREEMENT
            and owner(name) == "item"
            and n_ids("item") >= n_ids("user")
        )
    ]
    catalogs: dict[str, Catalog] = {}
    for role in present:
        own = [name for name in free if owner(name) == role]
        catalog = catalog_from_log(log, role, roles, own, sides.get(role), specs)
        catalogs[role] = _without_names(catalog, role, personal, kinds, specs)
    return catalogs


def catalog_from_log(
    log: Dataset,
    role: str,
    roles: Roles,
    names: Sequence[str],
    side: Table | None,
    specs: Specs,
    earlier: Catalog | None = None,
) -> Catalog:
    """A catalogue of the side table's columns, and of the latest values of the log's ``names``."""
    id_column = roles[role]
    logged = log.latest_rows(id_column, names, roles.get("time"))
    for name in names:
        spec = specs[name]
        is_title = spec.kind == "text" or spec.reason.startswith(_UNIQUE)
        is_title |= earlier is None and spec.reason == "text" and _is_title(logged.table[name])
        if role == "item" and is_title:
            logged = _with_usual_text(log, logged, id_column, name, roles.get("time"))
    catalog = build_catalog(id_column, logged, side, specs, earlier)
    strays = logged.counts[catalog.rows_of(logged.table[id_column]) >= catalog.listed]
    if side is not None and len(strays):
        logger.warning(
            f"{len(strays):,} {role} ids, in {strays.sum():,} rows of the log, are not in the "
            f"table of {role}s."
        )
    return catalog


def _with_usual_text(
    log: Dataset, logged: LatestRows, id_column: str, name: str, time: str | None
) -> LatestRows:
    """A title is not replaced by a blank, nor by a note such as "damaged" that few rows have."""

    def count(rows: LabelledRows) -> list[Any]:
        table = rows.table.take(np.flatnonzero(id_keys(rows.table, name)))
        codes, firsts = KeyIndex().add(pairs := table.keys([id_column, name]))
        return [pairs[firsts], table[id_column].keys()[firsts], np.bincount(codes)]

    pairs, ids, counts = log.collect([name], count)
    codes, firsts = KeyIndex().add(pairs)
    counts, (owners, distinct) = np.bincount(codes, counts), KeyIndex().add(ids[firsts])
    most = np.zeros(len(distinct))
    np.maximum.at(most, owners, counts)
    usual = KeyIndex(pairs[firsts][counts >= np.minimum(most[owners], defaults.USUAL_TEXT_ROWS)])
    if (usual.find(logged.table.keys([id_column, name])) >= 0).all() or not len(pairs):
        return logged
    _, sound = log.split(lambda table, _: usual.find(table.keys([id_column, name])) >= 0, [name], 0)
    better = sound.latest_rows(id_column, [name], time).table
    places = KeyIndex(better[id_column].keys()).find(logged.table[id_column].keys())
    choice = np.where(places < 0, better.n_rows + np.arange(len(places)), places)
    column = concatenate_columns([better[name], logged.table[name]]).take(choice).compacted()
    return logged._replace(table=logged.table.with_columns({name: column}))


def with_catalogs(log: Dataset, catalogs: dict[str, Catalog], features: Sequence[str]) -> Dataset:
    def join(table: Table) -> Table:
        for catalog in catalogs.values():
            table = catalog.join(table, features)
        return table

    return log.map(join)


def with_rows(catalog: Catalog, log: Dataset) -> Catalog:
    """The catalogue as if these rows had been in the log too."""
    return replace(catalog, log_counts=catalog.log_counts + _counts_in(log, catalog))


def without_rows(catalog: Catalog, log: Dataset) -> tuple[Catalog, int]:
    """The catalogue as if these rows were not in the log, and how many have ids it then knows."""
    held = _counts_in(log, catalog)
    counts = (catalog.log_counts - held).clip(0)
    return replace(catalog, log_counts=counts), int(held[counts > 0].sum())


def _counts_in(log: Dataset, catalog: Catalog) -> Positions:
    logged, counts = log.latest_rows(catalog.id_column), np.zeros_like(catalog.log_counts)
    np.add.at(counts, catalog.rows_of(logged.table[catalog.id_column]), logged.counts)
    return counts


def _without_names(
    catalog: Catalog, role: str, personal: Sequence[str], kinds: Kinds, specs: Specs
) -> Catalog:
    """Text that is unique to each id teaches nothing. An item's is shown; a user's is not kept."""
    kept = []
    for name, column in catalog.table.columns.items():
        is_name = name not in kinds and specs[name].reason == "text" and _is_title(column)
        owner = "user" if is_name and name in personal else role
        if is_name:
            specs[name] = ColumnSpec(name, "shown", f"{_UNIQUE} {owner}")
        elif specs[name].kind == "text" and role == "item" and name not in personal:
            specs[name] = replace(specs[name], is_title=True)
        if owner == "item" or specs[name].kind != "shown":
            kept.append(name)
    return replace(catalog, table=catalog.table.select(kept))


def _is_title(column: Categories) -> bool:
    """Whether a column with a row per id is nearly unique: a name, not something to learn from."""
    counts = column.counts()[column.values.filled]
    return bool(counts.sum() > 0 and (counts == 1).sum() >= defaults.UNIQUE_TITLES * counts.sum())
