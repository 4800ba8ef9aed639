"""Scores and residuals of rows. The equations are those of ``kernels.fm`` and ``kernels.ffm``.

A row's *memo* is [field, width]: for a feature i of field f, ∂z/∂vᵢ is xᵢ · memo[f], less the
part in which the feature meets itself. An FM's memo is s, and an FFM's is T transposed.
"""

from typing import Any, NamedTuple

import triton
import triton.language as tl

from linrank.kernels.gpu.batches import Batches, Scratch
from linrank.kernels.gpu.memory import DeviceModel, DeviceRows, packed_place, value_at

_TILE_FLOATS = 1024
_TILE_ENTRIES = 128
_TILE_FIELDS = 8
WARPS = 1


class RowTile(NamedTuple):
    """What one program takes at once. Each is a power of two, known at compile time."""

    rows: Any
    entries: Any
    side: Any  # An FM's dimensions, or an FFM's fields.


def row_tile(model: DeviceModel, row_length: float) -> RowTile:
    entries = min(triton.next_power_of_2(max(round(row_length), 4)), _TILE_ENTRIES // 2)
    if model.fields is not None:
        sizes = 1, entries, min(4 * model.blocks.value, _TILE_FIELDS)
    else:
        side = triton.next_power_of_2(max(model.rank.value, 1))
        room = min(max(_TILE_FLOATS // side, 1), _TILE_ENTRIES)
        sizes = max(room // entries, 1), min(entries, room), side
    return RowTile(*map(tl.constexpr, sizes))


@triton.jit(do_not_specialize=["n_rows"])
def score_rows(
    model: DeviceModel, rows: DeviceRows, n_rows: int, scores: tl.tensor, tile: RowTile
) -> None:
    """Write each row's score, without the bias."""
    places = tl.program_id(0) * tile.rows + tl.arange(0, tile.rows)
    tl.store(scores + places, _scores(model, rows, 0, n_rows, None, tile), places < n_rows)


@triton.jit(do_not_specialize=["step"])
def find_residuals(
    model: DeviceModel,
    batches: Batches,
    scratch: Scratch,
    step: int,
    tile: RowTile,
    logistic: tl.constexpr,
) -> None:
    """Write the residual ∂loss/∂z and the memo of each row of this step's batch."""
    batch = tl.load(scratch.queue + step)
    first_row = tl.load(batches.row_bounds + batch)
    n_rows = tl.load(batches.row_bounds + batch + 1) - first_row
    if tl.program_id(0) * tile.rows < n_rows:
        places = tl.program_id(0) * tile.rows + tl.arange(0, tile.rows)
        live = places < n_rows
        labels = tl.load(batches.labels + first_row + places, live, 0.0)
        weights = value_at(batches.weights, first_row + places, live)
        outputs = tl.load(scratch.bias)
        outputs += _scores(model, batches.rows, first_row, n_rows, scratch.memos, tile)
        if logistic:
            outputs = tl.sigmoid(outputs)
        tl.store(scratch.residuals + places, weights * (outputs - labels), live)


@triton.jit
def _scores(
    model: DeviceModel,
    rows: DeviceRows,
    first_row: int,
    n_rows: int,
    memos: tl.tensor,
    tile: RowTile,
) -> tl.tensor:
    """The scores of this program's rows. It writes their memos, unless ``memos`` is None."""
    places = tl.program_id(0) * tile.rows + tl.arange(0, tile.rows)
    offsets = rows.offsets + (first_row + places) * model.n_fields
    starts = tl.load(offsets, places < n_rows, 0)
    lengths = tl.load(offsets + model.n_fields, places < n_rows, 0) - starts

    dimensions = tl.arange(0, tile.side)
    sums = tl.zeros((tile.rows, tile.side), tl.float32)
    singles = tl.zeros((tile.rows, tile.entries), tl.float32)  # wᵢxᵢ − ½|xᵢvᵢ|²
    for done in range(0, tl.max(lengths), tile.entries):
        depths = done + tl.arange(0, tile.entries)[None, :]
        live = depths < lengths[:, None]
        features = tl.load(rows.features + starts[:, None] + depths, live, 0).to(tl.int64)
        x = value_at(rows.x, starts[:, None] + depths, live)
        singles += x * tl.load(model.slots + features * model.n_slots, live, 0.0)
        if model.fields is not None:
            singles -= 0.5 * x * x * _own_squares(model, features, live)
        elif model.factors is not None:
            vectors = model.factors + features[:, :, None] * model.width + dimensions
            v = x[:, :, None] * tl.load(vectors, live[:, :, None] & (dimensions < model.rank), 0.0)
            sums += tl.sum(v, 1)
            singles -= 0.5 * tl.sum(v * v, 2)

    scores = tl.sum(singles, 1)
    if model.fields is not None:
        scores += _field_pairs(model, rows, first_row, memos, tile.side)
    elif model.factors is not None:
        scores += 0.5 * tl.sum(sums * sums, 1)
        if memos is not None:
            kept = (places < n_rows)[:, None] & (dimensions < model.rank)
            tl.store(memos + places[:, None] * model.width + dimensions, sums, kept)
    return scores


@triton.jit
def _own_squares(model: DeviceModel, features: tl.tensor, live: tl.tensor) -> tl.tensor:
    """|v[i, field(i)]|² for each of these features."""
    fields = tl.load(model.fields + features, live, 0)
    squares = tl.zeros(features.shape, tl.float32)
    for piece in range(tl.cdiv(model.rank, 4)):
        slices = model.factors + features * model.width + packed_place(model, fields, fields, piece)
        v = tl.load(slices[:, :, None] + tl.arange(0, 4), live[:, :, None], 0.0)
        squares += tl.sum(v * v, 2)
    return squares


@triton.jit
def _field_pairs(
    model: DeviceModel, rows: DeviceRows, first_row: int, memos: tl.tensor, side: tl.constexpr
) -> tl.tensor:
    """½ Σ ⟨T[f, g], T[g, f]⟩ for this program's one row, in square tiles of fields."""
    place = tl.program_id(0)
    offsets = rows.offsets + (first_row + place) * model.n_fields
    pairs = tl.zeros((side, side, 4), tl.float32)
    for piece in range(tl.cdiv(model.rank, 4)):
        for top in range(0, model.n_fields, side):
            for left in range(top, model.n_fields, side):
                f = top + tl.arange(0, side)[:, None, None]
                g = left + tl.arange(0, side)[None, :, None]
                f_for_g = _field_sums(model, rows, offsets, f, g, piece, side)
                g_for_f = _field_sums(model, rows, offsets, g, f, piece, side)
                pairs += tl.where(top == left, 0.5, 1.0) * f_for_g * g_for_f
                if memos is not None:
                    memo = memos + place.to(tl.int64) * model.n_fields * model.width
                    _keep(model, memo, f, g, piece, g_for_f)
                    if top != left:
                        _keep(model, memo, g, f, piece, f_for_g)
    return tl.sum(tl.sum(tl.sum(pairs, 2), 1), 0)


@triton.jit
def _field_sums(
    model: DeviceModel,
    rows: DeviceRows,
    offsets: tl.tensor,
    own: tl.tensor,
    other: tl.tensor,
    piece: int,
    side: tl.constexpr,
) -> tl.tensor:
    """One slice of T[own, other]."""
    starts = tl.load(offsets + own, own < model.n_fields, 0)
    lengths = tl.load(offsets + own + 1, own < model.n_fields, 0) - starts
    places = packed_place(model, own, other, piece) + tl.arange(0, 4)
    sums = tl.zeros((side, side, 4), tl.float32)
    for depth in range(tl.max(lengths)):
        live = depth < lengths
        features = tl.load(rows.features + starts + depth, live, 0).to(tl.int64)
        vectors = model.factors + features * model.width + places
        x = value_at(rows.x, starts + depth, live)
        sums += x * tl.load(vectors, live & (other < model.n_fields), 0.0)
    return sums


@triton.jit
def _keep(
    model: DeviceModel,
    memo: tl.tensor,
    own: tl.tensor,
    other: tl.tensor,
    piece: int,
    sums: tl.tensor,
) -> None:
    places = (
        own.to(tl.int64) * model.width + packed_place(model, own, other, piece) + tl.arange(0, 4)
    )
    tl.store(memo + places, sums, (own < model.n_fields) & (other < 4 * model.blocks))
