"""From the data that a user gives to a labelled log, with its schema and catalogues."""

from dataclasses import replace
from functools import partial

import numpy as np

from linrank.config import ROLES, Config
from linrank.errors import InputError
from linrank.evaluation.pointwise import check_negative_rate
from linrank.features.catalog import Catalog
from linrank.features.columns import (
    INDEXED_LABEL,
    Categories,
    ColumnSpec,
    Schema,
    listed,
)
from linrank.features.spellings import SEQUENCES, as_text
from linrank.features.target import Target, check_no_strays, decide_target
from linrank.features.types.text import share_words
from linrank.io.sides import open_side
from linrank.io.sources import file_options
from linrank.io.tables import INDEXED_REQUEST, RawTable, Source, chosen_kinds, column_specs, resolve
from linrank.progress import logger
from linrank.training.catalogs import (
    Kinds,
    Roles,
    Specs,
    catalogs_of,
    with_catalogs,
)
from linrank.training.dataset import Dataset, PreparedLog, Reader
from linrank.training.objectives import objective_for
from linrank.training.requests import (
    form_lists,
    is_shared,
    passing_ids,
    position_among,
    require_requests,
)
from linrank.training.side_tables import read_sides, stored_names

_UNLABELLED = Target("", "binary", ["drawn", "logged"])


def prepare(reader: Reader, sides: dict[str, Source], config: Config) -> PreparedLog:
    """``sides`` holds the side tables that were given, by role."""
    raw_sides = {
        role: open_side(side, role, str(getattr(config, role)), config.n_jobs, file_options(config))
        for role, side in sides.items()
    }
    headers = {role: side.header() for role, side in raw_sides.items()}
    roles, kinds, specs = reader.inspect(partial(_log_columns, sides=headers, config=config))
    header, label, logged = reader.header, roles.get("label", ""), list(specs)
    side_tables = read_sides(raw_sides, roles, kinds, specs)
    labels = reader.read([specs[name] for name in logged], label)
    target = _target(labels, header, label, kinds, config) if label else _UNLABELLED
    log = reader.labelled(target, roles.get("weight"))
    _check_labels(target, header, config, log)
    request = _request_columns(log, roles, target)
    free = [specs[name] for name in logged if name not in (*roles.values(), *kinds)]
    may_find_position = request and label and "position" not in roles
    if may_find_position and (position := position_among(log, free, request)):
        roles["position"] = position
        specs[position] = replace(specs[position], reason="the position column")
    for name in passing_ids(log, free, roles):
        specs[name] = replace(specs[name], reason="numbers requests or visits")
        logger.info("Leaving out %r, which numbers requests or visits.", name)
        kinds[name] = None
        logged.remove(name)
    catalogs = catalogs_of(log, logged, side_tables, roles, kinds, specs)
    taken = {
        *roles.values(),
        *kinds,
        *(name for side in side_tables.values() for name in side.columns),
    }
    own = [name for name in logged if name not in taken and specs[name].is_learnable]
    kinds |= dict.fromkeys(objective_for(config).drop_columns(log, own, catalogs, specs))
    schema = _schema(header, roles, kinds, specs, request)
    if schema.position is not None:
        schema = replace(schema, top_position=_top_position(log, schema.position))
    titles = _titles(catalogs.get("item"), kinds, specs)
    log = with_catalogs(log.with_starts(schema), catalogs, schema.learning(titles).features)
    return PreparedLog(schema, target, log, catalogs, reader.digests, optional=titles)


def _titles(items: Catalog | None, kinds: Kinds, specs: Specs) -> list[ColumnSpec]:
    """The items' texts that might teach something, as they would be learnt from."""
    columns = {} if items is None else items.table.columns
    return [
        ColumnSpec(name, "text", "a title whose words help", is_title=True)
        for name, column in columns.items()
        if not specs[name].is_learnable and name not in kinds and share_words(column.values)
    ]


def _log_columns(
    raw: RawTable, sides: dict[str, RawTable], config: Config
) -> tuple[Roles, Kinds, Specs]:
    """The log's columns with a role, the kinds that were asked for, and how to read each column."""
    roles = _roles(raw, config)
    aliases = [name for names in stored_names(sides, roles).values() for name in names.values()]
    with_headers = [side for side in sides.values() if not side.headerless]
    kinds = chosen_kinds(config, [raw, *with_headers], aliases)
    specs = column_specs(raw, kinds, skip=roles.values())
    for role, name in roles.items():
        fitting = [None, ROLES[role], *(["number"] if role == "label" else [])]
        if kinds.get(name) not in fitting:
            raise InputError(f"{name!r} is the {role} column; take it out of the other option")
        specs[name] = replace(raw.infer(name, ROLES[role]), reason=f"the {role} column")
        specs[name] = replace(specs[name], is_id=role in ("user", "item"))
    if (label := roles.get("label")) and _has_values(raw, label, kinds, config):
        specs[label] = replace(specs[label], kind="number")
    return roles, kinds, {name: specs[name] for name in raw.names if name in specs}


