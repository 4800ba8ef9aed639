"""xLearn's time to predict one request with an FFM of rank 4.

It predicts only files, and loads its model anew each time. Neither is counted: this is the time
that each further request adds to a file, once xLearn has cached that file in its binary form.
"""

import json
import sys
import time
from pathlib import Path

import numpy as np
import xlearn

path = Path(sys.argv[1])
saved = np.load(path)
users, items = saved["users"], saved["items"]
starts = np.cumsum([0, *(users.max(axis=0) + 1), *(items.max(axis=0) + 1)])[:-1]
requests = [
    starts + np.hstack([np.tile(users[user], (len(candidates), 1)), items[candidates]])
    for user, candidates in zip(saved["asking"], saved["candidates"], strict=True)
]
line = " ".join(["1", *(f"{field}:%d:1" for field in range(len(starts)))])
many, one, trained, scores = (
    str(path.with_name(name)) for name in ("many", "one", "xlearn", "out")
)
np.savetxt(many, np.vstack(requests), line)
np.savetxt(one, requests[0], line)

model = xlearn.create_ffm()
model.setTrain(many)
model.disableNorm()
model.fit({"task": "binary", "k": 4, "epoch": 1, "nthread": 1}, trained)


def seconds(rows):
    model.setTest(rows)
    started = time.perf_counter()
    model.predict(trained, scores)
    return time.perf_counter() - started


long, short = (min(seconds(rows) for _ in range(3)) for rows in (many, one))
print("\n" + json.dumps({"seconds": (long - short) / (len(requests) - 1)}))
