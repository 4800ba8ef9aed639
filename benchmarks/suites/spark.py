"""linrank.spark against MLlib: one application, one cached DataFrame, warm workers."""

import numpy as np
from sklearn.metrics import roc_auc_score

from benchmarks.clicklog import clicklog
from benchmarks.cluster import local_session, vector_frame
from benchmarks.harness import Result, scratch, timed

C = 0.1
# MLlib's FM needs many minutes on the whole log, so both are timed on a smaller one. Of
# step sizes 0.003, 0.01 and 0.03, this one gives it the best AUC there, at this iteration.
FM_LOG = {"rows": 120_000, "fields": 39, "largest": 20_000}
MLLIB_FM = {"factorSize": 16, "stepSize": 0.003, "maxIter": 32, "tol": 0, "seed": 0}


def run():
    with scratch() as folder, local_session(**{"spark.driver.memory": "3g"}) as session:

        def cached(log):
            frame = vector_frame(session, folder, log.matrix(), 2, label=log.labels)
            frame = frame.select("features", "label").cache()
            frame.count()
            return frame

        warm_up(cached(clicklog(50_000, 39, 200)))
        yield from linear(cached)
        yield from factorization(cached)


def warm_up(frame):
    from pyspark.ml import classification as mllib

    import linrank.spark

    for library in (linrank.spark, mllib):
        library.LogisticRegression(maxIter=3, tol=1).fit(frame)
        library.FMClassifier(maxIter=1, factorSize=16).fit(frame)
    frame.unpersist()


def linear(cached):
    from pyspark.ml import classification as mllib

    import linrank.spark

    log, _ = clicklog().split()
    frame, X, signs = cached(log), log.matrix(), 2.0 * log.labels - 1
    shared = {"regParam": 1 / (C * len(signs)), "standardization": False}

    def objective(weights, intercept):
        loss = np.logaddexp(0, -signs * (X @ weights + intercept)).sum()
        return C * loss + weights @ weights / 2

    theirs, their_model = timed(lambda: mllib.LogisticRegression(maxIter=100, **shared).fit(frame))
    ours, our_model = timed(lambda: linrank.spark.LogisticRegression(**shared).fit(frame))
    reached, goal = (
        objective(m.coefficients.toArray(), m.intercept) for m in (our_model, their_model)
    )
    note = f"objective {reached:.2f} against {goal:.2f}"
    assert reached <= goal * (1 + 1e-6), note
    yield Result("LR, 500,000 clicks, to convergence", ours, "MLlib", theirs, target=4, note=note)

    local = linrank.LogisticRegression(C=C).fit(X, log.labels)
    best = objective(local.coef_[0], local.intercept_[0])
    gap = {"unit": "", "target": 1e-4, "lower_is_better": True}
    yield Result("LR, relative distance from the local objective", abs(reached / best - 1), **gap)
    frame.unpersist()


def factorization(cached):
    from pyspark.ml import classification as mllib

    import linrank.spark

    train, test = clicklog(**FM_LOG).split(100_000)
    frame, X = cached(train), test.matrix()
    theirs, model = timed(lambda: mllib.FMClassifier(**MLLIB_FM).fit(frame))
    factors = model.factors.toArray()
    pairs = np.square(X @ factors).sum(axis=1) - X @ np.square(factors).sum(axis=1)
    goal = roc_auc_score(test.labels, X @ model.linear.toArray() + pairs / 2)

    estimator = linrank.spark.FMClassifier(factorSize=16, maxIter=1, earlyStopping=False)
    ours, model = timed(lambda: estimator.fit(frame))
    reached = roc_auc_score(test.labels, model.to_local().decision_function(X))
    note = f"AUC {reached:.4f} against {goal:.4f}"
    assert reached >= goal, note
    yield Result(
        "FM, 100,000 clicks, to MLlib's best AUC", ours, "MLlib", theirs, target=20, note=note
    )
