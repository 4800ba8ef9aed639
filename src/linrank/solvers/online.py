"""Epochs of SGD, AdaGrad or FTRL on the CPU."""

from collections.abc import Callable, Iterator
from functools import partial
from itertools import pairwise, starmap
from typing import NamedTuple

import numpy as np

from linrank import defaults
from linrank.config import Settings
from linrank.errors import LinrankError
from linrank.features.timeline import grouped
from linrank.kernels.arranging import count_by_owner, deal_by_owner
from linrank.kernels.losses import TASK_LOSSES
from linrank.kernels.optimizers import AdaGrad, Ftrl, Optimizer, Sgd, start_duals
from linrank.kernels.rows import (
    ROWS_PER_CALL,
    Codes,
    Floats,
    Positions,
    Rows,
    offsets_of,
    take_numbers,
)
from linrank.kernels.simd import LANES
from linrank.kernels.solvers.online import Batches, new_workspace, train_batches
from linrank.models.family import FAMILIES, Weights
from linrank.runtime import by_slices, core_count, parallel_map, read_ahead, spans, thread_count
from linrank.solvers.ownership import Ownership
from linrank.solvers.parameters import Forgetting, Parameters
from linrank.solvers.problem import Examples, Fit, Problem, random_order
from linrank.storage import Arrays

_WORK_PER_CALL = 1 << 22  # Vectors of weights: some tens of milliseconds.
_WORK_PER_GROUP = 12  # Vectors a row. With less, groups spend more on meeting than they save.
_WORK_FOR_TWO = 16  # Two have only each other to meet.
_MOST_GROUPS = 16
_ROWS_WORTH_GROUPS = 20_000
_MANY_ROWS = 400_000
_LEAST_POLLS = 1 << 19  # A millisecond or two, in which another thread can wake.
_POLLS_PER_VECTOR = 1  # A poll takes somewhat less than a vector's step.
_LONGEST_REST = 64


class DivergedError(LinrankError):
    """The weights are no longer finite."""


class _Arranged(NamedTuple):
    batches: Batches
    spans: Positions  # [block, batch, 2]: a batch's first row and its end, which may be the same


