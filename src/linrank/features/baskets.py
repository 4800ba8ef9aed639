"""Which items are taken together: the baskets that hold each, and what else those hold."""

from typing import Self

import numpy as np

from linrank import defaults
from linrank.features.columns import without_repeats
from linrank.features.timeline import grouped
from linrank.features.visits import visit_starts
from linrank.features.vocabulary import KeyIndex
from linrank.kernels.history import count_companions
from linrank.kernels.rows import Codes, Doubles, Floats, Positions, Rows, offsets_of


class Baskets:
    """Basket b holds the items with the keys ``items[offsets[b]:offsets[b + 1]]``.

    A long one says less about any two of its items, and is cut up, to bound a request's work.
    """

    def __init__(self, offsets: Positions, items: Positions) -> None:
        self.items, sizes = KeyIndex(), np.diff(offsets)
        codes, firsts = self.items.add(items)
        pieces = -(-sizes // defaults.LONGEST_BASKET)
        owners = np.repeat(np.arange(len(sizes)), sizes)
        dealt = offsets_of(pieces)[owners] + np.random.default_rng(0).integers(pieces[owners])
        order, offsets = grouped(dealt.astype(np.int32), int(pieces.sum()))
        rows = without_repeats(Rows(offsets, codes[order], None), len(firsts))
        owners = rows.row_numbers()
        weights = np.repeat(sizes.clip(1) ** -0.5, pieces)[owners]
        weights *= len(weights) / max(weights.sum(), 1)
        self._rows = rows._replace(values=weights.astype(np.float32))
        order, self._offsets = grouped(rows.features, len(firsts))
        self._holders = owners[order].astype(np.int32)
        beside = weights * (np.diff(rows.offsets) - 1)[owners]
        self._shares = np.bincount(rows.features, beside, len(firsts) + 1) / max(beside.sum(), 1)

    @classmethod
    def of_visits(
        cls, offsets: Positions, are_guests: np.ndarray, times: Doubles, items: Positions
    ) -> Self:
        """From each user's events in order. Guests' are a basket only if their times are equal.

        Where visits seldom have several items, a basket is all of a user's.
        """
        for longest in defaults.VISIT_GAP, np.finfo(float).max:
            is_start = visit_starts(times, offsets[:-1], are_guests, longest)
            bounds = np.append(np.flatnonzero(is_start), len(times))
            if np.count_nonzero(np.diff(bounds) == 1) <= defaults.MOST_LONE_ITEMS * len(times):
                break
        return cls(bounds, items)

    def beside(self, key: int, others: Codes) -> tuple[Floats, Doubles]:
        """How much items count in baskets with this one, and how much they would by chance.

        ``others`` are codes in ``items``; −1 is for an item that is in no basket.
        """
        counts, (code,) = np.zeros(len(self._shares), np.float32), self.items.find(np.array([key]))
        if code >= 0:
            holders = self._holders[self._offsets[code] : self._offsets[code + 1]]
            some = holders[:: 1 + len(holders) // defaults.MOST_BASKETS].copy()
            count_companions(self._rows, some, counts)
            counts[code] = 0
        return counts.take(others), counts.sum() * self._shares.take(others)
