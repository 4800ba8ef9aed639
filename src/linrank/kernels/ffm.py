"""The field-aware factorization machine (Juan et al., 2016).

With T[f, g] = Σ xᵢv[i, g] over the row's features i in field f:

    z = Σ wᵢxᵢ + ½ (Σ ⟨T[f, g], T[g, f]⟩ − Σ |xᵢv[i, field(i)]|²)
    ∂z/∂v[i, g] = xᵢ (T[g, f] − [g = f] xᵢv[i, f])        for f = field(i)

so a long list in one field costs no more per entry than a single value does.

Packing. Ranks are cut into *slices* of 4 and fields into *blocks* of 4, so that a feature's
numbers for one slice and one block fill a vector, or *line*. A feature of block I keeps slice s
of block J in line s · blocks + (I + J) mod blocks. A line then meets only lines of the same
number, and the model is a sum of parts that share nothing.

``factors`` is [plane, feature, floats]: a feature's lines are cut into equal runs, one for each
plane. A group owns a plane, with its own slots; the linear weights are plane 0's.
"""

from typing import Any, NamedTuple

import numpy as np

from linrank.kernels.intrinsics import prefetch
from linrank.kernels.jit import implements, inline
from linrank.kernels.optimizers import WEIGHT
from linrank.kernels.quads import QUAD, first_of_quad, load_transposed, only_quad
from linrank.kernels.rows import (
    Codes,
    Floats,
    Positions,
    Rows,
    entries,
    feature_ahead,
    feature_at,
    value_at,
)
from linrank.kernels.scores import (
    Visit,
    backward,
    forward,
    four_entries,
    nothing_to_pool,
    pool,
    step_four,
)
from linrank.kernels.simd import LANES, load, store, total, zeros

HALF = np.float32(0.5)


class Ffm(NamedTuple):
    slots: Floats
    outputs: None
    factors: Floats
    fields: Codes  # [feature]
    partners: Codes  # [plane, block, line]: the block that the line is for; −1 if it is padding
    own_lines: Codes  # [plane, block]: the first line that is for the block itself


