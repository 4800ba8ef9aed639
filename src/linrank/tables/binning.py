"""Cutting a column of numbers into bins."""

import numpy as np

from linrank.kernels.rows import Doubles, Positions
from linrank.model.fields import are_codes
from linrank.tables.tally import NumberTally

DEFAULT_BINS = 64
_RECURRING, _MERGED_SHARE = 5, 0.2


def bin_edges(distinct: Doubles, counts: Positions, bins: int) -> Doubles:
    """Edges between sorted distinct values, for bins of about equal counts.

    A value common enough to fill a bin gets one to itself, and the others share the rest.
    """
    cuts = np.arange(1, len(distinct))
    if len(distinct) > bins:
        heavy = counts >= counts.sum() / bins
        share = counts[~heavy].sum() / max(bins - heavy.sum(), bins // 2)
        filled = (np.cumsum(np.where(heavy, 0, counts)) - counts / 2) // max(share, 1)
        cuts = cuts[heavy[1:] | heavy[:-1] | (filled[1:] != filled[:-1])]
    return np.array([_round_between(distinct[cut - 1], distinct[cut]) for cut in cuts], np.float64)


def _round_between(low: float, high: float) -> float:
    """A short number strictly between two, so that rounding does not move either across it."""
    for digits in range(1, 17):
        edge = float(f"{low / 2 + high / 2:.{digits}g}")
        if low + (high - low) / 4 < edge < high - (high - low) / 4:
            return edge
    return high


def may_be_codes(tally: NumberTally, edges: Doubles) -> bool:
    """Whether these are whole numbers that recur, many of which share a bin with a commoner one.

    Nothing but the label could tell such codes from a quantity, so the model gets both readings.
    """
    if not (tally.is_exact and len(tally.values) and are_codes(tally.values).all()):
        return False
    recurring = np.where(tally.counts >= _RECURRING, tally.counts, 0)
    commonest = np.zeros(len(edges) + 1, np.int64)
    np.maximum.at(commonest, edges.searchsorted(tally.values, side="right"), recurring)
    return bool(recurring.sum() - commonest.sum() > _MERGED_SHARE * tally.counts.sum())
