"""Measuring a model of positives only: how high the catalogue's ranking puts the logged items."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import NDArray
from threadpoolctl import threadpool_limits

from linrank.errors import InputError
from linrank.kernels.keys import ABSENT
from linrank.kernels.rows import Codes, Doubles, Floats, Positions, Rows
from linrank.kernels.shortlists import pick_best
from linrank.metrics.per_user import DEFAULT_K, discount_sum
from linrank.model.columns import Table
from linrank.model.encoding import TableEncoding
from linrank.model.model import Model, require
from linrank.model.sides import Split
from linrank.model.vocabulary import KeyIndex
from linrank.model.weights import Weights
from linrank.progress import track
from linrank.ranker.candidates import candidates_of
from linrank.ranker.partial import Sides
from linrank.ranker.plans import Scorer
from linrank.tables.constancy import value_keys
from linrank.threads import spans

MOST_REQUESTS = 20_000
_FEWEST_REQUESTS = 1000
_MOST_SCORES = 2_000_000_000
_REQUESTS_PER_BLOCK, _SCORES_PER_BLOCK = 128, 1 << 24

BlockScores = Callable[[Positions], Floats]  # For some of the requests, as [request, item].


def request_columns(model: Model) -> list[str]:
    """The ids, the context and the user's columns. Items take theirs from the catalogue."""
    of_item = model.items.table.columns if model.items else {}
    ids = [catalog.id_column for catalog in model.catalogs]
    return [*ids, *(name for name in model.schema.features if name not in [*ids, *of_item])]


def summarize_catalog(
    model: Model, table: Table, k: int = DEFAULT_K, most: int = MOST_REQUESTS
) -> dict[str, Any]:
    """Mean recall@k and NDCG@k, beside those of ranking by popularity in the training log."""
    requests = Requests(model, table, k, most)
    beside = {"popularity": requests.measure_popularity(), "users": requests.counts | {"k": k}}
    return {"rows": table.n_rows, **requests.measure(model.weights), **beside}


class Requests:
    """The requests in some rows, and the items that each went on to have.

    A request is a user in one context. It is ranked as ``rank`` would, without the user's items
    in training, so rows that repeat those are counted and left out. Of many requests, a random
    ``most`` are measured.
    """

    def __init__(self, model: Model, table: Table, k: int, most: int) -> None:
        users, items, seen = model.users, model.items, model.seen
        if users is None or items is None or seen is None:
            raise InputError("this model does not know what its users have had; train it again")
        self._model, self._items, self._k = model, items, k
        _, _, *described = request_columns(model)
        asker = [users.id_column, *(name for name in described if name not in users.table)]
        require([*asker, items.id_column], table.columns)
        ids = table[users.id_column]
        user_rows, item_rows = users.rows_of(ids), items.rows_of(table[items.id_column])
        had, pairs = _packed(*seen.pairs()), _packed(user_rows, item_rows)
        repeats = had.searchsorted(pairs, "right") > had.searchsorted(pairs)
        rows = np.flatnonzero((np.diff(ids.values.offsets)[ids.codes] > 0) & ~repeats)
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
        self._user_rows = user_rows[asking]
        offsets = np.pad(seen.offsets, (0, users.table.n_rows + 1 - len(seen.offsets)), "edge")
        self._had = Rows(offsets, seen.items, None).take(self._user_rows)
        self.counts = {
            "measured": len(asking),
            "requests": len(firsts),
            "repeats": int(repeats.sum()),
        }

    def measure(self, weights: Weights) -> dict[str, float | None]:
        """Recall and NDCG, for the model with these weights."""
        encoding = self._model.encoding
        assert isinstance(encoding, TableEncoding)
        sides = Sides.of(encoding, self._items.with_ids.columns.keys())
        if sides.mixed.numbers or weights.kind == "ffm":
            return self._measure(self._one_by_one(weights))
        return self._measure(self._by_product(weights, sides))

    def measure_popularity(self) -> dict[str, float | None]:
        counts = self._items.log_counts[: self._items.listed].astype(np.float32)
        return self._measure(lambda block: np.tile(counts, (len(block), 1)))

    def _by_product(self, weights: Weights, sides: Sides) -> BlockScores:
        """A request's own constant moves all its items alike, so it is left out."""
        split = Split(weights, sides.request.numbers, sides.item.numbers)
        left = split.left(sides.request.transform(self._table)).vectors
        right = split.right(sides.item.stored_rows(self._items, np.arange(self._items.listed)))
        requests = np.column_stack([left, np.ones(len(left), np.float32)])
        items = np.column_stack([right.vectors, right.constants.astype(np.float32)])
        return lambda block: requests[block] @ items.T

    def _one_by_one(self, weights: Weights) -> BlockScores:
        model = replace(self._model, weights=weights)
        scorer, everything = Scorer(model, self._items), candidates_of(None, model, self._items, {})

        def scores(number: int) -> Doubles:
            request = {name: column.cell(number) for name, column in self._table.columns.items()}
            return scorer.scores(request, self._user_rows[number], everything)

        return lambda block: np.array([scores(number) for number in block], np.float32)

    def _measure(self, scores: BlockScores) -> dict[str, float | None]:
        count, n_items = len(self._chosen), self._items.listed
        if not count:
            return {"recall": None, "ndcg": None}
        best = np.full((count, min(self._k, n_items)), ABSENT, np.int32)
        size = min(_REQUESTS_PER_BLOCK, 1 + _SCORES_PER_BLOCK // max(n_items, 1))
        with track("Ranking the catalogue", count) as advance, threadpool_limits(1, "blas"):
            for start, stop in spans(count, size):
                block = np.arange(start, stop)
                pick_best(scores(block), self._had.take(block), best[start:stop])
                advance(len(block))
        places = self._wanted.find(_packed(self._chosen[:, None], best).ravel())
        hits, wanted = places.reshape(best.shape) != ABSENT, self._n_wanted
        ndcg = hits @ (1 / np.log2(np.arange(best.shape[1]) + 2)) / discount_sum(wanted, self._k)
        return {"recall": float(np.mean(hits.sum(axis=1) / wanted)), "ndcg": float(ndcg.mean())}


def _numbered(table: Table, names: list[str], rows: Positions) -> tuple[Codes, Positions]:
    """A number for each of these rows, shared if the columns agree; and where each first stands."""
    numbers = np.zeros(len(rows), np.int32)
    for name in names:
        codes, _ = KeyIndex().add(value_keys(table[name].take(rows)))
        numbers, firsts = KeyIndex().add(_packed(numbers, codes))
    return numbers, firsts


def _packed(high: NDArray[Any], low: NDArray[Any]) -> Positions:
    return np.asarray(high.astype(np.int64) << 32 | low)
