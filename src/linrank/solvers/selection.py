"""Model selection: rows to validate on, their loss, and the search for the best candidate."""

import math
from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from functools import partial
from typing import TypeVar, cast

import numpy as np

from linrank import defaults
from linrank.config import Settings
from linrank.kernels.rows import Doubles
from linrank.metrics.per_request import REQUEST_METRICS, summarize_requests
from linrank.metrics.pointwise import METRICS, default_metric
from linrank.models.family import Weights
from linrank.progress import concurrently
from linrank.runtime import thread_count
from linrank.solvers.problem import Examples, Fit, Problem, RemoteExamples, random_places

Candidate = TypeVar("Candidate")


def with_validation(problem: Problem, settings: Settings) -> Problem:
    """The problem with rows to stop on, if early stopping is asked for and they can be had."""
    if not settings.early_stopping:
        return replace(problem, validation=None)
    examples = problem.examples
    if problem.validation is not None or not isinstance(examples, Examples):
        return problem
    places = random_places(examples.n_rows, settings.seed, settings.n_jobs)
    held = places < settings.validation_fraction
    if examples.requests is not None:
        held = held[examples.request_codes]
    if held.sum() < defaults.MIN_VALIDATION_ROWS or held.all():
        return problem
    kept, validation = (examples.take(np.flatnonzero(m), settings.n_jobs) for m in (~held, held))
    return replace(problem, examples=kept, validation=validation)


def validation_loss(
    weights: Weights, validation: Examples | RemoteExamples, settings: Settings
) -> float:
    """The metric asked for, negated if need be so that lower is better; NaN if undefined."""
    if isinstance(validation, RemoteExamples):
        alone = replace(settings, n_jobs=1)
        return validation.gather(partial(validation_loss, weights, settings=alone))
    predictions = weights.predict(validation.rows, settings.n_jobs)
    return loss_of_predictions(predictions, validation, weights.task, settings)


def loss_of_predictions(
    predictions: Doubles, validation: Examples, task: str, settings: Settings
) -> float:
    if validation.weights is not None and not validation.weights.any():
        return math.nan
    labels, name = validation.labels, settings.metric or default_metric(task)
    if validation.requests is not None and name in REQUEST_METRICS:
        found = summarize_requests(labels, predictions, validation.request_codes, names=[name])
        return -float(found[name] or math.nan)
    return METRICS[name].as_loss(METRICS[name].compute(labels, predictions, validation.weights))


def validator(problem: Problem, settings: Settings) -> Callable[[Weights], float] | None:
    rows = problem.validation
    return None if rows is None else partial(validation_loss, validation=rows, settings=settings)


def side_by_side(
    fits: Sequence[Callable[[Settings], Fit]], problem: Problem, settings: Settings
) -> list[Fit]:
    """Fits that share out the threads, which one fit of a few fields would leave idle."""
    each = thread_count(settings.n_jobs) // len(fits)
    if not each or settings.device != "cpu" or not isinstance(problem.examples, Examples):
        return [fit(settings) for fit in fits]
    found = concurrently([partial(fit, replace(settings, n_jobs=each)) for fit in fits], len(fits))
    return [replace(fit, settings=replace(fit.settings, n_jobs=settings.n_jobs)) for fit in found]


def best_of(
    candidates: Iterable[Candidate], loss_of: Callable[[Candidate], float], margin: float = 0
) -> Candidate:
    """A later one must beat the best before it by this share of its loss."""
    best, least = None, math.inf
    for candidate in candidates:
        loss = loss_of(candidate)
        if best is None or loss + margin * abs(loss) < least:
            best, least = candidate, math.inf if math.isnan(loss) else loss
    return cast(Candidate, best)


def walk(
    trial: Callable[[int, Fit | None], Fit],
    loss_of: Callable[[Fit], float],
    steps: range,
    most: int,
) -> tuple[Fit, int, dict[int, float]]:
    """Try step 0, and go up or else down while the loss falls. A trial is told the best so far.

    Gives the best fit, its step, and the loss at each step that was tried: ``most`` at most.
    """
    best, place = trial(0, None), 0
    losses = {0: loss_of(best)}
    for direction in (1, -1):
        while (step := place + direction) in steps and step not in losses and len(losses) < most:
            losses[step] = loss_of(fit := trial(step, best))
            if losses[step] < losses[place]:
                best, place = fit, step
    return best, place, losses
