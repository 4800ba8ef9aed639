"""Reading the batches of an event log with a model: to check one, to observe, and to learn."""

import json
import time
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import partial
from itertools import groupby
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from linrank import defaults
from linrank.config import Config
from linrank.errors import InputError
from linrank.features.history import Events, History, times_of
from linrank.features.target import LabelledRows, Target
from linrank.features.types import Record, column_of
from linrank.io.events.log import Batch, EventLog, Head
from linrank.io.events.records import Records, are_impressions
from linrank.models.model import Model
from linrank.progress import logger
from linrank.training.history.observing import observed, read_observed, with_changes
from linrank.training.local import LocalLog, concatenated
from linrank.training.side_tables import read_changes

Posted = Mapping[str, Sequence[Record]]  # Any of "rows", "users" and "items".
_SIDES = {"user": "users", "item": "items"}
_BYTES_AT_ONCE = 1 << 20


class Step(NamedTuple):
    """The model after some batches, and their rows; or why it could not read a batch."""

    model: Model
    rows: LabelledRows | None = None
    fault: InputError | None = None


def check(model: Model, posted: Posted) -> None:
    """Refuse a batch that the model cannot read, or that is dated in the future."""
    for role, key in _SIDES.items():
        if posted.get(key):
            read_changes(model, role, posted[key])
    end = model.history.end if model.history else _learnt_until(model)
    latest = max(time.time(), end) + defaults.CLOCK_SLACK
    # Any text or integer is a category, so such columns need only a look at their types.
    schema, records = model.schema, posted.get("rows", [])
    glanced = {
        name: {int} if name in schema.request else {int, str, type(None)}  # No request is blank.
        for name, spec in schema.columns.items()
        if spec.kind in ("category", "shown") and name != model.target.column
    }
    if not are_impressions(records, schema) and _have_known_labels(records, model.target):
        model = replace(model, target=Target("", model.target.task))
    for rows in read_observed(model, records, 1, glanced):
        for row in np.flatnonzero(times_of(rows.table, model.schema) > latest):
            raise InputError(
                f"rows[{row}]: its {model.schema.time!r} is over a day in the future; "
                "check the sender's clock"
            )


def _have_known_labels(records: Sequence[Record], target: Target) -> bool:
    """Whether each is spelled just as a class is. Reading them would take half of a check."""
    labels = [record.get(target.column) for record in records]
    is_plain = set(map(type, labels)) <= {int, str}
    return is_plain and set(map(str, set(labels))).issubset(target.classes)


def warm(model: Model) -> None:
    """Load the kernels that events need, so that the first batch does not wait for them."""
    target, ids = model.target, {catalog.id_column: "a new id" for catalog in model.catalogs}
    row = ids | {target.column: next(iter(target.classes), 0)}
    posted = {"rows": [row]} | {_SIDES[role]: [ids] for role in model.catalogs_by_role}
    with suppress(InputError):
        _step(model, [posted], model.history)


def learnt_position(model: Model, head: Head) -> int:
    """Up to where ``update`` has learnt this log."""
    position = int(model.training.get("events", {}).get(head.name, 0))
    if 0 < position < head.trimmed:
        logger.warning(
            "The event log was trimmed for a later model, so this one lacks some events."
        )
    return position


def known_history(model: Model, position: int) -> History | None:
    """The events that a log may bring again, as when the model was trained on the same days.

    Archived events cannot be told apart, so any row from their time counts as one of them; but not
    for a model that has a position in the log, after which such a row has merely come late.
    """
    history = model.history
    return replace(history, archived_until=None) if history and position else history


def in_pieces(batches: Iterable[Batch]) -> Iterator[list[Batch]]:
    """As many at a time as memory easily holds, once they are parsed."""
    piece, size = [], 0
    for batch in batches:
        piece.append(batch)
        if (size := size + len(batch.body)) > _BYTES_AT_ONCE:
            yield piece
            piece, size = [], 0
    if piece:
        yield piece


def steps(model: Model, batches: Sequence[Batch], known: History | None) -> Iterator[Step]:
    """Observe batches, many at once where that changes nothing. ``known`` rows are skipped."""
    posts = (json.loads(batch.body) for batch in batches)
    for _, alike in groupby(posts, partial(_shape, model)):
        waiting = [list(alike)]
        while waiting:
            group = waiting.pop()
            try:
                step = _step(model, group, known)
            except InputError as error:
                if half := len(group) // 2:
                    waiting += group[half:], group[:half]
                    continue
                step = Step(model, fault=error)
            model = step.model
            yield step


