"""Measuring a model of positives only: how high the catalogue's ranking puts the logged items."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Any, Self, cast

import numpy as np
from numpy.typing import NDArray
from threadpoolctl import threadpool_limits

from linrank import defaults
from linrank.config import Config
from linrank.errors import InputError, check_range
from linrank.evaluation.pointwise import RowSample, check_negative_rate
from linrank.features.columns import Table, require
from linrank.features.encoding import FieldGroups, TableEncoding
from linrank.features.history import ITEM, PAIR, id_keys, subject_keys, times_of
from linrank.features.target import LabelledRows
from linrank.features.vocabulary import KeyIndex
from linrank.inference.candidates import candidates_of
from linrank.inference.history_scorer import fresh_context, met_pairs, with_history_as_columns
from linrank.inference.prediction import Predictor
from linrank.inference.request_scorer import RequestScorer
from linrank.kernels.ranking import pick_best
from linrank.kernels.rows import Codes, Doubles, Floats, Positions, Rows
from linrank.kernels.text import ABSENT
from linrank.metrics.per_user import DEFAULT_K, discount_sum
from linrank.models.family import Weights
from linrank.models.model import Model
from linrank.progress import track
from linrank.runtime import spans

_DEEPEST = 1000


MOST_REQUESTS = 20_000
_FEWEST_REQUESTS = 1000
_MOST_SCORES = 2_000_000_000
_REQUESTS_PER_BLOCK, _SCORES_PER_BLOCK = 128, 1 << 24

BlockScores = Callable[[Positions], Floats]  # For some of the requests, as [request, item].
Found = dict[str, Doubles]  # Recall and NDCG, for each request.


def request_columns(model: Model) -> list[str]:
    """The ids, the context and the user's columns. Items take theirs from the catalogue."""
    of_item = model.items.table.columns if model.items else {}
    ids = [catalog.id_column for catalog in model.catalogs]
    return [*ids, *(name for name in model.schema.features if name not in [*ids, *of_item])]


def before_rows(model: Model, table: Table) -> Model:
    """The model as it was before these rows, which it may have observed."""
    first = np.fmin.reduce(times_of(table, model.schema), initial=np.inf)
    if model.history is None or first <= model.history.learnt_until:
        return model
    return replace(model, history=model.history.before(first))


