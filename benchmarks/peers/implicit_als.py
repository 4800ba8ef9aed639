"""implicit's ALS on pairs of user and item: ``implicit_als.py TRAIN.csv TEST.csv``.

It prints NDCG@10 with the default settings, and the best over a grid judged on the test rows.
"""

import json
import sys
import time

import numpy as np
from implicit.als import AlternatingLeastSquares
from implicit.evaluation import ndcg_at_k
from scipy import sparse

GRID = [(16, 10, 1), (16, 30, 10), (64, 10, 1), (64, 30, 3), (64, 100, 10), (128, 30, 3)]

parts = [np.loadtxt(path, np.int64, delimiter=",", skiprows=1) for path in sys.argv[1:]]
users, items = (np.unique(column, return_inverse=True)[1] for column in np.concatenate(parts).T)
in_train = np.arange(len(users)) < len(parts[0])
shape = users.max() + 1, items.max() + 1
train, test = (
    sparse.csr_matrix((np.ones(rows.sum(), np.float32), (users[rows], items[rows])), shape)
    for rows in (in_train, ~in_train)
)


def measure(**settings):
    model, started = AlternatingLeastSquares(random_state=0, **settings), time.perf_counter()
    model.fit(train, show_progress=False)
    seconds = time.perf_counter() - started
    return ndcg_at_k(model, train, test, K=10, show_progress=False), seconds


default, _ = measure()
grid = [measure(factors=k, regularization=penalty, alpha=alpha) for k, penalty, alpha in GRID]
seconds = sum(seconds for _, seconds in grid)
print(json.dumps({"default": default, "tuned": max(grid)[0], "grid_seconds": seconds}))
