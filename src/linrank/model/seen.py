"""The items that each user has already had, so that a ranking can leave them out."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from linrank.kernels.rows import Codes, Positions, offsets_of
from linrank.model.storage import stored

RowPairs = tuple[NDArray[Any], NDArray[Any]]  # Rows of the users' catalogue, and of the items'.


@stored("seen")
@dataclass(frozen=True, eq=False)
class Seen:
    """User row u has had the item rows ``items[offsets[u]:offsets[u + 1]]``, in rising order.

    Users past the end of ``offsets`` have had none.
    """

    offsets: Positions
    items: Codes

    @classmethod
    def of(cls, chunks: Iterable[RowPairs]) -> Self:
        """The distinct pairs of these chunks. Memory follows their number, not the log's length.

        To add to an earlier one, pass its ``pairs()`` as a chunk.
        """
        parts = [np.empty(0, np.int64)]
        for users, items in chunks:
            parts.append(np.asarray(users, np.int64) << 32 | items)
            if sum(map(len, parts[1:])) > len(parts[0]):
                parts = [_distinct(parts)]
        keys = parts[0] if len(parts) == 1 else _distinct(parts)
        return cls(offsets_of(np.bincount(keys >> 32)), keys.astype(np.int32))

    def pairs(self) -> RowPairs:
        counts = np.diff(self.offsets)
        return np.repeat(np.arange(len(counts), dtype=np.int32), counts), self.items

    def items_of(self, user: int) -> Codes:
        if user + 1 >= len(self.offsets):
            return self.items[:0]
        return self.items[self.offsets[user] : self.offsets[user + 1]]


def _distinct(parts: list[Positions]) -> Positions:
    # Sorting in place takes less time and memory than the hash table of ``np.unique``.
    keys = np.concatenate(parts)
    keys.sort()
    first = np.ones(len(keys), bool)
    first[1:] = keys[1:] != keys[:-1]
    return keys[first]
