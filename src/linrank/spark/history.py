"""Replaying a log on a cluster: rows and events meet by key, and the local replay does the rest.

Rows are shuffled three times. By time, each finds its *moment*: the time of the log's latest event
before its cutoff. By item and then by user, it gets those keys' statistics as of that moment.
"""

from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial
from typing import cast

import numpy as np

from linrank.config import Config
from linrank.features import history as bounds
from linrank.features.columns import Numbers, Schema, Table
from linrank.features.history import ITEM, NOBODY, PAIR, USER, Events, History, id_keys, times_of
from linrank.features.target import LabelledRows
from linrank.features.timeline import Summaries
from linrank.kernels.rows import Doubles, Positions
from linrank.spark.cluster import homes_of
from linrank.spark.dataset import ClusterLog
from linrank.training.dataset import Chunks, Log
from linrank.training.history import ordering
from linrank.training.history.replay import GAP_EVENTS, Cutoffs, Replay, replay_of, tuned
from linrank.training.local import LocalLog

_MOMENT = "history(moment)"
_MARKS = 10_000  # Quantiles of the events' times.
Archived = tuple[dict[str, Summaries], Events | None]  # By subject; and users' latest positives.


@replay_of.register(ClusterLog)
class ClusterReplay(Replay):
    def __init__(
        self, log: ClusterLog, schema: Schema, config: Config, earlier: History | None = None
    ) -> None:
        """``earlier`` gives the half-lives, and must have no events."""
        self._log, self._schema = log, schema
        self._config = config = replace(config, n_jobs=1)
        names = list(filter(None, (schema.time, schema.user, schema.item)))

        def is_event(rows: LabelledRows) -> Positions:
            return np.flatnonzero(np.isfinite(times_of(rows.table, schema)) & (weigh(rows) > 0))

        def weigh(rows: LabelledRows) -> Doubles:
            return rows.unsampled_weights(config.negative_rate or 1)

        def look(sample: LocalLog) -> tuple[History | None, Doubles]:
            replay, (times,) = Replay(sample, schema, config), sample.collect(event_times)
            if not replay.span:
                return None, times[:0]
            return replay.start, np.quantile(times, np.linspace(0, 1, _MARKS), method="nearest")

        def event_times(rows: LabelledRows) -> list[Doubles]:
            return [times_of(rows.table, schema)[is_event(rows)]]

        narrow = log.map(lambda table: table.select(names))
        self._rows = narrow.changed(lambda rows, _: rows.take(is_event(rows)))
        start, self._marks = narrow.gather(look, ordering.BUCKET_ROWS)
        self.span = 0.0 if start is None else start.span
        if earlier is not None:
            self.start = earlier
        elif start is not None:
            self.start = start if log.n_rows <= ordering.BUCKET_ROWS else self._corrected(start)

    def history(self) -> History:
        """The latest events, as the model keeps them, and each key's summary of the older ones."""
        schema, config, history = self._schema, self._config, self.start
        n_rows, most, cut = self._log.n_rows, bounds.MOST_EVENTS, -np.inf
        if n_rows > most:
            cut = self._time_at(1 - most * 3 / 4 / n_rows)
            older = self._between(-np.inf, cut)
            for column, own in self._shares():
                archive, latest = _archived(older, column, own, schema, config)
                archive = history.archive | archive
                history = replace(
                    history, archive=archive, archived_latest=latest, archived_until=cut
                )

        def recent(chunks: Chunks) -> Events:
            rate = config.negative_rate or 1
            return Events.in_order([Events.of(rows, schema, rate) for rows in chunks])

        later = self._between(cut, np.inf)
        return history.added(later.reduce(recent, Events.in_order)) if later.n_rows else history

    def joined(self, log: Log, cutoffs: Cutoffs) -> Log:
        rows = self._with_moments(cast(ClusterLog, log), cutoffs)
        for column, own in self._shares():
            homes = partial(_homes_by_id, column=column, partitions=rows.partitions)
            work = partial(_with_statistics, own, self.starts, self._schema, self._config)
            rows = rows.regrouped(work, homes, (self._rows, homes))
        return cast(Log, rows.cached())

    def _with_moments(self, log: ClusterLog, cutoffs: Cutoffs) -> ClusterLog:
        """A partition has a range of times. Its lower edge is the time of an event."""
        schema = self._schema
        edges = np.array([self._time_at(n / log.partitions) for n in range(1, log.partitions)])

        def work(rows: LocalLog, events: LocalLog) -> Chunks:
            own = (np.unique(times_of(each.table, schema)) for each in events)
            times = np.unique(np.concatenate([[-np.inf], edges, *own]))

            def with_moment(table: Table) -> Table:
                moments = times[(times.searchsorted(cutoffs(table)) - 1).clip(0)]
                return table.with_columns({_MOMENT: Numbers(moments)})

            return rows.map(with_moment)

        events = self._rows, lambda table: edges.searchsorted(times_of(table, schema))
        return log.regrouped(work, lambda table: edges.searchsorted(cutoffs(table)), events)

    def _shares(self) -> Iterator[tuple[str, History]]:
        """Each id's column, and an empty history of the subjects that its rows make whole.

        Among positives, pairs tell which events are repeats. The users' latest items come last.
        """
        of_item = (ITEM, PAIR) if self.start.of_positives else (ITEM,)
        for column, subjects in (self._schema.item, of_item), (self._schema.user, (USER, PAIR)):
            own = {name: each for name, each in self.start.half_lives.items() if name in subjects}
            if column is not None:
                yield column, replace(self.start, half_lives=own)

    def _corrected(self, start: History) -> History:
        """A sample tells the log's extent, but not its last time, nor the gaps between events."""
        schema, config, width = self._schema, self._config, GAP_EVENTS / self._log.n_rows
        rate = config.negative_rate or 1

        def totals(rows: LabelledRows) -> list[list[float]]:
            weights = rows.unsampled_weights(rate)
            return [[weights @ rows.labels], [weights.sum()], [times_of(rows.table, schema).max()]]

        def tune(rows: LocalLog) -> History:
            return tuned(blank, Events.in_order([Events.of(r, schema, rate) for r in rows]), schema)

        labels, weights, lasts = self._rows.collect(totals)
        blank = replace(start, prior=float(labels.sum() / weights.sum()))
        blank = replace(blank, learnt_until=float(lasts.max()))
        first = np.nextafter(self._time_at(max(0.5 - width, 0)), -np.inf)
        return self._between(first, self._time_at(0.5)).gather(tune, ordering.BUCKET_ROWS)

    def _time_at(self, share: float) -> float:
        return float(self._marks[int(share * (_MARKS - 1))])

    def _between(self, after: float, until: float) -> ClusterLog:
        times: Callable[[Table], Doubles] = partial(times_of, schema=self._schema)
        return self._rows.split(lambda t, _: (times(t) > after) & (times(t) <= until), 0)[1]


