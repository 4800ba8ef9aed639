"""Worker processes. Their supervisor loads each model once, and they share its memory."""

import gc
import multiprocessing
import signal
import socket
from contextlib import suppress
from dataclasses import dataclass
from threading import Lock, Thread
from typing import Any

import uvicorn
from starlette.types import ASGIApp

from linrank.errors import LinrankError, command_line
from linrank.progress import logger
from linrank.serve.app import Endpoints
from linrank.serve.connections import ImpatientProtocol
from linrank.serve.metrics import Metrics
from linrank.serve.service import Service
from linrank.serve.settings import ServerSettings
from linrank.serve.snapshots import Receiver, Snapshot

_GRACE_SECONDS = 5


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


@dataclass
class _Worker:
    process: Any
    pipe: Any
    metrics: Metrics
    sent: Snapshot | None = None  # Kept open until the next, as macOS needs of a file in transit.
    is_busy: bool = False  # It has yet to say that it answers with that one.


class Workers:
    """Threads may share this. None of them waits for a worker that is starting, or is stuck."""

    def __init__(self, bound: socket.socket, settings: ServerSettings) -> None:
        self._bound, self._settings = bound, settings
        self._workers: list[_Worker] = []
        self._snapshot: Snapshot | None = None
        self._lock = Lock()

    def start(self, metrics: list[Metrics]) -> None:
        """Start a worker for each of these. They wait for the first model."""
        self._workers += map(self._start, metrics)

    def publish(self, service: Service) -> None:
        """One thread at a time."""
        is_live = self._settings.events is not None
        snapshot = Snapshot(service, self._snapshot, is_continued=is_live)
        with self._lock:
            self._snapshot = snapshot
            for worker in self._workers:
                self._offer(worker)

    def wait_until_warm(self) -> None:
        try:
            for worker in self._workers:
                worker.pipe.recv()
                worker.is_busy = False
        except (EOFError, OSError):
            raise LinrankError("a worker could not start; try fewer --workers") from None

    def tend(self) -> None:
        """Replace the dead, and bring the others up to date."""
        with self._lock:
            for place, worker in enumerate(self._workers):
                if not worker.process.is_alive():
                    logger.warning(
                        "A worker ended with code %s; starting another.", worker.process.exitcode
                    )
                    worker.pipe.close()
                    self._workers[place] = self._start(worker.metrics)
                self._offer(self._workers[place])

    def close(self) -> None:
        """Let the workers finish their requests, and end."""
        with self._lock:
            self._snapshot, workers, self._workers = None, self._workers, []
        for worker in workers:
            worker.pipe.close()
        for worker in workers:
            worker.process.join(_GRACE_SECONDS + 1)
            worker.process.kill()

    def _start(self, metrics: Metrics) -> _Worker:
        context = multiprocessing.get_context("spawn")
        ours, theirs = context.Pipe()
        process = context.Process(target=_work, args=(theirs, self._bound, self._settings, metrics))
        with theirs:
            process.start()
        return _Worker(process, ours, metrics)

    def _offer(self, worker: _Worker) -> None:
        try:
            if worker.is_busy and worker.pipe.poll():
                worker.pipe.recv()
                worker.is_busy = False
            if not worker.is_busy and self._snapshot and self._snapshot is not worker.sent:
                worker.sent, worker.is_busy = self._snapshot, True
                self._snapshot.send(worker.pipe)
        except (EOFError, OSError):  # It must not go on with the old model.
            worker.process.kill()


@command_line()
def _work(pipe: Any, bound: socket.socket, settings: ServerSettings, metrics: Metrics) -> None:
    """Serve until the pipe closes, which it does however the supervisor ends."""
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    receiver = Receiver(pipe)

    def next_service(name: str | None) -> Service:
        service: Service = receiver.receive()
        if service.name != name:  # Events bring no new kernels.
            service.warm()
        return service

    def follow() -> None:
        try:
            with suppress(EOFError, OSError):
                while True:
                    endpoints.swap(next_service(endpoints.service.name))
                    pipe.send("warm")
        finally:
            server.should_exit = True

    try:
        endpoints = Endpoints(next_service(None), settings, metrics)
        server = http_server(endpoints)
        bound.listen()
        pipe.send("warm")
    except (EOFError, ConnectionError):
        return
    Thread(target=follow, daemon=True).start()
    server.run([bound])