def packed_shape(n_features: int, n_fields: int, rank: int, planes: int) -> tuple[int, int, int]:
    lines = _quads(rank) * _quads(n_fields)
    return planes, n_features, -(-lines // planes) * LANES


def packed_places(n_fields: int, rank: int) -> Positions:
    """As [own block, field, dimension]: where a number lies among a feature's floats."""
    blocks = _quads(n_fields)
    block, field, dimension = np.ogrid[:blocks, :n_fields, :rank]
    line = dimension // QUAD * blocks + (block + field // QUAD) % blocks
    return np.asarray(line * LANES + field % QUAD * QUAD + dimension % QUAD)


def live_places(n_fields: int, rank: int) -> Positions:
    """The floats of a feature that may be other than zero. Lanes for absent fields meet zeros."""
    return packed_places(_quads(n_fields) * QUAD, rank)[0].ravel()


def ffm_model(slots: Floats, factors: Floats, rank: int, fields: Codes) -> Ffm:
    planes, _, width = factors.shape
    blocks = _quads(int(fields.max()) + 1)
    lines = np.arange(planes * width // LANES).reshape(planes, 1, -1)
    block = np.arange(blocks)
    partners = np.where(lines < _quads(rank) * blocks, (lines - block[:, None]) % blocks, -1)
    own_lines = (2 * block - lines[:, :, 0]) % blocks
    tables = partners.astype(np.int32), own_lines.astype(np.int32)
    return Ffm(slots, None, factors, fields, *tables)


def memo_size(model: Ffm) -> int:
    """A memo is T, and then T transposed, as [field, floats]; then a float per field.

    Those floats mark the fields that are present, and at last the first holds T's mean square.
    """
    n_fields = model.partners.shape[1] * QUAD
    return int(n_fields * model.factors.shape[2] + -(-n_fields // LANES) * LANES)


def _quads(count: int) -> int:
    return -(-count // QUAD)


@implements(forward, Ffm)
def _forward(model: Ffm, rows: Rows, visit: Visit, memos: Floats) -> Any:
    factors, width = model.factors[visit.group], model.factors.shape[2]
    blocks = model.partners.shape[1]
    marks = memos[visit.memo + blocks * QUAD * width :]
    for position in range(0, blocks * QUAD, LANES):
        store(marks, position, zeros())

    linear = np.float32(0)
    own_squares = zeros()
    for entry in entries(rows, visit.row):
        feature, x = feature_at(rows, entry), value_at(rows, entry)
        field = np.uint32(model.fields[feature])
        if visit.lookahead:
            _prefetch(model, visit.group, feature_ahead(rows, entry, visit.lookahead))
        if visit.group == 0:
            linear += model.slots[feature, WEIGHT] * x
        source, target = feature * width, visit.memo + field * width
        repeated = marks[field]
        marks[field] = 1
        for line in range(0, width, LANES):
            v = x * load(factors, source + line)
            store(memos, target + line, v + load(memos, target + line) if repeated else v)
        for line in _own_lines(model, visit.group, field):
            v = x * load(factors, source + line)
            own_squares += only_quad(v, field & 3) * v
    for absent in range(blocks * QUAD):
        if not marks[absent]:
            for line in range(0, width, LANES):
                store(memos, visit.memo + absent * width + line, zeros())

    pairs = squares = zeros()
    for block in range(blocks):
        partners = model.partners[visit.group, block]
        for line in range(len(partners)):
            if partners[line] >= block:
                here = visit.memo + block * QUAD * width + line * LANES
                there = visit.memo + partners[line] * QUAD * width + line * LANES
                products, tile_squares = _exchange(memos, here, there, width)
                share = HALF if here == there else np.float32(1)
                pairs += share * products
                squares += share * tile_squares
    marks[0] = total(squares) / np.float32(blocks * QUAD * width)
    return linear + total(pairs - HALF * own_squares)


@inline
def _prefetch(model: Ffm, plane: int, feature: Any) -> None:
    unit, width = plane * model.factors.shape[1] + feature, model.factors.shape[2]
    prefetch(model.fields, feature)
    prefetch(model.slots, unit * model.slots.shape[1])
    for line in range(0, width, LANES):
        prefetch(model.factors, unit * width + line)


@inline
def _own_lines(model: Ffm, plane: int, field: Any) -> range:
    """Where the lines for a field's own block start, among a feature's floats in a plane."""
    first, blocks = model.own_lines[plane, field >> 2], model.partners.shape[1]
    return range(first * LANES, model.factors.shape[2], blocks * LANES)


@inline
def _exchange(memos: Floats, here: int, there: int, stride: int) -> Any:
    """Swap two tiles of T, transposed. Returns the products of lanes that meet, and the squares."""
    for_here = load_transposed(memos, there, stride)
    for_there = load_transposed(memos, here, stride)
    products = squares = zeros()
    for row in range(QUAD):
        products += load(memos, here + row * stride) * for_here[row]
        squares += for_here[row] * for_here[row] + for_there[row] * for_there[row]
    for row in range(QUAD):
        store(memos, here + row * stride, for_here[row])
        store(memos, there + row * stride, for_there[row])
    return products, squares


implements(pool, Ffm)(nothing_to_pool)


@implements(backward, Ffm)
def _backward(
    model: Ffm, optimizer: Any, rows: Rows, visit: Visit, memos: Floats, pooled: Floats, slope: Any
) -> None:
    factors, width = model.factors[visit.group], model.factors.shape[2]
    # The row's mean square stands in for each feature's in AdaGrad's sums.
    energy = slope * slope * memos[visit.memo + model.partners.shape[1] * QUAD * width]
    linear_slope, shift = slope if visit.group == 0 else np.float32(0), visit.group * len(factors)
    last = rows.offsets[visit.row + 1] - 1
    for first in range(rows.offsets[visit.row], last + 1, QUAD):
        units, values = four_entries(model, rows, first, last, shift)
        rates = step_four(optimizer, model.slots, units, values, linear_slope, energy)
        for quad in range(min(QUAD, last + 1 - first)):
            feature, x = np.uint32(units[quad] - shift), values[quad]
            field, rate = np.uint32(model.fields[feature]), first_of_quad(rates, quad)
            pull, keep = rate * slope * x, np.float32(1) - rate * optimizer.factor_l2
            target, met = feature * width, visit.memo + field * width
            for line in _own_lines(model, visit.group, field):
                v = load(factors, target + line)
                store(factors, target + line, v + (pull * x) * only_quad(v, field & 3))
            _prefetch(model, visit.group, feature_ahead(rows, first + quad, visit.lookahead))
            for line in range(0, width, LANES):
                v = keep * load(factors, target + line) - pull * load(memos, met + line)
                store(factors, target + line, v)
