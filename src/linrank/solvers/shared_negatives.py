"""Online passes over a log of positives, where each drawn negative serves a batch of requests."""

import math
from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial
from typing import NamedTuple, cast

import numpy as np

from linrank import defaults
from linrank.config import Settings
from linrank.errors import InputError
from linrank.kernels.fm import Fm
from linrank.kernels.optimizers import FACTOR_ACCUMULATOR, WEIGHT
from linrank.kernels.rows import Doubles, Positions, Rows
from linrank.kernels.simd import LANES
from linrank.kernels.solvers.shared_negatives import BATCH, DRAWS, Pairs, new_scratch, train_pairs
from linrank.models.family import Weights
from linrank.runtime import parallel_map, spans
from linrank.solvers.online import DivergedError, start_optimizer
from linrank.solvers.parameters import Parameters
from linrank.solvers.problem import ExampleSource, Fit, Problem
from linrank.storage import Arrays

_FLOATS_PER_CALL = 1 << 27


class ItemSampler(NamedTuple):
    """The items' own features, a row each, and the chance that each is drawn.

    ``in_time``, they are drawn instead from the requests that are near in time.
    """

    rows: Rows
    chances: Doubles
    in_time: bool = False


def draw(chances: Doubles, count: int, random: np.random.Generator) -> Positions:
    """Like ``random.choice``, and several times as quick."""
    drawn = np.repeat(np.arange(len(chances)), random.multinomial(count, chances))
    random.shuffle(drawn)
    return drawn


class SharedNegativesLearner:
    """A ``Learner`` of an FM, whose examples are requests, labelled with a row of ``items``.

    A label's fraction may give the request's place in the log's time, from 0 to 1.

    In expectation, its loss is that of whole rows with ``NEGATIVES`` drawn for each positive.
    """

    def __init__(
        self, items: ItemSampler, problem: Problem, settings: Settings, start: Fit | None = None
    ) -> None:
        if settings.forgetting:
            raise InputError("an FM of positives only forgets nothing; drop --forgetting")
        self._n_rows, self._n_jobs = problem.examples.n_rows, settings.n_jobs
        # The labels are no classes, so the bias cannot start from their shares.
        unbiased = replace(settings, fit_intercept=False)
        parameters = Parameters(problem, unbiased, problem.sample(), 1, start, LANES)
        self._parameters = parameters
        if start is None and settings.fit_intercept:
            parameters.biases[:, WEIGHT] = -math.log(defaults.NEGATIVES)
        accumulators = parameters.slots[..., FACTOR_ACCUMULATOR]
        accumulators[accumulators == 0] = defaults.FIRST_ACCUMULATOR
        self._n_features, drawable = (
            problem.n_features,
            items.rows.take(np.flatnonzero(items.chances)),
        )
        parameters.start_features(drawable.feature_counts(self._n_features))
        self._model = cast(Fm, parameters.kernel_model())
        self._optimizer = start_optimizer(settings, self._model.slots, start)
        self._scratch, self._has_passed = new_scratch(settings.rank or 1), False
        self._chunks = _paired_chunks(items, problem.examples, settings)
        self._fetch()

    def run_epoch(self, advance: Callable[[float], None]) -> None:
        """While one chunk is learnt, a second thread shuffles the next and draws its negatives."""
        done = 0
        while done < self._n_rows and (pairs := self._coming) is not None:
            jobs: list[Callable[[], None]] = [partial(self._learn, pairs, advance), self._fetch]
            parallel_map(lambda job: job(), jobs, self._n_jobs)
            done += len(pairs.weights)
        self._has_passed = True
        if not np.isfinite(self._parameters.slots).all():
            raise DivergedError

    def current(self, copy: bool) -> tuple[Weights, Arrays]:
        return self._parameters.current(copy)

    def _fetch(self) -> None:
        self._coming = next(self._chunks, None)

    def _learn(self, pairs: Pairs, advance: Callable[[float], None]) -> None:
        if not self._has_passed:
            self._parameters.start_features(pairs.requests.feature_counts(self._n_features))
        bias, n_rows = self._parameters.biases[0, WEIGHT], len(pairs.weights)
        n_entries = pairs.requests.n_entries + pairs.had.n_entries + pairs.drawn.n_entries
        floats_per_batch = BATCH * len(self._scratch.gradient) * (DRAWS + n_entries // n_rows)
        for span in spans(n_rows, BATCH * (1 + _FLOATS_PER_CALL // floats_per_batch)):
            train_pairs(self._model, self._optimizer, bias, pairs, span, self._scratch)
            advance(span[1] - span[0])


def _paired_chunks(
    items: ItemSampler, source: ExampleSource, settings: Settings
) -> Iterator[Pairs]:
    """The chunks of every pass, one after another, each shuffled and with new negatives."""
    random = np.random.default_rng(settings.seed)
    for _ in range(settings.epochs or 1):
        for ordered in source.chunks(random):
            if items.in_time:
                order, drawn = _batches_in_time(ordered.labels, random)
            else:
                order = random.permutation(ordered.n_rows)
                drawn = draw(items.chances, -(-len(order) // BATCH) * DRAWS, random)
            chunk = ordered.take(order)
            had = items.rows.take(chunk.labels.astype(np.int64))
            weights = np.ones(chunk.n_rows) if chunk.weights is None else chunk.weights
            sides = chunk.rows, had, items.rows.take(drawn)
            yield Pairs(*sides, weights.astype(np.float32), np.float32(defaults.NEGATIVES))


def _batches_in_time(labels: Doubles, random: np.random.Generator) -> tuple[Positions, Positions]:
    """An order whose batches are each of one period, and for each some items of that period."""
    items, n_rows = labels.astype(np.int64), len(labels)
    blurred = labels - items + defaults.PERIOD * random.standard_normal(n_rows)
    # Within so fine a step, the order is random. Sorting 16 bits takes one pass.
    shuffled = random.permutation(n_rows)
    steps = (blurred[shuffled] * 20_000).astype(np.int16)
    order = shuffled[np.argsort(steps, kind="stable")]
    firsts = np.append(random.permutation(n_rows // BATCH), n_rows // BATCH) * BATCH
    reach = int(defaults.PERIOD * n_rows) + BATCH
    near = np.abs(firsts[:, None] + random.integers(-reach, reach, (len(firsts), DRAWS)))
    places = (firsts[:, None] + np.arange(BATCH)).ravel()[:n_rows]
    return order[places], items[
        order[np.abs(n_rows - 1 - np.abs(n_rows - 1 - near)) % n_rows]
    ].ravel()
