"""What every model provides to the scoring and training loops, and the linear model.

A row's work may be shared among *groups*, each of which owns some of the weights. ``forward``
gives a group's part of the score and leaves a *memo*: floats that the later steps need.
``pool`` adds what depends on all groups' memos. ``backward`` moves the group's weights.

With several outputs (softmax), feature j has one set of weights per output c, at the
*unit* j · outputs + c.
"""

from typing import Any, NamedTuple

import numpy as np

from linrank.kernels.jit import generic, implements, inline, kernel, or_one
from linrank.kernels.optimizers import SLOTS, step
from linrank.kernels.rows import (
    Codes,
    Doubles,
    Floats,
    Rows,
    ends_of,
    entries,
    feature_ahead,
    feature_at,
    value_at,
)
from linrank.kernels.simd import (
    QUAD,
    fill_quads,
    load_quads,
    prefetch,
    stay_scalar,
    store_quads,
)

_LOOKAHEAD = 64


class Visit(NamedTuple):
    """One group's work on one output of one row, and where in ``memos`` its memo starts."""

    row: int
    output: int
    group: int
    memo: int
    lookahead: int  # How many entries ahead to prefetch weights.
    learning: bool  # Whether ``backward`` follows, which has more time to spare for prefetching.


@generic
def forward(model: Any, rows: Rows, visit: Visit, memos: Floats) -> Any:
    """This group's part of the score."""


@generic
def pool(model: Any, memos: Floats, first: int, stride: int, groups: int, pooled: Floats) -> Any:
    """The rest of the score, from the memos at ``first``, ``first + stride`` and so on."""


@generic
def backward(
    model: Any,
    optimizer: Any,
    rows: Rows,
    visit: Visit,
    memos: Floats,
    pooled: Floats,
    residual: Any,
) -> None:
    """Step this group's weights against ``residual`` times the score's gradient."""


class Linear(NamedTuple):
    """z = Σ wᵢxᵢ. Groups own features; ``slots`` has a row per unit, with the weight first."""

    slots: Floats
    outputs: int | None

    def memo_size(self) -> int:
        """The floats that one visit's memo takes: a whole number of vectors."""
        return 0


@inline
def unit_of(model: Any, feature: Any, output: int) -> Any:
    return np.uintp(feature * or_one(model.outputs) + output)


@inline
def weight_of(model: Any, unit: Any, visit: Visit) -> Any:
    """A linear weight. In training, the number of slots is known at compile time."""
    return model.slots.flat[np.uintp(unit * (SLOTS if visit.learning else model.slots.shape[1]))]


@inline
def unit_ahead(model: Any, rows: Rows, entry: int, visit: Visit) -> Any:
    return np.intp(unit_of(model, feature_ahead(rows, entry, visit.lookahead), visit.output))


@implements(forward, Linear)
def _forward(model: Linear, rows: Rows, visit: Visit, memos: Floats) -> Any:
    score = np.float32(0)
    for entry in entries(rows, visit.row):
        if not visit.learning:
            prefetch(model.slots, unit_ahead(model, rows, entry, visit) * model.slots.shape[1])
        unit = np.intp(unit_of(model, feature_at(rows, entry), visit.output))
        score += weight_of(model, unit, visit) * value_at(rows, entry)
        stay_scalar()
    return score


@implements(pool, Linear)
def nothing_to_pool(
    model: Any, memos: Floats, first: int, stride: int, groups: int, pooled: Floats
) -> Any:
    return np.float32(0)


@implements(backward, Linear)
def _backward(
    model: Linear,
    optimizer: Any,
    rows: Rows,
    visit: Visit,
    memos: Floats,
    pooled: Floats,
    residual: Any,
) -> None:
    first, last = ends_of(rows, visit.row)
    while first <= last:
        for unit in four_ahead(model, rows, first, visit):
            prefetch(model.slots, unit * SLOTS)
        units, values = four_entries(model, rows, first, last, visit.output)
        step_four(optimizer, model.slots, units, values, residual, np.float32(0))
        first += QUAD


@inline
def four_ahead(model: Any, rows: Rows, first: int, visit: Visit) -> Any:
    """The units of four entries that come soon, to prefetch their weights."""
    start = first + visit.lookahead
    if start + QUAD > len(rows.features):
        return 0, 0, 0, 0
    return four_entries(model, rows, start, start + QUAD - 1, visit.output)[0]


@inline
def four_entries(model: Any, rows: Rows, first: int, last: int, shift: int) -> Any:
    """The units, plus ``shift``, and the values of four entries. Those past ``last`` repeat it.

    A caller that reads all four before it writes any just writes a repeated one twice.
    """
    a, b = np.uintp(first), np.uintp(min(first + 1, last))
    c, d = np.uintp(min(first + 2, last)), np.uintp(min(first + 3, last))
    units = (
        np.intp(unit_of(model, feature_at(rows, a), shift)),
        np.intp(unit_of(model, feature_at(rows, b), shift)),
        np.intp(unit_of(model, feature_at(rows, c), shift)),
        np.intp(unit_of(model, feature_at(rows, d), shift)),
    )
    return units, (value_at(rows, a), value_at(rows, b), value_at(rows, c), value_at(rows, d))


@inline
def step_four(
    optimizer: Any, slots: Floats, units: Any, values: Any, residual: Any, mean_square: Any
) -> Any:
    """Step four linear weights, and return the step sizes for their features' latent vectors.

    ``mean_square`` is the mean square of such a vector's gradient, for a value of 1.
    """
    places = SLOTS * units[0], SLOTS * units[1], SLOTS * units[2], SLOTS * units[3]
    x = fill_quads(values)
    moved, rates = step(optimizer, load_quads(slots, places), residual * x, mean_square * (x * x))
    store_quads(slots, places, moved)
    return rates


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


@kernel
def add_gram(rows: Rows, weights: Doubles, out: Doubles) -> None:
    """Add each row's outer product with itself, times its weight."""
    for row in range(len(weights)):
        for entry in entries(rows, row):
            target, scale = out[feature_at(rows, entry)], weights[row] * value_at(rows, entry)
            for other in entries(rows, row):
                target[feature_at(rows, other)] += scale * value_at(rows, other)
