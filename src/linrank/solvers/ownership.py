"""Which group of an online learner owns each feature, and where in memory its weights lie."""

from typing import NamedTuple

import numpy as np

from linrank.kernels.arranging import Owners
from linrank.kernels.rows import Codes, Positions

_ROWS_IN_CACHE = 1000
_COMMON_BYTES = 8 << 20  # About what a processor's cache of page addresses covers.
_COMMON_ROWS = 64  # A feature in fewer would not repay its move.
_FEWEST_COMMON = 1000  # The pages of fewer stay in that cache wherever they lie.


class Ownership(NamedTuple):
    """Each feature's group, and its place in an order where each group's features are together.

    Hardware prefetchers take lines that lie near the ones in use, so groups whose weights were
    interleaved would keep stealing each other's.
    """

    groups: int
    owners: Owners
    places: Codes
    is_renumbered: bool = True  # False if every feature's place is its number.


def one_owner(n_features: int) -> Ownership:
    places = np.arange(n_features, dtype=np.int32)
    return Ownership(1, np.zeros(n_features, np.uint8), places, is_renumbered=False)


def share_features(counts: Positions, n_rows: int, groups: int) -> Ownership:
    """Give each feature to a group, so that groups get about as many entries in every row.

    Features are cut into runs with one entry a row on average, which are the fields of one-hot
    data. The costliest run goes to the group with the least work, and so on down.
    """
    if groups == 1:
        return one_owner(len(counts))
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


def common_first(ownership: Ownership, counts: Positions, feature_bytes: int) -> Ownership:
    """Put each group's commonest features in its first places. Only those in their way move too.

    Scattered among rare ones, each would lie in a page of its own, and finding a page can take
    longer than a feature's step.
    """
    groups, owners, places, _ = ownership
    most = _COMMON_BYTES // feature_bytes
    if (
        len(counts) <= most
        or len(common := np.flatnonzero(counts >= _COMMON_ROWS)) < _FEWEST_COMMON
    ):
        return ownership
    common = common[np.argsort(-counts[common])[:most]]
    moved, first = places.copy(), 0
    for group in range(groups):
        own, members = common[owners[common] == group], owners == group
        end = first + len(own)
        is_in_the_way = members & (places < end)
        is_in_the_way[own] = False
        moved[is_in_the_way] = places[own[places[own] >= end]]
        moved[own] = np.arange(first, end)
        first += int(np.count_nonzero(members))
    return Ownership(groups, owners, moved)
