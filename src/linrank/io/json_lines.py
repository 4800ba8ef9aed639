"""JSON Lines and JSON arrays.

Values are read as text, so that 17 and "17" agree and long integers stay whole.
"""

from __future__ import annotations

import json
from collections import defaultdict
from collections.abc import Container, Iterator, Sequence
from contextlib import suppress
from functools import partial
from itertools import islice
from typing import Any

from linrank.errors import InputError
from linrank.features.columns import Schema, same_names
from linrank.io.containers import Advance, File
from linrank.io.lines import Piece, as_utf8, pieces
from linrank.io.parts import Batch, InMemory, Part, checked_names, columns_of, flattened, series_of
from linrank.progress import logger
from linrank.runtime import pl

MAX_ARRAY_BYTES = 1 << 29  # An array is parsed whole, into some five times its size.
_HEAD_RECORDS = 10_000
_MAX_FIELDS, _MAX_DEPTH = 100, 8  # An object with more fields is a map, keyed by ids or words.

Record = dict[str, Any]


class JsonLines(Part):
    """Its columns are the keys of its first records. Objects under ``weighted`` ones are tags."""

    def __init__(self, file: File, schema: Schema | None, weighted: Sequence[str] = ()) -> None:
        self._file, self.origin, self.size = file, str(file), file.size
        self._needed = set(schema.columns if schema else ())
        found = (record for piece in islice(pieces(file), 4) for _, record in _records(piece))
        records = list(islice(found, _HEAD_RECORDS))
        self._weighted = _keys_among(records, weighted)
        records = [_with_weighted_tags(record, self._weighted) for record in records]
        if len(records) == 1 and records[0] and all(map(_is_nested, records[0].values())):
            raise InputError(
                f"{file} is one JSON object; write its rows as an array of objects, or one a line"
            )
        self._maps = _maps(records, self.origin)
        self._keys = list(_flat_columns(records, self._maps))
        self.names = checked_names(self._keys, self.origin)
        self._known = {*self._keys, *self._maps}
        self._types = {
            key: pl.Struct({}) if key in self._maps else _dtype(values)
            for key, values in columns_of(records).items()
        }

    def batches(self, names: Sequence[str], advance: Advance) -> Iterator[Batch]:
        for piece in pieces(self._file, advance):
            frame = self._parse(piece)
            frame.columns = self.names
            yield Batch(frame, partial(_locate, piece))

    def _parse(self, piece: Piece) -> pl.DataFrame:
        if not self._weighted and (frame := self._parse_quickly(piece)) is not None:
            return frame
        records = [
            (line, _flat(_with_weighted_tags(record, self._weighted), self._maps))
            for line, record in _records(piece)
        ]
        for line, record in records:
            for key in record.keys() - self._known:
                if record[key] not in (None, []) or key in self._needed:
                    self._pass_over(key, piece.place(line))
        return pl.DataFrame(
            [series_of(key, [r.get(key) for _, r in records]) for key in self._keys]
        )

    def _parse_quickly(self, piece: Piece) -> pl.DataFrame | None:
        with suppress(pl.exceptions.PolarsError, KeyError):
            frame = pl.read_ndjson(piece.text, schema=self._types)
            # Polars passes over keys that it was not told of, so count them.
            values = sum(map(_values, frame))
            if piece.text.count(b'":') + piece.text.count(b'" :') <= values + piece.text.count(
                b"null"
            ):
                leaves = {leaf.name: leaf for each in frame for leaf in flattened(each)}
                return pl.DataFrame([leaves[key] for key in self._keys])
        return None

    def _pass_over(self, key: str, place: str) -> None:
        late = f"{place} has the key {key[:60]!r}, which the first lines lack"
        if key in self._needed:
            raise InputError(f"{late}; add it to the first line, with null for a value")
        logger.warning("%s. It is left out; to have it read, add it to the first line.", late)
        self._known.add(key)
        self._types.setdefault(key, pl.String)
        checked_names(list(self._types), place)


