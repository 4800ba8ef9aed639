"""Following the event log: one process of a server observes it, for all the workers."""

from collections.abc import Callable
from contextlib import closing
from threading import Lock
from time import monotonic

from linrank.errors import InputError, LinrankError
from linrank.io.events import open_event_log
from linrank.io.events.log import EventLog, EventLogError, Head, Mark
from linrank.progress import logger
from linrank.serve.metrics import Metrics
from linrank.serve.service import Service
from linrank.training.history.following import (
    in_pieces,
    known_history,
    learnt_position,
    steps,
    warm,
)

Publish = Callable[[Service], None]
_LONGEST_READING = 0.5  # Seconds. With more to catch up on, the workers get what there is so far.
_POLL_SECONDS = 0.05
_ROUND_SECONDS = 0.25  # At least, since each round prepares every item again.


class _Reader:
    """One file's model, and how far it has observed the log."""

    def __init__(self, service: Service, metrics: Metrics) -> None:
        if service.model.schema.sparse_format is not None:
            raise InputError("a model of libsvm or libffm text takes no events; drop --events")
        warm(service.model)
        self._service, self._metrics = service, metrics
        self._model = self._saved = service.model
        self._known = service.model.history
        self._log_name, self._mark, self._has_complained = "", Mark(), False

    def read(self, log: EventLog, head: Head, until: float = float("inf")) -> None:
        """Observe up to the head, or until a moment of the clock."""
        if head.name != self._log_name:  # It is new to us, or Redis has lost its data.
            self._log_name, self._mark = head.name, Mark(learnt_position(self._saved, head))
            self._known = known_history(self._saved, self._mark.position)
        for piece in in_pieces(log.batches(self._mark.position, head.mark.position)):
            model = self._model
            for step in steps(model, piece, self._known):
                model = step.model
                if step.fault is not None:
                    self._skip(step.fault)
            self._model, self._mark = model, piece[-1].mark
            if monotonic() > until:
                return
        self._mark = Mark(max(self._mark.position, head.mark.position), head.mark.events)

    def service(self) -> Service:
        if self._service.mark != self._mark:
            self._service = self._service.after(self._model, self._mark)
        return self._service

    def _skip(self, fault: InputError) -> None:
        self._metrics.count_batch("skipped")
        if not self._has_complained:
            logger.warning("Skipping batches of events that this model cannot read: %s", fault)
        self._has_complained = True


class Follower:
    """One thread polls, while another prepares each new model, so events flow during a swap."""

    def __init__(self, place: str, metrics: Metrics) -> None:
        self._place, self._metrics = place, metrics
        self._log, self._lock, self._trouble = open_event_log(place, create=True), Lock(), False
        try:
            if risk := self._log.risk():
                logger.warning(risk)
        except EventLogError as error:
            self._note(error)

    def first(self, service: Service) -> Service:
        self._reader = self._caught_up(service)
        self._published = self._reader.service()
        return self._published

    def change(self, publish: Publish, service: Service) -> None:
        """Go on with a new model, once it has observed all that the old one has."""
        reader = self._caught_up(service)
        with self._lock:
            self._read(reader, self._log)
            publish(service := reader.service())
            self._reader, self._published = reader, service

    def poll(self, publish: Publish) -> float:
        """Publish what has come. Gives the seconds from its start to the next poll."""
        with self._lock:
            try:
                self._read(self._reader, self._log, monotonic() + _LONGEST_READING)
                if (service := self._reader.service()) is not self._published:
                    publish(service)
                    self._published = service
                    return _ROUND_SECONDS
            except Exception as error:  # Such as a lack of memory. The next poll tries again.
                self._note(error)
        return _ROUND_SECONDS if self._trouble else _POLL_SECONDS

    def _caught_up(self, service: Service) -> _Reader:
        reader = _Reader(service, self._metrics)
        with closing(open_event_log(self._place)) as log:
            for _ in range(2):  # The second takes what came during the first.
                self._read(reader, log)
        return reader

    def _read(self, reader: _Reader, log: EventLog, until: float = float("inf")) -> None:
        try:
            head = log.head()
            self._metrics.note(**head.mark._asdict())
            reader.read(log, head, until)
        except LinrankError as error:
            self._note(error)
        else:
            self._note(None)

    def _note(self, error: Exception | None) -> None:
        self._metrics.note(is_up=error is None)
        if error is not None and not self._trouble:
            logger.warning("Ranking goes on without new events: %s", str(error) or repr(error))
        if error is None and self._trouble:
            logger.info("Following %s again.", self._log)
        self._trouble = error is not None
