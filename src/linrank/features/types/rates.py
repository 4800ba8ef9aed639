"""Rates: how many rows had a pair of two other fields' values, and their mean label."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Self

import numpy as np

from linrank import defaults
from linrank.errors import ModelFileError
from linrank.features.columns import Statistics
from linrank.features.types.base import Field, Indices
from linrank.features.types.cross import pair_up
from linrank.features.types.knots import KnotField
from linrank.features.vocabulary import KeyIndex
from linrank.kernels.rows import Doubles, Positions
from linrank.storage import is_array, stored

NUMBERS = "rows", "mean label"


@stored("rate field", version=2)
@dataclass(frozen=True, eq=False)
class RateField(Field):
    """Its features are those of ``knots``, as a history's are. A pair that no row had has none."""

    knots: KnotField
    prior: float  # The mean label.
    keys: Positions  # left << 32 | right
    sums: Doubles  # [key, 2]: of 1 and of the label, over the pair's rows
    parents: Sequence[int] = ()  # Two fields that give each row one index.

    origin, pairs_parents, skips_new_pairs = ("rate", "helps held-out rows"), True, True

    def is_sound(self) -> bool:
        return (
            len(self.parents) == len(self.knots.names) == 2
            and is_array(self.keys, np.int64, None)
            and is_array(self.sums, np.float64, len(self.keys), 2)
        )

    @property
    def name(self) -> str:
        return self.knots.column

    @property
    def size(self) -> int:
        return self.knots.size

    def encode(self, *parents: Indices) -> Indices:
        keys, lists = pair_up(*parents)
        if lists is not None:
            raise ModelFileError(f"{self.name} is of a column of lists; train the model again")
        return self.knots.encode(statistics(self.sums_of(keys), self.prior))

    def describe(self, index: int) -> str:
        return self.knots.describe(index)

    def sums_of(self, keys: Positions) -> Doubles:
        index, sums = self._lookup
        return sums.take(index.find(keys), 0)

    def added(self, keys: Positions, amounts: Doubles, most: int) -> Self:
        """With these rows too. Past ``most`` pairs, the rarest go."""
        index, amounts = KeyIndex(), np.concatenate([self.sums, amounts])
        codes, _ = index.add(np.concatenate([self.keys, keys]))
        sums: Any = np.column_stack([np.bincount(codes, each) for each in amounts.T])
        kept = np.argsort(-sums[:, 0], kind="stable")[:most] if len(sums) > most else slice(None)
        return replace(self, keys=index.keys[kept], sums=sums[kept])

    def renumbered(self, moved: Callable[[Positions], Positions]) -> Self:
        keys = moved(self.keys)
        return replace(self, keys=keys[keys >= 0], sums=self.sums[keys >= 0])

    @cached_property
    def _lookup(self) -> tuple[KeyIndex, Any]:
        """An absent key's code is −1, which finds the zeros at the end."""
        return KeyIndex(self.keys), np.vstack([self.sums, np.zeros(2)])


def statistics(sums: Doubles, prior: float) -> Statistics:
    """``NUMBERS``, or NaN where there were no rows."""
    rows, labels = sums.T
    means = (labels + defaults.RATE_PRIOR_ROWS * prior) / (rows + defaults.RATE_PRIOR_ROWS)
    return Statistics(np.column_stack([np.where(rows > 0, rows, np.nan), means]).astype(np.float32))
