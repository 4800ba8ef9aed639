"""Sends a problem to the solver that its settings name."""

from importlib import import_module
from typing import cast

from linrank.errors import InputError
from linrank.kernels.libsvm import FIELD_BITS
from linrank.metrics import METRICS
from linrank.solvers.problem import Fit, Problem
from linrank.solvers.settings import Settings

MAX_FIELDS = 1 << FIELD_BITS


def fit(problem: Problem, settings: Settings, start: Fit | None = None) -> Fit:
    """Learn weights. Given ``start``, go on from its weights and optimiser state."""
    check_problem(problem, settings)
    name = "gpu" if settings.device == "cuda" and settings.solver != "auto" else settings.solver
    # Solvers load on demand, since each brings its own kernels and libraries.
    solve = getattr(import_module(f"linrank.solvers.{name}"), f"fit_{name}")
    return cast(Fit, solve(problem, settings, start))


def check_problem(problem: Problem, settings: Settings) -> None:
    if not problem.examples.n_rows or not problem.n_features:
        raise InputError("there are no rows or no features to learn from; check the input")
    if settings.metric is not None and problem.task not in METRICS[settings.metric].tasks:
        fitting = ", ".join(name for name, each in METRICS.items() if problem.task in each.tasks)
        raise InputError(f"{settings.metric} is no {problem.task} metric; choose one of {fitting}")
    if settings.model != "ffm":
        return
    if problem.task == "multiclass":
        raise InputError("FFM takes two classes or a number; for several classes, use FM or LR")
    if problem.fields is None:
        raise InputError("FFM needs the field of each feature, as in a libffm file; or use FM")
    if problem.n_fields > MAX_FIELDS:
        raise InputError(f"{problem.n_fields} fields pass the limit of {MAX_FIELDS}; use FM")
