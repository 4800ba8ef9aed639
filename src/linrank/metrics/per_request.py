"""How well the rows of each request are ordered: AUC, NDCG@k and MRR, averaged over requests."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from linrank.metrics.per_user import DEFAULT_K, ByGroup, Ties, discount_sum, has_several_labels
from linrank.metrics.pointwise import Array

REQUEST_METRICS = "auc", "ndcg", "mrr"
_HIGHEST_GRADE = 10


def summarize_requests(
    labels: Array,
    predictions: Array,
    requests: Array,
    k: int = DEFAULT_K,
    names: Sequence[str] = REQUEST_METRICS,
) -> dict[str, Any]:
    """``requests`` numbers each row's from 0. One whose rows all have one label is left out."""
    varied = has_several_labels(requests, labels)
    found = by_request(labels, predictions, requests, varied, k, names)
    means = dict.fromkeys(names) | {name: each.mean for name, each in found.items()}
    return means | {"measured": int(varied.sum()), "total": len(varied), "k": k}


def by_request(
    labels: Array,
    predictions: Array,
    requests: Array,
    varied: Array,
    k: int,
    names: Sequence[str] = REQUEST_METRICS,
) -> dict[str, ByGroup]:
    """Those that are defined. ``varied`` says which requests have several labels.

    For AUC and MRR, a row is relevant if its label is above 0. Grades of up to 10 gain
    2^label − 1, and larger amounts gain themselves.
    """
    found: dict[str, ByGroup] = {}
    if not varied.any():
        return found
    hits = Ties.of(requests, (labels > 0).astype(float), predictions, None)
    relevant = hits.total(hits.gain)
    if (mixed := (relevant > 0) & (relevant < hits.total(hits.mass))).any():
        found["auc"] = ByGroup(hits.auc(), mixed)
        if "mrr" in names:
            found["mrr"] = ByGroup(_reciprocal_ranks(hits), mixed)
    if "ndcg" in names and labels.min() >= 0:
        gains = np.exp2(labels) - 1 if labels.max() <= _HIGHEST_GRADE else labels
        if np.array_equal(gains, labels > 0):
            dcg, ideal = hits.dcg(k), discount_sum(relevant, k)
        else:
            dcg, ideal = (Ties.of(requests, gains, by, None).dcg(k) for by in (predictions, gains))
        found["ndcg"] = ByGroup.of_ratios(dcg, ideal, varied)
    return found


def _reciprocal_ranks(hits: Ties) -> Array:
    """Expected over every order of the first run of ties that has a relevant row."""
    runs = np.flatnonzero((hits.gain > 0) & (hits.before(hits.gain) == 0))
    sizes, relevant = hits.mass[runs].astype(int), hits.gain[runs].astype(int)
    choices = sizes - relevant + 1
    run = np.repeat(np.arange(len(runs)), choices)
    misses = np.arange(len(run)) - np.repeat(np.cumsum(choices) - choices, choices)
    log_factorials = np.r_[0, np.cumsum(np.log(np.arange(1, sizes.max() + 1)))]

    def log_choose(n: Array, k: Array) -> Array:
        return np.asarray(log_factorials[n] - log_factorials[k] - log_factorials[n - k])

    n, k = sizes[run], relevant[run]
    chances = np.exp(log_choose(n - misses - 1, k - 1) - log_choose(n, k))
    places = hits.before(hits.mass)[runs][run] + misses + 1
    return np.bincount(hits.groups[runs][run], chances / places, hits.groups[-1] + 1)
