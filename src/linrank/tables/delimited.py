"""CSV and its relatives, read as text: what a column holds is decided later.

Polars reads each piece of a file. It pads short rows, keeps blank ones and names no line, so a
piece that is not plainly regular is read again, record by record.
"""

import csv
from collections.abc import Iterator, Sequence
from functools import partial
from pathlib import Path

import polars as pl

from linrank.errors import InputError
from linrank.model.schema import Schema
from linrank.tables.layout import Record, find_layout, records
from linrank.tables.lines import MAX_LINE_BYTES, Advance, Piece, count_byte, pieces
from linrank.tables.parts import Batch, Part

_LIKE_ZLIB = b"x^", b"x\x01", b"x\xda"  # Polars would try to unpack text that starts so.
_TOTALS = {"total", "totals", "grand total", "sum", "合计", "总计"}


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

    def _parse_records(self, piece: Piece) -> tuple[list[Record], Piece | None]:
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
