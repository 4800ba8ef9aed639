"""CSV and its relatives, read as text: what a column holds is decided later.

Polars reads each piece of a file. It pads short rows, keeps blank ones and names no line, so a
piece that is not plainly regular is read again, record by record.
"""

from __future__ import annotations

import csv
import re
from collections import Counter
from collections.abc import Iterator, Sequence
from functools import partial
from itertools import islice
from pathlib import Path
from typing import NamedTuple

from linrank.errors import InputError
from linrank.features.columns import Schema
from linrank.features.spellings import MISSING_MARKS
from linrank.io.lines import HEAD_BYTES, MAX_LINE_BYTES, Advance, Piece, count_byte, pieces
from linrank.io.parts import Batch, Part, checked_names
from linrank.progress import logger
from linrank.runtime import pl

_LIKE_ZLIB = b"x^", b"x\x01", b"x\xda"  # Polars would try to unpack text that starts so.
_TOTALS = {"total", "totals", "grand total", "sum", "合计", "总计"}
_SEPARATORS = "\t;,| "  # In order of preference: tab- and semicolon-separated cells hold commas.
_SAMPLE_RECORDS = 200
_NUMBER = re.compile(r"[-+]?[.,]?\d[\d.,]*(?:[eE][-+]?\d+)?")
_BARE_RETURN = "\udc0d"  # Stands in for it: the csv module would end the row there.


class Delimited(Part):
    def __init__(
        self, path: Path, names: Sequence[str] | None, schema: Schema | None, empty_rows: bool
    ) -> None:
        self._empty_rows = empty_rows
        self._path, self.origin, self.size = path, str(path), path.stat().st_size
        layout = find_layout(path, names, schema)
        self._separator, self._first_line, self.names, self._header = layout
        self.headerless = self._header is None
        self.regional = self._separator != ","
        self._types = dict.fromkeys(self.names, pl.String)

    def batches(self, names: Sequence[str], advance: Advance) -> Iterator[Batch]:
        unfinished, last = None, None
        for piece in pieces(self._path, advance):
            if unfinished is not None:
                piece = unfinished._replace(text=unfinished.text + piece.text)
            piece = _from_line(piece, self._first_line)
            frame, unfinished = self._parse_regular(piece), None
            if frame is None:
                rows, unfinished = self._parse_records(piece)
                frame = pl.DataFrame([row.cells for row in rows], self._types, orient="row")
                frame = frame.select(pl.all().replace("", None))
            if unfinished is not None and len(unfinished.text) > MAX_LINE_BYTES // 4:
                break
            if frame.height:
                yield (last := Batch(frame, partial(self._locate, piece)))
        if unfinished is not None:
            raise InputError(f"{unfinished.place()} opens a quote that never closes; close it")
        if last is not None:
            _refuse_totals(last)

    def _parse_regular(self, piece: Piece) -> pl.DataFrame | None:
        """None, unless every line or quoted record is a full row."""
        text, separator = piece.text, self._separator
        quoted = b'"' in text
        if separator == " " or text.startswith(_LIKE_ZLIB):
            return None
        if quoted and (f'{separator} "'.encode() in text or count_byte(text, '"') % 2):
            return None
        try:
            frame = pl.read_csv(text, has_header=False, separator=separator, schema=self._types)
        except (pl.exceptions.PolarsError, OSError):
            return None
        first, last = (frame[:, end].str.strip_chars().fill_null("") for end in (0, -1))
        if self._header and frame.width > 1 and first.eq(self._header[0]).any():
            return None  # Perhaps the header again, as in files that were joined end to end.
        if last.ne("").all():  # A short or blank row would lack its last cell.
            return frame
        separators = frame.height * (frame.width - 1)
        if quoted:
            inner = pl.all().str.count_matches(separator, literal=True).sum()
            separators += sum(frame.select(inner).row(0))
        is_blank = pl.all_horizontal(pl.all().str.strip_chars().fill_null("") == "")
        has_blank_rows = frame.filter(first == "").select(is_blank.any()).item()
        return None if has_blank_rows or count_byte(text, separator) != separators else frame

    def _parse_records(self, piece: Piece) -> tuple[list[Row], Piece | None]:
        """The rows, and the start of any record that goes on in the next piece."""
        rows, done, width = [], 0, len(self.names)
        try:
            for record in records(piece.text, self._separator, strict=True):
                done, cells = record.stop, record.cells
                is_blank = not record.filled if width > 1 else not cells
                if is_blank and self._empty_rows and max(len(cells), 1) >= width:
                    is_blank, cells[:] = False, [""] * width
                if is_blank or (cells == self._header and width > 1):
                    continue
                if len(cells) < width or any(cells[width:]):
                    raise InputError(
                        f"{piece.place(record.start)} should have {width} cells, but has "
                        f"{len(cells)}; fill it or remove it, and quote cells that hold "
                        f"{self._separator!r} or a line break"
                    )
                del cells[width:]
                rows.append(record)
        except csv.Error as error:
            if "end of data" in str(error):
                return rows, _from_line(piece, piece.line + done)
            raise InputError(
                f"{piece.place(done)} has a quote that does not end its cell; "
                'put the whole cell in quotes, and write any quote within it as ""'
            ) from error
        return rows, None

    def _locate(self, piece: Piece, row: int) -> str:
        return piece.place(self._parse_records(piece)[0][row].start)


