"""Taking batches of events in a worker: checking each, and writing those that wait together."""

import asyncio
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from hashlib import sha256
from typing import Any

from linrank.errors import InputError, LinrankError
from linrank.io.events import open_event_log
from linrank.io.events.log import EventLogError, Posting, Receipt
from linrank.serve import messages
from linrank.serve.batches import EventsRequest, KeyReusedError
from linrank.serve.metrics import Metrics
from linrank.serve.service import Service, check_count
from linrank.serve.settings import ServerSettings
from linrank.training.history.following import check, warm

_WAITING_BODIES = 16  # Of the largest size. Many more of the usual size fit.
_LONGEST_KEY = 255
# Senders are slowed while the rankings are this many events behind, so that those can catch up.
_MOST_BEHIND, _PAUSE_SECONDS = 100_000, 0.02


class Intake:
    def __init__(self, service: Service, settings: ServerSettings, metrics: Metrics) -> None:
        warm(service.model)
        self._settings, self._metrics = settings, metrics
        self._log = open_event_log(str(settings.events))
        self._logged = 0
        self._room = _WAITING_BODIES * settings.max_body
        self._turn, self._writer = asyncio.Lock(), ThreadPoolExecutor(1)
        self._waiting: list[tuple[Posting, asyncio.Future[Receipt]]] = []
        self._writing: asyncio.Task[None] | None = None

    @contextmanager
    def room(self, size: int) -> Iterator[None]:
        """Memory for a body, until it is written."""
        if (size := min(size, self._settings.max_body)) > self._room:
            raise EventLogError("too many events are waiting to be written; send these again")
        self._room -= size
        try:
            yield
        finally:
            self._room += size

    async def take(self, service: Service, body: bytes, key: str | None) -> dict[str, Any]:
        if key is not None and not 0 < len(key) <= _LONGEST_KEY:
            raise InputError(f"Idempotency-Key: give 1 to {_LONGEST_KEY} characters")
        async with self._turn:
            # A ranking that came during the last check is read, and then answered, before this.
            await asyncio.sleep(0)
            await asyncio.sleep(0)
            if self._logged - service.mark.events > _MOST_BEHIND:
                await asyncio.sleep(_PAUSE_SECONDS)
            counts = self._checked(service, body)
        digest = sha256(body).hexdigest()[:16] if key else ""
        posting = Posting(body, sum(counts.values()), key or "", digest)
        mark, earlier = await self._written(posting)
        if not earlier:
            self._metrics.count_batch("written", **counts)
            self._logged = mark.events
            self._metrics.note(**mark._asdict())
        elif earlier == digest:
            self._metrics.count_batch("repeated")
        else:
            raise KeyReusedError("Idempotency-Key: it came with another body; use a new key")
        return {"accepted": posting.events, "position": mark.position, "repeated": bool(earlier)}

    def _checked(self, service: Service, body: bytes) -> dict[str, int]:
        request = messages.parse(EventsRequest, body)
        if not request.model_fields_set:
            raise InputError("body: give rows, users or items")
        counts = {kind: len(records) for kind, records in vars(request).items()}
        for kind, count in counts.items():
            check_count(kind, count, self._settings.max_candidates)
        check(service.model, vars(request))
        return counts

    def _written(self, posting: Posting) -> "asyncio.Future[Receipt]":
        receipt = asyncio.get_running_loop().create_future()
        self._waiting.append((posting, receipt))
        if self._writing is None or self._writing.done():
            self._writing = asyncio.create_task(self._write())
        return receipt

    async def _write(self) -> None:
        """Batches that come together share a write, and so its wait for the disk."""
        while self._waiting:
            async with self._turn:
                (postings, futures), self._waiting = zip(*self._waiting, strict=True), []
            try:
                receipts = await asyncio.wrap_future(
                    self._writer.submit(self._log.append, postings)
                )
            except Exception as error:
                cause = EventLogError(str(error)) if isinstance(error, LinrankError) else error
                for future in (each for each in futures if not each.done()):
                    future.set_exception(cause)
            else:
                for future, receipt in zip(futures, receipts, strict=True):
                    if not future.done():
                        future.set_result(receipt)
