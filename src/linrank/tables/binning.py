"""Cutting a column of numbers into bins."""

import numpy as np

from linrank.kernels.rows import Doubles, Positions

DEFAULT_BINS = 64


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
