"""Users' best items, with no table of all their scores.

    score = c + ⟨u, v⟩ ≤ c + ‖u‖‖v‖

for a user's vector u, and an item's vector v and constant c. Users go in *panels* of 16, one to a
lane. A user's *floor* is the least score among the best so far. Items whose bound is under every
floor in a panel are passed over; the rest meet the panel six at a time, in registers. At a few
*cuts* in the product, the same bound on what is left of it rules out most of those.

For one user, the time goes on reading the items' vectors. So ``screen`` reads them rounded to
bytes, and finds the few items that can be among the best.
"""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from linrank.kernels.jit import inline, kernel
from linrank.kernels.ranking import insert_best
from linrank.kernels.rows import Codes, Floats, Positions, Rows, entries, value_at
from linrank.kernels.simd import (
    CACHE_LINE,
    HALF,
    LANES,
    ONE,
    byte_products,
    lanes_at_least,
    load,
    prefetch,
    store,
    trailing_zeros,
    zeros,
)

TILE = 6  # Six vectors of sums, and one of users, fill AVX2's registers.
BLOCK = 16 * TILE  # Items that stay in the cache while every panel meets them.
OCTET = 8  # Rounded vectors are padded to a multiple of this.
MOST_STEPS = 127
_BYTES_AHEAD, _MOST_USER_STEPS = 4096, 32_000


class Items(NamedTuple):
    """In any order, though the likeliest first is quickest."""

    vectors: Floats  # [item, width]
    constants: Floats
    cuts: Positions  # From 0 to the width.
    lengths: Floats  # [cut, item]: ‖v‖ from that cut on, or a little more
    places: Codes  # What to call each. In a tie, the lower wins.


class Users(NamedTuple):
    panels: Floats  # [panel, width, lane]
    lengths: Floats  # [cut, lane]: the same for u
    floors: Floats  # −∞ at first; +∞ in a lane with no user
    settled: Rows  # Places, rising, whose scores are these values instead. NaN leaves one out.


class Heaps(NamedTuple):
    """As [user, depth], each with its worst first. They start full of −∞."""

    scores: Floats
    places: Codes


@kernel
def find_best(users: Users, items: Items, heaps: Heaps, live: Codes, sums: Floats) -> None:
    """Fill the heaps. ``live`` and ``sums`` are scratch for a ``BLOCK`` of items."""
    for user in range(len(heaps.scores)):
        for entry in entries(users.settled, user):
            _offer(
                users, heaps, user, value_at(users.settled, entry), users.settled.features[entry]
            )
    for start in range(0, len(items.places), BLOCK):
        vectors, constants = items.vectors[start:], items.constants[start:]
        for panel in range(len(users.panels)):
            first, count = panel * LANES, min(BLOCK, len(constants))
            for item in range(count):
                live[item] = item
                store(sums, item * LANES, zeros())
            for cut in range(len(items.lengths)):
                own, theirs = load(users.lengths[cut], first), items.lengths[cut, start:]
                count = _prune(
                    live[:count], constants, sums, theirs, own, load(users.floors, first)
                )
                span = items.cuts[cut], items.cuts[cut + 1]
                for tile in range(0, count, TILE):
                    _multiply(users.panels[panel], vectors, live[tile:count], span, sums)
            for item in live[:count]:
                _offer_item(users, heaps, first, items, start + item, sums[item])


@inline
def _prune(
    live: Codes, constants: Floats, sums: Floats, lengths: Floats, of_users: Any, floors: Any
) -> int:
    """Move to the front the items whose bound reaches some user's floor, and count them."""
    count = 0
    for position in range(len(live)):
        item = np.uint32(live[position])
        live[np.uintp(count)] = item
        bounds = constants[item] + (load(sums, item * LANES) + lengths[item] * of_users)
        count += lanes_at_least(bounds, floors) != 0
    return count


@inline
def _multiply(
    panel: Floats, vectors: Floats, live: Codes, span: tuple[int, int], sums: Floats
) -> None:
    """Add a span of the products with the first six live items. If fewer, the last repeats."""
    a, b, c = _at(live, 0), _at(live, 1), _at(live, 2)
    d, e, f = _at(live, 3), _at(live, 4), _at(live, 5)
    sum_a, sum_b, sum_c = load(sums[a], 0), load(sums[b], 0), load(sums[c], 0)
    sum_d, sum_e, sum_f = load(sums[d], 0), load(sums[e], 0), load(sums[f], 0)
    for k in range(np.uintp(span[0]), np.uintp(span[1])):
        lanes = load(panel, np.intp(k) * LANES)
        sum_a += vectors[a, k] * lanes
        sum_b += vectors[b, k] * lanes
        sum_c += vectors[c, k] * lanes
        sum_d += vectors[d, k] * lanes
        sum_e += vectors[e, k] * lanes
        sum_f += vectors[f, k] * lanes
    store(sums[a], 0, sum_a)
    store(sums[b], 0, sum_b)
    store(sums[c], 0, sum_c)
    store(sums[d], 0, sum_d)
    store(sums[e], 0, sum_e)
    store(sums[f], 0, sum_f)


