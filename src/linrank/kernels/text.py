"""Strings as spans of UTF-8 bytes: string i is ``data[starts[i]:ends[i]]``.

``data`` runs at least PADDING bytes past every span, so that whole words can be read.
"""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from linrank.kernels.intrinsics import load_word, trailing_zeros
from linrank.kernels.jit import inline, kernel
from linrank.kernels.keys import scramble
from linrank.kernels.rows import Positions

Bytes = NDArray[np.uint8]
PADDING = 8
SPACE, DOT, ZERO, NINE, MINUS, COMMA, BAR, OPEN, CLOSE, QUOTE, APOSTROPHE = b" .09-,|[]\"'"
_LOW_BITS, _HIGH_BITS = np.uint64(0x0101010101010101), np.uint64(0x8080808080808080)
_TRUE, _FALSE = (int.from_bytes(word, "little") for word in (b"true", b"false"))


@inline
def _trimmed(data: Bytes, start: int, end: int) -> tuple[int, int]:
    while start < end and data[np.uintp(start)] <= SPACE:
        start += 1
    while start < end and data[np.uintp(end - 1)] <= SPACE:
        end -= 1
    return start, end


@inline
def _without_zero_fraction(data: Bytes, start: int, end: int) -> int:
    """Where an integer written as 17.0 ends; ``end`` for any other text."""
    dot = end - 1
    while dot > start and data[np.uintp(dot)] == ZERO:
        dot -= 1
    if dot <= start + (data[start] == MINUS) or dot == end - 1 or data[np.uintp(dot)] != DOT:
        return end
    for position in range(start + (data[start] == MINUS), dot):
        if not ZERO <= data[position] <= NINE:
            return end
    return dot


@inline
def _is_truth(data: Bytes, start: int, length: int) -> bool:
    """Whether the text is true or false, in any letter case."""
    word = load_word(data, start) | np.uint64(0x2020202020)
    return (length == 4 and word & np.uint64(0xFFFFFFFF) == _TRUE) or (
        length == 5 and word & np.uint64(0xFFFFFFFFFF) == _FALSE
    )


@inline
def _normalised(data: Bytes, start: int, end: int) -> tuple[int, int]:
    start, end = _trimmed(data, start, end)
    if _is_truth(data, start, end - start):
        for letter in range(start, end):
            data[letter] |= 32
    return start, _without_zero_fraction(data, start, end)


@inline
def _key(data: Bytes, start: int, end: int) -> Any:
    length = end - start
    rest = length & 7
    key = load_word(data, end - rest) & ((np.uint64(1) << np.uint64(8 * rest)) - np.uint64(1))
    key |= np.uint64(rest) << np.uint64(56)
    if length >= 8:
        key = scramble(key) + np.uint64(length)
        for word in range(start, end - rest, 8):
            key = scramble(key ^ load_word(data, word))
        key |= np.uint64(1) << np.uint64(63)
    return key


@kernel
def normalise(data: Bytes, starts: Positions, ends: Positions) -> None:
    """In place, make " 17 " and "17.0" into "17", and "TRUE" into "true"."""
    for position in range(len(starts)):
        starts[position], ends[position] = _normalised(data, starts[position], ends[position])


@kernel
def fingerprint(data: Bytes, starts: Positions, ends: Positions, keys: Positions) -> None:
    """A key per string: its very bytes if it has under eight, else a negative 63-bit hash."""
    for position in range(len(starts)):
        keys[position] = _key(data, starts[position], ends[position])


@kernel
def fingerprint_joined(data: Bytes, keys: Positions) -> int:
    """Both steps, for strings that each end in a zero. Returns where the last one ends."""
    end = -1
    for position in range(len(keys)):
        start = end = end + 1
        length = 8
        while length == 8:
            word = load_word(data, end)
            length = trailing_zeros((word - _LOW_BITS) & ~word & _HIGH_BITS) >> 3
            end += length
        first, last = _normalised(data, start, end)
        keys[position] = _key(data, first, last)
    return end


@kernel
def gather(data: Bytes, starts: Positions, offsets: Positions, packed: Bytes) -> None:
    """Copy string i to ``packed[offsets[i]:offsets[i + 1]]``."""
    for position in range(len(starts)):
        for byte in range(offsets[position + 1] - offsets[position]):
            packed[offsets[position] + byte] = data[starts[position] + byte]


@kernel
def split_lists(
    data: Bytes, starts: Positions, ends: Positions, offsets: Positions, spans: Positions
) -> None:
    """Cut ``a|b`` and ``[a, 'b']`` into items; list i gets ``spans[:, offsets[i]:offsets[i + 1]]``.

    Items that ``spans`` has no room for are only counted.
    """
    count = 0
    for position in range(len(starts)):
        start, end = starts[position], ends[position]
        bracketed = end - start >= 2 and data[start] == OPEN and data[end - 1] == CLOSE
        separator = COMMA if bracketed else BAR
        start, end = start + bracketed, end - bracketed
        while start < end:
            start, end = _trimmed(data, start, end)
            stop = start
            quoted = bracketed and (data[start] == QUOTE or data[start] == APOSTROPHE)
            if quoted:
                stop += 1
                while stop < end and data[stop] != data[start]:
                    stop += 1
            while stop < end and data[stop] != separator:
                stop += 1
            first, last = _trimmed(data, start, stop)
            if quoted and last - first >= 2 and data[last - 1] == data[first]:
                first, last = first + 1, last - 1
            if count < spans.shape[1]:
                spans[0, count], spans[1, count] = first, last
            count += 1
            start = stop + 1
        offsets[position + 1] = count
