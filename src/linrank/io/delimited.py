"""CSV and its relatives, read as text: what a column holds is decided later.

Polars reads each piece of a file. It pads short rows, keeps blank ones and names no line, so a
piece that is not plainly regular is read again, record by record.
"""

from __future__ import annotations

import csv
import re
from collections import Counter
from collections.abc import Iterator, Sequence
from functools import cache, partial
from io import BytesIO
from itertools import islice
from typing import Any, Literal, NamedTuple

import numpy as np

from linrank.errors import InputError, import_extra
from linrank.features.columns import TYPED_NAME, Schema
from linrank.features.spellings import MISSING_MARKS
from linrank.io.containers import Advance, File, unheard
from linrank.io.lines import HEAD_BYTES, MAX_LINE_BYTES, Piece, count_byte, pieces
from linrank.io.parts import Batch, Part, checked_names
from linrank.kernels.text import double_escaped_quotes, has_a_row_a_line, has_regular_quotes
from linrank.progress import logger
from linrank.runtime import pl, read_ahead, spans

_LIKE_ZLIB = b"x^", b"x\x01", b"x\xda"  # Polars would try to unpack text that starts so.
_TOTALS = {"total", "totals", "grand total", "sum", "合计", "总计"}
# In order of preference: tab- and semicolon-separated cells hold commas.
_SEPARATORS = "\x01", "\t", ";", ",", "|"
_QUOTING = ",; "  # Files with other separators are often written with no thought for quotes.
_STAND_IN = "\x1f"  # For a separator of several bytes, which neither parser takes.
_QUOTED_CELL = r'^"((?:[^"]|"")*)"$'
_SAMPLE_RECORDS = 200
_NUMBER = re.compile(r"[-+]?[.,]?\d[\d.,]*(?:[eE][-+]?\d+)?")
_BARE_RETURN = "\udc0d"  # Stands in for it: the csv module would end the row there.


class Delimited(Part):
    def __init__(
        self,
        file: File,
        names: Sequence[str] | None,
        schema: Schema | None,
        empty_rows: bool,
        separator: str | None = None,
        n_jobs: int | None = None,
    ) -> None:
        self._empty_rows, self._n_jobs = empty_rows, n_jobs
        self._file, self.origin, self.size = file, str(file), file.size
        layout = find_layout(file, names, schema, separator)
        self._separator, self._first_line, self.names, self._header = layout
        self.headerless = self._header is None
        self.regional = self._separator != ","
        typed = [match for match in map(TYPED_NAME.fullmatch, self.names) if match]
        if len(typed) == len(self.names):
            self.names = checked_names([match[1] for match in typed], self.origin)
            self.declared = {match[1].strip(): match[2] for match in typed}
        self._types = dict.fromkeys(self.names, pl.String)

    def batches(self, names: Sequence[str], advance: Advance) -> Iterator[Batch]:
        unfinished, last = None, None
        # Unpacking, decoding and looking at quotes go on while Polars parses the piece before.
        prepared = ((piece, self._standard(piece)) for piece in self._pieces(advance))
        for piece, standard in read_ahead(prepared, self._n_jobs if self.size > HEAD_BYTES else 1):
            if unfinished is not None:
                piece = unfinished._replace(text=unfinished.text + piece.text)
                standard = self._standard(piece)
            frame, unfinished = self._parse_regular(standard), None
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

    def _pieces(self, advance: Advance) -> Iterator[Piece]:
        """Only the next line shows whether a quote is bare, so no piece ends on an open one."""
        held = None
        for piece in pieces(self._file, advance):
            if held is not None:
                piece, held = held._replace(text=held.text + piece.text), None
            piece = _from_line(piece, self._first_line)
            if self._separator not in _QUOTING and b'"' in piece.text:
                start = piece.text.rfind(b"\n", 0, len(piece.text.rstrip(b"\r\n"))) + 1
                if piece.text.count(b'"', start) % 2 and self._standard(piece).quotes == "bare":
                    last, piece = piece.text[start:], piece._replace(text=piece.text[:start])
                    held = Piece(piece.file, piece.line + count_byte(piece.text, "\n"), last)
            if piece.text:
                yield piece
        if held is not None:
            yield held

    def _standard(self, piece: Piece) -> Standard:
        return _standard(piece.text, self._separator, len(self.names))

    def _parse_regular(self, standard: Standard) -> pl.DataFrame | None:
        """None, unless every line or quoted record is a full row."""
        text, separator, quotes, closing = standard
        if quotes == "irregular" or separator == " " or text.startswith(_LIKE_ZLIB):
            return None
        quoted = quotes == "regular"
        try:
            frame = pl.read_csv(
                text,
                has_header=False,
                separator=separator,
                schema=self._types,
                quote_char=None if quotes == "bare" else '"',
            )
        except (pl.exceptions.PolarsError, OSError):
            return None
        if closing:
            frame = frame.with_columns(_unquoted_cells(frame[:, number]) for number in closing)
        if quoted and separator != self._separator:
            frame = frame.select(pl.all().str.replace_all(separator, self._separator, literal=True))
        if self._header and frame.width > 1 and _may_hold(frame[:, 0], self._header[0]):
            return None  # Perhaps the header again, as in files that were joined end to end.
        if not _may_hold(frame[:, -1], ""):  # A short or blank row would lack its last cell.
            return frame
        separators = frame.height * (frame.width - 1)
        if quoted:
            inner = pl.all().str.count_matches(self._separator, literal=True).sum()
            separators += sum(frame.select(inner).row(0))
        is_blank = pl.all_horizontal(pl.all().str.strip_chars().fill_null("") == "")
        has_blank_rows = _may_hold(frame[:, 0], "") and frame.select(is_blank.any()).item()
        return None if has_blank_rows or count_byte(text, separator) != separators else frame

    def _parse_records(self, piece: Piece) -> tuple[list[Row], Piece | None]:
        """The rows, and the start of any record that goes on in the next piece."""
        rows, done, width = [], 0, len(self.names)
        try:
            for record in records(piece.text, self._separator, width, strict=True):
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


