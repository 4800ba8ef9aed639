"""A score split between two sides of a row, such as the user's fields and the item's.

    z = bias + left.constant + right.constant + ⟨left.vector, right.vector⟩

A side's constant is its linear terms and the pairs within it. An FM's vector is Σ xᵢvᵢ; an
FFM's holds that sum for each pair of a left field and a right field.
"""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from linrank.kernels.ffm import packed_places
from linrank.kernels.quads import QUAD
from linrank.kernels.rows import Doubles, Floats, Positions, Rows
from linrank.kernels.scoring import add_vectors
from linrank.model.weights import Weights
from linrank.threads import spans

_SCRATCH_FLOATS = 1 << 22


class Side(NamedTuple):
    constants: Doubles  # [row]
    vectors: Floats  # [row, width]


class Split:
    """Splits the scores of a model with one output between two sets of its fields."""

    def __init__(self, weights: Weights, left: Sequence[int], right: Sequence[int]) -> None:
        self._weights, self._left, self._right = weights, list(left), list(right)
        self.width = weights.rank * (len(left) * len(right) if weights.kind == "ffm" else 1)
        self._places = np.zeros(weights.n_features if self.width else 0, np.int32)
        if weights.fields is not None and self.width:
            place_of_field = np.zeros(weights.n_fields, np.int32)
            for side in (self._left, self._right):
                place_of_field[side] = np.arange(len(side))
            self._places = place_of_field[weights.fields]
            self._picks = self._pick(self._left, self._right), self._pick(self._right, self._left)

    def left(self, rows: Rows) -> Side:
        """The side of rows that hold only left fields."""
        return self._side(rows, is_right=False)

    def right(self, rows: Rows) -> Side:
        """The side of rows that hold only right fields."""
        return self._side(rows, is_right=True)

    def _side(self, rows: Rows, is_right: bool) -> Side:
        weights, factors = self._weights, self._weights.factors
        constants = weights.scores(rows)[:, 0] - weights.bias[0]
        vectors = np.zeros((rows.n_rows, self.width), np.float32)
        if factors is None or not self.width:
            return Side(constants, vectors)
        if weights.kind == "fm":
            add_vectors(rows, factors.reshape(len(factors), -1), self._places, vectors[:, None])
            return Side(constants, vectors)
        shape = len(factors), len(self._right if is_right else self._left), factors.shape[2]
        picks = self._picks[1].swapaxes(0, 1) if is_right else self._picks[0]
        for start, stop in spans(rows.n_rows, 1 + _SCRATCH_FLOATS // math.prod(shape)):
            sums = np.zeros((shape[0], stop - start, *shape[1:]), np.float32)
            for plane, plane_sums in zip(factors, sums, strict=True):
                add_vectors(
                    rows._replace(offsets=rows.offsets[start:]), plane, self._places, plane_sums
                )
            vectors[start:stop] = sums.swapaxes(0, 1).reshape(stop - start, -1)[:, picks.ravel()]
        return Side(constants, vectors)

    def _pick(self, own: list[int], other: list[int]) -> Positions:
        """As [own, other, rank]: where a number lies among sums indexed [plane, own, floats]."""
        weights = self._weights
        assert weights.factors is not None
        width = weights.factors.shape[2]
        places = packed_places(weights.n_fields, weights.rank)[np.array(own) // QUAD][:, other]
        planes, within = np.divmod(places, width)
        return np.asarray((planes * len(own) + np.arange(len(own))[:, None, None]) * width + within)
