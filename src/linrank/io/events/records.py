"""Rows that come as mappings, a few at a time. A data frame would take longer than the reading."""

from collections.abc import Iterator, Mapping, Sequence, Set
from operator import itemgetter
from typing import Any

from linrank.errors import InputError
from linrank.features.columns import ColumnSpec, Schema, Table, same_names
from linrank.features.types import Record, column_of
from linrank.io.tables import RawTable, Source

Types = Mapping[str, Set[type]]  # By column.


def are_records(source: Source) -> bool:
    return isinstance(source, list) and all(
        issubclass(kind, Mapping) for kind in set(map(type, source))
    )


def are_impressions(records: Sequence[Record], schema: Schema) -> bool:
    """Whether they list the items shown, as the log did, and so need expanding in a frame."""
    lists = schema.file_options.expand if schema.file_options else ()
    return bool(lists) and any(
        isinstance(record.get(lists[0]), list) or schema.label not in record
        for record in records[:1]
    )


class Records(RawTable):
    """Read as a request's values are. A key that a mapping lacks is a missing value."""

    def __init__(
        self, records: Sequence[Record], origin: str, schema: Schema, unread: Types | None = None
    ) -> None:
        """A column is left out if all its values are of its ``unread`` types."""
        keys = set().union(*records)
        if not keys <= schema.columns.keys():
            names = list(schema.columns)
            own = {key: next(iter(same_names(str(key), names)), key) for key in keys}
            if keys != (keys := set(own.values())):
                records = [{own[key]: each[key] for key in each} for each in records]
        self._records, self._unread = records, unread or {}
        self.origin, self.names = origin, list(keys)

    def infer(self, name: str, kind: str | None = None) -> ColumnSpec:
        raise TypeError("only a trained model reads records")

    def chunks(self, specs: Sequence[ColumnSpec]) -> Iterator[Table]:
        columns = {}
        for spec in (spec for spec in specs if spec.name in self.names):
            values, unread = self._values(spec.name), self._unread.get(spec.name)
            if unread is None or not set(map(type, values)) <= unread:
                columns[spec.name] = self._column(values, spec)
        yield Table(len(self._records), columns)

    def locate(self, row: int) -> str:
        return f"{self.origin}[{row}]"

    def _values(self, name: str) -> list[Any]:
        try:
            return list(map(itemgetter(name), self._records))
        except KeyError:
            return [record.get(name) for record in self._records]

    def _column(self, values: Sequence[Any], spec: ColumnSpec) -> Any:
        try:
            return column_of(values, spec)
        except InputError as error:
            raise InputError(f"{self.locate(_first_fault(values, spec))}: {error}") from None


def _first_fault(values: Sequence[Any], spec: ColumnSpec) -> int:
    low, high = 0, len(values)
    while high - low > 1:
        middle = (low + high) // 2
        try:
            column_of(values[low:middle], spec)
            low = middle
        except InputError:
            high = middle
    return low
