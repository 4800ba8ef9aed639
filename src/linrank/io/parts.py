"""The parts of a table, each a file or a data frame, that give their rows as Polars frames."""

from __future__ import annotations

import sys
from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence, Set, Sized
from contextlib import suppress
from functools import cached_property
from importlib import import_module
from typing import Any, NamedTuple
from uuid import UUID

import numpy as np

from linrank.errors import InputError
from linrank.features.spellings import SEQUENCES, as_text
from linrank.features.types.tags import tags_of
from linrank.io import tables
from linrank.io.containers import Advance
from linrank.io.tables import Source
from linrank.runtime import pl, spans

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
    declared: Mapping[str, str] = {}  # The types that its header gives, as in age:token.

    @abstractmethod
    def batches(self, names: Sequence[str], advance: Advance) -> Iterator[Batch]:
        """The rows, in order, with at least these columns."""

    def _numbered(self, start: int, frame: pl.DataFrame) -> Batch:
        return Batch(frame, lambda row: f"{self.origin}, row {start + row + 1}")


def checked_names(names: Sequence[str], place: str) -> list[str]:
    """Names without surrounding blanks. A column with none is called as pandas calls it."""
    if len(names) > MAX_COLUMNS:
        raise InputError(
            f"{place} passes the limit of {MAX_COLUMNS:,} columns; "
            "write wide data as libsvm, or as a column of tags"
        )
    names = [name.strip() or f"Unnamed: {number}" for number, name in enumerate(names)]
    for name, count in Counter(names).items():
        if count > 1:
            raise InputError(f"{place} has {count} columns named {name[:60]!r}; rename them")
    return names


def flattened(series: pl.Series) -> Iterator[pl.Series]:
    """A column for each field of an object, as ``style.size``; of lists, for a list of objects."""
    dtype = series.dtype
    if isinstance(dtype, pl.Struct):
        fields = [series.struct.field(field.name) for field in dtype.fields]
    elif isinstance(dtype, pl.List) and isinstance(dtype.inner, pl.Struct):
        names = [field.name for field in dtype.inner.fields]
        fields = [series.list.eval(pl.element().struct.field(name)).alias(name) for name in names]
    else:
        yield series
        return
    for field in fields:
        yield from flattened(field.alias(f"{series.name}.{field.name}"))


