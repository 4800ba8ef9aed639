"""Products of sparse rows X with dense arrays, in float64, for the exact solvers."""

import numpy as np

from linrank.kernels.jit import kernel
from linrank.kernels.rows import Doubles, Rows, entries, feature_at, value_at


@kernel
def multiply(rows: Rows, start: int, stop: int, weights: Doubles, scores: Doubles) -> None:
    """Add Xw to the scores. They are [output, row], and the weights are [output, feature]."""
    for output in range(len(weights)):
        line = weights[output]
        for row in range(start, stop):
            score = 0.0
            for entry in entries(rows, row):
                score += value_at(rows, entry) * line[feature_at(rows, entry)]
            scores[output, row] += score


@kernel
def multiply_transposed(rows: Rows, start: int, stop: int, amounts: Doubles, sums: Doubles) -> None:
    """Add Xᵀu to the sums. They are [output, feature], and the amounts u are [output, row]."""
    for output in range(len(sums)):
        line = sums[output]
        for row in range(start, stop):
            amount = amounts[output, row]
            for entry in entries(rows, row):
                line[feature_at(rows, entry)] += value_at(rows, entry) * amount


@kernel
def add_outer_products(rows: Rows, start: int, stop: int, amounts: Doubles, half: Doubles) -> None:
    """Add Σ u·xxᵀ, with each pair of features on one side of the diagonal or the other."""
    for row in range(start, stop):
        first = np.uintp(rows.offsets[row])
        for entry in entries(rows, row):
            line, amount = half[feature_at(rows, entry)], amounts[row] * value_at(rows, entry)
            for other in range(first, entry + np.uintp(1)):
                line[feature_at(rows, other)] += amount * value_at(rows, other)


@kernel
def solve_factored(lower: Doubles, vector: Doubles) -> None:
    """Replace v with the solution of LLᵀx = v. NumPy has no triangular solver."""
    for row in range(len(vector)):
        known = 0.0
        for column in range(row):
            known += lower[row, column] * vector[column]
        vector[row] = (vector[row] - known) / lower[row, row]
    for row in range(len(vector) - 1, -1, -1):
        solved = vector[row] / lower[row, row]
        vector[row] = solved
        for column in range(row):
            vector[column] -= lower[row, column] * solved
