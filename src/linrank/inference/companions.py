"""What goes with the items that a visitor has just looked at, or put in the basket."""

from collections.abc import Callable
from typing import Any

import numpy as np

from linrank import defaults
from linrank.errors import InputError
from linrank.features.baskets import Baskets
from linrank.features.catalog import Catalog
from linrank.features.history import id_keys
from linrank.inference.candidates import Candidates, as_list
from linrank.inference.similarity import Similarity
from linrank.kernels.rows import Doubles, Positions
from linrank.models.model import Model

MOST_RECENT, _USED = 10_000, 32


def recent_rows(recent: Any, model: Model, items: Catalog) -> Positions:
    """The catalogue's rows of those of the ids that it has, oldest first."""
    if len(ids := as_list(recent)) > MOST_RECENT:
        raise InputError(f"recent has {len(ids):,} ids; give the last {MOST_RECENT:,} at most")
    try:
        rows = items.rows_of_values(ids, model.schema.columns[items.id_column])
    except InputError as error:
        raise InputError(f"recent: {error}") from None
    return rows[rows != items.unknown]


def baskets_of(model: Model, items: Catalog) -> list[Baskets]:
    if not model.positives_only or model.seen is None:
        return []
    if model.history is not None:
        return [run.baskets for run in model.history.runs]
    keys = id_keys(items.with_ids, items.id_column)
    return [Baskets(model.seen.offsets, keys[model.seen.items])]


class Companions:
    """Two things raise a candidate: sharing baskets with the recent items, and being like them.

    The first needs a log of positives. The second also serves items that nobody has had.
    """

    def __init__(self, model: Model, items: Catalog, similarity: Similarity | None) -> None:
        self._keys, self._similarity = id_keys(items.with_ids, items.id_column), similarity
        self._is_odds, baskets = model.target.task == "binary", baskets_of(model, items)
        self._baskets = [(each, each.items.find(self._keys)) for each in baskets]
        if not baskets and similarity is None:
            raise InputError("this model cannot tell what goes with recent items; use --model fm")

    def raised(
        self, score: Callable[[Candidates], Doubles], recent: Positions, chosen: Candidates
    ) -> Doubles:
        scores = score(chosen)
        rows = np.array([*dict.fromkeys(recent[::-1].tolist())][:_USED])
        weights = 0.5 ** (np.arange(len(rows)) / defaults.RECENT_HALF_LIFE)
        weights /= np.sqrt(np.sum(weights**2))
        gains = np.zeros(len(scores))
        if self._baskets:
            codes = [(each, own.take(chosen.rows)) for each, own in self._baskets]
            for key, weight in zip(self._keys[rows], weights, strict=True):
                counts = [each.beside(key, others) for each, others in codes]
                found, expected = np.sum(counts, axis=0) + defaults.LIFT_PRIOR
                gains += defaults.LIFT_WEIGHT * weight * np.log(found / expected)
        if self._similarity is not None:
            weight = defaults.LIKENESS_WEIGHTS[bool(self._baskets)]
            gains += weight * self._similarity.to_several(rows, weights, chosen)
        return scores + gains * (1 if self._is_odds or len(scores) < 2 else scores.std())