@inline
def _at(live: Codes, position: int) -> Any:
    return np.uint32(live[np.uintp(min(position, len(live) - 1))])


@inline
def _offer_item(
    users: Users, heaps: Heaps, first: int, items: Items, item: int, products: Floats
) -> None:
    constant, place = items.constants[item], items.places[item]
    contenders = lanes_at_least(constant + load(products, 0), load(users.floors, first))
    while contenders:
        lane = trailing_zeros(contenders)
        contenders &= contenders - np.uint64(1)
        if not _holds(users.settled, first + lane, place):
            _offer(users, heaps, first + lane, constant + products[lane], place)


@inline
def _holds(rows: Rows, row: int, feature: int) -> bool:
    low, high = rows.offsets[row], rows.offsets[row + 1]
    while low < high:
        middle = (low + high) >> 1
        low, high = (middle + 1, high) if rows.features[middle] < feature else (low, middle)
    return bool(low < rows.offsets[row + 1] and rows.features[low] == feature)


@inline
def _beats(score: Any, place: Any, other_score: Any, other_place: Any) -> Any:
    return (score > other_score) | ((score == other_score) & (place < other_place))


@inline
def _offer(users: Users, heaps: Heaps, user: int, score: Any, place: Any) -> None:
    """Put an item in place of the user's worst, if it is better."""
    scores, places, node = heaps.scores[user], heaps.places[user], 0
    if not _beats(score, place, scores[0], places[0]):
        return
    while 2 * node + 1 < len(scores):
        left, right = 2 * node + 1, min(2 * node + 2, len(scores) - 1)
        child = right if _beats(scores[left], places[left], scores[right], places[right]) else left
        if not _beats(score, place, scores[child], places[child]):
            break
        scores[node], places[node] = scores[child], places[child]
        node = child
    scores[node], places[node] = score, place
    users.floors[user] = scores[0]


class Rounded(NamedTuple):
    """Each number of an item's vector is within half its ``step`` of that many steps."""

    counts: NDArray[np.int8]  # [panel, pair of dimensions, lane, 2]
    steps: Floats  # These and the constants are padded to whole panels.
    constants: Floats


@inline
def _round(user: Floats, counts: NDArray[np.int16]) -> tuple[Any, Any]:
    """Round a vector. Returns its step, and the most that a product is off, in an item's steps."""
    largest = error = np.float32(0)
    for number in user:
        largest, error = max(largest, abs(number)), error + HALF * abs(number)
    step = largest / np.float32(_MOST_USER_STEPS)
    for k in range(len(user)):
        counts[k] = np.rint(user[k] / step) if step else 0
    # A little more, for float32's own rounding.
    return step, np.float32(1.01 * (error + len(user) * MOST_STEPS * step / 2))


@inline
def _just_below(score: Any) -> Any:
    """By more than float32 rounds a constant and its sum."""
    return score - np.float32(2.0**-21) * abs(score)


@kernel
def screen(
    items: Rounded,
    user: Floats,
    allowed: NDArray[np.bool_],
    best: Positions,
    found: Positions,
    scratch: tuple[NDArray[np.int16], Floats, Floats],
) -> int:
    """List in ``found`` the allowed items that can be among the ``len(best)`` best, and count them.

    The floor is what that many are sure to score. ``scratch`` has zeros for the user's rounded
    vector, and room for two bounds on each item and a panel more.
    """
    (own, lows, highs), floor, n_best, count = scratch, np.float32(-np.inf), 0, 0
    (step, error), spare = _round(user, own), len(highs) - LANES
    for first in range(0, len(allowed), LANES):
        sums = zeros()
        for k in range(0, len(own), OCTET):
            position = first * len(own) + k * LANES
            prefetch(items.counts, position + _BYTES_AHEAD)
            prefetch(items.counts, position + _BYTES_AHEAD + CACHE_LINE)
            sums += byte_products(items.counts, position, own, k)
        high = load(items.constants, first) + (error + step * sums) * load(items.steps, first)
        store(highs, spare, high)
        contenders = lanes_at_least(high, _just_below(floor) + zeros())
        while contenders:
            item = first + trailing_zeros(contenders)
            contenders &= contenders - np.uint64(1)
            if item < len(allowed) and allowed[item]:
                found[count], highs[count] = item, highs[spare + item - first]
                lows[count] = highs[count] - (ONE + ONE) * error * items.steps[item]
                if lows[count] > floor:
                    n_best = insert_best(lows, best, n_best, count)
                    floor = lows[best[-1]] if n_best == len(best) else floor
                count += 1
    kept = 0
    for position in range(count):
        found[kept] = found[position]
        kept += highs[position] >= _just_below(floor)
    return kept
