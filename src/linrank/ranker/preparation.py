"""From a log and its side tables to one table in time order, with its schema and catalogues."""

from dataclasses import dataclass, replace

import numpy as np

from linrank.errors import InputError
from linrank.kernels.rows import Doubles, Positions
from linrank.model.catalog import Catalog
from linrank.model.columns import Numbers, Table
from linrank.model.records import as_text
from linrank.model.schema import INDEXED_LABEL, ColumnSpec, Kind, Schema
from linrank.model.target import Target, decide_target
from linrank.progress import log
from linrank.ranker.options import LogOptions, Options
from linrank.tables.catalogs import NEARLY_CONSTANT, build_catalog, check_ids, constancy, is_title
from linrank.tables.options import split_names
from linrank.tables.sources import RawTable, Source, listed, open_table, resolve
from linrank.tables.specs import chosen_kinds, column_specs

Roles = dict[str, str]
_ROLE_KINDS: dict[str, Kind] = {
    "label": "category",
    "user": "category",
    "item": "category",
    "time": "time",
    "weight": "number",
}


@dataclass(frozen=True, eq=False)
class LabelledRows:
    """Rows with every column that a model needs, their encoded labels, and their weights."""

    table: Table
    labels: Doubles
    weights: Doubles | None

    def take(self, rows: Positions) -> "LabelledRows":
        weights = None if self.weights is None else self.weights[rows]
        return LabelledRows(self.table.take(rows), self.labels[rows], weights)


@dataclass(frozen=True, eq=False)
class PreparedLog:
    schema: Schema
    target: Target
    rows: LabelledRows
    catalogs: dict[str, Catalog]  # By role: "user" and "item".


def prepare(source: Source, sides: dict[str, Source], options: Options) -> PreparedLog:
    """``sides`` holds the side tables that were given, by role."""
    names = options.log.columns and split_names(options.log.columns)
    raw = open_table(source, names or None, n_jobs=options.settings.n_jobs)
    raw_sides = {role: open_table(side) for role, side in sides.items()}
    roles = _roles(raw, options.log)
    kinds = chosen_kinds(options.features, [raw, *raw_sides.values()])
    specs = column_specs(raw, kinds, skip=roles.values())
    for role, name in roles.items():
        if role != "time" and kinds.get(name) not in (None, _ROLE_KINDS[role]):
            raise InputError(f"{name!r} is the {role} column; take it out of the other option")
        specs[name] = replace(raw.infer(name, _ROLE_KINDS[role]), reason=f"the {role} column")
    specs = {name: specs[name] for name in raw.names if name in specs}
    table = raw.read(list(specs.values()))
    if not table.n_rows:
        raise InputError(f"{raw.origin} has no rows; give a log with rows")
    target = _target(table, roles["label"], options.log, raw)
    rows = labelled(table, target, roles.get("weight"), raw.origin)
    if "time" in roles:
        rows = _in_time_order(rows, roles["time"])

    side_tables = _read_sides(raw_sides, roles, kinds, specs)
    catalogs = _catalogs(rows.table, side_tables, roles, kinds, specs)
    unlearnt = {roles["label"], roles.get("weight")} | {n for n, k in kinds.items() if k is None}
    if "time" in roles and kinds.get(roles["time"]) != "time":
        unlearnt.add(roles["time"])
    features = [
        name for name, spec in specs.items() if name not in unlearnt and spec.kind != "shown"
    ]
    if not features:
        raise InputError(f"{raw.origin} has no column to learn from; add one, or ignore fewer")
    table = rows.table
    for catalog in catalogs.values():
        table = catalog.join(table, features)
    schema = Schema(
        specs,
        features,
        header=raw.names,
        headerless=raw.headerless,
        sparse_format=raw.sparse_format,
    )
    return PreparedLog(replace(schema, **roles), target, replace(rows, table=table), catalogs)  # type: ignore[arg-type]


def labelled(table: Table, target: Target, weight: str | None, origin: str) -> LabelledRows:
    try:
        labels = target.encode(table[target.column])
    except InputError as error:
        raise InputError(f"{origin}: {error}") from None
    if weight is None or weight not in table:
        return LabelledRows(table, labels, None)
    weights = table[weight].values
    for row in np.flatnonzero(~((weights >= 0) & (weights < 1e30)))[:1]:
        raise InputError(
            f"{origin}: data row {row + 1} has {weights[row]} in the weight column {weight!r}; "
            "give a number of 0 or more"
        )
    if not weights.any():
        raise InputError(f"{origin}: every weight in {weight!r} is 0; give some rows a weight")
    return LabelledRows(table, labels, weights)


