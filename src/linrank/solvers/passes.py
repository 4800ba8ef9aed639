"""The loop over passes, with validation and early stopping, for any learner."""

import math
from collections.abc import Callable
from dataclasses import replace
from typing import Protocol

import numpy as np

from linrank.metrics import METRICS, default_metric
from linrank.model.storage import Arrays
from linrank.model.weights import Weights
from linrank.progress import track
from linrank.solvers.problem import Examples, Fit, Problem, held_out_mask
from linrank.solvers.settings import Settings

MIN_VALIDATION_ROWS = 50
_MIN_GAIN = 1e-4  # Relative. Less than this is no reason to go on.


class Learner(Protocol):
    def run_pass(self, advance: Callable[[float], None]) -> None:
        """Learn from every row once, calling ``advance`` with each count of rows done."""

    def current(self, copy: bool) -> tuple[Weights, Arrays]:
        """The weights and optimiser state. Without ``copy``, the next pass may change them."""


def with_validation(problem: Problem, settings: Settings) -> Problem:
    """The problem with rows to stop on, if early stopping is asked for and they can be had."""
    if not settings.early_stopping:
        return replace(problem, validation=None)
    examples = problem.examples
    if problem.validation is not None or not isinstance(examples, Examples):
        return problem
    held = held_out_mask(examples.n_rows, settings.validation_fraction, settings.seed)
    if held.sum() < MIN_VALIDATION_ROWS:
        return problem
    validation = examples.take(np.flatnonzero(held))
    return replace(problem, examples=examples.take(np.flatnonzero(~held)), validation=validation)


def validation_loss(weights: Weights, validation: Examples, settings: Settings) -> float:
    """The metric asked for, negated if need be so that lower is better; NaN if undefined."""
    metric = METRICS[settings.metric or default_metric(weights.task)]
    if validation.weights is not None and not validation.weights.any():
        return math.nan
    predictions = weights.predict(validation.rows, settings.n_jobs)
    value = metric.compute(validation.labels, predictions, validation.weights)
    return math.nan if value is None else -value if metric.higher_is_better else value


def run_passes(
    learner: Learner,
    problem: Problem,
    settings: Settings,
    loss_of: Callable[[Weights, Examples, Settings], float] = validation_loss,
) -> Fit:
    """Run ``settings.epochs`` passes, or fewer if the validation rows stop improving."""
    assert settings.epochs is not None
    name = settings.metric or default_metric(problem.task)
    history: list[dict[str, float]] = []
    best, best_epoch, best_loss = None, settings.epochs, math.inf
    # A small log's held-out loss is noisy, and its passes are cheap.
    patience = settings.patience or (6 if problem.examples.n_rows < 5000 else 2)
    label = f"Training {settings.model.upper()}"
    with track(label, settings.epochs * problem.examples.n_rows) as advance:
        for epoch in range(1, settings.epochs + 1):
            learner.run_pass(advance)
            history.append({"epoch": epoch})
            if problem.validation is None:
                continue
            loss = loss_of(learner.current(copy=False)[0], problem.validation, settings)
            if math.isnan(loss):
                continue
            history[-1][name] = abs(loss)
            if loss + _MIN_GAIN * abs(loss) < best_loss:
                best = None  # Free the old copy before making the next.
                best = learner.current(copy=epoch < settings.epochs)
                best_epoch, best_loss = epoch, loss
            elif epoch - best_epoch >= patience:
                break
    weights, state = best or learner.current(copy=False)
    return Fit(weights, replace(settings, epochs=best_epoch, early_stopping=False), history, state)
