"""The seconds that one more ALS sweep takes fastFM: FOLDER SWEEPS."""

import json
import sys
import time

import numpy as np
from fastFM import als
from scipy import sparse

folder, sweeps = sys.argv[1], int(sys.argv[2])
X = sparse.load_npz(f"{folder}/X.npz").tocsc().astype(np.float64)
y = np.load(f"{folder}/y.npy").astype(np.float64)


def seconds(n_iter):
    started = time.perf_counter()
    als.FMRegression(n_iter=n_iter, rank=10).fit(X, y)
    return time.perf_counter() - started


print(json.dumps({"seconds": (seconds(1 + sweeps) - seconds(1)) / sweeps}))
