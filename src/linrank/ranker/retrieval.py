"""Measuring a model of positives only: how high the catalogue's ranking puts the logged items."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from linrank.errors import InputError
from linrank.kernels.keys import ABSENT
from linrank.kernels.rows import Codes, Positions
from linrank.metrics.per_user import DEFAULT_K, discount_sum
from linrank.model.columns import Table
from linrank.model.model import Model, require
from linrank.model.vocabulary import KeyIndex, Text
from linrank.progress import track
from linrank.ranker.ranking import Ranks
from linrank.tables.constancy import value_keys

MOST_REQUESTS = 20_000
_FEWEST_REQUESTS = 1000
_MOST_SCORES = 2_000_000_000


def request_columns(model: Model) -> list[str]:
    """The ids, the context and the user's columns. Items take theirs from the catalogue."""
    of_item = model.items.table.columns if model.items else {}
    ids = [catalog.id_column for catalog in model.catalogs]
    return [*ids, *(name for name in model.schema.features if name not in [*ids, *of_item])]


def summarize_catalog(
    model: Model, table: Table, k: int = DEFAULT_K, most: int = MOST_REQUESTS
) -> dict[str, Any]:
    """Mean recall@k and NDCG@k, beside those of ranking by popularity in the training log.

    A request is a user in one context. It is ranked as ``rank`` would, without the user's items
    in training, so rows that repeat those are counted and left out. Of many requests, a random
    ``most`` are measured.
    """
    users, items, seen = model.users, model.items, model.seen
    if users is None or items is None or seen is None:
        raise InputError("this model does not know what its users have had; train it again")
    _, _, *described = request_columns(model)
    asker = [users.id_column, *(name for name in described if name not in users.table)]
    require([*asker, items.id_column], table.columns)
    ids, given = table[users.id_column], table.select(described).columns
    user_rows, item_rows = users.rows_of(ids), items.rows_of(table[items.id_column])
    had_users, had_items = seen.pairs()
    had = _packed(had_users, had_items)  # In rising order.
    pairs = _packed(user_rows, item_rows)
    repeats = had.searchsorted(pairs, "right") > had.searchsorted(pairs)
    rows = np.flatnonzero((np.diff(ids.values.offsets)[ids.codes] > 0) & ~repeats)
    requests, firsts = _numbered(table, asker, rows)
    _, distinct = _numbered(table, [*asker, items.id_column], rows)

    most = min(most, max(_FEWEST_REQUESTS, _MOST_SCORES // max(items.listed, 1)))
    chosen = np.random.default_rng(0).permutation(len(firsts))[:most]
    depth = min(k, items.listed)
    ours, popularity = np.full((2, len(chosen), depth), ABSENT, np.int32)
    popular = np.argsort(-items.log_counts[: items.listed], kind="stable")
    ranks = Ranks(model)
    with track("Ranking the catalogue", len(chosen)) as advance:
        for place, row in enumerate(rows[firsts[chosen]]):
            context = {name: column.cell(row) for name, column in given.items()}
            ranking = ranks.rank(ids.cell(row), None, context, k, exclude_seen=True)
            own = seen.items_of(user_rows[row])
            leaders = popular[: depth + len(own)]
            fresh = leaders[own.searchsorted(leaders) == own.searchsorted(leaders, "right")][:depth]
            ranked = Text.of([each.item for each in ranking])
            ours[place, : len(ranking)] = items.ids.index.find(ranked.keys())
            popularity[place, : len(fresh)] = fresh
            advance(1)

    wanted = KeyIndex(_packed(requests, item_rows[rows]))
    n_wanted = np.bincount(requests[distinct])[chosen]

    def measure(top: Codes) -> dict[str, float | None]:
        if not len(top):
            return {"recall": None, "ndcg": None}
        hits = wanted.find(_packed(chosen[:, None], top).ravel()).reshape(top.shape) != ABSENT
        ndcg = hits @ (1 / np.log2(np.arange(depth) + 2)) / discount_sum(n_wanted, k)
        return {"recall": float(np.mean(hits.sum(axis=1) / n_wanted)), "ndcg": float(ndcg.mean())}

    counts = {"measured": len(chosen), "requests": len(firsts), "repeats": int(repeats.sum())}
    beside = {"popularity": measure(popularity), "users": counts | {"k": k}}
    return {"rows": table.n_rows, **measure(ours), **beside}


def _numbered(table: Table, names: list[str], rows: Positions) -> tuple[Codes, Positions]:
    """A number for each of these rows, shared if the columns agree; and where each first stands."""
    numbers = np.zeros(len(rows), np.int32)
    for name in names:
        codes, _ = KeyIndex().add(value_keys(table[name].take(rows)))
        numbers, firsts = KeyIndex().add(_packed(numbers, codes))
    return numbers, firsts


def _packed(high: NDArray[Any], low: NDArray[Any]) -> Positions:
    return np.asarray(high.astype(np.int64) << 32 | low)
