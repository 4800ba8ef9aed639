"""Scoring one request's candidates with a model that has a history."""

from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

from linrank.features.catalog import Catalog, Seen, keys_of
from linrank.features.columns import ColumnSpec, Statistics, Table
from linrank.features.history import (
    AGE,
    ITEM,
    NOBODY,
    PAIR,
    USER,
    History,
    ages,
    id_keys,
    named,
    subject_keys,
    times_of,
)
from linrank.features.types import Record, column_of
from linrank.features.types.base import ColumnType
from linrank.features.vocabulary import KeyIndex
from linrank.inference.candidates import Candidates
from linrank.inference.request_scorer import RequestScorer
from linrank.kernels.history import SCALES
from linrank.kernels.rows import Doubles, Positions, Rows
from linrank.kernels.text import ABSENT
from linrank.models.model import Model

_UNMET = Statistics(np.full((1, 2 * SCALES + 3), np.nan, np.float32))
_FRESH = Statistics(np.zeros((1, 1), np.float32))


class HistoryScorer:
    """Most candidates are scored as stored. Those that the user has met are then redone."""

    def __init__(self, model: Model, n_jobs: int | None) -> None:
        assert model.history is not None
        self._history, self._schema = model.history, model.schema
        self._past_model, self._n_jobs = model.past, n_jobs
        self._untimed_is_past = model.untimed is not model
        plain = with_history_as_columns(model, for_users=False)
        assert plain.items is not None
        self._items, self._scorer = plain.items, RequestScorer(plain, plain.items, n_jobs)
        self._keys = id_keys(plain.items.with_ids, plain.items.id_column)

    @cached_property
    def _past(self) -> "HistoryScorer | None":
        return HistoryScorer(self._past_model, self._n_jobs) if self._past_model else None

    def warm(self) -> None:
        self._scorer.warm()
        if self._untimed_is_past and self._past is not None:
            self._past.warm()

    def has_met(self, request: Record, rows: Positions) -> NDArray[np.bool_]:
        pairs = subject_keys(PAIR, self._user_key(request), self._keys.take(rows))
        return self._history.holds(PAIR, pairs)

    def _user_key(self, request: Record) -> Positions:
        if (name := self._schema.user) is None:
            return np.array([NOBODY])
        return named(keys_of([request[name]], self._schema.columns[name]))

    def scores(self, request: Record, user_row: int, candidates: Candidates) -> Doubles:
        history, schema = self._history, self._schema
        if candidates.given is not None and schema.time in candidates.given:
            return self._at_own_times(request, user_row, candidates, candidates.given)
        time = np.array([np.nan])
        if schema.time is not None and schema.time in request:
            time = column_of([request[schema.time]], schema.columns[schema.time]).values
        is_past = self._untimed_is_past if np.isnan(time[0]) else time[0] < history.learnt_until
        if is_past and self._past is not None:
            return self._past.scores(request, user_row, candidates)
        moment = history.moments(time) if time[0] <= history.end else np.array([history.end])
        own, user = (
            {AGE: _FRESH if np.isnan(time[0]) else ages(time, moment)},
            self._user_key(request),
        )
        if schema.user is not None:
            own |= history.of_users(user, moment) | {PAIR: _UNMET}
        request = {**request, **own}
        # Observing adds an item to the catalogue, so any other has no history.
        keys = self._keys.take(candidates.rows)
        pairs = subject_keys(PAIR, user, keys)
        if moment[0] == history.end:
            scores = self._scorer.scores(request, user_row, candidates)
            redone = np.flatnonzero(history.holds(PAIR, pairs)) if user[0] else keys[:0]
        else:
            scores, redone = np.empty(len(keys)), np.arange(len(keys))
        if len(redone):
            moments, some = moment.repeat(len(redone)), candidates.take(redone)
            columns = {ITEM: history.statistics(ITEM, keys[redone], moments)}
            if schema.user is not None:
                columns[PAIR] = history.statistics(PAIR, pairs[redone], moments)
            given = (some.given or Table(len(redone))).with_columns(columns)
            scores[redone] = self._scorer.scores(request, user_row, some._replace(given=given))
        return scores

    def _at_own_times(
        self, request: Record, user_row: int, candidates: Candidates, given: Table
    ) -> Doubles:
        """Each candidate gets the history of its own time, as a row of ``predict`` does."""
        history, times = self._history, times_of(given, self._schema)
        moments = history.moments(np.nan_to_num(times, nan=np.inf))
        users, keys = self._user_key(request).repeat(len(times)), self._keys.take(candidates.rows)
        columns = {AGE: ages(times, moments)} | history.of_users(users, moments)
        for subject in history.half_lives.keys() - {USER}:
            columns[subject] = history.statistics(
                subject, subject_keys(subject, users, keys), moments
            )
        scores = self._scorer.scores(
            request, user_row, candidates._replace(given=given.with_columns(columns))
        )
        is_past = np.where(np.isnan(times), self._untimed_is_past, times < history.learnt_until)
        if len(past := np.flatnonzero(is_past)) and self._past is not None:
            scores[past] = self._past.scores(request, user_row, candidates.take(past))
        return scores


