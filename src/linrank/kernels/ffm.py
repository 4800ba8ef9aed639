"""The field-aware factorization machine (Juan et al., 2016), and how its weights are packed.

With T[f, g] = Σ xᵢv[i, g] over the row's features i in field f:

    z = Σ wᵢxᵢ + ½ (Σ ⟨T[f, g], T[g, f]⟩ − Σ |xᵢv[i, field(i)]|²)
    ∂z/∂v[i, g] = xᵢ (T[g, f] − [g = f] xᵢv[i, f])        for f = field(i)

so a long list in one field costs no more per entry than a single value does. The work goes by
*tiles*, each one line of a block's four fields.

ItemRanker are cut into *slices* of 4 and fields into *blocks* of 4, so that a feature's
numbers for one slice and one block fill a vector, or *line*. A feature of block I keeps slice s
of block J in line s · blocks + (I + J) mod blocks. A line then meets only lines of the same
number, and the model is a sum of parts that share nothing.

``factors`` is [plane, feature, floats]: a feature's lines are cut into equal runs, one for each
plane. A group owns a plane, with its own slots; the linear weights are plane 0's.
"""

from typing import Any, NamedTuple

import numpy as np

from linrank.kernels.jit import implements, inline
from linrank.kernels.linear import (
    Visit,
    backward,
    forward,
    four_entries,
    nothing_to_pool,
    pool,
    step_four,
)
from linrank.kernels.optimizers import WEIGHT
from linrank.kernels.rows import (
    Codes,
    Floats,
    Positions,
    Rows,
    entries,
    feature_ahead,
    feature_at,
    has_values,
    value_at,
)
from linrank.kernels.simd import (
    HALF,
    LANES,
    ONE,
    QUAD,
    first_of_quad,
    load,
    load_word,
    only_quad,
    prefetch_far,
    store,
    store_word,
    total,
    transposed,
    zeros,
)

_HEAD_FLOATS = 5  # For each field: its place, which takes two, its scale, its pull and its keep.
_LIST_LOOKAHEAD = 24
_MEAN_SQUARE, _HAS_LISTS = range(2)


