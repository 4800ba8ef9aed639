"""The matrix X, sparse or dense, with a last column of ones if there is an intercept."""

from abc import ABC, abstractmethod
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

from linrank.errors import InputError
from linrank.kernels.rows import Doubles, Rows, offsets_of
from linrank.kernels.solvers.products import (
    add_gradient,
    add_moments,
    add_outer_products,
    multiply,
    multiply_four,
    multiply_four_transposed,
    multiply_transposed,
)
from linrank.kernels.solvers.sweeps import transpose
from linrank.runtime import parallel_map, spans

_COST_PER_CALL = 1 << 24
_TRANSPOSED = multiply_transposed, multiply_four_transposed
_BLOCK_ROWS = 1024  # Few enough to stay in the cache.
_LEAST_PIECE_SIZE, _MOST_HALVINGS = 1 << 19, 4
_SAMPLE_ROWS = 64


class Design(ABC):
    """Costs are in rough nanoseconds. They choose between methods, never a clock."""

    def __init__(self, n_rows: int, n_features: int, intercept: bool) -> None:
        self.n_rows, self.n_features, self.intercept = n_rows, n_features, intercept
        self.width = n_features + intercept
        self.centre: Doubles | None = None  # What was subtracted from each row.

    def times(self, theta: Doubles) -> Doubles:
        """Xθ."""
        scores = np.empty((len(theta), self.n_rows))
        scores[:] = theta[:, -1:] if self.intercept else 0
        self._multiply(theta, scores)
        return scores

    def transposed_times(self, amounts: Doubles) -> Doubles:
        """Xᵀu."""
        sums = self._blank_sums(amounts)
        self._multiply_transposed(amounts, sums)
        return sums

    def moments(self, amounts: Doubles) -> tuple[Doubles, Doubles]:
        """Xᵀu, and the same with X's values squared."""
        sums, squares = self._blank_sums(amounts), self._blank_sums(amounts)
        self._add_moments(amounts, sums, squares)
        return sums, _finite(squares)

    def gram(self, amounts: Doubles) -> Doubles:
        """Xᵀ·diag(u)·X, for one amount of 0 or more a row. Rows at 0 cost nothing."""
        gram = np.empty((self.n_features + 1, self.n_features + 1))
        gram[:-1, :-1], gram[-1, :-1] = self._gram(amounts)
        gram[:-1, -1], gram[-1, -1] = gram[-1, :-1], amounts.sum()
        return _finite(gram[: self.width, : self.width])

    @property
    @abstractmethod
    def columns(self) -> Rows:
        """Xᵀ as sparse rows, without the intercept."""

    @abstractmethod
    def product_cost(self, outputs: int) -> float:
        """Of ``times`` and ``transposed_times`` together."""

    @property
    @abstractmethod
    def gram_cost(self) -> float: ...

    def _blank_sums(self, amounts: Doubles) -> Doubles:
        sums = np.zeros((len(amounts), self.width))
        if self.intercept:
            sums[:, -1] = amounts.sum(axis=1)
        return sums

    def _spans(self, cost: float) -> list[tuple[int, int]]:
        return spans(self.n_rows, 1 + int(self.n_rows * _COST_PER_CALL / (1 + cost)))

    @abstractmethod
    def _multiply(self, theta: Doubles, scores: Doubles) -> None: ...

    @abstractmethod
    def _multiply_transposed(self, amounts: Doubles, sums: Doubles) -> None: ...

    @abstractmethod
    def _add_moments(self, amounts: Doubles, sums: Doubles, squares: Doubles) -> None: ...

    @abstractmethod
    def _gram(self, amounts: Doubles) -> tuple[Doubles, Doubles]:
        """Xᵀ·diag(u)·X and Xᵀu, without the intercept."""


class SparseDesign(Design):
    """Rows whose values may be float32 or float64."""

    def __init__(self, rows: Rows, n_features: int, intercept: bool) -> None:
        super().__init__(rows.n_rows, n_features, intercept)
        self.rows = rows

    @cached_property
    def columns(self) -> Rows:
        rows, offsets = self.rows, offsets_of(self.rows.feature_counts(self.n_features))
        values = None if rows.values is None else np.empty_like(rows.values)
        columns, ends = Rows(offsets, np.empty_like(rows.features), values), offsets.copy()
        for span in self._spans(4 * rows.n_entries):
            transpose(rows, *span, ends, columns)
        return columns

    def product_cost(self, outputs: int) -> float:
        return 0.8 * self.rows.n_entries * -(-outputs // 4) + 6 * self.n_rows * outputs

    @cached_property
    def gram_cost(self) -> float:
        lengths = np.diff(self.rows.offsets)
        return 0.3 * float((lengths * (lengths + 6)).sum()) + 3 * self.width**2

    @cached_property
    def _squared_rows(self) -> Rows:
        return self.rows._replace(values=np.square(self.rows.dense_values(), dtype=np.float64))

    def _multiply(self, theta: Doubles, scores: Doubles) -> None:
        self._add((multiply, multiply_four), self.rows, theta, scores)

    def _multiply_transposed(self, amounts: Doubles, sums: Doubles) -> None:
        self._add(_TRANSPOSED, self.rows, amounts, sums)

    def _add_moments(self, amounts: Doubles, sums: Doubles, squares: Doubles) -> None:
        self._multiply_transposed(amounts, sums)
        if self.rows.values is None:
            squares[:] = sums
        else:
            self._add(_TRANSPOSED, self._squared_rows, amounts, squares)

    def _add(self, kernels: tuple[Any, Any], rows: Rows, factor: Doubles, result: Doubles) -> None:
        """Add a product to the result, by the kernel for one output or by that for four."""
        pieces = self._spans(rows.n_entries)
        if len(factor) == 1:
            for span in pieces:
                kernels[0](rows, *span, factor[0], result[0])
            return
        for first, last in spans(len(factor), 4):
            given, found = np.zeros((factor.shape[1], 4)), np.zeros((result.shape[1], 4))
            given[:, : last - first] = factor[first:last].T
            for span in pieces:
                kernels[1](rows, *span, given, found)
            result[first:last] += found.T[: last - first]

    def _gram(self, amounts: Doubles) -> tuple[Doubles, Doubles]:
        half, sums = np.zeros((self.n_features, self.n_features)), np.zeros(self.n_features)
        for span in self._spans(self.gram_cost):
            add_outer_products(self.rows, *span, amounts, half, sums)
        return half + half.T - np.diag(half.diagonal()), sums


def _finite(squares: Doubles) -> Doubles:
    if not np.isfinite(squares.sum()):
        raise InputError("X has a value too large to square; rescale that column")
    return squares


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
