"""The factorization machine (Rendle, 2010).

    z = Σ wᵢxᵢ + Σᵢ ⟨xᵢvᵢ, Σⱼ<ᵢ xⱼvⱼ⟩     s = Σ xᵢvᵢ     ∂z/∂vᵢ = xᵢ (s − xᵢvᵢ)

The usual ½ (|s|² − Σ |xᵢvᵢ|²) costs the same, but loses its digits to one large term.
``factors`` holds ``stride`` floats per unit: ``rank`` in a model, and whole vectors in training,
where the padding stays zero. Groups own features, and a group's memo is its share of s.
"""

from typing import Any, NamedTuple

import numpy as np

from linrank.kernels.jit import implements, inline, or_one
from linrank.kernels.linear import (
    Visit,
    backward,
    forward,
    four_ahead,
    four_entries,
    pool,
    step_four,
    unit_ahead,
    unit_of,
    weight_of,
)
from linrank.kernels.optimizers import SLOTS
from linrank.kernels.rows import Floats, Rows, ends_of, entries, feature_at, value_at
from linrank.kernels.simd import (
    LANES,
    QUAD,
    first_of_quad,
    load,
    load_first,
    prefetch,
    prefetch_to_write,
    stay_scalar,
    store,
    total,
    zeros,
)

_MEMOS_AHEAD = 16  # Vectors. Memos pass between the groups' cores.


class Fm(NamedTuple):
    slots: Floats
    outputs: int | None
    factors: Floats
    rank: int
    stride: int
    vectors: int | None  # rank / 16, rounded up

    def memo_size(self) -> int:
        return or_one(self.vectors) * LANES


@inline
def _width(model: Fm) -> int:
    """The stride in training, which up to rank 16 is known at compile time."""
    return or_one(model.vectors) * LANES


@implements(forward, Fm)
def _forward(model: Fm, rows: Rows, visit: Visit, memos: Floats) -> Any:
    linear = np.float32(0)
    pairs = zeros()
    for lane in range(0, _width(model), LANES):
        sums = zeros()
        for entry in entries(rows, visit.row):
            unit = np.intp(unit_of(model, feature_at(rows, entry), visit.output))
            x = value_at(rows, entry)
            if lane == 0:
                linear += weight_of(model, unit, visit) * x
            if visit.learning:
                v = x * load(model.factors, unit * _width(model) + lane)
            else:
                _prefetch_to_score(model, unit_ahead(model, rows, entry, visit), lane)
                v = x * load_first(model.factors, unit * model.stride + lane, model.stride - lane)
            pairs += v * sums
            sums += v
        if visit.learning:
            prefetch_to_write(memos, visit.memo + lane + _MEMOS_AHEAD * LANES)
        store(memos, visit.memo + lane, sums)
    return linear + total(pairs)


@inline
def _prefetch_to_score(model: Fm, unit: int, lane: int) -> None:
    if lane == 0:
        prefetch(model.slots, unit * model.slots.shape[1])
    prefetch(model.factors, unit * model.stride + lane)
    prefetch(model.factors, (unit + 1) * model.stride - 1)  # It may straddle two cache lines.


@implements(pool, Fm)
def _pool(model: Fm, memos: Floats, first: int, stride: int, groups: int, pooled: Floats) -> Any:
    pairs = zeros()
    for lane in range(0, _width(model), LANES):
        sums = zeros()
        for group in range(groups):
            prefetch(memos, first + group * stride + lane + _MEMOS_AHEAD * LANES)
            share = load(memos, first + group * stride + lane)
            if group:
                pairs += share * sums
            sums += share
            stay_scalar()
        store(pooled, lane, sums)
    return total(pairs)


@implements(backward, Fm)
def _backward(
    model: Fm,
    optimizer: Any,
    rows: Rows,
    visit: Visit,
    memos: Floats,
    pooled: Floats,
    residual: Any,
) -> None:
    squares = zeros()
    for lane in range(0, _width(model), LANES):
        squares += load(pooled, lane) * load(pooled, lane)
    # s stands in for s − xᵢvᵢ in AdaGrad's sums, which saves a reduction per feature.
    mean_square = residual * residual * total(squares) / np.float32(model.rank)
    first, last = ends_of(rows, visit.row)
    while first <= last:
        units, x = four_entries(model, rows, first, last, visit.output)
        rates = step_four(optimizer, model.slots, units, x, residual, mean_square)
        for lane in range(0, _width(model), LANES):
            for unit in four_ahead(model, rows, first, visit):
                prefetch(model.factors, unit * _width(model) + lane)
                if lane == 0:
                    prefetch(model.slots, unit * SLOTS)
            shared = model, optimizer, lane, residual, load(pooled, lane)
            moved = (
                _moved(shared, units[0], x[0], first_of_quad(rates, 0)),
                _moved(shared, units[1], x[1], first_of_quad(rates, 1)),
                _moved(shared, units[2], x[2], first_of_quad(rates, 2)),
                _moved(shared, units[3], x[3], first_of_quad(rates, 3)),
            )
            for quad in range(QUAD):
                store(model.factors, units[quad] * _width(model) + lane, moved[quad])
        first += QUAD


@inline
def _moved(shared: Any, unit: int, x: Any, rate: Any) -> Any:
    """Sixteen lanes of a latent vector after its step."""
    model, optimizer, lane, residual, sums = shared
    v = load(model.factors, unit * _width(model) + lane)
    return v - rate * ((residual * x) * sums + (optimizer.factor_l2 - residual * x * x) * v)
