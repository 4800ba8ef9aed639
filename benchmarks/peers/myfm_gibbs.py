"""myFM's Gibbs sampler, with a prior for each field: FOLDER TASK. It leaves predictions.npy."""

import json
import sys
import time

import myfm
import numpy as np
from scipy import sparse

folder, task = sys.argv[1:]
train, test = (sparse.load_npz(f"{folder}/{part}.npz").astype(float) for part in ("train", "test"))
labels, fields = np.load(f"{folder}/labels.npy"), np.load(f"{folder}/fields.npy")
model = (myfm.MyFMRegressor if task == "regression" else myfm.MyFMClassifier)(rank=16)

started = time.perf_counter()
model.fit(train, labels, n_iter=200, n_kept_samples=190, grouping=fields.tolist())
fitted = time.perf_counter()
predictions = (model.predict if task == "regression" else model.predict_proba)(test)
predicted = time.perf_counter()

np.save(f"{folder}/predictions.npy", predictions)
print(json.dumps({"fit": fitted - started, "predict": predicted - fitted}))
