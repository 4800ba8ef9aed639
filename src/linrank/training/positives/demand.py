"""Demand: what a user takes next, from the history of a log of positives and from no id.

It learns what sells now, and how soon a user takes an item again. Each example is a list: a few
items that a user took at one time, a few that the user had taken before, and a few that others took
at about that time. All have the history of one earlier moment. The loss is a softmax over the
whole catalogue, which the list estimates by importance sampling.
"""

from collections import deque
from collections.abc import Iterator, Sequence
from functools import cached_property, partial
from typing import NamedTuple, Self

import numpy as np

from linrank import defaults
from linrank.config import Settings
from linrank.features.columns import Statistics, Table
from linrank.features.encoding import TableEncoding
from linrank.features.history import (
    AGE,
    ITEM,
    NOBODY,
    PAIR,
    USER,
    Events,
    History,
    ages,
    subject_keys,
)
from linrank.features.target import LabelledRows
from linrank.features.timeline import grouped
from linrank.features.types.base import Field
from linrank.features.visits import visit_starts
from linrank.features.vocabulary import KeyIndex
from linrank.kernels.losses import SampledSoftmax
from linrank.kernels.rows import Doubles, Floats, Positions, offsets_of
from linrank.runtime import one_ahead, spans
from linrank.solvers.online import OnlineLearner
from linrank.solvers.problem import Examples, Problem
from linrank.solvers.sgd import averaged, fit_online
from linrank.training.history.replay import history_fields, random_ages
from linrank.training.local import LocalLog

_LISTS_PER_CHUNK = 2048


class Demand(NamedTuple):
    """An FM of the history's statistics alone."""

    fields: Sequence[Field]
    bias: Doubles
    linear: Floats
    vectors: Floats  # [feature, rank]


def fit_demand(
    history: History, rank: int, seed: int, is_trial: bool, n_jobs: int | None
) -> Demand:
    """Its work is bounded, however long the log."""
    lists = _Lists(history, seed, n_jobs)
    problem = Problem(
        "binary", lists.encoding.n_features, lists, loss=SampledSoftmax(), by_request=True
    )
    settings = Settings("fm", "sgd", rank, seed=seed, n_jobs=1, fit_intercept=False).filled(
        epochs=defaults.DEMAND_PASSES[is_trial],
        learning_rate=defaults.DEMAND_RATE,
        factor_l2=min(defaults.DEMAND_PRIOR / sum(map(len, history.runs)), defaults.MOST_DEMAND_L2),
    )
    weights = fit_online(problem, settings, None, partial(averaged, OnlineLearner)).weights
    taken = lists.first.rows.take(np.flatnonzero(lists.first.labels))
    shift = defaults.USUAL_POSITIVE - weights.scores(taken, 1).mean()  # A softmax leaves it open.
    return Demand(lists.encoding.fields, weights.bias + shift, weights.linear, weights.blocks[0])


class _Occurrences(NamedTuple):
    """Where each key stands among the events."""

    keys: KeyIndex
    codes: Positions  # [event]
    offsets: Positions  # [code]: into ``places``
    places: Positions  # Rising: code << 32 | event

    @classmethod
    def of(cls, keys: Positions) -> Self:
        index = KeyIndex()
        codes, firsts = index.add(keys)
        (order, offsets), wide = grouped(codes, len(firsts)), codes.astype(np.int64)
        return cls(index, wide, offsets, wide[order] << 32 | order)

    def before(self, codes: Positions, stops: Positions) -> Positions:
        """How many of the events before each stop have this code."""
        return np.asarray(self.places.searchsorted(codes << 32 | stops) - self.offsets[codes])

    def event(self, places: Positions) -> Positions:
        return self.places[places] & 0xFFFFFFFF


