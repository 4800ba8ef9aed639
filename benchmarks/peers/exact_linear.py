"""Snap ML's dual solver or liblinear's L1 solver: TOOL FOLDER C INTERCEPT. Saves the weights."""

import json
import os
import sys
import time

import numpy as np
from scipy import sparse

tool, folder, C, intercept = sys.argv[1], sys.argv[2], float(sys.argv[3]), sys.argv[4] == "True"
X, y = sparse.load_npz(f"{folder}/X.npz"), np.load(f"{folder}/y.npy")


def snapml(threads):
    from snapml import LogisticRegression

    model = LogisticRegression(
        regularizer=1 / C, dual=True, fit_intercept=intercept, n_jobs=threads
    )
    started = time.perf_counter()
    model.fit(X, y)
    seconds = time.perf_counter() - started
    return seconds, np.ravel(model.coef_), np.ravel(model.intercept_)[0] if intercept else 0


def liblinear(threads):
    from liblinear import liblinearutil

    problem = liblinearutil.problem(2.0 * y - 1, X.astype(np.float64), 1 if intercept else -1)
    options = f"-q -s 6 -c {C} -m {threads}" + " -B 1 -R" * intercept  # -R: no penalty on it.
    started = time.perf_counter()
    model = liblinearutil.train(problem, options)
    seconds = time.perf_counter() - started
    coef, bias = model.get_decfun(model.get_labels().index(1))
    return seconds, np.pad(coef, (0, X.shape[1] - len(coef))), bias


train = {"snapml": snapml, "liblinear": liblinear}[tool]
runs = [train(threads) for threads in {1, len(os.sched_getaffinity(0))}]
seconds, coef, bias = min(runs, key=lambda run: run[0])
np.savez(f"{folder}/weights.npz", coef=coef[None], intercept=bias)
print(json.dumps({"seconds": seconds}))
