"""The matrix X, with a last column of ones if there is an intercept; and X as sparse rows."""

from abc import ABC, abstractmethod
from functools import cached_property
from typing import Any

import numpy as np

from linrank.errors import InputError
from linrank.kernels import products
from linrank.kernels.rows import Doubles, Rows, offsets_of
from linrank.kernels.sweeping import transpose
from linrank.threads import spans

_COST_PER_CALL = 1 << 24
_TRANSPOSED = products.multiply_transposed, products.multiply_four_transposed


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
        self._add((products.multiply, products.multiply_four), self.rows, theta, scores)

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
            products.add_outer_products(self.rows, *span, amounts, half, sums)
        return half + half.T - np.diag(half.diagonal()), sums


def _finite(squares: Doubles) -> Doubles:
    if not np.isfinite(squares.sum()):
        raise InputError("X has a value too large to square; rescale that column")
    return squares
