"""implicit, one request at a time: ``implicit_requests.py VECTORS.npz TOP [once]``.

The times are medians, with the better number of BLAS threads. ``once`` answers one request.
"""

import json
import statistics
import sys
import time

import numpy as np
from implicit.cpu.als import AlternatingLeastSquares
from scipy import sparse
from threadpoolctl import threadpool_limits

saved, top = np.load(sys.argv[1]), int(sys.argv[2])
model, asked = AlternatingLeastSquares(), saved["asked"].tolist()
model.item_factors = saved["items"]
if sys.argv[3:]:
    print(model.similar_items(asked[0], N=top + 1))
    sys.exit()

model.user_factors = saved["users"]
pairs, shape = (saved["seen_users"], saved["seen_items"]), (len(model.item_factors),) * 2
seen = sparse.csr_matrix((np.ones(len(pairs[0]), np.float32), pairs), shape)
requests = list(zip(asked, saved["excluded"], strict=True))


def similar(item, _):
    return model.similar_items(item, N=top + 1)  # The first is the item itself.


def recommend(user, excluded):
    return model.recommend(user, seen[user], N=top, filter_items=excluded)


def median_seconds(job, blas_threads):
    seconds = []
    with threadpool_limits(blas_threads, "blas"):
        for request in requests:
            started = time.perf_counter()
            job(*request)
            seconds.append(time.perf_counter() - started)
    return statistics.median(seconds)


jobs = similar, recommend
print(json.dumps({job.__name__: min(median_seconds(job, n) for n in (1, None)) for job in jobs}))
