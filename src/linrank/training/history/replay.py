"""Giving each row of a log the history as it stood at some moment before it."""

from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import cached_property, partial, singledispatch
from typing import NamedTuple, cast

import numpy as np

from linrank import defaults
from linrank.config import Config
from linrank.features.columns import Schema, Table
from linrank.features.history import (
    AGE,
    ITEM,
    PAIR,
    USER,
    Events,
    History,
    statistic_names,
    subject_keys,
    times_of,
)
from linrank.features.target import LabelledRows
from linrank.features.timeline import grouped
from linrank.features.types.knots import KnotField
from linrank.features.vocabulary import KeyIndex
from linrank.io.spool import Spool
from linrank.kernels.history import KNOTS, SCALES
from linrank.kernels.rows import Doubles
from linrank.runtime import one_ahead
from linrank.training.dataset import Dataset, Log
from linrank.training.history import ordering
from linrank.training.local import LocalLog
from linrank.training.requests import request_starts

Cutoffs = Callable[[Table], Doubles]  # A row is told of the events strictly before its cutoff.
_SAMPLE_ROWS = 20_000
GAP_EVENTS = 100_000


class _Walked(NamedTuple):
    history: History
    n_added: int  # Pieces of the log's events.
    earliest: float  # It can be read from this cutoff on, whatever it has archived.


