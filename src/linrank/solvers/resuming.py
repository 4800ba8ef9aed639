"""Going on online from weights that any solver made.

An online model has its optimiser's state. Any other gets state that makes the next steps about
Bayesian: a weight moves by gradient / precision, where

    precision = noise / (its field's variance) + (its rows so far) · curvature

So a new id moves at once, and a well-known one hardly at all.
"""

from dataclasses import replace

import numpy as np

from linrank import defaults
from linrank.config import Settings
from linrank.kernels.optimizers import ACCUMULATOR, FACTOR_ACCUMULATOR, SLOTS
from linrank.kernels.rows import Codes, Doubles, Floats
from linrank.models.family import Weights
from linrank.solvers.parameters import feature_scales, label_scale
from linrank.solvers.problem import Fit, Problem
from linrank.storage import Arrays


def is_online(fit: Fit) -> bool:
    """Whether the fit has an optimiser's state to go on with."""
    return fit.settings.solver == "sgd" and "feature_slots" in fit.state


def resumed(start: Fit, problem: Problem, asked: Settings, counts: Floats) -> tuple[Fit, Settings]:
    """The state and settings with which to learn new rows. ``counts`` are features' old rows."""
    old = chosen = start.settings
    if not is_online(start):
        start = replace(start, state=_bayesian_state(start.weights, problem, counts))
        chosen = Settings(
            old.model,
            "sgd",
            rank=start.weights.rank or None,
            optimizer="adagrad",
            learning_rate=defaults.UPDATE_RATE,
            l2=0.0,
            factor_l2=0.0,
            fit_intercept=old.fit_intercept,
        )
    return start, replace(
        chosen,
        epochs=asked.epochs or 1,
        early_stopping=False,
        seed=asked.seed,
        n_jobs=asked.n_jobs or old.n_jobs,
        device=asked.device,
    )


def _bayesian_state(weights: Weights, problem: Problem, counts: Floats) -> Arrays:
    sample = problem.sample()
    predictions = weights.predict(sample.rows)
    if problem.task == "regression":
        unit, curvature = label_scale(sample), 1.0
        noise = float(np.average((predictions - sample.labels) ** 2, weights=sample.weights))
    else:
        unit, noise = 1.0, 1.0
        spreads = predictions * (1 - predictions)
        curvature = float(np.average(spreads, axis=0, weights=sample.weights).mean())
    fields = np.zeros(len(counts), np.int32) if problem.fields is None else problem.fields
    row_length = sample.rows.n_entries / sample.n_rows - problem.spare_entries
    counts = counts.copy()
    counts[problem.drifting] *= row_length / 2  # They all step at once, to mend the same error.
    least = max(
        defaults.LEAST_PRECISION, curvature * row_length
    )  # A row's steps must not overshoot.

    def accumulators(precision: Doubles | float) -> Doubles:
        return np.asarray((defaults.UPDATE_RATE * np.clip(precision, least, 1e12)) ** 2 - 1)[
            ..., None
        ]

    slots = np.zeros((len(counts), weights.planes, problem.outputs, SLOTS), np.float32)
    variances = _field_variances(np.mean(weights.linear**2, axis=1), fields, counts)
    slots[..., ACCUMULATOR] = accumulators(noise / variances + counts * curvature)[:, None]
    if weights.rank:
        factors = weights.blocks.swapaxes(0, 1)
        squares = np.einsum("ijk,ijk->i", factors, factors) / factors[0].size
        partners = 1.0
        if not weights.family.is_field_aware:
            squares *= _concentration(factors[..., : weights.rank], counts)
            partners = row_length
        variances = _field_variances(squares, fields, counts)
        met = partners * np.average(variances, weights=counts + 1e-9)
        precision = (noise / variances + defaults.PAIR_DAMPING * counts * curvature * met) / unit
        slots[..., FACTOR_ACCUMULATOR] = accumulators(precision)[:, None]
    biases = np.zeros((problem.outputs, SLOTS), np.float32)
    biases[:, ACCUMULATOR] = accumulators(curvature * counts.sum() / max(row_length, 1))

    state = {
        "feature_slots": slots[..., 1:],
        "bias_slots": biases[:, 1:],
        "label_scale": np.array([unit]),
    }
    if (scales := feature_scales(sample, len(counts))) is not None:
        state["feature_scales"] = scales
    return state


def _concentration(factors: Floats, counts: Floats) -> float:
    """The variance along the directions that an FM's vectors use, over that along all.

    Gradients lie along those directions, and a model may use few of those that its rank allows.
    """
    common = np.argsort(-counts)[:10_000]
    vectors = factors[common, 0] * np.sqrt(counts[common, None], dtype=np.float64)
    gram = vectors.T @ vectors
    return max(1.0, len(gram) * float(np.sum(gram**2) / max(np.trace(gram) ** 2, 1e-300)))


def _field_variances(squares: Floats, fields: Codes, counts: Floats) -> Doubles:
    """For each feature, its field's mean square. Rare features count less: they were shrunk."""
    trust = counts / (counts + 20) + 1e-9
    variances = np.bincount(fields, trust * squares) / np.bincount(fields, trust).clip(1e-12)
    return np.asarray(variances.clip(1e-12)[fields])
