"""The event log of one machine, in a file."""

import secrets
import sqlite3
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path

from linrank.errors import InputError
from linrank.files import check_destination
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

_APPLICATION = b"lnrk"  # SQLite keeps these four bytes in its header.
_TABLES = (
    "head (name TEXT, position INTEGER, events INTEGER, trimmed INTEGER)",
    "batches (position INTEGER PRIMARY KEY, events INTEGER, body BLOB)",
    "keys (key TEXT PRIMARY KEY, position INTEGER, events INTEGER, digest TEXT) WITHOUT ROWID",
)
_PATIENCE_SECONDS = 4
_TRIMMED_AT_ONCE = 1000


def is_event_file(path: Path) -> bool:
    """SQLite is asked, since closing a file here would drop this process's other locks on it."""
    with suppress(OSError, sqlite3.Error):
        if path.is_file():
            connection = sqlite3.connect(f"{path.resolve().as_uri()}?immutable=1", uri=True)
            try:
                (found,) = connection.execute("PRAGMA application_id").fetchone()
            finally:
                connection.close()
            return bool(found == int.from_bytes(_APPLICATION))
    return False


class SqliteLog(EventLog):
    def __init__(self, path: Path, create: bool) -> None:
        self._path = path
        if create and not path.exists():
            check_destination(path)
            path.touch(0o600)  # It says which users had which items.
        is_blank = create and path.is_file() and not path.stat().st_size
        if not is_blank and not is_event_file(path):
            remedy = "name another file" if create else "give the file of `serve --events`"
            raise InputError(f"{path} is no event log; {remedy}")
        with self._explained():
            self._database = sqlite3.connect(
                path, timeout=_PATIENCE_SECONDS, isolation_level=None, check_same_thread=False
            )
            if is_blank:
                self._create()
            # On macOS, only fullfsync reaches the disk.
            for setting in "journal_mode = WAL", "synchronous = FULL", "fullfsync = ON":
                self._database.execute(f"PRAGMA {setting}")

    def __str__(self) -> str:
        return str(self._path)

    def append(self, postings: Sequence[Posting]) -> list[Receipt]:
        receipts, run = [], self._database.execute
        with self._writing():
            mark = self.head().mark
            for body, events, key, digest in postings:
                query = "SELECT position, events, digest FROM keys WHERE key = ?"
                if key and (earlier := run(query, (key,)).fetchone()):
                    receipts.append(Receipt(Mark(*earlier[:2]), earlier[2]))
                    continue
                mark = Mark(max(mark.position + 1, time.time_ns() // 1000), mark.events + events)
                run("INSERT INTO batches VALUES (?, ?, ?)", (*mark, body))
                if key:
                    run("INSERT INTO keys VALUES (?, ?, ?, ?)", (key, *mark, digest))
                receipts.append(Receipt(mark))
            run("UPDATE head SET position = ?, events = ?", mark)
        return receipts

    def head(self) -> Head:
        with self._explained():
            ((name, position, events, trimmed),) = self._database.execute("SELECT * FROM head")
        return Head(name, Mark(position, events), trimmed)

    def page(self, after: int, until: int, most: int) -> list[Batch]:
        query = "SELECT * FROM batches WHERE position > ? AND position <= ? ORDER BY 1 LIMIT ?"
        with self._explained():
            rows = self._database.execute(query, (after, until, most)).fetchall()
        return [Batch(Mark(position, events), body) for position, events, body in rows]

    def trim(self, until: int) -> int:
        oldest = "SELECT position FROM batches WHERE position <= ? ORDER BY 1 LIMIT ?"
        query, run, total = (
            f"DELETE FROM batches WHERE position IN ({oldest})",
            self._database.execute,
            0,
        )
        with self._writing():
            run("UPDATE head SET trimmed = max(trimmed, ?)", (until,))
            run("DELETE FROM keys WHERE position < ?", ((time.time() - KEY_SECONDS) * 1e6,))
        while True:
            started = time.monotonic()
            with self._writing():
                total += (deleted := run(query, (until, _TRIMMED_AT_ONCE)).rowcount)
            if deleted < _TRIMMED_AT_ONCE:
                return total
            time.sleep(time.monotonic() - started)  # The server's turn to write.

    def close(self) -> None:
        self._database.close()

    def _create(self) -> None:
        run = self._database.execute
        run("PRAGMA auto_vacuum = FULL")  # So that trimming gives the room back.
        with self._writing():
            if not run("SELECT 1 FROM sqlite_master").fetchall():  # Another may have been first.
                run(f"PRAGMA application_id = {int.from_bytes(_APPLICATION)}")
                for table in _TABLES:
                    run(f"CREATE TABLE {table}")
                run("INSERT INTO head VALUES (?, 0, 0, 0)", (secrets.token_hex(8),))

    @contextmanager
    def _writing(self) -> Iterator[None]:
        with self._explained(), self._database:
            self._database.execute("BEGIN IMMEDIATE")
            yield

    @contextmanager
    def _explained(self) -> Iterator[None]:
        try:
            yield
        except sqlite3.Error as error:
            raise EventLogError(f"could not use {self} ({error}); check its disk") from error
