"""The simplest rules that a model must beat: a constant, and each item's recent mean label."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Self

import numpy as np

from linrank import defaults
from linrank.features.vocabulary import KeyIndex
from linrank.kernels.rows import Doubles, Positions
from linrank.storage import is_array, stored


@stored("popularity")
@dataclass(frozen=True, eq=False)
class Popularity:
    """Rows' weights halve with each ``half_life`` before ``until``; ``totals`` do not decay."""

    totals: Doubles  # The rows' weight, and then their weighted labels for each output.
    keys: Positions
    sums: Doubles  # [item, 2]: weights, and weighted labels
    until: float = 0.0
    half_life: float = 1.0
    latest: float = 0.0  # The last row's time, of those within a half-life of ``until``.

    @classmethod
    def merged(cls, parts: Sequence[Self]) -> Self:
        until = max(part.until for part in parts)
        sums = np.concatenate([p.sums * 0.5 ** ((until - p.until) / p.half_life) for p in parts])
        keys = np.concatenate([part.keys for part in parts])
        codes, firsts = KeyIndex().add(keys)
        sums = np.column_stack([np.bincount(codes, each, len(firsts)) for each in sums.T])
        kept = np.argsort(-sums[:, 0], kind="stable")[: defaults.MOST_POPULAR]
        totals = np.sum([part.totals for part in parts], axis=0)
        sums = sums[kept].astype(np.float64)
        ends: Any = {"until": until, "latest": max(part.latest for part in parts)}
        return replace(parts[0], totals=totals, keys=keys[firsts[kept]], sums=sums, **ends)

    def is_sound(self) -> bool:
        return (
            is_array(self.totals, np.float64, None)
            and len(self.totals) > 1
            and is_array(self.keys, np.int64, None)
            and is_array(self.sums, np.float64, len(self.keys), 2)
        )

    @property
    def constant(self) -> Doubles:
        """The mean label or, for several classes, the share of each."""
        return np.asarray(self.totals[1:] / self.totals[0])

    def means(self, keys: Positions) -> Doubles:
        return np.asarray(self._means[self._index.find(keys)])

    @cached_property
    def _means(self) -> Doubles:
        """The last is for any other item."""
        rows, labels = np.vstack([self.sums, [0, 0]]).T
        prior = self.constant[0]
        # Rare clicks need more rows to say as much.
        smoothing = defaults.PRIOR_ROWS * (max(1, 0.1 / prior) if 0 < prior < 1 else 1)
        return np.asarray((labels + smoothing * prior) / (rows + smoothing))

    @cached_property
    def _index(self) -> KeyIndex:
        return KeyIndex(self.keys)
