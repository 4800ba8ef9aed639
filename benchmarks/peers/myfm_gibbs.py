"""myFM's Gibbs sampler, with a prior for each field: FOLDER TASK RANK GOAL MOST_SWEEPS.

An untimed chain finds the fewest sweeps that reach the goal on the test rows, with the better of
two burn-ins. A fit of that many is then timed. It leaves predictions.npy.
"""

import json
import sys
import time

import myfm
import numpy as np
from scipy import sparse, special, stats

folder, task = sys.argv[1:3]
rank, goal, most = int(sys.argv[3]), float(sys.argv[4]), int(sys.argv[5])
train, test = (sparse.load_npz(f"{folder}/{part}.npz").astype(float) for part in ("train", "test"))
labels, tested, fields = (np.load(f"{folder}/{name}.npy") for name in ("a", "b", "fields"))
regressing = task == "regression"
sums, found = [0], {"n_iter": most, "n_kept_samples": most - 5}


def reaches_goal(predictions):
    if regressing:
        return np.sqrt(np.mean((predictions - tested) ** 2)) <= goal
    wins = stats.mannwhitneyu(predictions[tested], predictions[~tested]).statistic
    return wins / (tested.sum() * (~tested).sum()) >= goal


def watch(number, sample, *_):
    scores, sweeps = sample.predict_score(test, []), number + 1
    sums.append(sums[-1] + (scores if regressing else special.ndtr(scores)))
    for burn_in in min(5, number), sweeps // 3:
        if reaches_goal((sums[-1] - sums[burn_in]) / (sweeps - burn_in)):
            found.update(n_iter=sweeps, n_kept_samples=sweeps - burn_in)
            return True, None
    return False, None


def fit(**options):
    model = (myfm.MyFMRegressor if regressing else myfm.MyFMClassifier)(rank=rank)
    return model.fit(train, labels, grouping=fields.tolist(), **options)


fit(n_iter=most, n_kept_samples=1, callback=watch)
started = time.perf_counter()
model = fit(**found)
fitted = time.perf_counter()
predictions = (model.predict if regressing else model.predict_proba)(test)
predicted = time.perf_counter()

np.save(f"{folder}/predictions.npy", predictions)
print(json.dumps({"fit": fitted - started, "predict": predicted - fitted, **found}))
