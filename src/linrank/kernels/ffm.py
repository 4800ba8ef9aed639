"""The field-aware factorization machine (Juan et al., 2016), and how its weights are packed.

With T[f, g] = Σ xᵢv[i, g] over the row's features i in field f:

    z = Σ wᵢxᵢ + ½ (Σ ⟨T[f, g], T[g, f]⟩ − Σ |xᵢv[i, field(i)]|²)
    ∂z/∂v[i, g] = xᵢ (T[g, f] − [g = f] xᵢv[i, f])        for f = field(i)

so a long list in one field costs no more per entry than a single value does. The work goes by
*tiles*, each one line of a block's four fields.

Latent vectors are cut into *slices* of 4 and fields into *blocks* of 4, so that a feature's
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
    weight_of,
)
from linrank.kernels.rows import (
    Codes,
    Floats,
    Positions,
    Rows,
    ends_of,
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
    address_of,
    fill_quads,
    first_of_quad,
    load,
    load_word,
    number_at,
    only_quad,
    only_slot,
    prefetch_far,
    stay_scalar,
    store,
    store_quads,
    store_word,
    total,
    transposed,
    zeros,
)

_HEAD = 2 * QUAD  # A field's floats in a memo: these four, of which an address takes two.
_ADDRESS, _SCALE, _PULL, _KEEP = 0, 2, QUAD, QUAD + 1
_LIST_LOOKAHEAD = 24
_MEAN_SQUARE, _HAS_LISTS = range(2)


class Ffm(NamedTuple):
    slots: Floats
    outputs: None
    factors: Floats
    fields: Codes  # [feature]
    partners: Codes  # [plane, block, line]: the block that the line is for; −1 if it is padding
    # [plane, block, line, 2]: the line and partner of each pair that it handles, which is half
    leads: Codes
    lead_counts: Codes  # [plane, block]
    own_lines: Codes  # [plane, block]: the first line that is for the block itself

    def memo_size(self) -> int:
        n_fields, width = self.partners.shape[1] * QUAD, self.factors.shape[2]
        return int(_HEAD * n_fields + LANES + (2 * n_fields + 1) * width)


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
    is_led = (partners >= 0) & (partners != block[:, None])
    is_led &= (partners > block[:, None]) == is_even
    led = np.argsort(~is_led, kind="stable")
    leads = np.stack([led, np.take_along_axis(partners, led, -1)], -1)
    tables = partners, leads, is_led.sum(axis=-1), firsts
    return Ffm(slots, None, factors, fields, *(table.astype(np.int32) for table in tables))


def _quads(count: int) -> int:
    return -(-count // QUAD)


class Memo(NamedTuple):
    """A visit's view of its memo. T[f] is a field's scale times the floats at its address.

    For a field with one value those are that feature's own floats, so most rows copy nothing. For
    an absent field they are the zeros that start ``lists``, and for a list, its sum there.
    In a step, v ← keep · v − pull · T transposed.
    """

    factors: Floats
    heads: Floats  # [field, _HEAD]
    notes: Floats  # What the forward step leaves for the backward one
    lists: Floats  # Zeros; then, for each field, its sum and what its sum meets
    width: int
    is_scaled: bool


@inline
def open_memo(model: Ffm, rows: Rows, visit: Visit, memos: Floats) -> Memo:
    factors, heads = model.factors[np.uintp(visit.group)], memos[np.uintp(visit.memo) :]
    notes = heads[np.uintp(model.partners.shape[1] * QUAD * _HEAD) :]
    return Memo(factors, heads, notes, notes[LANES:], factors.shape[1], has_values(rows))


@inline
def address_at(memo: Memo, field: Any) -> Any:
    return np.intp(load_word(memo.heads, _HEAD * field + _ADDRESS))


@inline
def point(memo: Memo, field: Any, address: int, scale: Any) -> None:
    store_word(memo.heads, _HEAD * field + _ADDRESS, address)
    memo.heads[np.uintp(_HEAD * field + _SCALE)] = scale


@inline
def sum_start(memo: Memo, field: Any) -> Any:
    """Where in ``lists`` a field's sum starts. What it meets comes next."""
    return (2 * field + 1) * memo.width


