"""The online solver: its defaults, and what it does when a fit diverges."""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace

import numpy as np

from linrank.errors import InputError
from linrank.progress import log
from linrank.solvers.batch import filled
from linrank.solvers.intercept import calibrated
from linrank.solvers.online import DivergedError, OnlineLearner
from linrank.solvers.passes import Learner, run_passes, with_validation
from linrank.solvers.problem import Examples, ExampleSource, Fit, Problem
from linrank.solvers.settings import Settings

DEFAULT_RANKS = {"lr": None, "fm": 16, "ffm": 4}
_MOST_EPOCHS = 100
_RETRIES = 4
_MOST_COPIED_ROWS, _FEWEST_COPIES = 500_000, 2
_USUAL_WEIGHTS = 0.1, 100.0


def fit_sgd(
    problem: Problem,
    settings: Settings,
    start: Fit | None = None,
    learner: Callable[[Problem, Settings, Fit | None], Learner] = OnlineLearner,
) -> Fit:
    problem = with_validation(problem, settings)
    fit = fit_passes(_with_light_rows(problem), settings, start, learner)
    return calibrated(fit, problem) if start is None else fit


def fit_passes(
    problem: Problem,
    settings: Settings,
    start: Fit | None,
    learner: Callable[[Problem, Settings, Fit | None], Learner],
) -> Fit:
    """Online passes, at a lower learning rate each time that they diverge."""
    chosen = with_defaults(problem, settings)
    if chosen.optimizer != "ftrl":  # FTRL's penalties are on the scale of the weights as given.
        problem = _with_usual_weights(problem)
    for _ in range(_RETRIES if settings.learning_rate is None else 1):
        assert chosen.learning_rate is not None
        try:
            return run_passes(learner(problem, chosen, start), problem, chosen)
        except DivergedError:
            log.info("Training diverged at a learning rate of %g.", chosen.learning_rate)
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
    copies = max(_MOST_COPIED_ROWS / problem.examples.n_rows, _FEWEST_COPIES)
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
    return filled(
        replace(settings, solver="sgd", optimizer=optimizer),
        rank=DEFAULT_RANKS[settings.model],
        epochs=_MOST_EPOCHS if problem.validation is not None else _blind_epochs(problem),
        learning_rate=settings.learning_rate or _learning_rate(problem, settings, optimizer),
        l2=1.0 if optimizer == "ftrl" else 0.0,
        factor_l2=5e-3 if settings.model == "fm" else 2e-4,
        init_stdev=0.01,
    )


def _learning_rate(problem: Problem, settings: Settings, optimizer: str) -> float:
    """Every entry's step moves an FM's score, so long rows need short steps."""
    if optimizer == "sgd":
        return 0.005
    if settings.model != "fm":
        return 0.05
    return round(min(max(0.2 / math.sqrt(problem.row_length), 0.005), 0.1), 3)


def _blind_epochs(problem: Problem) -> int:
    """Passes to make with nothing to stop on: small data needs many, and rare ids overfit."""
    rows = problem.examples.n_rows
    enough = max(5, math.ceil(50_000 / rows))
    safe = 1 + rows // problem.n_features if problem.n_features > 1000 else _MOST_EPOCHS
    return min(enough, safe, _MOST_EPOCHS)