class OnlineLearner:
    """A ``Learner`` for settings whose every choice is made."""

    def __init__(self, problem: Problem, settings: Settings, start: Fit | None = None) -> None:
        self._problem, self._settings = problem, settings
        self._random = np.random.default_rng(settings.seed)
        sample = problem.sample()
        family = FAMILIES[settings.model]
        shape = family.block_shape(1, 1, settings.rank or 1, problem.n_fields, planes=1)
        vectors = problem.outputs * -(-shape[2] // LANES)  # That hold a feature: a measure of work.
        self._work_per_row = 1 + sample.rows.n_entries * vectors // sample.n_rows
        groups = self._group_count(sample, start, vectors, family.is_field_aware)
        counts = sample.rows.feature_counts(problem.n_features, settings.n_jobs)
        self._parameters = Parameters(problem, settings, sample, groups, start, LANES, counts)
        self._model = self._parameters.kernel_model()
        self._optimizer = start_optimizer(settings, self._model.slots, start)
        row_length = sample.rows.n_entries // (sample.n_rows * self._parameters.ownership.groups)
        self._usual_batch = most = usual = self._batch_size(groups)
        if problem.by_request:
            most += defaults.LONGEST_LIST
            usual += min(sample.n_rows // (1 + int(sample.request_codes.max())), most)
        self._workspace = new_workspace(
            groups, most, problem.outputs, self._model.memo_size(), usual * row_length
        )
        self._loss = problem.loss or TASK_LOSSES[problem.task](problem.outputs)
        self._runner = GroupRunner(groups)
        self._arranged: _Arranged | None = None
        self._forgetting, self._passes = Forgetting(problem, settings, start), 0
        self._counts = counts if sample is problem.examples else None  # Saves counting again.

    def run_epoch(self, advance: Callable[[float], None]) -> None:
        parameters, outputs = self._parameters, self._problem.outputs
        self._forgetting.begin_epoch(parameters.shrink)
        with parameters.training_units():
            self._workspace.biases[:, :outputs] = parameters.biases
            for batches, batch_spans in self._chunks():
                self._learn(batches, batch_spans, advance)
                del batches  # Before the next are read.
            parameters.biases[:] = self._workspace.biases[0, :outputs]
        self._passes += 1
        if self._passes == self._settings.epochs:
            self._arranged = None  # This makes room for the copy that ``current`` may take.
        if not parameters.are_finite():
            raise DivergedError

    def current(self, copy: bool) -> tuple[Weights, Arrays]:
        return self._parameters.current(copy)

    def _chunks(self) -> Iterator[tuple[Batches, Positions]]:
        """An epoch's rows, and their batches. Threads that have no group get the next ready."""
        examples = self._problem.examples
        if isinstance(examples, Examples):
            self._arranged = self._arranged or self._arrange(examples)
            return iter([self._shuffled(self._arranged)])
        chunks = map(self._shuffled, map(self._arrange, examples.chunks(self._random)))
        has_spare = self._workspace.groups < thread_count(self._settings.n_jobs)
        return read_ahead(chunks, self._settings.n_jobs if has_spare else 1)

    def _group_count(
        self, sample: Examples, start: Fit | None, vectors: int, by_plane: bool
    ) -> int:
        problem, settings = self._problem, self._settings
        if by_plane and start is not None:
            return start.weights.planes
        if problem.examples.n_rows * vectors < _ROWS_WORTH_GROUPS:
            return 1
        # Groups share out either each feature's vectors, or each row's entries.
        pieces = vectors if by_plane else sample.rows.n_entries // sample.n_rows
        work = self._work_per_row
        worthwhile = max(work // _WORK_PER_GROUP, 1 + (work >= _WORK_FOR_TWO))
        most = max(1, min(thread_count(settings.n_jobs), pieces // 2, worthwhile, _MOST_GROUPS))
        return -(-pieces // -(-pieces // most)) if pieces else 1  # The fewest that are as fast.

    def _batch_size(self, groups: int) -> int:
        """A power of two. Groups meet once a batch, but scores lag updates by a batch or two."""
        if groups == 1 and self._problem.examples.n_rows < _ROWS_WORTH_GROUPS:
            return 1
        rows = (256 if groups == 1 else 1536 * groups) // self._work_per_row
        is_long = self._problem.examples.n_rows >= _MANY_ROWS
        most = (16 if is_long else 4) if groups == 1 else (64 if is_long else 32)
        return 1 << min(max(rows, 1), most).bit_length() - 1

    def _arrange(self, chunk: Examples) -> _Arranged:
        """Shuffle the rows, and lay them out for the groups."""
        parameters, n_jobs = self._parameters, self._settings.n_jobs
        if not self._passes:
            counts, self._counts = self._counts, None
            if counts is None:
                counts = chunk.rows.feature_counts(self._problem.n_features, n_jobs)
            self._forgetting.count(counts)
            parameters.start_features(counts)
        chunk = parameters.in_training_units(chunk)
        order, list_sizes = random_order(chunk.n_rows, self._random, n_jobs), np.zeros(0, np.int32)
        if self._problem.by_request:
            order, list_sizes = _in_lists(chunk.request_codes, order, self._random)
        rows = deal_rows(chunk.rows, order, parameters.ownership, n_jobs)
        labels, weights = (
            np.ones(chunk.n_rows, np.float32)
            if each is None
            else take_numbers(each.astype(np.float32), order, n_jobs)
            for each in (chunk.labels, chunk.weights)
        )
        stride = chunk.n_rows if parameters.ownership.groups > 1 else 0
        batches = Batches(rows, stride, labels, weights, list_sizes)
        return _Arranged(batches, _batch_spans(batches, self._usual_batch))

    def _learn(
        self, batches: Batches, batch_spans: Positions, advance: Callable[[float], None]
    ) -> None:
        workspace, n_rows = self._workspace, len(batches.labels)
        bias_rate = self._optimizer.rate if self._settings.fit_intercept else np.float32(0)
        pieces = self._model, self._loss, self._optimizer, bias_rate, batches
        work_per_batch = self._work_per_row * n_rows // len(batch_spans)
        per_call = 1 + _WORK_PER_CALL * workspace.groups // work_per_batch
        for first, last in spans(len(batch_spans), per_call):
            workspace.counters[:] = 0
            work = partial(train_batches, *pieces, batch_spans[first:last], workspace)
            self._runner.run(work, work_per_batch * (last - first))
            advance(n_rows * (last - first) / len(batch_spans))

    def _shuffled(self, arranged: _Arranged) -> tuple[Batches, Positions]:
        """Rows are shuffled once. Each pass shuffles blocks, within which prefetching works."""
        found = arranged.spans[self._random.permutation(len(arranged.spans))].reshape(-1, 2)
        return arranged.batches, found.compress(found[:, 0] < found[:, 1], axis=0)


def _batch_spans(batches: Batches, size: int) -> Positions:
    """As in ``_Arranged``. Batches have about ``size`` rows, and hold lists whole."""
    n_rows = len(batches.labels)
    block = size if n_rows < _ROWS_WORTH_GROUPS else 4096 if n_rows >= _MANY_ROWS else 1024
    bounds = np.arange(0, n_rows + block + size, size).clip(max=n_rows)
    if len(batches.list_sizes):
        firsts = np.append(np.flatnonzero(batches.list_sizes), n_rows)
        bounds = firsts[firsts.searchsorted(bounds)]
    count = -(-n_rows // block) * (block // size)
    return np.stack([bounds[:count], bounds[1 : count + 1]], -1).reshape(-1, block // size, 2)


def _in_lists(
    requests: Codes, order: Positions, random: np.random.Generator
) -> tuple[Positions, Codes]:
    """An order with each request's rows together, and ``Batches.list_sizes`` for it.

    A long request is cut into random lists, since all of a list's steps are taken on old scores.
    """
    n_requests = 1 + int(requests.max())
    shuffled = random.permutation(n_requests).astype(np.int32)[requests[order]]
    together, offsets = grouped(shuffled, n_requests)
    lengths = np.diff(offsets)
    pieces = -(-lengths // defaults.LONGEST_LIST)
    owners = np.repeat(np.arange(n_requests), pieces)
    numbers = np.arange(len(owners)) - offsets_of(pieces)[owners]
    starts = offsets[owners] + numbers * lengths[owners] // pieces[owners]
    sizes = np.zeros(len(order), np.int32)
    sizes[starts] = np.diff(starts, append=len(order))
    return order[together], sizes


def start_optimizer(settings: Settings, slots: Floats, start: Fit | None) -> Optimizer:
    """The settings' optimiser. Given ``start``, FTRL's slots are set to hold its weights."""
    shared = np.array([settings.learning_rate, settings.l2, settings.factor_l2], np.float32)
    if settings.optimizer != "ftrl":
        return (Sgd if settings.optimizer == "sgd" else AdaGrad)(*shared)
    ftrl = Ftrl(*shared, l1=np.float32(settings.l1))  # type: ignore[misc]
    if start is not None:
        start_duals(ftrl, slots)
    return ftrl


def deal_rows(rows: Rows, order: Positions, ownership: Ownership, n_jobs: int | None) -> Rows:
    """The rows in this order, once for each group, with only the entries that it owns."""
    groups, owners, places, is_renumbered = ownership
    if groups == 1:
        return rows.take(order, n_jobs, places if is_renumbered else None)
    counts = np.zeros((rows.n_rows, groups), np.int32)
    offsets = np.zeros(groups * rows.n_rows + 1, np.int64)
    stops = offsets[1:].reshape(groups, -1)

    def count(span: slice) -> None:
        count_by_owner(rows, span.start, span.stop, owners, counts)

    def add_up(span: slice) -> Positions:
        """Each group's entries in the span, whose rows' ends count from its start."""
        return np.cumsum(counts.take(order[span], axis=0).T, axis=1, out=stops[:, span])[:, -1]

    by_slices(count, rows.n_rows, ROWS_PER_CALL, n_jobs)
    pieces = list(starmap(slice, spans(rows.n_rows, ROWS_PER_CALL)))
    starts = offsets_of(np.ravel(parallel_map(add_up, pieces, n_jobs), order="F"))
    dealt = rows.blank_like(starts)._replace(offsets=offsets)

    def deal(number: int) -> None:
        span, own_starts = pieces[number], starts[number : -1 : len(pieces)]
        stops[:, span] += own_starts[:, None]
        ends = np.pad(own_starts, (0, 64))[:groups]  # Spare room keeps threads apart.
        deal_by_owner(rows, order[span], owners, places, dealt, ends)

    parallel_map(deal, range(len(pieces)), n_jobs)
    return dealt


class GroupRunner:
    """Runs groups side by side while that pays, and on one thread while the cores are busy.

    The result is the same either way.
    """

    def __init__(self, groups: int) -> None:
        self._threads = min(groups, core_count())
        bounds = [groups * thread // self._threads for thread in range(self._threads + 1)]
        self._groups = groups
        self._shares = list(pairwise(bounds))
        self._rest = self._next_rest = 0

    def run(self, work: Callable[[tuple[int, int], int], bool], vectors: int) -> None:
        """Finish ``work(groups, patience)``, which returns False when it tires of waiting.

        A thread stops before it could have stepped the others' share of the ``vectors`` itself.
        """
        if (threads := self._threads) > 1 and not self._rest:
            patience = _LEAST_POLLS + _POLLS_PER_VECTOR * (vectors - vectors // threads)
            if all(parallel_map(lambda share: work(share, patience), self._shares, threads)):
                self._next_rest //= 8
                return
            # One stall may be chance. A second soon after it means that the cores are busy.
            self._rest = self._next_rest + 1
            self._next_rest = min(8 * self._next_rest + 7, _LONGEST_REST)
        self._rest = max(self._rest - 1, 0)
        work((0, self._groups), 0)
