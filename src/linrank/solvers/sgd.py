"""The online solver: its defaults, and what it does when a fit diverges."""

import math
from collections.abc import Callable
from dataclasses import replace

from linrank.errors import InputError
from linrank.progress import log
from linrank.solvers.online import DivergedError, OnlineLearner
from linrank.solvers.passes import Learner, run_passes, with_validation
from linrank.solvers.problem import Fit, Problem
from linrank.solvers.settings import Settings

DEFAULT_RANKS = {"lr": None, "fm": 16, "ffm": 4}
_MOST_EPOCHS = 100
_RETRIES = 4


def fit_sgd(
    problem: Problem,
    settings: Settings,
    start: Fit | None = None,
    learner: Callable[[Problem, Settings, Fit | None], Learner] = OnlineLearner,
) -> Fit:
    problem = with_validation(problem, settings)
    chosen = with_defaults(problem, settings)
    for _ in range(_RETRIES if settings.learning_rate is None else 1):
        assert chosen.learning_rate is not None
        try:
            return run_passes(learner(problem, chosen, start), problem, chosen)
        except DivergedError:
            log.info("Training diverged at a learning rate of %g.", chosen.learning_rate)
            chosen = replace(chosen, learning_rate=chosen.learning_rate / 10)
    raise InputError("training diverged; lower the learning rate, or use the adagrad optimizer")


def with_defaults(problem: Problem, settings: Settings) -> Settings:
    """Fill in what the settings leave open."""
    optimizer = settings.optimizer or ("ftrl" if settings.l1 else "adagrad")
    if settings.l1 and optimizer != "ftrl":
        raise InputError(f"the {optimizer} optimizer has no L1 penalty; use ftrl")
    defaults = {
        "rank": DEFAULT_RANKS[settings.model],
        "epochs": _MOST_EPOCHS if problem.validation is not None else _blind_epochs(problem),
        "learning_rate": 0.005 if optimizer == "sgd" else 0.05,
        "l2": 1.0 if optimizer == "ftrl" else 0.0,
        "factor_l2": 2e-3 if settings.model == "fm" else 2e-4,
        "init_stdev": 0.01,
    }
    unset = {name: value for name, value in defaults.items() if getattr(settings, name) is None}
    return replace(settings, solver="sgd", optimizer=optimizer, **unset)  # type: ignore[arg-type]


def _blind_epochs(problem: Problem) -> int:
    """Passes to make with nothing to stop on: small data needs many, and rare ids overfit."""
    rows = problem.examples.n_rows
    enough = max(5, math.ceil(50_000 / rows))
    safe = 1 + rows // problem.n_features if problem.n_features > 1000 else _MOST_EPOCHS
    return min(enough, safe, _MOST_EPOCHS)
