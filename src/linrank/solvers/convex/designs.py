"""The matrix X, sparse or dense, with a last column of ones if there is an intercept."""

from abc import ABC, abstractmethod
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

from linrank.kernels.products import add_outer_products, multiply, multiply_transposed
from linrank.kernels.rows import Doubles, Rows, offsets_of
from linrank.threads import spans

_ENTRIES_PER_CALL = 1 << 24
_CACHED_VALUES = 1 << 17
_SAMPLE_ROWS = 256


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

    def transposed_times(self, amounts: Doubles, squared: bool = False) -> Doubles:
        """Xᵀu, with X's values squared if asked."""
        sums = np.zeros((len(amounts), self.width))
        self._multiply_transposed(amounts, sums, squared)
        if self.intercept:
            sums[:, -1] = amounts.sum(axis=1)
        return sums

    def gram(self, amounts: Doubles) -> Doubles:
        """Xᵀ·diag(u)·X, for one amount of 0 or more a row."""
        gram = np.zeros((self.width, self.width))
        gram[: self.n_features, : self.n_features] = self._gram(amounts)
        if self.intercept:
            gram[-1] = gram[:, -1] = self.transposed_times(amounts[None])[0]
        return gram

    @property
    @abstractmethod
    def rows(self) -> Rows:
        """X as sparse rows, without the intercept."""

    @property
    def is_binary(self) -> bool:
        """Whether X is known to equal its own square."""
        return False

    @abstractmethod
    def product_cost(self, outputs: int) -> float:
        """Of ``times`` and ``transposed_times`` together."""

    @property
    @abstractmethod
    def gram_cost(self) -> float: ...

    @abstractmethod
    def _multiply(self, theta: Doubles, scores: Doubles) -> None: ...

    @abstractmethod
    def _multiply_transposed(self, amounts: Doubles, sums: Doubles, squared: bool) -> None: ...

    @abstractmethod
    def _gram(self, amounts: Doubles) -> Doubles: ...


class SparseDesign(Design):
    """Rows whose values may be float32 or float64."""

    def __init__(self, rows: Rows, n_features: int, intercept: bool) -> None:
        super().__init__(rows.n_rows, n_features, intercept)
        self._rows = rows

    @property
    def rows(self) -> Rows:
        return self._rows

    @property
    def is_binary(self) -> bool:
        return self._rows.values is None

    def product_cost(self, outputs: int) -> float:
        return outputs * (0.9 * self._rows.n_entries + 6 * self.n_rows)

    @cached_property
    def gram_cost(self) -> float:
        lengths = np.diff(self._rows.offsets)
        return 0.3 * float((lengths * (lengths + 6)).sum()) + 3 * self.width**2

    @cached_property
    def _squares(self) -> Rows:
        values = self._rows.values
        return self._rows._replace(values=None if values is None else values.astype(float) ** 2)

    def _spans(self, work: float) -> list[tuple[int, int]]:
        return spans(self.n_rows, 1 + int(self.n_rows * _ENTRIES_PER_CALL / (1 + work)))

    def _multiply(self, theta: Doubles, scores: Doubles) -> None:
        for span in self._spans(self.product_cost(len(theta))):
            multiply(self._rows, *span, theta, scores)

    def _multiply_transposed(self, amounts: Doubles, sums: Doubles, squared: bool) -> None:
        for span in self._spans(self.product_cost(len(amounts))):
            multiply_transposed(self._squares if squared else self._rows, *span, amounts, sums)

    def _gram(self, amounts: Doubles) -> Doubles:
        half = np.zeros((self.n_features, self.n_features))
        for span in self._spans(self.gram_cost):
            add_outer_products(self._rows, *span, amounts, half)
        return half + half.T - np.diag(half.diagonal())


class DenseDesign(Design):
    """An array, multiplied by BLAS.

    Columns far from zero, such as timestamps, would lose their digits in XᵀX. If there are any,
    and an intercept to make up for it, X is centred.
    """

    def __init__(self, matrix: NDArray[Any], intercept: bool, may_centre: bool) -> None:
        super().__init__(len(matrix), matrix.shape[1], intercept)
        self._matrix = np.asarray(matrix, np.float64)
        sample = self._matrix[:: 1 + self.n_rows // _SAMPLE_ROWS]
        means = sample.mean(axis=0)
        if may_centre and intercept and (np.abs(means) > 10 * sample.std(axis=0)).any():
            self.centre, self._matrix = means, self._matrix - means

    @cached_property
    def rows(self) -> Rows:
        present = self._matrix != 0
        features = np.nonzero(present)[1].astype(np.int32)
        return Rows(offsets_of(present.sum(axis=1)), features, self._matrix[present])

    def product_cost(self, outputs: int) -> float:
        return self._matrix.size * (0.4 if outputs == 1 else 1 + 0.08 * outputs)

    @property
    def gram_cost(self) -> float:
        return self._matrix.size * (1.2 + 0.025 * self.n_features)

    def _blocks(self, least_rows: int) -> list[slice]:
        """Runs of rows whose changed copy stays in the cache."""
        size = max(least_rows, _CACHED_VALUES // self.n_features)
        return [slice(*span) for span in spans(self.n_rows, size)]

    def _multiply(self, theta: Doubles, scores: Doubles) -> None:
        scores += theta[:, : self.n_features] @ self._matrix.T

    def _multiply_transposed(self, amounts: Doubles, sums: Doubles, squared: bool) -> None:
        if not squared:
            sums[:, : self.n_features] = amounts @ self._matrix
            return
        for block in self._blocks(16):
            sums[:, : self.n_features] += amounts[:, block] @ np.square(self._matrix[block])

    def _gram(self, amounts: Doubles) -> Doubles:
        gram = np.zeros((self.n_features, self.n_features))
        for block in self._blocks(1024):
            scaled = self._matrix[block] * np.sqrt(amounts[block, None])
            gram += scaled.T @ scaled
        return gram
