"""A user's latest items, which a history gives, as features that fade with their place."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cache
from typing import Any, cast

import numpy as np

from linrank.features.columns import Statistics, without_repeats
from linrank.features.tallies import Tally
from linrank.features.types.category import CategoryField
from linrank.kernels.rows import Floats, Rows, offsets_of
from linrank.storage import stored


@cache
def place_values(length: int) -> Floats:
    """As [a list's length, place]: 1/√place, scaled so that every list is as long a vector."""
    squares = np.tril(np.tile(1 / np.arange(1, length + 1), (length + 1, 1)), -1)
    return np.sqrt(squares / squares.sum(axis=1, keepdims=True).clip(1)).astype(np.float32)


@stored("latest field", version=2)
@dataclass(frozen=True, eq=False)
class LatestField(CategoryField):
    """Its column has the keys of ids from the column ``item``, newest first, and then zeros."""

    item: str = ""
    value: float = 1.0  # The length of a list, as a vector.

    def tally(self, tallies: Mapping[str, Any]) -> Tally:
        return cast(Tally, tallies[self.item])

    def encode(self, column: Statistics) -> Rows:
        is_filled = column.values != 0
        lengths = np.count_nonzero(is_filled, axis=1)
        values = place_values(is_filled.shape[1]).take(lengths, 0)[is_filled] * np.float32(
            self.value
        )
        indices = self.values.index.find(column.values[is_filled]) + np.int32(1)
        return without_repeats(Rows(offsets_of(lengths), indices, values), self.size)
