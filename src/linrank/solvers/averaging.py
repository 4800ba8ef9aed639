"""Averaging a learner's weights over its passes, which removes the noise of large steps."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

from linrank.model.storage import Arrays
from linrank.model.weights import Weights
from linrank.solvers.online import OnlineLearner
from linrank.solvers.passes import Learner
from linrank.solvers.problem import Fit, Problem
from linrank.solvers.settings import Settings

_RECENCY = 3  # Pass t counts about as t³ (Shamir and Zhang, 2013).


class AveragedLearner:
    """A learner of this ``kind``, whose current weights are the average of those after each pass.

    ``watch`` is called after each pass with its number and those weights.
    """

    def __init__(
        self,
        problem: Problem,
        settings: Settings,
        start: Fit | None = None,
        watch: Callable[[int, Weights], None] = lambda passes, weights: None,
        kind: Callable[[Problem, Settings, Fit | None], Learner] = OnlineLearner,
    ) -> None:
        self._watch = watch
        self._learner = kind(problem, settings, start)
        self._passes = 0

    def run_pass(self, advance: Callable[[float], None]) -> None:
        self._learner.run_pass(advance)
        self._passes += 1
        latest, _ = self._learner.current(copy=self._passes == 1)
        if self._passes == 1:
            self._mean = latest
        share = (1 + _RECENCY) / (self._passes + _RECENCY)
        for name, mean in self._arrays().items():
            mean += share * (getattr(latest, name) - mean)
        self._watch(self._passes, self._mean)

    def current(self, copy: bool) -> tuple[Weights, Arrays]:
        arrays = {name: mean.copy() if copy else mean for name, mean in self._arrays().items()}
        return replace(self._mean, **arrays), self._learner.current(copy)[1]

    def _arrays(self) -> dict[str, Any]:
        arrays = {name: getattr(self._mean, name) for name in ("bias", "linear", "factors")}
        return {name: array for name, array in arrays.items() if array is not None}
