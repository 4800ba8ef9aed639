"""Text files, as pieces of UTF-8 that hold whole lines."""

import codecs
import gzip
import zlib
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import NamedTuple

import numpy as np

from linrank.errors import InputError

PIECE_BYTES = 1 << 22
MAX_LINE_BYTES = 1 << 26
_ENCODINGS = "utf-8", "utf-8-sig", "utf-16", "gb18030"

Advance = Callable[[float], None]  # Told how many bytes of a file were read.


class Piece(NamedTuple):
    """Lines that each end in a line feed, the first of which is line ``line`` of the file."""

    path: Path
    line: int
    text: bytes

    def place(self, lines_before: int = 0) -> str:
        return f"{self.path}, line {self.line + lines_before}"


def unheard(amount: float) -> None:
    """An ``Advance`` for reading that draws no bar."""


def count_byte(text: bytes, byte: str) -> int:
    """``bytes.count``, several times faster."""
    return int(np.count_nonzero(np.frombuffer(text, np.uint8) == ord(byte)))


def pieces(
    path: Path, advance: Advance = unheard, size: int | None = None, padding: int = 0
) -> Iterator[Piece]:
    """The file, in pieces of about ``size`` bytes. Each ends in ``padding`` zeros."""
    line, unfinished, zeros = 1, bytearray(), bytes(padding)
    bare_returns = None
    try:
        for data in _as_utf8(_unzipped(path, advance, size or PIECE_BYTES)):
            if bare_returns is None and (b"\n" in data or b"\r" in data[:-1]):
                bare_returns = b"\n" not in data
            if bare_returns:
                data = data.replace(b"\r", b"\n")
            end = data.rfind(b"\n") + 1
            if len(unfinished) + (data.find(b"\n") if end else len(data)) > MAX_LINE_BYTES:
                raise InputError(
                    f"{path}, line {line} passes the limit of {MAX_LINE_BYTES >> 20} MB a line; "
                    "check that the file is text, with a row on each line"
                )
            if end:
                yield Piece(path, line, b"".join([unfinished, memoryview(data)[:end], zeros]))
                line, unfinished = line + count_byte(data, "\n"), bytearray()
            unfinished += data[end:]
    except UnicodeDecodeError as error:
        line += error.object.count(b"\n", 0, error.start)
        raise InputError(
            f"{path}, line {line} is not UTF-8, or mixes encodings; save the whole file as UTF-8"
        ) from error
    if unfinished:
        yield Piece(path, line, bytes(unfinished + b"\n" + zeros))


def _unzipped(path: Path, advance: Advance, size: int) -> Iterator[bytes]:
    try:
        with path.open("rb") as stored:
            file = gzip.GzipFile(fileobj=stored) if stored.peek(2)[:2] == b"\x1f\x8b" else stored
            done = 0
            while data := file.read(size):
                advance(stored.tell() - done)
                done = stored.tell()
                yield data
    except (OSError, EOFError, zlib.error) as error:
        raise InputError(f"{path} cannot be read ({error}); check it, or copy it again") from error


def _as_utf8(blocks: Iterator[bytes]) -> Iterator[bytes]:
    decoder = None
    for data in blocks:
        # ASCII reads the same in UTF-8 and GBK, so the choice waits for other bytes.
        if decoder is None and not data.isascii():
            decoder = codecs.getincrementaldecoder(_encoding(data))()
        yield data if decoder is None else decoder.decode(data).encode()
    if decoder is not None:
        decoder.decode(b"", final=True)


def _encoding(data: bytes) -> str:
    import chardet

    found = chardet.detect(
        data, max_bytes=len(data), include_encodings=_ENCODINGS, no_match_encoding=None
    )
    # It names none for a few distinct characters, as in a column of sexes. GB2312, the core of
    # GBK, reads those, and refuses Western text that GBK would garble.
    return found["encoding"] or "gb2312"
