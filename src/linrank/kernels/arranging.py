"""Building rows out of fields, and getting rows and weights ready for a pass."""

import numpy as np
from numpy.typing import NDArray

from linrank.kernels.jit import kernel
from linrank.kernels.rows import (
    Codes,
    Floats,
    Positions,
    Rows,
    entries,
    feature_at,
    prefetch_row,
    set_value,
    value_at,
)
from linrank.kernels.text import scramble

Owners = NDArray[np.uint8]
_FEISTEL_TURNS = 2


@kernel
def place_singles(slots: Codes, shifts: Codes, ends: Positions, out: Rows) -> None:
    """Append ``slots[field, step] + shifts[field]`` to the rows that now end at ``ends[step]``."""
    for step in range(len(ends)):
        for field in range(len(shifts)):
            target = np.uintp(ends[step] + field)
            out.features[target] = slots[field, step] + shifts[field]
            set_value(out, target, np.float32(1))
        ends[step] += len(shifts)


@kernel
def place_lists(lists: Rows, shift: int, start: int, ends: Positions, out: Rows) -> None:
    """The same for one field that gives a list to each row, from row ``start`` on."""
    for step in range(len(ends)):
        for entry in entries(lists, start + step):
            out.features[ends[step]] = lists.features[entry] + shift
            set_value(out, ends[step], value_at(lists, entry))
            ends[step] += 1


@kernel
def merge_repeats(rows: Rows, places: Positions) -> None:
    """In place, drop entries with a negative feature, and add up a feature's repeats in a row.

    ``places`` is scratch space: −1 for each feature.
    """
    kept = start = 0
    for row in range(len(rows.offsets) - 1):
        row_start, stop = kept, rows.offsets[row + 1]
        for entry in range(start, stop):
            feature, value = rows.features[entry], value_at(rows, entry)
            if feature < 0:
                continue
            if places[feature] >= row_start:
                set_value(rows, places[feature], value_at(rows, places[feature]) + value)
            else:
                places[feature] = kept
                rows.features[kept] = feature
                set_value(rows, kept, value)
                kept += 1
        rows.offsets[row + 1], start = kept, stop


@kernel
def mix(keys: NDArray[np.uint64]) -> None:
    """Hash each key in place, one to one."""
    for position in range(len(keys)):
        bits = (keys[position] ^ keys[position] >> np.uint64(32)) * np.uint64(0x9E3779B97F4A7C15)
        keys[position] = bits ^ bits >> np.uint64(29)


@kernel
def count_by_owner(rows: Rows, start: int, stop: int, owners: Owners, counts: Codes) -> None:
    """Add to ``counts[row, group]`` the row's entries that the group owns."""
    for row in range(start, stop):
        own = counts[row]
        for entry in entries(rows, row):
            own[owners[feature_at(rows, entry)]] += 1


@kernel
def deal_by_owner(
    rows: Rows, order: Positions, owners: Owners, places: Codes, dealt: Rows, ends: Positions
) -> None:
    """Append these rows' entries to ``dealt``, each at ``ends[group]`` of its owner.

    Features are renumbered to their ``places``.
    """
    for position in range(len(order)):
        prefetch_row(rows, order, position)
        for entry in entries(rows, order[position]):
            feature = feature_at(rows, entry)
            target = np.uintp(ends[owners[feature]])
            ends[owners[feature]] += 1
            dealt.features[target] = places[feature]
            set_value(dealt, target, value_at(rows, entry))


@kernel
def raise_to_largest(rows: Rows, largest: Floats) -> None:
    """Raise ``largest[feature]`` to the feature's greatest magnitude."""
    for entry in range(len(rows.features)):
        feature = feature_at(rows, entry)
        largest[feature] = max(largest[feature], abs(value_at(rows, entry)))


@kernel
def start_factors(
    factors: Floats, features: Positions, places: Codes, spread: Floats, seed: np.uint64
) -> None:
    """Give uniform noise of ±``spread`` to those of these features whose factors are all zero.

    The noise depends on the seed and the feature alone, not on when the feature first appears.
    """
    width = len(spread)
    for position in range(len(features)):
        row = factors[places[features[position]]]
        started = False
        for place in range(width):
            started |= row[place] != 0
        if not started:
            origin = scramble(seed + np.uint64(features[position]))
            for place in range(width):
                noise = np.int32(scramble(origin + np.uint64(place)) >> np.uint64(32))
                row[place] = spread[place] * np.float32(noise) * np.float32(2.0**-31)


@kernel
def take_floats(source: Floats, places: Codes, taken: Floats) -> None:
    """Fill ``taken[n, output]`` with the first floats of ``source[places[n], output]``."""
    for position in range(len(places)):
        for output in range(taken.shape[1]):
            floats = source[np.uint32(places[position]), output]
            for place in range(taken.shape[2]):
                taken[position, output, place] = floats[place]


@kernel
def permute(start: int, length: int, seed: np.uint64, out: Positions) -> None:
    """Some places of a random order of ``range(length)``, each found on its own.

    A Feistel network permutes the numbers of so many bits, and is applied again while the result
    is too large (Black and Rogaway, 2002).
    """
    bits = np.uint64(2)
    while np.uint64(1) << bits < np.uint64(length):
        bits += np.uint64(1)
    low_bits = bits >> np.uint64(1)
    low, whole = (np.uint64(1) << low_bits) - np.uint64(1), (np.uint64(1) << bits) - np.uint64(1)
    for position in range(len(out)):
        number = np.uint64(start + position)
        while True:
            for turn in range(_FEISTEL_TURNS):
                key = seed + (np.uint64(turn) << bits)
                number ^= scramble(key + (number & low)) & (whole - low)
                number ^= scramble(key + (number | low)) & low
            if number < np.uint64(length):
                break
        out[position] = number
