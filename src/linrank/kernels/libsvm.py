"""A parser for libsvm (``label index:value …``) and libffm (``label field:index:value …``).

The text ends in a line feed, then padding. Comments start with ``#``.
"""

from typing import Any, NamedTuple

import numpy as np

from linrank.kernels.jit import inline, kernel
from linrank.kernels.rows import Codes, Doubles, Floats, Positions
from linrank.kernels.simd import load_word, prefetch, trailing_zeros
from linrank.kernels.text import DOT, MINUS, SPACE, ZERO, Bytes

FIELD_BITS = 12  # A libffm key is index << FIELD_BITS | field.
FINE, BAD_LABEL, BAD_ENTRY, BAD_VALUE, HUGE_INDEX, HUGE_FIELD = range(6)

NEWLINE, COLON, HASH, PLUS, LOWER_E = b"\n:#+e"
_AHEAD = 32
_ONE_THEN_SPACE = int.from_bytes(b":1 ", "little")
_QID = int.from_bytes(b"qid:", "little")
_NAN = int.from_bytes(b"nan", "little")
_LARGEST_VALUE = float(np.finfo(np.float32).max)
_LARGEST_KEY = np.iinfo(np.int64).max
_POWERS = 10.0 ** np.arange(309)
_TENS = 10 ** np.arange(19, dtype=np.int64)


class Parsed(NamedTuple):
    labels: Doubles
    offsets: Positions
    keys: Positions
    values: Floats
    qids: Positions  # Shape (2, rows): where the digits after a row's ``qid:`` start and end.


@inline
def _byte(text: Bytes, position: int) -> int:
    return text[np.uintp(position)]


@inline
def _is_digit(text: Bytes, position: int) -> Any:
    return np.uint8(_byte(text, position) - ZERO) < 10


@inline
def _integer(text: Bytes, position: int) -> tuple[Any, int]:
    """The digits' value, or −1 if it passes 63 bits, and where they end."""
    # Up to eight digits at once, with no branch on their number.
    word = load_word(text, position) ^ np.uint64(0x3030303030303030)
    others = (word | (word + np.uint64(0x7676767676767676))) & np.uint64(0x8080808080808080)
    digits = trailing_zeros(others) >> 3
    word <<= np.uint64((64 - 8 * digits) & 63)
    word = (word * np.uint64(10 << 8 | 1) >> np.uint64(8)) & np.uint64(0x00FF00FF00FF00FF)
    word = (word * np.uint64(100 << 16 | 1) >> np.uint64(16)) & np.uint64(0x0000FFFF0000FFFF)
    value: Any = np.int64(word * np.uint64(10000 << 32 | 1) >> np.uint64(32))
    position += digits
    while digits == 8 and _is_digit(text, position):
        digit = np.int64(_byte(text, position)) - ZERO
        value = value * 10 + digit if 0 <= value <= (_LARGEST_KEY - digit) // 10 else -1
        position += 1
    return value, position


@inline
def _index(text: Bytes, position: int) -> tuple[Any, int]:
    """``_integer``, by branches for one or two digits: predicted, they let parsing run ahead."""
    if _is_digit(text, position):
        first = np.int64(_byte(text, position)) - ZERO
        if _byte(text, position + 1) == COLON:
            return first, position + 1
        if _byte(text, position + 2) == COLON and _is_digit(text, position + 1):
            return 10 * first + _byte(text, position + 1) - ZERO, position + 2
    return _integer(text, position)


@inline
def _sign(text: Bytes, position: int) -> tuple[int, int]:
    byte = _byte(text, position)
    return -1 if byte == MINUS else 1, position + (byte in (MINUS, PLUS))


@inline
def _decimal(text: Bytes, position: int) -> tuple[float, int]:
    """A decimal number that fits a float32, or NaN, and where it ends."""
    sign, position = _sign(text, position)
    mantissa = exponent = digits = 0
    in_fraction = False
    while True:
        if _is_digit(text, position):
            digits += 1
            if mantissa < 10**17:
                mantissa = mantissa * 10 + _byte(text, position) - ZERO
                exponent -= in_fraction
            elif not in_fraction:
                exponent += 1
        elif _byte(text, position) == DOT and not in_fraction:
            in_fraction = True
        else:
            break
        position += 1
    if _byte(text, position) | 32 == LOWER_E:
        direction, start = _sign(text, position + 1)
        written, position = _integer(text, start)
        if position == start or written < 0:
            return np.nan, position
        exponent += direction * min(written, 1 << 40)
    scale = _POWERS[min(abs(exponent), len(_POWERS) - 1)]
    value = mantissa * scale if exponent >= 0 else mantissa / scale
    ended = _byte(text, position) <= SPACE or _byte(text, position) == HASH
    return sign * value if digits and ended and value <= _LARGEST_VALUE else np.nan, position


