"""Narrowing a large catalogue to the few items that can be among one request's best."""

import numpy as np
from numpy.typing import NDArray

from linrank.kernels.retrieval import STRIP, Rounded, screen
from linrank.kernels.rows import Doubles, Floats, Positions
from linrank.kernels.simd import aligned_zeros
from linrank.runtime import spans

_BLOCK_ROWS = 64 * STRIP
_MOST_STEPS = 127
_FEWEST_ITEMS, _LONGEST_LIST = 4096, 128  # Beyond these, scoring every item is as quick.


def is_worth_screening(n_items: int, top: int) -> bool:
    return n_items >= _FEWEST_ITEMS and top <= _LONGEST_LIST


class Screen:
    """For scores that are an item's constant plus a product of vectors. Threads may share it."""

    def __init__(self, vectors: Floats, constants: Doubles) -> None:
        self._n_items, width = vectors.shape
        n_strips = -(-self._n_items // STRIP)
        counts = aligned_zeros((n_strips, width, STRIP), np.int8)
        steps, padded = np.zeros((2, n_strips * STRIP), np.float32)
        padded[: self._n_items] = constants
        for start, stop in spans(len(steps), _BLOCK_ROWS):
            block = vectors[start:stop]
            block = np.pad(block, ((0, stop - start - len(block)), (0, 0)))
            strips = block.reshape(-1, STRIP, width).swapaxes(1, 2).copy()
            step = np.abs(strips).max(axis=1, keepdims=True) / np.float32(_MOST_STEPS)
            counts[start // STRIP : stop // STRIP] = np.rint(strips / np.where(step, step, 1))
            steps[start:stop] = step.ravel()
        self._items = Rounded(counts, steps, padded)

    def contenders(self, vector: Floats, allowed: NDArray[np.bool_] | None, top: int) -> Positions:
        """Some of the allowed items, in order, among which are the ``top`` best."""
        allowed = np.ones(self._n_items, bool) if allowed is None else allowed
        found, best = np.empty(self._n_items, np.int64), np.empty(top, np.int64)
        bounds = np.empty((2, self._n_items + STRIP), np.float32)
        vector = vector[: self._items.counts.shape[1]]
        return found[: screen(self._items, vector, allowed, best, found, bounds)].copy()