class Requests:
    """The requests in some rows, and the items that each went on to have.

    A request is a user in one context, and is ranked as ``rank`` would. Where that leaves out the
    user's items, rows that repeat those are counted and left out. Of many requests, a random
    ``most`` are measured. The columns ``also`` tell requests apart, though the model ignores them.
    """

    def __init__(
        self, model: Model, table: Table, k: int, most: int, also: Sequence[str] = ()
    ) -> None:
        model = before_rows(model, table)
        users, items = model.users, model.items
        if users is None or items is None or model.seen is None:
            raise InputError("this model does not know what its users have had; train it again")
        self._model, self._items, self._k = model, items, k
        _, _, *described = request_columns(model)
        asker = [users.id_column, *(name for name in described if name not in users.table), *also]
        require([*asker, items.id_column], table.columns)
        ids, met = table[users.id_column], met_pairs(model, with_seen=True)
        user_rows, item_rows = users.rows_of(ids), items.rows_of(table[items.id_column])
        had, pairs = _packed(met.row_numbers(), met.features), _packed(user_rows, item_rows)
        repeats = had.searchsorted(pairs, "right") > had.searchsorted(pairs)
        is_named = ids.values.filled[ids.codes]
        rows = np.flatnonzero(is_named & (model.keeps_seen | ~repeats))
        requests, firsts = _numbered(table, asker, rows)
        _, distinct = _numbered(table, [*asker, items.id_column], rows)

        most = min(most, max(_FEWEST_REQUESTS, _MOST_SCORES // max(items.listed, 1)))
        self._chosen = np.random.default_rng(0).permutation(len(firsts))[:most]
        self._wanted = KeyIndex(_packed(requests, item_rows[rows]))
        self._n_wanted = np.bincount(requests[distinct])[self._chosen]
        asking = rows[firsts[self._chosen]]
        self._table = users.join(
            table.select([users.id_column, *described]).take(asking), described
        )
        self._user_rows, self._met = user_rows[asking], met.take(user_rows[asking])
        # The columns of a request, the rows that count, and a row of each measured request.
        self.columns, self.rows, self.measured = asker, rows, asking
        self.are_known = (users.log_counts[self._user_rows] > 0) | (np.diff(self._met.offsets) > 0)
        self.sizes = np.bincount(requests)[self._chosen]
        self.counts = {
            "measured": len(asking),
            "requests": len(firsts),
            "repeats": int(repeats.sum()),
            "with_repeats": model.keeps_seen,
            "no_user": int(np.count_nonzero(~is_named)),
        }

    def by_request(self, weights: Weights) -> Found:
        """Each measured request's recall and NDCG, for the model with these weights."""
        if self._groups.mixed.numbers or weights.family.is_field_aware:
            return self._measure(self._one_by_one(weights))
        return self._measure(self._with_pairs(weights, self._by_product(weights)))

    def between(self, first: Weights, second: Weights, shares: Sequence[float]) -> list[Doubles]:
        """NDCG at these shares of the way from one's scores to another's, whose pairs are alike."""
        start, end = self._by_product(first), self._by_product(second)
        base, found = self._with_pairs(first, start), list[list[Doubles]]()
        with threadpool_limits(1, "blas"):
            for block in self._blocks:
                scores, way = base(block), end(block) - start(block)
                found.append([self._found(block, scores + share * way)["ndcg"] for share in shares])
        return [np.concatenate([[], *(each[n] for each in found)]) for n in range(len(shares))]

    def by_rules(self) -> dict[str, Found]:
        """The same for the simplest rules: items by their rows in the log, or by recent ones."""
        items, history = self._items, self._model.history
        counts = {"popularity": items.log_counts[: items.listed].astype(np.float32)}
        if history is not None:
            keys = id_keys(items.with_ids, items.id_column)[: items.listed]
            counts["best_sellers"] = history.lately(ITEM, keys, defaults.BEST_SELLERS)
        rules = {name: partial(_for_all, each) for name, each in counts.items()}
        if self._model.keeps_seen:
            rules["buy_again"] = partial(self._own_first, [*counts.values()][-1])
        return {name: self._measure(scores) for name, scores in rules.items()}

    def _own_first(self, counts: Floats, block: Positions) -> Floats:
        """The user's own items, those most taken lately first, and then the others by counts."""
        scores, history = _for_all(counts / (2 * counts.max(initial=1)), block), self._model.history
        owners, places, table = self._pairs(block)
        scores[owners, places] += 1
        if history is not None:
            ids = (id_keys(table, each.id_column) for each in self._model.catalogs)
            own = history.lately(PAIR, subject_keys(PAIR, *ids), defaults.BUY_AGAIN)
            scores[owners, places] += 1000 * own
        return scores

    def _pairs(self, block: Positions) -> tuple[Positions, Positions, Table]:
        """These requests with each listed item that their users have met: places, and rows."""
        met, items = self._met.take(block), self._items
        is_listed = met.features < items.listed
        owners, places = met.row_numbers()[is_listed], met.features[is_listed].astype(np.int64)
        ids = items.with_ids.select([items.id_column]).take(places)
        return owners, places, self._table.take(block[owners]).with_columns(ids.columns)

    @cached_property
    def _plain(self) -> Model:
        return with_history_as_columns(self._model, for_users=True)

    @cached_property
    def _groups(self) -> FieldGroups:
        encoding, items = cast(TableEncoding, self._model.encoding), self._plain.catalogs[1]
        return FieldGroups.of(encoding, items.with_ids.columns.keys())

    @cached_property
    def _sides(self) -> tuple[Rows, Rows]:
        """The requests' features and the items', as if no user had met any."""
        (users, items), groups = self._plain.catalogs, self._groups
        fresh = Table(1, fresh_context(self._model)).take(np.zeros(self._table.n_rows, np.int64))
        table = users.join(self._table, self._plain.schema.features).with_columns(fresh.columns)
        return groups.request.transform(table), groups.item.stored_rows(
            items, np.arange(items.listed)
        )

    def _by_product(self, weights: Weights) -> BlockScores:
        split = weights.family.split(
            weights, self._groups.request.numbers, self._groups.item.numbers
        )
        left, right = split.left(self._sides[0]), split.right(self._sides[1])
        ones = np.ones(len(left.vectors)), np.ones(len(right.vectors))
        requests = np.c_[left.vectors, ones[0], left.constants + weights.bias].astype(np.float32)
        items = np.c_[right.vectors, right.constants, ones[1]].astype(np.float32)
        return lambda block: requests[block] @ items.T

    def _with_pairs(self, weights: Weights, product: BlockScores) -> BlockScores:
        """With a history, the items that a user has met are scored whole."""
        if self._model.history is None or not self._model.keeps_seen:
            return product

        def scores(block: Positions) -> Floats:
            found, (owners, places, table) = product(block), self._pairs(block)
            found[owners, places] = weights.scores(self._model.encode(table, 1), 1)[:, 0]
            return found

        return scores

    def _one_by_one(self, weights: Weights) -> BlockScores:
        model = replace(self._model, weights=weights)
        scorer, everything = (
            RequestScorer(model, self._items),
            candidates_of(None, model, self._items, {}),
        )

        def scores(number: int) -> Doubles:
            request = {name: column.cell(number) for name, column in self._table.columns.items()}
            return scorer.scores(request, self._user_rows[number], everything)

        return lambda block: np.array([scores(number) for number in block], np.float32)

    @property
    def _blocks(self) -> list[Positions]:
        size = min(_REQUESTS_PER_BLOCK, 1 + _SCORES_PER_BLOCK // max(self._items.listed, 1))
        return [np.arange(*span) for span in spans(len(self._chosen), size)]

    def _measure(self, scores: BlockScores) -> Found:
        parts = [dict.fromkeys(["recall", "ndcg"], np.zeros(0))]
        bar = track("Ranking the catalogue", len(self._chosen))
        with bar as advance, threadpool_limits(1, "blas"):
            for block in self._blocks:
                parts.append(self._found(block, scores(block)))
                advance(len(block))
        return {name: np.concatenate([part[name] for part in parts]) for name in parts[0]}

    def _found(self, block: Positions, scores: Floats) -> Found:
        best = np.full((len(block), min(self._k, self._items.listed)), ABSENT, np.int32)
        left_out = self._met.take(block)
        if self._model.keeps_seen:
            left_out = left_out._replace(offsets=0 * left_out.offsets)
        pick_best(scores, left_out, best)
        places = self._wanted.find(_packed(self._chosen[block, None], best).ravel())
        hits, wanted = places.reshape(best.shape) != ABSENT, self._n_wanted[block]
        gains = np.sum(hits / np.log2(np.arange(best.shape[1]) + 2), axis=1)
        return {"recall": hits.sum(axis=1) / wanted, "ndcg": gains / discount_sum(wanted, self._k)}


def _for_all(scores: Floats, block: Positions) -> Floats:
    return np.tile(scores, (len(block), 1))


def means(found: Found, chosen: Any = slice(None)) -> dict[str, float | None]:
    return {name: float(a[chosen].mean()) if len(a[chosen]) else None for name, a in found.items()}


def _numbered(table: Table, names: list[str], rows: Positions) -> tuple[Codes, Positions]:
    """A number for each of these rows, shared if the columns agree; and where each first stands."""
    return KeyIndex().add(table.select(names).take(rows).keys(names))


def _packed(high: NDArray[Any], low: NDArray[Any]) -> Positions:
    return np.asarray(high.astype(np.int64) << 32 | low)


@dataclass(frozen=True, eq=False)
class Retrieved:
    """Rows of positives only, which are measured against the whole catalogue."""

    model: Model
    table: Table
    sample: Table
    unseen: dict[str, float]

    @classmethod
    def of(cls, model: Model, chunks: Iterable[LabelledRows], config: Config) -> Self:
        check_negative_rate(config.negative_rate, "a model of positives only")
        predictor, sample, tables = Predictor(model, config.n_jobs, config.device), RowSample(), []
        for rows in chunks:
            predictor.predict(rows.table)
            sample.add(rows.table)
            tables.append(rows.table.select([*request_columns(model), model.schema.time or ""]))
        return cls(model, Table.concatenate(tables), sample.table, predictor.unseen_shares())

    def summary(self, k: int = DEFAULT_K, most: int = MOST_REQUESTS) -> dict[str, Any]:
        """Mean recall@k and NDCG@k, for all users and for known and new ones, beside rules'."""
        check_range("k", k, 1, _DEEPEST, whole=True)
        requests = Requests(self.model, self.table, k, most)
        found = requests.by_request(self.model.weights)
        rules = requests.by_rules()
        popularity = rules.pop("popularity")

        def of(chosen: Any) -> dict[str, Any]:
            baselines = {name: means(each, chosen) for name, each in rules.items()}
            return means(found, chosen) | {"baselines": baselines}

        parts = {"known_users": requests.are_known, "new_users": ~requests.are_known}
        return {
            "rows": self.table.n_rows,
            **of(slice(None)),
            **{n: {"rows": int(requests.sizes[a].sum())} | of(a) for n, a in parts.items()},
            "popularity": means(popularity),
            "users": requests.counts | {"k": k},
            "unseen": self.unseen,
        }
