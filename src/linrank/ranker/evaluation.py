"""A model's metrics on labelled rows."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from linrank.kernels.rows import Doubles, Positions
from linrank.metrics import summarize
from linrank.metrics.calibration import calibration
from linrank.metrics.per_user import DEFAULT_K, summarize_users
from linrank.model.columns import Categories
from linrank.model.vocabulary import KeyIndex, Text


def user_keys(users: Categories) -> Positions:
    """A key per row, which is the same for an id in every chunk of a file."""
    return users.values.keys[users.codes]


def summarize_rows(
    task: str,
    labels: Doubles,
    predictions: Doubles,
    weights: Doubles | None = None,
    users: Positions | None = None,
    known: NDArray[np.bool_] | None = None,
    k: int = DEFAULT_K,
) -> dict[str, Any]:
    """Every metric that applies. ``users`` comes from ``user_keys``.

    Given which rows have ``known`` users, known and new users are also measured apart.
    """
    summary = summarize(task, labels, predictions, weights)
    if len(labels) and (weights is None or weights.any()):
        if users is not None:
            named = users != Text.of([""]).keys()[0]  # Rows with no id are not one person's.
            rows = _chosen(named, labels, predictions, weights, KeyIndex().add(users)[0])
            summary |= summarize_users(task, *rows, k=k)
        summary["calibration"] = calibration(labels, predictions, weights)
    if known is None:
        return summary
    parts = {
        name: summary
        if len(labels) and part.all()
        else summarize_rows(task, *_chosen(part, labels, predictions, weights, users), k=k)
        for name, part in (("known_users", known), ("new_users", ~known))
    }
    return summary | parts


def _chosen(mask: NDArray[np.bool_], *arrays: Any) -> tuple[Any, Any, Any, Any]:
    """These rows of the labels, predictions, weights and users."""
    labels, predictions, weights, users = (
        a if a is None or mask.all() else a[mask] for a in arrays
    )
    return labels, predictions, weights, users
