"""Ordering candidates: for one user, or by their likeness to one item."""

from collections.abc import Callable, Mapping
from contextlib import suppress
from functools import cached_property, partial
from typing import Any, NamedTuple

import numpy as np

from linrank.errors import InputError
from linrank.features.types import Record, column_of
from linrank.features.vocabulary import Vocabulary
from linrank.inference.candidates import Candidates
from linrank.inference.companions import Companions, baskets_of, recent_rows
from linrank.inference.history_scorer import HistoryScorer
from linrank.inference.query import Query, checked_context
from linrank.inference.request_scorer import RequestScorer
from linrank.inference.rules import Shortlist, shortlist_of
from linrank.inference.similarity import Similarity
from linrank.kernels.rows import Codes, Doubles, Positions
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
        self.model, self.items, self.n_jobs = model, model.items, n_jobs
        self._shown = [name for name, spec in model.schema.columns.items() if spec.is_shown]
        self._scorer = (
            HistoryScorer(model, n_jobs)
            if model.history
            else RequestScorer(model, model.items, n_jobs)
        )

    def warm(self) -> None:
        """Load the kernels, and prepare every user and item, so that no request has to."""
        catalogs = self.model.catalogs
        stored = {name for catalog in catalogs for name in catalog.with_ids.columns}
        context = dict.fromkeys(set(self.model.schema.features) - stored)
        self._scorer.warm(self.request(Query(context=context)))
        names = self.items.with_ids.columns
        for spec in filter(None, map(self.model.schema.columns.get, names)):
            with suppress(InputError):  # Not every kind takes this, but it loads the readers.
                column_of(["0"], spec)
        for candidates in (["0"], [0, 0], [dict.fromkeys(names)]):
            self.rank(Query("a new user", candidates, context, 1))
        self.rank(Query("a new user", ["0"], context, max_per={self.items.id_column: 1}))
        with suppress(InputError):  # LR has no similar items.
            self._similarity.warm()
        if self.model.history is not None:  # Its baskets outlast this model, as events come.
            for baskets in baskets_of(self.model, self.items):
                baskets.beside(0, np.zeros(1, np.int32))

    def rank(self, query: Query) -> Ranking:
        """See ``Ranker.rank``."""
        request = self.request(query)
        shortlist = shortlist_of(query, self.model, self.items, request)
        order, scores, known = self.best(query, request, shortlist)
        values = predictions(scores[:, None], self.model.target.task)
        ranking = self._ranking(shortlist.candidates, order, values)
        ranking.unknown_user = self.model.users is not None and not known
        return ranking

    def similar(self, item: Any, query: Query) -> Ranking:
        """See ``Ranker.similar``."""
        shortlist = shortlist_of(query, self.model, self.items, {})
        row, direction = self._similarity.locate(item)
        similarity, screen = self._similarity, None
        if query.candidates is None:
            shortlist = shortlist.without(similarity.left_out(row))
            screen = partial(similarity.contenders, direction)
        order, cosines = shortlist.best(partial(similarity.cosines, direction), query.top, screen)
        return self._ranking(shortlist.candidates, order, cosines)

    def best(
        self, query: Query, request: Record, shortlist: Shortlist
    ) -> tuple[Positions, Doubles, bool]:
        """The best candidates' places and scores z, and whether the training log had the user."""
        user_row, known = self._user_row(request)
        rows, is_catalog = shortlist.candidates.rows, query.candidates is None
        score: Callable[[Candidates], Doubles] = partial(self._scorer.scores, request, user_row)
        screen = partial(self._scorer.contenders, request, user_row) if is_catalog else None
        if query.recent is not None and len(
            recent := recent_rows(query.recent, self.model, self.items)
        ):
            score, screen = partial(self._companions.raised, score, recent), None
            if is_catalog if query.exclude_seen is None else query.exclude_seen:
                shortlist = shortlist.without(self.items.are_among(rows, recent))
        if query.leaves_out_seen(self.model):
            if known and self.model.seen is not None:
                had = self.model.seen.items_of(user_row)
                shortlist = shortlist.without(self.items.are_among(rows, had))
            if (
                met := self._scorer.has_met(request, user_row, rows)
            ) is not None:  # Observed rows too.
                shortlist = shortlist.without(met)
        return *shortlist.best(score, query.top, screen), known

    def request(self, query: Query) -> Record:
        """The request's own columns, among them the user's id."""
        user, user_column = query.user, self.model.schema.user
        described = isinstance(user, Mapping)
        columns = self.model.respelled([user])[0] if described else {}
        request = {**columns, **checked_context(self.model, query.context)}
        if (position := self.model.schema.position) is not None:
            request[position] = self.model.schema.top_position
        if user_column is not None:
            # Someone described by columns alone is a new user, for whom nothing is stored.
            request[user_column] = request.get(user_column) if described else user
        return request

    def _user_row(self, request: Record) -> tuple[int, bool]:
        """The user's row in the catalogue, and whether the training log had that user."""
        users = self.model.users
        if users is None:
            return 0, False
        spec = self.model.schema.columns[users.id_column]
        row = users.row_of(request[users.id_column], spec)
        # Rows of the log with no user are no one person's.
        return row, bool(row != users.unknown and users.log_counts[row] and users.ids[row])

    @cached_property
    def _similarity(self) -> Similarity:
        return Similarity(self.model, self.items, self.n_jobs)

    @cached_property
    def _companions(self) -> Companions:
        similarity = self._similarity if self.model.weights.rank else None
        return Companions(self.model, self.items, similarity)

    def _ranking(self, chosen: Candidates, order: Positions, scores: Doubles) -> Ranking:
        is_catalog, shown = chosen.ids is self.items.ids, self._show(chosen, order)
        ids = (
            _strings(chosen.ids, order)
            if is_catalog
            else map(chosen.ids.__getitem__, order.tolist())
        )
        ranking = Ranking(map(_ranked, zip(ids, scores.tolist(), shown, strict=True)))
        ranking.scored_candidates = len(chosen.rows)
        ranking.unseen_candidates = len(chosen.rows) - self.items.count_seen(chosen.rows)
        return ranking

    def _show(self, chosen: Candidates, order: Positions) -> list[dict[str, str]]:
        shown: list[dict[str, str]] = [{} for _ in range(len(order))]
        for name in self._shown:
            if chosen.given is not None and name in chosen.given:
                column, rows = chosen.given[name], order
            elif name in self.items.table:
                column, rows = self.items.table[name], chosen.rows[order]
            else:
                continue
            for each, text in zip(shown, _strings(column.values, column.codes[rows]), strict=True):
                each[name] = text
        return shown


def _strings(values: Vocabulary, codes: Codes | Positions) -> list[str]:
    data, offsets = values.data.data, values.offsets.data
    return [str(data[offsets[code] : offsets[code + 1]], "utf-8") for code in codes.tolist()]
