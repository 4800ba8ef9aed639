"""A score split between two sides of a row, such as the user's fields and the item's.

    z = bias + left.constant + right.constant + ⟨left.vector, right.vector⟩

A side's constant is its linear terms and the pairs within it. An FM's vector is Σ xᵢvᵢ; an
FFM's holds that sum for each pair of a left field and a right field.
"""

import math
from collections.abc import Sequence
from functools import cached_property
from typing import NamedTuple

import numpy as np

from linrank.kernels.ffm import packed_places
from linrank.kernels.quads import QUAD
from linrank.kernels.ranking import WORD_BITS, add_dots, add_gains, field_gains, mark_features
from linrank.kernels.rows import Doubles, Floats, Positions, Rows, concatenate_rows
from linrank.kernels.scoring import add_vectors
from linrank.kernels.simd import LANES, aligned_zeros
from linrank.model.weights import Weights
from linrank.threads import spans

_SCRATCH_FLOATS = 1 << 22


class Side(NamedTuple):
    constants: Doubles  # [row]
    vectors: Floats  # [row, width]


class Prepared(NamedTuple):
    """Right sides, kept to meet many left ones.

    An FFM's vectors would take kilobytes each, so it keeps ``rows`` and reads its own factors.
    """

    constants: Doubles
    vectors: Floats
    rows: Rows | None = None

    @classmethod
    def concatenate(cls, parts: Sequence["Prepared"]) -> "Prepared":
        constants = np.concatenate([part.constants for part in parts])
        vectors = aligned_zeros((len(constants), parts[0].vectors.shape[1]))
        np.concatenate([part.vectors for part in parts], out=vectors)
        rows = [part.rows for part in parts if part.rows is not None]
        return cls(constants, vectors, concatenate_rows(rows) if rows else None)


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

    def prepare(self, rows: Rows) -> Prepared:
        """Rows that hold only right fields, made ready for ``scores``."""
        if self._weights.kind != "ffm":
            return Prepared(*self.right(rows))
        return Prepared(self._constants(rows), np.empty((rows.n_rows, 0), np.float32), rows)

    def scores(self, left: Side, right: Prepared, chosen: Positions) -> Doubles:
        """The scores z of one left side with each of the chosen right ones."""
        scores = right.constants.take(chosen)
        scores += self._weights.bias[0] + left.constants[0]
        if not self.width:
            return scores
        if right.rows is None:
            add_dots(right.vectors, chosen, left.vectors[0], scores)
        else:
            self._add_field_dots(right.rows, chosen, left.vectors[0], scores)
        return scores

    def _add_field_dots(self, rows: Rows, chosen: Positions, left: Floats, out: Doubles) -> None:
        """Candidates share most of their features, so each distinct one meets ``left`` once."""
        factors = self._weights.factors
        assert factors is not None
        lines, spots = self._query_layout
        query = np.zeros(lines.size * LANES, np.float32)
        query[spots] = left
        marks = np.zeros(len(self._places) // WORD_BITS + 1, np.uint64)
        before = np.empty(len(marks), np.int32)
        count = mark_features(rows, chosen, marks, before)
        features, gains = np.empty(count, np.int32), np.empty(count, np.float32)
        field_gains(marks, factors, self._places, lines, query, features, gains)
        add_gains(rows, chosen, marks, before, gains, out)

    @cached_property
    def _query_layout(self) -> tuple[Positions, Positions]:
        """The ``lines`` of ``field_gains``, and the spot in its query for each left number."""
        factors = self._weights.factors
        assert factors is not None
        planes, within = self._packed(self._right, self._left)
        starts = planes * factors[0].size + within // LANES * LANES
        # Only these lines of a right feature hold numbers for left fields. All have as many.
        lines = np.array([np.unique(each) for each in starts])
        numbers = np.array(
            [own.searchsorted(each) for own, each in zip(lines, starts, strict=True)]
        )
        numbers += np.arange(len(lines))[:, None, None] * lines.shape[1]
        return lines, (numbers * LANES + within % LANES).swapaxes(0, 1).ravel()

    def _constants(self, rows: Rows) -> Doubles:
        return np.asarray(self._weights.scores(rows, n_jobs=1)[:, 0] - self._weights.bias[0])

    def _side(self, rows: Rows, is_right: bool) -> Side:
        weights, factors = self._weights, self._weights.factors
        constants = self._constants(rows)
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
            rest = rows._replace(offsets=rows.offsets[start:])
            for plane, plane_sums in zip(factors, sums, strict=True):
                add_vectors(rest, plane, self._places, plane_sums)
            vectors[start:stop] = sums.swapaxes(0, 1).reshape(stop - start, -1)[:, picks.ravel()]
        return Side(constants, vectors)

    def _pick(self, own: list[int], other: list[int]) -> Positions:
        """As [own, other, rank]: where a number lies among sums indexed [plane, own, floats]."""
        assert self._weights.factors is not None
        width = self._weights.factors.shape[2]
        planes, within = self._packed(own, other)
        return np.asarray((planes * len(own) + np.arange(len(own))[:, None, None]) * width + within)

    def _packed(self, own: list[int], other: list[int]) -> tuple[Positions, Positions]:
        """As [own, other, rank]: each number's plane, and its place in a feature's run there."""
        weights = self._weights
        assert weights.factors is not None
        places = packed_places(weights.n_fields, weights.rank)[np.array(own) // QUAD][:, other]
        return np.divmod(places, weights.factors.shape[2])
