"""Passes of SGD, AdaGrad or FTRL on the CPU."""

from collections.abc import Callable
from functools import partial

import numpy as np

from linrank.errors import LinrankError
from linrank.kernels import losses, optimizers
from linrank.kernels.ffm import packed_shape
from linrank.kernels.rows import Floats, Positions
from linrank.kernels.scoring import memo_size
from linrank.kernels.simd import LANES
from linrank.kernels.training import Batches, new_board, train_batches
from linrank.model.storage import Arrays
from linrank.model.weights import Weights
from linrank.solvers.forgetting import kept_shares
from linrank.solvers.groups import Crew, deal_rows
from linrank.solvers.parameters import Parameters
from linrank.solvers.problem import Examples, Fit, Problem
from linrank.solvers.settings import Settings
from linrank.threads import spans, thread_count

_WORK_PER_CALL = 1 << 22  # Vectors of weights: some tens of milliseconds.
_WORK_PER_GROUP = 12  # Vectors a row. With less, groups spend more on meeting than they save.
_MOST_GROUPS = 16
_ROWS_WORTH_GROUPS = 20_000
_MANY_ROWS = 400_000


class DivergedError(LinrankError):
    """The weights are no longer finite."""


class OnlineLearner:
    """A ``Learner`` for settings whose every choice is made."""

    def __init__(self, problem: Problem, settings: Settings, start: Fit | None = None) -> None:
        self._problem, self._settings = problem, settings
        self._random = np.random.default_rng(settings.seed)
        sample = problem.sample()
        work = sample.rows.n_entries * _vectors(problem, settings)
        self._work_per_row = 1 + work // sample.n_rows
        groups = self._group_count(sample, start)
        self._parameters = Parameters(problem, settings, sample, groups, start)
        self._model = self._parameters.kernel_model()
        self._optimizer = start_optimizer(settings, self._model.slots, start)
        row_length = sample.rows.n_entries // (sample.n_rows * self._parameters.ownership.groups)
        self._board = new_board(
            groups, self._batch_size(groups), problem.outputs, memo_size(self._model), row_length
        )
        self._crew = Crew(groups)
        self._arranged: Batches | None = None
        self._forgetting = settings.forgetting if start is None else 0
        self._counts = np.zeros(problem.n_features, np.int64)  # Rows, in one pass.
        self._passes = 0

    def run_pass(self, advance: Callable[[float], None]) -> None:
        parameters, outputs = self._parameters, self._problem.outputs
        if self._forgetting and self._passes:
            parameters.shrink(*kept_shares(self._counts, self._forgetting))
        with parameters.training_units():
            self._board.biases[:, :outputs] = parameters.biases
            for chunk in self._problem.examples.chunks(self._random):
                self._arranged = self._arranged or self._arrange(chunk)
                self._learn(self._arranged, advance)
                if chunk is not self._problem.examples:
                    self._arranged = None  # A stream's chunk does not come again.
                del chunk  # Before the next one is read.
            parameters.biases[:] = self._board.biases[0, :outputs]
        self._passes += 1
        if self._passes == self._settings.epochs:
            self._arranged = None  # This makes room for the copy that ``current`` may take.
        if not parameters.are_finite():
            raise DivergedError

    def current(self, copy: bool) -> tuple[Weights, Arrays]:
        return self._parameters.current(copy)

    def _group_count(self, sample: Examples, start: Fit | None) -> int:
        problem, settings = self._problem, self._settings
        vectors = _vectors(problem, settings)
        if settings.model == "ffm" and start is not None:
            return start.weights.planes
        if problem.examples.n_rows * vectors < _ROWS_WORTH_GROUPS:
            return 1
        # An FFM's groups share out each feature's vectors; the others', each row's entries.
        pieces = vectors if settings.model == "ffm" else sample.rows.n_entries // sample.n_rows
        worthwhile = min(pieces // 2, self._work_per_row // _WORK_PER_GROUP, _MOST_GROUPS)
        most = max(1, min(thread_count(settings.n_jobs), worthwhile))
        return -(-pieces // -(-pieces // most)) if pieces else 1  # The fewest that are as fast.

    def _batch_size(self, groups: int) -> int:
        """A power of two. Groups meet once a batch, but scores lag updates by a batch or two."""
        if groups == 1 and self._problem.examples.n_rows < _ROWS_WORTH_GROUPS:
            return 1
        rows = (256 if groups == 1 else 1536 * groups) // self._work_per_row
        most = 4 if groups == 1 else 32 if self._problem.examples.n_rows < _MANY_ROWS else 64
        return 1 << min(max(rows, 1), most).bit_length() - 1

    def _arrange(self, chunk: Examples) -> Batches:
        """Shuffle the rows, and lay them out for the groups."""
        parameters = self._parameters
        if self._forgetting and not self._passes:
            self._counts += chunk.rows.feature_counts(len(self._counts))
        parameters.start_features(chunk.rows)
        chunk = parameters.in_training_units(chunk)
        order = self._random.permutation(chunk.n_rows)
        rows = deal_rows(chunk.rows, order, parameters.ownership, self._settings.n_jobs)
        labels = chunk.labels.astype(np.float32)[order]
        weights = np.ones_like(labels)
        if chunk.weights is not None:
            weights[:] = chunk.weights[order]
        return Batches(
            rows, chunk.n_rows if parameters.ownership.groups > 1 else 0, labels, weights
        )

    def _learn(self, batches: Batches, advance: Callable[[float], None]) -> None:
        board, n_rows = self._board, len(batches.labels)
        bias_rate = self._optimizer.rate if self._settings.fit_intercept else np.float32(0)
        pieces = self._model, _loss(self._problem), self._optimizer, bias_rate, batches
        starts = self._batch_starts(n_rows)
        per_call = 1 + _WORK_PER_CALL * board.groups // (self._work_per_row * board.batch_size)
        for first, last in spans(len(starts), per_call):
            board.counters[:] = 0
            self._crew.run(partial(train_batches, *pieces, starts[first:last], board))
            advance(n_rows * (last - first) / len(starts))

    def _batch_starts(self, n_rows: int) -> Positions:
        """Rows are shuffled once. Each pass shuffles blocks, within which prefetching works."""
        block = 4096 if n_rows >= _MANY_ROWS else 1024
        if n_rows < _ROWS_WORTH_GROUPS:
            block = self._board.batch_size
        blocks = self._random.permutation(-(-n_rows // block)) * block
        starts = (blocks[:, None] + np.arange(0, block, self._board.batch_size)).ravel()
        return np.asarray(starts[starts < n_rows])


def _loss(problem: Problem) -> losses.Loss:
    if problem.task == "multiclass":
        return losses.Softmax(problem.outputs)
    return losses.Logistic() if problem.task == "binary" else losses.Squared()


def start_optimizer(settings: Settings, slots: Floats, start: Fit | None) -> optimizers.Optimizer:
    """The settings' optimiser. Given ``start``, FTRL's slots are set to hold its weights."""
    shared = np.array([settings.learning_rate, settings.l2, settings.factor_l2], np.float32)
    if settings.optimizer != "ftrl":
        return (optimizers.Sgd if settings.optimizer == "sgd" else optimizers.AdaGrad)(*shared)
    ftrl = optimizers.Ftrl(*shared, l1=np.float32(settings.l1))  # type: ignore[misc]
    if start is not None:
        optimizers.start_duals(ftrl, slots)
    return ftrl


def _vectors(problem: Problem, settings: Settings) -> int:
    """How many vectors hold one feature's weights: a measure of work."""
    rank = settings.rank or 1
    if settings.model == "ffm":
        return packed_shape(1, problem.n_fields, rank, planes=1)[2] // LANES
    return problem.outputs * -(-rank // LANES)
