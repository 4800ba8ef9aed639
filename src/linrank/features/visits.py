"""Visits, also called sessions: runs of one user's events with no long gap among them."""

import numpy as np
from numpy.typing import NDArray

from linrank import defaults
from linrank.kernels.rows import Doubles, Positions


def visit_starts(
    times: Doubles,
    firsts: Positions,
    are_guests: NDArray[np.bool_] | bool,
    longest_gap: float = defaults.VISIT_GAP,
) -> NDArray[np.bool_]:
    """Which events begin a visit. Each user's lie together and in order, from ``firsts`` on.

    ``are_guests`` marks the user who stands for all that have no id. Those are many people, so
    their events are one visit only if their times are equal.
    """
    gaps = np.diff(times, prepend=-np.inf)
    gaps[firsts] = np.inf
    limits = np.where(are_guests, 0, np.full(len(firsts), longest_gap))
    return gaps > np.repeat(limits, np.diff(firsts, append=len(times)))
