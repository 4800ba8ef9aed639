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

_GUESSED = "time(guessed)"  # A column, if it is needed, that is 1 where a row's time is not used.


def dated(log: LocalLog, schema: Schema, history: History) -> tuple[LocalLog, History]:
    """The log with a believable time in every row, and the history with its count of doubts."""
    laters, are_all_given = [], True
    for times in (times_of(rows.table, schema) for rows in log):
        laters.append(times[times > history.end])
        are_all_given &= bool(np.isfinite(times).all())
    later = np.sort(np.concatenate(laters))
    n_believed = _n_believed(later, history)
    if n_doubted := len(later) - n_believed:
        some, are = ("1 row is", "is") if n_doubted == 1 else (f"{n_doubted:,} rows are", "are")
        logger.warning(
            f"{some} dated far past the latest event, and {are} taken to follow it; "
            f"check the column {schema.time!r}."
        )
    if (in_succession := n_doubted + history.n_doubted * (not n_believed)) != history.n_doubted:
        history = replace(history, n_doubted=in_succession)
    if are_all_given and not n_doubted:
        return log, history
    latest, last = history.end, later[n_believed - 1] if n_believed else history.end

    def date(rows: LabelledRows) -> LabelledRows:
        nonlocal latest
        times = times_of(rows.table, schema)
        is_believed = np.isfinite(times) & (times <= last)
        so_far = np.maximum.accumulate(np.where(is_believed, times, latest).clip(latest))
        latest = so_far[-1]
        columns = {
            str(schema.time): np.where(is_believed, times, so_far),
            _GUESSED: 1.0 - is_believed,
        }
        table = rows.table.with_columns({name: Numbers(each) for name, each in columns.items()})
        return replace(rows, table=table)

    return LocalLog.of(map(date, log)), history


def has_own_times(log: LocalLog) -> bool:
    """Whether any row of a dated log kept its time."""
    return not all(_GUESSED in rows.table and rows.table[_GUESSED].values.all() for rows in log)


def _n_believed(later: Doubles, history: History) -> int:
    """How many of these rising times, which follow the history's, come before a doubtful leap."""
    if not len(later) or later[-1] - history.end <= defaults.LEAST_LEAP:
        return len(later)
    now, gaps = time.time(), np.diff(later, prepend=history.end)
    if history.end > now + defaults.CLOCK_SLACK:  # A simulation's log.
        now = np.inf
    longest = max(defaults.OLDEST_AGE * history.span, defaults.LEAST_LEAP)
    is_leap = gaps > np.where(later > now, defaults.LEAST_LEAP, longest)
    followers = np.arange(len(later), 0, -1)
    followers[:1] += history.n_doubted
    is_pause = (followers > defaults.CONFIRMING_ROWS) & (later < now + defaults.CLOCK_SLACK)
    return int(np.argmax(np.append(is_leap & ~is_pause, True)))


def with_guesses(history: History, log: LocalLog, schema: Schema) -> History:
    """The history, remembering which of this dated log's events have guessed times."""
    marked = (rows for rows in log if _GUESSED in rows.table)
    guessed = (rows.take(np.flatnonzero(rows.table[_GUESSED].values)) for rows in marked)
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
