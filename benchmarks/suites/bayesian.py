"""The Bayesian FM against myFM on MovieLens: the time to one accuracy, and scoring.

Each has one thread and the same rank, and is timed for the fewest sweeps that reach the goal. The
goals are about 0.003 short of what myFM has after 200 sweeps.
"""

import numpy as np
import polars as pl
from scipy import sparse
from sklearn.metrics import roc_auc_score, root_mean_squared_error

from benchmarks.harness import Result, median_seconds, run_peer, scratch
from benchmarks.tables import MOVIES, every_fifth
from linrank import FeatureEncoder, FMClassifier, FMRegressor

RANK, MOST_SWEEPS = 16, 200
GOALS = {"regression": 0.8125, "binary": 0.805}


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
    goal = GOALS[task]

    def reaches_goal(score):
        return score <= goal if regressing else score >= goal

    with scratch() as folder:
        sparse.save_npz(folder / "train.npz", sparse.csr_matrix(train))
        sparse.save_npz(folder / "test.npz", sparse.csr_matrix(test))
        for file, array in {"a": labels[0], "b": labels[1], "fields": fields}.items():
            np.save(folder / f"{file}.npy", array)
        peer = run_peer("myfm", "myfm_gibbs", folder, task, RANK, goal, MOST_SWEEPS).result()
        theirs = measure(labels[1], np.load(folder / "predictions.npy"))

    kind = FMRegressor if regressing else FMClassifier
    model = kind(solver="mcmc", rank=RANK, fields=fields, n_jobs=1)
    predict = model.predict if regressing else lambda X: model.predict_proba(X)[:, 1]
    for sweeps in range(1, MOST_SWEEPS + 1):
        model.set_params(max_iter=sweeps).fit(train, labels[0])
        if reaches_goal(ours := measure(labels[1], predict(test))):
            break
    assert all(map(reaches_goal, (ours, theirs))), (ours, theirs)
    seconds = median_seconds(lambda: model.fit(train, labels[0]))
    note = f"{ours:.4f} after {sweeps} sweeps; myFM {theirs:.4f} after {peer['n_iter']}"
    yield Result(f"Time to {name} {goal}", seconds, "myFM", peer["fit"], "s", 5, note)
    scoring = 1e3 * median_seconds(lambda: predict(test))
    job = f"Predicting {test.shape[0]:,} rows, {task}"
    yield Result(job, scoring, "myFM", 1e3 * peer["predict"], "ms", 50)