def chunk_rows(columns: int) -> int:
    return max(1, tables.CHUNK_CELLS // max(1, columns))


class InMemory(Part):
    def __init__(self, source: Source, origin: str) -> None:
        self.origin = origin
        try:
            self._columns = _named_columns(source)
        except (TypeError, ValueError, pl.exceptions.PolarsError) as error:
            cause = str(error).partition("\n")[0]
            raise InputError(
                f"this {type(source).__name__} cannot be read as a table ({cause}); "
                "give a path, or a pandas, Polars or Arrow table"
            ) from error
        self.names = checked_names([str(name) for name, _ in self._columns], self.origin)
        lengths = {len(values) for _, values in self._columns}
        if len(lengths) > 1:
            raise InputError(f"{origin} has columns of the lengths {sorted(lengths)}; give one")
        self.size = max(lengths, default=0)

    @cached_property
    def _frame(self) -> pl.DataFrame:
        pairs = zip(self.names, self._columns, strict=True)
        return pl.DataFrame([series_of(name, values) for name, (_, values) in pairs])

    def batches(self, names: Sequence[str], advance: Advance) -> Iterator[Batch]:
        for start, stop in spans(self.size, chunk_rows(len(self.names))):
            advance(stop - start)
            yield self._numbered(start, self._frame[start:stop])


def _named_columns(source: Source) -> list[tuple[Any, Any]]:
    if isinstance(source, pl.LazyFrame):
        source = source.collect()
    if source is None:
        raise TypeError("it has no columns")
    if isinstance(source, list | tuple):
        if not all(isinstance(row, Mapping) for row in source):
            raise TypeError("it holds neither only paths nor only dicts")
        source = columns_of(source)
    pandas, arrow = sys.modules.get("pandas"), sys.modules.get("pyarrow")
    if arrow and isinstance(source, arrow.Table | arrow.RecordBatch):
        return list(zip(source.schema.names, source.columns, strict=True))
    if isinstance(source, Mapping) or (pandas and isinstance(source, pandas.DataFrame)):
        for name, values in source.items():
            if isinstance(values, str | Mapping | Set) or not isinstance(values, Sized):
                raise TypeError(f"{name!r} is one {type(values).__name__}, not a column")
        return list(source.items())
    return [(series.name, series) for series in pl.DataFrame(source)]


def columns_of(records: Sequence[Mapping[str, Any]]) -> dict[str, list[Any]]:
    keys = list(dict.fromkeys(key for record in records for key in record))
    # One more than the limit is enough to be refused.
    return {key: [record.get(key) for record in records] for key in keys[: MAX_COLUMNS + 1]}


def series_of(name: str, values: Any) -> pl.Series:
    """A column of Python values. One that mixes types, such as 17 and "17", becomes text."""
    dtype = getattr(values, "dtype", "object")
    if hasattr(dtype, "pyarrow_dtype") or hasattr(dtype, "tz"):  # pandas' Arrow and zoned columns
        values = import_module("pyarrow").array(values)
    if type(values).__module__.startswith("pyarrow"):
        return pl.Series(name, _for_polars(values))
    dtype = str(dtype)
    if dtype == "category":  # Polars would turn pandas' integer categories into numbers.
        levels = pl.Series(name, [*map(_spelling, values.dtype.categories), None], pl.Categorical)
        return levels.gather(np.asarray(getattr(values, "cat", values).codes))
    kinds: set[type] = set()
    if dtype == "object":
        values = list(values)
        kinds = set(map(type, values)) - {type(None)}
    is_tags = any(issubclass(kind, SEQUENCES) for kind in kinds)
    if len(kinds) <= 1 and not is_tags:
        with suppress(TypeError, ValueError, OverflowError, pl.exceptions.PolarsError):
            series = pl.Series(name, values, nan_to_null=True)
            if not isinstance(series.dtype, pl.Object | pl.BaseExtension):
                return series
    try:
        if is_tags:
            lists = [list(map(_spelling, tags)) for tags in tags_of(values)]
            return pl.Series(name, lists, pl.List(pl.String))
        return pl.Series(name, list(map(_spelling, values)), pl.String)
    except (TypeError, ValueError):
        return pl.Series(name, list(values), pl.Object)  # Refused later, if it is not ignored.


def _for_polars(array: Any) -> Any:
    """An Arrow array in a type that Polars reads, with the same meaning."""
    import pyarrow as pa

    kind = array.type
    if isinstance(array, pa.ChunkedArray):
        return pa.chunked_array(map(_for_polars, array.chunks or [array.combine_chunks()]))
    if pa.types.is_timestamp(kind) and kind.tz:
        return array.cast(pa.timestamp(kind.unit, "UTC"))
    if pa.types.is_decimal256(kind) or isinstance(kind, pa.UuidType):
        values = (
            array.dictionary_encode()
            if pa.types.is_decimal(kind)
            else array.storage.dictionary_encode()
        )
        distinct = values.dictionary.to_pylist()
        texts = [
            as_text(UUID(bytes=each) if isinstance(each, bytes) else each) for each in distinct
        ]
        return pa.array(texts, pa.string()).take(values.indices)
    if isinstance(kind, pa.BaseExtensionType):
        return _for_polars(array.storage)
    if pa.types.is_list(kind) or pa.types.is_large_list(kind):
        items = _for_polars(array.values)
        return pa.LargeListArray.from_arrays(
            pa.array(array.offsets.to_numpy(), pa.int64()), items, mask=array.is_null()
        )
    if pa.types.is_struct(kind) and kind.num_fields:
        return pa.StructArray.from_arrays(list(map(_for_polars, array.flatten())), kind.names)
    return array


def _spelling(value: Any) -> str:
    """A large float keeps its exponent, so that it cannot pass for an exact id."""
    if type(value) is str:
        return value
    if isinstance(value, float) and abs(value) >= 2**53:
        return repr(float(value))
    return as_text(value)
