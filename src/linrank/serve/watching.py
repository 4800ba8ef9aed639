"""Noticing that the model's file has changed."""

from collections.abc import Callable
from pathlib import Path

from linrank.errors import InputError
from linrank.progress import log
from linrank.serve.metrics import Metrics
from linrank.serve.service import Service

POLL_SECONDS = 0.2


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
            log.warning("Kept the model in use: %s", str(error) or type(error).__name__)
        else:
            self._metrics.count_file("loaded")
            log.info("Loaded the new %s.", self._path)
        self._judged = signature

    def _signature(self) -> tuple[int, ...]:
        try:
            status = self._path.stat()
        except OSError:
            return ()
        return status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns
