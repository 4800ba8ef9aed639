"""How a field-aware factorization machine's weights are packed, and how a row finds them.

Ranks are cut into *slices* of 4 and fields into *blocks* of 4, so that a feature's
numbers for one slice and one block fill a vector, or *line*. A feature of block I keeps slice s
of block J in line s · blocks + (I + J) mod blocks. A line then meets only lines of the same
number, and the model is a sum of parts that share nothing.

``factors`` is [plane, feature, floats]: a feature's lines are cut into equal runs, one for each
plane. A group owns a plane, with its own slots; the linear weights are plane 0's.
"""

from typing import Any, NamedTuple

import numpy as np

from linrank.kernels.intrinsics import load_word
from linrank.kernels.jit import inline
from linrank.kernels.quads import QUAD
from linrank.kernels.rows import Codes, Floats, Positions, Rows, has_values
from linrank.kernels.scores import Visit
from linrank.kernels.simd import LANES, ONE, load

_HEAD_FLOATS = 5  # For each field: its place, which takes two, its scale, its pull and its keep.


class Ffm(NamedTuple):
    slots: Floats
    outputs: None
    factors: Floats
    fields: Codes  # [feature]
    partners: Codes  # [plane, block, line]: the block that the line is for; −1 if it is padding
    leads: Codes  # The same where this block handles the pair, which is half the time; else −1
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
    firsts = (2 * block - lines[:, :, 0]) % blocks
    is_even = (partners + block[:, None]) % 2 == 0
    leads = np.where((partners >= block[:, None]) == is_even, partners, -1)
    tables = (table.astype(np.int32) for table in (partners, leads, firsts))
    return Ffm(slots, None, factors, fields, *tables)


def memo_size(model: Ffm) -> int:
    n_fields, width = model.partners.shape[1] * QUAD, model.factors.shape[2]
    return int(_HEAD_FLOATS * -(-n_fields // LANES) * LANES + LANES + (2 * n_fields + 1) * width)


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
