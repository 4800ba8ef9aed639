"""Splitting a pass among groups that own weights, and running the groups on threads."""

import itertools
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from linrank.kernels.arranging import Owners, count_by_owner, deal_by_owner
from linrank.kernels.rows import Codes, Positions, Rows, offsets_of
from linrank.threads import core_count, parallel_map, spans

_ROWS_PER_CALL = 1 << 16
_PATIENCE = 1 << 21  # Polls: a few milliseconds.
_LONGEST_REST = 64
_ROWS_IN_CACHE = 1000


class Ownership(NamedTuple):
    """Each feature's group, and its place in an order where each group's features are together.

    Hardware prefetchers take lines that lie near the ones in use, so groups whose weights were
    interleaved would keep stealing each other's.
    """

    groups: int
    owners: Owners
    places: Codes


def share_features(counts: Positions, n_rows: int, groups: int) -> Ownership:
    """Give each feature to a group, so that groups get about as many entries in every row.

    Features are cut into runs with one entry a row on average, which are the fields of one-hot
    data. The costliest run goes to the group with the least work, and so on down.
    """
    if groups == 1:
        return Ownership(1, np.zeros(len(counts), np.uint8), np.arange(len(counts), dtype=np.int32))
    runs = (np.cumsum(counts) - np.maximum(counts, 1)).clip(0) // n_rows
    # A rare feature's weights have left the cache by the time that it comes again.
    costs = np.bincount(runs, counts * (1 + (counts < n_rows / _ROWS_IN_CACHE)))
    loads, run_owners = np.zeros(groups), np.zeros(len(costs), np.uint8)
    for run in np.argsort(-costs, kind="stable"):
        run_owners[run] = loads.argmin()
        loads[run_owners[run]] += costs[run]
    owners = run_owners[runs]
    places = np.empty(len(counts), np.int32)
    places[np.argsort(owners, kind="stable")] = np.arange(len(counts), dtype=np.int32)
    return Ownership(groups, owners, places)


def deal_rows(rows: Rows, order: Positions, ownership: Ownership, n_jobs: int | None) -> Rows:
    """The rows in this order, once for each group, with only the entries that it owns."""
    groups, owners, places = ownership
    if groups == 1:
        return rows.take(order)
    pieces = spans(rows.n_rows, _ROWS_PER_CALL)
    counts = np.zeros((groups, rows.n_rows), np.int64)
    parallel_map(lambda span: count_by_owner(rows, *span, owners, counts), pieces, n_jobs)
    dealt = rows.blank_like(offsets_of(counts.take(order, axis=1).ravel()))

    def deal(span: tuple[int, int]) -> None:
        ends = np.empty(groups + 64, np.int64)[:groups]  # Spare room keeps threads apart.
        deal_by_owner(rows, order, span, owners, places, dealt, ends)

    parallel_map(deal, pieces, n_jobs)
    return dealt


class Crew:
    """Runs groups side by side while that pays, and on one thread while the cores are busy.

    The result is the same either way.
    """

    def __init__(self, groups: int) -> None:
        self._threads = min(groups, core_count())
        bounds = [groups * thread // self._threads for thread in range(self._threads + 1)]
        self._groups = groups
        self._shares = list(itertools.pairwise(bounds))
        self._rest = self._next_rest = 0

    def run(self, work: Callable[[tuple[int, int], int], bool]) -> None:
        """Finish ``work(groups, patience)``, which returns False when it tires of waiting."""
        if self._threads > 1 and not self._rest:
            if all(parallel_map(lambda share: work(share, _PATIENCE), self._shares, self._threads)):
                self._next_rest //= 8
                return
            # One stall may be chance. A second soon after it means that the cores are busy.
            self._rest = self._next_rest + 1
            self._next_rest = min(8 * self._next_rest + 7, _LONGEST_REST)
        self._rest = max(self._rest - 1, 0)
        work((0, self._groups), 0)