def with_history_as_columns(model: Model, for_users: bool) -> Model:
    """The model with its latest history stored in its catalogues, like any other column.

    The history's other columns are left for the request to give.
    """
    history = model.history
    if history is None:
        return model
    names = history.columns
    specs = {name: ColumnSpec(name, _StatisticsType.kind) for name in names}
    schema = replace(
        model.schema, columns=model.schema.columns | specs, features=model.schema.features + names
    )
    users = _with_latest(model.users, USER, history) if for_users else model.users
    items = _with_latest(model.items, ITEM, history)
    return replace(model, schema=schema, users=users, items=items, history=None)


def met_pairs(model: Model, with_seen: bool) -> Rows:
    """For each user's row, those of the items in the history and, if asked, in the training log."""
    (users, items), history = model.catalogs, model.history
    pairs = []
    if model.seen is not None and (with_seen or history):
        user_rows, item_rows = model.seen.pairs()
        is_someone = np.append(users.ids.filled, False)[user_rows]
        pairs.append((user_rows[is_someone], item_rows[is_someone]))
    if history is None:
        return Seen.of(pairs).as_rows(users.table.n_rows)
    user_keys, item_keys = (id_keys(each.with_ids, each.id_column) for each in (users, items))
    user_index, item_index = KeyIndex(user_keys), KeyIndex(item_keys)
    for run in history.runs:
        user_rows, item_rows = user_index.find(run.users), item_index.find(run.items)
        is_pair = (user_rows != ABSENT) & (item_rows != ABSENT) & (run.users != NOBODY)
        pairs.append((user_rows[is_pair], item_rows[is_pair]))
    return Seen.of(pairs).as_rows(users.table.n_rows)


def fresh_context(model: Model) -> dict[str, Statistics]:
    """The columns of a request that follows the latest event, for items the user has not met."""
    return {} if model.history is None else {AGE: _FRESH, PAIR: _UNMET}


def _with_latest(catalog: Catalog | None, subject: str, history: History) -> Catalog | None:
    if catalog is None:
        return None
    keys = id_keys(catalog.with_ids, catalog.id_column)
    moments = np.full(len(keys), history.end)
    if subject == USER:
        return replace(catalog, table=catalog.table.with_columns(history.of_users(keys, moments)))
    column = history.statistics(subject, keys, moments)
    return replace(catalog, table=catalog.table.with_columns({subject: column}))


class _StatisticsType(ColumnType):
    """Its values are computed, and never read from the user's data."""

    kind = "history"

    def parse(self, series: Any, spec: ColumnSpec) -> Any:
        raise TypeError("a history is never parsed")

    def parse_values(self, values: Sequence[Any], spec: ColumnSpec) -> Any:
        return values[0]

    def fields(self, spec: ColumnSpec, tally: Any, options: Any) -> list[Any]:
        return []
