"""What a request does for each of its candidates."""

import numpy as np

from linrank.kernels.intrinsics import prefetch
from linrank.kernels.jit import kernel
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
from linrank.kernels.simd import LANES, load, load_first, total, zeros
from linrank.kernels.text import MINUS, ZERO, Bytes

LONGEST_INTEGER = 20  # Bytes, with the sign.
_AHEAD = 8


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


@kernel
def add_field_dots(
    rows: Rows,
    chosen: Positions,
    factors: Floats,
    places: Codes,
    lines: Positions,
    query: Floats,
    out: Doubles,
) -> None:
    """Add to ``out[i]`` the products of an FFM's features in row ``chosen[i]`` with a query.

    For a feature with ``places[feature]`` = p, ``query[p, n]`` meets the line that lies
    ``lines[p, n]`` floats after the feature's first.
    """
    width, count = factors.shape[2], lines.shape[1]
    for position in range(len(chosen)):
        prefetch_row(rows, chosen, position)
        sums = zeros()
        for entry in entries(rows, chosen[position]):
            feature = feature_at(rows, entry)
            place, products = np.uint32(places[feature]), zeros()
            for line in range(count):
                own = load(factors, np.intp(feature) * width + lines[place, line])
                products += own * load(query, (place * count + line) * LANES)
            sums += value_at(rows, entry) * products
        out[position] += total(sums)
