"""A time-ordered replay of MovieLens: a stale model, an updated one, and one trained anew."""

import numpy as np
import polars as pl
from sklearn.metrics import roc_auc_score

from benchmarks.harness import DATA, Result, timed
from linrank import Ranker

PERIODS = 10
FOLDER = DATA / "movielens-small"


def trained(kind, rows):
    roles = {"label": "rating", "user": "userId", "item": "movieId", "time": "timestamp"}
    return Ranker(kind, threshold=4, **roles).fit(rows, items=FOLDER / "movies.csv")


def replay(kind, periods=PERIODS):
    """Train on the first half. Score each later period, and only then learn from it."""
    log = pl.read_csv(FOLDER / "ratings.csv").sort("timestamp", maintain_order=True)
    cuts = np.linspace(len(log) // 2, len(log), periods + 1).astype(int)
    stale, updated = (trained(kind, log[: int(cuts[0])]) for _ in range(2))
    scores, seconds = {"stale": [], "updated": [], "retrained": []}, np.zeros(2)
    for start, stop in zip(cuts[:-1].tolist(), cuts[1:].tolist(), strict=True):
        training, retrained = timed(lambda start=start: trained(kind, log[:start]))
        for name, ranker in (("stale", stale), ("updated", updated), ("retrained", retrained)):
            scores[name].append(ranker.predict(log[start:stop]))
        seconds += timed(lambda rows=log[start:stop]: updated.update(rows))[0], training
    liked = log[int(cuts[0]) :]["rating"] >= 4
    return {
        name: roc_auc_score(liked, np.concatenate(each)) for name, each in scores.items()
    }, seconds / periods


def run():
    for kind in ("fm", "lr"):
        auc, seconds = replay(kind)
        job, note = f"{kind.upper()}, MovieLens replay", f"stale {auc['stale']:.4f}"
        floor = max(auc["stale"], auc["retrained"] - 0.005)
        yield Result(
            f"{job}, updated", auc["updated"], "retrained", auc["retrained"], "AUC", floor, note
        )
        yield Result(f"{job}, one update", seconds[0], "retraining", seconds[1])
