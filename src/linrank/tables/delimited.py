"""CSV and its relatives, read as text: what a column holds is decided later."""

import csv
from collections import Counter
from collections.abc import Sequence
from pathlib import Path

import polars as pl

from linrank.errors import InputError
from linrank.model.schema import Schema
from linrank.tables.sources import open_bytes

_SEPARATORS = ",\t;|"
_SAMPLE_LINES = 200


def read_delimited(
    path: Path, names: Sequence[str] | None, schema: Schema | None
) -> tuple[pl.DataFrame, bool]:
    """The file's cells, and whether it lacks a header."""
    with open_bytes(path) as file:
        lines = file.read(1 << 20).decode("utf-8-sig", errors="replace").split("\n")[:_SAMPLE_LINES]
    separator = max(_SEPARATORS, key=lambda separator: _evenness(lines, separator))
    first = [cell.strip() for cell in next(csv.reader(lines[:1], delimiter=separator))]
    headerless = first != list(names) if names else any(map(_is_number, first))
    if headerless and not names:
        names = [f"c{number}" for number in range(len(first))]
        if schema is not None and len(schema.header) == len(first):
            names = schema.header
    if names and len(names) != len(first):
        raise InputError(f"{path} has {len(first)} columns, but --columns names {len(names)}")
    frame = pl.read_csv(
        path, separator=separator, has_header=not headerless, infer_schema=False, glob=False
    )
    frame.columns = list(names or first)
    return frame, headerless


def _evenness(lines: list[str], separator: str) -> tuple[int, int]:
    """How many lines split into the commonest number of cells above one, and that number."""
    rows = csv.reader((line.replace("\r", "") for line in lines), delimiter=separator)
    widths = Counter(len(row) for row in rows if len(row) > 1)
    return max(((count, width) for width, count in widths.items()), default=(0, 0))


def _is_number(cell: str) -> bool:
    return cell.lstrip("+-").replace(".", "", 1).isdigit()