@inline
def is_list(memo: Memo, field: Any) -> Any:
    return address_at(memo, field) == address_of(memo.lists, sum_start(memo, field))


@inline
def own_lines(model: Ffm, plane: int, block: Any) -> range:
    """Where the lines for a block itself start, among the floats of its features in a plane."""
    first, blocks = model.own_lines[np.uintp(plane), np.uintp(block)], model.partners.shape[1]
    return range(first * LANES, model.factors.shape[2], blocks * LANES)


class Block(NamedTuple):
    """What the memo holds for four fields. Read once, it stays in registers while tiles change."""

    addresses: Any
    scales: Any
    pulls: Any
    keeps: Any


@inline
def open_block(memo: Memo, block: int) -> Block:
    field = block * QUAD
    addresses = (
        address_at(memo, field),
        address_at(memo, field + 1),
        address_at(memo, field + 2),
        address_at(memo, field + 3),
    )
    scales = _four(memo, field, _SCALE) if memo.is_scaled else (ONE, ONE, ONE, ONE)
    return Block(addresses, scales, _four(memo, field, _PULL), _four(memo, field, _KEEP))


@inline
def _four(memo: Memo, field: int, number: int) -> Any:
    heads, first = memo.heads, _HEAD * field + number
    return (
        number_at(heads, first),
        number_at(heads, first + _HEAD),
        number_at(heads, first + 2 * _HEAD),
        number_at(heads, first + 3 * _HEAD),
    )


@inline
def load_tile(block: Block, start: int) -> Any:
    """The line at ``start`` of each of a block's fields, scaled."""
    (a, b, c, d), x = block.addresses, block.scales
    return (
        x[0] * load(a, start),
        x[1] * load(b, start),
        x[2] * load(c, start),
        x[3] * load(d, start),
    )


@inline
def _others(tile: Any) -> Any:
    """A block's tile for itself, less the quads where a field meets itself."""
    a, b, c, d = tile
    return a - only_quad(a, 0), b - only_quad(b, 1), c - only_quad(c, 2), d - only_quad(d, 3)


@inline
def _plus_products(sums: Any, left: Any, right: Any) -> Any:
    return sums + left[0] * right[0] + left[1] * right[1] + left[2] * right[2] + left[3] * right[3]


@inline
def _coming(model: Ffm, rows: Rows, visit: Visit, memo: Memo, first: int) -> Any:
    """The addresses of two coming entries, whose lines are prefetched between tiles."""
    entry, shift = ends_of(rows, visit.row)[0] + first, visit.group * len(memo.factors)
    a = feature_ahead(rows, entry, visit.lookahead)
    b = feature_ahead(rows, entry + 1, visit.lookahead)
    for feature in (a, b):
        prefetch_far(model.fields, feature)
        prefetch_far(model.slots, (shift + feature) * model.slots.shape[1])
    return address_of(memo.factors, a * memo.width), address_of(memo.factors, b * memo.width)


@inline
def _steps(memo: Memo) -> int:
    """Those that prefetch all of a feature's lines: about as many as a block handles pairs."""
    return (memo.width + LANES) // (2 * LANES)


@inline
def _prefetch_two_lines(addresses: Any, step: int, memo: Memo) -> None:
    start = min(2 * step * LANES, memo.width - 2 * LANES)
    for address in addresses:
        prefetch_far(address, start)
        prefetch_far(address, start + LANES)


