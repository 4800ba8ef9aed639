"""The parts of a table, each a file or a data frame, that give their rows as Polars frames."""

import json
import sys
from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from functools import cached_property, partial
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import polars as pl

from linrank.errors import InputError
from linrank.model.records import SEQUENCES, as_text, tags_of
from linrank.tables import sources
from linrank.tables.lines import Advance, Piece, pieces
from linrank.threads import spans

MAX_COLUMNS = 10_000


class Batch(NamedTuple):
    frame: pl.DataFrame
    locate: Callable[[int], str]  # Where a row of the frame stands in its file.


class Part(ABC):
    origin: str
    names: list[str]
    size: int  # The work of reading it, in the unit that ``advance`` is told.
    headerless = False
    # Whether a comma may be its decimal mark, though no value shows it.
    regional = False

    @abstractmethod
    def batches(self, names: Sequence[str], advance: Advance) -> Iterator[Batch]:
        """The rows, in order, with at least these columns."""

    def _numbered(self, start: int, frame: pl.DataFrame) -> Batch:
        return Batch(frame, lambda row: f"{self.origin}, row {start + row + 1}")


def checked_names(names: Sequence[str], place: str) -> list[str]:
    """Names without surrounding blanks. A column with none is called as pandas calls it."""
    if len(names) > MAX_COLUMNS:
        raise InputError(
            f"{place} has {len(names):,} columns, over the limit of {MAX_COLUMNS:,}; "
            "write wide data as libsvm, or as a column of tags"
        )
    names = [name.strip() or f"Unnamed: {number}" for number, name in enumerate(names)]
    for name, count in Counter(names).items():
        if count > 1:
            raise InputError(f"{place} has {count} columns named {name[:60]!r}; rename them")
    return names


