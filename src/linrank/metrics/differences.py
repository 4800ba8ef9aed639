"""The difference between two models' metrics on the same rows, with a confidence interval.

Rows fall into *units*, such as users, which are independent of each other though their own rows
are not. The variance is the jackknife's: from the difference with each unit left out in turn. That
takes one pass, needs no random draws, and stays honest where a few units hold many of the rows.
"""

from typing import NamedTuple, Self

import numpy as np
from scipy.special import stdtrit

from linrank import defaults
from linrank.metrics.per_user import Ties
from linrank.metrics.pointwise import Array

_TINY = 1e-300


class Estimate(NamedTuple):
    value: float
    without: Array  # [unit]: the value if that unit is left out
    shares: Array  # [unit]: of the evidence

    @classmethod
    def of_mean(cls, values: Array, weights: Array, units: Array, n_units: int) -> Self | None:
        if not (total := weights.sum()):
            return None
        value = float(np.sum(values * weights) / total)
        shares = np.bincount(units, weights, n_units) / total
        pulls = np.bincount(units, (values - value) * weights, n_units) / total
        return cls(value, value - pulls / np.maximum(1 - shares, _TINY), shares)

    @classmethod
    def of_auc(cls, labels: Array, scores: Array, weights: Array, units: Array) -> Self | None:
        """Leaving a unit out takes away the pairs of its positives and those of its negatives."""
        positives, negatives = weights * labels, weights * (1 - labels)
        if not (positives.any() and negatives.any()):
            return None
        positives, negatives = positives / positives.sum(), negatives / negatives.sum()
        places = np.unique(scores, return_inverse=True)[1]

        def share_below(masses: Array) -> Array:
            tied = np.bincount(places, masses)
            return np.asarray((np.cumsum(tied) - tied / 2)[places])

        won, lost = positives * share_below(negatives), negatives * (1 - share_below(positives))
        own = np.bincount(units, positives), np.bincount(units, negatives)
        counted_twice = Ties.of(units, labels, scores, weights).auc() * own[0] * own[1]
        left = won.sum() - np.bincount(units, won + lost) + counted_twice
        without = left / np.maximum((1 - own[0]) * (1 - own[1]), _TINY)
        return cls(float(won.sum()), without, max(own, key=lambda shares: np.sum(shares**2)))

    def root(self) -> Self:
        return self._replace(value=self.value**0.5, without=np.sqrt(self.without.clip(0)))


def interval(old: Estimate, new: Estimate) -> tuple[float, float] | None:
    """For the new value less the old. None if too few units bear on it."""
    # Kish's effective number: that of equal units which would say as much.
    effective = 1 / max(np.sum(each.shares**2) for each in (old, new))
    count = min(np.count_nonzero(each.shares) for each in (old, new))
    if count < defaults.FEWEST_UNITS or effective < 2:
        return None
    difference, without = new.value - old.value, new.without - old.without
    error = np.sqrt(np.sum((without - difference) ** 2) * (1 - 1 / count))
    margin = float(error * stdtrit(effective - 1, (1 + defaults.CONFIDENCE) / 2))
    return difference - margin, difference + margin
