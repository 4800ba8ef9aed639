"""The default fit's accuracy on eight public tables, beside its peers', over three seeds."""

import numpy as np
from sklearn.metrics import roc_auc_score, root_mean_squared_error

import linrank
from benchmarks.harness import PEERS, Result, run_peer, scratch
from benchmarks.tables import available_tables

SEEDS = range(3)
ENVIRONMENTS = {"LightGBM": "trees", "CatBoost": "trees", "myFM": "myfm", "xLearn": "xlearn"}
MARGIN = 0.002


def peers_for(name, table):
    """CatBoost takes minutes on the other MovieLens tables, where trees are far behind."""
    is_ratings = bool(table.roles)
    wanted = {
        "LightGBM": True,
        "CatBoost": not is_ratings or name == "MovieLens small, rating ≥ 4",
        "myFM": is_ratings,
        "xLearn": name == "Criteo",
    }
    return [peer for peer in wanted if wanted[peer] and (PEERS / ENVIRONMENTS[peer]).exists()]


def fit(table, seed=0):
    ranker = linrank.Ranker(label="y", seed=seed, **table.roles)
    return ranker.fit(table.train, table.users, table.items)


def fit_peer(peer, table, seed=0):
    """The seconds of its fit, and its predictions for the test rows."""
    with scratch() as folder:
        table.flat(table.train).write_parquet(folder / "train.parquet")
        table.flat(table.test).write_parquet(folder / "test.parquet")
        process = run_peer(ENVIRONMENTS[peer], "table_peers", peer, folder, seed)
        return process.result()["seconds"], np.load(folder / "predictions.npy")


def run():
    for name, table in available_tables():
        yield compare(name, table)


def compare(name, table):
    measure, sign = (roc_auc_score, 1) if table.is_binary else (root_mean_squared_error, -1)
    predictions = {"linrank": [fit(table, seed).predict(table.test) for seed in SEEDS]}
    for peer in peers_for(name, table):
        predictions[peer] = [fit_peer(peer, table, seed)[1] for seed in SEEDS]
    scores = {who: [measure(table.test["y"], p) for p in own] for who, own in predictions.items()}
    note = "; ".join(f"{who} {min(own):.4f} to {max(own):.4f}" for who, own in scores.items())
    means = {who: np.mean(own) for who, own in scores.items()}
    ours, best = means.pop("linrank"), max(means, key=lambda peer: sign * means[peer])
    unit, target = "AUC" if table.is_binary else "RMSE", means[best] - sign * MARGIN
    return Result(name, ours, best, means[best], unit, target, note, lower_is_better=sign < 0)