def chunk_rows(columns: int) -> int:
    return max(1, sources.CHUNK_CELLS // max(1, columns))


class Parquet(Part):
    def __init__(self, path: Path) -> None:
        self.origin, self.size = str(path), path.stat().st_size
        with self._refusing():
            scan = pl.scan_parquet(path, glob=False, hive_partitioning=False)
            stored = scan.collect_schema().names()
        self.names = checked_names(stored, self.origin)
        self._scan = scan.rename(dict(zip(stored, self.names, strict=True)))

    def batches(self, names: Sequence[str], advance: Advance) -> Iterator[Batch]:
        with self._refusing():
            rows = self._scan.select(pl.len()).collect().item()
            # A query for each slice: one that streamed would keep the whole file mapped.
            for start, stop in spans(rows, chunk_rows(len(names))):
                frame = self._scan.select(names or self.names[:1])[start:stop].collect()
                advance(self.size * (stop - start) / rows)
                yield self._numbered(start, frame)

    @contextmanager
    def _refusing(self) -> Iterator[None]:
        try:
            yield
        except (OSError, pl.exceptions.PolarsError, pl.exceptions.PanicException) as error:
            cause = str(error).partition("\n")[0]
            raise InputError(f"{self.origin} cannot be read ({cause}); export it again") from error


class JsonLines(Part):
    """Values are read as text, so that 17 and "17" agree and long integers stay whole."""

    def __init__(self, path: Path) -> None:
        self._path, self.origin, self.size = path, str(path), path.stat().st_size
        head = next(piece for piece in pieces(path) if not piece.text.isspace())
        columns = _columns([record for _, record in _records(head)])
        self.names = checked_names(list(columns), self.origin)
        self._types = {key: _json_type(values) for key, values in columns.items()}

    def batches(self, names: Sequence[str], advance: Advance) -> Iterator[Batch]:
        for piece in pieces(self._path, advance):
            frame = self._parse(piece)
            frame.columns = self.names
            yield Batch(frame, partial(_place_of_record, piece))

    def _parse(self, piece: Piece) -> pl.DataFrame:
        with suppress(pl.exceptions.PolarsError):
            frame = pl.read_ndjson(piece.text, schema=self._types)
            # Polars passes over keys that it was not told of. Nulls apart, count them.
            values = sum(frame.count().row(0)) + piece.text.count(b"null")
            if piece.text.count(b'":') <= values:
                return frame
        records = list(_records(piece))
        for line, record in records:
            for key in record.keys() - self._types.keys():
                raise InputError(
                    f"{piece.place(line)} has the key {key[:60]!r}, which the first "
                    "lines lack; add it to the first line, with null for a value"
                )
        with _naming(self.origin):
            return pl.DataFrame(
                [_series(key, [each.get(key) for _, each in records]) for key in self._types]
            )


def _records(piece: Piece) -> Iterator[tuple[int, dict[str, Any]]]:
    for line, text in enumerate(piece.text.split(b"\n")):
        if text.strip():
            try:
                record = json.loads(text)
            except (ValueError, RecursionError):
                record = None
            if not isinstance(record, dict):
                raise InputError(
                    f"{piece.place(line)} is not a whole JSON object; write one on each line"
                )
            yield line, record


def _place_of_record(piece: Piece, row: int) -> str:
    return piece.place([line for line, _ in _records(piece)][row])


def _json_type(values: list[Any]) -> Any:
    kinds = set(map(type, values))
    if dict in kinds:
        return pl.Struct({})
    if float in kinds and any(type(each) is float and abs(each) >= 2**53 for each in values):
        return pl.Float64  # As text, a rounded id would pass for an exact one.
    return pl.List(pl.String) if list in kinds else pl.String


class InMemory(Part):
    origin = "the table"

    def __init__(self, source: sources.Source) -> None:
        with _naming(self.origin):
            self._columns = _named_columns(source)
        self.names = checked_names([str(name) for name, _ in self._columns], self.origin)
        lengths = {len(values) for _, values in self._columns}
        if len(lengths) > 1:
            raise InputError(f"the table's columns have the lengths {sorted(lengths)}; give one")
        self.size = max(lengths, default=0)

    @cached_property
    def _frame(self) -> pl.DataFrame:
        pairs = zip(self.names, self._columns, strict=True)
        with _naming(self.origin):
            return pl.DataFrame([_series(name, values) for name, (_, values) in pairs])

    def batches(self, names: Sequence[str], advance: Advance) -> Iterator[Batch]:
        for start, stop in spans(self.size, chunk_rows(len(self.names))):
            advance(stop - start)
            yield self._numbered(start, self._frame[start:stop])


def _named_columns(source: sources.Source) -> list[tuple[Any, Any]]:
    if isinstance(source, pl.LazyFrame):
        source = source.collect()
    if isinstance(source, list | tuple) and all(isinstance(row, Mapping) for row in source):
        source = _columns(source)
    pandas = sys.modules.get("pandas")
    if isinstance(source, Mapping) or (pandas and isinstance(source, pandas.DataFrame)):
        for name, values in source.items():
            if isinstance(values, str) or not hasattr(values, "__len__"):
                raise TypeError(f"{name!r} is one value, not a column")
        return list(source.items())
    return [(series.name, series) for series in pl.DataFrame(source)]


def _columns(records: Sequence[Mapping[str, Any]]) -> dict[str, list[Any]]:
    keys = list(dict.fromkeys(key for record in records for key in record))
    checked_names([f"{number}" for number in range(len(keys))], "the table")
    return {key: [record.get(key) for record in records] for key in keys}


def _series(name: str, values: Any) -> pl.Series:
    """A column of Python values. One that mixes types, such as 17 and "17", becomes text."""
    kinds: set[type] = set()
    if str(getattr(values, "dtype", "object")) == "object":
        values = list(values)
        kinds = set(map(type, values)) - {type(None)}
    if str(getattr(values, "dtype", "")) == "category":  # Polars would unpack integer categories.
        levels = pl.Series(name, [*map(as_text, values.dtype.categories), None], pl.Categorical)
        return levels.gather(np.asarray(getattr(values, "cat", values).codes))
    if any(issubclass(kind, SEQUENCES) for kind in kinds):
        return pl.Series(name, [_texts(tags_of(value)) for value in values], pl.List(pl.String))
    if len(kinds) <= 1:
        with suppress(TypeError, ValueError, OverflowError, pl.exceptions.PolarsError):
            series = pl.Series(name, values, nan_to_null=True)
            if series.dtype != pl.Object:
                return series
    with _naming(f"column {name!r}"):
        # A large float keeps its exponent, so that it cannot pass for an exact id.
        return pl.Series(
            name,
            [str(v) if isinstance(v, float) and abs(v) >= 2**53 else as_text(v) for v in values],
            pl.String,
        )


def _texts(values: Iterable[Any]) -> list[str]:
    return list(map(as_text, values))


@contextmanager
def _naming(origin: str) -> Iterator[None]:
    try:
        yield
    except InputError:
        raise
    except (TypeError, ValueError, pl.exceptions.PolarsError) as error:
        cause = str(error).partition("\n")[0]
        raise InputError(
            f"{origin} cannot be read ({cause}); give a path, or a pandas, Polars or Arrow table "
            "of text, numbers, times and lists"
        ) from error
