"""X as a dense array."""

from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

from linrank.kernels.dense import add_gradient, add_moments
from linrank.kernels.rows import Doubles, Rows, offsets_of
from linrank.solvers.convex.designs import Design
from linrank.threads import parallel_map, spans

_BLOCK_ROWS = 1024  # Few enough to stay in the cache.
_LEAST_PIECE_SIZE, _MOST_HALVINGS = 1 << 19, 4
_SAMPLE_ROWS = 64


class DenseDesign(Design):
    """Multiplied by BLAS or, if it is stored by rows, by kernels that read it half as often.

    Columns far from zero, such as timestamps, would lose their digits in XᵀX. If there are any,
    and an intercept to make up for it, X is centred. ``means`` and ``variances`` are a sample's.
    """

    def __init__(
        self, matrix: NDArray[Any], intercept: bool, may_centre: bool, n_jobs: int | None
    ) -> None:
        super().__init__(len(matrix), matrix.shape[1], intercept)
        sample = _sample_of(matrix)
        self.means = sample.mean(axis=0, dtype=np.float64)
        deviations = sample - self.means
        self.variances = np.einsum("rc,rc->c", deviations, deviations) / len(sample)
        if may_centre and intercept and (np.square(self.means) > 100 * self.variances).any():
            self.centre, self.means = self.means, np.zeros(self.n_features)
            matrix = matrix - self.centre
        self._matrix = matrix if matrix.flags.f_contiguous else np.ascontiguousarray(matrix)
        self.reads_once, self._n_jobs = self._matrix.flags.c_contiguous, n_jobs
        self._pieces = _pieces_of(matrix)

    @property
    def sample(self) -> NDArray[Any]:
        """A few evenly spaced rows."""
        return _sample_of(self._matrix)

    @cached_property
    def is_full(self) -> bool:
        """Whether X has too few zeros to repay listing the other values."""
        return bool(np.count_nonzero(self.sample) > self.sample.size / 3)

    @cached_property
    def transposed(self) -> NDArray[Any]:
        """Xᵀ by rows, without the intercept."""
        return np.ascontiguousarray(self._matrix.T)

    @cached_property
    def columns(self) -> Rows:
        present = self._matrix.T != 0
        places = (np.flatnonzero(present) % self.n_rows).astype(np.int32)
        return Rows(offsets_of(present.sum(axis=1)), places, self._matrix.T[present])

    def product_cost(self, outputs: int) -> float:
        return self._matrix.size * (0.3 if outputs == 1 else 1 + 0.08 * outputs)

    @property
    def gram_cost(self) -> float:
        return self._matrix.size * (1.2 + 0.025 * self.n_features)

    def scores_and_gradient(
        self, theta: Doubles, labels: Doubles, row_weights: Doubles, logistic: bool
    ) -> tuple[Doubles, Doubles]:
        """Xθ and the gradient of one output's loss, logistic or squared. Needs ``reads_once``."""
        weights, scores = np.zeros(self.n_features + 1), np.empty(self.n_rows)
        weights[: self.width] = theta[0]
        sums = np.zeros((len(self._pieces), len(weights)))

        def read(number: int) -> None:
            rows = self._pieces[number]
            loss = labels[rows], row_weights[rows], logistic
            add_gradient(self._matrix[rows], weights, *loss, scores[rows], sums[number])

        parallel_map(read, range(len(sums)), self._n_jobs)
        return scores[None], sums.sum(axis=0)[None, : self.width]

    @cached_property
    def _doubles(self) -> Doubles:
        return np.asarray(self._matrix, np.float64)

    def _multiply(self, theta: Doubles, scores: Doubles) -> None:
        scores += theta[:, : self.n_features] @ self._doubles.T

    def _multiply_transposed(self, amounts: Doubles, sums: Doubles) -> None:
        sums[:, : self.n_features] = amounts @ self._doubles

    def _add_moments(self, amounts: Doubles, sums: Doubles, squares: Doubles) -> None:
        def moments_of(piece: slice) -> Doubles:
            found, matrix = np.zeros((2, *sums.shape)), np.ascontiguousarray(self._matrix[piece])
            for own, *results in zip(amounts[:, piece], *found, strict=True):
                add_moments(matrix, own, *results)
            return found

        found = np.sum(parallel_map(moments_of, self._pieces, self._n_jobs), axis=0)
        sums += found[0]
        squares += found[1]

    def _gram(self, amounts: Doubles) -> tuple[Doubles, Doubles]:
        gram, sums = np.zeros((self.n_features, self.n_features)), np.zeros(self.n_features)
        used = np.flatnonzero(amounts > 0)
        for first, stop in spans(len(used), _BLOCK_ROWS):
            rows = slice(first, stop) if len(used) == self.n_rows else used[first:stop]
            roots = np.sqrt(amounts[rows])
            scaled = self._matrix[rows] * roots[:, None]
            gram += scaled.T @ scaled
            sums += roots @ scaled
        return gram, sums


def _sample_of(matrix: NDArray[Any]) -> NDArray[Any]:
    return matrix[:: 1 + len(matrix) // _SAMPLE_ROWS]


def _pieces_of(matrix: NDArray[Any]) -> list[slice]:
    """Rows for threads to take. The cuts do not depend on the threads, so neither do the sums."""
    halvings = max(1, matrix.size // _LEAST_PIECE_SIZE).bit_length() - 1
    length = -(-len(matrix) // 2 ** min(halvings, _MOST_HALVINGS))
    return [slice(*span) for span in spans(len(matrix), length)]
