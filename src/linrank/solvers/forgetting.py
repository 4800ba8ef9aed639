"""How much each feature keeps between passes, for ``Settings.forgetting``.

A second pass would learn rare features' rows by heart. With those shrunk, the common features,
which need several passes, get them safely.
"""

import numpy as np

from linrank.kernels.rows import Floats, Positions

_LINEAR_FORGETTING = 0.2  # One number is harder to overfit than a vector.


def kept_shares(counts: Positions, forgetting: float) -> tuple[Floats, Floats]:
    """Of the weight and of the vector, as [feature, 1], for features in this many rows."""
    rows = counts.astype(np.float32)[:, None]
    return rows / (rows + forgetting * _LINEAR_FORGETTING), rows / (rows + forgetting)
