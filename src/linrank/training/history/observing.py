"""Adding labelled rows to a model's history, with no change to its weights."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from linrank.config import Config
from linrank.errors import InputError
from linrank.features.catalog import Catalog, Seen, build_catalog
from linrank.features.columns import require
from linrank.features.history import times_of
from linrank.features.target import LabelledRows
from linrank.inference.prediction import read_labelled
from linrank.io.tables import Source
from linrank.models.model import Model
from linrank.progress import logger
from linrank.training.history.replay import Replay, dated
from linrank.training.local import LocalLog


def observe(model: Model, source: Source, n_jobs: int | None) -> Model:
    schema, history = model.schema, model.history
    if schema.time is None or model.positives_only:
        raise InputError("only a model of labelled rows in time has a history; train with --time")
    if isinstance(source, list) and not source:
        return model
    log = LocalLog.of(read_labelled(model, source, n_jobs))
    if history is None:
        logger.warning("This model has no history, so observing changes nothing; see --history.")
    if history is None or not log.n_rows:
        return model
    require((catalog.id_column for catalog in model.catalogs), next(iter(log)).table.columns)

    log = dated(log, schema, history)
    history = Replay(
        log, schema, Config(n_jobs=n_jobs), earlier=history, skips_known=False
    ).history()
    users, items = (each and _grown(each, log, model) for each in (model.users, model.items))
    new = replace(model, history=history, users=users, items=items)
    if model.seen is not None and any(map(_is_renumbered, model.catalogs, new.catalogs)):
        new = replace(new, seen=Seen.of(model.seen_pairs(new.catalogs)))
    return new


def replayed(
    model: Model, chunks: Iterator[LabelledRows], delay: float, config: Config
) -> Iterator[LabelledRows]:
    """The rows with the history that they would have had, were each observed after a delay."""
    if model.history is None:
        logger.warning("This model has no history, so the delay changes nothing.")
        return chunks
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


def _grown(catalog: Catalog, log: LocalLog, model: Model) -> Catalog:
    """With the rows' new ids, and what they say of their own. They are not counted as learnt."""
    names = list(catalog.table.select(next(iter(log)).table.columns).columns)
    logged = log.latest_rows(catalog.id_column, names, model.schema.time)
    if not names and (catalog.rows_of(logged.table[catalog.id_column]) != catalog.unknown).all():
        return catalog
    logged = logged._replace(counts=np.zeros_like(logged.counts))
    return build_catalog(catalog.id_column, logged, None, model.schema.columns, catalog)


def _is_renumbered(old: Catalog, new: Catalog) -> bool:
    return not np.array_equal(old.ids.keys, new.ids.keys[: len(old.ids)])
