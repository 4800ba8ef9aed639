"""A list that moves to disk when it outgrows its share of memory."""

import pickle
import tempfile
import weakref
from collections.abc import Iterator
from typing import IO, Generic, TypeVar

from linrank.errors import LinrankError
from linrank.runtime import trim_heap

Item = TypeVar("Item")

MEMORY_BYTES = 1 << 27
_BYTES_BETWEEN_TRIMS = 1 << 27


class Spool(Generic[Item]):
    """Items past the first ``memory_bytes`` go to a temporary file.

    The file has no name, so it is gone however the process ends, and only this process reads it.
    """

    def __init__(self, memory_bytes: int | None = None) -> None:
        self._room = MEMORY_BYTES if memory_bytes is None else memory_bytes
        self._held: list[Item] = []
        self._positions: list[int] = []
        self._file: IO[bytes] | None = None
        self._read_bytes = 0

    def __len__(self) -> int:
        return len(self._held) + len(self._positions)

    def __iter__(self) -> Iterator[Item]:
        return (self[number] for number in range(len(self)))

    def __getitem__(self, number: int) -> Item:
        if number < len(self._held) or self._file is None:
            return self._held[number]
        if self._read_bytes > _BYTES_BETWEEN_TRIMS:
            self._read_bytes = 0
            trim_heap()
        start = self._file.seek(self._positions[number - len(self._held)])
        item: Item = pickle.load(self._file)
        self._read_bytes += self._file.tell() - start
        return item

    def append(self, item: Item) -> None:
        if self._room > 0:
            self._room -= _array_bytes(item)
            self._held.append(item)
            return
        try:
            if self._file is None:
                self._file = tempfile.TemporaryFile(buffering=0, prefix="linrank-")  # noqa: SIM115
                weakref.finalize(self, self._file.close)
            position = self._file.seek(0, 2)
            with open(self._file.fileno(), "wb", closefd=False) as file:
                pickle.dump(item, file, protocol=5)
        except OSError as error:
            raise LinrankError(
                f"could not write a temporary file in {tempfile.gettempdir()} ({error.strerror}); "
                "free some space there, or set TMPDIR to a larger disk"
            ) from error
        self._positions.append(position)


def _array_bytes(item: object) -> int:
    buffers: list[pickle.PickleBuffer] = []
    pickle.dumps(item, protocol=5, buffer_callback=buffers.append)
    return sum(buffer.raw().nbytes for buffer in buffers)
