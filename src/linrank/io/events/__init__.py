"""A server's live events: an ordered, durable log of the batches that clients have posted."""

import os
import re
from pathlib import Path
from typing import Any

from linrank.errors import InputError
from linrank.io.events.log import EventLog
from linrank.io.events.sqlite import SqliteLog, is_event_file


def is_redis(place: Any) -> bool:
    return isinstance(place, str) and bool(re.match("rediss?://", place))


def open_event_log(place: str | os.PathLike[str], create: bool = False) -> EventLog:
    """A file, or a Redis address."""
    if is_redis(place):
        from linrank.io.events.redis import RedisLog

        return RedisLog(str(place))
    if "://" in str(place):
        raise InputError("an event log is a file on this machine, or a redis:// address; give one")
    return SqliteLog(Path(place).expanduser(), create)


def named_log(source: Any) -> EventLog | None:
    """The event log that a source of rows names, if it does."""
    places = source if isinstance(source, list | tuple) else [source]
    if not all(isinstance(each, str | os.PathLike) for each in places):
        return None
    if not any(is_redis(each) or is_event_file(Path(each).expanduser()) for each in places):
        return None
    if places[1:]:
        raise InputError("an event log is learnt by itself; give the other rows in another update")
    return open_event_log(places[0])
