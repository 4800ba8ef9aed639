"""Passing a value to other processes, which share the memory of its arrays.

A snapshot lies in *segments*: files with no name, which nothing can overwrite under a worker, and
which are gone once the last process lets go of them. Arrays never change, so the next snapshot
writes only those that are new. After a batch of events, the weights stay where they are.
"""

import mmap
import os
import pickle
import socket
import tempfile
import weakref
from collections import Counter
from itertools import count
from typing import Any, NamedTuple

import numpy as np

from linrank.kernels.simd import CACHE_LINE

_MOST_SEGMENTS = 24  # Each is an open file in every process.
_numbers = count()


class _Segment:
    def __init__(self) -> None:
        self.number = next(_numbers)
        if hasattr(os, "memfd_create"):  # A file on disk would compete with the event log.
            self.file: Any = os.fdopen(os.memfd_create(f"linrank-{self.number}"), "w+b")
        else:
            self.file = tempfile.TemporaryFile(prefix="linrank-")  # noqa: SIM115
        weakref.finalize(self, self.file.close)

    def write(self, data: Any) -> slice:
        start = self.file.tell()
        self.file.writelines([data, bytes(CACHE_LINE - len(data) % CACHE_LINE)])
        return slice(start, start + len(data))


class _Written(NamedTuple):
    segment: _Segment
    span: slice
    array: Any  # While it is held, no other can have its address.


class Snapshot:
    """If it ``is_continued`` by another, it holds on to the value's arrays."""

    def __init__(self, value: Any, previous: "Snapshot | None", is_continued: bool) -> None:
        buffers: list[pickle.PickleBuffer] = []
        skeleton = pickle.dumps(value, protocol=5, buffer_callback=buffers.append)
        arrays = [np.frombuffer(buffer.raw(), np.uint8) for buffer in buffers]
        keys = [(raw.ctypes.data, len(raw)) for raw in arrays]  # Two views are written once.
        written, own = {} if previous is None else previous._lasting(set(keys)), _Segment()
        for key, raw in zip(keys, arrays, strict=True):
            if key not in written:
                written[key] = _Written(own, own.write(raw.data), raw)
        places = [(written[key].segment.number, written[key].span) for key in keys]
        self._contents = own.write(pickle.dumps((skeleton, places)))
        own.file.flush()
        self._segments = list(dict.fromkeys([own, *(each.segment for each in written.values())]))
        self._written: dict[tuple[int, int], _Written] = written if is_continued else {}

    def _lasting(self, keys: set[tuple[int, int]]) -> dict[tuple[int, int], _Written]:
        """Those of these arrays that it has written, unless their segment is now mostly waste."""
        kept = {key: each for key, each in self._written.items() if key in keys}
        sizes: Counter[_Segment] = Counter()
        for (_, size), each in kept.items():
            sizes[each.segment] += size
        largest = sizes.most_common(_MOST_SEGMENTS - 1)
        useful = {segment for segment, size in largest if 2 * size >= segment.file.tell()}
        return {key: each for key, each in kept.items() if each.segment in useful}

    def send(self, pipe: Any) -> None:
        """The message is so short that this never waits for the reader."""
        pipe.send(([segment.number for segment in self._segments], self._contents))
        # Not by multiprocessing, which on some systems would take the next message for a receipt.
        with _socket_of(pipe) as channel:
            socket.send_fds(channel, [b"."], [each.file.fileno() for each in self._segments])


class Receiver:
    def __init__(self, pipe: Any) -> None:
        self._pipe = pipe
        self._mapped: dict[int, memoryview] = {}

    def receive(self) -> Any:
        numbers, contents = self._pipe.recv()
        with _socket_of(self._pipe) as channel:
            _, descriptors, _, _ = socket.recv_fds(channel, 1, _MOST_SEGMENTS)
        try:
            if len(descriptors) < len(numbers):
                raise EOFError
            pairs = zip(numbers, descriptors, strict=True)
            self._mapped = {n: self._mapped.get(n) or _mapped(file) for n, file in pairs}
        finally:
            for descriptor in descriptors:
                os.close(descriptor)
        skeleton, places = pickle.loads(self._mapped[numbers[0]][contents])
        return pickle.loads(skeleton, buffers=[self._mapped[n][span] for n, span in places])


def _mapped(descriptor: int) -> memoryview:
    """Copy-on-write, since Numba would compile its kernels again for read-only arrays."""
    view = memoryview(mmap.mmap(descriptor, 0, access=mmap.ACCESS_COPY))
    np.frombuffer(view, np.uint8)[:: mmap.PAGESIZE].max()  # Or requests would wait for each page.
    return view


def _socket_of(pipe: Any) -> socket.socket:
    return socket.fromfd(pipe.fileno(), socket.AF_UNIX, socket.SOCK_STREAM)
