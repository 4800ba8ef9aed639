"""The event log of several machines, in a Redis or Valkey stream."""

import secrets
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any
from urllib.parse import parse_qsl, urlencode, urlsplit

from linrank.errors import InputError, import_extra
from linrank.io.events.log import (
    KEY_SECONDS,
    Batch,
    EventLog,
    EventLogError,
    Head,
    Mark,
    Posting,
    Receipt,
)

redis = import_extra("redis", "redis")

_PATIENCE_SECONDS = 2
# A script runs whole or not at all, so a batch is never written without its key.
_APPEND = """
local stream, head, key = KEYS[1], KEYS[2], KEYS[3]
local name, body, count, digest, seconds = unpack(ARGV)
local earlier = key and redis.call('GET', key)
if earlier then return earlier end
local last, now = redis.call('HMGET', head, 'position', 'events'), redis.call('TIME')
local position = string.format('%.0f', math.max((last[1] or 0) + 1, now[1] * 1e6 + now[2]))
local events = string.format('%.0f', (last[2] or 0) + count)
redis.call('XADD', stream, position .. '-0', 'events', events, 'body', body)
redis.call('HSETNX', head, 'name', name)
redis.call('HSET', head, 'position', position, 'events', events)
local mark = position .. ' ' .. events
if key then redis.call('SET', key, mark .. ' ' .. digest, 'EX', seconds) end
return mark
"""
_TRIM = """
local trimmed = redis.call('HGET', KEYS[2], 'trimmed') or 0
if ARGV[1] - trimmed > 0 then redis.call('HSET', KEYS[2], 'trimmed', ARGV[1]) end
return redis.call('XTRIM', KEYS[1], 'MINID', ARGV[1] .. '-1')
"""


class RedisLog(EventLog):
    def __init__(self, address: str) -> None:
        from redis.backoff import NoBackoff
        from redis.retry import Retry

        try:
            parts = urlsplit(address)
            options = dict(parse_qsl(parts.query))
            self._stream = options.pop("stream", "linrank:events")
            self._client = redis.Redis.from_url(
                parts._replace(query=urlencode(options)).geturl(),
                socket_timeout=_PATIENCE_SECONDS,
                socket_connect_timeout=_PATIENCE_SECONDS,
                retry=Retry(NoBackoff(), 0),  # A write that is sent again could count twice.
                protocol=2,
            )
            self._client.connection_pool.make_connection()  # It checks the options' names.
        except (TypeError, ValueError):  # Their messages may quote the password.
            raise InputError(
                "the Redis address cannot be read; write it as redis://:PASSWORD@HOST:PORT/0"
            ) from None
        self._shown = f"{parts.scheme}://{parts.netloc.rpartition('@')[2]}{parts.path}"
        self._keys = [self._stream, f"{self._stream}:head"]

    def __str__(self) -> str:
        return self._shown

    def append(self, postings: Sequence[Posting]) -> list[Receipt]:
        with self._explained(), self._client.pipeline(transaction=False) as commands:
            for body, events, key, digest in postings:
                keys = [*self._keys, f"{self._stream}:key:{key}"] if key else self._keys
                values = secrets.token_hex(8), body, events, digest, KEY_SECONDS
                commands.eval(_APPEND, len(keys), *keys, *values)
            answers = [each.decode().split() for each in commands.execute()]
        return [Receipt(Mark(int(at), int(events)), *digest) for at, events, *digest in answers]

    def head(self) -> Head:
        with self._explained():
            name, *numbers = self._client.hmget(
                self._keys[1], "name", "position", "events", "trimmed"
            )
        position, events, trimmed = (int(each or 0) for each in numbers)
        return Head((name or b"").decode(), Mark(position, events), trimmed)

    def page(self, after: int, until: int, most: int) -> list[Batch]:
        with self._explained():
            entries = self._client.xrange(self._stream, after + 1, until, most)
        return [
            Batch(Mark(int(place.partition(b"-")[0]), int(fields[b"events"])), fields[b"body"])
            for place, fields in entries
        ]

    def trim(self, until: int) -> int:
        with self._explained():
            return int(self._client.eval(_TRIM, 2, *self._keys, until))

    def close(self) -> None:
        self._client.close()

    def risk(self) -> str | None:
        with self._explained():
            facts: dict[str, Any] = self._client.info()
        if not facts.get("aof_enabled", True):
            return "Redis will lose events when it restarts; set appendonly to yes."
        if facts.get("maxmemory") and str(facts.get("maxmemory_policy")).startswith("allkeys"):
            return "Redis will drop events when it is full; set maxmemory-policy to noeviction."
        return None

    @contextmanager
    def _explained(self) -> Iterator[None]:
        try:
            yield
        except redis.AuthenticationError:
            raise InputError(
                f"{self} refused the password; put the right one in its address"
            ) from None
        except redis.RedisError as error:
            # An error from a pipeline quotes the command, with its rows.
            cause = str(error).rpartition("caused error: ")[2].rstrip(".")
            raise EventLogError(f"could not use {self} ({cause}); check that it is up") from None
