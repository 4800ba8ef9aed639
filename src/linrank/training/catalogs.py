"""The catalogues of users and items: which columns a model stores for each id, and their values."""

from collections.abc import Sequence
from dataclasses import replace
from functools import cache
from typing import Any

import numpy as np

from linrank import defaults
from linrank.features.catalog import Catalog, LatestRows, build_catalog
from linrank.features.columns import (
    Categories,
    ColumnSpec,
    Table,
    concatenate_columns,
)
from linrank.features.history import id_keys
from linrank.features.target import LabelledRows
from linrank.features.types.base import COLUMN_TYPES
from linrank.features.vocabulary import KeyIndex
from linrank.kernels.rows import Positions
from linrank.progress import logger
from linrank.training.dataset import Dataset
from linrank.training.dependence import dependence

Roles = dict[str, str]  # From a role, such as "user", to its column.
Kinds = dict[str, str | None]
Specs = dict[str, ColumnSpec]
_UNIQUE = "unique to each"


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
        if not specs[name].is_learnable:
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
        is_title = COLUMN_TYPES[spec.kind].may_be_title or spec.reason.startswith(_UNIQUE)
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

    pairs, ids, counts = log.collect(count)
    codes, firsts = KeyIndex().add(pairs)
    counts, (owners, distinct) = np.bincount(codes, counts), KeyIndex().add(ids[firsts])
    most = np.zeros(len(distinct))
    np.maximum.at(most, owners, counts)
    usual = KeyIndex(pairs[firsts][counts >= np.minimum(most[owners], defaults.USUAL_TEXT_ROWS)])
    if (usual.find(logged.table.keys([id_column, name])) >= 0).all() or not len(pairs):
        return logged
    _, sound = log.split(lambda table, _: usual.find(table.keys([id_column, name])) >= 0, 0)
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
        elif (
            COLUMN_TYPES[specs[name].kind].may_be_title and role == "item" and name not in personal
        ):
            specs[name] = replace(specs[name], is_title=True)
        if owner == "item" or specs[name].is_learnable:
            kept.append(name)
    return replace(catalog, table=catalog.table.select(kept))


def _is_title(column: Categories) -> bool:
    """Whether a column with a row per id is nearly unique: a name, not something to learn from."""
    counts = column.counts()[column.values.filled]
    return bool(counts.sum() > 0 and (counts == 1).sum() >= defaults.UNIQUE_TITLES * counts.sum())
