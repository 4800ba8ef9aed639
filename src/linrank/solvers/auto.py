"""Choosing a solver."""

from linrank.solvers.problem import Fit, Problem
from linrank.solvers.settings import Settings
from linrank.solvers.sgd import fit_sgd


def fit_auto(problem: Problem, settings: Settings, start: Fit | None = None) -> Fit:
    return fit_sgd(problem, settings, start)
