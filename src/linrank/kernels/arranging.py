"""Getting rows and weights ready for a pass."""

import numpy as np
from numpy.typing import NDArray

from linrank.kernels.jit import kernel
from linrank.kernels.keys import scramble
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

Owners = NDArray[np.uint8]


@kernel
def count_by_owner(rows: Rows, start: int, stop: int, owners: Owners, counts: Positions) -> None:
    """Add to ``counts[group, row]`` the row's entries that the group owns."""
    for row in range(start, stop):
        for entry in entries(rows, row):
            counts[owners[feature_at(rows, entry)], row] += 1


@kernel
def deal_by_owner(
    rows: Rows,
    order: Positions,
    span: tuple[int, int],
    owners: Owners,
    places: Codes,
    dealt: Rows,
    ends: Positions,
) -> None:
    """Copy group g's entries of row ``order[r]`` to row ``g * len(order) + r`` of ``dealt``.

    Features are renumbered to their ``places``. ``ends`` is scratch space, a number per group.
    """
    for group in range(len(ends)):
        ends[group] = dealt.offsets[group * len(order) + span[0]]
    for position in range(span[0], span[1]):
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
