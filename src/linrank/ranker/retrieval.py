"""Measuring a model of positives only: how high the catalogue's ranking puts the logged items."""

from typing import Any

import numpy as np

from linrank.errors import InputError
from linrank.kernels.rows import Positions, offsets_of
from linrank.metrics.per_user import DEFAULT_K, discount_sum
from linrank.model.columns import Table
from linrank.model.model import Model, require
from linrank.model.vocabulary import KeyIndex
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
    context = [name for name in described if name not in users.table]
    require([users.id_column, items.id_column, *context], table.columns)
    ids, wanted_ids = table[users.id_column], table[items.id_column]
    user_rows, item_rows = users.rows_of(ids), items.rows_of(wanted_ids)
    had_users, had_items = seen.pairs()
    had = had_users.astype(np.int64) << 32 | had_items  # In rising order.
    pairs = user_rows << 32 | item_rows
    repeats = had.searchsorted(pairs, "right") > had.searchsorted(pairs)
    named = np.diff(ids.values.offsets)[ids.codes] > 0
    requests = _grouped(table, [users.id_column, *context], np.flatnonzero(named & ~repeats))

    most = min(most, max(_FEWEST_REQUESTS, _MOST_SCORES // max(items.listed, 1)))
    chosen = np.random.default_rng(0).permutation(len(requests))[:most]
    popular = np.argsort(-items.log_counts[: items.listed], kind="stable")
    given = table.select(described)
    ranks, results = Ranks(model), np.zeros((len(chosen), 2, 2))
    with track("Ranking the catalogue", len(chosen)) as advance:
        for result, rows in zip(results, map(requests.__getitem__, chosen), strict=True):
            first, wanted = rows[0], {wanted_ids.cell(row) for row in rows}
            columns = {name: column.cell(first) for name, column in given.columns.items()}
            ranking = ranks.rank(ids.cell(first), None, columns, k, exclude_seen=True)
            own = seen.items_of(user_rows[first])
            fresh = np.setdiff1d(popular[: k + len(own)], own, assume_unique=True)[:k]
            result[0] = _recall_and_ndcg([each.item for each in ranking], wanted, k)
            result[1] = _recall_and_ndcg([items.ids[row] for row in fresh], wanted, k)
            advance(1)
    means = results.mean(axis=0).tolist() if len(results) else [[None, None]] * 2
    ours, popularity = (dict(zip(("recall", "ndcg"), each, strict=True)) for each in means)
    counts = {"measured": len(chosen), "requests": len(requests), "repeats": int(repeats.sum())}
    return {"rows": table.n_rows, **ours, "popularity": popularity, "users": counts | {"k": k}}


def _grouped(table: Table, names: list[str], rows: Positions) -> list[Positions]:
    """These rows, in groups that agree in the named columns."""
    groups = np.zeros(len(rows), np.int64)
    for name in names:
        codes, _ = KeyIndex().add(value_keys(table[name].take(rows)))
        groups = KeyIndex().add(groups << 32 | codes)[0].astype(np.int64)
    ends = offsets_of(np.bincount(groups))[1:]
    return np.split(rows[np.argsort(groups, kind="stable")], ends)[:-1]


def _recall_and_ndcg(top: list[str], wanted: set[str], k: int) -> tuple[float, float]:
    places = np.flatnonzero([item in wanted for item in top])
    ideal = discount_sum(np.array(len(wanted)), k)
    return len(places) / len(wanted), float((1 / np.log2(places + 2)).sum() / ideal)
