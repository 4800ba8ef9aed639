"""The online training loop, for any model, loss and optimiser.

Rows go by in batches. Each group posts its parts of a batch's scores on a shared workspace, and
updates its own weights once every group has posted. A group posts ``lag`` batches ahead of its
updates, so it seldom waits.

Each group does the same arithmetic in the same order however the groups interleave. So the
bits do not depend on timing, and one thread can take over every group at any point.
"""

import math
from typing import Any, NamedTuple

import numpy as np

from linrank.kernels.jit import inline, kernel, or_one
from linrank.kernels.linear import Visit, backward, forward, pool
from linrank.kernels.losses import batch_residuals
from linrank.kernels.optimizers import ACCUMULATOR, SLOTS, WEIGHT
from linrank.kernels.rows import Codes, Floats, Positions, Rows
from linrank.kernels.simd import LANES, ONE, acquire, aligned_zeros, prefetch, release, stay_scalar

# A group's two counters lie this far apart, so that polling one does not disturb the other.
_SPACING = 512
_PAGE_FLOATS = 1024
_FLOATS_IN_FLIGHT = 1024
_ROWS_AHEAD = 48


class Batches(NamedTuple):
    """Training rows. Group g finds its entries of row r in row ``g * group_stride + r``."""

    rows: Rows
    group_stride: int
    labels: Floats
    weights: Floats
    # [row]: at the first of some rows that the loss takes together, their number. Batches hold such
    # lists whole.
    list_sizes: Codes


class Workspace(NamedTuple):
    """What the groups share, and the scratch space of each."""

    groups: int
    batch_size: int  # The most rows.
    lag: int
    turns: int  # Batches that the workspace holds: a power of two.
    memo_size: int
    lookahead: int  # Entries from a row to its like in the batch that is posted next
    counters: Positions  # [group, 2 · _SPACING]: batches posted, and batches finished
    parts: Floats  # [group, turn, visit]
    memos: Floats  # [turn, group, visit, memo_size], flat
    pooled: Floats  # [group, visit, memo_size]
    residuals: Floats  # [group, row, output]
    biases: Floats  # [group, output, SLOTS]: each group keeps its own, equal, copy


