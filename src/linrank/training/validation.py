"""Rows of the user's own choosing, which take the place of held-out ones."""

from collections.abc import Iterable
from dataclasses import replace
from itertools import chain
from typing import NamedTuple, Self, cast

import numpy as np

from linrank.config import Config
from linrank.errors import InputError
from linrank.features.catalog import Catalog
from linrank.features.columns import Schema, check_requests
from linrank.features.target import Target
from linrank.inference.prediction import open_rows
from linrank.io.tables import Source
from linrank.training.catalogs import with_catalogs
from linrank.training.dataset import PreparedLog
from linrank.training.history.replay import Replay
from linrank.training.local import LocalLog, LocalReader


class LaterRows(NamedTuple):
    """Labelled rows, read as a training log was."""

    log: LocalLog
    origin: str
    digests: list[str]

    @classmethod
    def read(cls, source: Source, schema: Schema, target: Target, n_jobs: int | None) -> Self:
        reader = LocalReader(open_rows(source, schema, n_jobs))
        reader.read(list(schema.columns.values()), target.column)
        log = reader.labelled(target, schema.weight)
        for name in set(schema.request) - {schema.user, schema.time}:
            for rows in log:
                check_requests(rows.table, name)
        return cls(log, reader.header.origin, reader.digests)

    def has(self, *names: str | None) -> bool:
        return set(names) <= next(iter(self.log)).table.columns.keys()

    def are_among(self, digests: Iterable[str]) -> bool:
        return not set(self.digests).isdisjoint(digests)


def read_validation(source: Source, data: PreparedLog, config: Config) -> LocalLog:
    schema = data.schema
    later = LaterRows.read(source, schema, data.target, config.n_jobs)
    if later.are_among(data.digests):
        raise InputError(f"{later.origin} is also in the log; give --validation other rows")
    stored = {name for catalog in data.catalogs.values() for name in catalog.table.columns}
    roles = filter(None, [schema.user, schema.item, schema.time, schema.weight, *schema.request])
    for name in [*roles, *(name for name in schema.features if name not in stored)]:
        if not later.has(name):
            raise InputError(
                f"{later.origin} has no column {name!r}; give --validation the log's columns"
            )
    features = schema.learning(data.optional).features
    return cast(LocalLog, with_catalogs(later.log, data.catalogs, features))


def as_held_out(
    rows: LocalLog, data: PreparedLog, config: Config, replay: Replay | None
) -> tuple[PreparedLog, LocalLog, Replay | None]:
    """The log, the rows and their replay as a trial takes them: as if split from one longer log."""
    catalogs = {role: _with_rows(catalog, rows) for role, catalog in data.catalogs.items()}
    if replay is not None:
        log, unjoined = cast(LocalLog, data.log), rows
        both = LocalLog(log.n_rows + rows.n_rows, lambda: chain(log, unjoined))
        replay = Replay(both, data.schema, config, replay.start, skips_known=False)
        rows = replay.joined(rows, replay.mixed_ages(config.seed))
    return replace(data, catalogs=catalogs), rows, replay


def _with_rows(catalog: Catalog, log: LocalLog) -> Catalog:
    logged, counts = log.latest_rows(catalog.id_column), catalog.log_counts.copy()
    np.add.at(counts, catalog.rows_of(logged.table[catalog.id_column]), logged.counts)
    return replace(catalog, log_counts=counts)
