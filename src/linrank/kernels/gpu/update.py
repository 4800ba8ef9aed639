"""One step for each feature of a batch, by the optimisers of ``kernels.optimizers``.

The gradient g is the sum over the feature's rows. The accumulators grow by the square of that sum,
so an AdaGrad step stays under the learning rate however many rows pull the same way. The
penalties count once for each row, as they do on the CPU.
"""

from typing import Any, NamedTuple

import triton
import triton.language as tl

from linrank.kernels import optimizers
from linrank.kernels.gpu.batches import Batches, Runs, Scratch
from linrank.kernels.gpu.memory import DeviceModel, packed_place, value_at

WEIGHT = tl.constexpr(optimizers.WEIGHT)
ACCUMULATOR = tl.constexpr(optimizers.ACCUMULATOR)
FACTOR_ACCUMULATOR = tl.constexpr(optimizers.FACTOR_ACCUMULATOR)
DUAL = tl.constexpr(optimizers.DUAL)

_FLOATS_PER_WARP = 1024
_MOST_ENTRIES = 512
_WIDEST = 256


class Optimizer(NamedTuple):
    name: Any  # Known at compile time.
    rate: float
    bias_rate: float
    l1: float
    l2: float
    factor_l2: float


class RunTile(NamedTuple):
    """What one program takes at once. Each is a power of two, known at compile time."""

    runs: Any
    entries: Any
    floats: Any


