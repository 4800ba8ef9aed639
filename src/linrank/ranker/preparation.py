"""From the data that a user gives to a labelled log, with its schema and catalogues."""

from collections.abc import Callable
from dataclasses import dataclass, replace

from linrank.errors import InputError
from linrank.model.catalog import Catalog
from linrank.model.columns import Categories
from linrank.model.records import SEQUENCES, as_text
from linrank.model.schema import INDEXED_LABEL, Kind, Schema
from linrank.model.target import Target, check_no_strays, decide_target
from linrank.ranker.giveaways import drop_giveaways
from linrank.ranker.intake import Intake
from linrank.ranker.logs import Log
from linrank.ranker.options import LogOptions, Options
from linrank.ranker.remembering import (
    Kinds,
    Roles,
    Specs,
    catalogs_of,
    joined,
    read_sides,
    stored_names,
)
from linrank.ranker.scoring import check_negative_rate
from linrank.tables.joining import open_side
from linrank.tables.options import split_names
from linrank.tables.sources import RawTable, Source, listed, open_table, resolve
from linrank.tables.specs import chosen_kinds, column_specs
from linrank.tables.tally import NumberTally

_UNLABELLED = Target("", "binary", ["drawn", "logged"])
_ROLE_KINDS: dict[str, Kind] = {
    "label": "category",
    "user": "category",
    "item": "category",
    "time": "time",
    "weight": "number",
}


@dataclass(frozen=True, eq=False)
class PreparedLog:
    schema: Schema
    target: Target
    log: Log  # With the side tables' columns joined.
    catalogs: dict[str, Catalog]  # By role: "user" and "item".
    digests: list[str]


def prepare(source: Source, sides: dict[str, Source], options: Options) -> PreparedLog:
    """``sides`` holds the side tables that were given, by role."""
    n_jobs = options.settings.n_jobs
    raw = open_table(source, split_names(options.log.columns or []) or None, n_jobs=n_jobs)
    raw_sides = open_sides(sides, options)
    roles, kinds, specs = log_columns(raw, raw_sides, options)
    label = roles.get("label", "")
    log_specs = list(specs.values())
    side_tables = read_sides(raw_sides, roles, kinds, specs)

    intake = Intake(raw, log_specs, label)
    target = target_of(intake.labels, raw, label, kinds, options) if label else _UNLABELLED
    log = intake.labelled(target, roles.get("weight"))
    check_labels(target, raw, options, log.label_counts)
    catalogs = catalogs_of(log, [spec.name for spec in log_specs], side_tables, roles, kinds, specs)
    if options.log.positives_only:
        taken = {*roles.values(), *(name for side in side_tables.values() for name in side.columns)}
        own = [spec.name for spec in log_specs if spec.name not in taken]
        kinds |= dict.fromkeys(drop_giveaways(log, own, catalogs, specs, asked=kinds))

    schema = schema_of(raw, roles, kinds, specs)
    log = joined(log, catalogs, schema.features)
    return PreparedLog(schema, target, log, catalogs, intake.digests)


def open_sides(sides: dict[str, Source], options: Options) -> dict[str, RawTable]:
    n_jobs = options.settings.n_jobs
    return {
        role: open_side(side, role, str(getattr(options.log, role)), n_jobs)
        for role, side in sides.items()
    }


def log_columns(
    raw: RawTable, sides: dict[str, RawTable], options: Options
) -> tuple[Roles, Kinds, Specs]:
    """The log's columns with a role, the kinds that were asked for, and how to read each column."""
    roles = _roles(raw, options.log)
    aliases = [name for names in stored_names(sides, roles).values() for name in names.values()]
    with_headers = [side for side in sides.values() if not side.headerless]
    kinds = chosen_kinds(options.features, [raw, *with_headers], aliases)
    specs = column_specs(raw, kinds, skip=roles.values())
    for role, name in roles.items():
        fitting = [None, _ROLE_KINDS[role], *(["number"] if role == "label" else [])]
        if kinds.get(name) not in fitting:
            raise InputError(f"{name!r} is the {role} column; take it out of the other option")
        specs[name] = replace(raw.infer(name, _ROLE_KINDS[role]), reason=f"the {role} column")
    if (label := roles.get("label")) and _has_values(raw, label, kinds, options.log):
        specs[label] = replace(specs[label], kind="number")
    return roles, kinds, {name: specs[name] for name in raw.names if name in specs}


