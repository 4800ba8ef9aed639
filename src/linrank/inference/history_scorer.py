"""Scoring one request's candidates with a model that has a history."""

import math
from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

from linrank import defaults
from linrank.errors import ModelFileError
from linrank.features.catalog import Catalog, Seen, keys_of
from linrank.features.columns import ColumnSpec, Statistics, Table
from linrank.features.encoding import TableEncoding
from linrank.features.history import (
    AGE,
    ITEM,
    LATEST,
    N_STATISTICS,
    NOBODY,
    PAIR,
    USER,
    History,
    ages,
    id_keys,
    pair_keys,
    times_of,
)
from linrank.features.types import Record, column_of
from linrank.features.types.base import ColumnType
from linrank.features.types.knots import KnotField
from linrank.features.vocabulary import KeyIndex
from linrank.inference.candidates import Candidates
from linrank.inference.request_scorer import RequestScorer
from linrank.kernels.history import SCALES
from linrank.kernels.ranking import add_met, encode_met
from linrank.kernels.rows import Doubles, Positions, Rows
from linrank.kernels.text import ABSENT
from linrank.models.family import Extras
from linrank.models.model import Model

_UNMET = Statistics(np.full((1, N_STATISTICS), np.nan, np.float32))
_FRESH = Statistics(np.zeros((1, 1), np.float32))


class _Subject:
    """The features that ``History.statistics`` and a field give, where few keys have a history.

    It runs the same kernels, without the many small arrays between them.
    """

    def __init__(self, history: History, subject: str, encoding: TableEncoding) -> None:
        self._history, self._subject = history, subject
        number = encoding.field_names.index(subject)
        field, start = encoding.fields[number], int(encoding.starts[number])
        if not (isinstance(field, KnotField) and len(field.names) == N_STATISTICS):
            raise ModelFileError(f"{subject} does not fit the history; train the model again")
        blank = -1 if field.is_sparse else start
        self._field = field.knots, field.firsts + start, blank, np.float32(field.value)
        self._prior = float(history.prior), float(defaults.PRIOR_ROWS)

    @cached_property
    def _timelines(self) -> list[tuple[KeyIndex, Any]]:
        timelines = self._history.timelines(self._subject)
        return [(each.index, (each.offsets, each.rates, each.running.arrays)) for each in timelines]

    def features(self, keys: Positions, moments: Doubles) -> Extras | None:
        """None if no key has a history. One moment may stand for all."""
        totals = np.empty((len(keys), 2 * SCALES), np.float32), np.empty((len(keys), 3))
        is_met, count = np.zeros(len(keys), bool), 0
        for index, timeline in self._timelines:
            count += add_met(timeline, index.find(keys), moments, is_met, totals)
        if not count:
            return None
        (places,), numbers = is_met.nonzero(), np.empty((count, N_STATISTICS), np.float32)
        offsets, room = np.zeros(count + 1, np.int64), 2 * numbers.size + 1
        features, values = np.empty(room, np.int32), np.empty(room, np.float32)
        rows = Rows(offsets, features, values)
        end = encode_met(places, totals, moments, self._prior, self._field, numbers, rows)
        return Extras(places, Rows(offsets, features[:end], values[:end]))


