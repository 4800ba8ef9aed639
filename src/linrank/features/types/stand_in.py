"""What an item's columns suggest of it, for an item whose id has no feature of its own."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from linrank.features.types.base import Field, Indices
from linrank.features.types.cross import as_rows
from linrank.kernels.linear import add_vectors
from linrank.kernels.rows import Floats, Rows, offsets_of
from linrank.storage import is_array, is_finite, stored


@stored("stand-in field", version=2)
@dataclass(frozen=True, eq=False)
class StandInField(Field):
    """Its first parent is the id. Where that is rare or new, a row has all its indices.

    Their values are ``intercept`` plus each other parent's entries times its ``coefficients``.
    """

    intercept: Floats
    coefficients: Sequence[Floats]  # [parent's index, own index]
    parents: Sequence[int]

    origin = "stand-in", "from its columns"

    @property
    def name(self) -> str:
        return "(new item)"

    @property
    def size(self) -> int:
        return len(self.intercept)

    def suits(self, parents: Sequence[Field]) -> bool:
        arrays = zip(self.coefficients, parents[1:], strict=False)
        return (
            len(parents) == 1 + len(self.coefficients)
            and is_array(self.intercept, np.float32, None)
            and all(is_array(each, np.float32, field.size, self.size) for each, field in arrays)
            and all(map(is_finite, [self.intercept, *self.coefficients]))
        )

    def encode(self, ids: Indices, *described: Indices) -> Rows:
        is_new = np.asarray(ids) == 0
        chosen = np.flatnonzero(is_new)
        values = np.tile(self.intercept, (len(chosen), 1))
        for indices, coefficients in zip(described, self.coefficients, strict=True):
            add_vectors(as_rows(indices).take(chosen), coefficients, self._places, values[:, None])
        features = np.tile(np.arange(self.size, dtype=np.int32), len(chosen))
        return Rows(offsets_of(self.size * is_new), features, values.ravel())

    def describe(self, index: int) -> str:
        return f"taste {index}" if index else "popularity"

    @cached_property
    def _places(self) -> np.ndarray:
        return np.zeros(max(map(len, self.coefficients)), np.int32)
