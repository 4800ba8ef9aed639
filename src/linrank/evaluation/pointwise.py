"""Scoring labelled rows a chunk at a time, and their metrics."""

from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from linrank.config import Config
from linrank.errors import InputError, check_range
from linrank.features.columns import Table
from linrank.features.history import ITEM, RECENT_MEAN, id_keys
from linrank.features.popularity import Popularity
from linrank.features.target import LabelledRows
from linrank.features.vocabulary import KeyIndex, Text
from linrank.inference.prediction import Predictor
from linrank.kernels.rows import Doubles, Positions
from linrank.metrics.per_request import summarize_requests
from linrank.metrics.per_user import DEFAULT_K, summarize_users
from linrank.metrics.pointwise import calibration, summarize
from linrank.models.model import Model

_SAMPLE_ROWS = 5000


@dataclass(frozen=True, eq=False)
class Scored:
    """Labelled rows with their predictions, and a random ``sample`` of the rows themselves."""

    task: str
    sample: Table
    unseen: dict[str, float]
    labels: Doubles
    predictions: Doubles
    weights: Doubles | None = None
    users: Positions | None = None
    known: NDArray[np.bool_] | None = None
    requests: Positions | None = None
    constant: Doubles | None = None  # The baselines' predictions: for every row, and for each.
    popular: Doubles | None = None

    def summary(self, k: int = DEFAULT_K) -> dict[str, Any]:
        check_range("k", k, 1, whole=True)
        arrays = self.labels, self.predictions, self.weights, self.users, self.known
        summary = summarize_rows(self.task, *arrays, k) | self._within_requests(self.predictions, k)
        if self.task == "binary":
            summary["reaches_half"] = bool((self.predictions > 0.5).any())
        if self.constant is not None and len(self.labels):
            rules = {"constant": np.broadcast_to(self.constant, self.predictions.shape)}
            rules |= {} if self.popular is None else {"popularity": self.popular}
            summary["baselines"] = {
                name: summarize(self.task, self.labels, each, self.weights)
                | self._within_requests(each, k)
                for name, each in rules.items()
            }
        return summary | {"unseen": self.unseen}

    def _within_requests(self, predictions: Doubles, k: int) -> dict[str, Any]:
        if self.requests is None or self.task == "multiclass":
            return {}
        kept = slice(None) if self.weights is None else self.weights > 0
        codes, _ = KeyIndex().add(self.requests[kept])
        return {"requests": summarize_requests(self.labels[kept], predictions[kept], codes, k)}


class RowSample:
    """The rows with the lowest random draws so far, which are a fair sample of all."""

    def __init__(self) -> None:
        self._random, self._draws = np.random.default_rng(0), np.zeros(0)
        self.table = Table(0)

    def add(self, table: Table) -> None:
        own = self._random.random(table.n_rows)
        fresh = np.arange(len(own))
        if len(own) > _SAMPLE_ROWS:
            fresh = np.argpartition(own, _SAMPLE_ROWS)[:_SAMPLE_ROWS]
        parts = [self.table] if self.table.columns else []
        pooled = Table.concatenate([*parts, table.take(fresh)])
        draws = np.concatenate([self._draws, own[fresh]])
        kept = np.argsort(draws)[:_SAMPLE_ROWS]
        self.table, self._draws = pooled.take(kept), draws[kept]


def score_rows(model: Model, chunks: Iterable[LabelledRows], config: Config) -> Scored:
    """Each negative row counts for ``1 / negative_rate`` of them."""
    check_negative_rate(rate := config.negative_rate or 1, model.target.task)
    predictor, sample, users = (
        Predictor(model, config.n_jobs, config.device),
        RowSample(),
        model.users,
    )
    columns: defaultdict[str, list[Any]] = defaultdict(list)
    request, popularity = model.schema.request, model.popularity
    for rows in chunks:
        table, weights = model.complete(rows.table, config.n_jobs), rows.weights
        if request and all(name in table for name in request):
            columns["requests"].append(table.keys(request))
        if popularity is not None and len(popularity.keys) and model.schema.item in table:
            columns["popular"].append(_recent_means(model, popularity, table))
        sample.add(table)
        if rate != 1:
            weights = rows.unsampled_weights(rate)
        columns["labels"].append(rows.labels)
        columns["predictions"].append(predictor.predict(table))
        if weights is not None:
            columns["weights"].append(weights)
        if users is not None and users.id_column in table:
            columns["users"].append(table[users.id_column].keys())
            columns["known"].append(users.seen(table[users.id_column]))
    # Each column's parts are freed as soon as they are joined.
    arrays = {name: np.concatenate(columns.pop(name)) for name in list(columns)}
    if popularity is not None:
        arrays["constant"] = popularity.constant
    return Scored(model.target.task, sample.table, predictor.unseen_shares(), **arrays)


def _recent_means(model: Model, popularity: Popularity, table: Table) -> Doubles:
    """From the history if there is one, so that the rule knows all that the model does."""
    if model.history is None:
        return popularity.means(id_keys(table, model.schema.item))
    means = table[ITEM].values[:, RECENT_MEAN].astype(np.float64)
    return np.asarray(np.nan_to_num(means, nan=model.history.prior))


def check_negative_rate(rate: float | None, task: str) -> None:
    if rate not in (None, 1) and task != "binary":
        raise InputError(f"only two classes have a --negative-rate, and this is {task}; drop it")


def summarize_rows(
    task: str,
    labels: Doubles,
    predictions: Doubles,
    weights: Doubles | None = None,
    users: Positions | None = None,
    known: NDArray[np.bool_] | None = None,
    k: int = DEFAULT_K,
) -> dict[str, Any]:
    """Every metric that applies. ``users`` are the keys of the ids.

    Given which rows have ``known`` users, known and new users are also measured apart.
    """
    summary = summarize(task, labels, predictions, weights)
    if len(labels) and (weights is None or weights.any()):
        if users is not None:
            named = users != Text.of([""]).keys()[0]  # Rows with no id are not one person's.
            rows = _chosen(named, labels, predictions, weights, KeyIndex().add(users)[0])
            summary |= summarize_users(task, *rows, k=k)
        summary["calibration"] = calibration(labels, predictions, weights)
    if known is None:
        return summary
    parts = {
        name: summary
        if len(labels) and part.all()
        else summarize_rows(task, *_chosen(part, labels, predictions, weights, users), k=k)
        for name, part in (("known_users", known), ("new_users", ~known))
    }
    return summary | parts


def _chosen(mask: NDArray[np.bool_], *arrays: Any) -> tuple[Any, Any, Any, Any]:
    """These rows of the labels, predictions, weights and users."""
    labels, predictions, weights, users = (
        a if a is None or mask.all() else a[mask] for a in arrays
    )
    return labels, predictions, weights, users
