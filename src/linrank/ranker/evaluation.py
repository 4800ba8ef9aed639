"""A model's metrics on labelled rows."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from linrank.metrics import summarize
from linrank.model.model import Model
from linrank.ranker.preparation import LabelledRows


def measure(
    model: Model, rows: LabelledRows, n_jobs: int | None, known: NDArray[np.bool_] | None = None
) -> dict[str, Any]:
    """The metrics of all rows and, given which rows have known users, of known and new apart."""
    predictions = model.weights.predict(model.encode(rows.table, n_jobs), n_jobs)

    def of(part: Any) -> dict[str, Any]:
        weights = None if rows.weights is None else rows.weights[part]
        return summarize(model.target.task, rows.labels[part], predictions[part], weights)

    summary = of(slice(None))
    if known is not None:
        summary |= {"known_users": of(known), "new_users": of(~known)}
    return summary
