"""Metrics on millions of rows, beside scikit-learn's."""

import numpy as np
from sklearn import metrics as peer
from sklearn.calibration import calibration_curve

from benchmarks.harness import Result, median_seconds, timed
from linrank.evaluation.pointwise import summarize_rows
from linrank.metrics.per_user import summarize_users


def rows(n_rows, n_users):
    random = np.random.default_rng(0)
    predictions = random.beta(1, 4, n_rows)
    labels = (random.random(n_rows) < predictions).astype(float)
    return labels, predictions, random.integers(n_users, size=n_rows)


def peer_pointwise(labels, predictions):
    peer.log_loss(labels, predictions)
    peer.accuracy_score(labels, predictions > 0.5)
    peer.precision_recall_fscore_support(labels, predictions > 0.5, average="binary")
    calibration_curve(labels, predictions, n_bins=10, strategy="quantile")
    return peer.roc_auc_score(labels, predictions)


def peer_per_user(labels, predictions, users):
    order = np.argsort(users)
    groups = np.split(order, np.flatnonzero(np.diff(users[order])) + 1)
    groups = [each for each in groups if np.ptp(labels[each])]
    aucs = [peer.roc_auc_score(labels[each], predictions[each]) for each in groups]
    ndcgs = [peer.ndcg_score([labels[each]], [predictions[each]], k=10) for each in groups]
    return np.average(aucs, weights=list(map(len, groups))), np.mean(ndcgs)


def run():
    labels, predictions, users = rows(5_000_000, 250_000)
    theirs, auc = timed(lambda: peer_pointwise(labels, predictions))
    ours = median_seconds(lambda: summarize_rows("binary", labels, predictions), warm_up=False)
    gap = abs(summarize_rows("binary", labels, predictions)["auc"] - auc)
    job = "AUC, log loss, accuracy, F1 and calibration, 5,000,000 rows"
    yield Result(job, ours, "scikit-learn", theirs, target=2, note=f"AUC differs by {gap:.0e}")
    seconds = median_seconds(lambda: summarize_rows("binary", labels, predictions, None, users), 1)
    yield Result("The same, with GAUC and NDCG@10 of 250,000 users", seconds)

    labels, predictions, users = rows(200_000, 2000)
    theirs, expected = timed(lambda: peer_per_user(labels, predictions, users))
    ours, found = timed(lambda: summarize_users("binary", labels, predictions, None, users))
    gap = np.abs(np.subtract([found["gauc"], found["ndcg"]], expected)).max()
    job, name = "GAUC and NDCG@10, 200,000 rows", "scikit-learn, user by user"
    yield Result(job, ours, name, theirs, target=2, note=f"they differ by {gap:.0e}")
