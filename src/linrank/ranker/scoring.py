"""Scoring rows a chunk at a time, and gathering what the metrics need."""

from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

import numpy as np

from linrank.errors import InputError
from linrank.kernels.rows import Doubles, Positions, Rows
from linrank.metrics.per_user import DEFAULT_K
from linrank.model.columns import Table
from linrank.model.encoding import TableEncoding
from linrank.model.fields import CategoryField
from linrank.model.model import Model
from linrank.model.schema import INDEXED_FEATURES
from linrank.model.weights import predictions
from linrank.progress import log
from linrank.ranker.evaluation import summarize_rows, user_keys
from linrank.ranker.logs import LabelledRows, Mask
from linrank.ranker.retrieval import MOST_REQUESTS, request_columns, summarize_catalog
from linrank.solvers.devices import scorer_on
from linrank.solvers.settings import check_range

_SAMPLE_ROWS = 5000
_DEEPEST = 1000


class Scorer:
    """Predicts for chunks, and counts the values in them that have no feature of their own."""

    def __init__(self, model: Model, n_jobs: int | None = None, device: str = "cpu") -> None:
        self._model, self._n_jobs = model, n_jobs
        self._scores = scorer_on(device, model.weights, n_jobs)
        self._counts = np.zeros(model.encoding.n_features, np.int64)
        self._offered = 0  # Rows of a table, or entries of libsvm lines.

    def predict(self, table: Table) -> Doubles:
        rows = self._model.encode(table, self._n_jobs)
        self._count(table, rows)
        return predictions(self._scores(rows), self._model.weights.task)

    def unseen_shares(self) -> dict[str, float]:
        """By column, the share of values that were unseen in training, or too rare."""
        encoding, offered = self._model.encoding, max(self._offered, 1)
        if not isinstance(encoding, TableEncoding):
            return {INDEXED_FEATURES: float(self._offered - self._counts.sum()) / offered}
        return {
            field.name: float(self._counts[start] / offered)
            for field, start in zip(encoding.fields, encoding.starts, strict=False)
            if isinstance(field, CategoryField)
        }

    def _count(self, table: Table, rows: Rows) -> None:
        self._counts += rows.feature_counts(len(self._counts))
        indexed = self._model.schema.sparse_format is not None
        self._offered += table[INDEXED_FEATURES].rows.n_entries if indexed else table.n_rows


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
    known: Mask | None = None

    def summary(self, k: int = DEFAULT_K) -> dict[str, Any]:
        check_range("k", k, 1, whole=True)
        arrays = self.labels, self.predictions, self.weights, self.users, self.known
        return summarize_rows(self.task, *arrays, k) | {"unseen": self.unseen}


@dataclass(frozen=True, eq=False)
class Retrieved:
    """Rows of positives only, which are measured against the whole catalogue."""

    model: Model
    table: Table
    sample: Table
    unseen: dict[str, float]

    def summary(self, k: int = DEFAULT_K, most: int = MOST_REQUESTS) -> dict[str, Any]:
        check_range("k", k, 1, _DEEPEST, whole=True)
        return summarize_catalog(self.model, self.table, k, most) | {"unseen": self.unseen}


class _Sample:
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


def score_rows(
    model: Model,
    chunks: Iterable[LabelledRows],
    n_jobs: int | None,
    negative_rate: float = 1.0,
    device: str = "cpu",
) -> Scored | Retrieved:
    """Each negative row counts for ``1 / negative_rate`` of them."""
    task = "a model of positives only" if model.positives_only else model.target.task
    check_negative_rate(negative_rate, task)
    scorer, sample, users = Scorer(model, n_jobs, device), _Sample(), model.users
    columns: defaultdict[str, list[Any]] = defaultdict(list)
    tables = []
    for rows in chunks:
        table, weights = rows.table, rows.weights
        predicted = scorer.predict(table)
        sample.add(table)
        if model.positives_only:
            tables.append(table.select(request_columns(model)))
            continue
        if negative_rate != 1:
            scales = np.where(rows.labels > 0, 1, 1 / negative_rate)
            weights = scales if weights is None else scales * weights
        columns["labels"].append(rows.labels)
        columns["predictions"].append(predicted)
        if weights is not None:
            columns["weights"].append(weights)
        if users is not None and users.id_column in table:
            columns["users"].append(user_keys(table[users.id_column]))
            columns["known"].append(users.seen(table[users.id_column]))
    unseen = scorer.unseen_shares()
    if model.positives_only:
        return Retrieved(model, Table.concatenate(tables), sample.table, unseen)
    # Each column's parts are freed as soon as they are joined.
    arrays = {name: np.concatenate(columns.pop(name)) for name in list(columns)}
    return Scored(model.target.task, sample.table, unseen, **arrays)


def remark_on_unseen(shares: dict[str, float]) -> None:
    if worst := sorted((name for name in shares if shares[name]), key=lambda name: -shares[name]):
        listed = ", ".join(f"{name} {shares[name]:.2%}" for name in worst[:8])
        log.info("Values that were unseen or rare in training: %s.", listed)


def check_negative_rate(rate: float | None, task: str) -> None:
    check_range("the negative rate", rate, 1e-9, 1)
    if rate not in (None, 1) and task != "binary":
        raise InputError(f"--negative-rate is for two classes, and this is {task}; drop it")
