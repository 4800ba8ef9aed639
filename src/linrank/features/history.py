"""What happened to each item, user and pair of them, as it stood before any row.

Recent events are kept one by one, in a few *runs* that merge as they grow, so that adding some is
cheap. Older ones are folded into the *archive*, which has one summary for each key.

In a log of positives, an event's label says whether it is a repeat: 1 if so, and −1 if not.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from functools import cache, cached_property
from itertools import takewhile
from typing import Any, NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from linrank import defaults
from linrank.durations import duration_text
from linrank.features.baskets import Baskets
from linrank.features.columns import Schema, Statistics, Table, mixed
from linrank.features.target import LabelledRows
from linrank.features.timeline import ROWS_IN_CACHE, Bursts, Summaries, Timeline, grouped
from linrank.features.vocabulary import KeyIndex, Text
from linrank.kernels.history import SCALES, add_latest, to_statistics
from linrank.kernels.rows import Codes, Doubles, Floats, Positions
from linrank.runtime import by_slices, parallel_map
from linrank.storage import is_array, stored

# The columns that a history adds to a table.
ITEM, USER, PAIR, AGE = "history(item)", "history(user)", "history(user, item)", "history(age)"
LATEST = "history(latest items)"  # Only in a history of positives.
RECENT_MEAN, FIRST_SEEN = SCALES + 1, 2 * SCALES  # Places among the statistics.
NOBODY = 0  # The key of a missing id.
N_STATISTICS = 2 * SCALES + 3
LATEST_ITEMS = 16
MOST_EVENTS = 1_000_000
MOST_ARCHIVED = 1_000_000  # For each of the three subjects.
MOST_LISTS = 250_000  # Of archived users' latest items, were all full.


@stored("events", version=2)
@dataclass(frozen=True, eq=False)
class Events:
    times: Doubles
    users: Positions
    items: Positions
    labels: Floats
    weights: Floats
    _timelines: dict[str, Timeline] = field(default_factory=dict, init=False)

    @classmethod
    def of(cls, rows: LabelledRows, schema: Schema, negative_rate: float = 1) -> "Events":
        """Those of the rows that have a time and a weight."""
        table, weights = rows.table, rows.unsampled_weights(negative_rate)
        times = times_of(table, schema)
        amounts = rows.labels.astype(np.float32), weights.astype(np.float32)
        events = cls(times, id_keys(table, schema.user), id_keys(table, schema.item), *amounts)
        is_event = np.isfinite(times) & (weights > 0)
        return events if is_event.all() else events.take(np.flatnonzero(is_event))

    @classmethod
    def in_order(cls, parts: Sequence[Self]) -> "Events":
        whole = cls(*map(np.concatenate, zip(*(part.arrays for part in parts), strict=True)))
        is_sorted = (whole.times[1:] >= whole.times[:-1]).all()
        return whole if is_sorted else whole.take(np.argsort(whole.times, kind="stable"))

    def is_sound(self) -> bool:
        arrays = zip(self.arrays, ("f8", "i8", "i8", "f4", "f4"), strict=True)
        is_typed = all(is_array(each, dtype, len(self)) for each, dtype in arrays)
        return (
            is_typed and len(self) > 0 and bool((np.diff(self.times, prepend=-np.inf) >= 0).all())
        )

    def __len__(self) -> int:
        return len(self.times)

    @property
    def arrays(self) -> tuple[Doubles, Positions, Positions, Floats, Floats]:
        return self.times, self.users, self.items, self.labels, self.weights

    def take(self, rows: Positions | slice) -> "Events":
        return Events(*(each[rows] for each in self.arrays))  # type: ignore[arg-type]

    def identities(self) -> Positions:
        """A key for each event, which differs even between an event and its copies."""
        labels = np.abs(self.labels)  # The sign may mark a repeat.
        keys = mixed(mixed(self.times.view(np.int64)) + labels.view(np.int32))
        keys = mixed(mixed(keys + self.users) + self.items)
        codes, firsts = KeyIndex().add(keys)
        order, offsets = grouped(codes, len(firsts))
        keys[order] += np.arange(len(keys)) - offsets[codes[order]]
        return keys

    def are_among(self, others: "Events") -> NDArray[np.bool_]:
        return KeyIndex(others.identities()).find(self.identities()) >= 0

    @cached_property
    def by_user(self) -> "ByUser":
        users = KeyIndex()
        order, offsets = grouped(users.add(self.users)[0], len(users.keys))
        return ByUser(users, offsets, self.times[order], self.items[order], order)

    @cached_property
    def baskets(self) -> Baskets:
        users, offsets, times, items, _ = self.by_user
        return Baskets.of_visits(offsets, users.keys == NOBODY, times, items)

    def latest(self, most_users: int) -> "Events":
        """Each user's last few. Past ``most_users`` lists' worth, the stalest go."""
        _, offsets, _, _, order = self.by_user
        from_end = np.repeat(offsets[1:], np.diff(offsets)) - np.arange(len(order))
        kept = np.sort(order[(from_end <= LATEST_ITEMS) & (self.users[order] != NOBODY)])
        return self.take(kept[-most_users * LATEST_ITEMS :])

    def bursts(self, subject: str, prior: float) -> Bursts:
        keys = subject_keys(subject, self.users, self.items)
        is_bound = np.ones(len(self) + 1, bool)
        is_bound[1:-1] = (keys[1:] != keys[:-1]) | (self.times[1:] != self.times[:-1])
        (bounds,) = is_bound.nonzero()
        starts, stops = bounds[:-1], bounds[1:]
        if not keys.all():
            is_named = keys.take(starts) != NOBODY
            starts, stops = starts[is_named], stops[is_named]
        outcomes = self.times, self.labels, self.weights
        return Bursts(keys.take(starts), (starts, stops), outcomes, float(prior))

    def timeline(self, subject: str, history: "History") -> Timeline:
        if subject not in self._timelines:
            bursts = self.bursts(subject, history.prior)
            self._timelines[subject] = Timeline.of(bursts, history.half_lives[subject])
        return self._timelines[subject]


class ByUser(NamedTuple):
    """Events' times and items, with each user's together and in order."""

    users: KeyIndex
    offsets: Positions
    times: Doubles
    items: Positions
    order: Positions  # Their places among the events.


@stored("history", version=2)
@dataclass(frozen=True, eq=False)
class History:
    """It never changes: adding events gives a new one, which shares most of its arrays."""

    half_lives: dict[str, Doubles]  # In seconds, for each subject: ITEM, USER or PAIR.
    prior: float  # The mean label. An event above it is positive.
    begin: float  # Of the log that it was made from, less a few outlying rows;
    span: float  # that log's length in seconds;
    learnt_until: float  # and its last time.
    runs: Sequence[Events] = ()
    archive: dict[str, Summaries] = field(default_factory=dict)
    archived_until: float | None = None
    guessed: Events | None = None  # Observed events whose times were missing or doubted.
    n_doubted: int = 0  # Rows in succession that were dated far past the latest event.
    of_positives: bool = False
    archived_latest: Events | None = None  # The users' last events in the archive.

    def is_sound(self) -> bool:
        return self.archive.keys() <= self.half_lives.keys() <= {ITEM, USER, PAIR} and all(
            is_array(each, np.float64, SCALES) and (each > 0).all()
            for each in self.half_lives.values()
        )

    @cached_property
    def end(self) -> float:
        """The time of the latest event."""
        ends = [self.archived_until, *(run.times[-1] for run in self.runs)]
        return float(max((each for each in ends if each is not None), default=-np.inf))

    def moments(self, cutoffs: Doubles) -> Doubles:
        """The time of the latest event strictly before each cutoff, or −∞."""
        if cutoffs.min(initial=np.inf) > self.end:
            return np.full(len(cutoffs), self.end)
        found = np.full(len(cutoffs), -np.inf)
        if self.archived_until is not None:
            found[cutoffs > self.archived_until] = self.archived_until
        for run in self.runs:
            places = run.times.searchsorted(cutoffs) - 1
            np.maximum(found, np.where(places < 0, -np.inf, run.times[places]), out=found)
        return found

    def statistics(self, subject: str, keys: Positions, moments: Doubles) -> Statistics:
        totals = Summaries.blank(keys)
        for timeline in self.timelines(subject):
            timeline.add_to(totals, moments)
        found = np.empty((len(keys), N_STATISTICS), np.float32)
        prior = float(self.prior), defaults.PRIOR_ROWS
        to_statistics(totals.sums, totals.marks, moments, *prior, found)
        return Statistics(found)

    def lately(self, subject: str, keys: Positions, share: float) -> Floats:
        """Each key's rows, at the half-life that is nearest to this share of the log's span."""
        scale = np.abs(np.log(self.half_lives[subject] / (share * self.span))).argmin()
        statistics = self.statistics(subject, keys, np.full(len(keys), self.end))
        return np.asarray(np.nan_to_num(statistics.values[:, scale]))

    @property
    def columns(self) -> list[str]:
        """Those that it adds to a table."""
        return [*self.half_lives, AGE, *[LATEST] * self.of_positives]

    def of_users(self, users: Positions, moments: Doubles) -> dict[str, Statistics]:
        """Its columns that depend on the user alone."""
        columns = {USER: self.statistics(USER, users, moments)} if USER in self.half_lives else {}
        return columns | ({LATEST: self.latest(users, moments)} if self.of_positives else {})

    @property
    def latest_runs(self) -> list[Events]:
        """All the events that can be among a user's latest."""
        return [*filter(None, [self.archived_latest]), *self.runs]

    def latest(self, users: Positions, moments: Doubles) -> Statistics:
        """The keys of each user's last items up to a moment, newest first, and then zeros."""
        shape = len(users), LATEST_ITEMS
        found = np.full(shape, -np.inf), np.full(shape, NOBODY)
        for run in self.latest_runs:
            index, offsets, times, items, _ = run.by_user
            codes = np.where(users == NOBODY, np.int32(-1), index.find(users))
            add_latest(offsets, (times, items), codes, moments, found)
        return Statistics(found[1])

    def holds(self, subject: str, keys: Positions) -> NDArray[np.bool_]:
        found = np.zeros(len(keys), bool)
        for timeline in self.timelines(subject):
            found |= timeline.index.find(keys) >= 0
        return found

    def join(
        self,
        table: Table,
        schema: Schema,
        timing: tuple[Doubles, Doubles] | None = None,
        n_jobs: int | None = 1,
    ) -> Table:
        """Add what was known before each row's request, and how old that was.

        A row with no time follows the latest event. ``timing`` gives other times, and cutoffs.
        """
        if timing is None:
            times = times_of(table, schema)
            if schema.request and all(name in table for name in schema.request):
                codes, _, starts = earliest(table.keys(schema.request), times)
                times = starts[codes]
            timing = times, np.where(np.isnan(times), np.inf, times)
        (times, cutoffs), moments = timing, np.empty(table.n_rows)
        users, items = id_keys(table, schema.user), id_keys(table, schema.item)
        found = {name: np.empty((len(users), N_STATISTICS), "f4") for name in self.half_lives}

        def fill(rows: slice) -> None:
            moments[rows] = self.moments(cutoffs[rows])
            for subject, values in found.items():
                keys = subject_keys(subject, users[rows], items[rows])
                values[rows] = self.statistics(subject, keys, moments[rows]).values

        is_unread = any(len(run) > ROWS_IN_CACHE and not run._timelines for run in self.runs)
        if is_unread or table.n_rows > ROWS_IN_CACHE:
            self._by_subject(self.timelines, n_jobs)  # Shared out here, and not done by each.
        by_slices(fill, table.n_rows, ROWS_IN_CACHE, n_jobs)
        columns = {subject: Statistics(values) for subject, values in found.items()}
        if self.of_positives:
            columns[LATEST] = self.latest(users, moments)
        return table.with_columns(columns | {AGE: ages(times, moments)})

    def added(self, events: Events) -> Self:
        """With these events, which must be in order of time."""
        events = self._with_repeats(events) if self.of_positives else events
        runs = [*self.runs, events] if len(events) else list(self.runs)
        # Few runs are quick to read, but a merged one's timelines are made anew. So short ones
        # merge eagerly, the next ones once they add up to a long one, and long ones never.
        while len(runs) > 1 and len(runs[-2]) <= min(4 * len(runs[-1]), MOST_EVENTS // 16):
            runs[-2:] = [Events.in_order(runs[-2:])]
        tail = list(takewhile(lambda run: len(run) < MOST_EVENTS // 4, reversed(runs)))
        if sum(map(len, tail)) >= MOST_EVENTS // 4:
            runs[-len(tail) :] = [Events.in_order(tail[::-1])]
        return replace(self, runs=runs)

    def _with_repeats(self, events: Events) -> Events:
        """Their weights go too: how often an item was taken says more than how much of it."""
        pairs, labels = subject_keys(PAIR, events.users, events.items), np.ones(len(events), "f4")
        _, firsts = KeyIndex().add(pairs)
        labels[firsts[~self.holds(PAIR, pairs[firsts])]] = -1
        labels[pairs == NOBODY] = -1
        return Events(events.times, events.users, events.items, labels, np.ones_like(labels))

    def before(self, time: float) -> Self:
        """Without the events from then on, as far as they are not archived."""
        runs = (run.take(slice(run.times.searchsorted(time))) for run in self.runs)
        return self if time > self.end else replace(self, runs=list(filter(None, runs)))

    def unheard(self, events: Events) -> Events:
        """Those of these events that it does not hold yet."""
        return events.take(np.flatnonzero(~self.has_heard(events)))

    def has_heard(self, events: Events) -> NDArray[np.bool_]:
        if events.times.min(initial=np.inf) > self.end:
            return np.zeros(len(events), bool)
        ends = events.times.min(), np.nextafter(events.times.max(), np.inf)
        held = [run.take(slice(*run.times.searchsorted(ends))) for run in self.runs]
        return events.are_among(Events.in_order([events.take(slice(0)), *held]))

    def trimmed(self, before: float = np.inf, n_jobs: int | None = 1) -> Self:
        """Within its bounds, as far as archiving the events before this time brings it."""
        if sum(map(len, self.runs)) <= MOST_EVENTS:
            return self
        # With room to spare, so that this is seldom. Events of one time stay together.
        times, place = np.concatenate([run.times for run in self.runs]), -MOST_EVENTS * 3 // 4
        times.partition(place)
        olds, recents = [], []
        for run in self.runs:
            if cut := int(run.times.searchsorted(min(before, times[place]))):
                olds.append(run.take(slice(cut)))
            if cut < len(run):
                recents.append(run.take(np.arange(cut, len(run))) if cut else run)
        if not olds:
            return self
        old = Events.in_order(olds)

        def archived(subject: str) -> Summaries:
            archive = self.archive.get(subject) or Summaries.blank(old.items[:0])
            bursts = old.bursts(subject, self.prior)
            return archive.folded(bursts, self.half_lives[subject]).latest(MOST_ARCHIVED)

        archive = self._by_subject(archived, n_jobs)
        until = max(float(old.times[-1]), self.archived_until or -np.inf)
        trimmed = replace(self, runs=recents, archive=archive, archived_until=until)
        if not self.of_positives:
            return trimmed
        latest = Events.in_order([*filter(None, [self.archived_latest]), old]).latest(MOST_LISTS)
        return replace(trimmed, archived_latest=latest or None)

    def whole(self, subject: str) -> Timeline:
        """One timeline of all that it holds."""
        bursts = (run.bursts(subject, self.prior) for run in self.runs)
        recent = (each.take(np.arange(len(each.keys))) for each in bursts)
        whole = Summaries.joined([*self._archived(subject), *recent])
        whole = whole.take(np.argsort(whole.times, kind="stable"))
        return Timeline.of(whole, self.half_lives[subject])

    def _by_subject(self, work: Callable[[str], Any], n_jobs: int | None) -> dict[str, Any]:
        subjects = sorted(self.half_lives, key=(PAIR, ITEM, USER).index)  # The slowest first.
        return dict(zip(subjects, parallel_map(work, subjects, n_jobs), strict=True))

    def _archived(self, subject: str) -> list[Summaries]:
        return [self.archive[subject]] if subject in self.archive else []

    def timelines(self, subject: str) -> list[Timeline]:
        archived = [each.timeline(self.half_lives[subject]) for each in self._archived(subject)]
        return [*archived, *(run.timeline(subject, self) for run in self.runs)]


def earliest(keys: Positions, times: Doubles) -> tuple[Codes, Positions, Doubles]:
    """Each key's code, and for each code its key and its first time."""
    codes, firsts = KeyIndex().add(keys)
    starts = np.full(len(firsts), np.nan)
    np.fmin.at(starts, codes, times)
    return codes, keys[firsts], starts


def ages(times: Doubles, moments: Doubles) -> Statistics:
    known = np.where(moments > -np.inf, moments, np.nan)
    return Statistics((np.where(np.isnan(times), known, times) - known).astype(np.float32)[:, None])


def times_of(table: Table, schema: Schema) -> Doubles:
    """NaN where there is none."""
    has_time = schema.time is not None and schema.time in table
    return table[str(schema.time)].values if has_time else np.full(table.n_rows, np.nan)


def id_keys(table: Table, column: str | None) -> Positions:
    if column is None or column not in table:
        return np.full(table.n_rows, NOBODY)
    return named(table[column].values.keys)[table[column].codes]


def named(keys: Positions) -> Positions:
    """These keys of ids, with the empty id's made ``NOBODY``."""
    return np.where(keys == _blank_key(), NOBODY, keys)


def subject_keys(subject: str, users: Positions, items: Positions) -> Positions:
    if subject != PAIR:
        return users if subject == USER else items
    return np.where((users == NOBODY) | (items == NOBODY), NOBODY, pair_keys(users, items))


def pair_keys(users: Positions, items: Positions) -> Positions:
    """No event has the key of a pair with ``NOBODY`` in it."""
    return mixed(users) + items


@cache
def _blank_key() -> int:
    return int(Text.of([""]).keys()[0])


def statistic_names(half_lives: Doubles, of_positives: bool) -> list[str]:
    mean, positive = ("repeats", "repeat") if of_positives else ("mean label", "positive")
    spans = [duration_text(each) for each in half_lives]
    return [
        *(f"rows (half-life {span})" for span in spans),
        *(f"{mean} (half-life {span})" for span in spans),
        *(f"time since {mark}" for mark in ("first seen", "last seen", f"last {positive}")),
    ]
