"""Calibration: what was predicted against what happened."""

from typing import Any

import numpy as np

from linrank.metrics.pointwise import Array

BINS = 10


def calibration(labels: Array, predictions: Array, weights: Array | None = None) -> dict[str, Any]:
    """The mean prediction and outcome, over all rows and in bins of about equal numbers of rows.

    ``error`` is the bins' mean gap. With several classes, the prediction is the likeliest class's
    probability, and the outcome is whether that class is right.
    """
    if predictions.ndim == 2:
        labels, predictions = predictions.argmax(axis=1) == labels, predictions.max(axis=1)
    edges = np.quantile(np.sort(predictions), np.linspace(0, 1, BINS + 1)[1:-1])
    bins = np.zeros(len(labels), np.uint8)
    for edge in edges:  # With so few edges, this is faster than a binary search.
        bins += predictions > edge
    mass = np.bincount(bins, weights)
    predicted, observed = (
        np.bincount(bins, each if weights is None else each * weights)
        for each in (predictions, labels)
    )
    rows = mass if weights is None else np.bincount(bins)
    return {
        "predicted": float(predicted.sum() / mass.sum()),
        "observed": float(observed.sum() / mass.sum()),
        "error": float(np.abs(predicted - observed).sum() / mass.sum()),
        "bins": [
            {
                "rows": int(rows[each]),
                "predicted": float(predicted[each] / mass[each]),
                "observed": float(observed[each] / mass[each]),
            }
            for each in np.flatnonzero(mass)
        ],
    }
