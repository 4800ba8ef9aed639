"""Choosing the penalty for a log of positives, from a few brief trials."""

from collections.abc import Callable

from linrank.solvers import Fit

_FIRST_PENALTY = 0.02
_DOUBLINGS = range(-3, 3)  # Of the first penalty: how far the trials may walk.
_DOUBT = 300  # A trial of this many requests is believed by half.
_LONGER_FIT = 0.25  # The best penalty grows as this power of the passes.


def best_penalty(
    trial: Callable[[float], Fit], n_requests: int, lengthening: float
) -> tuple[Fit, float]:
    """The best trial, and the penalty for a fit with ``lengthening`` times a trial's passes.

    Trials walk in doublings while NDCG improves, and a parabola through the best three gives the
    peak. The fewer the requests, the noisier that is, and the nearer it stays to the first penalty.
    """
    best, place = trial(_FIRST_PENALTY), 0
    ndcgs = {0: best.history[-1]["ndcg"]}
    for direction in (1, -1):
        while (step := place + direction) in _DOUBLINGS and step not in ndcgs:
            fit = trial(_FIRST_PENALTY * 2.0**step)
            ndcgs[step] = fit.history[-1]["ndcg"]
            if ndcgs[step] > ndcgs[place]:
                best, place = fit, step
    below, above = (ndcgs[place] - ndcgs.get(place + side, ndcgs[place]) for side in (-1, 1))
    offset = (below - above) / (2 * (below + above)) if below and above else 0
    doublings = (place + offset) * n_requests / (n_requests + _DOUBT)
    return best, float(f"{_FIRST_PENALTY * 2.0**doublings * lengthening**_LONGER_FIT:.2g}")
