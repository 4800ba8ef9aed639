"""Whether there is a GPU, what fits on it, and scoring on the device that is asked for.

``kernels.gpu`` needs the ``gpu`` extra, so it is imported only once a GPU is asked for.
"""

import itertools
from collections.abc import Callable
from functools import partial

import numpy as np

from linrank.errors import InputError, import_extra
from linrank.kernels.rows import Doubles, Positions, Rows, offsets_of
from linrank.model.weights import Weights
from linrank.solvers.settings import DEVICES, check_choice

_MODEL_SHARE = 0.9  # Of the free memory. Rows need the rest.


def scorer_on(
    device: str, weights: Weights, n_jobs: int | None = None
) -> Callable[[Rows], Doubles]:
    """``weights.scores``, on the device that is named. A GPU keeps a copy of the weights."""
    check_choice("device", device, DEVICES)
    if device == "cpu":
        return partial(weights.scores, n_jobs=n_jobs)
    require_gpu()
    from linrank.kernels.gpu.memory import upload_model
    from linrank.kernels.gpu.scoring import scores_of

    require_room(weights.n_bytes)
    models = []
    for output in range(weights.outputs):
        factors = weights.factors
        if factors is not None and weights.kind == "fm":
            factors = factors[None, :, output]
        linear = weights.linear[:, output : output + 1]
        models.append(upload_model(linear, factors, weights.rank, weights.fields))

    def scores(rows: Rows) -> Doubles:
        if not rows.n_rows:
            return np.empty((0, weights.outputs))
        cuts = cut_to_fit(rows, weights.n_fields, np.arange)
        parts = [rows] if cuts is None else map(rows.take, cuts)
        return np.concatenate([scores_of(models, part) for part in parts]) + weights.bias

    return scores


def cut_to_fit(
    rows: Rows, n_fields: int, ordering: Callable[[int], Positions]
) -> list[Positions] | None:
    """``ordering(n_rows)`` in even parts that each fit the GPU, or None if all the rows do.

    Rows take a *cell* for each entry, and one for each field of each row.
    """
    from linrank.kernels.gpu.memory import free_cells

    n_parts = -(-(rows.n_entries + rows.n_rows * n_fields) // free_cells())
    if n_parts <= 1:
        return None
    order = ordering(rows.n_rows)
    cells = offsets_of(np.diff(rows.offsets)[order] + n_fields)
    bounds = np.unique(cells.searchsorted(np.linspace(0, cells[-1], n_parts + 1)))
    return [order[start:stop] for start, stop in itertools.pairwise(bounds)]


def require_gpu() -> None:
    for module in ("torch", "triton"):
        import_extra(module, "gpu")
    from linrank.kernels.gpu.memory import is_available

    if not is_available():
        raise InputError(
            "PyTorch finds no NVIDIA GPU; check the driver and that PyTorch is a CUDA build, "
            "or use the cpu device"
        )


def require_room(model_bytes: int) -> None:
    from linrank.kernels.gpu.memory import free_bytes

    if model_bytes > (room := _MODEL_SHARE * free_bytes()):
        raise InputError(
            f"the model needs {model_bytes / 1e9:,.2f} GB, and the GPU has room for "
            f"{room / 1e9:,.2f} GB; lower the rank, use fewer features, or use the cpu device"
        )