@inline
def _value(text: Bytes, start: int) -> tuple[float, int]:
    """``_decimal``, with a short cut for plain numbers such as 17 and -0.25."""
    negative = _byte(text, start) == MINUS
    first = start + negative
    if _byte(text, first + 1) == DOT and _is_digit(text, first):
        mantissa, dot = np.int64(_byte(text, first)) - ZERO, first + 1
    else:
        mantissa, dot = _integer(text, first)
    end, places, fraction = dot, 0, 0
    if _byte(text, dot) == DOT:
        fraction, end = _integer(text, dot + 1)
        places = end - dot - 1
    if not _is_digit(text, end - 1) or dot == first or end - first > 18 or _byte(text, end) > SPACE:
        return _decimal(text, start)
    scale = _TENS[np.uintp(places)]
    return (1 - 2 * negative) * (mantissa * scale + fraction) / scale, end


@inline
def _next_token(text: Bytes, position: int) -> int:
    """Skip blanks and any comment, up to a token or the line feed."""
    while _byte(text, position) <= SPACE and _byte(text, position) != NEWLINE:
        position += 1
    if _byte(text, position) == HASH:
        while _byte(text, position) != NEWLINE:
            position += 1
    return position


@kernel
def parse_lines(
    text: Bytes, position: int, end: int, with_fields: bool, with_labels: bool, out: Parsed
) -> tuple[int, int, int]:
    """Returns the number of rows, a fault or FINE, and where the faulty token starts."""
    rows = count = 0
    out.offsets[0] = 0
    while position < end:
        token = _next_token(text, position)
        if _byte(text, token) == NEWLINE:
            position = token + 1
            continue
        out.labels[rows], position = _decimal(text, token) if with_labels else (0.0, token)
        if np.isnan(out.labels[rows]):
            return rows, BAD_LABEL, token
        out.qids[0, rows] = out.qids[1, rows] = 0
        while True:
            token = _next_token(text, position)
            if _byte(text, token) == NEWLINE:
                break
            key, position = _index(text, token)
            if position == token or _byte(text, position) != COLON:
                _, position = _integer(text, token + 4)
                is_qid = load_word(text, token) & np.uint64(0xFFFFFFFF) == _QID
                if is_qid and position > token + 4 and _byte(text, position) <= SPACE:
                    out.qids[0, rows], out.qids[1, rows] = token + 4, position
                    continue
                return rows, BAD_ENTRY, token
            if with_fields:
                field, start = key, position + 1
                key, position = _integer(text, start)
                if position == start or _byte(text, position) != COLON:
                    return rows, BAD_ENTRY, token
                if not 0 <= field < 1 << FIELD_BITS:
                    return rows, HUGE_FIELD, token
                key = key << FIELD_BITS | field if 0 <= key < 1 << (63 - FIELD_BITS) else -1
            if key < 0:
                return rows, HUGE_INDEX, token
            if load_word(text, position) & np.uint64(0xFFFFFF) == _ONE_THEN_SPACE:
                value, position = 1.0, position + 3
            else:
                value, position = _value(text, position + 1)
                if np.isnan(value):
                    return rows, BAD_ENTRY if _byte(text, position) == COLON else BAD_VALUE, token
            out.keys[np.uintp(count)], out.values[np.uintp(count)] = key, value
            if np.float32(value) != 0:
                count += 1
        position = token + 1
        rows += 1
        out.offsets[rows] = count
    return rows, FINE, end


@kernel
def are_ascending(offsets: Positions, keys: Positions) -> bool:
    """Whether the keys rise along every row, so that none stands twice."""
    falls = 0
    for row in range(len(offsets) - 1):
        for entry in range(np.uintp(offsets[row] + 1), np.uintp(offsets[row + 1])):
            falls += keys[entry] <= keys[entry - np.uintp(1)]
    return falls == 0


@kernel
def number_directly(
    keys: Positions, shift: int, table: Any, distinct: Positions, size: int, codes: Codes
) -> int:
    """Number keys without hashing. An index's entry in ``table`` is its code plus one, then its
    field in the lowest ``shift`` bits; or zero.

    ``distinct[code]`` is set to each new key. Returns the new number of distinct keys, or −1 if
    an index lies past the table or stands in two fields.
    """
    field_bits = (1 << shift) - 1
    for position in range(len(keys)):
        prefetch(table, keys[np.uintp(min(position + _AHEAD, len(keys) - 1))] >> shift)
        key = keys[position]
        index = np.uintp(key >> shift)
        if index >= np.uintp(len(table)):
            return -1
        if table[index] == 0:
            distinct[np.uintp(size)] = key
            size += 1
            table[index] = size << shift | key & field_bits
        if (table[index] ^ key) & field_bits:
            return -1
        codes[position] = (table[index] >> shift) - 1
    return size


@kernel
def parse_numbers(text: Bytes, ends: Positions, counts: Positions, numbers: Floats) -> None:
    """The numbers between blanks, and how many come before each end. A word is infinite."""
    position = count = 0
    for cell in range(len(ends)):
        while position < ends[cell]:
            if _byte(text, position) > SPACE:
                start = position
                value, position = _value(text, start)
                if value != value or _byte(text, position) > SPACE:
                    while _byte(text, position) > SPACE:
                        position += 1
                    start = _sign(text, start)[1]
                    letters = (load_word(text, start) | np.uint64(0x202020)) & np.uint64(0xFFFFFF)
                    value = np.nan if position == start + 3 and letters == _NAN else np.inf
                numbers[np.uintp(count)] = value
                count += 1
            position += 1
        counts[cell] = count
