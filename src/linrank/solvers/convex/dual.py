"""Dual coordinate ascent, which is the quickest way on wide, sparse rows with a firm L2 penalty.

The method needs every weight penalised. So the intercept is penalised for leaving an anchor, and
the anchor moves to it after each pass: the method of multipliers. At rest that costs nothing.
"""

from collections.abc import Iterator

import numpy as np

from linrank.kernels.rows import Doubles, Floats, Rows
from linrank.kernels.solvers.dual import GUESS, PULL, visit_rows
from linrank.runtime import spans
from linrank.solvers.convex.designs import SparseDesign
from linrank.solvers.convex.objective import Objective, Point, dot

FINEST_PRECISION = 1e-8  # Relative. The passes work in float32.

_LEAST_ENTRIES = 500_000
_LEAST_ROW_LENGTH = 8
_MOST_STIFFNESS = 12
_ENTRIES_PER_CALL = 1 << 23


def suits(objective: Objective) -> bool:
    """The passes needed grow with *stiffness*: how hard a row's update pushes on its own score."""
    design = objective.design
    if objective.l1 or not objective.l2 or objective.outputs > 1 or objective.hessian_price < 10:
        return False
    if not isinstance(design, SparseDesign):
        return False
    if design.rows.n_entries < max(_LEAST_ENTRIES, _LEAST_ROW_LENGTH * design.n_rows):
        return False
    squares = _mean_square(design.rows) * np.diff(design.rows.offsets)
    steepness = 0.25 if objective.task == "binary" else 1.0
    stiffness = steepness * objective.row_weights * squares / objective.l2
    return bool(np.sqrt(np.square(stiffness).mean()) <= _MOST_STIFFNESS)


def dual_passes(start: Point, seed: int) -> Iterator[tuple[Doubles, float]]:
    """After each pass, θ and about the duality gap, which bounds how far F is above its least."""
    objective, design = start.objective, start.objective.design
    assert isinstance(design, SparseDesign)
    rows, random = design.rows, np.random.default_rng(seed)
    duals, weights = _first_guesses(start)
    bias = np.array([start.theta[0, -1] if design.intercept else 0.0])
    square = _mean_square(rows) * design.intercept
    pieces = spans(rows.n_rows, 1 + rows.n_rows * _ENTRIES_PER_CALL // rows.n_entries)
    shared = objective.task == "binary", duals, weights, bias, square

    def imbalance() -> float:
        return float((duals[:, PULL] * (objective.labels - duals[:, GUESS])).sum())

    while True:
        bias += square * imbalance()
        order = random.permutation(rows.n_rows)
        gap = sum(visit_rows(rows, order[slice(*span)], *shared) for span in pieces)
        gap += 100 * square * imbalance() ** 2  # The anchor must have come to rest too.
        theta = np.concatenate([weights, bias])[None, : design.width]
        yield theta, gap * objective.l2


def _first_guesses(start: Point) -> tuple[Floats, Floats]:
    """The start's predictions, if the weights that they imply are near its own; else the labels."""
    objective, n_features = start.objective, start.objective.design.n_features
    guesses, weights = objective.labels, np.zeros(n_features)
    if (own := start.theta[0, :n_features]).any():
        implied = own - start.gradient[0, :n_features] / objective.l2
        if dot(implied, implied) < 25 * dot(own, own):
            errors = start.residuals[0] / (objective.row_weights + 1e-300)
            guesses, weights = objective.labels + errors, implied
    duals = np.empty((len(guesses), 2), np.float32)
    duals[:, GUESS], duals[:, PULL] = guesses, objective.row_weights / objective.l2
    return duals, weights.astype(np.float32)


def _mean_square(rows: Rows) -> float:
    values = rows.values
    return 1.0 if values is None else float(np.einsum("i,i", values, values)) / len(values)
