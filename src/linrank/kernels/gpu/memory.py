"""Rows and weights as they lie on the device."""

from typing import Any, NamedTuple

import numpy as np
import torch
import triton
import triton.language as tl
from numpy.typing import DTypeLike, NDArray

from linrank.kernels.rows import Codes, Floats, Rows
from linrank.kernels.simd import QUAD

Tensor = Any

INTERPRETED = bool(triton.knobs.runtime.interpret)
DEVICE = "cpu" if INTERPRETED else "cuda"

_BYTES_PER_CELL = 128  # Allows for the peak of sorting, which is several times what stays.
_MOST_CELLS = 1 << 30  # Positions are 32-bit.


class DeviceModel(NamedTuple):
    """Weights in the CPU's layouts, but with an FFM's planes side by side."""

    slots: Tensor  # [feature, slot], with the weight first
    factors: Tensor | None  # [feature, width]
    fields: Tensor | None  # [feature], for an FFM
    # Known at compile time:
    n_slots: Any
    width: Any
    rank: Any
    n_fields: Any
    blocks: Any  # Fields, in fours.


class DeviceRows(NamedTuple):
    """Row r's entries in field f start at ``offsets[r * n_fields + f]``.

    Only an FFM has more than one field.
    """

    offsets: Tensor
    features: Tensor
    x: Tensor | None  # Not `values`: in a kernel, that is a tuple's own attribute.


def is_available() -> bool:
    return INTERPRETED or bool(torch.cuda.is_available() and torch.version.cuda)


def free_bytes() -> int:
    """What the device can still give, counting what PyTorch holds but does not use."""
    if INTERPRETED:
        return 1 << 32
    cached = torch.cuda.memory_reserved() - torch.cuda.memory_allocated()
    return int(torch.cuda.mem_get_info()[0] + cached)


def free_cells() -> int:
    """How many entries and offsets of rows there is room to arrange."""
    return max(1, min(free_bytes() // _BYTES_PER_CELL, _MOST_CELLS))


def zeros(*shape: int) -> Tensor:
    return torch.zeros(shape, dtype=torch.float32, device=DEVICE)


def upload(array: NDArray[Any], dtype: DTypeLike | None = None) -> Tensor:
    """A copy on the device."""
    return _as_tensor(array, dtype).to(DEVICE, copy=True)


def _as_tensor(array: NDArray[Any], dtype: DTypeLike | None = None) -> Tensor:
    """PyTorch takes no read-only memory, which a loaded model may have."""
    return torch.from_numpy(np.require(array, dtype, ["C", "W"]))


def upload_factors(factors: Floats) -> Tensor:
    """From [plane, feature, floats] to [feature, width]."""
    planes, n_features, floats = factors.shape
    joined = zeros(n_features, planes, floats)
    for plane in range(planes):
        joined[:, plane].copy_(_as_tensor(factors[plane]))
    return joined.view(n_features, -1)


def upload_model(
    slots: Floats, factors: Floats | None, rank: int, fields: Codes | None
) -> DeviceModel:
    """``slots`` is [feature, slot], and ``factors`` is [plane, feature, floats]."""
    n_fields = 1 if fields is None else int(fields.max()) + 1
    width = 0 if factors is None else factors.shape[0] * factors.shape[2]
    return DeviceModel(
        upload(slots, np.float32),
        None if factors is None else upload_factors(factors),
        None if fields is None else upload(fields),
        *map(tl.constexpr, (slots.shape[1], width, rank, n_fields, triton.cdiv(n_fields, QUAD))),
    )


def upload_rows(rows: Rows, order: Tensor, model: DeviceModel) -> tuple[DeviceRows, Tensor]:
    """The rows that ``order`` names, in that order, and the new row number of each entry."""
    old_offsets, n_fields = upload(rows.offsets), model.n_fields.value
    starts = old_offsets[order]
    lengths = old_offsets[order + 1] - starts
    offsets = offsets_of(lengths)
    row_numbers = torch.repeat_interleave(lengths.int())
    sources = (starts - offsets[:-1])[row_numbers]
    sources += torch.arange(len(sources), device=DEVICE)
    features = upload(rows.features)[sources]
    if model.fields is not None:
        cells, by_field = torch.sort(row_numbers * n_fields + model.fields[features], stable=True)
        features, sources = features[by_field], sources[by_field]
        offsets = offsets_of(torch.bincount(cells, minlength=len(order) * n_fields))
    values = None if rows.values is None else upload(rows.values)[sources]
    return DeviceRows(offsets, features, values), row_numbers


def offsets_of(lengths: Tensor) -> Tensor:
    """Where each of these consecutive runs starts, and where the last one ends."""
    return torch.nn.functional.pad(lengths.cumsum(0, dtype=torch.int32), (1, 0))


@triton.jit
def value_at(values: tl.tensor, entries: tl.tensor, live: tl.tensor) -> tl.tensor:
    """The entries' values, which are 1 if none are stored, and 0 where not ``live``."""
    return live.to(tl.float32) if values is None else tl.load(values + entries, live, 0.0)


@triton.jit
def packed_place(
    model: DeviceModel, own: tl.tensor, other: tl.tensor, piece: tl.tensor
) -> tl.tensor:
    """Where a feature of field ``own`` keeps a slice for field ``other``: see ``kernels.ffm``."""
    line = piece * model.blocks + (own // 4 + other // 4) % model.blocks
    return line * 16 + other % 4 * 4
