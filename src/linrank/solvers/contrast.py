"""Online passes over a log of positives, where each drawn negative serves a batch of requests."""

import math
from collections.abc import Callable
from dataclasses import replace
from typing import NamedTuple, cast

import numpy as np

from linrank.kernels.contrasting import BATCH, DRAWS, Pairs, new_scratch, train_pairs
from linrank.kernels.fm import Fm
from linrank.kernels.optimizers import FACTOR_ENERGY, WEIGHT, Ftrl, start_duals
from linrank.kernels.rows import Doubles, Positions, Rows
from linrank.model.storage import Arrays
from linrank.model.weights import Weights
from linrank.solvers.online import DivergedError, optimizer_of
from linrank.solvers.parameters import Parameters
from linrank.solvers.problem import Examples, Fit, Problem
from linrank.solvers.settings import Settings
from linrank.threads import spans

NEGATIVES = 4  # For each positive.
# AdaGrad divides by √(1 + energy). This triples a vector's first steps, as most items get few.
_FIRST_ENERGY = -0.9
_FLOATS_PER_CALL = 1 << 25


class Choices(NamedTuple):
    """The items' own features, a row each, and the chance that each is drawn."""

    rows: Rows
    chances: Doubles


def draw(chances: Doubles, count: int, random: np.random.Generator) -> Positions:
    """Like ``random.choice``, and several times as quick."""
    drawn = np.repeat(np.arange(len(chances)), random.multinomial(count, chances))
    random.shuffle(drawn)
    return drawn


class ContrastLearner:
    """A ``Learner`` of an FM, whose examples are requests, labelled with a row of ``items``.

    In expectation, its loss is that of whole rows with ``NEGATIVES`` drawn for each positive.
    """

    def __init__(
        self, items: Choices, problem: Problem, settings: Settings, start: Fit | None = None
    ) -> None:
        self._items, self._problem = items, problem
        self._random = np.random.default_rng(settings.seed)
        # The labels are no classes, so the bias cannot start from their shares.
        unbiased = replace(settings, fit_intercept=False)
        self._parameters = parameters = Parameters(problem, unbiased, problem.sample(), 1, start)
        if start is None and settings.fit_intercept:
            parameters.biases[:, WEIGHT] = -math.log(NEGATIVES)
        energies = parameters.slots[..., FACTOR_ENERGY]
        energies[energies == 0] = _FIRST_ENERGY
        parameters.start_features(items.rows.take(np.flatnonzero(items.chances)))
        self._model = cast(Fm, parameters.kernel_model())
        self._optimizer = optimizer_of(settings)
        if isinstance(self._optimizer, Ftrl) and start is not None:
            start_duals(self._optimizer, self._model.slots)
        self._scratch, self._has_passed = new_scratch(settings.rank or 1), False

    def run_pass(self, advance: Callable[[float], None]) -> None:
        parameters = self._parameters
        pieces = self._model, self._optimizer, parameters.biases[0, WEIGHT]
        for chunk in self._problem.examples.chunks(self._random):
            if not self._has_passed:
                parameters.start_features(chunk.rows)
            pairs = self._paired(chunk.take(self._random.permutation(chunk.n_rows)))
            n_entries = pairs.requests.n_entries + pairs.had.n_entries + pairs.drawn.n_entries
            work = len(self._scratch.gradient) * (BATCH + n_entries // chunk.n_rows)
            for span in spans(chunk.n_rows, BATCH * (1 + _FLOATS_PER_CALL // (work * BATCH))):
                train_pairs(*pieces, pairs, span, self._scratch)
                advance(span[1] - span[0])
        self._has_passed = True
        if not np.isfinite(parameters.slots).all():
            raise DivergedError

    def current(self, copy: bool) -> tuple[Weights, Arrays]:
        return self._parameters.current(copy)

    def _paired(self, chunk: Examples) -> Pairs:
        rows, chances = self._items
        drawn = draw(chances, -(-chunk.n_rows // BATCH) * DRAWS, self._random)
        weights = np.ones(chunk.n_rows) if chunk.weights is None else chunk.weights
        sides = chunk.rows, rows.take(chunk.labels.astype(np.int64)), rows.take(drawn)
        return Pairs(*sides, weights.astype(np.float32), np.float32(NEGATIVES))