def _from_line(piece: Piece, line: int) -> Piece:
    """The piece, without any lines before this one."""
    if piece.line >= line:
        return piece
    *before, rest = piece.text.split(b"\n", line - piece.line)
    return Piece(piece.path, piece.line + len(before), rest)


def _refuse_totals(batch: Batch) -> None:
    """A spreadsheet's last row of sums would pass for an example, and its sum for a label."""
    firsts = batch.frame[:, 0]
    word = (firsts[-1] or "").strip(" :").lower()
    if word in _TOTALS and len(firsts) > 1 and (firsts == firsts[-1]).sum() == 1:
        raise InputError(f"{batch.locate(len(firsts) - 1)} is a row of totals; remove it")


class Row(NamedTuple):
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


def records(text: bytes, separator: str, strict: bool = False) -> Iterator[Row]:
    """Every record, blank ones too, with no blanks around its cells."""
    csv.field_size_limit(max(csv.field_size_limit(), MAX_LINE_BYTES))
    lines = [line.rstrip("\r").replace("\r", _BARE_RETURN) for line in text.decode().split("\n")]
    lines = [f"{line}\n" for line in lines[:-1]]
    reader = csv.reader(lines, delimiter=separator, skipinitialspace=True, strict=strict)
    start = 0
    for cells in reader:
        cells = [cell.replace(_BARE_RETURN, "\r").strip(" \t\r\n") for cell in cells]
        yield Row(start, reader.line_num, cells)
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
        logger.warning("%s: the table starts on line %d.", path, rows[start].start + 1)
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


def _sample(head: bytes, separator: str) -> list[Row]:
    return list(islice((row for row in records(head, separator) if row.filled), _SAMPLE_RECORDS))


def _evenness(rows: list[Row]) -> tuple[int, int]:
    """How many rows have the commonest number of cells above one, and that number."""
    widths = Counter(len(row.cells) for row in rows if len(row.cells) > 1)
    return max(((count, width) for width, count in widths.items()), default=(0, 1))


def _is_one_column(rows: list[Row], schema: Schema | None) -> bool:
    """Whether the first line is just the name of a column that the model knows."""
    return bool(rows and schema and rows[0].cells in ([name] for name in schema.header))


def _start(
    rows: list[Row], width: int, names: Sequence[str] | None, schema: Schema | None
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


def _is_title(row: Row, width: int) -> bool:
    """Spreadsheets pad a title, or a row of group names, with separators."""
    if len(row.cells) < width:
        return row.filled <= max(1 + (width > 3), width // 2)
    return row.filled <= width // 2


def _is_header(rows: list[Row], known: Sequence[str], expected: bool) -> bool:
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
