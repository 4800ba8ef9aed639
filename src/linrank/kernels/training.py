"""The online training loop, for any model, loss and optimiser.

Rows go by in batches. Each group posts its parts of a batch's scores on a shared board, and
updates its own weights once every group has posted. A group posts ``lag`` batches ahead of its
updates, so it seldom waits.

Each group does the same arithmetic in the same order however the groups interleave. So the
bits do not depend on timing, and one thread can take over every group at any point.
"""

import math
from typing import Any, NamedTuple

import numpy as np

from linrank.kernels.intrinsics import acquire, release
from linrank.kernels.jit import inline, kernel, or_one
from linrank.kernels.losses import to_slopes
from linrank.kernels.optimizers import ENERGY, SLOTS, WEIGHT
from linrank.kernels.rows import Floats, Positions, Rows
from linrank.kernels.scores import Visit, backward, forward, pool
from linrank.kernels.simd import LANES, ONE, aligned_zeros

# A group's two counters lie this far apart, so that polling one does not disturb the other.
_SPACING = 512
_PAGE_FLOATS = 1024
_FLOATS_IN_FLIGHT = 1024


class Batches(NamedTuple):
    """Training rows. Group g finds its entries of row r in row ``g * group_stride + r``."""

    rows: Rows
    group_stride: int
    labels: Floats
    weights: Floats


class Board(NamedTuple):
    """What the groups share, and the scratch space of each."""

    groups: int
    batch_size: int
    lag: int
    turns: int  # Batches that the board holds: a power of two.
    memo_size: int
    lookahead: int  # Entries from a row to its like in the batch that is posted next
    counters: Positions  # [group, 2 · _SPACING]: batches posted, and batches finished
    parts: Floats  # [group, turn, visit]
    memos: Floats  # [turn, group, visit, memo_size], flat
    pooled: Floats  # [group, visit, memo_size]
    slopes: Floats  # [group, row, output]
    biases: Floats  # [group, output, SLOTS]: each group keeps its own, equal, copy


def new_board(groups: int, batch_size: int, outputs: int, memo_size: int, row_length: int) -> Board:
    """A board for groups that each see about ``row_length`` entries a row."""
    lag = int(groups > 1)
    # A group may post batch b + lag + 1 while another still reads batch b − lag.
    turns = 2 * lag + 2 if lag else 1

    def apart(*shape: int) -> Floats:
        """Space for each group, a page apart: hardware prefetchers steal neighbouring lines."""
        rows = shape[0] + _PAGE_FLOATS // max(1, math.prod(shape[1:])) + 1
        return aligned_zeros((groups, rows, *shape[1:]))

    return Board(
        groups,
        batch_size,
        lag,
        turns,
        memo_size,
        lookahead=(lag + 1) * batch_size * row_length + _FLOATS_IN_FLIGHT // max(memo_size, LANES),
        counters=aligned_zeros((groups, 2 * _SPACING), np.int64),
        parts=apart(turns, -(-batch_size * outputs // LANES) * LANES),
        memos=aligned_zeros((turns * groups * batch_size * outputs * memo_size,)),
        pooled=apart(batch_size * outputs, memo_size),
        slopes=apart(batch_size, outputs),
        biases=apart(outputs, SLOTS),
    )


@kernel
def train_batches(
    model: Any,
    loss: Any,
    optimizer: Any,
    bias_rate: np.float32,
    batches: Batches,
    starts: Positions,
    board: Board,
    groups: tuple[int, int],
    patience: int,
) -> bool:
    """Advance a range of groups through the batches that begin at ``starts``.

    Returns False, with the work resumable, after waiting ``patience`` polls for another thread.
    """
    idle = 0
    while idle <= patience:
        idle += 1
        finished = True
        for group in range(groups[0], groups[1]):
            posted, done = board.counters[group, 0], board.counters[group, _SPACING]
            if done == len(starts):
                continue
            finished = False
            if posted < len(starts) and posted <= done + board.lag:
                _post(model, batches, starts[posted], posted, board, group)
                release(board.counters, group * 2 * _SPACING, posted + 1)
                idle = 0
            elif _all_posted(board, done):
                _update(
                    model, loss, optimizer, bias_rate, batches, starts[done], done, board, group
                )
                board.counters[group, _SPACING] = done + 1
                idle = 0
        if finished:
            return True
    return False


@inline
def _all_posted(board: Board, batch: int) -> bool:
    for group in range(board.groups):
        if acquire(board.counters, group * 2 * _SPACING) <= batch:
            return False
    return True


@inline
def _turn(board: Board, batch: int) -> int:
    return batch & (board.turns - 1)


@inline
def _visit(
    board: Board, outputs: int, batch: int, group: int, row: int, step: int, output: int
) -> Visit:
    place = ((_turn(board, batch) * board.groups + group) * board.batch_size + step) * outputs
    return Visit(row, output, group, (place + output) * board.memo_size, board.lookahead, True)


@inline
def _post(model: Any, batches: Batches, start: int, batch: int, board: Board, group: int) -> None:
    outputs, parts = or_one(model.outputs), board.parts[group, _turn(board, batch)]
    for step in range(min(board.batch_size, len(batches.labels) - start)):
        row = group * batches.group_stride + start + step
        for output in range(outputs):
            visit = _visit(board, outputs, batch, group, row, step, output)
            parts[step * outputs + output] = forward(model, batches.rows, visit, board.memos)


@inline
def _update(
    model: Any,
    loss: Any,
    optimizer: Any,
    bias_rate: np.float32,
    batches: Batches,
    start: int,
    batch: int,
    board: Board,
    group: int,
) -> None:
    """All the batch's slopes come first: as they do not wait for one another, they overlap."""
    outputs, turn = or_one(model.outputs), _turn(board, batch)
    size = min(board.batch_size, len(batches.labels) - start)
    stride = board.batch_size * outputs * board.memo_size
    slopes, pooled, biases = board.slopes[group], board.pooled[group], board.biases[group]
    for step in range(size):
        for output in range(outputs):
            place = step * outputs + output
            first = _visit(board, outputs, batch, 0, 0, step, output).memo
            score = pool(model, board.memos, first, stride, board.groups, pooled[place])
            for other in range(board.groups):
                score += board.parts[other, turn, place]
            slopes[step, output] = score + biases[output, WEIGHT]
        to_slopes(loss, slopes[step], batches.labels[start + step])
    for step in range(size):
        row = group * batches.group_stride + start + step
        for output in range(outputs):
            slope = slopes[step, output] * batches.weights[start + step]
            # Every row moves the bias, so it takes AdaGrad steps whatever the optimiser.
            biases[output, ENERGY] += slope * slope
            biases[output, WEIGHT] -= bias_rate * slope / math.sqrt(ONE + biases[output, ENERGY])
            visit = _visit(board, outputs, batch, group, row, step, output)
            sums = pooled[step * outputs + output]
            backward(model, optimizer, batches.rows, visit, board.memos, sums, slope)
