"""Handing a warm model to other processes, which then share its arrays' memory.

The arrays go to a temporary file that has no name: nothing can overwrite it under a worker, and
it is gone once the last process lets go of it. The rest goes as multiprocessing sends anything,
pickled, down a private pipe.
"""

import mmap
import os
import pickle
import tempfile
from multiprocessing.reduction import recv_handle, send_handle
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

    def send(self, pipe: Any, process_id: int) -> None:
        pipe.send((self._skeleton, self._spans))
        send_handle(pipe, self._file.fileno(), process_id)

    def close(self) -> None:
        self._file.close()


def receive(pipe: Any) -> Any:
    skeleton, spans = pipe.recv()
    descriptor = recv_handle(pipe)
    try:
        # Copy-on-write, since Numba would compile its kernels again for read-only arrays.
        memory = memoryview(mmap.mmap(descriptor, 0, access=mmap.ACCESS_COPY))
    finally:
        os.close(descriptor)
    return pickle.loads(skeleton, buffers=[memory[span] for span in spans])
