"""Going on online from weights that any solver made."""

from dataclasses import replace

from linrank.kernels.rows import Floats
from linrank.solvers.problem import Fit, Problem
from linrank.solvers.settings import Settings


def resumed(start: Fit, problem: Problem, asked: Settings, counts: Floats) -> tuple[Fit, Settings]:
    """The state and settings with which to learn new rows. ``counts`` are features' old rows."""
    old = start.settings
    running = {name: getattr(asked, name) for name in ("n_jobs", "device", "seed")}
    if old.solver == "sgd":
        return start, replace(old, epochs=asked.epochs or 1, early_stopping=False, **running)
    return start, Settings(
        old.model,
        "sgd",
        start.weights.rank or None,
        asked.epochs or 1,
        early_stopping=False,
        **running,
    )