def _shape(model: Model, posted: Posted) -> object:
    """Batches of one shape can be read as one table.

    A column that is stored, a weight or a request means one thing if absent, and another if empty.
    """
    schema, rows = model.schema, posted.get("rows", [])
    names = set(Records(rows, "rows", schema).names)
    stored = {name for catalog in model.catalogs for name in catalog.table.columns}
    if names & stored and any(map(posted.get, _SIDES.values())):
        return object()  # Its items and the next batch's rows may set the same values.
    if are_impressions(rows, schema):
        return list(rows[0])
    return names & {*stored, *schema.request, schema.weight}


def _step(model: Model, group: Sequence[Posted], known: History | None) -> Step:
    def joined(key: str) -> list[Record]:
        return [record for posted in group for record in posted.get(key, ())]

    chunks = list(read_observed(model, joined("rows"), 1))
    if (rows := concatenated(chunks) if chunks else None) is not None:
        new = rows if known is None else rows.take(np.flatnonzero(~_is_held(rows, model, known)))
        model = observed(model, LocalLog.of([new]), Config(n_jobs=1))
    sides = {role: side for role, key in _SIDES.items() if (side := joined(key))}
    return Step(with_changes(model, sides), rows)


def _is_held(rows: LabelledRows, model: Model, history: History) -> NDArray[np.bool_]:
    times = times_of(rows.table, model.schema)
    is_held = times <= (history.archived_until or -np.inf)
    if len(places := np.flatnonzero(np.isfinite(times) & (times <= history.end))):
        events = Events.of(replace(rows.take(places), weights=None), model.schema)
        is_held[places] |= history.has_heard(events)
    return is_held


def _learnt_until(model: Model) -> float:
    return model.popularity.latest if model.popularity and model.schema.time else -np.inf


def unlearnt_rows(old: Model, log: EventLog, force: bool) -> tuple[Model, LocalLog]:
    """The model with the log's users and items, and the rows that it has yet to learn."""
    head, model, n_learnt = log.head(), old, 0
    known = known_history(old, start := learnt_position(old, head))

    def is_learnt_from_files(rows: LabelledRows) -> NDArray[np.bool_]:
        """With no history, only their times can tell."""
        is_earlier = times_of(rows.table, old.schema) <= _learnt_until(old)
        return is_earlier & (_is_held(rows, old, known) if known else not start)

    def read() -> Iterator[LabelledRows]:
        nonlocal model, n_learnt
        for piece in in_pieces(log.batches(start, head.mark.position)):
            for step in steps(model, piece, known):
                model, rows = step.model, step.rows
                if step.fault is not None and not force:
                    raise InputError(f"{log}: {step.fault}, or give --force to skip such batches")
                if rows is not None:
                    is_learnt = is_learnt_from_files(rows) & (not force)
                    n_learnt += int(is_learnt.sum())
                    yield _completed(rows.take(np.flatnonzero(~is_learnt)), model)

    rows = LocalLog.of(read())
    if n_learnt:
        logger.info(f"Skipped {n_learnt:,} rows that the model has had; --force learns them again.")
    if not rows.n_rows:
        logger.info("%s has no rows that the model has not learnt.", log)
    positions = old.training.get("events", {}) | {head.name: max(start, head.mark.position)}
    return replace(model, history=old.history, training=old.training | {"events": positions}), rows


def _completed(rows: LabelledRows, model: Model) -> LabelledRows:
    """With every column, whichever its batch had. A request is then a user's rows of one time."""
    schema, table = model.schema, rows.table
    for catalog in model.catalogs:
        table = catalog.join(table, schema.features)
    needed = [*schema.features, *filter(None, [schema.time]), *schema.request]
    ids = [catalog.id_column for catalog in model.catalogs]
    lacking = {}
    for name in (name for name in needed if name not in table):
        values: list[object] = [None] * table.n_rows
        if name in schema.request and name != schema.time:
            values = table.keys(filter(None, (schema.user, schema.time))).tolist()
        lacking[name] = column_of(values, schema.columns[name])
    weights = np.ones(table.n_rows) if schema.weight and rows.weights is None else rows.weights
    return LabelledRows(table.with_columns(lacking).select([*ids, *needed]), rows.labels, weights)