def _request_columns(log: Dataset, roles: Roles, target: Target) -> list[str]:
    if (request := roles.get("request")) is not None:
        require_requests(log, request)
        user = roles.get("user")
        return [request, user] if user and is_shared(log, request, user) else [request]
    if not {"user", "item", "time"} <= roles.keys():
        return []
    user, item, time = roles["user"], roles["item"], roles["time"]
    if "label" not in roles or target.outputs > 1 or not form_lists(log, user, item, time):
        return []
    logger.info("Rows that share %r and %r are taken as one request.", user, time)
    return [user, time]


def _top_position(log: Dataset, column: str) -> float:
    (least,) = log.collect(lambda rows: [[np.fmin.reduce(rows.table[column].values)]])
    if not np.isfinite(top := np.fmin.reduce(least)):
        raise InputError(f"column {column!r} has no numbers; check --position")
    return float(top)


def _schema(raw: RawTable, roles: Roles, kinds: Kinds, specs: Specs, request: list[str]) -> Schema:
    ignored = [name for name, kind in kinds.items() if kind is None]
    unlearnt = {roles.get("label"), roles.get("weight"), roles.get("request"), *ignored}
    if "time" in roles and kinds.get(roles["time"]) != "time":
        unlearnt.add(roles["time"])
    features = [name for name, spec in specs.items() if name not in unlearnt and spec.is_learnable]
    if not features:
        raise InputError(f"{raw.origin} has no column to learn from; add one, or ignore fewer")
    layout = {"header": raw.names, "headerless": raw.headerless, "sparse_format": raw.sparse_format}
    named = roles | {"request": request}
    return Schema(specs, features, file_options=raw.file_options, **layout, **named)  # type: ignore[arg-type]


def _roles(raw: RawTable, config: Config) -> dict[str, str]:
    typed = {role: getattr(config, role) for role in ROLES}
    if raw.sparse_format is not None:
        typed["label"] = INDEXED_LABEL
        typed["request"] = INDEXED_REQUEST if INDEXED_REQUEST in raw.names else typed["request"]
    if typed["label"] is None and not config.positives_only:
        raise InputError(
            "give --positives-only, or say with --label which column to predict; "
            f"{raw.origin} has {listed(raw.names)}"
        )
    roles = {role: resolve(name, raw) for role, name in typed.items() if name is not None}
    if len(set(roles.values())) < len(roles):
        raise InputError(f"one column has two roles ({roles}); give each role its own")
    return roles


def _has_values(raw: RawTable, label: str, kinds: Kinds, config: Config) -> bool:
    """Whether to read the labels as numbers, which spares spelling each one out as a class."""
    if config.positive is not None or kinds.get(label) == "category":
        return False
    has_no_classes = config.threshold is not None or config.task in (None, "regression")
    return has_no_classes and raw.holds_values(label)


def _check_labels(target: Target, raw: RawTable, config: Config, log: Dataset) -> None:
    """Refuse labels whose counts show that the task is not the one that was meant."""
    if target.threshold is not None and len(outcomes := log.label_counts().values) < 2:
        raise InputError(
            f"{raw.origin}: every {target.column!r} is {'at or above' if outcomes[0] else 'below'} "
            f"{target.threshold:g}; give a --threshold between the labels"
        )
    if target.task != "binary" and config.task is None:
        tally = log.label_counts()
        check_no_strays(target, tally.values, tally.counts)


def _target(
    labels: Categories | None, raw: RawTable, label: str, kinds: Kinds, config: Config
) -> Target:
    given = config.positive if isinstance(config.positive, SEQUENCES) else [config.positive]
    positive = [as_text(each).strip() for each in given if each is not None] or None
    indexed = raw.sparse_format is not None
    try:
        target = decide_target(label, labels, config.task, config.threshold, positive, indexed)
    except InputError as error:
        raise InputError(f"{raw.origin}: {error}") from None
    check_negative_rate(config.negative_rate, target.task)
    if target.task == "regression" and kinds.get(label) == "category":
        raise InputError(
            f"{label!r} is the label column; take it out of --categorical and, "
            "to have its numbers read as classes, give --task multiclass"
        )
    if target.task == "regression" and config.is_classifier:
        raise InputError(
            f"the model is a classifier, and {label!r} has many numbers; "
            "give threshold= or task='multiclass', or use a regressor"
        )
    return target
