"""From examples to weights. ``fit`` is the way in, for estimators, ``Ranker`` and Spark alike."""

from linrank.solvers.dispatch import fit
from linrank.solvers.problem import Examples, Fit, Problem
from linrank.solvers.settings import Settings

__all__ = ["Examples", "Fit", "Problem", "Settings", "fit"]
