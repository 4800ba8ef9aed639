"""The Bayesian FM against myFM on MovieLens, one thread each: time to its accuracy, and scoring."""

import numpy as np
import polars as pl
from scipy import sparse
from sklearn.metrics import roc_auc_score, root_mean_squared_error

from benchmarks.harness import Result, median_seconds, run_peer, scratch, timed
from benchmarks.tables import MOVIES, every_fifth
from linrank import FeatureEncoder, FMClassifier, FMRegressor

_SWEEPS = 10, 15, 20, 30, 40, 60, 80, 120, 200


def run():
    movies = pl.read_csv(MOVIES / "movies.csv")
    ratings = pl.read_csv(MOVIES / "ratings.csv").join(movies, "movieId", maintain_order="left")
    parts = every_fifth(ratings)
    encoder = FeatureEncoder(ignore=["rating", "timestamp", "title"]).fit(parts[0])
    matrices = [encoder.transform(part) for part in parts]
    stars = [part["rating"].to_numpy() for part in parts]
    yield from compare("regression", matrices, stars, encoder.fields_)
    yield from compare("binary", matrices, [each >= 4 for each in stars], encoder.fields_)


def compare(task, matrices, labels, fields):
    (train, test), regressing = matrices, task == "regression"
    name, measure = ("RMSE", root_mean_squared_error) if regressing else ("AUC", roc_auc_score)
    with scratch() as folder:
        sparse.save_npz(folder / "train.npz", sparse.csr_matrix(train))
        sparse.save_npz(folder / "test.npz", sparse.csr_matrix(test))
        np.save(folder / "labels.npy", labels[0])
        np.save(folder / "fields.npy", fields)
        peer = run_peer("myfm", "myfm_gibbs", folder, task).result()
        theirs = measure(labels[1], np.load(folder / "predictions.npy"))

    kind = FMRegressor if regressing else FMClassifier
    model = kind(solver="mcmc", fields=fields, max_iter=3, n_jobs=1).fit(train, labels[0])
    predict = model.predict if regressing else lambda X: model.predict_proba(X)[:, 1]
    for sweeps in _SWEEPS:
        seconds, _ = timed(lambda n=sweeps: model.set_params(max_iter=n).fit(train, labels[0]))
        ours = measure(labels[1], predict(test))
        if reached := (ours <= theirs if regressing else ours >= theirs):
            break
    note = f"{name} {ours:.4f} after {sweeps} sweeps at the default rank, {model.settings_.rank}; "
    note += f"myFM {theirs:.4f} after 200 at rank 16"
    job = f"Time to myFM's {name}"
    yield Result(job, seconds if reached else np.inf, "myFM", peer["fit"], "s", 5, note)
    scoring = 1e3 * median_seconds(lambda: predict(test))
    job = f"Predicting {test.shape[0]:,} rows, {task}"
    yield Result(job, scoring, "myFM", 1e3 * peer["predict"], "ms", 50)
