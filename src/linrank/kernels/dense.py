"""Passes over a dense X that BLAS would need two reads for. X is float32 or float64, by rows.

Rows are read four at a time, one from each quarter of X. That keeps four streams coming from
memory, and the sums are stored a quarter as often.
"""

import math
from typing import Any

from numpy.typing import NDArray

from linrank.kernels.jit import inline, kernel
from linrank.kernels.rows import Doubles


@inline
def _four_rows(first: int, n_rows: int) -> tuple[Any, Any]:
    """Their numbers, and whether each exists. One that does not repeats the first."""
    gap = (n_rows + 3) // 4
    b, c, d = first + gap, first + 2 * gap, first + 3 * gap
    rows = first, b if b < n_rows else first, c if c < n_rows else first, d if d < n_rows else first
    return rows, (True, b < n_rows, c < n_rows, d < n_rows)


@inline
def _slope(score: float, label: float, logistic: bool) -> float:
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
        ua = _slope(scores[a], labels[a], logistic) * row_weights[a]
        ub = _slope(scores[b], labels[b], logistic) * row_weights[b] * real[1]
        uc = _slope(scores[c], labels[c], logistic) * row_weights[c] * real[2]
        ud = _slope(scores[d], labels[d], logistic) * row_weights[d] * real[3]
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
