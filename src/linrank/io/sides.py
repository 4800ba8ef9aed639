"""Tables of users and items: finding their ids, and joining several by those."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace

from linrank.config import FileOptions
from linrank.errors import InputError
from linrank.features.catalog import check_ids, outer_join
from linrank.features.columns import ColumnSpec, Table, listed, same_names
from linrank.io.sources import list_files, open_table
from linrank.io.tables import RawTable, Source


def open_side(
    source: Source,
    role: str,
    id_column: str,
    n_jobs: int | None = None,
    options: FileOptions | None = None,
) -> RawTable:
    """Files with the same columns hold further rows. Tables with other columns are joined by id."""

    def opened(source: Source) -> RawTable:
        raw = open_table(source, n_jobs=n_jobs, called=f"the table of {role}s", options=options)
        return _keyed(raw, role, id_column, getattr(options, f"{role}_key", None))

    if not isinstance(source, list | tuple) or not source or isinstance(source[0], Mapping):
        return opened(source)
    alike: dict[object, list[Source]] = {}
    for place, each in enumerate(source):
        names = frozenset(map(str.casefold, opened(each).names)) if list_files(each) else place
        alike.setdefault(names, []).append(each)
    tables = [opened(group if group[1:] else group[0]) for group in alike.values()]
    return Joined(tables, id_column) if tables[1:] else tables[0]


def _keyed(raw: RawTable, role: str, id_column: str, key: str | None) -> RawTable:
    """The table, with its ids under the log's name for them. ``key`` is its own name for them."""
    found = same_names(str(key), raw.names) if key is not None else []
    if not found and ((raw.headerless and key is None) or same_names(id_column, raw.names)):
        return raw
    if key is None:
        found = same_names("id", raw.names)
    if not found:
        raise InputError(
            f"{raw.origin} has no column {key or id_column!r} to join on, only "
            f"{listed(raw.names)}; name its column of ids with --{role}-key"
        )
    others = [name for name in raw.names if name != found[0]]
    names = {f"{role}_{name}" if same_names(name, [id_column]) else name: name for name in others}
    return Renamed(raw, {id_column: found[0]} | names)


class Renamed(RawTable):
    """``names`` goes from each new name to the table's own."""

    def __init__(self, raw: RawTable, names: dict[str, str]) -> None:
        self._raw, self._own, self.names = raw, names, list(names)
        self.origin, self.headerless = raw.origin, raw.headerless

    def infer(self, name: str, kind: str | None = None) -> ColumnSpec:
        return replace(self._raw.infer(self._own[name], kind), name=name)

    def chunks(self, specs: Sequence[ColumnSpec]) -> Iterator[Table]:
        own = {spec: self._own[n] for spec in specs for n in same_names(spec.name, self.names)}
        for chunk in self._raw.chunks([replace(spec, name=name) for spec, name in own.items()]):
            yield Table(chunk.n_rows, {spec.name: chunk[name] for spec, name in own.items()})

    def locate(self, row: int) -> str:
        return self._raw.locate(row)


class Joined(RawTable):
    """An id that one of the tables lacks has missing values in that table's columns."""

    def __init__(self, tables: Sequence[RawTable], id_column: str) -> None:
        self.origin = " with ".join(table.origin for table in tables)
        self._tables, self._id_column, self.names = tables, id_column, [id_column]
        for table in tables:
            ids = same_names(id_column, table.names)
            if not ids:
                raise InputError(f"{table.origin} has no column {id_column!r} to join on; add it")
            own = [name for name in table.names if name not in ids]
            if shared := [name for name in own if same_names(name, self.names)]:
                raise InputError(f"{self.origin}: two tables have {listed(shared)}; keep one")
            self.names += own

    def infer(self, name: str, kind: str | None = None) -> ColumnSpec:
        return next(table for table in self._tables if name in table.names).infer(name, kind)

    def chunks(self, specs: Sequence[ColumnSpec]) -> Iterator[Table]:
        parts = [table.read(specs) for table in self._tables]
        for table, part in zip(self._tables, parts, strict=True):
            check_ids(part[self._id_column], self._id_column, table.locate)
        yield outer_join(parts, self._id_column, {spec.name: spec for spec in specs})

    def locate(self, row: int) -> str:
        return self.origin
