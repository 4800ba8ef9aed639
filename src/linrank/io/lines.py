"""Text files, as pieces of UTF-8 that hold whole lines."""

import codecs
import gzip
import re
import zlib
from collections.abc import Callable, Iterator
from functools import cache
from itertools import islice
from pathlib import Path
from typing import NamedTuple

import numpy as np

from linrank.errors import InputError
from linrank.progress import logger

PIECE_BYTES = 1 << 22
MAX_LINE_BYTES = 1 << 26
_ENCODINGS = "utf-8", "utf-8-sig", "utf-16", "gb18030", "cp1252"
# UTF-16 has no words to find, and is taken whole.
_FOREIGN_WORD = re.compile(rb"(?s)\A(?:\xff\xfe|\xfe\xff).*|[A-Za-z]?[\x80-\xff][0-\xff]*.?")
_WORDS_SHOWN = 20

Advance = Callable[[float], None]  # Told how many bytes of a file were read.
HEAD_BYTES = 1 << 16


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
        for data in _as_utf8(_unzipped(path, advance, size or PIECE_BYTES), path):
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
            f"{path}, line {line} is not in the file's encoding; save the whole file as UTF-8"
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


def _as_utf8(blocks: Iterator[bytes], path: Path) -> Iterator[bytes]:
    decoder = None
    for data in blocks:
        # ASCII reads the same in all but UTF-16, so the choice waits for other bytes.
        if decoder is None and not data.isascii():
            _remark_on(path, encoding := _encoding(data))
            decoder = codecs.getincrementaldecoder(encoding)()
        yield data if decoder is None else decoder.decode(data).encode()
    if decoder is not None:
        decoder.decode(b"", final=True)


def _encoding(data: bytes) -> str:
    """chardet expects prose. A log has few words, and repeats them, so it is shown each once."""
    import chardet

    words = dict.fromkeys(word[0] for word in islice(_FOREIGN_WORD.finditer(data), _WORDS_SHOWN))
    found = chardet.detect(b"".join(words), include_encodings=_ENCODINGS, no_match_encoding=None)
    return found["encoding"] or "utf-8"


@cache
def _remark_on(path: Path, encoding: str) -> None:
    if not encoding.lower().startswith("utf"):
        logger.info("%s is read as %s. If that garbles names, save it as UTF-8.", path, encoding)
