"""Narrowing a large catalogue to the few items that can be among one request's best."""

from collections.abc import Callable

import numpy as np
from numpy.typing import NDArray

from linrank.kernels.retrieval import MOST_STEPS, OCTET, Rounded, screen
from linrank.kernels.rows import Doubles, Floats, Positions
from linrank.kernels.simd import LANES, aligned_zeros
from linrank.runtime import spans

_BLOCK_ROWS = 256 * LANES
_FEWEST_ITEMS, _LONGEST_LIST = 4096, 128  # Beyond these, scoring every item is as quick.


def is_worth_screening(n_items: int, top: int) -> bool:
    return n_items >= _FEWEST_ITEMS and top <= _LONGEST_LIST


class Screen:
    """For scores that are an item's constant plus a product of vectors. Threads may share it."""

    def __init__(self, vectors: Floats, constants: Doubles) -> None:
        self._n_items, self._width = vectors.shape
        n_rows, width = self._n_items + -self._n_items % LANES, self._width + -self._width % OCTET
        counts = aligned_zeros((n_rows // LANES, width // 2, LANES, 2), np.int8)
        steps, padded = np.zeros((2, n_rows), np.float32)
        padded[: self._n_items] = constants
        for start, stop in spans(n_rows, _BLOCK_ROWS):
            block = vectors[start:stop]
            block = np.pad(block, ((0, stop - start - len(block)), (0, width - self._width)))
            step = steps[start:stop] = np.abs(block).max(axis=1) / np.float32(MOST_STEPS)
            rounded = np.rint(block / np.where(step, step, 1)[:, None]).astype(np.int8)
            panels = rounded.reshape(-1, LANES, width // 2, 2).swapaxes(1, 2)
            counts[start // LANES : stop // LANES] = panels
        self._items = Rounded(counts, steps, padded)

    def contenders(self, vector: Floats, allowed: NDArray[np.bool_] | None, top: int) -> Positions:
        """Some of the allowed items, in order, among which are the ``top`` best."""
        allowed = np.ones(self._n_items, bool) if allowed is None else allowed
        found, best = np.empty(self._n_items, np.int64), np.empty(top, np.int64)
        bounds = np.empty((2, self._n_items + LANES), np.float32)
        scratch = np.zeros(2 * self._items.counts.shape[1], np.int16), bounds[0], bounds[1]
        count = screen(self._items, vector[: self._width], allowed, best, found, scratch)
        return found[:count].copy()


class LazyScreen:
    """Rounding a catalogue takes as long as many requests, so it waits for a second one."""

    def __init__(self) -> None:
        self._screen: Screen | None = None
        self.is_due = False

    def get(self, make: Callable[[], Screen]) -> Screen | None:
        if self._screen is None and self.is_due:
            self._screen = make()
        self.is_due = True
        return self._screen