class _Lists:
    """An ``ExampleSource`` whose lists are drawn afresh in each pass."""

    mean_label = 0.5

    def __init__(self, history: History, seed: int, n_jobs: int | None) -> None:
        self._n_jobs = n_jobs
        self._history, self._events = history, Events.in_order(history.runs)
        events = self._events
        self._users, self._items = _Occurrences.of(events.users), _Occurrences.of(events.items)
        self._pairs = _Occurrences.of(self._users.codes << 32 | self._items.codes)
        # A request is a user's events of one time, which lie together in the users' order.
        times = events.times[self._users.event(np.arange(len(events)))]
        by_user = times, self._users.offsets[:-1], self._users.keys.keys == NOBODY
        is_new_visit = visit_starts(*by_user)
        self._starts = np.flatnonzero(visit_starts(*by_user, longest_gap=0))
        self._sizes = np.diff(self._starts, append=len(events))
        visits = np.cumsum(is_new_visit)[self._starts] - 1
        self._arrivals = times[is_new_visit][visits]
        visit_sizes = np.bincount(visits, self._sizes)[visits]
        weights = self._sizes * visit_sizes ** (defaults.VISIT_POWER - 1)
        # At the log's start, every item seems new.
        settled = min(history.begin + defaults.SETTLING * history.span, events.times[-1])
        weights *= times[self._starts] >= settled
        self._chances = weights / weights.sum()
        self._span = min(history.span, events.times[-1] - events.times[0])
        self._n_lists = min(defaults.DEMAND_LISTS, defaults.DEMAND_COPIES * len(self._starts))
        n_first = min(_LISTS_PER_CHUNK, self._n_lists)
        self._first = self._drawn(np.random.default_rng(seed), n_first)
        n_learnt = self._n_lists * (1 + len(defaults.DEMAND_AGAIN)) + n_first
        self.n_rows = n_learnt * self._first[0].table.n_rows // n_first

    @cached_property
    def encoding(self) -> TableEncoding:
        """Knots are rounded: many counts are nearly whole, and would give nearly equal ones."""

        def coarse(table: Table) -> Table:
            parts = {name: np.frexp(each.values) for name, each in table.columns.items()}
            rounded = {
                n: np.ldexp(np.round(digits, 2), scale) for n, (digits, scale) in parts.items()
            }
            return table.with_columns({name: Statistics(each) for name, each in rounded.items()})

        sample = LocalLog.of([self._first[0]]).map(coarse)
        return TableEncoding(history_fields(self._history, sample))

    @cached_property
    def first(self) -> Examples:
        return self._encoded(*self._first)

    @cached_property
    def _kept(self) -> deque[Examples]:
        return deque([self.first], 1 + max(defaults.DEMAND_AGAIN))

    def chunks(self, random: np.random.Generator) -> Iterator[Examples]:
        """Drawing takes longer than learning, so the last chunks come again."""
        yield self._kept[0]
        (own,) = random.spawn(1)

        def draw(span: tuple[int, int]) -> Examples:
            return self._encoded(*self._drawn(own, span[1] - span[0]))

        for fresh in one_ahead(draw, spans(self._n_lists, _LISTS_PER_CHUNK), self._n_jobs):
            self._kept.append(fresh)
            yield fresh
            for back in defaults.DEMAND_AGAIN:
                yield self._kept[max(-1 - back, -len(self._kept))]

    def _encoded(self, rows: LabelledRows, lists: Positions) -> Examples:
        return Examples(self.encoding.transform(rows.table, 1), rows.labels, rows.weights, lists)

    def _drawn(self, random: np.random.Generator, count: int) -> tuple[LabelledRows, Positions]:
        """Rows with their history, and the number of each one's list."""
        events, users, items = self._events, self._users, self._items
        chosen = np.sort(random.choice(len(self._starts), count, p=self._chances))
        starts, sizes = self._starts[chosen], self._sizes[chosen]
        firsts = users.event(starts)
        times, codes = events.times[firsts], users.codes[firsts]
        cutoffs = times - random_ages(random.random(count), self._span, defaults.DEMAND_FRESH)
        # Some users are hidden, and their visits too, so that a stranger gets what sells to all.
        is_hidden = random.random(count) < defaults.HIDDEN_USERS
        keys = np.where(is_hidden, NOBODY, events.users[firsts])
        cutoffs = np.where(is_hidden, np.minimum(cutoffs, self._arrivals[chosen]), cutoffs)
        known = events.times.searchsorted(cutoffs)
        n_own = np.where(keys == NOBODY, 0, users.before(codes, known))
        reach = 1 + int(defaults.ON_SALE * len(events))
        low = (events.times.searchsorted(times) - defaults.ON_SALE_AFTER * reach).clip(0)
        high = (events.times.searchsorted(times, "right") + reach).clip(max=len(events))

        def spread(counts: Positions, first: Positions, size: Positions) -> Positions:
            """For each list, so many places from a range, evenly apart."""
            owners = np.repeat(np.arange(count), counts)
            numbers = np.arange(len(owners)) - offsets_of(counts)[owners]
            shares = (numbers + random.random(len(owners))) / counts[owners]
            return np.asarray(first[owners] + (shares * size[owners]).astype(np.int64))

        most_taken, most_own, n_near, n_any = defaults.DEMAND_DRAWS
        counts = [sizes.clip(max=most_taken), (2 * n_own).clip(max=most_own)]
        counts += [np.full(count, n_near), np.full(count, n_any)]
        drawn = np.concatenate(
            [
                users.event(spread(counts[0], starts, sizes)),
                users.event(spread(counts[1], users.offsets[codes], n_own)),
                spread(counts[2], low, high - low),
                spread(counts[3], 0 * high, high),
            ]
        )
        lists = np.concatenate([np.repeat(np.arange(count), each) for each in counts])
        # With an item's rows together, its history is searched while it is in the cache.
        order, _ = grouped(items.codes[drawn].astype(np.int32), len(items.offsets) - 1)
        drawn, lists, is_taken = drawn[order], lists[order], order < counts[0].sum()

        # How often the three draws together are expected to give each row's item.
        item_codes = items.codes[drawn]
        so_far = items.before(item_codes, high[lists])
        near = so_far - items.before(item_codes, low[lists])
        expected = near * (n_near / (high - low))[lists] + so_far * (n_any / high)[lists]
        pairs = self._pairs.keys.find(codes[lists] << 32 | item_codes).astype(np.int64)
        met = np.flatnonzero(pairs >= 0)
        own = self._pairs.before(pairs[met], known[lists[met]])
        expected[met] += own * (counts[1] / n_own.clip(1))[lists[met]]
        weights = 1 / expected
        weights /= (np.bincount(lists, weights) / np.bincount(lists))[lists]
        labels = is_taken * (defaults.DEMAND_LIST_WEIGHT / counts[0])[lists] / weights
        table = self._table(keys, events.items[drawn], lists, times, cutoffs)
        return LabelledRows(table, labels, weights), lists

    def _table(
        self, users: Positions, items: Positions, lists: Positions, times: Doubles, cutoffs: Doubles
    ) -> Table:
        history, moments = self._history, self._history.moments(cutoffs)
        pairs = subject_keys(PAIR, users[lists], items)
        columns = {
            ITEM: history.statistics(ITEM, items, moments[lists]),
            PAIR: history.statistics(PAIR, pairs, moments[lists]),
            USER: history.statistics(USER, users, moments).take(lists),
            AGE: ages(times, moments).take(lists),
        }
        return Table(len(lists), columns)
