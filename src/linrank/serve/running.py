"""Running the server until Ctrl-C or SIGTERM, and loading each new model file."""

import signal
import socket
import sys
import time
from collections.abc import Callable
from contextlib import ExitStack, closing, suppress
from functools import partial
from pathlib import Path
from threading import Thread

from linrank.errors import InputError
from linrank.files import place
from linrank.progress import logger
from linrank.serve.app import Endpoints
from linrank.serve.metrics import Metrics
from linrank.serve.service import Service
from linrank.serve.settings import ServerSettings
from linrank.serve.workers import Workers, http_server

POLL_SECONDS = 0.2
_TENDING_SECONDS = 0.05


class Watcher:
    """Loads each new file at a path. Links are followed anew each time."""

    def __init__(self, path: Path, metrics: Metrics) -> None:
        self._path, self._metrics = path, metrics
        self._judged = self._failed_once = self._signature()
        self._must_rank = False

    def load(self) -> Service:
        service = Service.load(self._path)
        if self._must_rank and service.ranks is None:
            raise InputError(service.why_no_ranks)
        self._must_rank = service.ranks is not None
        return service

    def poll(self, publish: Callable[[Service], None]) -> None:
        signature = self._signature()
        if signature == self._judged:
            return
        try:
            publish(self.load())
        except Exception as error:  # Whatever is wrong with a new file, the old model serves on.
            # A file that is still being copied fails too, but does not stay the same.
            if signature != self._failed_once:
                self._failed_once = signature
                return
            self._metrics.count_file("refused")
            logger.warning("Kept the model in use: %s", str(error) or type(error).__name__)
        else:
            self._metrics.count_file("loaded")
            logger.info("Loaded the new %s.", self._path)
        self._judged = signature

    def _signature(self) -> tuple[int, ...]:
        try:
            status = place(self._path).stat()
        except (OSError, InputError):
            return ()
        return status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns


def run(path: Path, settings: ServerSettings) -> None:
    can_share = sys.platform != "win32"  # Workers get their model as an open file.
    if settings.workers > 1 and not can_share:
        raise InputError("several workers need Linux or macOS; drop --workers")
    with settings.bind() as bound, suppress(KeyboardInterrupt), ExitStack() as stack:
        for name in "SIGTERM", "SIGBREAK":  # The second is Windows' Ctrl-Break.
            if hasattr(signal, name):
                signal.signal(getattr(signal, name), signal.default_int_handler)
        own, *for_workers = Metrics.for_processes(1 + settings.workers)
        watcher = Watcher(path, own)
        own.count_file("loaded")
        follower = None
        if settings.events is not None:
            from linrank.serve.following import Follower  # It imports training.

            follower = Follower(settings.events, own)

        def load() -> Service:
            return watcher.load() if follower is None else follower.first(watcher.load())

        def keep_up(publish: Callable[[Service], None]) -> None:
            if follower is not None:
                _repeat(partial(follower.poll, publish))
                publish = partial(follower.change, publish)
            _repeat(partial(watcher.poll, publish))

        # Events are observed in another process than the one that ranks, which they would stall.
        if settings.workers == 1 and not (follower and can_share):
            endpoints = Endpoints(load(), settings, for_workers[0])
            server = http_server(endpoints)
            keep_up(endpoints.swap)
            bound.listen()
            _announce(path, bound)
            server.run([bound])
            return
        workers = stack.enter_context(closing(Workers(bound, settings)))
        workers.start(for_workers)
        workers.publish(load())
        workers.wait_until_warm()
        keep_up(workers.publish)
        _announce(path, bound)
        while True:
            time.sleep(_TENDING_SECONDS)
            workers.tend()


def _repeat(poll: Callable[[], float | None]) -> None:
    """In a thread of its own. A poll may say how many seconds after its start the next is due."""

    def loop() -> None:
        while True:
            due = time.monotonic() + (poll() or POLL_SECONDS)
            time.sleep(max(due - time.monotonic(), 0))

    Thread(target=loop, daemon=True).start()


def _announce(path: Path, bound: socket.socket) -> None:
    host, port = bound.getsockname()[:2]
    logger.info("Serving %s at http://%s:%d", path, f"[{host}]" if ":" in host else host, port)
