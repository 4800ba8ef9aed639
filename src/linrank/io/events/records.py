"""Rows that come as mappings, a few at a time. A data frame would take longer than the reading."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from linrank.errors import InputError
from linrank.features.columns import ColumnSpec, Table
from linrank.features.types import Record, column_of
from linrank.io.tables import RawTable, Source


def are_records(source: Source) -> bool:
    return isinstance(source, list) and all(
        issubclass(kind, Mapping) for kind in set(map(type, source))
    )


class Records(RawTable):
    """Read as a request's values are. A key that a mapping lacks is a missing value."""

    def __init__(self, records: Sequence[Record], origin: str = "rows") -> None:
        self._records, self.origin = records, origin
        self.names = list(set().union(*records))

    def infer(self, name: str, kind: str | None = None) -> ColumnSpec:
        raise TypeError("only a trained model reads records")

    def chunks(self, specs: Sequence[ColumnSpec]) -> Iterator[Table]:
        found = (spec for spec in specs if spec.name in self.names)
        yield Table(len(self._records), {spec.name: self.column(spec) for spec in found})

    def locate(self, row: int) -> str:
        return f"{self.origin}[{row}]"

    def column(self, spec: ColumnSpec) -> Any:
        values = [record.get(spec.name) for record in self._records]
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
