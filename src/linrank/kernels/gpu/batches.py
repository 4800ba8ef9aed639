"""Cutting rows into batches, and listing each batch's entries by feature."""

from typing import NamedTuple

import numpy as np
import torch

from linrank.kernels.gpu.memory import (
    DEVICE,
    DeviceModel,
    DeviceRows,
    Tensor,
    offsets_of,
    upload,
    upload_rows,
)
from linrank.kernels.rows import Doubles, Positions, Rows

LONGEST_SHORT_RUN = 32


class Runs(NamedTuple):
    """A *run* is one feature's entries in one batch. A batch's runs go from longest to shortest.

    Batch b's long runs start at ``bounds[2b]``, and its short runs at ``bounds[2b + 1]``.
    """

    bounds: Tensor
    features: Tensor  # [run]
    starts: Tensor  # [run]
    lengths: Tensor  # [run]
    places: Tensor  # [entry]: its row, counted from the start of the batch
    x: Tensor | None  # [entry]


class Batches(NamedTuple):
    """Shuffled rows. Batch b starts at row ``row_bounds[b]``, and the last batch is empty."""

    row_bounds: Tensor
    rows: DeviceRows
    labels: Tensor
    weights: Tensor | None
    runs: Runs


class Scratch(NamedTuple):
    """What the steps share."""

    queue: Tensor  # [step]: the batch that each step of the graph takes
    bias: Tensor  # [slot]
    residuals: Tensor  # [row of the batch]
    memos: Tensor | None  # [row of the batch, field, width]


def arrange(
    model: DeviceModel,
    rows: Rows,
    labels: Doubles,
    weights: Doubles | None,
    bounds: Positions,
    seed: int,
) -> Batches:
    """Shuffle the rows, and cut them at ``bounds``, which go from 0 to the number of rows."""
    order = torch.randperm(
        rows.n_rows, generator=torch.Generator(DEVICE).manual_seed(seed), device=DEVICE
    )
    shuffled, row_numbers = upload_rows(rows, order, model)
    row_bounds = upload(np.append(bounds, rows.n_rows), np.int32)
    return Batches(
        row_bounds,
        shuffled,
        upload(labels, np.float32)[order],
        None if weights is None else upload(weights, np.float32)[order],
        _runs(shuffled, row_numbers, row_bounds, len(model.slots)),
    )


def _runs(rows: DeviceRows, row_numbers: Tensor, row_bounds: Tensor, n_features: int) -> Runs:
    n_batches = len(row_bounds) - 1
    batch_of_row = torch.repeat_interleave(row_bounds.diff())
    place_of_row = torch.arange(len(batch_of_row), device=DEVICE).int() - row_bounds[batch_of_row]

    keys, entries = _sort_pairs(batch_of_row[row_numbers], n_batches, rows.features, n_features)
    keys, lengths = torch.unique_consecutive(keys, return_counts=True)
    batch_of_run, lengths = keys // n_features, lengths.int()
    longest = int(row_bounds.diff().max())
    _, runs = _sort_pairs(batch_of_run, n_batches, longest - lengths, longest)
    kinds = 2 * batch_of_run + (lengths <= LONGEST_SHORT_RUN)
    return Runs(
        offsets_of(torch.bincount(kinds, minlength=2 * n_batches)),
        (keys % n_features).int()[runs],
        offsets_of(lengths)[runs],
        lengths[runs],
        place_of_row[row_numbers[entries]],
        None if rows.x is None else rows.x[entries],
    )


def _sort_pairs(major: Tensor, n_major: int, minor: Tensor, n_minor: int) -> tuple[Tensor, Tensor]:
    """The sorted keys major · n_minor + minor, and where each came from. Ties keep their order."""
    narrow = n_major * n_minor < 1 << 31  # Half the bits sort in under half the time.
    keys = major.to(torch.int32 if narrow else torch.int64) * n_minor + minor
    keys, sources = torch.sort(keys, stable=True)
    return keys, sources
