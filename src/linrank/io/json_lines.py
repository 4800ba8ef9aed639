"""JSON Lines. Values are read as text, so that 17 and "17" agree and long integers stay whole."""

from __future__ import annotations

import json
from collections.abc import Iterator, Sequence
from contextlib import suppress
from functools import partial
from itertools import islice
from pathlib import Path
from typing import Any

from linrank.errors import InputError
from linrank.features.columns import Schema
from linrank.io.lines import Advance, Piece, pieces
from linrank.io.parts import Batch, Part, checked_names, columns_of, series_of
from linrank.progress import logger
from linrank.runtime import pl

_HEAD_RECORDS = 10_000


class JsonLines(Part):
    """Its columns are the keys of its first records."""

    def __init__(self, path: Path, schema: Schema | None) -> None:
        self._path, self.origin, self.size = path, str(path), path.stat().st_size
        self._needed = set(schema.columns if schema else ())
        records = (record for piece in islice(pieces(path), 4) for _, record in _records(piece))
        columns = columns_of(list(islice(records, _HEAD_RECORDS)))
        self.names = checked_names(list(columns), self.origin)
        self._types = {key: _dtype(values) for key, values in columns.items()}

    def batches(self, names: Sequence[str], advance: Advance) -> Iterator[Batch]:
        for piece in pieces(self._path, advance):
            frame = self._parse(piece)[:, : len(self.names)]
            frame.columns = self.names
            yield Batch(frame, partial(_locate, piece))

    def _parse(self, piece: Piece) -> pl.DataFrame:
        with suppress(pl.exceptions.PolarsError):
            frame = pl.read_ndjson(piece.text, schema=self._types)
            # Polars passes over keys that it was not told of, so count them.
            values = sum(frame.count().row(0)) + piece.text.count(b"null")
            if piece.text.count(b'":') <= values:
                return frame
        records = list(_records(piece))
        for line, record in records:
            for key in record.keys() - self._types.keys():
                self._pass_over(key, piece.place(line))
        keys = islice(self._types, len(self.names))
        return pl.DataFrame([series_of(key, [r.get(key) for _, r in records]) for key in keys])

    def _pass_over(self, key: str, place: str) -> None:
        late = f"{place} has the key {key[:60]!r}, which the first lines lack"
        if key in self._needed:
            raise InputError(f"{late}; add it to the first line, with null for a value")
        logger.warning("%s. It is left out; to have it read, add it to the first line.", late)
        self._types[key] = pl.String
        checked_names(list(self._types), place)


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


def _dtype(values: list[Any]) -> Any:
    kinds = set(map(type, values))
    if dict in kinds:
        return pl.Struct({})
    if float in kinds and any(type(each) is float and abs(each) >= 2**53 for each in values):
        return pl.Float64  # As text, a rounded id would pass for an exact one.
    return pl.List(pl.String) if list in kinds else pl.String
