"""Many users' best items, with no table of all their scores.

    score = c + ⟨u, v⟩ ≤ c + ‖u‖‖v‖

for a user's vector u, and an item's vector v and constant c. Users go in *panels* of 16, one to a
lane. A user's *floor* is the least score among the best so far. Items whose bound is under every
floor in a panel are passed over; the rest meet the panel six at a time, in registers.
"""

from typing import Any, NamedTuple

import numpy as np

from linrank.kernels.jit import inline, kernel
from linrank.kernels.rows import Codes, Floats, Rows, entries, value_at
from linrank.kernels.simd import LANES, lanes_at_least, load, store, trailing_zeros, zeros

TILE = 6  # Six vectors of sums, and one of users, fill AVX2's registers.
BLOCK = 16 * TILE  # Items that stay in the cache while every panel meets them.


class Items(NamedTuple):
    """In any order, though the likeliest first is quickest."""

    vectors: Floats  # [item, width]
    constants: Floats
    lengths: Floats  # ‖v‖, or a little more
    places: Codes  # What to call each. In a tie, the lower wins.


class Users(NamedTuple):
    panels: Floats  # [panel, width, lane]
    lengths: Floats  # ‖u‖, for every lane
    floors: Floats  # −∞ at first; +∞ in a lane with no user
    settled: Rows  # Places, rising, whose scores are these values instead. NaN leaves one out.


class Heaps(NamedTuple):
    """As [user, depth], each with its worst first. They start full of −∞."""

    scores: Floats
    places: Codes


@kernel
def find_best(users: Users, items: Items, heaps: Heaps, live: Codes, sums: Floats) -> None:
    """Fill the heaps. ``live`` and ``sums`` are scratch, for a ``BLOCK`` and a ``TILE``."""
    for user in range(len(heaps.scores)):
        for entry in entries(users.settled, user):
            _offer(
                users, heaps, user, value_at(users.settled, entry), users.settled.features[entry]
            )
    for start in range(0, len(items.places), BLOCK):
        for panel in range(len(users.panels)):
            first, count = panel * LANES, 0
            lengths, floors = load(users.lengths, first), load(users.floors, first)
            for item in range(np.uintp(start), np.uintp(min(start + BLOCK, len(items.places)))):
                live[np.uintp(count)] = item
                bounds = items.constants[item] + items.lengths[item] * lengths
                count += lanes_at_least(bounds, floors) != 0
            for tile in range(0, count, TILE):
                _multiply(users.panels[panel], items.vectors, live[tile:count], sums)
                for step in range(min(TILE, count - tile)):
                    _offer_item(users, heaps, first, items, live[tile + step], sums[step])


@inline
def _multiply(panel: Floats, vectors: Floats, chosen: Codes, sums: Floats) -> None:
    """The panel's products with the first six chosen vectors. If fewer, the last repeats."""
    last = len(chosen) - 1
    a, b, c = vectors[chosen[0]], vectors[chosen[min(1, last)]], vectors[chosen[min(2, last)]]
    d, e = vectors[chosen[min(3, last)]], vectors[chosen[min(4, last)]]
    f = vectors[chosen[min(5, last)]]
    sum_a = sum_b = sum_c = sum_d = sum_e = sum_f = zeros()
    for k in range(len(panel)):
        lanes = load(panel, k * LANES)
        sum_a += a[k] * lanes
        sum_b += b[k] * lanes
        sum_c += c[k] * lanes
        sum_d += d[k] * lanes
        sum_e += e[k] * lanes
        sum_f += f[k] * lanes
    store(sums, 0, sum_a)
    store(sums, LANES, sum_b)
    store(sums, 2 * LANES, sum_c)
    store(sums, 3 * LANES, sum_d)
    store(sums, 4 * LANES, sum_e)
    store(sums, 5 * LANES, sum_f)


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