def _homes_by_id(table: Table, column: str, partitions: int) -> Positions:
    """Rows with no id share nothing, and may be many, so they are spread out."""
    keys = id_keys(table, column)
    return homes_of(np.where(keys == NOBODY, np.arange(len(keys)), keys), partitions)


def _with_statistics(
    start: History,
    starts: Cutoffs,
    schema: Schema,
    config: Config,
    rows: LocalLog,
    events: LocalLog,
) -> Chunks:
    """Other partitions' events are stood in for by one of nobody's, at each row's moment."""

    def cutoffs(table: Table) -> Doubles:
        return np.asarray(np.nextafter(table[_MOMENT].values, np.inf))

    for chunk, own, history in Replay(events, schema, config, start).walk(rows, cutoffs):
        table = chunk.table
        times = np.unique(table[_MOMENT].values)
        nobody, nothing = np.full(len(times), NOBODY), np.zeros(len(times), np.float32)
        ticks = Events(times, nobody, nobody, nothing, nothing)
        history = replace(history, runs=[*history.runs, ticks])
        yield replace(chunk, table=history.join(table, schema, (starts(table), own)))


def _archived(
    events: ClusterLog, column: str, start: History, schema: Schema, config: Config
) -> Archived:
    """Keys are spread evenly, so each partition keeps its share of those that a model may."""
    partitions, has_lists = events.partitions, start.of_positives and column == schema.user
    most_keys, most_lists = bounds.MOST_ARCHIVED // partitions, bounds.MOST_LISTS // partitions

    def work(chunks: Chunks) -> Archived:
        history = Replay(LocalLog.of(chunks), schema, config, start).history()
        archive = {name: history.whole(name).latest(most_keys) for name in start.half_lives}
        return archive, Events.in_order(history.latest_runs).latest(
            most_lists
        ) if has_lists else None

    def merge(parts: list[Archived]) -> Archived:
        archive = {n: Summaries.joined([each[n] for each, _ in parts]) for n in start.half_lives}
        lists = [latest for _, latest in parts if latest]
        return archive, Events.in_order(lists) if lists else None

    homes = partial(_homes_by_id, column=column, partitions=partitions)
    return events.regrouped(lambda rows: rows, homes).reduce(work, merge)