class HistoryScorer:
    """Items are stored with their latest history. Those that a user has met then get the pair's."""

    def __init__(self, model: Model, n_jobs: int | None) -> None:
        assert model.history is not None
        self._history, self._schema = model.history, model.schema
        self._past_model, self._n_jobs = model.past, n_jobs
        self._untimed_is_past = model.untimed is not model
        plain = with_history_as_columns(model, for_users=False)
        assert plain.items is not None
        encoding, self._users = model.encoding, model.users
        assert isinstance(encoding, TableEncoding)
        sparse = {PAIR} & model.history.half_lives.keys()
        self._scorer = RequestScorer(plain, plain.items, n_jobs, sparse)
        self._subjects = {
            name: _Subject(model.history, name, encoding) for name in model.history.half_lives
        }
        self._end, self._listed = np.array([model.history.end]), plain.items.listed_rows
        self._keys = id_keys(plain.items.with_ids, plain.items.id_column)

    @cached_property
    def _past(self) -> "HistoryScorer | None":
        return HistoryScorer(self._past_model, self._n_jobs) if self._past_model else None

    def warm(self, request: Record) -> None:
        asked = self._with_history(request, np.array([NOBODY]), math.nan, self._end)
        self._scorer.warm(asked)
        for run in self._history.runs[-1:]:  # Any features will load the kernels for a met item.
            some = self._subjects[ITEM].features(run.items[-1:], self._end)
            self._scorer.scores(asked, 0, Candidates(np.zeros(1, np.int64), None, sparse=some))
        if self._untimed_is_past and self._past is not None:
            self._past.warm(request)

    def has_met(self, request: Record, user_row: int, rows: Positions) -> NDArray[np.bool_]:
        pairs = pair_keys(self._user_key(request, user_row), self._keys.take(rows))
        return self._history.holds(PAIR, pairs)

    def contenders(
        self, request: Record, user_row: int, allowed: NDArray[np.bool_] | None, top: int
    ) -> Positions | None:
        """The best of the items that the user has not met, and all the others."""
        time = self._time(request)
        if self._is_past(time) and self._past is not None:
            return self._past.contenders(request, user_row, allowed, top)
        if time <= self._history.end:  # The items' stored history is too new.
            return None
        met = self.has_met(request, user_row, self._listed)
        unmet = ~met if allowed is None else allowed & ~met
        asked = self._with_history(request, self._user_key(request, user_row), time, self._end)
        if (best := self._scorer.contenders(asked, user_row, unmet, top)) is None:
            return None
        return np.union1d(best, np.flatnonzero(met if allowed is None else met & allowed))

    def _user_key(self, request: Record, row: int) -> Positions:
        if (users := self._users) is None:
            return np.array([NOBODY])
        if row != users.unknown:
            return users.ids.keys[row : row + 1]
        return keys_of([request[users.id_column]], self._schema.columns[users.id_column])

    def scores(self, request: Record, user_row: int, candidates: Candidates) -> Doubles:
        history, (rows, ids, given, overriding, _) = self._history, candidates
        if given is not None and self._schema.time in given:
            return self._at_own_times(request, user_row, candidates, given)
        time = self._time(request)
        if self._is_past(time) and self._past is not None:
            return self._past.scores(request, user_row, candidates)
        # Observing adds an item to the catalogue, so any other has no history.
        user, keys, moment = self._user_key(request, user_row), self._keys.take(rows), self._end
        if time <= history.end:
            moment = history.moments(np.array([time]))
            earlier = history.statistics(ITEM, keys, moment.repeat(len(keys)))
            given = (given or Table(len(keys))).with_columns({ITEM: earlier})
        candidates = Candidates(rows, ids, given, overriding, self._of_pairs(user, keys, moment))
        asked = self._with_history(request, user, time, moment)
        return self._scorer.scores(asked, user_row, candidates)

    def _time(self, request: Record) -> float:
        if (name := self._schema.time) is None or name not in request:
            return math.nan
        return float(column_of([request[name]], self._schema.columns[name]).values[0])

    def _is_past(self, time: float) -> bool:
        return self._untimed_is_past if math.isnan(time) else time < self._history.learnt_until

    def _with_history(
        self, request: Record, user: Positions, time: float, moment: Doubles
    ) -> Record:
        age = None if math.isnan(time) else ages(np.array([time]), moment)
        asked = {**request, AGE: age}
        if USER in self._subjects:
            own = self._subjects[USER].features(user, moment)
            asked[USER] = _UNMET if own is None else own.rows
        if self._history.of_positives:
            asked[LATEST] = self._history.latest(user, moment)
        return asked

    def _of_pairs(self, users: Positions, items: Positions, moments: Doubles) -> Extras | None:
        pairs = self._subjects.get(PAIR)
        return None if pairs is None else pairs.features(pair_keys(users, items), moments)

    def _at_own_times(
        self, request: Record, user_row: int, candidates: Candidates, given: Table
    ) -> Doubles:
        """Each candidate gets the history of its own time, as a row of ``predict`` does."""
        history, times = self._history, times_of(given, self._schema)
        moments = history.moments(np.nan_to_num(times, nan=np.inf))
        users = self._user_key(request, user_row).repeat(len(times))
        keys = self._keys.take(candidates.rows)
        columns = {AGE: ages(times, moments)} | history.of_users(users, moments)
        given = given.with_columns(columns | {ITEM: history.statistics(ITEM, keys, moments)})
        with_history = candidates._replace(given=given, sparse=self._of_pairs(users, keys, moments))
        scores = self._scorer.scores(request, user_row, with_history)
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
    """Its values are computed, and never read from the user's data. None is an age of zero."""

    kind = "history"

    def parse(self, series: Any, spec: ColumnSpec) -> Any:
        raise TypeError("a history is never parsed")

    def parse_values(self, values: Sequence[Any], spec: ColumnSpec) -> Any:
        return values[0] or _FRESH

    def fields(self, spec: ColumnSpec, tally: Any, options: Any) -> list[Any]:
        return []
