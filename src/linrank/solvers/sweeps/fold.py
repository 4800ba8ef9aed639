"""The mean of many FMs, as one FM.

A score is linear in the bias, in w and in VVᵀ, so the mean score is that of their means. The
mean of VVᵀ is AAᵀ, where A holds the FMs' V side by side. A is kept narrow by truncated singular
value decompositions, in which each feature counts as often as it occurs.
"""

from collections.abc import Sequence

import numpy as np

from linrank.config import Task
from linrank.kernels.rows import Doubles, Positions
from linrank.kernels.simd import aligned_zeros
from linrank.models.family import Weights


class Fold:
    """The weighted mean of the FMs so far, as an FM of this rank."""

    def __init__(self, counts: Positions, rank: int) -> None:
        self._mass, self._rank = 0.0, rank
        self._emphasis = np.sqrt(counts + 1, dtype=np.float32)[:, None]
        self._bias, self._linear = 0.0, np.zeros(len(counts))
        self._sketch = np.zeros((len(counts), 0), np.float32)  # A, with rows times the emphasis

    def add(self, models: Sequence[Weights], weight: float) -> None:
        self._mass += weight * len(models)
        for each in models:
            self._bias += weight * each.bias[0]
            self._linear += weight * each.linear[:, 0]
        emphasis = np.float32(weight**0.5) * self._emphasis
        wide = np.hstack([self._sketch, *(each.blocks[0] * emphasis for each in models)])
        _, axes = np.linalg.eigh((wide.T @ wide).astype(np.float64))
        # Spare width lets a direction that is weak in every sample add up to a strong one.
        self._sketch = wide @ axes[:, : -2 * self._rank - 1 : -1].astype(np.float32)

    def weights(self, task: Task, gain: float, feature_scales: Doubles) -> Weights:
        """The FM whose scores are ``gain`` times the mean, for features times these scales."""
        gain /= self._mass
        kept = self._sketch[:, : self._rank]
        factors = aligned_zeros((len(kept), 1, self._rank))
        scales = self._emphasis * feature_scales[:, None]
        factors[:, 0, : kept.shape[1]] = kept * gain**0.5 / scales
        linear = (gain * self._linear / feature_scales).astype(np.float32)[:, None]
        return Weights("fm", task, np.array([gain * self._bias]), linear, factors, self._rank)
