"""Worker processes. Their supervisor loads each model once, and they share its memory.

The arrays go to a temporary file that has no name: nothing can overwrite it under a worker, and
it is gone once the last process lets go of it. The rest goes as multiprocessing sends anything,
pickled, down a private pipe.
"""

import gc
import mmap
import multiprocessing
import os
import pickle
import signal
import socket
import tempfile
from contextlib import suppress
from threading import Thread
from typing import Any, NamedTuple

import numpy as np
import uvicorn
from starlette.types import ASGIApp

from linrank.errors import LinrankError, command_line
from linrank.kernels.simd import CACHE_LINE
from linrank.progress import logger
from linrank.serve.app import Endpoints
from linrank.serve.connections import ImpatientProtocol
from linrank.serve.metrics import Metrics
from linrank.serve.service import Service
from linrank.serve.settings import ServerSettings

_GRACE_SECONDS = 5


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


def http_server(app: ASGIApp) -> uvicorn.Server:
    gc.freeze()  # Walking all that has been imported would stall a request now and then.
    return uvicorn.Server(
        uvicorn.Config(
            app,
            http=ImpatientProtocol,
            log_level="warning",
            access_log=False,
            lifespan="off",
            ws="none",
            proxy_headers=False,
            server_header=False,
            timeout_graceful_shutdown=_GRACE_SECONDS,
        )
    )


class _Worker(NamedTuple):
    process: Any
    pipe: Any
    metrics: Metrics


class Workers:
    def __init__(self, bound: socket.socket, settings: ServerSettings) -> None:
        self._bound, self._settings = bound, settings
        self._workers: list[_Worker] = []
        self._snapshot: Snapshot | None = None

    def start(self, metrics: list[Metrics]) -> None:
        """Start a worker for each of these. They wait for the first model."""
        self._workers += map(self._start, metrics)

    def publish(self, service: Service) -> None:
        previous, self._snapshot = self._snapshot, Snapshot(service)
        if previous is not None:
            previous.close()
        for worker in self._workers:
            self._send(worker)

    def wait_until_warm(self) -> None:
        try:
            for worker in self._workers:
                worker.pipe.recv()
        except (EOFError, OSError):
            raise LinrankError("a worker could not start; try fewer --workers") from None

    def replace_dead(self) -> None:
        for place, worker in enumerate(self._workers):
            if not worker.process.is_alive():
                logger.warning(
                    "A worker ended with code %s; starting another.", worker.process.exitcode
                )
                worker.pipe.close()
                self._workers[place] = self._start(worker.metrics)
                self._send(self._workers[place])

    def close(self) -> None:
        """Let the workers finish their requests, and end."""
        for worker in self._workers:
            worker.pipe.close()
        for worker in self._workers:
            worker.process.join(_GRACE_SECONDS + 1)
            worker.process.kill()

    def _start(self, metrics: Metrics) -> _Worker:
        context = multiprocessing.get_context("spawn")
        ours, theirs = context.Pipe()
        process = context.Process(target=_work, args=(theirs, self._bound, self._settings, metrics))
        with theirs:
            process.start()
        return _Worker(process, ours, metrics)

    def _send(self, worker: _Worker) -> None:
        assert self._snapshot is not None
        try:
            self._snapshot.send(worker.pipe)
        except OSError:  # It must not go on with the old model. Its successor will get the new.
            worker.process.kill()


@command_line()
def _work(pipe: Any, bound: socket.socket, settings: ServerSettings, metrics: Metrics) -> None:
    """Serve until the pipe closes, which it does however the supervisor ends."""
    signal.signal(signal.SIGINT, signal.SIG_IGN)

    def next_service() -> Service:
        service: Service = receive(pipe)
        service.warm()
        return service

    def follow() -> None:
        try:
            with suppress(EOFError, OSError):
                while True:
                    endpoints.swap(next_service())
        finally:
            server.should_exit = True

    try:
        endpoints = Endpoints(next_service(), settings, metrics)
        server = http_server(endpoints)
        bound.listen()
        pipe.send("warm")
    except (EOFError, ConnectionError):
        return
    Thread(target=follow, daemon=True).start()
    server.run([bound])
