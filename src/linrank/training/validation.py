"""Rows of the user's own choosing, which take the place of held-out ones."""

from collections.abc import Iterable
from dataclasses import replace
from operator import itemgetter
from typing import Any, NamedTuple, Self, cast

from linrank.config import Config
from linrank.errors import InputError
from linrank.features.columns import Schema
from linrank.features.target import Target
from linrank.inference.prediction import open_rows
from linrank.io.tables import Source
from linrank.training.catalogs import with_catalogs, with_rows
from linrank.training.dataset import Dataset, PreparedLog, Reader
from linrank.training.history.replay import Replay
from linrank.training.local import LocalLog, LocalReader
from linrank.training.requests import require_requests


class LaterRows(NamedTuple):
    """Labelled rows on this machine, read as a training log was."""

    log: LocalLog
    origin: str
    digests: list[str]

    @classmethod
    def read(cls, source: Source, schema: Schema, target: Target, n_jobs: int | None) -> Self:
        reader = LocalReader(open_rows(source, schema, n_jobs))
        log = cast(LocalLog, _labelled(reader, schema, target))
        return cls(log, reader.header.origin, reader.digests)

    def has(self, *names: str | None) -> bool:
        return set(names) <= _columns(self.log)

    def are_among(self, digests: Iterable[str]) -> bool:
        return not set(self.digests).isdisjoint(digests)


def read_validation(reader: Reader, data: PreparedLog) -> Dataset:
    schema, origin = data.schema, reader.header.origin
    log = _labelled(reader, schema, data.target)
    if not set(reader.digests).isdisjoint(data.digests):
        raise InputError(f"{origin} is also in the log; give --validation other rows")
    stored = {name for catalog in data.catalogs.values() for name in catalog.table.columns}
    roles = filter(None, [schema.user, schema.item, schema.time, schema.weight, *schema.request])
    present = _columns(log)
    for name in [*roles, *(name for name in schema.features if name not in stored)]:
        if name not in present:
            raise InputError(
                f"{origin} has no column {name!r}; give --validation the log's columns"
            )
    features = schema.learning(data.optional).features
    return with_catalogs(log.with_starts(schema), data.catalogs, features)


def as_held_out(
    rows: Dataset, data: PreparedLog, config: Config, replay: Replay | None
) -> tuple[PreparedLog, Dataset, Replay | None]:
    """The log, the rows and their replay as a trial takes them: as if split from one longer log."""
    catalogs = {role: with_rows(catalog, rows) for role, catalog in data.catalogs.items()}
    if replay is not None:
        both: Any = data.log.followed_by(rows)
        replay = type(replay)(both, data.schema, config, replay.start)
        rows = replay.joined(rows, replay.mixed_ages(config.seed))
    return replace(data, catalogs=catalogs), rows, replay


def _labelled(reader: Reader, schema: Schema, target: Target) -> Dataset:
    reader.read(list(schema.columns.values()), target.column)
    log = reader.labelled(target, schema.weight)
    for name in set(schema.request) - {schema.user, schema.time}:
        require_requests(log, name)
    return log


def _columns(log: Dataset) -> set[str]:
    return log.reduce(lambda chunks: {*next(iter(chunks)).table.columns}, itemgetter(0))
