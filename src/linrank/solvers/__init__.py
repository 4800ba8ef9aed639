"""From examples to weights. ``fit`` is the way in, for the estimators and ``Ranker`` alike."""

from collections.abc import Callable

from linrank.config import Settings
from linrank.solvers.auto import fit_auto
from linrank.solvers.exact import fit_exact, fit_gd
from linrank.solvers.problem import Fit, Problem
from linrank.solvers.sgd import fit_sgd
from linrank.solvers.sweeps.als import fit_als
from linrank.solvers.sweeps.mcmc import fit_mcmc

SOLVERS: dict[str, Callable[[Problem, Settings, Fit | None], Fit]] = {
    "auto": fit_auto,
    "sgd": fit_sgd,
    "exact": fit_exact,
    "gd": fit_gd,
    "als": fit_als,
    "mcmc": fit_mcmc,
}


def fit(problem: Problem, settings: Settings, start: Fit | None = None) -> Fit:
    """Learn weights. Given ``start``, go on from its weights and optimiser state."""
    problem.check(settings)
    return SOLVERS[settings.solver](problem, settings, start)
