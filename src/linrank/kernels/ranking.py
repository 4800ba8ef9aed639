"""What a request does for each of its candidates, and picking the best of them."""

from typing import Any, cast

import numpy as np
from numpy.typing import NDArray

from linrank.kernels.history import FIRST, add_as_of, share_between_knots, to_statistics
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
    QUAD,
    count_ones,
    load,
    load_first,
    number_at,
    prefetch,
    stay_scalar,
    store,
    store_word,
    total,
    trailing_zeros,
    zeros,
)
from linrank.kernels.text import MINUS, ZERO, Bytes

Words = NDArray[np.uint64]

LONGEST_INTEGER = 24  # Bytes, with the sign, in whole words.
WORD_BITS = 64
_AHEAD, _FEATURES_AHEAD = 8, 24
_BLOCK = 64
_ZEROS = ZERO * 0x0101010101010101
# A kernel cannot call another, but can take in its body.
_add_as_of, _to_statistics, _share_between_knots = (
    inline(cast(Any, each).py_func) for each in (add_as_of, to_statistics, share_between_knots)
)


@inline
def _digits(number: Any) -> Any:
    """The eight decimal digits of a number under 10⁸, a byte each, the first lowest.

    It is halved three times, with all its parts divided at once by a product and a shift.
    """
    word = number // 10_000 | (number % 10_000) << 32
    high = (word * 10_486 >> 20) & 0x7F_0000_007F
    word = high | (word - 100 * high) << 16
    high = (word * 103 >> 10) & 0xF_000F_000F_000F
    return high | (word - 10 * high) << 8


@kernel
def spell_integers(numbers: Positions, data: Bytes, starts: Positions, ends: Positions) -> None:
    """Write number i in decimal, as ``data[starts[i]:ends[i]]``."""
    base = np.uint64(10**8)
    for position in range(len(numbers)):
        start = ends[position] = (position + 1) * LONGEST_INTEGER
        rest, digits = np.uint64(abs(numbers[position])), 0
        while rest or start == ends[position]:
            start, digits, rest = start - 8, _digits(np.int64(rest % base)), rest // base
            store_word(data, start, digits + _ZEROS)
        start += min(trailing_zeros(np.uint64(digits)) >> 3, 7)
        if numbers[position] < 0:
            start -= 1
            data[start] = MINUS
        starts[position] = start


@kernel
def add_dots(vectors: Floats, chosen: Positions, query: Floats, out: Doubles) -> None:
    """Add ⟨vectors[chosen[i]], query⟩ to ``out[i]``."""
    width = vectors.shape[1]
    for position in range(len(chosen)):
        coming = chosen[np.uintp(min(position + _AHEAD, len(chosen) - 1))] * width
        start, sums = chosen[position] * width, zeros()
        for lane in range(0, width, LANES):
            left = width - lane
            prefetch(vectors, coming + lane)
            sums += load_first(vectors, start + lane, left) * load_first(query, lane, left)
        out[position] += total(sums)


@inline
def _joined(rows: Rows, row: int, factors: Floats, lane: int, summed: Any) -> tuple[float, Any]:
    """Add a row to some lanes of an FM's Σ xᵢvᵢ. Returns what its pairs there add, and the sum."""
    rank, gain = factors.shape[1], 0.0
    for entry in entries(rows, row):
        own = load_first(factors, np.intp(feature_at(rows, entry)) * rank + lane, rank - lane)
        gain += np.float64(value_at(rows, entry)) * total(own * summed)
        summed += value_at(rows, entry) * own
    return gain, summed


@inline
def _linear_terms(rows: Rows, row: int, linear: Floats) -> float:
    gain = 0.0
    for entry in entries(rows, row):
        stay_scalar()
        gain += np.float64(value_at(rows, entry)) * linear[feature_at(rows, entry)]
    return gain


@kernel
def fm_left(rows: Rows, linear: Floats, factors: Floats, vector: Floats) -> float:
    """The constant of one row of an FM. It also fills ``vector``, which is padded."""
    for entry in entries(rows, 0):
        prefetch(factors, np.intp(feature_at(rows, entry)) * factors.shape[1])
    constant = _linear_terms(rows, 0, linear)
    for lane in range(0, factors.shape[1], LANES):
        gain, summed = _joined(rows, 0, factors, lane, zeros())
        store(vector, lane, summed)
        constant += gain
    return constant


