"""Ordering candidates for one user."""

from collections.abc import Mapping
from functools import partial
from numbers import Integral
from typing import Any, NamedTuple

import numpy as np

from linrank.errors import InputError
from linrank.features.types import Record
from linrank.inference.candidates import Candidates, candidates_of
from linrank.inference.history_scorer import HistoryScorer
from linrank.inference.request_scorer import RequestScorer
from linrank.kernels.rows import Doubles, Positions
from linrank.models.family import predictions
from linrank.models.model import Model


class Ranked(NamedTuple):
    """A candidate and its score. ``shown`` holds its title, or whatever is kept to be shown."""

    item: Any
    score: float
    shown: dict[str, str]


class Ranking(list[Ranked]):
    """Candidates, best first.

    An ``unknown_user`` was not in the training log; nor were ``unseen_candidates`` of all the
    ``scored_candidates``.
    """

    unknown_user = False
    scored_candidates = 0
    unseen_candidates = 0


_ranked = partial(tuple.__new__, Ranked)  # Half the cost of the constructor.


class ItemRanker:
    """Ranks with one model. Threads may share it."""

    def __init__(self, model: Model, n_jobs: int | None = None) -> None:
        if model.items is None:
            raise InputError(
                "ranking needs to know the item column; train with --item, or use predict"
            )
        if model.target.task == "multiclass":
            raise InputError(
                "several classes give no one order; train with --positive, or use predict"
            )
        self._model, self._items = model, model.items
        self._shown = [name for name, spec in model.schema.columns.items() if spec.kind == "shown"]
        self._scorer = (
            HistoryScorer(model, n_jobs)
            if model.history
            else RequestScorer(model, model.items, n_jobs)
        )

    def warm(self) -> None:
        """Load the kernels, and prepare every user and item, so that no request has to."""
        self._scorer.warm()
        catalogs = self._model.catalogs
        stored = {name for catalog in catalogs for name in catalog.with_ids.columns}
        context = dict.fromkeys(set(self._model.schema.features) - stored)
        described = dict.fromkeys(self._items.with_ids.columns, "0")
        for candidates in (["0"], [0], [described]):
            self.rank("a new user", candidates, context, exclude_seen=False)

    def rank(
        self,
        user: Any,
        candidates: Any = None,
        context: Record | None = None,
        top: int | None = None,
        exclude_seen: bool | None = None,
    ) -> Ranking:
        """See ``Ranker.rank``."""
        if top is not None and not (isinstance(top, int | Integral) and top >= 1):
            raise InputError(f"top is {top!r}; give a whole number, 1 or more")
        model = self._model
        request = self._request(user, {} if context is None else context)
        try:
            chosen = candidates_of(candidates, model, self._items, request)
        except InputError as error:
            raise InputError(f"candidates: {error}") from None
        user_row, known = self._user_row(request)
        scores = self._scorer.scores(request, user_row, chosen)
        if model.positives_only if exclude_seen is None else exclude_seen:
            places = self._not_had(user_row if known else None, chosen.rows)
            if isinstance(self._scorer, HistoryScorer):  # It has the observed rows too.
                places = places[~self._scorer.has_met(request, chosen.rows[places])]
            order = places[_best_first(scores[places], top)]
        else:
            order = _best_first(scores, top)
        ids = map(chosen.ids.__getitem__, order.tolist())
        values = predictions(scores[order, None], model.target.task).tolist()
        ranking = Ranking(map(_ranked, zip(ids, values, self._show(chosen, order), strict=True)))
        ranking.unknown_user = model.users is not None and not known
        ranking.scored_candidates = len(scores)
        logged = np.count_nonzero(self._items.log_counts.take(chosen.rows))
        ranking.unseen_candidates = len(scores) - int(logged)
        return ranking

    def _request(self, user: Any, context: Record) -> Record:
        """The request's own columns, among them the user's id."""
        if not isinstance(context, dict | Mapping):
            raise InputError(f"context is {context!r:.40}; give a mapping of columns to values")
        user_column = self._model.schema.user
        described = isinstance(user, Mapping)
        columns, context = self._model.respelled([user if described else {}, context])
        request = {**columns, **context}
        if (position := self._model.schema.position) is not None:
            request[position] = self._model.schema.top_position
        if user_column is not None:
            # Someone described by columns alone is a new user, for whom nothing is stored.
            request[user_column] = request.get(user_column) if described else user
        return request

    def _user_row(self, request: Record) -> tuple[int, bool]:
        """The user's row in the catalogue, and whether the training log had that user."""
        users = self._model.users
        if users is None:
            return 0, False
        spec = self._model.schema.columns[users.id_column]
        row = int(users.rows_of_values([request[users.id_column]], spec)[0])
        # Rows of the log with no user are no one person's.
        return row, bool(row != users.unknown and users.log_counts[row] and users.ids[row])

    def _not_had(self, user_row: int | None, rows: Positions) -> Positions:
        """The places of the candidates that the user has not had."""
        seen = self._model.seen
        if seen is None:
            raise InputError(
                "this model does not know what users have had, so cannot exclude seen items; "
                "train it with --user"
            )
        if user_row is None:
            return np.arange(len(rows))
        return np.flatnonzero(~np.isin(rows, seen.items_of(user_row)))

    def _show(self, chosen: Candidates, order: Positions) -> list[dict[str, str]]:
        shown: list[dict[str, str]] = [{} for _ in range(len(order))]
        for name in self._shown:
            if chosen.given is not None and name in chosen.given:
                column, rows = chosen.given[name], order
            elif name in self._items.table:
                column, rows = self._items.table[name], chosen.rows[order]
            else:
                continue
            for each, code in zip(shown, column.codes[rows].tolist(), strict=True):
                each[name] = column.values[code]
        return shown


def _best_first(scores: Doubles, top: int | None) -> Positions:
    """Ties keep the order in which the candidates came."""
    costs = -scores
    if top is None or top >= len(costs):
        order = costs.argsort()  # Several times as quick as a stable sort, and the same if untied.
        ordered = costs[order]
        return costs.argsort(kind="stable") if (ordered[1:] == ordered[:-1]).any() else order
    contenders = (costs <= np.partition(costs, top - 1)[top - 1]).nonzero()[0]
    return contenders[costs[contenders].argsort(kind="stable")[:top]]