def new_workspace(
    groups: int, batch_size: int, outputs: int, memo_size: int, batch_entries: int
) -> Workspace:
    """A workspace for groups that each see about ``batch_entries`` in a usual batch."""
    lag = int(groups > 1)
    # A group may post batch b + lag + 1 while another still reads batch b − lag.
    turns = 2 * lag + 2 if lag else 1

    def apart(*shape: int) -> Floats:
        """Space for each group, a page apart: hardware prefetchers steal neighbouring lines."""
        rows = shape[0] + _PAGE_FLOATS // max(1, math.prod(shape[1:])) + 1
        return aligned_zeros((groups, rows, *shape[1:]))

    return Workspace(
        groups,
        batch_size,
        lag,
        turns,
        memo_size,
        lookahead=(lag + 1) * batch_entries + _FLOATS_IN_FLIGHT // max(memo_size, LANES),
        counters=aligned_zeros((groups, 2 * _SPACING), np.int64),
        parts=apart(turns, -(-batch_size * outputs // LANES) * LANES),
        memos=aligned_zeros((turns * groups * batch_size * outputs * memo_size,)),
        pooled=apart(batch_size * outputs, memo_size),
        residuals=apart(batch_size, outputs),
        biases=apart(outputs, SLOTS),
    )


@kernel
def train_batches(
    model: Any,
    loss: Any,
    optimizer: Any,
    bias_rate: np.float32,
    batches: Batches,
    spans: Positions,
    workspace: Workspace,
    groups: tuple[int, int],
    patience: int,
) -> bool:
    """Advance a range of groups through some batches, each given by its first row and its end.

    Returns False, with the work resumable, after waiting ``patience`` polls for other threads. All
    waits add up, since threads that take turns on one core never wait long, but wait every batch.
    """
    idle = 0
    while idle <= patience:
        finished = is_waiting = True
        for group in range(groups[0], groups[1]):
            posted, done = workspace.counters[group, 0], workspace.counters[group, _SPACING]
            if done == len(spans):
                continue
            finished = False
            if posted < len(spans) and posted <= done + workspace.lag:
                _post(model, batches, spans[posted], posted, workspace, group)
                release(workspace.counters, group * 2 * _SPACING, posted + 1)
                is_waiting = False
            elif _all_posted(workspace, done):
                _update(
                    model, loss, optimizer, bias_rate, batches, spans[done], done, workspace, group
                )
                workspace.counters[group, _SPACING] = done + 1
                is_waiting = False
        if finished:
            return True
        idle += is_waiting
    return False


@inline
def _all_posted(workspace: Workspace, batch: int) -> bool:
    for group in range(workspace.groups):
        if acquire(workspace.counters, group * 2 * _SPACING) <= batch:
            return False
    return True


@inline
def _turn(workspace: Workspace, batch: int) -> Any:
    return np.uint32(batch & (workspace.turns - 1))


@inline
def _visit(
    workspace: Workspace, outputs: int, batch: int, group: int, row: int, step: int, output: int
) -> Visit:
    place = (
        (_turn(workspace, batch) * workspace.groups + group) * workspace.batch_size + step
    ) * outputs
    return Visit(
        row, output, group, (place + output) * workspace.memo_size, workspace.lookahead, True
    )


@inline
def _post(
    model: Any, batches: Batches, span: Positions, batch: int, workspace: Workspace, group: int
) -> None:
    outputs, parts = or_one(model.outputs), workspace.parts[group, _turn(workspace, batch)]
    for step in range(span[1] - span[0]):
        row = group * batches.group_stride + span[0] + step
        _prefetch_stream(batches, row, span[0] + step)
        for output in range(outputs):
            visit = _visit(workspace, outputs, batch, group, row, step, output)
            parts[step * outputs + output] = forward(model, batches.rows, visit, workspace.memos)


@inline
def _prefetch_stream(batches: Batches, row: int, position: int) -> None:
    """Among so many scattered weights, the processor loses track of the arrays read in order."""
    prefetch(batches.rows.offsets, row + _ROWS_AHEAD)
    prefetch(batches.labels, position + _ROWS_AHEAD)
    prefetch(batches.weights, position + _ROWS_AHEAD)


@inline
def _update(
    model: Any,
    loss: Any,
    optimizer: Any,
    bias_rate: np.float32,
    batches: Batches,
    span: Positions,
    batch: int,
    workspace: Workspace,
    group: int,
) -> None:
    """All the batch's residuals come first: as they do not wait for one another, they overlap."""
    outputs, turn = or_one(model.outputs), _turn(workspace, batch)
    start, size = span[0], span[1] - span[0]
    stride = workspace.batch_size * outputs * workspace.memo_size
    residuals, pooled, biases = (
        workspace.residuals[group],
        workspace.pooled[group],
        workspace.biases[group],
    )
    for step in range(size):
        for output in range(outputs):
            place = step * outputs + output
            first = _visit(workspace, outputs, batch, 0, 0, step, output).memo
            score = pool(model, workspace.memos, first, stride, workspace.groups, pooled[place])
            for other in range(workspace.groups):
                score += workspace.parts[other, turn, place]
                stay_scalar()
            residuals[step, output] = score + biases[output, WEIGHT]
    batch_residuals(loss, residuals, batches, start, size)
    for step in range(size):
        row = group * batches.group_stride + start + step
        for output in range(outputs):
            residual = residuals[step, output] * batches.weights[np.uintp(start + step)]
            # Every row moves the bias, so it takes AdaGrad steps whatever the optimiser.
            biases[output, ACCUMULATOR] += residual * residual
            biases[output, WEIGHT] -= (
                bias_rate * residual / math.sqrt(ONE + biases[output, ACCUMULATOR])
            )
            visit = _visit(workspace, outputs, batch, group, row, step, output)
            sums = pooled[step * outputs + output]
            backward(model, optimizer, batches.rows, visit, workspace.memos, sums, residual)
