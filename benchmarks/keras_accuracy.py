"""The AUC of Keras's training beside the native SGD solver's, on the same features."""

import keras
import numpy as np
import polars as pl
from sklearn.metrics import roc_auc_score

from linrank import Ranker
from linrank.keras import build_model, dataset, from_keras


def movielens(data):
    """The rows, with the label in y; the columns with a role; and the side tables."""
    folder = data / "movielens-small"
    log = pl.read_csv(folder / "ratings.csv")
    log = log.select("userId", "movieId", y=(pl.col("rating") >= 4).cast(pl.Int8))
    return log, {"user": "userId", "item": "movieId"}, {"items": folder / "movies.csv"}


def adult(data):
    names = [f"c{number}" for number in range(15)]
    log = pl.read_csv(data / "adult" / "adult.data", has_header=False, new_columns=names)
    log = log.drop_nulls().with_columns(y=pl.col("c14").str.contains(">").cast(pl.Int8))
    return log.drop("c14"), {}, {}


def compare(kind, log, roles, sides):
    """Keras's AUC and the solver's. Each stops early on a tenth of the training rows."""
    log = log[np.random.default_rng(0).permutation(len(log))]
    test, train = log[: len(log) // 5], log[len(log) // 5 :]
    native = Ranker(kind, label="y", solver="sgd", **roles).fit(train, **sides)
    model = build_model(kind, native.model.encoding.n_features)
    model.fit(
        dataset(train[len(train) // 10 :], ranker=native, shuffle=True),
        validation_data=dataset(train[: len(train) // 10], ranker=native),
        callbacks=[keras.callbacks.EarlyStopping(patience=2, restore_best_weights=True)],
        epochs=30,
        shuffle=False,
        verbose=0,
    )
    rankers = from_keras(model, native), native
    return [roc_auc_score(test["y"], ranker.predict(test)) for ranker in rankers]
