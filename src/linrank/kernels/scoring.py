"""Scores and summed vectors of rows, for a model that is not changing."""

from typing import Any

import numpy as np

from linrank.kernels import ffm, ffm_steps  # noqa: F401 (it gives Ffm its steps)
from linrank.kernels.fm import Fm
from linrank.kernels.jit import kernel, or_one
from linrank.kernels.rows import Codes, Doubles, Floats, Rows, entries, feature_at, value_at
from linrank.kernels.scores import Linear, Visit, forward, pool
from linrank.kernels.simd import LANES

KernelModel = Linear | Fm | ffm.Ffm

_LOOKAHEAD = 64


def memo_size(model: KernelModel) -> int:
    """The floats that one visit's memo takes: a whole number of vectors."""
    if isinstance(model, ffm.Ffm):
        return ffm.memo_size(model)
    return or_one(model.vectors) * LANES if isinstance(model, Fm) else 0


@kernel
def add_scores(
    model: Any, groups: int, rows: Rows, start: int, stop: int, memo: Floats, out: Doubles
) -> None:
    """Add to ``out[row, output]`` the scores of a range of rows. An FFM has a group per plane."""
    for row in range(start, stop):
        for output in range(or_one(model.outputs)):
            for group in range(groups):
                visit = Visit(row, output, group, 0, _LOOKAHEAD, False)
                out[row, output] += forward(model, rows, visit, memo)
            out[row, output] += pool(model, memo, 0, 0, 1, memo)


@kernel
def add_vectors(rows: Rows, vectors: Floats, places: Codes, out: Floats) -> None:
    """Add each entry's value times ``vectors[feature]`` to ``out[row, places[feature]]``."""
    for row in range(len(out)):
        for entry in entries(rows, row):
            feature, x = feature_at(rows, entry), value_at(rows, entry)
            source, target = vectors[feature], out[row, np.uint32(places[feature])]
            for position in range(len(source)):
                target[position] += x * source[position]
