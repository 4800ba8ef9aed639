"""Every user's best items, a batch of users at a time."""

from collections.abc import Callable, Iterator, Mapping
from functools import partial
from typing import Any

import numpy as np

from linrank.errors import InputError
from linrank.features.catalog import Catalog, Seen
from linrank.features.columns import Categories, Table
from linrank.features.history import AGE, PAIR, ages, id_keys, subject_keys, times_of
from linrank.features.types import Record, column_of, table_of
from linrank.features.vocabulary import Vocabulary
from linrank.inference.candidates import as_list
from linrank.inference.history_scorer import met_pairs
from linrank.inference.query import Query
from linrank.inference.ranking import ItemRanker
from linrank.inference.retriever import Best, Retriever
from linrank.inference.rules import DEEPER, Shortlist, shortlist_of
from linrank.inference.vectors import Vectors
from linrank.kernels.rows import Doubles, Positions, Rows
from linrank.kernels.text import ABSENT
from linrank.models.family import predictions
from linrank.models.model import Model
from linrank.progress import logger, track
from linrank.runtime import parallel_map, pl, spans, thread_count

_USERS_PER_JOB, _SLOW_USERS_PER_JOB, _JOBS_PER_THREAD = 512, 16, 16
_PLACES_PER_JOB = 1 << 16  # In its users' lists, together.
_PAIRS_PER_CALL = 1 << 14
_MOST_FLOATS = 1 << 28  # In the items' vectors, which for an FFM are long.


