"""FM and FFM on Spark against local SGD with the same settings, however the rows are split."""

import numpy as np
import polars as pl
from sklearn.metrics import roc_auc_score

import linrank
from benchmarks.clicklog import clicklog
from benchmarks.cluster import local_session, vector_frame
from benchmarks.harness import DATA, Result, scratch


def movielens():
    folder = DATA / "movielens-small"
    ratings, movies = (pl.read_csv(folder / f"{name}.csv") for name in ("ratings", "movies"))
    rows = ratings.join(movies, on="movieId", maintain_order="left")
    table, y = rows.select("userId", "movieId", "genres"), (rows["rating"] >= 4).to_numpy() * 1.0
    held = np.arange(len(rows)) % 5 == 4
    encoder = linrank.FeatureEncoder().fit(table.filter(~held))
    X = encoder.transform(table)
    return X[~held], y[~held], X[held], y[held], encoder.fields_


def clicks():
    train, test = clicklog().split()
    return train.matrix(), train.labels, test.matrix(), test.labels, train.fields


def run():
    with scratch() as folder, local_session(**{"spark.driver.memory": "3g"}) as session:
        for name, load, passes in ("MovieLens", movielens, 6), ("Click log", clicks, 1):
            yield from compare(session, folder, name, passes, *load())


def compare(session, folder, name, passes, X, y, X_test, y_test, fields):
    import linrank.spark

    frames = {count: vector_frame(session, folder, X, count, label=y) for count in (2, 8, 32)}
    for kind, given in ("FM", {}), ("FFM", {"fields": fields}):
        local_auc = None
        for partitions, frame in frames.items():
            estimator = getattr(linrank.spark, f"{kind}Classifier")(numWorkers=partitions, **given)
            fitted = estimator.setParams(maxIter=passes, earlyStopping=False).fit(frame).to_local()
            auc = roc_auc_score(y_test, fitted.decision_function(X_test))
            if local_auc is None:
                same = {
                    n: getattr(fitted.settings_, n) for n in ("learning_rate", "l2", "factor_l2")
                }
                fitted.set_params(solver="sgd", max_iter=passes, early_stopping=False, **same)
                local_auc = roc_auc_score(y_test, fitted.fit(X, y).decision_function(X_test))
            job = f"{name}, {kind}, {partitions} partitions"
            yield Result(job, auc, "local SGD", local_auc, "AUC", local_auc - 0.003)
