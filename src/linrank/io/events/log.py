"""What an event log provides.

It keeps each batch as it was posted, so that any later model can read it in its own way. A batch's
*position* is the microsecond at which it was written, or one past the last if that is later. So
positions go on rising even in a log that was restored from a backup.
"""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from linrank.errors import LinrankError

KEY_SECONDS = 86_400  # How long an idempotency key is remembered, at least.
_PAGE_BATCHES = 32


class EventLogError(LinrankError):
    """The log cannot be read or written just now."""


class Mark(NamedTuple):
    """A place in a log, and how many events (rows, users and items) have come up to there."""

    position: int = 0
    events: int = 0


class Head(NamedTuple):
    name: str  # Random, so that one log's positions are not taken for another's.
    mark: Mark
    trimmed: int  # The batches up to this position are gone.


class Batch(NamedTuple):
    mark: Mark
    body: bytes


class Posting(NamedTuple):
    """A batch to be written. With an idempotency ``key`` comes the body's ``digest``."""

    body: bytes
    events: int
    key: str = ""
    digest: str = ""


class Receipt(NamedTuple):
    """If the key had come before, nothing was written, and this tells of the first batch."""

    mark: Mark
    earlier_digest: str = ""


class EventLog(ABC):
    """One thread uses it at a time. ``str`` names it, with no password."""

    @abstractmethod
    def append(self, postings: Sequence[Posting]) -> list[Receipt]:
        """Write these together. They are durable once this returns."""

    @abstractmethod
    def head(self) -> Head: ...

    @abstractmethod
    def page(self, after: int, until: int, most: int) -> list[Batch]: ...

    @abstractmethod
    def trim(self, until: int) -> int:
        """Delete the batches up to a position, and say how many they were."""

    @abstractmethod
    def close(self) -> None: ...

    def risk(self) -> str | None:
        """How it could lose what it has acknowledged."""
        return None

    def batches(self, after: int, until: int) -> Iterator[Batch]:
        while after < until and (page := self.page(after, until, _PAGE_BATCHES)):
            yield from page
            after = page[-1].mark.position
