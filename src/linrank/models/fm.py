"""The factorization machine: each feature has one latent vector, for each output."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from linrank import defaults
from linrank.kernels.fm import Fm
from linrank.kernels.jit import none_if_one
from linrank.kernels.linear import add_vectors
from linrank.kernels.ranking import add_fm_extras, fm_left
from linrank.kernels.rows import Doubles, Floats, Positions, Rows
from linrank.kernels.simd import LANES
from linrank.models.family import Embeddings, Extras, Family, Left, Split, Weights


class FmFamily(Family):
    name, solvers, online = "fm", ("sgd", "als", "mcmc"), defaults.FM
    shares_negatives = True

    def kernel_model(self, slots: Any, outputs: int, blocks: Any, rank: int, fields: Any) -> Fm:
        stride, vectors = blocks.size // max(len(slots), 1), none_if_one(-(-rank // LANES))
        return Fm(slots, none_if_one(outputs), blocks, rank, stride, vectors)

    def split(self, weights: Weights, left: Sequence[int], right: Sequence[int]) -> Split:
        return _FmSplit(weights, left, right)


class _FmSplit(Split):
    """A row's vector is Σ xᵢvᵢ."""

    def __init__(self, weights: Weights, left: Sequence[int], right: Sequence[int]) -> None:
        super().__init__(weights, left, right)
        self._places, self._factors = np.zeros(weights.n_features, np.int32), weights.blocks[0]
        self._linear = np.ascontiguousarray(weights.linear[:, 0], np.float32)
        self._bias = float(weights.bias[0])

    def request(self, row: Rows) -> Left:
        vector = np.empty(self.width + -self.width % LANES, np.float32)
        return Left(self._bias + fm_left(row, self._linear, self._factors, vector), vector)

    def _add_extras(
        self, left: Left, right: Embeddings, chosen: Positions, extras: Extras, out: Doubles
    ) -> None:
        places, rows = extras
        rows = Rows(rows.offsets, rows.features, rows.dense_values())
        weights = self._linear, self._factors
        add_fm_extras(places, rows, *weights, right.vectors, chosen, left.vector, out)

    def _vectors(self, rows: Rows, is_right: bool) -> Floats:
        vectors = np.zeros((rows.n_rows, self.width), np.float32)
        add_vectors(rows, self._factors, self._places, vectors[:, None])
        return vectors
