"""Picking each request's best items out of the whole catalogue's scores."""

import numpy as np

from linrank.kernels.jit import kernel
from linrank.kernels.rows import Codes, Floats, Rows, entries, feature_at

_BLOCK = 64


@kernel
def pick_best(scores: Floats, had: Rows, best: Codes) -> None:
    """Fill ``best[r]`` with the items of the highest ``scores[r]``, other than those in ``had``.

    Ties keep the items' order. Places that no item is left for stay as they are. The scores of
    the items that were had are overwritten.
    """
    for request in range(len(scores)):
        own, top = scores[request], best[request]
        for entry in entries(had, request):
            if feature_at(had, entry) < len(own):
                own[feature_at(had, entry)] = -np.inf
        count, floor = 0, np.float32(-np.inf)
        for start in range(0, len(own), _BLOCK):
            block, contenders = own[start : start + _BLOCK], False
            for item in range(len(block)):  # With no branch, this loop becomes vectors.
                contenders |= block[item] > floor
            for item in range(start, start + contenders * len(block)):
                if own[item] > floor:
                    count = min(count + 1, len(top))
                    place = count - 1
                    while place and own[top[place - 1]] < own[item]:
                        top[place] = top[place - 1]
                        place -= 1
                    top[place] = item
                    if count == len(top):
                        floor = own[top[count - 1]]
