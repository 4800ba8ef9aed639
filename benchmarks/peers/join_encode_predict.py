"""The usual way to rank: join, one-hot encode with scikit-learn, and predict with fastFM.

It has every advantage: columns are integers, the join is an array look-up, and the model stays in
memory. The weights are random, as the time does not depend on them.
"""

import json
import sys
import time

import numpy as np
from fastFM.als import FMRegression
from sklearn.preprocessing import OneHotEncoder

saved = np.load(sys.argv[1])
users, items, rank = saved["users"], saved["items"], int(sys.argv[2])
encoder = OneHotEncoder(
    categories=[np.unique(column) for table in (users, items) for column in table.T],
    handle_unknown="ignore",
)


def join(user, candidates):
    return np.hstack([np.tile(users[user], (len(candidates), 1)), items[candidates]])


n_features = encoder.fit_transform(join(0, [0])).shape[1]
random = np.random.default_rng(0)
model = FMRegression(rank=rank)
model.w0_, model.w_ = 0.0, random.normal(size=n_features)
model.V_ = random.normal(size=(rank, n_features))

seconds = {"encoded": [], "ranked": []}
for user, candidates in zip(saved["asking"], saved["candidates"].tolist(), strict=True):
    started = time.perf_counter()
    rows = encoder.transform(join(user, candidates))
    seconds["encoded"].append(time.perf_counter() - started)
    np.argsort(-model.predict(rows.tocsc()))[:10]
    seconds["ranked"].append(time.perf_counter() - started)
print(json.dumps(seconds))
