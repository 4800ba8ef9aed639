"""Going on online from weights that any solver made.

An online model has its optimiser's state. Any other gets state that makes the next steps about
Bayesian: a weight moves by gradient / precision, where

    precision = noise / (its field's variance) + (its rows so far) · curvature

So a new id moves at once, and a well-known one hardly at all.
"""

from dataclasses import replace

import numpy as np

from linrank.kernels.optimizers import ENERGY, FACTOR_ENERGY, SLOTS
from linrank.kernels.rows import Codes, Doubles, Floats
from linrank.model.storage import Arrays
from linrank.solvers.parameters import feature_scales, label_scale
from linrank.solvers.problem import Fit, Problem
from linrank.solvers.settings import Settings

_RATE = 0.3  # At this rate, AdaGrad's steps shrink within a pass about as the precision grows.
_LEAST_PRECISION = 1.5


def resumed(start: Fit, problem: Problem, asked: Settings, counts: Floats) -> tuple[Fit, Settings]:
    """The state and settings with which to learn new rows. ``counts`` are features' old rows."""
    old = start.settings
    running = {
        "epochs": asked.epochs or 1,
        "early_stopping": False,
        "n_jobs": asked.n_jobs or old.n_jobs,
        "device": asked.device,
        "seed": asked.seed,
    }
    if old.solver == "sgd" and "feature_slots" in start.state:
        return start, replace(old, **running)  # type: ignore[arg-type]
    settings = Settings(
        old.model, "sgd", start.weights.rank or None, fit_intercept=old.fit_intercept
    )
    online = {"optimizer": "adagrad", "learning_rate": _RATE, "l2": 0.0, "factor_l2": 0.0}
    state = _bayesian_state(start, problem, counts)
    return replace(start, state=state), replace(settings, **online, **running)  # type: ignore[arg-type]


def _bayesian_state(start: Fit, problem: Problem, counts: Floats) -> Arrays:
    weights, sample = start.weights, next(problem.examples.chunks(np.random.default_rng(0)))
    predictions = weights.predict(sample.rows)
    unit, noise, curvature = 1.0, 1.0, float(np.mean(predictions * (1 - predictions)))
    if problem.task == "regression":
        unit, curvature = label_scale(sample), 1.0
        noise = float(np.mean((predictions - sample.labels) ** 2))
    fields = np.zeros(len(counts), np.int32) if problem.fields is None else problem.fields
    row_length = sample.rows.n_entries / sample.n_rows
    least = max(_LEAST_PRECISION, curvature * row_length)  # A row's steps must not overshoot.

    def energies(precision: Doubles | float) -> Doubles:
        return np.asarray((_RATE * np.clip(precision, least, 1e12)) ** 2 - 1)[..., None]

    slots = np.zeros((len(counts), weights.planes, problem.outputs, SLOTS), np.float32)
    variances = _field_variances(np.mean(weights.linear**2, axis=1), fields, counts)
    slots[..., ENERGY] = energies(noise / variances + counts * curvature)[:, None]
    if (factors := weights.feature_factors) is not None:
        squares = np.einsum("ijk,ijk->i", factors, factors) / factors[0].size
        variances = _field_variances(squares, fields, counts)
        met = np.average(variances, weights=counts + 1e-9) * (
            row_length if weights.kind == "fm" else 1
        )
        precision = (noise / variances + counts * curvature * met) / unit
        slots[..., FACTOR_ENERGY] = energies(precision)[:, None]
    biases = np.zeros((problem.outputs, SLOTS), np.float32)
    biases[:, ENERGY] = energies(curvature * counts.sum() / max(row_length, 1))

    state = {"feature_slots": slots[..., 1:], "bias_slots": biases[:, 1:]}
    scales = feature_scales(sample, len(counts))
    return (
        state
        | {"label_scale": np.array([unit])}
        | ({} if scales is None else {"feature_scales": scales})
    )


def _field_variances(squares: Floats, fields: Codes, counts: Floats) -> Doubles:
    """For each feature, its field's mean square. Rare features count less: they were shrunk."""
    trust = counts / (counts + 20) + 1e-9
    variances = np.bincount(fields, trust * squares) / np.bincount(fields, trust).clip(1e-12)
    return np.asarray(variances.clip(1e-12)[fields])