def _roles(raw: RawTable, options: LogOptions) -> Roles:
    typed = {role: getattr(options, role) for role in _ROLE_KINDS}
    if raw.sparse_format is not None:
        typed["label"] = INDEXED_LABEL
    if typed["label"] is None:
        raise InputError(
            f"say with --label which column to predict; {raw.origin} has {listed(raw.names)}"
        )
    roles = {role: resolve(name, raw) for role, name in typed.items() if name is not None}
    if len(set(roles.values())) < len(roles):
        raise InputError(f"one column has two roles ({roles}); give each role its own")
    return roles


def _target(table: Table, label: str, options: LogOptions, raw: RawTable) -> Target:
    positive = None if options.positive is None else as_text(options.positive).strip()
    indexed = raw.sparse_format is not None
    try:
        return decide_target(
            label, table[label], options.task, options.threshold, positive, indexed
        )
    except InputError as error:
        raise InputError(f"{raw.origin}: {error}") from None


def _in_time_order(rows: LabelledRows, column: str) -> LabelledRows:
    """Rows with no time count as the oldest."""
    times: Numbers = rows.table[column]
    seconds = np.nan_to_num(times.values, nan=-np.inf)
    return (
        rows
        if (seconds[1:] >= seconds[:-1]).all()
        else rows.take(np.argsort(seconds, kind="stable"))
    )


def _read_sides(
    raw_sides: dict[str, RawTable],
    roles: Roles,
    kinds: dict[str, Kind | None],
    specs: dict[str, ColumnSpec],
) -> dict[str, Table]:
    """Read the side tables, and add their columns to ``specs``."""
    tables = {}
    for role, raw in raw_sides.items():
        if role not in roles:
            raise InputError(f"{raw.origin} is joined by id; name the id column with --{role}")
        id_column = resolve(roles[role], raw)
        own = column_specs(raw, kinds, skip=[id_column])
        # Both tables may have, say, a country; and neither may stand in for the label.
        taken = {
            *roles.values(),
            *(n for each in raw_sides.values() if each is not raw for n in each.names),
        }
        names = {name: f"{role}_{name}" if name in taken else name for name in own}
        own = {
            name: specs.get(name, spec) if name not in taken else spec for name, spec in own.items()
        }
        table = raw.read([specs[roles[role]], *own.values()])
        check_ids(table[roles[role]], id_column, raw.origin)
        tables[role] = Table(table.n_rows, {names.get(n, n): c for n, c in table.columns.items()})
        specs |= {names[name]: replace(spec, name=names[name]) for name, spec in own.items()}
    return tables


def _catalogs(
    table: Table,
    sides: dict[str, Table],
    roles: Roles,
    kinds: dict[str, Kind | None],
    specs: dict[str, ColumnSpec],
) -> dict[str, Catalog]:
    """Build a catalogue for each role, and mark in ``specs`` the columns that are only names."""
    present = [role for role in ("item", "user") if role in roles]
    taken = {*roles.values(), *(name for side in sides.values() for name in side.columns)}
    free = [name for name in table.columns if name not in taken]
    shares = {role: constancy(table, roles[role], free) for role in present}
    catalogs: dict[str, Catalog] = {}
    for role in present:
        remembered = [
            name
            for name in free
            if (specs[name].kind == "shown" and role == "item")
            or (
                specs[name].kind != "shown"
                and shares[role][name] >= NEARLY_CONSTANT
                and role == max(present, key=lambda each: shares[each][name])
            )
        ]
        catalog = build_catalog(roles[role], table, sides.get(role), remembered, specs)
        catalogs[role] = _without_names(catalog, role, kinds, specs)
        strays = catalog.log_counts[catalog.listed :]
        if role in sides and strays.any():
            log.warning(
                "%d %s ids in %d log rows are not in the %ss table; their columns are missing.",
                *(np.count_nonzero(strays), role, strays.sum(), role),
            )
    return catalogs


def _without_names(
    catalog: Catalog, role: str, kinds: dict[str, Kind | None], specs: dict[str, ColumnSpec]
) -> Catalog:
    """Text that is unique to each id teaches nothing. An item's is shown; a user's is not kept."""
    for name, column in catalog.table.columns.items():
        if name not in kinds and specs[name].reason == "text" and is_title(column):
            specs[name] = ColumnSpec(name, "shown", f"unique to each {role}")
    if role == "item":
        return catalog
    kept = [name for name in catalog.table.columns if specs[name].kind != "shown"]
    return replace(catalog, table=catalog.table.select(kept))
