"""What the solvers that see every row at once do first."""

from dataclasses import replace
from typing import Any

from linrank.errors import InputError
from linrank.solvers.problem import Examples, Problem
from linrank.solvers.settings import Settings


def filled(settings: Settings, **defaults: Any) -> Settings:
    """The settings, with these values wherever they left the choice open."""
    unset = {name: value for name, value in defaults.items() if getattr(settings, name) is None}
    return replace(settings, **unset)


def in_memory(problem: Problem, settings: Settings) -> Examples:
    if not isinstance(problem.examples, Examples):
        raise InputError(f"the {settings.solver} solver needs every row in memory; use sgd")
    return problem.examples