@implements(forward, Ffm)
def _forward(model: Ffm, rows: Rows, visit: Visit, memos: Floats) -> Any:
    memo, blocks = open_memo(model, rows, visit, memos), model.partners.shape[1]
    plane = np.uintp(visit.group)
    counts = model.lead_counts[plane]
    score = _find_fields(model, rows, visit, memo)
    pairs = own_squares = met_squares = zeros()
    for block in range(blocks):
        coming = later = _coming(model, rows, visit, memo, block * QUAD)
        if not visit.learning:
            later = _coming(model, rows, visit, memo, block * QUAD + 2)
        own, leads = open_block(memo, block), model.leads[plane, block, : np.uint32(counts[block])]
        for lead in range(len(leads)):
            _prefetch_two_lines(coming, lead, memo)
            if not visit.learning:
                _prefetch_two_lines(later, lead, memo)
            start, other = leads[lead, 0] * LANES, open_block(memo, leads[lead, 1])
            here, met = load_tile(own, start), transposed(load_tile(other, start))
            pairs = _plus_products(pairs, here, met)
            own_squares = _plus_products(own_squares, here, here)
            met_squares = _plus_products(met_squares, met, met)
        for step in range(len(leads), _steps(memo)):
            _prefetch_two_lines(coming, step, memo)
            if not visit.learning:
                _prefetch_two_lines(later, step, memo)
            stay_scalar()
        for start in own_lines(model, visit.group, block):
            here = _others(load_tile(own, start))
            pairs += HALF * _plus_products(zeros(), here, transposed(here))
            own_squares = _plus_products(own_squares, here, here)
    squares = total(own_squares + met_squares)
    memo.notes[_MEAN_SQUARE] = squares / np.float32(blocks * QUAD * memo.width)
    if memo.notes[_HAS_LISTS]:
        pairs += _pairs_within_lists(model, rows, visit, memo)
    return score + total(pairs)


@inline
def _find_fields(model: Ffm, rows: Rows, visit: Visit, memo: Memo) -> Any:
    """Set the memo's addresses and scales, and return the linear part of the score."""
    absent = address_of(memo.lists, 0)
    for block in range(model.partners.shape[1]):
        store(memo.heads, block * QUAD * _HEAD, zeros())
        store(memo.heads, block * QUAD * _HEAD + LANES, zeros())
        for quad in range(QUAD):
            store_word(memo.heads, _HEAD * (block * QUAD + quad) + _ADDRESS, absent)
        stay_scalar()
    memo.notes[_HAS_LISTS] = 0
    linear = np.float32(0)
    for entry in entries(rows, visit.row):
        feature, x = feature_at(rows, entry), value_at(rows, entry)
        field = np.uint32(model.fields[feature])
        if visit.group == 0:
            linear += weight_of(model, feature, visit) * x
        before, own = address_at(memo, field), address_of(memo.factors, feature * memo.width)
        if before == absent:
            point(memo, field, own, x)
            continue
        coming = feature_ahead(rows, entry, _LIST_LOOKAHEAD) * memo.width
        scale = number_at(memo.heads, _HEAD * field + _SCALE)
        sums = address_of(memo.lists, sum_start(memo, field))
        for start in range(0, memo.width, LANES):
            prefetch_far(memo.factors, coming + start)
            store(sums, start, scale * load(before, start) + x * load(own, start))
        point(memo, field, sums, ONE)
        memo.notes[_HAS_LISTS] = 1
    return linear


