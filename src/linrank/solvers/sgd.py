"""The online solver: its defaults, its rows' weights, and what it does when a fit diverges."""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from linrank import defaults
from linrank.config import Settings
from linrank.errors import InputError
from linrank.models.family import FAMILIES
from linrank.progress import logger
from linrank.solvers.epochs import AveragedLearner, Learner, run_epochs
from linrank.solvers.gpu import GpuLearner
from linrank.solvers.intercept import calibrated
from linrank.solvers.levelling import as_learnt, levelled
from linrank.solvers.online import DivergedError, OnlineLearner
from linrank.solvers.problem import Examples, ExampleSource, Fit, Problem, RemoteExamples
from linrank.solvers.selection import validator, with_validation

LearnerType = Callable[[Problem, Settings, Fit | None], Learner]
_RETRIES = 4
_USUAL_WEIGHTS = 0.1, 100.0


def fit_sgd(problem: Problem, settings: Settings, start: Fit | None = None) -> Fit:
    problem = with_validation(problem, settings)
    learner: LearnerType = OnlineLearner if settings.device == "cpu" else GpuLearner
    learner = beside(problem.examples, learner)
    if start is None and settings.device == "cpu" and (problem.drifts or problem.by_request):
        learner = partial(averaged, learner)
    if start is not None and problem.by_request:
        start = as_learnt(start, problem.levels)
    fit = fit_online(_with_light_rows(problem), settings, start, learner)
    if problem.by_request:
        return levelled(fit, problem, start)
    return calibrated(fit, problem) if start is None and problem.loss is None else fit


def beside(examples: ExampleSource, kind: LearnerType) -> LearnerType:
    """This kind of learner, run where the examples are."""
    return partial(examples.learner, kind) if isinstance(examples, RemoteExamples) else kind


def averaged(kind: LearnerType, problem: Problem, settings: Settings, start: Fit | None) -> Learner:
    """Where a few features are in every row, the last steps leave noise that an average lacks."""
    return AveragedLearner(kind(problem, settings, start), None)


def fit_online(
    problem: Problem, settings: Settings, start: Fit | None, learner: LearnerType
) -> Fit:
    """Online passes, at a lower learning rate each time that they diverge."""
    chosen = with_defaults(problem, settings)
    if chosen.optimizer != "ftrl":  # FTRL's penalties are on the scale of the weights as given.
        problem = _with_usual_weights(problem)
    for _ in range(_RETRIES if settings.learning_rate is None else 1):
        assert chosen.learning_rate is not None
        try:
            return run_epochs(
                learner(problem, chosen, start),
                chosen,
                problem.examples.n_rows,
                validator(problem, chosen),
            )
        except DivergedError:
            logger.info("Training diverged at a learning rate of %g.", chosen.learning_rate)
            chosen = replace(chosen, learning_rate=chosen.learning_rate / 10)
    raise InputError("training diverged; lower the learning rate, or use the adagrad optimizer")


@dataclass(frozen=True)
class _Changed:
    """A stream whose chunks are each changed in a way that keeps the mean label."""

    source: ExampleSource
    change: Callable[[Examples], Examples]
    n_rows: int
    mean_label: float

    def chunks(self, random: np.random.Generator) -> Iterator[Examples]:
        return map(self.change, self.source.chunks(random))


def _changed(problem: Problem, change: Callable[[Examples], Examples]) -> Problem:
    source, sample = problem.examples, problem.sample()
    if isinstance(source, Examples):
        return replace(problem, examples=change(source))
    n_rows = source.n_rows * change(sample).n_rows // sample.n_rows
    return replace(problem, examples=_Changed(source, change, n_rows, source.mean_label))


def _with_light_rows(problem: Problem) -> Problem:
    """Rows that each stand for many, cut into lighter copies: one step can go only so far."""
    weights = problem.sample().weights
    if weights is None or (weights % 1).any() or weights.mean() < 2:
        return problem
    copies = max(defaults.MOST_COPIED_ROWS / problem.examples.n_rows, defaults.FEWEST_COPIES)
    heaviest = max(weights.mean() / copies, 1)

    def cut(examples: Examples) -> Examples:
        assert examples.weights is not None
        counts = np.ceil(examples.weights / heaviest).clip(1).astype(np.int64)
        light = replace(examples, weights=examples.weights / counts)
        return light.take(np.repeat(np.arange(examples.n_rows), counts))

    return _changed(problem, cut)


def weight_factor(mean: float) -> float:
    """Tiny row weights would stall the steps, and huge ones overflow. Only their ratios matter."""
    return 1.0 if not mean or _USUAL_WEIGHTS[0] <= mean <= _USUAL_WEIGHTS[1] else 1 / mean


def _with_usual_weights(problem: Problem) -> Problem:
    weights = problem.sample().weights
    if weights is None or (factor := weight_factor(float(weights.mean()))) == 1:
        return problem
    return _changed(problem, lambda each: replace(each, weights=np.asarray(each.weights) * factor))


def with_defaults(problem: Problem, settings: Settings) -> Settings:
    """Fill in what the settings leave open."""
    optimizer = settings.optimizer or ("ftrl" if settings.l1 else "adagrad")
    if settings.l1 and optimizer != "ftrl":
        raise InputError(f"the {optimizer} optimizer has no L1 penalty; use ftrl")
    own = FAMILIES[settings.model].online
    return replace(settings, solver="sgd", optimizer=optimizer).filled(
        rank=own.rank,
        epochs=defaults.MOST_EPOCHS if problem.validation is not None else _blind_epochs(problem),
        learning_rate=defaults.PLAIN_SGD_RATE if optimizer == "sgd" else own.rate(problem.row_size),
        l2=1.0 if optimizer == "ftrl" else 0.0,
        factor_l2=own.penalty(max(problem.examples.n_rows, 1)),
        init_stdev=defaults.INIT_STDEV,
    )


def _blind_epochs(problem: Problem) -> int:
    """Passes to make with nothing to stop on: small data needs many, and rare ids overfit."""
    rows = problem.examples.n_rows
    enough = max(5, math.ceil(50_000 / rows))
    safe = 1 + rows // problem.n_features if problem.n_features > 1000 else defaults.MOST_EPOCHS
    return min(enough, safe, defaults.MOST_EPOCHS)
