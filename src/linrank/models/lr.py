"""Linear and logistic regression: z = w₀ + Σ wᵢxᵢ."""

from collections.abc import Sequence
from typing import Any

from linrank import defaults
from linrank.kernels.jit import none_if_one
from linrank.kernels.linear import Linear
from linrank.models.family import Family, Split, Weights


class LinearFamily(Family):
    name, solvers, online = "lr", ("sgd", "exact", "gd", "als"), defaults.LR

    def kernel_model(self, slots: Any, outputs: int, blocks: Any, rank: int, fields: Any) -> Linear:
        return Linear(slots, none_if_one(outputs))

    def split(self, weights: Weights, left: Sequence[int], right: Sequence[int]) -> Split:
        return Split(weights, left, right)
