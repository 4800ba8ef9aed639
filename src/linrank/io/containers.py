"""A file's bytes, out of any compression or archive. Both are told by their first bytes."""

import re
import tempfile
import zlib
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from importlib import import_module
from pathlib import Path
from typing import Any

from linrank.errors import InputError
from linrank.features.columns import listed
from linrank.remote import Remote

# Logs pack some ten or twenty to one. A small file may pass the ratio, up to this size.
MAX_RATIO, FREE_BYTES = 500, 1 << 26

Advance = Callable[[float], None]  # Told how many bytes of a file were read.

_MAX_LAYERS, _MAGIC_BYTES, _BLOCK_BYTES = 3, 512, 1 << 20
_PACKINGS = {
    "gzip": rb"\x1f\x8b",
    "bz2": rb"BZh\d(?:1AY&SY|\x17rE8P)",
    "lzma": rb"\xfd7zXZ\0",
    "zstd": rb"\x28\xb5\x2f\xfd",
    "lz4": rb"\x04\x22\x4d\x18",
    "zip": rb"PK(?:\x03\x04|\x05\x06)",
    "tar": rb"(?s).{257}ustar(?:\0|  \0)",
}
_NO_DATA = re.compile(r"(?i)(?:^|/)(?:\.[^./]|_[^=/]*(?:/|$)|(?:readme|licen[sc]e)[^/]*$)")
_DOCUMENTS = {
    "xl/workbook.bin": "a binary Excel workbook",
    "word/document.xml": "a Word document",
    "content.xml": "an OpenDocument file",
}


def unheard(amount: float) -> None:
    """An ``Advance`` for reading that draws no bar."""


class File:
    """``magic`` is the start of what it holds. ``encoding`` is that of any text, if it is known."""

    def __init__(self, path: Path | Remote, encoding: str | None = None) -> None:
        self.path, self.encoding, self.size = path, encoding, path.stat().st_size
        self.is_workbook = False
        self._layers: list[tuple[str, str]] = []  # Each packing, and an archive's member.
        while packing := self._next_packing():
            if len(self._layers) == _MAX_LAYERS:
                raise InputError(f"{self} is packed over {_MAX_LAYERS} times; unpack it")
            member = self._member(packing) if packing in ("zip", "tar") else ""
            if self.is_workbook:
                break
            self._layers.append((packing, member))
        if self._layers:
            self._refuse_bomb_early()

    def __str__(self) -> str:
        return str(self.path)

    @property
    def is_packed(self) -> bool:
        return bool(self._layers)

    def blocks(self, size: int, advance: Advance = unheard) -> Iterator[bytes]:
        with self._opened() as (stream, stored):
            done = 0
            while data := stream.read(size):
                advance(stored.tell() - done)
                done = stored.tell()
                yield data

    @contextmanager
    def seekable(self) -> Iterator[Any]:
        """For formats that are read from their end. A packed one is first unpacked to disk."""
        with self._opened() as (stream, _), ExitStack() as stack:
            if self.is_packed:
                stream = stack.enter_context(tempfile.TemporaryFile(prefix="linrank-"))
                stream.writelines(self.blocks(_BLOCK_BYTES))
                stream.seek(0)
            yield stream

    @contextmanager
    def _opened(self) -> Iterator[tuple[Any, Any]]:
        """What it holds, and the file as it is stored."""
        try:
            with ExitStack() as stack:
                stream = stored = stack.enter_context(self.path.open("rb"))
                for depth, (packing, member) in enumerate(self._layers):
                    if packing == "zip" and depth:
                        raise InputError(f"{self} has a zip archive within it; unpack it")
                    unpacking = stack.enter_context(_unpacking(stream, packing, member, stack))
                    stream = _Bounded(unpacking, self._check_size)
                yield stream, stored
        except _read_errors() as error:
            cause = getattr(error, "strerror", None) or str(error).partition("\n")[0]
            raise InputError(
                f"{self} cannot be read ({cause}); check it, or copy it again"
            ) from error

    def _next_packing(self) -> str | None:
        with self._opened() as (stream, _):
            self.magic: bytes = stream.read(_MAGIC_BYTES)
        return next((name for name, mark in _PACKINGS.items() if re.match(mark, self.magic)), None)

    def _member(self, packing: str) -> str:
        """The one file of data in an archive."""
        if packing == "tar":
            with self._opened() as (stream, _), _tar(stream) as archive:
                sizes = {each.name: each.size for each in archive if each.isfile()}
        else:
            with self.seekable() as file, import_module("zipfile").ZipFile(file) as archive:
                sizes = {each.filename: each.file_size for each in archive.infolist()}
        self._check_size(sum(sizes.values()))
        self.is_workbook = "xl/workbook.xml" in sizes
        for mark in _DOCUMENTS.keys() & sizes.keys():
            raise InputError(f"{self} is {_DOCUMENTS[mark]}; save it as CSV or xlsx")
        names = [name for name, size in sizes.items() if size and not _NO_DATA.search(name)]
        if len(names) != 1 and not self.is_workbook:
            raise InputError(
                f"{self} is a {packing} archive of {len(names)} data files ({listed(names)}); "
                "unpack it, and give those that you mean"
            )
        return names[0]

    def _check_size(self, unpacked: int) -> None:
        if unpacked > max(FREE_BYTES, MAX_RATIO * self.size):
            raise InputError(
                f"{self} unpacks to over the limit of {MAX_RATIO} times its size; "
                "if you trust it, unpack it first"
            )

    def _refuse_bomb_early(self) -> None:
        """Unpacking alone reaches the limit far sooner than parsing does."""
        with self._opened() as (stream, _):
            start = stream.read(_BLOCK_BYTES // 4)
            if len(start) > 50 * len(zlib.compress(start, 1)):
                while stream.read(_BLOCK_BYTES):
                    pass


class _Bounded:
    """A stream that tells ``check`` how much it has given."""

    closed = False

    def __init__(self, stream: Any, check: Callable[[int], None]) -> None:
        self._stream, self._check, self._given = stream, check, 0

    def read(self, size: int) -> bytes:
        data: bytes = self._stream.read(size)
        self._given += len(data)
        self._check(self._given)
        return data

    def close(self) -> None:
        self.closed = True


def _unpacking(stream: Any, packing: str, member: str, stack: ExitStack) -> Any:
    if packing in ("zstd", "lz4"):
        return import_module("pyarrow").CompressedInputStream(stream, packing)
    if packing == "zip":
        return stack.enter_context(import_module("zipfile").ZipFile(stream)).open(member)
    if packing == "tar":
        archive = stack.enter_context(_tar(stream))
        return archive.extractfile(next(each for each in archive if each.name == member))
    return import_module(packing).open(stream)


def _tar(stream: Any) -> Any:
    return import_module("tarfile").open(fileobj=stream, mode="r|")


def _read_errors() -> tuple[type[Exception], ...]:
    """zipfile raises RuntimeError for a password, and for a method that it lacks."""
    from lzma import LZMAError
    from tarfile import TarError
    from zipfile import BadZipFile

    return OSError, EOFError, RuntimeError, zlib.error, LZMAError, TarError, BadZipFile
