"""Scores of rows, for a model that is not changing."""

import numpy as np
import torch
import triton

from linrank.kernels.gpu import forward
from linrank.kernels.gpu.memory import DEVICE, DeviceModel, upload_rows, zeros
from linrank.kernels.rows import Floats, Rows


def scores_of(models: list[DeviceModel], rows: Rows) -> Floats:
    """Scores without the bias, as [row, output], from a model for each output."""
    uploaded, _ = upload_rows(rows, torch.arange(rows.n_rows, device=DEVICE), models[0])
    tile = forward.row_tile(models[0], rows.n_entries / rows.n_rows)
    launch = forward.score_rows[(triton.cdiv(rows.n_rows, tile.rows.value),)]
    scores = zeros(len(models), rows.n_rows)
    for model, out in zip(models, scores, strict=True):
        launch(model, uploaded, rows.n_rows, out, tile, num_warps=forward.WARPS)
    return np.asarray(scores.cpu().numpy().T)
