"""Text files, as pieces of UTF-8 that hold whole lines."""

import codecs
import re
from collections.abc import Iterator
from contextlib import suppress
from functools import cache, lru_cache
from inspect import signature
from itertools import chain, islice
from typing import NamedTuple, cast

import numpy as np

from linrank.errors import InputError, option_name
from linrank.io.containers import Advance, File, unheard
from linrank.progress import logger
from linrank.runtime import spans

PIECE_BYTES = 1 << 22
HEAD_BYTES = 1 << 16
MAX_LINE_BYTES = 1 << 26
_SAMPLE_BYTES, _SURE = 200_000, 0.8  # Old chardet gives its Western fallback up to 0.73.
# By chance, GBK and its like spell about one UTF-8 letter for every few faults.
_LETTERS_PER_FAULT, _MANY_FAULTS = 20, 1000
_MARK_FAULTS, _FAULT = "linrank-mark", "\udcff"  # No text that decodes holds a lone surrogate.


class Piece(NamedTuple):
    """Lines that each end in a line feed, the first of which is line ``line`` of the file."""

    file: File
    line: int
    text: bytes

    def place(self, lines_before: int = 0) -> str:
        return f"{self.file}, line {self.line + lines_before}"


def count_byte(text: bytes, byte: str) -> int:
    """``bytes.count``, several times faster."""
    return int(np.count_nonzero(np.frombuffer(text, np.uint8) == ord(byte)))


def pieces(
    file: File, advance: Advance = unheard, size: int | None = None, padding: int = 0
) -> Iterator[Piece]:
    """The file, in pieces of about ``size`` bytes. Each ends in ``padding`` zeros."""
    line, unfinished, zeros = 1, bytearray(), bytes(padding)
    bare_returns = None
    for data in as_utf8(file, advance, size):
        if bare_returns is None and (b"\n" in data or b"\r" in data[:-1]):
            bare_returns = b"\n" not in data
        if bare_returns:
            data = data.replace(b"\r", b"\n")
        end = data.rfind(b"\n") + 1
        if len(unfinished) + (data.find(b"\n") if end else len(data)) > MAX_LINE_BYTES:
            raise InputError(
                f"{file}, line {line} passes the limit of {MAX_LINE_BYTES >> 20} MB a line; "
                "check that the file is text, with a row on each line"
            )
        if end:
            yield Piece(file, line, b"".join([unfinished, memoryview(data)[:end], zeros]))
            line, unfinished = line + count_byte(data, "\n"), bytearray()
        unfinished += data[end:]
    if unfinished:
        yield Piece(file, line, bytes(unfinished + b"\n" + zeros))


def head_of(file: File) -> bytes:
    """The first lines that are not blank."""
    for piece in pieces(file, size=HEAD_BYTES):
        if head := piece.text.lstrip():
            return head
    raise InputError(f"{file} is empty; give a file with rows")


def as_utf8(file: File, advance: Advance = unheard, size: int | None = None) -> Iterator[bytes]:
    """The file's text, in blocks. Text that does not decode is refused at its line."""
    size = size or PIECE_BYTES
    blocks, encoding = file.blocks(size, advance), file.encoding
    if encoding is None:
        # ASCII reads the same in all but UTF-16, so the choice waits for other bytes.
        for data in blocks:
            if not data.isascii():
                break
            yield data
        else:
            return
        data = b"".join([data, *islice(blocks, 1 + _SAMPLE_BYTES // size)])
        encoding, blocks = _detect(data), chain([data], blocks)
    name = codecs.lookup(encoding).name
    if not name.startswith("utf"):
        blocks = _unless_utf8(blocks, file, encoding)
    decoder = codecs.getincrementaldecoder("utf-8-sig" if name == "utf-8" else name)()
    try:
        for data in blocks:
            yield decoder.decode(data).encode()
        decoder.decode(b"", final=True)
    except UnicodeError as error:
        raise _undecodable(file, encoding) from error


def _detect(data: bytes) -> str:
    """chardet reads only the start of what it is given, so it starts at the first foreign line."""
    foreign = int(np.argmax(np.frombuffer(data, np.uint8) > 127))
    start = data.rfind(b"\n", 0, foreign) + 1
    return _encoding_of(data[start : start + _SAMPLE_BYTES])


@lru_cache(1)  # A file is opened several times.
def _encoding_of(sample: bytes) -> str:
    import chardet

    if "prefer_superset" not in signature(chardet.detect).parameters:
        return _detect_with_old_chardet(sample)
    found = chardet.detect(sample, max_bytes=_SAMPLE_BYTES, prefer_superset=True)
    return found["encoding"] or "utf-8"


def _detect_with_old_chardet(sample: bytes) -> str:
    """Before version 7, it takes text of few different words for Western, whatever it is.

    Western text has no long runs of accents. Other text in doubt is left to be refused as UTF-8.
    """
    import chardet

    with suppress(UnicodeError):
        codecs.getincrementaldecoder("utf-8")().decode(sample)
        return "utf-8"
    found = chardet.detect(sample, should_rename_legacy=True)
    name = found["encoding"] or "utf-8"
    if found["confidence"] < _SURE and re.search(rb"[\x80-\xff]{4}", sample):
        return "utf-8"
    return "gb18030" if name == "GB2312" else name


def _unless_utf8(blocks: Iterator[bytes], file: File, encoding: str) -> Iterator[bytes]:
    """A code page takes any bytes, so it would garble all of a UTF-8 file that has one bad one."""
    letters = faults = 0
    decoder = codecs.getincrementaldecoder("utf-8")("replace")
    for data in blocks:
        if faults < _MANY_FAULTS and not data.isascii():
            for start, stop in spans(len(data), HEAD_BYTES):
                if faults < _MANY_FAULTS:
                    text = decoder.decode(data[start:stop])
                    faults += (new := text.count("\ufffd"))
                    letters += len(text) - len(text.encode("ascii", "ignore")) - new
            is_utf8 = letters > 0 and faults <= 1 + letters // _LETTERS_PER_FAULT
            if file.encoding is None and is_utf8:
                raise _undecodable(file, "utf-8")
            if file.encoding is None or is_utf8:
                _remark(str(file), encoding, is_utf8)
        yield data


@cache
def _remark(name: str, encoding: str, is_utf8: bool) -> None:
    if is_utf8:
        logger.warning("%s is read as %s, as asked, but looks like UTF-8.", name, encoding)
    else:
        remedy = option_name("encoding")
        logger.info("%s is read as %s. If that garbles names, give %s.", name, encoding, remedy)


def _undecodable(file: File, encoding: str) -> InputError:
    """This reads the file again: a decoder's error does not say how many lines came before."""
    line = 1
    decoder = codecs.getincrementaldecoder(encoding)(_MARK_FAULTS)
    with suppress(UnicodeError):  # As for UTF-16 with no byte-order mark.
        for data in file.blocks(PIECE_BYTES):
            before, fault, _ = decoder.decode(data).partition(_FAULT)
            line += before.count("\n") or before.count("\r")
            if fault:
                break
    return InputError(
        f"{file}, line {line} is not in the file's encoding ({encoding}); "
        "correct that line, or name the encoding with --encoding"
    )


codecs.register_error(_MARK_FAULTS, lambda error: (_FAULT, cast(UnicodeDecodeError, error).end))