def all_lists(ranks: ItemRanker, users: Any, query: Query) -> Iterator["pl.DataFrame"]:
    """What ``rank`` gives each user, as tables of user, rank, item and score; at least one."""
    model = ranks.model
    if model.users is None:
        raise InputError("this model knows no users to make lists for; train with --user")
    if query.recent is not None:
        raise InputError("recent items are one visitor's; rank for that user alone, or drop them")
    ids, request = _user_ids(users, model, model.users), ranks.request(query)
    shortlist = shortlist_of(query, model, ranks.items, request)
    n_items = len(shortlist.candidates.rows)
    query = query._replace(top=max(1, min(query.top or n_items, n_items)))
    best_of: Callable[[Categories], Best] | None = _Together.of(ranks, query, request, shortlist)
    size = _USERS_PER_JOB if best_of else _SLOW_USERS_PER_JOB
    best_of = best_of or partial(_one_by_one, ranks, query, request, shortlist)
    given = shortlist.candidates.ids
    if isinstance(given, Vocabulary):
        names = pl.Series("item", given.strings(), pl.String)
    else:
        names = _spelled(
            "item", column_of(list(given), model.schema.columns[ranks.items.id_column])
        )

    def table(span: tuple[int, int]) -> "pl.DataFrame":
        batch = ids.take(np.arange(*span))
        places, scores = best_of(batch) if len(batch) and n_items else Best.blank(0, 0)
        owners, depths = np.nonzero(places != ABSENT)
        values = predictions(scores[owners, depths, None], model.target.task)
        columns = _spelled("user", batch).gather(owners), pl.Series("rank", depths + 1)
        return pl.DataFrame(
            [*columns, names.gather(places[owners, depths]), pl.Series("score", values)]
        )

    jobs = spans(len(ids), min(size, 1 + _PLACES_PER_JOB // (query.top or 1))) or [(0, 0)]
    with track("Ranking for each user", len(ids)) as advance:
        for start, stop in spans(len(jobs), _JOBS_PER_THREAD * thread_count(ranks.n_jobs)):
            yield pl.concat(parallel_map(table, jobs[start:stop], ranks.n_jobs))
            advance(jobs[stop - 1][1] - jobs[start][0])


def _user_ids(users: Any, model: Model, catalog: Catalog) -> Categories:
    if users is None:
        return Categories(catalog.ids, np.flatnonzero(catalog.ids.filled).astype(np.int32))
    if isinstance(users, str | Mapping) or hasattr(users, "columns"):
        raise InputError("users is no list; give a list or a column of ids, or None for everyone")
    ids: Categories = column_of(as_list(users), model.schema.columns[catalog.id_column])
    if n_new := np.count_nonzero(~catalog.seen(ids)):
        logger.warning(f"{n_new:,} of {len(ids):,} users are not in the training log, so are new.")
    return ids


def _spelled(name: str, ids: Categories) -> "pl.Series":
    return pl.Series(name, ids.values.take(ids.codes).strings(), pl.String)


def _one_by_one(
    ranks: ItemRanker, query: Query, request: Record, shortlist: Shortlist, ids: Categories
) -> Best:
    best, id_column = Best.blank(len(ids), query.top or 0), str(ranks.model.schema.user)
    for row in range(len(ids)):
        order, scores, _ = ranks.best(query, {**request, id_column: ids.cell(row)}, shortlist)
        best.places[row, : len(order)], best.scores[row, : len(order)] = order, scores
    return best


class _Together:
    """Ranks a batch of users at once, where a score is the product of two vectors.

    With a history, that holds for the items that a user has not met. The others are scored whole.
    """

    @classmethod
    def of(
        cls, ranks: ItemRanker, query: Query, request: Record, shortlist: Shortlist
    ) -> "_Together | None":
        """None if the scores are no such products."""
        model, chosen = ranks.model, shortlist.candidates
        if chosen.given is not None or np.bincount(chosen.rows).max(initial=0) != 1:
            return None
        schema, history = model.schema, model.history
        names = [
            name for name in model.inputs if name in request.keys() - {schema.user, schema.item}
        ]
        context = table_of([request], [schema.columns[name] for name in names])
        if history is None or np.isnan(time := times_of(context, schema))[0]:
            model = model.untimed
        elif time[0] > history.end:
            context = context.with_columns({AGE: ages(time, np.array([history.end]))})
        else:
            return None
        vectors, met = Vectors(model, context), met_pairs(model, query.leaves_out_seen(model))
        is_too_wide = vectors.width * len(chosen.rows) > _MOST_FLOATS
        if vectors.ties or is_too_wide or not _has_every_pair(model, met):
            return None
        return cls(model, vectors, context.select(names), met, query, shortlist)

    def __init__(
        self,
        model: Model,
        vectors: Vectors,
        context: Table,
        met: Rows,
        query: Query,
        shortlist: Shortlist,
    ) -> None:
        self._model, self._vectors, self._context = model, vectors, context
        self._users, self._items = model.catalogs
        self._top, self._caps = query.top or 0, shortlist.caps
        if self._caps is not None:
            self._top = max(1, min(self._top, self._caps.longest(shortlist.allowed)))
        self._rows = shortlist.candidates.rows
        self._leaves_out_seen = query.leaves_out_seen(model)
        self._met = met
        places = np.arange(len(self._rows))
        places = places if shortlist.allowed is None else places[shortlist.allowed]
        self._n_allowed, self._places = len(places), np.full(self._items.table.n_rows, ABSENT)
        self._places[self._rows[places]] = places
        self._retriever = Retriever(vectors, self._rows[places], places)

    def __call__(self, ids: Categories) -> Best:
        if self._caps is None:
            return self._best(ids, self._top)
        top = self._top
        best, waiting, depth = Best.blank(len(ids), top), np.arange(len(ids)), top
        while len(waiting):
            depth, short = min(depth * DEEPER, max(1, self._n_allowed)), []
            for span in spans(len(waiting), 1 + DEEPER * _PLACES_PER_JOB // depth):
                some = waiting[slice(*span)]
                found = self._best(ids.take(some), depth)
                kept = self._caps.kept(found.places, top)
                places, scores = (np.take_along_axis(each, kept, 1) for each in found)
                best.places[some], best.scores[some] = np.where(kept < 0, ABSENT, places), scores
                has_more = (found.places[:, -1] != ABSENT) & (depth < self._n_allowed)
                short.append(some[(kept[:, -1] == ABSENT) & has_more])
            waiting = np.concatenate(short)
        return best

    def _best(self, ids: Categories, depth: int) -> Best:
        rows = self._users.rows_of(ids)
        met = self._met.take(rows)
        owners, places = met.row_numbers(), self._places[met.features]
        listed = places != ABSENT
        settled = Seen.of([(owners[listed], places[listed])]).as_rows(len(ids))
        scores = np.full(settled.n_entries, np.nan)
        if not self._leaves_out_seen:
            owners, items = settled.row_numbers(), self._rows[settled.features]
            for span in spans(len(scores), _PAIRS_PER_CALL):
                some = slice(*span)
                scores[some] = self._whole_scores(ids.take(owners[some]), items[some])
        return self._retriever.best(self._vectors.of_users(rows, ids), settled, scores, depth)

    def _whole_scores(self, users: Categories, item_rows: Positions) -> Doubles:
        model, items = self._model, self._items
        ids = {self._users.id_column: users}
        ids[items.id_column] = items.with_ids[items.id_column].take(item_rows)
        table = self._context.take(np.zeros_like(item_rows)).with_columns(ids)
        return model.weights.scores(model.encode(table, 1), 1)[:, 0]


def _has_every_pair(model: Model, met: Rows) -> bool:
    """The history's archive keeps only a hash of each pair, so some may be lost."""
    if model.history is None or PAIR not in model.history.archive:
        return True
    users, items = (id_keys(each.with_ids, each.id_column) for each in model.catalogs)
    keys = subject_keys(PAIR, users[met.row_numbers()], items[met.features])
    return bool(np.isin(model.history.archive[PAIR].keys, keys).all())