class Worksheet(File):
    """A workbook's first sheet as CSV, so that titles, header and totals are found as in any."""

    def __init__(self, file: File) -> None:
        excel = import_extra("fastexcel", "excel")
        try:
            with file.seekable() as stream:
                book = excel.read_excel(stream.read())
            sheet = book.load_sheet(0, header_row=None, skip_rows=0, dtypes="string")
            cells = pl.DataFrame(sheet) if sheet.height else pl.DataFrame()
        except excel.FastExcelError as error:
            cause = str(error).partition("\n")[0]
            raise InputError(f"{file} cannot be read ({cause}); save it again") from error
        if len(book.sheet_names) > 1:
            logger.warning("%s: only its first sheet, %r, is read.", file, sheet.name)
        self._text = cells.write_csv(include_header=False).encode()
        self.path, self.encoding, self.size = file.path, "utf-8", len(self._text)

    def blocks(self, size: int, advance: Advance = unheard) -> Iterator[bytes]:
        for start, stop in spans(self.size, size):
            advance(stop - start)
            yield self._text[start:stop]


def _from_line(piece: Piece, line: int) -> Piece:
    """The piece, without any lines before this one."""
    if piece.line >= line:
        return piece
    *before, rest = piece.text.split(b"\n", line - piece.line)
    return Piece(piece.file, piece.line + len(before), rest)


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


class Standard(NamedTuple):
    """Text with a separator of one byte and no backslash escapes; and how it uses quotes."""

    text: bytes
    separator: str
    quotes: Literal["none", "regular", "irregular", "bare"]
    closing: Sequence[int] = ()  # With bare quotes, the columns that may still have quoted cells.


def _standard(text: bytes, separator: str, width: int) -> Standard:
    if len(separator.encode()) > 1:
        text, separator = text.replace(separator.encode(), _STAND_IN.encode()), _STAND_IN
    if b'"' not in text:
        return Standard(text, separator, "none")
    data, mark = np.frombuffer(text, np.uint8), ord(separator)
    is_regular = has_regular_quotes(data, mark)
    if not is_regular and b"\\" in text:  # Spark and MySQL write a quote within a cell as \".
        out = np.empty_like(data)
        text = out[: double_escaped_quotes(data, mark, out)].tobytes()
        is_regular = has_regular_quotes(data := np.frombuffer(text, np.uint8), mark)
    closing = np.zeros(width, bool)
    if separator not in _QUOTING and width > 1 and has_a_row_a_line(data, mark, closing):
        return Standard(text, separator, "bare", np.flatnonzero(closing).tolist())
    return Standard(text, separator, "regular" if is_regular else "irregular")


def _may_hold(cells: pl.Series, text: str) -> bool:
    """Whether a cell is this text, but for blanks. Those that could be are found by their order."""
    if not text and cells.has_nulls():
        return True
    near = cells.filter((cells < "!") | cells.str.starts_with(text) if text else cells < "!")
    return bool((near.str.strip_chars() == text).any())


