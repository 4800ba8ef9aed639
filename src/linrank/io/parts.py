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
from linrank.features.spellings import SEQUENCES, as_text, from_arrow, is_opaque, spelled
from linrank.features.types.tags import tags_of
from linrank.features.types.weighted import has_pairs, with_colons
from linrank.io import tables
from linrank.io.containers import Advance
from linrank.io.tables import Source
from linrank.kernels.rows import offsets_of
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
    if type(dtype).__name__ == "Map":  # Polars has this type from version 2 on.
        values = values.to_arrow()
    if type(values).__module__.startswith("pyarrow"):
        return from_arrow(_for_polars(values)).alias(name)
    dtype = str(dtype)
    if dtype == "category":  # Polars would turn pandas' integer categories into numbers.
        levels = pl.Series(name, [*map(_spelling, values.dtype.categories), None], pl.Categorical)
        return levels.gather(np.asarray(getattr(values, "cat", values).codes))
    kinds: set[type] = set()
    if dtype == "object":
        values = list(values)
        kinds = set(map(type, values)) - {type(None)}
    is_tags = any(issubclass(kind, SEQUENCES) for kind in kinds)
    if is_tags and (vectors := _float_lists(name, values)) is not None:
        return vectors
    if (is_tags or dict in kinds) and (weighted := _weighted_lists(values)) is not None:
        values, is_tags = weighted, True
    if len(kinds) <= 1 and not is_tags:
        with suppress(TypeError, ValueError, OverflowError, pl.exceptions.PolarsError):
            series = pl.Series(name, values, nan_to_null=True)
            if not is_opaque(series):
                return series
    try:
        if is_tags:
            lists = [list(map(_spelling, tags)) for tags in tags_of(values)]
            return pl.Series(name, lists, pl.List(pl.String))
        return pl.Series(name, list(map(_spelling, values)), pl.String)
    except (TypeError, ValueError):
        return pl.Series(name, list(values), pl.Object)  # Refused later, if it is not ignored.


def _float_lists(name: str, values: list[Any]) -> pl.Series | None:
    """Embeddings, without spelling each number out. None for any other lists."""
    arrays = []
    for value in values:
        if isinstance(value, list | tuple) and set(map(type, value)) <= {float}:
            value = np.array(value, np.float64)
        if isinstance(value, np.ndarray) and value.ndim == 1 and value.dtype in ("f", "d"):
            arrays.append(value)
        elif value is None or (isinstance(value, float) and value != value):
            arrays.append(np.zeros(0))
        else:
            return None
    if len({each.dtype for each in arrays if len(each)}) != 1:
        return None
    numbers = np.concatenate([each for each in arrays if len(each)])
    offsets = offsets_of(np.fromiter(map(len, arrays), np.int64))
    return pl.Series(name, import_module("pyarrow").LargeListArray.from_arrays(offsets, numbers))


def _weighted_lists(values: list[Any]) -> list[Any] | None:
    """Mappings to numbers, and lists of such pairs, as ``tag:weight``. None if there are none."""
    if any(map(has_pairs, values)):
        with suppress(TypeError, ValueError, OverflowError):
            return list(map(with_colons, values))
    return None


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
    if pa.types.is_map(kind) and _is_number(kind.item_type) and not kind.key_type.num_fields:
        tags, weights = (from_arrow(_for_polars(each)) for each in (array.keys, array.items))
        items = (spelled(tags) + ":" + weights.cast(pl.Float64).cast(pl.String)).to_arrow()
        return pa.LargeListArray.from_arrays(array.offsets.to_numpy().astype(np.int64), items)
    if pa.types.is_list(kind) or pa.types.is_large_list(kind):
        items = _for_polars(array.values)
        return pa.LargeListArray.from_arrays(
            pa.array(array.offsets.to_numpy(), pa.int64()), items, mask=array.is_null()
        )
    if pa.types.is_struct(kind) and kind.num_fields:
        return pa.StructArray.from_arrays(list(map(_for_polars, array.flatten())), kind.names)
    return array


def _is_number(kind: Any) -> bool:
    import pyarrow as pa

    return bool(
        pa.types.is_integer(kind) or pa.types.is_floating(kind) or pa.types.is_decimal(kind)
    )


def _spelling(value: Any) -> str:
    """A large float keeps its exponent, so that it cannot pass for an exact id."""
    if type(value) is str:
        return value
    if isinstance(value, float) and abs(value) >= 2**53:
        return repr(float(value))
    return as_text(value)
