"""Several tables of users, or of items, as one."""

from collections.abc import Iterator, Mapping, Sequence

from linrank.errors import InputError
from linrank.model.columns import Table
from linrank.model.schema import ColumnSpec, Kind
from linrank.tables.catalogs import check_ids, outer_join
from linrank.tables.sources import RawTable, Source, list_files, listed, open_table, same_names


def open_side(source: Source, role: str, id_column: str, n_jobs: int | None = None) -> RawTable:
    """Files with the same columns hold further rows. Tables with other columns are joined by id."""

    def opened(source: Source) -> RawTable:
        return open_table(source, n_jobs=n_jobs, called=f"the table of {role}s")

    if not isinstance(source, list | tuple) or not source or isinstance(source[0], Mapping):
        return opened(source)
    alike: dict[object, list[Source]] = {}
    for place, each in enumerate(source):
        names = frozenset(map(str.casefold, opened(each).names)) if list_files(each) else place
        alike.setdefault(names, []).append(each)
    tables = [opened(group if group[1:] else group[0]) for group in alike.values()]
    return Joined(tables, id_column) if tables[1:] else tables[0]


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

    def infer(self, name: str, kind: Kind | None = None) -> ColumnSpec:
        return next(table for table in self._tables if name in table.names).infer(name, kind)

    def chunks(self, specs: Sequence[ColumnSpec]) -> Iterator[Table]:
        parts = [table.read(specs) for table in self._tables]
        for table, part in zip(self._tables, parts, strict=True):
            check_ids(part[self._id_column], self._id_column, table.locate)
        yield outer_join(parts, self._id_column, {spec.name: spec for spec in specs})

    def locate(self, row: int) -> str:
        return self.origin
