"""Dropping connections that send no whole request, for which Uvicorn would wait for ever."""

import sys
from contextlib import suppress
from functools import cache
from typing import Any, ClassVar

from uvicorn.protocols.http.httptools_impl import HttpToolsProtocol

REQUEST_SECONDS = 10.0
_MOST_CONNECTIONS = 10_000
_SPARE_FILES = 128  # For snapshots, the event log and Python itself.


class ImpatientProtocol(HttpToolsProtocol):
    """Each request must be over within a time limit. With no socket left, the stalest goes."""

    _since: ClassVar[dict["ImpatientProtocol", float]] = {}  # Each one's last answer, oldest first.

    def connection_made(self, transport: Any) -> None:
        super().connection_made(transport)
        if len(self._since) >= connection_limit():
            next(iter(self._since))._drop()
        self._since[self] = self.loop.time()
        self._timer = self.loop.call_later(REQUEST_SECONDS, self._check)

    def on_response_complete(self) -> None:
        if self._since.pop(self, None) is not None:
            self._since[self] = self.loop.time()
        super().on_response_complete()

    def connection_lost(self, exc: Exception | None) -> None:
        self._since.pop(self, None)
        self._timer.cancel()
        super().connection_lost(exc)

    def _check(self) -> None:
        if (left := self._since.get(self, 0) + REQUEST_SECONDS - self.loop.time()) > 0:
            self._timer = self.loop.call_later(left, self._check)
        else:
            self._drop()

    def _drop(self) -> None:
        self._since.pop(self, None)
        self.transport.abort()


@cache
def connection_limit() -> int:
    """As many as the process may open. That limit is often 256 until the process raises it."""
    if sys.platform == "win32":
        return _MOST_CONNECTIONS
    import resource

    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    wanted = _MOST_CONNECTIONS + _SPARE_FILES
    if 0 <= soft < wanted:
        with suppress(ValueError, OSError):
            resource.setrlimit(resource.RLIMIT_NOFILE, (wanted := min(wanted, hard % 2**63), hard))
            soft = wanted
    return max(1, min(soft % 2**63, _MOST_CONNECTIONS + _SPARE_FILES) - _SPARE_FILES)
