"""Rows whose time is missing, or cannot be believed. They follow the latest event.

Scoring with no time reads the history as it stands at its latest event, so one row from far in the
future would make all the others look old.
"""

import time
from dataclasses import replace

import numpy as np

from linrank import defaults
from linrank.features.columns import Numbers, Schema
from linrank.features.history import MOST_EVENTS, Events, History, times_of
from linrank.features.target import LabelledRows
from linrank.kernels.rows import Doubles
from linrank.progress import logger
from linrank.training.local import LocalLog

GUESSED = "time(guessed)"  # A column that is 1 where a row's own time is not used.


def dated(log: LocalLog, schema: Schema, history: History) -> tuple[LocalLog, History]:
    """The log with a believable time in every row, and the history with its count of doubts."""
    given = (times_of(rows.table, schema) for rows in log)
    later = np.sort(np.concatenate([times[times > history.end] for times in given]))
    n_believed = _n_believed(later, history)
    last = later[n_believed - 1] if n_believed else history.end
    if n_doubted := len(later) - n_believed:
        logger.warning(
            f"{n_doubted:,} rows are dated far past the latest event, and are taken to follow it; "
            f"check their {schema.time!r}."
        )

    latest = history.end

    def date(rows: LabelledRows) -> LabelledRows:
        nonlocal latest
        times = times_of(rows.table, schema)
        is_believed = np.isfinite(times) & (times <= last)
        so_far = np.maximum.accumulate(np.where(is_believed, times, latest).clip(latest))
        latest = so_far[-1]
        columns = {
            str(schema.time): np.where(is_believed, times, so_far),
            GUESSED: 1.0 - is_believed,
        }
        table = rows.table.with_columns({name: Numbers(each) for name, each in columns.items()})
        return replace(rows, table=table)

    n_doubted += 0 if n_believed else history.n_doubted
    return LocalLog.of(map(date, log)), replace(history, n_doubted=n_doubted)


def _n_believed(later: Doubles, history: History) -> int:
    """How many of these rising times, which follow the history's, come before a doubtful leap."""
    now, gaps = time.time(), np.diff(later, prepend=history.end)
    if history.end > now + defaults.CLOCK_SLACK:  # A simulation's log.
        now = np.inf
    longest = max(defaults.OLDEST_AGE * history.span, defaults.LEAST_LEAP)
    is_leap = gaps > np.where(later > now, defaults.LEAST_LEAP, longest)
    followers = np.arange(len(later), 0, -1)
    followers[:1] += history.n_doubted
    is_pause = (followers > defaults.CONFIRMING_ROWS) & (later < now + defaults.CLOCK_SLACK)
    return int(np.argmax([*(is_leap & ~is_pause), True]))


def with_guesses(history: History, log: LocalLog, schema: Schema) -> History:
    """The history, remembering which of this dated log's events have guessed times."""
    guessed = (rows.take(np.flatnonzero(rows.table[GUESSED].values)) for rows in log)
    if not (parts := [each for rows in guessed if len(each := Events.of(rows, schema))]):
        return history
    whole = Events.in_order([history.guessed, *parts] if history.guessed else parts)
    return replace(history, guessed=whole.take(slice(-MOST_EVENTS, None)))


def without_guesses(history: History, log: LocalLog, schema: Schema) -> History:
    """Less the events with guessed times that this dated log brings again."""
    if (guessed := history.guessed) is None:
        return history

    def untimed(events: Events) -> Events:
        return replace(events, times=np.zeros(len(events)))

    held = Events.in_order(history.runs)
    for rows in log:
        is_again = untimed(guessed).are_among(untimed(Events.of(rows, schema)))
        held = held.take(np.flatnonzero(~held.are_among(guessed.take(np.flatnonzero(is_again)))))
        guessed = guessed.take(np.flatnonzero(~is_again))
    return replace(history, runs=[held] if len(held) else [], guessed=guessed or None)