def _unquoted_cells(cells: pl.Series) -> pl.Series:
    """``_unquoted`` for a column."""
    inside = cells.str.strip_chars(" ").str.extract(_QUOTED_CELL)
    return inside.str.replace_all('""', '"').fill_null(cells)


def records(text: bytes, separator: str, width: int, strict: bool = False) -> Iterator[Row]:
    """Every record, blank ones too, with no blanks around its cells."""
    text, delimiter, quotes, _ = _standard(text, separator, width)
    csv.field_size_limit(max(csv.field_size_limit(), MAX_LINE_BYTES))
    lines = (
        line.decode().rstrip("\r\n").replace("\r", _BARE_RETURN) + "\n" for line in BytesIO(text)
    )
    quoting: Any = csv.QUOTE_NONE if quotes == "bare" else csv.QUOTE_MINIMAL
    reader = csv.reader(
        lines, delimiter=delimiter, quoting=quoting, skipinitialspace=True, strict=strict
    )
    start = 0
    for cells in reader:
        cells = [cell.replace(_BARE_RETURN, "\r").strip(" \t\r\n") for cell in cells]
        if quotes == "bare":
            cells = [_unquoted(cell) if cell.startswith('"') else cell for cell in cells]
        elif delimiter != separator:
            cells = [cell.replace(delimiter, separator) for cell in cells]
        yield Row(start, reader.line_num, cells)
        start = reader.line_num


def _unquoted(cell: str) -> str:
    found = re.match(_QUOTED_CELL, cell)
    return found[1].replace('""', '"').strip() if found else cell


def find_layout(
    file: File, names: Sequence[str] | None, schema: Schema | None, asked: str | None
) -> Layout:
    """The separator that was ``asked`` for is not forced on a file that lacks it."""
    head = _head(file)
    unsplit = cache(lambda: _sample(head, "\0"))  # What every separator gives that is not there.
    samples = {
        separator: _sample(head, separator) if separator.encode() in head else unsplit()
        for separator in (*_SEPARATORS, " ", "::")
    }
    separator = max(_SEPARATORS, key=lambda each: _evenness(samples[each])[0])
    count, width = _evenness(samples[separator])
    # Ids and addresses may hold "::", so it must split the lines at least as well as any other.
    if _evenness(samples["::"]) >= (count, max(width, 3)):
        separator, (count, width) = "::", _evenness(samples["::"])
    if asked and 2 * _evenness(rows := _sample(head, asked))[0] >= max(len(rows), 1):
        separator, width, samples[asked] = asked, _evenness(rows)[1], rows
    elif _is_one_column(samples[","], schema):
        separator, width = ",", 1
    elif 2 * count < len(samples[separator]):
        count, width = _evenness(samples[" "])
        separator, width = (" ", width) if count == len(samples[" "]) else (",", 1)
    rows = samples[separator]
    if not rows:
        raise InputError(f"{file} has only separators; give a file with rows")
    start, has_header = _start(rows, width, names, schema)
    if start:
        logger.warning("%s: the table starts on line %d.", file, rows[start].start + 1)
    first = rows[start]
    place = f"{file}, line {first.start + 1}"
    if not has_header:
        given = _positional_names(place, len(first.cells), names, schema)
        return Layout(separator, first.start + 1, checked_names(given, place), None)
    header = list(first.cells)
    while len(header) > width and not header[-1]:
        header.pop()
    given = _positional_names(place, len(header), names, None) if names else header
    return Layout(separator, first.stop + 1, checked_names(given, place), header)


def _head(file: File) -> bytes:
    head = b""
    for piece in pieces(file, size=HEAD_BYTES):
        head += piece.text
        if len(head) > HEAD_BYTES // 2 and (head.count(b"\n") > 20 or len(head) > 16 * HEAD_BYTES):
            break
    return head


def _sample(head: bytes, separator: str) -> list[Row]:
    """The first rows. A bare quote may swallow them, so they are also tried with none."""

    def first_rows(text: bytes) -> list[Row]:
        found = records(text, separator, width=0)
        return list(islice((row for row in found if row.filled), _SAMPLE_RECORDS))

    rows = first_rows(head)
    if separator in _QUOTING or b'"' not in head or separator.encode() not in head:
        return rows
    bare = [
        row._replace(cells=[_unquoted(cell.replace("\0", '"')) for cell in row.cells])
        for row in first_rows(head.replace(b'"', b"\0"))
    ]
    return bare if _evenness(bare)[0] > _evenness(rows)[0] else rows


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