class Ffm(NamedTuple):
    slots: Floats
    outputs: None
    factors: Floats
    fields: Codes  # [feature]
    partners: Codes  # [plane, block, line]: the block that the line is for; −1 if it is padding
    leads: Codes  # The same where this block handles the pair, which is half the time; else −1
    own_lines: Codes  # [plane, block]: the first line that is for the block itself

    def memo_size(self) -> int:
        n_fields, width = self.partners.shape[1] * QUAD, self.factors.shape[2]
        return int(
            _HEAD_FLOATS * -(-n_fields // LANES) * LANES + LANES + (2 * n_fields + 1) * width
        )


def packed_shape(n_features: int, n_fields: int, rank: int, planes: int) -> tuple[int, int, int]:
    lines = _quads(rank) * _quads(n_fields)
    return planes, n_features, -(-lines // planes) * LANES


def packed_places(n_fields: int, rank: int) -> Positions:
    """As [own block, field, dimension]: where a number lies among a feature's floats."""
    blocks = _quads(n_fields)
    block, field, dimension = np.ogrid[:blocks, :n_fields, :rank]
    line = dimension // QUAD * blocks + (block + field // QUAD) % blocks
    return np.asarray(line * LANES + field % QUAD * QUAD + dimension % QUAD)


def ffm_model(slots: Floats, factors: Floats, rank: int, fields: Codes) -> Ffm:
    planes, _, width = factors.shape
    blocks = _quads(int(fields.max()) + 1)
    lines = np.arange(planes * width // LANES).reshape(planes, 1, -1)
    block = np.arange(blocks)
    partners = np.where(lines < _quads(rank) * blocks, (lines - block[:, None]) % blocks, -1)
    firsts = (2 * block - lines[:, :, 0]) % blocks
    is_even = (partners + block[:, None]) % 2 == 0
    leads = np.where((partners >= block[:, None]) == is_even, partners, -1)
    tables = (table.astype(np.int32) for table in (partners, leads, firsts))
    return Ffm(slots, None, factors, fields, *tables)


def _quads(count: int) -> int:
    return -(-count // QUAD)


class Memo(NamedTuple):
    """A visit's view of its memo. T[f] is ``scales[f]`` times the floats at ``places[f]``.

    A place is a position in ``factors``, and for a field with one value it is that feature's own
    floats, so most rows copy nothing. For an absent field or a list, it lies past the array's
    bounds, in this memo: at the zeros that start ``lists``, or at the list's sum.
    """

    factors: Floats
    places: Floats  # [field], as 64-bit words
    scales: Floats  # [field]
    pulls: Floats  # [field]: in a step, v ← keep · v − pull · T transposed
    keeps: Floats  # [field]
    notes: Floats  # What the forward step leaves for the backward one
    lists: Floats  # Zeros; then, for each field, its sum and what its sum meets
    origin: Any  # The place of ``lists``
    width: int
    is_scaled: bool


@inline
def open_memo(model: Ffm, rows: Rows, visit: Visit, memos: Floats) -> Memo:
    factors, own = model.factors[visit.group], memos[visit.memo :]
    size = -(-model.partners.shape[1] // QUAD) * LANES
    lists = own[_HEAD_FLOATS * size + LANES :]
    origin = (np.intp(lists.ctypes.data) - np.intp(factors.ctypes.data)) >> 2
    scales, pulls, keeps, notes = own[2 * size :], own[3 * size :], own[4 * size :], own[5 * size :]
    width = factors.shape[1]
    return Memo(factors, own, scales, pulls, keeps, notes, lists, origin, width, has_values(rows))


@inline
def place_of(memo: Memo, field: Any) -> Any:
    return np.intp(load_word(memo.places, 2 * field))


@inline
def sum_start(memo: Memo, field: Any) -> Any:
    """Where in ``lists`` a field's sum starts. What it meets comes next."""
    return (2 * field + 1) * memo.width


@inline
def is_list(memo: Memo, field: Any) -> Any:
    return place_of(memo, field) == memo.origin + sum_start(memo, field)


@inline
def own_lines(model: Ffm, plane: int, field: Any) -> range:
    """Where the lines for a field's own block start, among a feature's floats in a plane."""
    first, blocks = model.own_lines[plane, field >> 2], model.partners.shape[1]
    return range(first * LANES, model.factors.shape[2], blocks * LANES)


class Block(NamedTuple):
    """What the memo holds for four fields. Read once, it stays in registers while tiles change."""

    places: Any
    scales: Any
    pulls: Any
    keeps: Any


@inline
def open_block(memo: Memo, block: int) -> Block:
    field = np.uint32(block) * QUAD
    places = (
        place_of(memo, field),
        place_of(memo, field + 1),
        place_of(memo, field + 2),
        place_of(memo, field + 3),
    )
    scales = _four(memo.scales, field) if memo.is_scaled else (ONE, ONE, ONE, ONE)
    return Block(places, scales, _four(memo.pulls, field), _four(memo.keeps, field))


@inline
def _four(numbers: Floats, first: Any) -> Any:
    return numbers[first], numbers[first + 1], numbers[first + 2], numbers[first + 3]


@inline
def load_tile(memo: Memo, block: Block, line: int) -> Any:
    """One line of each of a block's fields, unscaled."""
    (a, b, c, d), factors, start = block.places, memo.factors, line * LANES
    return (
        load(factors, a + start),
        load(factors, b + start),
        load(factors, c + start),
        load(factors, d + start),
    )


@inline
def scaled(block: Block, tile: Any) -> Any:
    x = block.scales
    return x[0] * tile[0], x[1] * tile[1], x[2] * tile[2], x[3] * tile[3]


@inline
def _others(tile: Any) -> Any:
    """A block's tile for itself, less the quads where a field meets itself."""
    a, b, c, d = tile
    return a - only_quad(a, 0), b - only_quad(b, 1), c - only_quad(c, 2), d - only_quad(d, 3)


@inline
def _products(left: Any, right: Any) -> Any:
    return (left[0] * right[0] + left[1] * right[1]) + (left[2] * right[2] + left[3] * right[3])


@inline
def _coming(model: Ffm, rows: Rows, visit: Visit, first: int) -> Any:
    """The places of two coming entries, whose lines are prefetched between tiles."""
    entry, shift = rows.offsets[visit.row] + first, visit.group * model.factors.shape[1]
    features = (
        feature_ahead(rows, entry, visit.lookahead),
        feature_ahead(rows, entry + 1, visit.lookahead),
    )
    for feature in features:
        prefetch_far(model.fields, feature)
        prefetch_far(model.slots, (shift + feature) * model.slots.shape[1])
    return features[0] * model.factors.shape[2], features[1] * model.factors.shape[2]


@inline
def _prefetch_line(memo: Memo, places: Any, line: int) -> None:
    prefetch_far(memo.factors, places[0] + line * LANES)
    prefetch_far(memo.factors, places[1] + line * LANES)


@implements(forward, Ffm)
def _forward(model: Ffm, rows: Rows, visit: Visit, memos: Floats) -> Any:
    memo, blocks = open_memo(model, rows, visit, memos), model.partners.shape[1]
    score = _find_fields(model, rows, visit, memo)
    pairs = squares = zeros()
    for block in range(blocks):
        coming = later = _coming(model, rows, visit, block * QUAD)
        if not visit.learning:
            later = _coming(model, rows, visit, block * QUAD + 2)
        own, partners = open_block(memo, block), model.leads[visit.group, block]
        for line in range(len(partners)):
            _prefetch_line(memo, coming, line)
            if not visit.learning:
                _prefetch_line(memo, later, line)
            partner = partners[line]
            if partner != block and partner >= 0:
                other = open_block(memo, partner)
                here = scaled(own, load_tile(memo, own, line))
                met = transposed(scaled(other, load_tile(memo, other, line)))
                pairs += _products(here, met)
                squares += _products(here, here) + _products(met, met)
            elif partner == block:
                here = _others(scaled(own, load_tile(memo, own, line)))
                pairs += HALF * _products(here, transposed(here))
                squares += _products(here, here)
    memo.notes[_MEAN_SQUARE] = total(squares) / np.float32(blocks * QUAD * memo.width)
    if memo.notes[_HAS_LISTS]:
        pairs += _pairs_within_lists(model, rows, visit, memo)
    return score + total(pairs)


@inline
def _find_fields(model: Ffm, rows: Rows, visit: Visit, memo: Memo) -> Any:
    """Set the memo's places and scales, and return the linear part of the score."""
    for field in range(model.partners.shape[1] * QUAD):
        store_word(memo.places, 2 * field, memo.origin)
        memo.scales[field] = 0
    memo.notes[_HAS_LISTS] = 0
    linear = np.float32(0)
    for entry in entries(rows, visit.row):
        feature, x = feature_at(rows, entry), value_at(rows, entry)
        own = np.uint32(model.fields[feature])
        if visit.group == 0:
            linear += model.slots[feature, WEIGHT] * x
        before = place_of(memo, own)
        if before == memo.origin:
            store_word(memo.places, 2 * own, feature * memo.width)
            memo.scales[own] = x
            continue
        coming = feature_ahead(rows, entry, _LIST_LOOKAHEAD) * memo.width
        for start in range(0, memo.width, LANES):
            prefetch_far(memo.factors, coming + start)
            sums = memo.scales[own] * load(memo.factors, before + start)
            sums += x * load(memo.factors, feature * memo.width + start)
            store(memo.lists, sum_start(memo, own) + start, sums)
        store_word(memo.places, 2 * own, memo.origin + sum_start(memo, own))
        memo.scales[own] = memo.notes[_HAS_LISTS] = 1
    return linear


@inline
def _pairs_within_lists(model: Ffm, rows: Rows, visit: Visit, memo: Memo) -> Any:
    pairs = zeros()
    for entry in entries(rows, visit.row):
        feature, x = feature_at(rows, entry), value_at(rows, entry)
        field = np.uint32(model.fields[feature])
        if is_list(memo, field):
            for start in own_lines(model, visit.group, field):
                v = only_quad(x * load(memo.factors, feature * memo.width + start), field & 3)
                pairs += HALF * v * (load(memo.lists, sum_start(memo, field) + start) - v)
    return pairs


implements(pool, Ffm)(nothing_to_pool)


@implements(backward, Ffm)
def _backward(
    model: Ffm,
    optimizer: Any,
    rows: Rows,
    visit: Visit,
    memos: Floats,
    pooled: Floats,
    residual: Any,
) -> None:
    memo, blocks = open_memo(model, rows, visit, memos), model.partners.shape[1]
    for field in range(blocks * QUAD):
        memo.pulls[field], memo.keeps[field] = 0, 1
    if memo.notes[_HAS_LISTS]:
        _gather_for_lists(model, visit, memo)
    _step_entries(model, optimizer, rows, visit, memo, residual)
    for block in range(blocks):
        coming = _coming(model, rows, visit, block * QUAD + 2)
        own, partners = open_block(memo, block), model.leads[visit.group, block]
        for line in range(len(partners)):
            _prefetch_line(memo, coming, line)
            partner = partners[line]
            if partner != block and partner >= 0:
                other = open_block(memo, partner)
                here, there = load_tile(memo, own, line), load_tile(memo, other, line)
                _step_tile(memo, own, line, here, transposed(scaled(other, there)))
                _step_tile(memo, other, line, there, transposed(scaled(own, here)))
            elif partner == block:
                here = load_tile(memo, own, line)
                _step_tile(memo, own, line, here, _others(transposed(scaled(own, here))))


@inline
def _gather_for_lists(model: Ffm, visit: Visit, memo: Memo) -> None:
    """For each field f that has a list, note T[g, f] for every field g."""
    for field in range(model.partners.shape[1] * QUAD):
        if is_list(memo, field):
            partners = model.partners[visit.group, field >> 2]
            for line in range(len(partners)):
                met = zeros()
                if partners[line] >= 0:
                    other = open_block(memo, partners[line])
                    met = transposed(scaled(other, load_tile(memo, other, line)))[field & 3]
                store(memo.lists, sum_start(memo, field) + memo.width + line * LANES, met)


@inline
def _step_entries(
    model: Ffm, optimizer: Any, rows: Rows, visit: Visit, memo: Memo, residual: Any
) -> None:
    """Step the linear weights and the lists' vectors, and set the other fields' pulls."""
    # The row's mean square stands in for each feature's in AdaGrad's sums.
    mean_square = residual * residual * memo.notes[_MEAN_SQUARE]
    linear_residual = residual if visit.group == 0 else np.float32(0)
    shift, last = visit.group * len(memo.factors), rows.offsets[visit.row + 1] - 1
    for first in range(rows.offsets[visit.row], last + 1, QUAD):
        units, values = four_entries(model, rows, first, last, shift)
        rates = step_four(optimizer, model.slots, units, values, linear_residual, mean_square)
        for quad in range(QUAD):
            if first + quad > last:
                break
            feature, x = np.uint32(units[quad] - shift), values[quad]
            field, rate = np.uint32(model.fields[feature]), first_of_quad(rates, quad)
            pull, keep = rate * residual * x, ONE - rate * optimizer.factor_l2
            if memo.notes[_HAS_LISTS] and is_list(memo, field):
                _step_listed(model, visit, memo, field, feature * memo.width, x, pull, keep)
            else:
                memo.pulls[field], memo.keeps[field] = pull, keep


@inline
def _step_listed(
    model: Ffm, visit: Visit, memo: Memo, field: Any, place: Any, x: Any, pull: Any, keep: Any
) -> None:
    for start in own_lines(model, visit.group, field):  # It does not meet itself.
        v = load(memo.factors, place + start)
        store(memo.factors, place + start, v + (pull * x) * only_quad(v, field & 3))
    for start in range(0, memo.width, LANES):
        met = load(memo.lists, sum_start(memo, field) + memo.width + start)
        store(memo.factors, place + start, keep * load(memo.factors, place + start) - pull * met)


@inline
def _step_tile(memo: Memo, block: Block, line: int, tile: Any, met: Any) -> None:
    for row in range(QUAD):
        moved = block.keeps[row] * tile[row] - block.pulls[row] * met[row]
        store(memo.factors, block.places[row] + line * LANES, moved)