def run_tiles(model: DeviceModel) -> tuple[RunTile, RunTile, int]:
    """The tiles for long runs, which get a program each, and for short runs; and the warps."""
    floats = min(triton.next_power_of_2(max(model.width.value, 1)), _WIDEST)
    # A step lasts as long as its longest run, and few entries of a wide vector fit in a tile.
    warps, short_entries = (8, 2) if floats == _WIDEST else (4, 4)
    entries = _FLOATS_PER_WARP * warps // floats
    long = 1, min(entries, _MOST_ENTRIES), floats
    short = min(entries // 2, _MOST_ENTRIES) // short_entries, short_entries, floats
    return RunTile(*map(tl.constexpr, long)), RunTile(*map(tl.constexpr, short)), warps


@triton.jit(do_not_specialize=["step"])
def update_weights(
    model: DeviceModel,
    optimizer: Optimizer,
    batches: Batches,
    scratch: Scratch,
    step: int,
    long: RunTile,
    short: RunTile,
) -> None:
    """Program 0 steps the bias, the next ones take a long run each, and the rest short runs."""
    batch = tl.load(scratch.queue + step)
    first_long = tl.load(batches.runs.bounds + 2 * batch)
    first_short = tl.load(batches.runs.bounds + 2 * batch + 1)
    stop = tl.load(batches.runs.bounds + 2 * batch + 2)
    run = first_long + tl.program_id(0) - 1
    if run < first_long:
        n_rows = tl.load(batches.row_bounds + batch + 1) - tl.load(batches.row_bounds + batch)
        _step_bias(optimizer, scratch, n_rows)
    elif run < first_short:
        _step_runs(model, optimizer, batches.runs, scratch, run, stop, long)
    else:
        first = first_short + (run - first_short) * short.runs
        if first < stop:
            _step_runs(model, optimizer, batches.runs, scratch, first, stop, short)


@triton.jit
def _step_bias(optimizer: Optimizer, scratch: Scratch, n_rows: int) -> None:
    """Every row moves the bias, so it takes AdaGrad steps whatever the optimiser."""
    residuals = tl.zeros((2048,), tl.float32)
    for done in range(0, n_rows, 2048):
        places = done + tl.arange(0, 2048)
        residuals += tl.load(scratch.residuals + places, places < n_rows, 0.0)
    gradient = tl.sum(residuals)
    accumulator = tl.load(scratch.bias + ACCUMULATOR) + gradient * gradient
    bias = tl.load(scratch.bias + WEIGHT) - optimizer.bias_rate * gradient * tl.rsqrt(
        1 + accumulator
    )
    tl.debug_barrier()
    tl.store(scratch.bias + ACCUMULATOR, accumulator)
    tl.store(scratch.bias + WEIGHT, bias)


@triton.jit
def _step_runs(
    model: DeviceModel,
    optimizer: Optimizer,
    runs: Runs,
    scratch: Scratch,
    first: int,
    stop: int,
    tile: RunTile,
) -> None:
    chosen = first + tl.arange(0, tile.runs)
    live = chosen < stop
    features = tl.load(runs.features + chosen, live, 0).to(tl.int64)
    starts = tl.load(runs.starts + chosen, live, 0)
    lengths = tl.load(runs.lengths + chosen, live, 0)
    slots = model.slots + features * model.n_slots

    linear, gradient, v = _gradients(model, runs, scratch, features, starts, lengths, 0, tile)
    if model.factors is not None:
        # A vector wider than the tile has its other pieces summed twice: here and for the step.
        squares = tl.sum(gradient * gradient, 1)
        for shift in range(tile.floats, model.width, tile.floats):
            piece = _gradients(model, runs, scratch, features, starts, lengths, shift, tile)[1]
            squares += tl.sum(piece * piece, 1)
        rates = tl.full((tile.runs,), 1, tl.float32) * optimizer.rate
        if optimizer.name != "sgd":
            accumulator = tl.load(slots + FACTOR_ACCUMULATOR, live, 0.0)
            accumulator += squares / (model.n_fields * model.rank)
            rates *= tl.rsqrt(1 + accumulator)
            tl.debug_barrier()  # Several warps read each number, so none may write it early.
            tl.store(slots + FACTOR_ACCUMULATOR, accumulator, live)
        _step_factors(model, optimizer, features, lengths, rates, gradient, v, 0)
        for shift in range(tile.floats, model.width, tile.floats):
            _, gradient, v = _gradients(
                model, runs, scratch, features, starts, lengths, shift, tile
            )
            _step_factors(model, optimizer, features, lengths, rates, gradient, v, shift)
    _step_linear(optimizer, slots, linear, lengths)


@triton.jit
def _gradients(
    model: DeviceModel,
    runs: Runs,
    scratch: Scratch,
    features: tl.tensor,
    starts: tl.tensor,
    lengths: tl.tensor,
    shift: int,
    tile: RunTile,
) -> tuple[tl.tensor, tl.tensor, tl.tensor]:
    """The linear weights' gradients; and from float ``shift`` on, the vectors' and the vectors."""
    floats = shift + tl.arange(0, tile.floats)
    fields = tl.zeros((tile.runs,), tl.int32)
    if model.fields is not None:
        fields = tl.load(model.fields + features)
    v = tl.zeros((tile.runs, tile.floats), tl.float32)
    if model.factors is not None:
        vectors = model.factors + features[:, None] * model.width + floats
        v = tl.load(vectors, (lengths > 0)[:, None] & (floats < model.width), 0.0)

    pulls = tl.zeros((tile.runs, tile.entries), tl.float32)  # residual · x
    own_pulls = tl.zeros((tile.runs, tile.entries), tl.float32)  # residual · x²
    sums = tl.zeros((tile.runs, tile.entries, tile.floats), tl.float32)
    for done in range(0, tl.max(lengths), tile.entries):
        depths = done + tl.arange(0, tile.entries)[None, :]
        live = depths < lengths[:, None]
        places = tl.load(runs.places + starts[:, None] + depths, live, 0)
        x = value_at(runs.x, starts[:, None] + depths, live)
        pull = x * tl.load(scratch.residuals + places, live, 0.0)
        pulls += pull
        own_pulls += pull * x
        if model.factors is not None:
            lines = (places * model.n_fields + fields[:, None]).to(tl.int64)
            memos = scratch.memos + lines[:, :, None] * model.width + floats
            sums += pull[:, :, None] * tl.load(
                memos, live[:, :, None] & (floats < model.width), 0.0
            )

    own = v
    if model.fields is not None:
        own_places = packed_place(model, fields, fields, 0)[:, None]
        own = tl.where(floats % (16 * model.blocks) // 4 * 4 == own_places, v, 0.0)
    return tl.sum(pulls, 1), tl.sum(sums, 1) - tl.sum(own_pulls, 1)[:, None] * own, v


@triton.jit
def _step_factors(
    model: DeviceModel,
    optimizer: Optimizer,
    features: tl.tensor,
    lengths: tl.tensor,
    rates: tl.tensor,
    gradient: tl.tensor,
    v: tl.tensor,
    shift: int,
) -> None:
    # The penalty divides: subtracted once for each of many rows, it would overshoot zero.
    shrinkage = 1 / (1 + rates * optimizer.factor_l2 * lengths)
    floats = shift + tl.arange(0, v.shape[1])
    tl.debug_barrier()
    tl.store(
        model.factors + features[:, None] * model.width + floats,
        (v - rates[:, None] * gradient) * shrinkage[:, None],
        (lengths > 0)[:, None] & (floats < model.width),
    )


@triton.jit
def _step_linear(
    optimizer: Optimizer, slots: tl.tensor, gradient: tl.tensor, lengths: tl.tensor
) -> None:
    live = lengths > 0
    weight = tl.load(slots + WEIGHT, live, 0.0)
    accumulator = tl.load(slots + ACCUMULATOR, live, 0.0)
    if optimizer.name == "ftrl":
        before = tl.sqrt(1 + accumulator) / optimizer.rate
        accumulator += gradient * gradient
        after = tl.sqrt(1 + accumulator) / optimizer.rate
        dual = tl.load(slots + DUAL, live, 0.0) + gradient - (after - before) * weight
        weight = (tl.clamp(dual, -optimizer.l1, optimizer.l1) - dual) / (optimizer.l2 + after)
    else:
        gradient += optimizer.l2 * lengths * weight
        if optimizer.name == "adagrad":
            accumulator += gradient * gradient
            gradient *= tl.rsqrt(1 + accumulator)
        weight -= optimizer.rate * gradient
    tl.debug_barrier()
    tl.store(slots + WEIGHT, weight, live)
    tl.store(slots + ACCUMULATOR, accumulator, live)
    if optimizer.name == "ftrl":
        tl.store(slots + DUAL, dual, live)
