"""implicit's batch ``recommend``: ``implicit_recommend.py VECTORS.npz TOP``.

It has the same vectors and seen items as linrank. The time is the best over the ways to call it.
"""

import json
import sys
import time

import numpy as np
from implicit.cpu.als import AlternatingLeastSquares
from scipy import sparse
from threadpoolctl import threadpool_limits

saved, top = np.load(sys.argv[1]), int(sys.argv[2])
model = AlternatingLeastSquares(factors=saved["users"].shape[1])
model.user_factors, model.item_factors = saved["users"], saved["items"]
n_users, n_items = len(model.user_factors), len(model.item_factors)
pairs = saved["seen_users"], saved["seen_items"]
seen = sparse.csr_matrix((np.ones(len(pairs[0]), np.float32), pairs), (n_users, n_items))


def seconds(count, batch, blas_threads):
    with threadpool_limits(blas_threads, "blas"):
        started = time.perf_counter()
        for start in range(0, count, batch):
            users = np.arange(start, min(start + batch, count))
            model.recommend(users, seen[users], N=top)
        return time.perf_counter() - started


ways = [(batch, threads) for batch in (500, n_users) for threads in (1, None)]
best = min(ways, key=lambda way: seconds(2000, *way))
print(json.dumps({"seconds": seconds(n_users, *best)}))
