"""What a request does for each of its candidates, and picking the best of them."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from linrank.kernels.jit import inline, kernel
from linrank.kernels.rows import (
    Codes,
    Doubles,
    Floats,
    Positions,
    Rows,
    entries,
    feature_at,
    prefetch_row,
    value_at,
)
from linrank.kernels.simd import (
    LANES,
    count_ones,
    load,
    load_first,
    prefetch,
    total,
    trailing_zeros,
    zeros,
)
from linrank.kernels.text import MINUS, ZERO, Bytes

Words = NDArray[np.uint64]

LONGEST_INTEGER = 20  # Bytes, with the sign.
WORD_BITS = 64
_AHEAD, _FEATURES_AHEAD = 8, 24
_BLOCK = 64


@kernel
def spell_integers(numbers: Positions, data: Bytes, starts: Positions, ends: Positions) -> None:
    """Write number i in decimal, as ``data[starts[i]:ends[i]]``."""
    ten = np.uint64(10)
    for position in range(len(numbers)):
        start = ends[position] = (position + 1) * LONGEST_INTEGER
        rest = np.uint64(abs(numbers[position]))
        while rest or start == ends[position]:
            start -= 1
            data[np.uintp(start)] = np.uint64(ZERO) + rest % ten
            rest //= ten
        if numbers[position] < 0:
            start -= 1
            data[start] = MINUS
        starts[position] = start


@kernel
def add_dots(vectors: Floats, chosen: Positions, query: Floats, out: Doubles) -> None:
    """Add ⟨vectors[chosen[i]], query⟩ to ``out[i]``."""
    width = len(query)
    for position in range(len(chosen)):
        prefetch(vectors, chosen[min(position + _AHEAD, len(chosen) - 1)] * width)
        start, sums = chosen[position] * width, zeros()
        for lane in range(0, width, LANES):
            left = width - lane
            sums += load_first(vectors, start + lane, left) * load_first(query, lane, left)
        out[position] += total(sums)


@inline
def _word_and_bit(feature: Any) -> tuple[Any, Any]:
    return np.uint64(feature) >> np.uint64(6), np.uint64(1) << (np.uint64(feature) & np.uint64(63))


@kernel
def mark_features(rows: Rows, chosen: Positions, marks: Words, before: Codes) -> int:
    """Set a bit for each feature of the chosen rows, and count them.

    ``before[w]`` is set to the number of bits before word w, so the features can be numbered.
    """
    for position in range(len(chosen)):
        prefetch_row(rows, chosen, position)
        for entry in entries(rows, chosen[position]):
            word, bit = _word_and_bit(feature_at(rows, entry))
            marks[word] |= bit
    count = 0
    for word in range(len(marks)):
        before[word] = count
        count += count_ones(marks[word])
    return count


@kernel
def field_gains(
    marks: Words,
    factors: Floats,
    places: Codes,
    lines: Positions,
    query: Floats,
    features: Codes,
    gains: Floats,
) -> None:
    """List the marked ``features`` of an FFM, and the product of each with a query.

    For a feature with ``places[feature]`` = p, ``query[p, n]`` meets the line that lies
    ``lines[p, n]`` floats after the feature's first.
    """
    found = 0
    for word in range(len(marks)):
        rest = marks[word]
        while rest:
            features[np.uintp(found)] = WORD_BITS * word + trailing_zeros(rest)
            found += 1
            rest &= rest - np.uint64(1)
    width, count = factors.shape[2], lines.shape[1]
    for position in range(found):
        feature = np.uint32(features[np.uintp(position)])
        coming = features[np.uintp(min(position + _FEATURES_AHEAD, found - 1))]
        place, sums = np.uint32(places[feature]), zeros()
        for line in range(count):
            offset = lines[place, np.uintp(line)]
            prefetch(factors, coming * width + offset)  # It is nearly always of the same field.
            own = load(factors, np.intp(feature) * width + offset)
            sums += own * load(query, (place * count + line) * LANES)
        gains[np.uintp(position)] = total(sums)


@kernel
def add_gains(
    rows: Rows, chosen: Positions, marks: Words, before: Codes, gains: Floats, out: Doubles
) -> None:
    """Add to ``out[i]`` the gains of row ``chosen[i]``'s features, times their values."""
    for position in range(len(chosen)):
        prefetch_row(rows, chosen, position)
        gain = np.float32(0)
        for entry in entries(rows, chosen[position]):
            word, bit = _word_and_bit(feature_at(rows, entry))
            number = before[word] + count_ones(marks[word] & (bit - np.uint64(1)))
            prefetch(gains, number)  # Keeps LLVM from using gathers, which are slower.
            gain += value_at(rows, entry) * gains[np.uintp(number)]
        out[position] += gain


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


@kernel
def keep_within_limits(
    orders: Positions, groups: Rows, n_candidates: int, room: Codes, kept: Positions
) -> None:
    """Go down each order, and note in ``kept`` the positions whose groups all still have ``room``.

    A candidate has a row of ``groups`` in each run of ``n_candidates``. An order ends at any −1.
    """
    for request in range(len(orders)):
        order, count = orders[request], 0
        for position in range(len(order)):
            if count == kept.shape[1] or order[position] < 0:
                break
            if _take_room(groups, order[position], n_candidates, room, 0) > 0:
                _take_room(groups, order[position], n_candidates, room, 1)
                kept[request, count] = position
                count += 1
        for position in kept[request, :count]:
            _take_room(groups, order[position], n_candidates, room, -1)


@inline
def _take_room(groups: Rows, candidate: int, n_candidates: int, room: Codes, amount: int) -> int:
    """Take some from each of a candidate's groups, and say whether all have any left."""
    least = 1
    for row in range(candidate, len(groups.offsets) - 1, n_candidates):
        for entry in entries(groups, row):
            room[feature_at(groups, entry)] -= amount
            least = min(least, room[feature_at(groups, entry)])
    return least
