"""A list that moves to disk when it outgrows its share of memory."""

import mmap
import pickle
import tempfile
import weakref
from collections.abc import Iterator
from typing import IO, Generic, TypeVar

import numpy as np

from linrank.errors import LinrankError
from linrank.runtime import trim_heap

Item = TypeVar("Item")

MEMORY_BYTES = 1 << 27
_BYTES_BETWEEN_TRIMS = 1 << 27
# A mapped array costs nothing until it is used, and no copy then. But it holds a file open.
_BYTES_WORTH_MAPPING = 1 << 23
_ALIGNMENT = 64


class Spool(Generic[Item]):
    """Items past the first ``memory_bytes`` go to a temporary file.

    The file has no name, so it is gone however the process ends, and only this process reads it.
    Several threads may read at once.
    """

    def __init__(self, memory_bytes: int | None = None) -> None:
        self._room = MEMORY_BYTES if memory_bytes is None else memory_bytes
        self._held: list[Item] = []
        self._spans: list[list[tuple[int, int]]] = []  # Of each item's pickle, and of its arrays.
        self._file: IO[bytes] | None = None
        self._read_bytes = 0

    def __len__(self) -> int:
        return len(self._held) + len(self._spans)

    def __iter__(self) -> Iterator[Item]:
        return (self[number] for number in range(len(self)))

    def __getitem__(self, number: int) -> Item:
        if number < len(self._held) or self._file is None:
            return self._held[number]
        if self._read_bytes > _BYTES_BETWEEN_TRIMS:
            self._read_bytes = 0
            trim_heap()
        spans = self._spans[number - len(self._held)]
        first, end = spans[0][0], sum(spans[-1])
        mapped = mmap.mmap(self._file.fileno(), end - first, access=mmap.ACCESS_COPY, offset=first)
        parts = (np.frombuffer(mapped, np.uint8, size, start - first) for start, size in spans)
        skeleton, *arrays = (p if len(p) >= _BYTES_WORTH_MAPPING else p.copy() for p in parts)
        self._read_bytes += end - first
        item: Item = pickle.loads(skeleton.data, buffers=arrays)
        return item

    def append(self, item: Item) -> None:
        if self._room > 0 and self._held:  # Only now, since most spools never get a second item.
            self._room -= sum(map(len, _parts(self._held[-1])))
        if self._room > 0:
            self._held.append(item)
            return
        try:
            if self._file is None:
                self._file = tempfile.TemporaryFile(buffering=0, prefix="linrank-")  # noqa: SIM115
                weakref.finalize(self, self._file.close)
            spans = []
            with open(self._file.fileno(), "wb", closefd=False) as file:
                file.seek(0, 2)
                for number, part in enumerate(_parts(item)):
                    alignment = _ALIGNMENT if number else mmap.ALLOCATIONGRANULARITY
                    file.write(bytes(-file.tell() % alignment))
                    spans.append((file.tell(), file.write(part)))
        except OSError as error:
            raise LinrankError(
                f"could not write a temporary file in {tempfile.gettempdir()} ({error.strerror}); "
                "free some space there, or set TMPDIR to a larger disk"
            ) from error
        self._spans.append(spans)


def _parts(item: object) -> list[memoryview]:
    """Its pickle, and then its arrays."""
    buffers: list[pickle.PickleBuffer] = []
    skeleton = pickle.dumps(item, protocol=5, buffer_callback=buffers.append)
    return [memoryview(skeleton), *(buffer.raw() for buffer in buffers)]
