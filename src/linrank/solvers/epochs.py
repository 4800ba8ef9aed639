"""The one loop over epochs, with validation and early stopping, for every solver."""

import math
from collections.abc import Callable, Iterator
from dataclasses import replace
from typing import Any, Protocol

from linrank import defaults
from linrank.config import Settings
from linrank.metrics.pointwise import default_metric
from linrank.models.family import Weights
from linrank.progress import track
from linrank.solvers.problem import Fit
from linrank.storage import Arrays

Notes = dict[str, float]  # An epoch's entry in the history. A true "converged" ends the fit.


class Learner(Protocol):
    def run_epoch(self, advance: Callable[[float], None]) -> Notes | None:
        """Learn from every row once, calling ``advance`` with each count of rows done."""

    def current(self, copy: bool) -> tuple[Weights, Arrays]:
        """The weights and optimiser state. Without ``copy``, the next epoch may change them."""


def run_epochs(
    learner: Learner,
    settings: Settings,
    n_rows: int,
    loss_of: Callable[[Weights], float] | None = None,
) -> Fit:
    """Run ``settings.epochs`` epochs, or fewer if they converge or ``loss_of`` stops falling."""
    assert settings.epochs is not None
    history: list[Notes] = []
    best, best_epoch, best_loss = None, settings.epochs, math.inf
    is_small = n_rows < defaults.NOISY_VALIDATION_ROWS
    patience = settings.patience or defaults.PATIENCE[is_small]
    with track(f"Training {settings.model.upper()}", settings.epochs * n_rows) as advance:
        for epoch in range(1, settings.epochs + 1):
            history.append({"epoch": epoch} | (learner.run_epoch(advance) or {}))
            if history[-1].get("converged"):
                break
            if loss_of is None:
                continue
            weights = learner.current(copy=False)[0]
            name, loss = settings.metric or default_metric(weights.task), loss_of(weights)
            del weights  # It may be a copy.
            if math.isnan(loss):
                continue
            history[-1][name] = abs(loss)
            if loss + defaults.LEAST_GAIN * abs(loss) < best_loss:
                best = None  # Free the old copy before making the next.
                best = learner.current(copy=epoch < settings.epochs)
                best_epoch, best_loss = epoch, loss
            elif epoch - best_epoch >= patience:
                break
    weights, state = best or learner.current(copy=False)
    return Fit(weights, replace(settings, epochs=best_epoch, early_stopping=False), history, state)


class Iterations:
    """A ``Learner`` of an iterator that yields parameters and notes, the last of them converged."""

    def __init__(
        self, steps: Iterator[tuple[Any, Notes]], weights_of: Callable[[Any], Weights]
    ) -> None:
        self._steps, self._weights_of = steps, weights_of

    def run_epoch(self, advance: Callable[[float], None]) -> Notes:
        self.parameters, notes = next(self._steps)
        advance(1)
        return notes

    def current(self, copy: bool) -> tuple[Weights, Arrays]:
        return self._weights_of(self.parameters), {}


class AveragedLearner:
    """A learner whose current weights are the average of another's after each pass.

    ``watch`` is called after each pass with its number and those weights, and may give notes.
    """

    def __init__(
        self, learner: Learner, watch: Callable[[int, Weights], Notes | None] | None
    ) -> None:
        self._learner, self._watch, self._passes = learner, watch, 0

    def run_epoch(self, advance: Callable[[float], None]) -> Notes | None:
        self._learner.run_epoch(advance)
        self._passes += 1
        latest, _ = self._learner.current(copy=self._passes == 1)
        if self._passes == 1:
            self._mean = latest
        else:
            kept = (self._passes - 1) / (self._passes + defaults.AVERAGING_RECENCY)
            for name, mean in _arrays(self._mean).items():  # In place: they may be gigabytes.
                mean -= getattr(latest, name)
                mean *= kept
                mean += getattr(latest, name)
        return self._watch(self._passes, self._mean) if self._watch else None

    def current(self, copy: bool) -> tuple[Weights, Arrays]:
        arrays = {name: mean.copy() if copy else mean for name, mean in _arrays(self._mean).items()}
        return replace(self._mean, **arrays), self._learner.current(copy)[1]


def _arrays(weights: Weights) -> dict[str, Any]:
    arrays = {name: getattr(weights, name) for name in ("bias", "linear", "factors")}
    return {name: array for name, array in arrays.items() if array is not None}
