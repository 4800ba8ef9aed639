"""Products of a matrix X with dense arrays, in float64, for the exact solvers.

Each adds to the arrays that come last. X's values may be float32 or float64.

Rows are read four at a time, one from each quarter of X. That keeps four streams coming from
memory, and the sums are stored a quarter as often.
"""

import math
from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numpy.typing import NDArray

from linrank.kernels.jit import inline, kernel
from linrank.kernels.rows import Doubles, Rows, entries, feature_at, value_at
from linrank.kernels.simd import ARRAY, INT32, instruction, pointer, stay_scalar

_SHORT_ROW = 6
_FOUR = ir.VectorType(ir.DoubleType(), 4)


@instruction(types.void, ARRAY, types.intp, ARRAY, types.intp, types.float64)
def _add_four(builder: Any, target: Any, to: Any, source: Any, at: Any, scale: Any) -> None:
    """target[to : to + 4] += scale · source[at : at + 4], as one vector."""
    scales = ir.Constant(_FOUR, None)
    for lane in range(4):
        scales = builder.insert_element(scales, scale, INT32(lane))
    address = pointer(builder, target, to, _FOUR)
    added = builder.load(pointer(builder, source, at, _FOUR), align=8, typ=_FOUR)
    added = builder.fmul(scales, added, flags=["contract"])
    total = builder.fadd(builder.load(address, align=8, typ=_FOUR), added, flags=["contract"])
    builder.store(total, address, align=8)


@kernel
def multiply(rows: Rows, start: int, stop: int, weights: Doubles, scores: Doubles) -> None:
    """Xw."""
    for row in range(start, stop):
        score = 0.0
        for entry in entries(rows, row):
            score += value_at(rows, entry) * weights[feature_at(rows, entry)]
            stay_scalar()
        scores[row] += score


@kernel
def multiply_transposed(rows: Rows, start: int, stop: int, amounts: Doubles, sums: Doubles) -> None:
    """Xᵀu. Short rows come from each half in turn: neighbours often wait on the same sum."""
    alternating = int(rows.offsets[stop] - rows.offsets[start] < _SHORT_ROW * (stop - start))
    half = (stop - start + 1) // 2
    for turn in range(stop - start):
        row = start + (turn >> alternating) + (turn & alternating) * half
        amount = amounts[row]
        for entry in entries(rows, row):
            sums[feature_at(rows, entry)] += value_at(rows, entry) * amount


@kernel
def multiply_four(rows: Rows, start: int, stop: int, weights: Doubles, scores: Doubles) -> None:
    """Xw for four outputs at once. The weights are [feature, 4], and the scores [row, 4]."""
    for row in range(start, stop):
        for entry in entries(rows, row):
            place = 4 * np.intp(feature_at(rows, entry))
            _add_four(scores, 4 * row, weights, place, value_at(rows, entry))


@kernel
def multiply_four_transposed(
    rows: Rows, start: int, stop: int, amounts: Doubles, sums: Doubles
) -> None:
    """Xᵀu for four outputs at once. The amounts are [row, 4], and the sums [feature, 4]."""
    for row in range(start, stop):
        for entry in entries(rows, row):
            place = 4 * np.intp(feature_at(rows, entry))
            _add_four(sums, place, amounts, 4 * row, value_at(rows, entry))


@kernel
def add_outer_products(
    rows: Rows, start: int, stop: int, amounts: Doubles, half: Doubles, sums: Doubles
) -> None:
    """Σ u·xxᵀ, with each pair of features on one side of the diagonal or the other; and Xᵀu."""
    for row in range(start, stop):
        if amounts[row] == 0:
            continue
        first = np.uintp(rows.offsets[row])
        for entry in entries(rows, row):
            line, amount = half[feature_at(rows, entry)], amounts[row] * value_at(rows, entry)
            sums[feature_at(rows, entry)] += amount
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


@inline
def _four_rows(first: int, n_rows: int) -> tuple[Any, Any]:
    """Their numbers, and whether each exists. One that does not repeats the first."""
    gap = (n_rows + 3) // 4
    b, c, d = first + gap, first + 2 * gap, first + 3 * gap
    rows = first, b if b < n_rows else first, c if c < n_rows else first, d if d < n_rows else first
    return rows, (True, b < n_rows, c < n_rows, d < n_rows)


@inline
def _residual(score: float, label: float, logistic: bool) -> float:
    return (1 / (1 + math.exp(-score)) if logistic else score) - label


@kernel
def add_gradient(
    matrix: NDArray[Any],
    weights: Doubles,
    labels: Doubles,
    row_weights: Doubles,
    logistic: bool,
    scores: Doubles,
    sums: Doubles,
) -> None:
    """Set z = Xθ, and add the gradient of the logistic or squared loss there.

    The weights and sums have a last place for the intercept.
    """
    n_rows, width = matrix.shape
    for first in range((n_rows + 3) // 4):
        (a, b, c, d), real = _four_rows(first, n_rows)
        xa, xb, xc, xd = matrix[a], matrix[b], matrix[c], matrix[d]
        za = zb = zc = zd = 0.0
        for column in range(width):
            za += weights[column] * xa[column]
            zb += weights[column] * xb[column]
            zc += weights[column] * xc[column]
            zd += weights[column] * xd[column]
        bias = weights[width]
        scores[a], scores[b], scores[c], scores[d] = za + bias, zb + bias, zc + bias, zd + bias
        ua = _residual(scores[a], labels[a], logistic) * row_weights[a]
        ub = _residual(scores[b], labels[b], logistic) * row_weights[b] * real[1]
        uc = _residual(scores[c], labels[c], logistic) * row_weights[c] * real[2]
        ud = _residual(scores[d], labels[d], logistic) * row_weights[d] * real[3]
        for column in range(width):
            sums[column] += ua * xa[column] + ub * xb[column] + uc * xc[column] + ud * xd[column]
        sums[width] += ua + ub + uc + ud


@kernel
def add_moments(matrix: NDArray[Any], amounts: Doubles, sums: Doubles, squares: Doubles) -> None:
    """Add Xᵀu and (X∘X)ᵀu."""
    n_rows, width = matrix.shape
    for first in range((n_rows + 3) // 4):
        (a, b, c, d), real = _four_rows(first, n_rows)
        xa, xb, xc, xd = matrix[a], matrix[b], matrix[c], matrix[d]
        ua, ub = amounts[a], amounts[b] * real[1]
        uc, ud = amounts[c] * real[2], amounts[d] * real[3]
        for column in range(width):
            va, vb, vc, vd = xa[column], xb[column], xc[column], xd[column]
            sums[column] += ua * va + ub * vb + uc * vc + ud * vd
            squares[column] += ua * va * va + ub * vb * vb + uc * vc * vc + ud * vd * vd
