"""How well each user's own rows are ordered: GAUC and NDCG@k.

Rows that tie share their places, so the order of the input never matters. A user whose rows all
have one label, as a user with one row does, has no wrong order and is counted but left out.
"""

from typing import Any, NamedTuple

import numpy as np

from linrank.metrics.pointwise import Array

DEFAULT_K = 10


class ByGroup(NamedTuple):
    """A metric of each user, or of each request. One that is left out has no weight."""

    values: Array
    weights: Array

    @classmethod
    def of_ratios(cls, found: Array, ideal: Array, measured: Array) -> "ByGroup":
        return cls(found / np.where(measured, ideal, 1), measured)

    @property
    def mean(self) -> float | None:
        return float(np.average(self.values, weights=self.weights)) if self.weights.any() else None


class Ties(NamedTuple):
    """Runs of rows with one score, best first within each group: a user, or a request."""

    groups: Array
    mass: Array  # The weight of the run's rows.
    gain: Array  # Their labels, weighted and summed.

    @classmethod
    def of(cls, users: Array, labels: Array, scores: Array, weights: Array | None) -> "Ties":
        # Sorting packed keys is several times faster than np.lexsort.
        by_score = np.argsort(-scores)
        keys = users[by_score].astype(np.int64) << 32 | np.arange(len(users))
        keys.sort()
        order, users = by_score[keys & 0xFFFFFFFF], keys >> 32
        scores = scores[order]
        changes = (users[1:] != users[:-1]) | (scores[1:] != scores[:-1])
        starts = np.flatnonzero(np.concatenate([[True], changes]))
        mass = np.ones(len(order)) if weights is None else weights[order]
        sums = (np.add.reduceat(each, starts) for each in (mass, mass * labels[order]))
        return cls(users[starts], *sums)

    def total(self, values: Array) -> Array:
        return np.bincount(self.groups, values)

    def before(self, values: Array) -> Array:
        """For each run, the sum over its group's better runs."""
        totals = self.total(values)
        return np.asarray(np.cumsum(values) - values - (np.cumsum(totals) - totals)[self.groups])

    def auc(self) -> Array:
        def shares(masses: Array) -> Array:
            return np.asarray(masses / np.maximum(self.total(masses), 1e-300)[self.groups])

        positives = shares(self.gain)
        return self.total(shares(self.mass - self.gain) * (self.before(positives) + positives / 2))

    def dcg(self, k: int) -> Array:
        # One user's huge weights would take the digits of the next one's first places.
        starts = self.before(np.minimum(self.mass, k))
        top = np.flatnonzero(starts < k)
        starts, mass = starts[top], self.mass[top]
        shared = (discount_sum(starts + mass, k) - discount_sum(starts, k)) / mass
        return np.bincount(self.groups[top], self.gain[top] * shared, self.groups[-1] + 1)


def discount_sum(places: Array, k: int) -> Array:
    """Σ 1 / log₂(1 + p) over the first ``places`` places p, up to k. A fraction counts in part."""
    k = min(k, int(places.max(initial=0)) + 1)
    sums = np.cumsum(np.concatenate([[0], 1 / np.log2(np.arange(2, k + 2))]))
    return np.asarray(np.interp(places, np.arange(k + 1), sums))


def summarize_users(
    task: str,
    labels: Array,
    predictions: Array,
    weights: Array | None,
    users: Array,
    k: int = DEFAULT_K,
) -> dict[str, Any]:
    """``gauc`` and ``ndcg`` as they apply, and how many users they rest on.

    ``users`` numbers each row's user from 0. GAUC weighs a user by rows, and NDCG weighs users
    alike. A row of weight w counts as w rows.
    """
    if weights is not None:
        kept = weights > 0
        labels, predictions, users, weights = (
            a[kept] for a in (labels, predictions, users, weights)
        )
    if task == "multiclass" or not len(labels):
        return {}
    rows, varied = np.bincount(users), has_several_labels(users, labels)
    found = by_user(task, labels, predictions, weights, users, varied, k)
    return {name: each.mean for name, each in found.items()} | {
        "users": {
            "measured": int(varied.sum()),
            "one_row": int(np.sum(rows == 1)),
            "one_class": int(np.sum((rows > 1) & ~varied)),
            "k": k,
        }
    }


def by_user(
    task: str,
    labels: Array,
    predictions: Array,
    weights: Array | None,
    users: Array,
    varied: Array,
    k: int,
) -> dict[str, ByGroup]:
    """``varied`` says which users have several labels. No row may have a weight of 0."""
    if weights is not None:
        # Weights that are shares of a whole would squeeze every row into first place.
        weights = weights / min(1.0, float(weights.mean()))
    ties, found = Ties.of(users, labels, predictions, weights), {}
    if task == "binary":
        found["gauc"] = ByGroup(ties.auc(), ties.total(ties.mass) * varied)
        ideal = discount_sum(ties.total(ties.gain), k)
    else:
        ideal = Ties.of(users, labels, labels, weights).dcg(k)
    return found | {"ndcg": ByGroup.of_ratios(ties.dcg(k), ideal, varied & (labels.min() >= 0))}


def has_several_labels(groups: Array, labels: Array) -> Array:
    a_label = np.zeros(1 + groups.max(initial=-1), labels.dtype)
    a_label[groups] = labels
    return np.bincount(groups, labels != a_label[groups]) > 0
