"""The field-aware factorization machine (Juan et al., 2016).

With T[f, g] = Σ xᵢv[i, g] over the row's features i in field f:

    z = Σ wᵢxᵢ + ½ (Σ ⟨T[f, g], T[g, f]⟩ − Σ |xᵢv[i, field(i)]|²)
    ∂z/∂v[i, g] = xᵢ (T[g, f] − [g = f] xᵢv[i, f])        for f = field(i)

so a long list in one field costs no more per entry than a single value does. ``ffm`` explains the
layout: the work goes by *tiles*, each one line of a block's four fields.
"""

from typing import Any

import numpy as np

from linrank.kernels.ffm import (
    Block,
    Ffm,
    Memo,
    is_list,
    load_tile,
    open_block,
    open_memo,
    own_lines,
    place_of,
    scaled,
    sum_start,
)
from linrank.kernels.intrinsics import prefetch_far, store_word
from linrank.kernels.jit import implements, inline
from linrank.kernels.optimizers import WEIGHT
from linrank.kernels.quads import QUAD, first_of_quad, only_quad, transposed
from linrank.kernels.rows import Floats, Rows, entries, feature_ahead, feature_at, value_at
from linrank.kernels.scores import (
    Visit,
    backward,
    forward,
    four_entries,
    nothing_to_pool,
    pool,
    step_four,
)
from linrank.kernels.simd import HALF, LANES, ONE, load, store, total, zeros

_LIST_LOOKAHEAD = 24
_MEAN_SQUARE, _HAS_LISTS = range(2)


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
    model: Ffm, optimizer: Any, rows: Rows, visit: Visit, memos: Floats, pooled: Floats, slope: Any
) -> None:
    memo, blocks = open_memo(model, rows, visit, memos), model.partners.shape[1]
    for field in range(blocks * QUAD):
        memo.pulls[field], memo.keeps[field] = 0, 1
    if memo.notes[_HAS_LISTS]:
        _gather_for_lists(model, visit, memo)
    _step_entries(model, optimizer, rows, visit, memo, slope)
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
    model: Ffm, optimizer: Any, rows: Rows, visit: Visit, memo: Memo, slope: Any
) -> None:
    """Step the linear weights and the lists' vectors, and set the other fields' pulls."""
    # The row's mean square stands in for each feature's in AdaGrad's sums.
    energy = slope * slope * memo.notes[_MEAN_SQUARE]
    linear_slope = slope if visit.group == 0 else np.float32(0)
    shift, last = visit.group * len(memo.factors), rows.offsets[visit.row + 1] - 1
    for first in range(rows.offsets[visit.row], last + 1, QUAD):
        units, values = four_entries(model, rows, first, last, shift)
        rates = step_four(optimizer, model.slots, units, values, linear_slope, energy)
        for quad in range(QUAD):
            if first + quad > last:
                break
            feature, x = np.uint32(units[quad] - shift), values[quad]
            field, rate = np.uint32(model.fields[feature]), first_of_quad(rates, quad)
            pull, keep = rate * slope * x, ONE - rate * optimizer.factor_l2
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
