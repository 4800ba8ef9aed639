"""The ROC and precision-recall curves."""

from typing import NamedTuple

import numpy as np

from linrank.metrics.pointwise import Array, class_masses


class Curves(NamedTuple):
    """A point for each distinct score, highest first, taken as the threshold."""

    false_positive_rate: Array
    recall: Array
    precision: Array

    @property
    def average_precision(self) -> float:
        return float(np.diff(self.recall, prepend=0) @ self.precision)


def curves(labels: Array, predictions: Array, weights: Array | None = None) -> Curves | None:
    """None unless both classes occur."""
    positives, negatives = (
        np.cumsum(each[::-1]) for each in class_masses(labels, predictions, weights)
    )
    if not positives[-1] or not negatives[-1]:
        return None
    reached = positives + negatives > 0
    positives, negatives = positives[reached], negatives[reached]
    return Curves(
        negatives / negatives[-1], positives / positives[-1], positives / (positives + negatives)
    )