def schema_of(raw: RawTable, roles: Roles, kinds: Kinds, specs: Specs) -> Schema:
    ignored = [name for name, kind in kinds.items() if kind is None]
    unlearnt = {roles.get("label"), roles.get("weight"), *ignored}
    if "time" in roles and kinds.get(roles["time"]) != "time":
        unlearnt.add(roles["time"])
    features = [
        name for name, spec in specs.items() if name not in unlearnt and spec.kind != "shown"
    ]
    if not features:
        raise InputError(f"{raw.origin} has no column to learn from; add one, or ignore fewer")
    layout = {"header": raw.names, "headerless": raw.headerless, "sparse_format": raw.sparse_format}
    return Schema(specs, features, **layout, **roles)  # type: ignore[arg-type]


def _roles(raw: RawTable, options: LogOptions) -> dict[str, str]:
    typed = {role: getattr(options, role) for role in _ROLE_KINDS}
    if raw.sparse_format is not None:
        typed["label"] = INDEXED_LABEL
    if typed["label"] is None and not options.positives_only:
        raise InputError(
            "give --positives-only, or say with --label which column to predict; "
            f"{raw.origin} has {listed(raw.names)}"
        )
    roles = {role: resolve(name, raw) for role, name in typed.items() if name is not None}
    if len(set(roles.values())) < len(roles):
        raise InputError(f"one column has two roles ({roles}); give each role its own")
    return roles


def _has_values(raw: RawTable, label: str, kinds: Kinds, options: LogOptions) -> bool:
    """Whether to read the labels as numbers, which spares spelling each one out as a class."""
    if options.positive is not None or kinds.get(label) == "category":
        return False
    has_no_classes = options.threshold is not None or options.task in (None, "regression")
    return has_no_classes and raw.holds_values(label)


def check_labels(
    target: Target, raw: RawTable, options: Options, count: Callable[[], NumberTally]
) -> None:
    """Refuse labels whose counts show that the task is not the one that was meant."""
    if target.threshold is not None and len(outcomes := count().values) < 2:
        raise InputError(
            f"{raw.origin}: every {target.column!r} is {'at or above' if outcomes[0] else 'below'} "
            f"{target.threshold:g}; give a --threshold between the labels"
        )
    if target.task != "binary" and options.log.task is None:
        tally = count()
        check_no_strays(target, tally.values, tally.counts)


def target_of(
    labels: Categories | None, raw: RawTable, label: str, kinds: Kinds, options: Options
) -> Target:
    asked = options.log
    given = asked.positive if isinstance(asked.positive, SEQUENCES) else [asked.positive]
    positive = [as_text(each).strip() for each in given if each is not None] or None
    indexed = raw.sparse_format is not None
    try:
        target = decide_target(label, labels, asked.task, asked.threshold, positive, indexed)
    except InputError as error:
        raise InputError(f"{raw.origin}: {error}") from None
    check_negative_rate(asked.negative_rate, target.task)
    if target.task == "regression" and kinds.get(label) == "category":
        raise InputError(
            f"{label!r} is the label column; take it out of --categorical and, "
            "to have its numbers read as classes, give --task multiclass"
        )
    if target.task == "regression" and options.classifier:
        raise InputError(
            f"the model is a classifier, and {label!r} has many numbers; "
            "give threshold= or task='multiclass', or use a regressor"
        )
    return target
