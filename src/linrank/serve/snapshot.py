"""Handing a warm model to other processes, which then share its arrays' memory.

The arrays go to a temporary file that has no name: nothing can overwrite it under a worker, and
it is gone once the last process lets go of it. The rest goes as multiprocessing sends anything,
pickled, down a private pipe.
"""

import mmap
import os
import pickle
import socket
import tempfile
from typing import Any

import numpy as np

from linrank.kernels.simd import CACHE_LINE


class Snapshot:
    def __init__(self, value: Any) -> None:
        buffers: list[pickle.PickleBuffer] = []
        self._skeleton = pickle.dumps(value, protocol=5, buffer_callback=buffers.append)
        self._file = tempfile.TemporaryFile(prefix="linrank-")  # noqa: SIM115
        self._spans = []
        written: dict[tuple[int, int], slice] = {}
        for buffer in buffers:
            raw = np.frombuffer(buffer.raw(), np.uint8)
            memory = raw.ctypes.data, len(raw)  # Two views of one array are written once.
            if memory not in written:
                start = self._file.tell()
                written[memory] = slice(start, start + len(raw))
                self._file.writelines([raw.data, bytes(CACHE_LINE - len(raw) % CACHE_LINE)])
            self._spans.append(written[memory])
        self._file.flush()

    def send(self, pipe: Any) -> None:
        pipe.send((self._skeleton, self._spans))
        # Not by multiprocessing, which on some systems would take the next message for a receipt.
        with _socket_of(pipe) as channel:
            socket.send_fds(channel, [b"."], [self._file.fileno()])

    def close(self) -> None:
        self._file.close()


def receive(pipe: Any) -> Any:
    skeleton, spans = pipe.recv()
    with _socket_of(pipe) as channel:
        _, descriptors, _, _ = socket.recv_fds(channel, 1, 1)
    if not descriptors:
        raise EOFError
    descriptor = descriptors[0]
    try:
        # Copy-on-write, since Numba would compile its kernels again for read-only arrays.
        memory = memoryview(mmap.mmap(descriptor, 0, access=mmap.ACCESS_COPY))
    finally:
        os.close(descriptor)
    return pickle.loads(skeleton, buffers=[memory[span] for span in spans])


def _socket_of(pipe: Any) -> socket.socket:
    return socket.fromfd(pipe.fileno(), socket.AF_UNIX, socket.SOCK_STREAM)
