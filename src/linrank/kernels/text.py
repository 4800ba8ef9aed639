"""Cells as spans of UTF-8: their quotes, lists, words and 64-bit keys, and a table of keys' codes.

``table`` has a power-of-two number of rows, each a key and its code plus one; zero marks a
free row.

``data`` runs at least PADDING bytes past every span, so that whole words can be read.
"""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from linrank.kernels.jit import inline, kernel
from linrank.kernels.rows import Codes, Positions
from linrank.kernels.simd import load_word, prefetch, trailing_zeros

ABSENT = -1
_AHEAD = 16
Bytes = NDArray[np.uint8]
PADDING = 8
SPACE, DOT, ZERO, NINE, MINUS, COMMA, BAR, OPEN, CLOSE, QUOTE, APOSTROPHE = b" .09-,|[]\"'"
LINE_FEED, RETURN, BACKSLASH = b"\n\r\\"
NOT_FINITE = 0  # The key of any row of floats that holds a NaN or an infinity.
_INFINITY, _MAGNITUDE = np.uint32(0x7F800000), np.uint32(0x7FFFFFFF)  # A float's bits.
# Thai and Lao; and from kana, through Han, to Hangul. Spaces do not bound their words.
UNSPACED = (0x0E00, 0x0EFF), (0x3040, 0xD7FF)
_LOW_BITS, _HIGH_BITS = np.uint64(0x0101010101010101), np.uint64(0x8080808080808080)
_TRUE, _FALSE = (int.from_bytes(word, "little") for word in (b"true", b"false"))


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
def fingerprint_floats(bits: NDArray[np.uint32], keys: Positions) -> None:
    """A key per row, in which −0 is 0. It is a sum, so that many floats are mixed at once."""
    for row in range(len(bits)):
        key, largest = np.uint64(0), np.uint32(0)
        for place in range(bits.shape[1]):
            magnitude = np.uint32(bits[row, place] & _MAGNITUDE)
            largest = max(largest, magnitude)
            word = np.uint64(bits[row, place] if magnitude else magnitude)
            key += scramble(word | np.uint64(place) << np.uint64(32))
        keys[row] = np.int64(key) | 1 if largest < _INFINITY else NOT_FINITE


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


@inline
def _ends_cell(byte: int, separator: int) -> bool:
    return (byte == separator) | (byte == LINE_FEED) | (byte == RETURN)


@kernel
def has_regular_quotes(lines: Bytes, separator: int) -> bool:
    """Whether quotes only enclose cells, or are doubled. Polars would drop any others."""
    is_open = False
    for position in range(len(lines)):
        if lines[position] == QUOTE:
            # The text ends in a line feed, which also stands before its first byte.
            outside = lines[position + 1 if is_open else position - 1]
            if not (_ends_cell(outside, separator) or outside == QUOTE):
                return False
            is_open = not is_open
    return not is_open


@kernel
def has_a_row_a_line(lines: Bytes, separator: int, closing: NDArray[np.bool_]) -> bool:
    """If so, no quote is needed to hold a cell together, and none may join lines.

    ``closing`` is set for each column in which a quote may be the last of a cell.
    """
    width = len(closing)
    cells, start = 1, 0
    for position in range(len(lines)):
        cells += lines[position] == separator
        if lines[position] == QUOTE and cells <= width:
            after = lines[position + 1]
            closing[cells - 1] |= _ends_cell(after, separator) | (after == SPACE)
        if lines[position] == LINE_FEED:
            if cells != width and position - start > (lines[start] == RETURN):
                return False
            cells, start = 1, position + 1
    return True


@inline
def _quoted_cell(lines: Bytes, start: int, separator: int) -> tuple[int, bool]:
    """Where a cell that this quote opens closes, or −1; and whether it holds an escaped quote."""
    before = lines[start - 1]
    if before != separator and before != LINE_FEED and before != SPACE:
        return -1, False
    end, has_escapes = start + 1, False
    while end < len(lines) - 1 and lines[end] != QUOTE:
        end += lines[end] == BACKSLASH
        has_escapes |= lines[end] == QUOTE
        end += 1
    if end >= len(lines) - 1:
        return -1, False
    after = end + 1
    while lines[after] == SPACE and separator != SPACE:
        after += 1
    return (end, has_escapes) if _ends_cell(lines[after], separator) else (-1, False)


@kernel
def double_escaped_quotes(lines: Bytes, separator: int, out: Bytes) -> int:
    """Respell the cells that escape a quote by a backslash, and return the length of it all."""
    length, end, has_escapes, is_escaped = 0, -1, False, False
    for position in range(len(lines)):
        byte = lines[position]
        if byte == QUOTE and position > end:
            end, has_escapes = _quoted_cell(lines, position, separator)
        if byte == BACKSLASH and has_escapes and position < end:
            if is_escaped:
                is_escaped = False
                continue
            is_escaped = lines[position + 1] == BACKSLASH
            byte = lines[position + 1] if lines[position + 1] == QUOTE else byte
        out[np.uintp(length)] = byte
        length += 1
    return length


@inline
def _decoded(data: Bytes, position: int) -> tuple[int, int]:
    """The code point here, at most U+FFFF, and its length in bytes."""
    word: Any = np.int64(load_word(data, position))
    lead, second, third = word & 0xFF, word >> 8 & 0x3F, word >> 16 & 0x3F
    if lead < 0x80:
        return lead, 1
    if lead < 0xE0:
        return (lead & 0x1F) << 6 | second, 2
    if lead < 0xF0:
        return (lead & 0x0F) << 12 | second << 6 | third, 3
    return 0xFFFF, 4


@inline
def _write(data: Bytes, position: int, code: int) -> int:
    """Put a code point here as UTF-8, and return where it ends."""
    if code < 0x80:
        data[np.uintp(position)] = code
        return position + 1
    if code < 0x800:
        data[position], data[position + 1] = 0xC0 | code >> 6, 0x80 | code & 0x3F
        return position + 2
    data[position], data[position + 1] = 0xE0 | code >> 12, 0x80 | code >> 6 & 0x3F
    data[position + 2] = 0x80 | code & 0x3F
    return position + 3


@kernel
def split_words(
    data: Bytes, bounds: Positions, letters: Codes, out: Bytes, offsets: Positions, spans: Positions
) -> None:
    """Text i's words, respelled by ``letters``, are ``spans[:, offsets[i]:offsets[i + 1]]``.

    They lie in ``out``. In an UNSPACED script, each character is a word, and so is each pair.
    A character whose letter is 0 is passed over.
    """
    (first, last), (later_first, later_last) = UNSPACED
    count = end = 0
    for text in range(len(bounds) - 1):
        position, in_word, neighbour = bounds[text], False, -1
        while position < bounds[text + 1]:
            code, length = _decoded(data, position)
            code, position = letters[np.uintp(code)], position + length
            if code == SPACE:
                in_word, neighbour = False, -1
            if code <= SPACE:
                continue
            start, end = end, _write(out, end, code)
            is_unspaced = first <= code <= last or later_first <= code <= later_last
            if is_unspaced and neighbour >= 0:
                spans[0, count], spans[1, count] = neighbour, end
                count += 1
            if is_unspaced or not in_word:
                spans[0, count] = start
                count += 1
            spans[1, np.uintp(count - 1)] = end
            in_word, neighbour = not is_unspaced, start if is_unspaced else -1
        offsets[text + 1] = count
