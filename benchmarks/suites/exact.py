"""Exact LR and ALS, against scikit-learn, Snap ML, liblinear and fastFM.

A peer runs at its default tolerance. linrank is then timed at the loosest ``tol`` that reaches the
peer's objective, and the note gives its time and objective at its own default. Each tool gets the
better of one thread and every core.
"""

import warnings
from contextlib import contextmanager

import numpy as np
from scipy import sparse
from sklearn import datasets, linear_model
from sklearn.exceptions import ConvergenceWarning
from threadpoolctl import threadpool_limits

from benchmarks.clicklog import clicklog
from benchmarks.convex import objective, real
from benchmarks.harness import DATA, Result, median_seconds, run_peer, scratch, timed
from linrank import LogisticRegression, als

TOLERANCES = 100, 30, 10, 1, 0.1, 1e-2, 1e-3, 1e-4, 1e-6, 1e-8, 1e-10


@contextmanager
def saved(X, y):
    with scratch() as folder:
        sparse.save_npz(folder / "X.npz", X, compressed=False)
        np.save(folder / "y.npy", y)
        yield folder


def value_of(model, X, y):
    return objective(X, y, model.coef_, model.intercept_, model.C, model.l1_ratio)


def measured(model, X, y):
    """Seconds to fit, and the objective. Quick fits are repeated."""

    def seconds(threads):
        with threadpool_limits(threads):
            first = timed(lambda: model.fit(X, y))[0]
            return first if first > 0.3 else median_seconds(lambda: model.fit(X, y), 5, False)

    best = min(seconds(1), seconds(None))
    return best, value_of(model, X, y)


def race(job, X, y, peer, their_seconds, their_value, target, **options):
    LogisticRegression(**options).fit(X, y)  # Loads the kernels.
    default_seconds, default_value = measured(LogisticRegression(**options), X, y)
    objectives = f"{default_value:.8g} to {their_value:.8g}"
    note = f"default tol: {default_seconds:.3g} s, objective {objectives}"
    for tol in TOLERANCES:
        model = LogisticRegression(tol=tol, **options).fit(X, y)
        if value_of(model, X, y) <= their_value:
            return Result(job, measured(model, X, y)[0], peer, their_seconds, "s", target, note)
    return Result(job, np.inf, peer, their_seconds, "s", target, note)


def against_scikit_learn(job, X, y, target, solver="lbfgs", **options):
    with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):
        theirs = measured(linear_model.LogisticRegression(solver=solver, **options), X, y)
    return race(job, X, y, f"scikit-learn {solver}", *theirs, target, **options)


def against_peer(job, X, y, tool, target, C, fit_intercept):
    l1_ratio, name = {"snapml": (0, "Snap ML dual"), "liblinear": (1, "liblinear")}[tool]
    with saved(X, y) as folder:
        report = run_peer("linear", "exact_linear", tool, folder, C, fit_intercept).result()
        with np.load(folder / "weights.npz") as weights:
            value = objective(X, y, weights["coef"], weights["intercept"], C, l1_ratio)
    options = {"C": C, "l1_ratio": l1_ratio, "fit_intercept": fit_intercept}
    return race(job, X, y, name, report["seconds"], value, target, **options)


def als_sweep(name, X, y, sweeps):
    def seconds(n_iter):
        return timed(lambda: als.FMRegression(n_iter=n_iter, rank=10).fit(X, y))[0]

    with saved(X, y) as folder:
        theirs = run_peer("fastfm", "fastfm_als", folder, sweeps).result()["seconds"]
    seconds(1)
    ours = (seconds(1 + 4 * sweeps) - seconds(1)) / (4 * sweeps)
    return Result(f"ALS sweep, rank 10, {name}", ours, "fastFM", theirs, target=5)


def click_log():
    train = clicklog().split()[0]
    X, y = train.matrix(), train.labels
    yield against_peer("L2, click log, no intercept", X, y, "snapml", 2.5, 0.1, False)
    for intercept in (False, True):
        name = f"click log, {'an' if intercept else 'no'} intercept"
        yield against_scikit_learn(f"L2, {name}", X, y, 10, C=0.1, fit_intercept=intercept)
        yield against_peer(f"L1, {name}", X, y, "liblinear", 2, 0.1, intercept)
    yield als_sweep("click log", X, y, 1)


def real_files():
    for name in ("a9a", "MovieLens", "Bank", "dna"):
        X, y = real(name, DATA)
        kind, target = ("Softmax", 2) if name == "dna" else ("L2", 1)
        for C in (0.01, 1, 1000):
            yield against_scikit_learn(f"{kind}, {name}, C={C}", X, y, target, C=C)
    for name in ("a9a", "MovieLens"):
        yield against_peer(f"L1, {name}, C=1", *real(name, DATA), "liblinear", 2, 1, True)
        yield als_sweep(name, *real(name, DATA), 30)
    yield against_scikit_learn("Elastic net, dna", *real("dna", DATA), 2, "saga", l1_ratio=0.5)


def small_and_dense():
    cases = {
        "iris": datasets.load_iris(return_X_y=True),
        "wine": datasets.load_wine(return_X_y=True),
        "digits": datasets.load_digits(return_X_y=True),
        "20,000 × 50": datasets.make_classification(20_000, 50, random_state=0),
        "1,000 × 2,000": datasets.make_classification(1000, 2000, random_state=0),
        "50,000 × 200": datasets.make_classification(50_000, 200, random_state=0),
    }
    for name, (X, y) in cases.items():
        kind, target = ("Softmax", 2) if y.max() > 1 else ("L2", 1)
        yield against_scikit_learn(f"{kind}, dense, {name}", X, y, target)
    for name in ("20,000 × 50", "1,000 × 2,000"):
        yield against_scikit_learn(f"L1, dense, {name}", *cases[name], 1, "liblinear", l1_ratio=1)


def run():
    yield from click_log()
    yield from real_files()
    yield from small_and_dense()
