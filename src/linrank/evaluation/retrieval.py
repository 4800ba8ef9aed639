"""Measuring a model of positives only: how high the catalogue's ranking puts the logged items."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray
from threadpoolctl import threadpool_limits

from linrank.config import Config
from linrank.errors import InputError, check_range
from linrank.evaluation.pointwise import RowSample, check_negative_rate
from linrank.features.columns import Table, require
from linrank.features.encoding import FieldGroups, TableEncoding
from linrank.features.target import LabelledRows
from linrank.features.vocabulary import KeyIndex
from linrank.inference.candidates import candidates_of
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


def request_columns(model: Model) -> list[str]:
    """The ids, the context and the user's columns. Items take theirs from the catalogue."""
    of_item = model.items.table.columns if model.items else {}
    ids = [catalog.id_column for catalog in model.catalogs]
    return [*ids, *(name for name in model.schema.features if name not in [*ids, *of_item])]


class Requests:
    """The requests in some rows, and the items that each went on to have.

    A request is a user in one context. It is ranked as ``rank`` would, without the user's items
    in training, so rows that repeat those are counted and left out. Of many requests, a random
    ``most`` are measured. The columns ``also`` tell requests apart, though the model ignores them.
    """

    def __init__(
        self, model: Model, table: Table, k: int, most: int, also: Sequence[str] = ()
    ) -> None:
        users, items, seen = model.users, model.items, model.seen
        if users is None or items is None or seen is None:
            raise InputError("this model does not know what its users have had; train it again")
        self._model, self._items, self._k = model, items, k
        _, _, *described = request_columns(model)
        asker = [users.id_column, *(name for name in described if name not in users.table), *also]
        require([*asker, items.id_column], table.columns)
        ids = table[users.id_column]
        user_rows, item_rows = users.rows_of(ids), items.rows_of(table[items.id_column])
        had, pairs = _packed(*seen.pairs()), _packed(user_rows, item_rows)
        repeats = had.searchsorted(pairs, "right") > had.searchsorted(pairs)
        rows = np.flatnonzero(ids.values.filled[ids.codes] & ~repeats)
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
        # The columns of a request, the rows that count, and a row of each measured request.
        self.columns, self.rows, self.measured = asker, rows, asking
        self.counts = {
            "measured": len(asking),
            "requests": len(firsts),
            "repeats": int(repeats.sum()),
        }

    def measure(self, weights: Weights) -> dict[str, float | None]:
        return _means(self.by_request(weights))

    def by_request(self, weights: Weights) -> dict[str, Doubles]:
        """Each measured request's recall and NDCG, for the model with these weights."""
        encoding = self._model.encoding
        assert isinstance(encoding, TableEncoding)
        groups = FieldGroups.of(encoding, self._items.with_ids.columns.keys())
        if groups.mixed.numbers or weights.family.is_field_aware:
            return self._measure(self._one_by_one(weights))
        return self._measure(self._by_product(weights, groups))

    def measure_popularity(self) -> dict[str, float | None]:
        counts = self._items.log_counts[: self._items.listed].astype(np.float32)
        return _means(self._measure(lambda block: np.tile(counts, (len(block), 1))))

    def _by_product(self, weights: Weights, groups: FieldGroups) -> BlockScores:
        """A request's own constant moves all its items alike, so it is left out."""
        split = weights.family.split(weights, groups.request.numbers, groups.item.numbers)
        left = split.left(groups.request.transform(self._table)).vectors
        right = split.right(groups.item.stored_rows(self._items, np.arange(self._items.listed)))
        requests = np.column_stack([left, np.ones(len(left), np.float32)])
        items = np.column_stack([right.vectors, right.constants.astype(np.float32)])
        return lambda block: requests[block] @ items.T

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

    def _measure(self, scores: BlockScores) -> dict[str, Doubles]:
        count, n_items = len(self._chosen), self._items.listed
        if not count:
            return dict.fromkeys(["recall", "ndcg"], np.zeros(0))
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
        return {"recall": hits.sum(axis=1) / wanted, "ndcg": ndcg}


def _means(found: dict[str, Doubles]) -> dict[str, float | None]:
    return {name: float(each.mean()) if len(each) else None for name, each in found.items()}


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
            tables.append(rows.table.select(request_columns(model)))
        return cls(model, Table.concatenate(tables), sample.table, predictor.unseen_shares())

    def summary(self, k: int = DEFAULT_K, most: int = MOST_REQUESTS) -> dict[str, Any]:
        """Mean recall@k and NDCG@k, beside those of ranking by popularity in the training log."""
        check_range("k", k, 1, _DEEPEST, whole=True)
        requests = Requests(self.model, self.table, k, most)
        beside = {"popularity": requests.measure_popularity(), "users": requests.counts | {"k": k}}
        return {
            "rows": self.table.n_rows,
            **requests.measure(self.model.weights),
            **beside,
            "unseen": self.unseen,
        }