def json_array(file: File, weighted: Sequence[str] = ()) -> Part:
    text = bytearray()
    for data in as_utf8(file):
        text += data
        if len(text) > MAX_ARRAY_BYTES:
            raise InputError(
                f"{file} passes the limit of {MAX_ARRAY_BYTES >> 20} MB for a JSON array; "
                "write an object on each line (JSON Lines)"
            )
    try:
        records = json.loads(text)
    except (ValueError, RecursionError) as error:
        raise InputError(f"{file} is not a whole JSON array ({error}); correct it") from None
    for number, record in enumerate(records, 1):
        if not isinstance(record, dict):
            raise InputError(f"{file}, row {number} is not a JSON object; write each row as one")
    if text.count(b"{") == len(records):  # Nothing is nested.
        return InMemory(records, str(file))
    keys = _keys_among(records, weighted)
    records = [_with_weighted_tags(record, keys) for record in records]
    return InMemory(_flat_columns(records, _maps(records, str(file))), str(file))


def _keys_among(records: list[Record], names: Sequence[str]) -> list[str]:
    keys = list(set().union(*records)) if names else []
    return [key for name in names for key in same_names(name, keys)]


def _with_weighted_tags(record: Record, keys: Sequence[str]) -> Record:
    """With the objects under these keys as lists of ``tag:weight``, which is checked later."""
    objects = {key: record[key] for key in keys if type(record.get(key)) is dict}
    return record | {
        key: [f"{tag}:{weight}" for tag, weight in pairs.items() if weight is not None]
        for key, pairs in objects.items()
    }


def _is_nested(value: Any) -> bool:
    """Whether this is an object, or a list of them."""
    return type(value) is dict or (type(value) is list and set(map(type, value)) == {dict})


def _flat(record: Record, maps: Container[str] = (), depth: int = 0) -> Record:
    """With the keys that ``flattened`` gives columns, less the ``maps``."""
    flat = {}
    for key, value in record.items():
        if key in maps:
            continue
        if depth == _MAX_DEPTH or not _is_nested(value):
            flat[key] = value
        elif type(value) is dict:
            flat |= {f"{key}.{k}": v for k, v in _flat(value, (), depth + 1).items()}
        else:
            lists = columns_of([_flat(each, (), depth + 1) for each in value])
            flat |= {f"{key}.{k}": v for k, v in lists.items()}
    return flat


def _flat_columns(records: list[Record], maps: Container[str]) -> dict[str, list[Any]]:
    """A null in place of an object makes no column of its own."""
    columns = columns_of([_flat(record, maps) for record in records])
    parents = {key[:end] for key in columns for end, mark in enumerate(key) if mark == "."}
    return {
        key: values
        for key, values in columns.items()
        if key not in parents or any(value not in (None, []) for value in values)
    }


def _maps(records: list[Record], origin: str) -> set[str]:
    """The keys whose objects have too many fields to be columns."""
    fields: defaultdict[str, set[str]] = defaultdict(set)
    for record in records:
        for key, value in record.items():
            if _is_nested(value):
                fields[key].update(_flat({key: value}))
    maps = {key for key, names in fields.items() if len(names) > _MAX_FIELDS}
    for key in sorted(maps):
        logger.warning(
            f"{origin}: {key!r} is left out, since it has over {_MAX_FIELDS} fields. "
            "If they are tags and their weights, name it in --weighted-tags."
        )
    return maps


def _values(series: pl.Series) -> int:
    """Polars 1.35 counts an object with no fields even where it is absent."""
    is_bare = isinstance(series.dtype, pl.Struct) and not series.dtype.fields
    return 0 if is_bare else series.count() + _inner_values(series)


def _inner_values(series: pl.Series) -> int:
    """How many values the objects in a column hold."""
    if isinstance(series.dtype, pl.List) and series.dtype.inner.is_nested():
        return _inner_values(series.explode())
    if not isinstance(series.dtype, pl.Struct):
        return 0
    fields = (series.struct.field(field.name) for field in series.dtype.fields)
    return sum(map(_values, fields))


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


def _locate(piece: Piece, row: int) -> str:
    return piece.place([line for line, _ in _records(piece)][row])


def _dtype(values: list[Any], depth: int = 0) -> Any:
    kinds = set(map(type, values))
    if nested := list(filter(_is_nested, values)) if kinds & {dict, list} else []:
        objects = [each for value in nested for each in (value if type(value) is list else [value])]
        fields = columns_of(objects if depth < _MAX_DEPTH else [])
        struct = pl.Struct({key: _dtype(each, depth + 1) for key, each in fields.items()})
        return struct if dict in kinds else pl.List(struct)
    if float in kinds and any(type(each) is float and abs(each) >= 2**53 for each in values):
        return pl.Float64  # As text, a rounded id would pass for an exact one.
    return pl.List(pl.String) if list in kinds else pl.String
