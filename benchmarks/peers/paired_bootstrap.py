"""Two models' AUC and log loss, with a bootstrap over users: OLD NEW ROWS.

linrank gives the predictions, so that only the comparison differs.
"""

import json
import sys

import numpy as np
import polars as pl
from sklearn.metrics import log_loss, roc_auc_score

import linrank

DRAWS = 100  # The fewest that give a usable standard error.


def compare(old, new, path):
    """Each metric's difference, and the half-width of its 95% interval."""
    rows, random = pl.read_parquet(path), np.random.default_rng(0)
    labels, both = rows["click"].to_numpy(), [model.predict(rows) for model in (old, new)]
    users, owners = np.unique(rows["user"].to_numpy(), return_inverse=True)

    def differences(weights):
        return [
            np.diff([metric(labels, each, sample_weight=weights) for each in both])[0]
            for metric in (roc_auc_score, log_loss)
        ]

    drawn = [differences(random.poisson(size=len(users))[owners]) for _ in range(DRAWS)]
    pairs = zip(differences(None), 1.96 * np.std(drawn, axis=0, ddof=1), strict=True)
    return dict(zip(["auc", "logloss"], pairs, strict=True))


if __name__ == "__main__":
    old, new, path = sys.argv[1:]
    print(json.dumps(compare(linrank.load(old), linrank.load(new), path)))