@inline
def _pairs_within_lists(model: Ffm, rows: Rows, visit: Visit, memo: Memo) -> Any:
    pairs = zeros()
    for entry in entries(rows, visit.row):
        feature, x = feature_at(rows, entry), value_at(rows, entry)
        field = np.uint32(model.fields[feature])
        if is_list(memo, field):
            for start in own_lines(model, visit.group, field >> 2):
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
    memo, plane = open_memo(model, rows, visit, memos), np.uintp(visit.group)
    counts = model.lead_counts[plane]
    if memo.notes[_HAS_LISTS]:
        _gather_for_lists(model, visit, memo)
    _step_entries(model, optimizer, rows, visit, memo, residual)
    for block in range(model.partners.shape[1]):
        coming = _coming(model, rows, visit, memo, block * QUAD + 2)
        own, leads = open_block(memo, block), model.leads[plane, block, : np.uint32(counts[block])]
        for lead in range(len(leads)):
            _prefetch_two_lines(coming, lead, memo)
            start, other = leads[lead, 0] * LANES, open_block(memo, leads[lead, 1])
            here = _step_tile(own, start, transposed(load_tile(other, start)))
            _step_tile(other, start, transposed(here))
        for step in range(len(leads), _steps(memo)):
            _prefetch_two_lines(coming, step, memo)
            stay_scalar()
        for start in own_lines(model, visit.group, block):
            _step_tile(own, start, _others(transposed(load_tile(own, start))))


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
                    met = transposed(load_tile(other, line * LANES))[field & 3]
                store(memo.lists, sum_start(memo, field) + memo.width + line * LANES, met)


@inline
def _step_entries(
    model: Ffm, optimizer: Any, rows: Rows, visit: Visit, memo: Memo, residual: Any
) -> None:
    """Step the linear weights and the lists' vectors, and set the fields' pulls and keeps.

    A list's sum then takes a step too, which nothing reads.
    """
    # The row's mean square stands in for each feature's in AdaGrad's sums.
    mean_square = residual * residual * memo.notes[_MEAN_SQUARE]
    linear_residual = residual if visit.group == 0 else np.float32(0)
    shift, (first, last) = visit.group * len(memo.factors), ends_of(rows, visit.row)
    while first <= last:
        features, values = four_entries(model, rows, first, last, 0)
        units = features[0] + shift, features[1] + shift, features[2] + shift, features[3] + shift
        rates = step_four(optimizer, model.slots, units, values, linear_residual, mean_square)
        pulls, keeps = rates * (residual * fill_quads(values)), ONE - optimizer.factor_l2 * rates
        places = (
            _HEAD * model.fields[np.uintp(features[0])] + _PULL,
            _HEAD * model.fields[np.uintp(features[1])] + _PULL,
            _HEAD * model.fields[np.uintp(features[2])] + _PULL,
            _HEAD * model.fields[np.uintp(features[3])] + _PULL,
        )
        store_quads(memo.heads, places, only_slot(pulls, 0) + only_slot(keeps, _KEEP - _PULL))
        if memo.notes[_HAS_LISTS]:
            for quad in range(min(QUAD, last + 1 - first)):
                pull, keep = first_of_quad(pulls, quad), first_of_quad(keeps, quad)
                _step_listed(model, rows, visit, memo, np.uintp(first + quad), pull, keep)
        first += QUAD


@inline
def _step_listed(
    model: Ffm, rows: Rows, visit: Visit, memo: Memo, entry: Any, pull: Any, keep: Any
) -> None:
    feature, x = feature_at(rows, entry), value_at(rows, entry)
    field, own = np.uint32(model.fields[feature]), address_of(memo.factors, feature * memo.width)
    if is_list(memo, field):
        for start in own_lines(model, visit.group, field >> 2):  # It does not meet itself.
            v = load(own, start)
            store(own, start, v + (pull * x) * only_quad(v, field & 3))
        for start in range(0, memo.width, LANES):
            met = load(memo.lists, sum_start(memo, field) + memo.width + start)
            store(own, start, keep * load(own, start) - pull * met)


@inline
def _step_tile(block: Block, start: int, met: Any) -> Any:
    """Returns the tile as it was, scaled. Going line by line, it fits AVX2's 16 registers."""
    return (
        _step_line(block, 0, start, met[0]),
        _step_line(block, 1, start, met[1]),
        _step_line(block, 2, start, met[2]),
        _step_line(block, 3, start, met[3]),
    )


@inline
def _step_line(block: Block, field: int, start: int, met: Any) -> Any:
    v = load(block.addresses[field], start)
    store(block.addresses[field], start, block.keeps[field] * v - block.pulls[field] * met)
    return block.scales[field] * v
