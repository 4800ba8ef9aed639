"""Averaging a learner's weights over its passes, which removes the noise of large steps."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

from linrank.model.storage import Arrays
from linrank.model.weights import Weights
from linrank.solvers.passes import Learner

_RECENCY = 3  # Pass t counts about as t³ (Shamir and Zhang, 2013).


class AveragedLearner:
    """A learner whose current weights are the average of another's after each pass.

    ``watch`` is called after each pass with its number and those weights.
    """

    def __init__(self, learner: Learner, watch: Callable[[int, Weights], None] | None) -> None:
        self._learner, self._watch, self._passes = learner, watch, 0

    def run_pass(self, advance: Callable[[float], None]) -> None:
        self._learner.run_pass(advance)
        self._passes += 1
        latest, _ = self._learner.current(copy=self._passes == 1)
        if self._passes == 1:
            self._mean = latest
        else:
            kept = (self._passes - 1) / (self._passes + _RECENCY)
            for name, mean in _arrays(self._mean).items():  # In place: they may be gigabytes.
                mean -= getattr(latest, name)
                mean *= kept
                mean += getattr(latest, name)
        if self._watch:
            self._watch(self._passes, self._mean)

    def current(self, copy: bool) -> tuple[Weights, Arrays]:
        arrays = {name: mean.copy() if copy else mean for name, mean in _arrays(self._mean).items()}
        return replace(self._mean, **arrays), self._learner.current(copy)[1]


def _arrays(weights: Weights) -> dict[str, Any]:
    arrays = {name: getattr(weights, name) for name in ("bias", "linear", "factors")}
    return {name: array for name, array in arrays.items() if array is not None}
