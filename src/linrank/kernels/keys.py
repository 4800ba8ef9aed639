"""A hash table from 64-bit keys to consecutive codes, with open addressing.

``table`` has a power-of-two number of rows, each a key and its code plus one; zero marks a
free row.
"""

from typing import Any

import numpy as np

from linrank.kernels.intrinsics import prefetch
from linrank.kernels.jit import inline, kernel
from linrank.kernels.rows import Codes, Positions

ABSENT = -1
_AHEAD = 16


@inline
def scramble(word: Any) -> Any:
    """SplitMix64's finaliser: one-to-one, and each bit in moves every bit out."""
    word = (word ^ (word >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    word = (word ^ (word >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    return word ^ (word >> np.uint64(31))


@inline
def _home(table: Positions, key: Any) -> Any:
    return scramble(np.uint64(key)) & np.uint64(len(table) - 1)


@inline
def _row_for(table: Positions, keys: Positions, position: int) -> Any:
    """The row that holds the key, or the free row where it belongs."""
    prefetch(table, 2 * np.intp(_home(table, keys[min(position + _AHEAD, len(keys) - 1)])))
    row = _home(table, keys[position])
    while table[row, 0] != keys[position] and table[row, 1] != 0:
        row = (row + np.uint64(1)) & np.uint64(len(table) - 1)
    return row


@kernel
def find_keys(table: Positions, keys: Positions, codes: Codes) -> None:
    for position in range(len(keys)):
        codes[position] = table[_row_for(table, keys, position), 1] - 1


@kernel
def add_keys(
    table: Positions, size: int, keys: Positions, start: int, codes: Codes, firsts: Positions
) -> tuple[int, int]:
    """Code the keys from ``start`` on, until they end or ``firsts`` is full.

    ``firsts[code]`` is set to the position of each new key. Returns the position reached and
    the new size.
    """
    for position in range(start, len(keys)):
        row = _row_for(table, keys, position)
        if table[row, 1] == 0:
            if size == len(firsts):
                return position, size
            firsts[size] = position
            size += 1
            table[row, 0], table[row, 1] = keys[position], size
        codes[position] = table[row, 1] - 1
    return len(keys), size
