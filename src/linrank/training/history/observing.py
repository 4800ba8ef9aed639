"""Adding labelled rows to a model's history, and ids to its catalogues. No weight changes."""

from collections.abc import Iterator, Mapping
from dataclasses import replace

import numpy as np

from linrank.config import Config
from linrank.errors import InputError
from linrank.features.catalog import Catalog
from linrank.features.history import times_of
from linrank.features.target import LabelledRows
from linrank.inference.prediction import read_labelled
from linrank.io.events.records import Records, Types, are_impressions, are_records
from linrank.io.tables import Source
from linrank.models.model import Model
from linrank.progress import logger
from linrank.training.history.dating import dated, with_guesses
from linrank.training.history.replay import Replay
from linrank.training.local import LocalLog
from linrank.training.side_tables import read_changes


def observe(model: Model, source: Source, sides: Mapping[str, Source], config: Config) -> Model:
    if source is None and not sides:
        raise InputError("there is nothing to observe; give rows, users or items")
    if source is not None and model.schema.time is None and not sides:
        raise InputError("only a model of rows in time has a history; train with --time")
    log = LocalLog.of(read_observed(model, source, config.n_jobs))
    if log.n_rows and model.history is None:
        logger.warning("This model has no history, so rows only bring their ids; see --history.")
    return with_changes(observed(model, log, config), sides)


def read_observed(
    model: Model, source: Source, n_jobs: int | None, unread: Types | None = None
) -> Iterator[LabelledRows]:
    """Rows need their ids, and their label if the model has one. ``unread`` is for ``Records``."""
    if _is_empty(source):
        return
    is_plain = are_records(source) and not are_impressions(source, model.schema)
    raw = Records(source, "rows", model.schema, unread) if is_plain else source
    stored = [name for catalog in model.catalogs for name in catalog.table.columns]
    for rows in read_labelled(model, raw, n_jobs, also=[*stored, model.schema.time or ""]):
        for role, catalog in model.catalogs_by_role.items():
            if catalog.id_column not in (raw.names if is_plain else rows.table.columns):
                remedy = f"give each its {role}'s id" + ", or null for a guest" * (role == "user")
                raise InputError(f"the rows have no {catalog.id_column!r}; {remedy}")
        yield rows


def observed(model: Model, log: LocalLog, config: Config) -> Model:
    """With the rows in its history, if it has one, and their ids in its catalogues."""
    schema, history = model.schema, model.history
    if not log.n_rows:
        return model
    if history is not None:
        log, history = dated(log, schema, history)
        history = Replay(log, schema, config, earlier=history, skips_known=False).history()
        model = replace(model, history=with_guesses(history, log, schema))
    held = model.catalogs_by_role.items()
    return with_revised(model, {role: _with_log(each, log, schema.time) for role, each in held})


def _with_log(catalog: Catalog, log: LocalLog, time: str | None) -> Catalog:
    names = list(catalog.table.select(next(iter(log)).table.columns).columns)
    rows = (catalog.rows_of(each.table[catalog.id_column]) for each in log)
    if not names and all((each != catalog.unknown).all() for each in rows):
        return catalog
    logged = log.latest_rows(catalog.id_column, names, time)
    return catalog.revised(logged.table, logged.times)


def with_changes(model: Model, sides: Mapping[str, Source]) -> Model:
    """With these new or changed users and items, by role."""
    changes = {
        role: read_changes(model, role, side) for role, side in sides.items() if not _is_empty(side)
    }
    held = model.catalogs_by_role
    return with_revised(model, {role: held[role].revised(each) for role, each in changes.items()})


def with_revised(model: Model, catalogs: Mapping[str, Catalog]) -> Model:
    """With these catalogues, by role, which hold all the ids of its own."""
    users, items = catalogs.get("user", model.users), catalogs.get("item", model.items)
    new = replace(model, users=users, items=items)
    pairs = list(zip(model.catalogs, new.catalogs, strict=True))
    if model.seen is None or all(map(_keeps_rows, model.catalogs, new.catalogs)):
        return new
    rows = (after.rows_of(before.with_ids[before.id_column]) for before, after in pairs)
    return replace(new, seen=model.seen.renumbered(*rows))


def replayed(
    model: Model, chunks: Iterator[LabelledRows], delay: float, config: Config
) -> Iterator[LabelledRows]:
    """The rows with the history that they would have had, were each observed after a delay."""
    if model.history is None:
        logger.warning("This model has no history, so the delay changes nothing.")
        return chunks
    if model.positives_only:
        raise InputError("positives are measured from before the first of them; drop --delay")
    log, schema = LocalLog.of(chunks), model.schema
    for rows in log:
        if np.isnan(times_of(rows.table, schema)).any():
            raise InputError(f"to be replayed, every row needs a {schema.time!r}; or drop --delay")
        if not all(name in rows.table for name in schema.request):
            schema = replace(schema, request=[])
    if not log.n_rows:
        raise InputError("there are no rows to replay; give a log with rows")
    replay = Replay(log, schema, config, model.history)
    return iter(replay.joined(log, replay.delayed(delay)))


def _is_empty(source: Source) -> bool:
    return source is None or (isinstance(source, list) and not source)


def _keeps_rows(old: Catalog, new: Catalog) -> bool:
    return old.ids is new.ids or np.array_equal(old.ids.keys, new.ids.keys[: len(old.ids)])