class Replay:
    """A log's events, which follow those of an ``earlier`` history. One in both counts once."""

    def __init__(
        self,
        log: LocalLog,
        schema: Schema,
        config: Config,
        earlier: History | None = None,
        skips_known: bool = True,
    ) -> None:
        self._log: Dataset = log
        self._schema, self._earlier = schema, earlier
        self._n_jobs, negative_rate = config.n_jobs, config.negative_rate or 1
        self._of_positives = config.positives_only
        self._events: Spool[Events] = Spool()
        self._firsts = list[float]()  # The time of each piece's first event.
        self._walked: _Walked | None = None
        names = list(filter(None, (schema.time, schema.user, schema.item)))
        narrow = log.map(lambda table: table.select(names))
        for rows in ordering.in_buckets(narrow, partial(times_of, schema=schema)):
            events = Events.in_order([Events.of(rows, schema, negative_rate)])
            if len(events := earlier.unheard(events) if earlier and skips_known else events):
                self._events.append(events)
                self._firsts.append(events.times[0])

    @cached_property
    def span(self) -> float:
        return self._blank.span

    @cached_property
    def _blank(self) -> History:
        """With the log's mean label and extent."""
        sums, times, last = np.zeros(2), [np.zeros(0)], 0.0
        for events in self._events:
            times.append(events.times[:: 1 + self._log.n_rows // _SAMPLE_ROWS].copy())
            weights, last = events.weights.astype(np.float64), float(events.times[-1])
            sums += np.sum(weights * events.labels), weights.sum()
        mean, extent = float(sums[0] / (sums[1] or 1)), _extent(np.concatenate(times))
        return History({}, mean, *extent, last, of_positives=self._of_positives)

    @cached_property
    def starts(self) -> Cutoffs:
        """When each row's request began: it may know every event before that."""
        return request_starts(self._log, self._schema)

    @cached_property
    def start(self) -> History:
        """The history before the log."""
        if self._earlier is not None:
            return self._earlier
        return tuned(self._blank, self._events[len(self._events) // 2], self._schema)

    def history(self) -> History:
        """The history after the log."""
        return self._holding(np.inf, np.inf).trimmed(n_jobs=self._n_jobs)

    def joined(self, log: Log, cutoffs: Cutoffs) -> Log:
        """These rows with their history. A large log's come in another order."""

        def join(step: tuple[LabelledRows, Doubles, History]) -> LabelledRows:
            rows, own_cutoffs, history = step
            timing = self.starts(rows.table), own_cutoffs
            return replace(rows, table=history.join(rows.table, self._schema, timing, self._n_jobs))

        steps = self.walk(cast(LocalLog, log), cutoffs)
        is_long = log.n_rows > ordering.BUCKET_ROWS
        return cast(Log, LocalLog.of(one_ahead(join, steps, self._n_jobs if is_long else 1)))

    def walk(
        self, log: LocalLog, cutoffs: Cutoffs
    ) -> Iterator[tuple[LabelledRows, Doubles, History]]:
        """Each chunk of rows, their cutoffs, and a history that holds all that they may know."""
        for rows in ordering.in_buckets(log, cutoffs):
            own = cutoffs(rows.table)
            yield rows, own, self._holding(own.min(), own.max())

    def _holding(self, first: float, last: float) -> History:
        """A history that can be read between two cutoffs. It goes on from the last, if it can."""
        history, n_added, earliest = self._walked or (self.start, 0, first)
        until = history.archived_until
        if first < earliest and until is not None and first <= until:
            history, n_added = self.start, 0
        while n_added < len(self._events) and self._firsts[n_added] < last:
            history = history.added(self._events[n_added]).trimmed(first, self._n_jobs)
            n_added += 1
        self._walked = _Walked(history, n_added, first)
        return history

    def delayed(self, seconds: float) -> Cutoffs:
        """Each event is known this long after its time, and those before the log from the start."""
        known = self._first_start(self._log)

        def cutoffs(table: Table) -> Doubles:
            starts = self.starts(table)
            return np.minimum(starts, np.maximum(starts - seconds, known))

        return cutoffs

    def frozen(self, log: Dataset) -> Cutoffs:
        """No event is known from the first of these rows on."""
        first, starts = self._first_start(log), self.starts
        return lambda table: np.minimum(starts(table), first)

    def _first_start(self, log: Dataset) -> float:
        starts = self.starts
        (firsts,) = log.collect(
            lambda rows: [[np.nan_to_num(starts(rows.table), neginf=np.inf).min()]]
        )
        return float(firsts.min())

    def mixed_ages(self, seed: int) -> Cutoffs:
        """Each request gets history of a random age, so that one model suits fresh and stale."""
        schema = self._schema
        names = schema.request or list(filter(None, (schema.time, schema.user)))
        if self.start.of_positives:  # Only their latest items are read, which age by themselves.
            return self.starts
        starts, span = self.starts, self.start.span
        return lambda table: starts(table) - random_ages(table.draws(names, seed + 1), span)


def random_ages(draws: Doubles, span: float, fresh: float = defaults.FRESH) -> Doubles:
    """From random numbers under 1: zero for a ``fresh`` share, and else even in their logarithm."""
    oldest = max(defaults.OLDEST_AGE * span, 1e-9)
    youngest, draws = min(defaults.YOUNGEST_AGE, oldest / 1000), (draws - fresh) / (1 - fresh)
    return np.asarray((draws > 0) * youngest * (oldest / youngest) ** draws)


@singledispatch
def replay_of(log: Dataset, schema: Schema, config: Config) -> Replay:
    """The replay that suits this kind of log."""
    return Replay(cast(LocalLog, log), schema, config)


def history_fields(history: History, log: Dataset) -> list[KnotField]:
    """Fields for the columns that a history has added to this log."""
    names = {
        subject: statistic_names(each, history.of_positives)
        for subject, each in history.half_lives.items()
    }
    names[AGE] = ["time since the latest event"]
    # Those that a request's rows share come last, side by side.
    names = {name: names[name] for name in (ITEM, PAIR, USER, AGE) if name in names}

    n_rows = log.n_rows

    def sample(rows: LabelledRows) -> Iterator[np.ndarray]:
        for name in names:
            values = rows.table[name].values
            known = np.flatnonzero(~np.isnan(values[:, 0]))
            yield values[known[:: 1 + len(known) * n_rows // len(values) // _SAMPLE_ROWS]]

    samples = zip(names, log.collect(lambda rows: list(sample(rows))), strict=True)
    return [
        KnotField.at_quantiles(
            name,
            values,
            KNOTS if name == AGE else defaults.HISTORY_KNOTS,
            names=names[name],
            is_sparse=name == PAIR,
            value=1.0 if name == AGE else defaults.HISTORY_VALUE,
        )
        for name, values in samples
    ]


def extent_of(log: Dataset, schema: Schema) -> tuple[float, float]:
    stride = 1 + log.n_rows // _SAMPLE_ROWS
    return _extent(*log.collect(lambda rows: [times_of(rows.table, schema)[::stride].copy()]))


def _extent(times: Doubles) -> tuple[float, float]:
    """When a log begins, and its seconds. A few wrong times, such as 0, do not stretch it."""
    if not len(times := times[np.isfinite(times)]):
        return 0.0, 0.0
    begin, end = np.quantile(
        times, [defaults.STRAY_TIMES, 1 - defaults.STRAY_TIMES], method="nearest"
    )
    return float(begin), float(end - begin)


def tuned(blank: History, events: Events, schema: Schema) -> History:
    """With half-lives that suit the last of these events, for each subject that has ids."""
    roles = {ITEM: [schema.item], USER: [schema.user], PAIR: [schema.item, schema.user]}
    events = events.take(slice(-GAP_EVENTS, None))
    half_lives = {name: _half_lives(events, name, blank.span) for name in roles if all(roles[name])}
    blank = replace(blank, half_lives=half_lives)
    if not blank.of_positives:
        return blank
    return replace(blank, prior=float(blank.added(events).runs[0].labels.mean()))


def _half_lives(events: Events, subject: str, span: float) -> Doubles:
    """From the time in which a key gets a few events, by equal factors, to a share of the log's."""
    codes, firsts = KeyIndex().add(subject_keys(subject, events.users, events.items))
    order, _ = grouped(codes, len(firsts))
    gaps = np.diff(events.times[order])[np.diff(codes[order]) == 0]
    gaps, longest = gaps[gaps > 0], defaults.LONGEST_HALF_LIFE * span
    shortest = defaults.SHORTEST_HALF_LIFE * np.median(gaps) if len(gaps) else np.inf
    return np.geomspace(min(shortest, longest / defaults.HALF_LIFE_RANGE), longest, SCALES)