@kernel
def add_fm_extras(
    places: Positions,
    extras: Rows,
    linear: Floats,
    factors: Floats,
    vectors: Floats,
    chosen: Positions,
    left: Floats,
    out: Doubles,
) -> None:
    """Add to ``out[p]`` what a row gives an FM whose Σ xᵢvᵢ is ``left + vectors[chosen[p]]``."""
    rank = factors.shape[1]
    for row, place in enumerate(places):
        out[place] += _linear_terms(extras, row, linear)
        for lane in range(0, rank, LANES):
            own = load_first(vectors, chosen[place] * rank + lane, rank - lane)
            out[place] += _joined(extras, row, factors, lane, load(left, lane) + own)[0]


@kernel
def ffm_left(
    rows: Rows, factors: Floats, places: Codes, sources: Positions, spots: Positions, query: Floats
) -> None:
    """Sum one row of an FFM into the ``query`` of ``field_gains``.

    A feature with ``places[feature]`` = p gives ``query[spots[p, n]]`` the number that lies
    ``sources[p, n]`` floats after its first.
    """
    for entry in entries(rows, 0):
        feature = feature_at(rows, entry)
        for source in sources[places[feature], ::QUAD]:
            prefetch(factors, np.intp(feature) * factors.shape[2] + source)
    for entry in entries(rows, 0):
        feature, x = feature_at(rows, entry), value_at(rows, entry)
        place, first = np.uint32(places[feature]), np.intp(feature) * factors.shape[2]
        for number in range(sources.shape[1]):
            stay_scalar()
            own = number_at(factors, first + sources[place, number])
            query[np.uintp(spots[place, number])] += x * own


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
            stay_scalar()
            gain += value_at(rows, entry) * gains[np.uintp(number)]
        out[position] += gain


@kernel
def add_met(
    timeline: tuple[Positions, Doubles, tuple[Floats, Doubles]],
    codes: Codes,
    moments: Doubles,
    is_met: NDArray[np.bool_],
    totals: tuple[Floats, Doubles],
) -> int:
    """``add_as_of`` where few keys have a code. It starts only their totals, and counts the new.

    One moment may stand for all.
    """
    (offsets, rates, running), (sums, marks), count = timeline, totals, 0
    for row in range(len(codes)):
        if codes[row] >= 0:
            if not is_met[row]:
                for place in range(sums.shape[1]):
                    sums[row, place] = 0
                for mark in range(marks.shape[1]):
                    marks[row, mark] = np.inf if mark == FIRST else -np.inf
                is_met[row], count = True, count + 1
            own, moment = (sums[row:], marks[row:]), moments[min(row, len(moments) - 1) :]
            _add_as_of(offsets, rates, running, codes[row : row + 1], moment, own)
    return count


@kernel
def encode_met(
    places: Positions,
    totals: tuple[Floats, Doubles],
    moments: Doubles,
    prior: tuple[float, float],
    field: tuple[Floats, Codes, int, Any],
    numbers: Floats,
    out: Rows,
) -> int:
    """``to_statistics`` and ``share_between_knots`` for these rows. Returns the entries' count."""
    for number, row in enumerate(places):
        moment, own = moments[min(row, len(moments) - 1) :], numbers[number : number + 1]
        _to_statistics(totals[0][row:], totals[1][row:], moment, prior[0], prior[1], own)
    _share_between_knots(numbers, field[0], field[1], field[2], field[3], out)
    return int(out.offsets[-1])


@inline
def insert_best(scores: Any, best: Any, count: int, item: int) -> int:
    """Put an item among the ``count`` best so far, after its equals. Returns their new number."""
    count = min(count + 1, len(best))
    place = count - 1
    while place and scores[best[place - 1]] < scores[item]:
        best[place] = best[place - 1]
        place -= 1
    best[place] = item
    return count


@inline
def _pick(scores: Any, best: Any) -> int:
    count, floor = 0, scores.dtype.type(-np.inf)
    for start in range(0, len(scores), _BLOCK):
        block, contenders = scores[start : start + _BLOCK], False
        for item in range(len(block)):  # With no branch, this loop becomes vectors.
            contenders |= block[item] > floor
        for item in range(start, start + contenders * len(block)):
            if scores[np.uintp(item)] > floor:
                count = insert_best(scores, best, count, item)
                if count == len(best):
                    floor = scores[best[count - 1]]
    return count


@kernel
def pick_top(scores: Doubles, best: Positions) -> int:
    """Fill ``best`` with the places of the highest scores above −∞, and count them.

    Ties keep their order.
    """
    return _pick(scores, best)


@kernel
def pick_best(scores: Floats, had: Rows, best: Codes) -> None:
    """The same for each row r, without the items in row r of ``had``, whose scores it overwrites.

    Places that no item is left for stay as they are.
    """
    for request in range(len(scores)):
        own = scores[request]
        for entry in entries(had, request):
            if feature_at(had, entry) < len(own):
                own[feature_at(had, entry)] = -np.inf
        _pick(own, best[request])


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
