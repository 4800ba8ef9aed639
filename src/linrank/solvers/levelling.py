"""Calibrating a listwise fit without changing any order.

The order within requests leaves free the scores' level, and makes them too sharp for a row on
its own. So z becomes slope · z + shift, where the shift may depend on ``Problem.levels``.
"""

from dataclasses import replace
from typing import cast

import numpy as np

from linrank import defaults
from linrank.features.columns import mixed
from linrank.features.vocabulary import KeyIndex
from linrank.kernels.rows import Doubles, Positions, Rows
from linrank.kernels.simd import aligned_zeros
from linrank.models.family import Weights
from linrank.solvers.intercept import sigmoid
from linrank.solvers.problem import Fit, Problem

_STATE = "levelling"  # The shifts of the level features and of the intercept, and slope − 1.
_NEWTON_STEPS = 12
_SAMPLE_ROWS = 300_000


def levelled(fit: Fit, problem: Problem, start: Fit | None) -> Fit:
    """By Newton's method. A ridge holds it near ``start``'s calibration, if the rows are few."""
    sample, levels, is_binary = problem.sample(), problem.levels, problem.task == "binary"
    if not fit.settings.fit_intercept:
        return fit
    if sample.n_rows > _SAMPLE_ROWS:
        draws = mixed(cast(Positions, sample.requests)) % sample.n_rows
        sample = sample.take(np.flatnonzero(draws <= max(_SAMPLE_ROWS, draws.min())))
    codes, firsts = KeyIndex().add(cast(Positions, sample.requests))
    design = _design(sample.rows.take(firsts), levels)
    scores = fit.weights.scores(sample.rows, fit.settings.n_jobs)[:, 0]
    masses = np.ones(sample.n_rows) if sample.weights is None else sample.weights
    masses = masses / (masses.mean() or 1)
    earlier = (start.state if start else {}).get(_STATE, np.zeros(len(levels) + 2))
    ridge = np.full(len(earlier), defaults.LEVEL_RIDGE[start is not None])
    ridge[-1] *= 1 if is_binary else np.mean(scores**2) + 1e-12
    found, hessian = earlier.copy(), np.empty((len(ridge), len(ridge)))
    for _ in range(_NEWTON_STEPS if is_binary else 1):
        predicted, curvatures = (1 + found[-1]) * scores + (design @ found[:-1])[codes], masses
        if is_binary:
            predicted = sigmoid(predicted)
            curvatures = masses * predicted * (1 - predicted)
        errors = masses * (sample.labels - predicted)
        gradient = np.r_[np.bincount(codes, errors) @ design, errors @ scores]
        hessian[:-1, :-1] = design.T * np.bincount(codes, curvatures) @ design
        hessian[-1, :-1] = hessian[:-1, -1] = np.bincount(codes, curvatures * scores) @ design
        hessian[-1, -1] = curvatures @ scores**2
        step = np.linalg.solve(hessian + np.diag(ridge), gradient - ridge * (found - earlier))
        found += step / max(1, is_binary * np.abs(step).max())
        if np.abs(step).max() < 0.05:
            break
    if (lack := defaults.LEAST_SLOPE - 1 - found[-1]) > 0:  # The order must not turn over.
        found[-2:] += -lack * scores.mean(), lack
    weights = _changed(fit.weights, levels, found[:-1], 1 + found[-1])
    return replace(fit, weights=weights, state=fit.state | {_STATE: found})


def as_learnt(fit: Fit, levels: range) -> Fit:
    """With its calibration undone, for training to go on."""
    if (found := fit.state.get(_STATE)) is None:
        return fit
    slope = 1 + found[-1]
    return replace(fit, weights=_changed(fit.weights, levels, -found[:-1] / slope, 1 / slope))


def _design(rows: Rows, levels: range) -> Doubles:
    """The rows' level features, and a column of ones."""
    design = np.zeros((rows.n_rows, len(levels) + 1))
    own = (rows.features >= levels.start) & (rows.features < levels.stop)
    design[rows.row_numbers()[own], rows.features[own] - levels.start] = rows.dense_values()[own]
    design[:, -1] = 1
    return design


def _changed(weights: Weights, levels: range, shifts: Doubles, slope: float) -> Weights:
    linear = weights.linear * weights.linear.dtype.type(slope)
    linear[levels.start : levels.stop, 0] += shifts[:-1]
    blocks = aligned_zeros(weights.blocks.shape)
    np.multiply(weights.blocks, np.float32(slope**0.5), out=blocks)
    factors = weights.family.stored(blocks, weights.outputs)
    return replace(weights, bias=slope * weights.bias + shifts[-1], linear=linear, factors=factors)
