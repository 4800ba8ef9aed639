"""Working out, from a delimited file's first lines, its separator and where its rows begin."""

import csv
import re
from collections import Counter
from collections.abc import Iterator, Sequence
from itertools import islice
from pathlib import Path
from typing import NamedTuple

from linrank.errors import InputError
from linrank.model.records import MISSING_MARKS
from linrank.model.schema import Schema
from linrank.progress import log
from linrank.tables.lines import MAX_LINE_BYTES, pieces
from linrank.tables.parts import checked_names
from linrank.tables.sources import HEAD_BYTES

_SEPARATORS = "\t;,| "  # In order of preference: tab- and semicolon-separated cells hold commas.
_SAMPLE_RECORDS = 200
_NUMBER = re.compile(r"[-+]?[.,]?\d[\d.,]*(?:[eE][-+]?\d+)?")
_BARE_RETURN = "\udc0d"  # Stands in for it: the csv module would end the row there.


class Record(NamedTuple):
    start: int  # It takes up the lines from ``start`` to before ``stop``, counted from 0.
    stop: int
    cells: list[str]

    @property
    def filled(self) -> int:
        return sum(map(bool, self.cells))


class Layout(NamedTuple):
    separator: str
    first_line: int  # Of the rows, counted from 1.
    names: list[str]
    header: list[str] | None  # As the file has it.


def records(text: bytes, separator: str, strict: bool = False) -> Iterator[Record]:
    """Every record, blank ones too, with no blanks around its cells."""
    csv.field_size_limit(max(csv.field_size_limit(), MAX_LINE_BYTES))
    lines = [line.rstrip("\r").replace("\r", _BARE_RETURN) for line in text.decode().split("\n")]
    lines = [f"{line}\n" for line in lines[:-1]]
    reader = csv.reader(lines, delimiter=separator, skipinitialspace=True, strict=strict)
    start = 0
    for cells in reader:
        cells = [cell.replace(_BARE_RETURN, "\r").strip(" \t\r\n") for cell in cells]
        yield Record(start, reader.line_num, cells)
        start = reader.line_num


def find_layout(path: Path, names: Sequence[str] | None, schema: Schema | None) -> Layout:
    head = _head(path)
    samples = {separator: _sample(head, separator) for separator in _SEPARATORS}
    separator = max(_SEPARATORS[:-1], key=lambda each: _evenness(samples[each])[0])
    count, width = _evenness(samples[separator])
    if _is_one_column(samples[","], schema):
        separator, width = ",", 1
    elif 2 * count < len(samples[separator]):
        count, width = _evenness(samples[" "])
        separator, width = (" ", width) if count == len(samples[" "]) else (",", 1)
    rows = samples[separator]
    if not rows:
        raise InputError(f"{path} has only separators; give a file with rows")
    start, has_header = _start(rows, width, names, schema)
    if start:
        log.warning("%s: the table starts on line %d.", path, rows[start].start + 1)
    first = rows[start]
    place = f"{path}, line {first.start + 1}"
    if not has_header:
        given = _positional_names(place, len(first.cells), names, schema)
        return Layout(separator, first.start + 1, checked_names(given, place), None)
    header = list(first.cells)
    while len(header) > width and not header[-1]:
        header.pop()
    given = _positional_names(place, len(header), names, None) if names else header
    return Layout(separator, first.stop + 1, checked_names(given, place), header)


def _head(path: Path) -> bytes:
    head = b""
    for piece in pieces(path, size=HEAD_BYTES):
        head += piece.text
        if len(head) > HEAD_BYTES // 2 and (head.count(b"\n") > 20 or len(head) > 16 * HEAD_BYTES):
            break
    return head


def _sample(head: bytes, separator: str) -> list[Record]:
    return list(islice((row for row in records(head, separator) if row.filled), _SAMPLE_RECORDS))


def _evenness(rows: list[Record]) -> tuple[int, int]:
    """How many rows have the commonest number of cells above one, and that number."""
    widths = Counter(len(row.cells) for row in rows if len(row.cells) > 1)
    return max(((count, width) for width, count in widths.items()), default=(0, 1))


def _is_one_column(rows: list[Record], schema: Schema | None) -> bool:
    """Whether the first line is just the name of a column that the model knows."""
    return bool(rows and schema and rows[0].cells in ([name] for name in schema.header))


def _start(
    rows: list[Record], width: int, names: Sequence[str] | None, schema: Schema | None
) -> tuple[int, bool]:
    """The first row that is no title, and whether it is a header."""
    known = names or (schema.header if schema and not schema.headerless else [])
    expects_header = not (names or (schema and schema.headerless))
    titles = 0
    while titles < min(len(rows) - 1, 20) and _is_title(rows[titles], width):
        titles += 1
    if _is_header(rows[titles:], known, expects_header):
        return titles, True
    # With no header to tell where the table starts, only lines without a separator can be titles.
    start = next(number for number, row in enumerate(rows) if number == titles or row.cells[1:])
    return start, _is_header(rows[start:], known, expects_header)


def _is_title(row: Record, width: int) -> bool:
    """Spreadsheets pad a title, or a row of group names, with separators."""
    if len(row.cells) < width:
        return row.filled <= max(1 + (width > 3), width // 2)
    return row.filled <= width // 2


def _is_header(rows: list[Record], known: Sequence[str], expected: bool) -> bool:
    first = rows[0].cells
    body = [row.cells for row in rows[1:] if len(row.cells) == len(first) and row.cells != first]
    columns = list(zip(first, zip(*body, strict=True), strict=False))
    if {cell.casefold() for cell in first} & {name.casefold() for name in known}:
        return True
    if any(_heads_numbers(cell, column) for cell, column in columns):
        return True
    if len(first) > 4 and first == [str(number) for number in range(len(first))]:
        return True  # As pandas names an array's columns.
    repeated = sum(bool(cell) and cell in column for cell, column in columns)
    is_data = any(map(_NUMBER.fullmatch, first)) or 2 * repeated > len(first)
    return expected and not is_data and 2 * rows[0].filled >= len(first)


def _heads_numbers(cell: str, column: Sequence[str]) -> bool:
    """Whether this is a word above a column of numbers."""
    present = [value for value in column if value.lower() not in MISSING_MARKS]
    is_word = cell.lower() not in MISSING_MARKS and not re.search(r"^[-+.]?\d|^[\da-f]{8,}$", cell)
    return is_word and bool(present) and all(map(_NUMBER.fullmatch, present))


def _positional_names(
    place: str, width: int, names: Sequence[str] | None, schema: Schema | None
) -> Sequence[str]:
    if names:
        if len(names) != width:
            raise InputError(
                f"{place} has {width} columns, but --columns names {len(names)}; name each"
            )
        return names
    if schema is None or not schema.header:
        return [f"c{number}" for number in range(width)]
    for known in (schema.header, [name for name in schema.header if name != schema.label]):
        if len(known) == width:
            return known
    raise InputError(
        f"{place} is no header and has {width} columns, where the training file had "
        f"{len(schema.header)}; give the same columns, with or without the label, or add a header"
    )
