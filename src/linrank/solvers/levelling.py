"""Calibrating a listwise fit without changing any order.

The order within requests leaves free the scores' level, and makes them too sharp for a row on
its own. So z becomes slope · z + shift, where the shift may depend on ``Problem.levels``.
"""

from dataclasses import replace
from functools import partial
from typing import cast

import numpy as np

from linrank import defaults
from linrank.features.columns import mixed
from linrank.features.vocabulary import KeyIndex
from linrank.kernels.linear import add_gram
from linrank.kernels.rows import Doubles, Positions, Rows, offsets_of
from linrank.models.family import Weights
from linrank.solvers.intercept import sigmoid
from linrank.solvers.problem import Examples, Fit, Problem

_STATE = "levelling"  # The shifts of the level features and of the intercept, and slope − 1.
_NEWTON_STEPS = 18
_SAMPLE_ROWS = 80_000


def levelled(fit: Fit, problem: Problem, start: Fit | None) -> Fit:
    """Given ``start``, it stays near that one's calibration if the rows are few."""
    if not fit.settings.fit_intercept:
        return fit
    levels = problem.levels
    earlier = (start.state if start else {}).get(_STATE, np.zeros(len(levels) + 2))
    strength = defaults.LEVEL_RIDGE[start is not None]
    found = problem.on_sample(partial(_calibration, fit, levels, earlier, strength))
    weights = _changed(fit.weights, levels, found[:-1], 1 + found[-1])
    return replace(fit, weights=weights, state=fit.state | {_STATE: found})


def _calibration(
    fit: Fit, levels: range, earlier: Doubles, strength: float, sample: Examples
) -> Doubles:
    """By Newton's method, with a ridge of this strength that holds it near the earlier one."""
    is_binary = fit.weights.task == "binary"
    if sample.n_rows > _SAMPLE_ROWS:
        draws = mixed(cast(Positions, sample.requests)) % sample.n_rows
        sample = sample.take(np.flatnonzero(draws <= max(_SAMPLE_ROWS, draws.min())))
    codes, firsts = KeyIndex().add(cast(Positions, sample.requests))
    design = _design(sample.rows.take(firsts), levels)
    owners, n_shifts = design.row_numbers(), len(levels) + 1

    def by_feature(by_row: Doubles) -> Doubles:
        by_entry = np.bincount(codes, by_row)[owners] * design.dense_values()
        return np.asarray(np.bincount(design.features, by_entry, n_shifts))

    scores = fit.weights.scores(sample.rows, fit.settings.n_jobs)[:, 0]
    masses = np.ones(sample.n_rows) if sample.weights is None else sample.weights
    masses = masses / (masses.mean() or 1)
    ridge = np.full(len(earlier), strength)
    ridge[-1] *= 1 if is_binary else np.mean(scores**2) + 1e-12
    found, hessian = earlier.copy(), np.zeros((len(earlier), len(earlier)))
    # Products are spelled out, since BLAS's threads would make the bits and the time vary.
    for number in range(_NEWTON_STEPS if is_binary else 1):
        shifts = np.bincount(owners, found[design.features] * design.dense_values())
        predicted, curvatures = (1 + found[-1]) * scores + shifts[codes], masses
        if is_binary:
            predicted = sigmoid(predicted)
            curvatures = masses * predicted * (1 - predicted)
        errors = masses * (sample.labels - predicted)
        gradient = np.r_[by_feature(errors), np.sum(errors * scores)]
        if number % 3 == 0:  # It changes slowly, and costs the most.
            hessian[:] = 0
            add_gram(design, np.bincount(codes, curvatures).astype(float), hessian)
            hessian[-1, :-1] = hessian[:-1, -1] = by_feature(curvatures * scores)
            hessian[-1, -1] = np.sum(curvatures * scores**2)
        step = np.linalg.solve(hessian + np.diag(ridge), gradient - ridge * (found - earlier))
        found += step / max(1, is_binary * np.abs(step).max())
        if np.abs(step).max() < 0.05:
            break
    if (lack := defaults.LEAST_SLOPE - 1 - found[-1]) > 0:  # The order must not turn over.
        found[-2:] += -lack * scores.mean(), lack
    return np.asarray(found)


def as_learnt(fit: Fit, levels: range) -> Fit:
    """With its calibration undone, for training to go on."""
    if (found := fit.state.get(_STATE)) is None:
        return fit
    slope = 1 + found[-1]
    return replace(fit, weights=_changed(fit.weights, levels, -found[:-1] / slope, 1 / slope))


def _design(rows: Rows, levels: range) -> Rows:
    """The rows' level features, numbered from 0, and then one that every row has."""
    own = (rows.features >= levels.start) & (rows.features < levels.stop)
    ends = offsets_of(own)[rows.offsets]
    features = np.insert(rows.features[own] - levels.start, ends[1:], len(levels))
    values = np.insert(rows.dense_values()[own], ends[1:], 1)
    return Rows(ends + np.arange(len(ends)), features, values)


def _changed(weights: Weights, levels: range, shifts: Doubles, slope: float) -> Weights:
    weights = weights.scaled(slope)
    weights.linear[levels.start : levels.stop, 0] += shifts[:-1]
    return replace(weights, bias=weights.bias + shifts[-1])
