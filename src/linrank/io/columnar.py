"""Parquet, Feather and ORC.

PyArrow reads them: Polars refuses a whole file for one zone such as +05:30, and loses UUIDs.
"""

from __future__ import annotations

from abc import abstractmethod
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from linrank.errors import InputError
from linrank.io.containers import Advance, File
from linrank.io.parts import Batch, Part, checked_names, chunk_rows, flattened, series_of
from linrank.runtime import pl


class Columnar(Part):
    def __init__(self, file: File) -> None:
        self._file, self.origin, self.size = file, str(file), file.size
        with self._opened() as source:
            schema = self._schema(source)
        names = checked_names(schema.names, self.origin)
        self._called = dict(zip(schema.names, names, strict=True))
        pairs = [
            (leaf, field.name)
            for field in schema
            for leaf in _leaves(self._called[field.name], field.type)
        ]
        self.names = checked_names([leaf for leaf, _ in pairs], self.origin)
        self._stored = dict(zip(self.names, (stored for _, stored in pairs), strict=True))

    def batches(self, names: Sequence[str], advance: Advance) -> Iterator[Batch]:
        stored = list(dict.fromkeys(self._stored[name] for name in names or self.names[:1]))
        start = 0
        with self._opened() as source:
            for batch, share in self._record_batches(source, stored):
                columns = (series_of(self._called[name], batch[name]) for name in stored)
                frame = pl.DataFrame(
                    [leaf.alias(leaf.name.strip()) for each in columns for leaf in flattened(each)]
                )
                advance(self.size * share)
                yield self._numbered(start, frame)
                start += frame.height

    @abstractmethod
    def _schema(self, source: Any) -> Any: ...

    @abstractmethod
    def _record_batches(self, source: Any, columns: list[str]) -> Iterator[tuple[Any, float]]:
        """Each with its share of the file."""

    @contextmanager
    def _opened(self) -> Iterator[Any]:
        import pyarrow

        try:
            if isinstance(self._file.path, Path) and not self._file.is_packed:
                with pyarrow.OSFile(str(self._file.path)) as source:  # Read without the GIL.
                    yield source
            else:
                with self._file.seekable() as source:
                    yield source
        except (OSError, pyarrow.ArrowException) as error:
            cause = str(error).partition("\n")[0]
            raise InputError(f"{self.origin} cannot be read ({cause}); export it again") from error


class Parquet(Columnar):
    def _schema(self, source: Any) -> Any:
        import pyarrow.parquet

        return pyarrow.parquet.ParquetFile(source).schema_arrow

    def _record_batches(self, source: Any, columns: list[str]) -> Iterator[tuple[Any, float]]:
        import pyarrow.parquet

        file = pyarrow.parquet.ParquetFile(source, buffer_size=1 << 20, pre_buffer=False)
        if not file.num_row_groups:  # PyArrow 18 cannot iterate over none.
            return
        # A list counts as its items, or a batch of embeddings would take gigabytes.
        group = file.metadata.row_group(0)
        leaves = map(group.column, range(group.num_columns))
        lists = sum(
            leaf.num_values - group.num_rows
            for leaf in leaves
            if leaf.path_in_schema.startswith(tuple(f"{name}." for name in columns))
        )
        rows = chunk_rows(len(columns) + lists // max(group.num_rows, 1))
        for batch in file.iter_batches(rows, columns=columns):
            yield batch, batch.num_rows / file.metadata.num_rows


class Feather(Columnar):
    def _schema(self, source: Any) -> Any:
        import pyarrow

        return pyarrow.ipc.open_file(source).schema

    def _record_batches(self, source: Any, columns: list[str]) -> Iterator[tuple[Any, float]]:
        import pyarrow

        fields = sorted(map(list(self._called).index, columns))
        options = pyarrow.ipc.IpcReadOptions(included_fields=fields)
        file = pyarrow.ipc.open_file(source, options=options)
        for number in range(file.num_record_batches):
            yield file.get_batch(number), 1 / file.num_record_batches


class Orc(Columnar):
    def _schema(self, source: Any) -> Any:
        import pyarrow.orc

        return pyarrow.orc.ORCFile(source).schema

    def _record_batches(self, source: Any, columns: list[str]) -> Iterator[tuple[Any, float]]:
        import pyarrow.orc

        file = pyarrow.orc.ORCFile(source)
        for number in range(file.nstripes):
            yield file.read_stripe(number, columns), 1 / file.nstripes


def _leaves(name: str, kind: Any) -> list[str]:
    """The names that ``flattened`` gives."""
    import pyarrow as pa

    if pa.types.is_list(kind) or pa.types.is_large_list(kind):
        kind = kind.value_type
    if not pa.types.is_struct(kind):
        return [name]
    return [leaf for field in kind for leaf in _leaves(f"{name}.{field.name}", field.type)]
