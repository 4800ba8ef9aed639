"""Scoring rows a chunk at a time, and gathering what the metrics need."""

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
from linrank.progress import log
from linrank.ranker.evaluation import summarize_rows, user_keys
from linrank.ranker.logs import LabelledRows, Mask
from linrank.solvers.settings import check_range

_SAMPLE_ROWS = 5000


class Scorer:
    """Predicts for chunks, and counts the values in them that have no feature of their own."""

    def __init__(self, model: Model, n_jobs: int | None = None) -> None:
        self._model, self._n_jobs = model, n_jobs
        self._counts = np.zeros(model.encoding.n_features, np.int64)
        self._offered = 0  # Rows of a table, or entries of libsvm lines.

    def predict(self, table: Table) -> Doubles:
        rows = self._model.encode(table, self._n_jobs)
        self._count(table, rows)
        return self._model.weights.predict(rows, self._n_jobs)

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
    labels: Doubles
    predictions: Doubles
    weights: Doubles | None
    users: Positions | None
    known: Mask | None
    sample: Table
    unseen: dict[str, float]

    def summary(self, k: int = DEFAULT_K) -> dict[str, Any]:
        arrays = self.labels, self.predictions, self.weights, self.users, self.known
        return summarize_rows(self.task, *arrays, k) | {"unseen": self.unseen}


def score_rows(
    model: Model, chunks: Iterable[LabelledRows], n_jobs: int | None, negative_rate: float = 1.0
) -> Scored:
    """Each negative row counts for ``1 / negative_rate`` of them."""
    check_negative_rate(negative_rate, model.target.task)
    scorer, random = Scorer(model, n_jobs), np.random.default_rng(0)
    columns: list[list[Any]] = [[], [], [], [], []]
    sample: list[Table] = []
    draws = np.zeros(0)
    for rows in chunks:
        table, weights, users = rows.table, rows.weights, model.users
        if negative_rate != 1:
            weights = np.where(rows.labels > 0, 1, 1 / negative_rate) * (
                1 if weights is None else weights
            )
        ids = None if users is None else table.columns.get(users.id_column)
        by_user = (
            (None, None) if users is None or ids is None else (user_keys(ids), users.seen(ids))
        )
        for column, part in zip(
            columns, (rows.labels, scorer.predict(table), weights, *by_user), strict=True
        ):
            column.append(part)
        # The rows with the lowest random draws so far are a fair sample of all.
        own = random.random(table.n_rows)
        cutoff = np.sort(np.concatenate([draws, own]))[:_SAMPLE_ROWS].max(initial=0)
        pooled = Table.concatenate([*sample, table.take(np.flatnonzero(own <= cutoff))])
        draws = np.concatenate([draws, own[own <= cutoff]])
        sample, draws = [pooled.take(np.flatnonzero(draws <= cutoff))], draws[draws <= cutoff]
    labels, predictions, *rest = (_drain(column) for column in columns)
    return Scored(model.target.task, labels, predictions, *rest, sample[0], scorer.unseen_shares())  # type: ignore[call-arg]


def remark_on_unseen(shares: dict[str, float]) -> None:
    if worst := sorted((name for name in shares if shares[name]), key=lambda name: -shares[name]):
        listed = ", ".join(f"{name} {shares[name]:.2%}" for name in worst[:8])
        log.info("Values that were unseen or rare in training: %s.", listed)


def check_negative_rate(rate: float | None, task: str) -> None:
    check_range("the negative rate", rate, 1e-9, 1)
    if rate not in (None, 1) and task != "binary":
        raise InputError(f"--negative-rate is for two classes, and this is {task}; drop it")


def _drain(parts: list[Any]) -> Any:
    whole = None if parts[0] is None else np.concatenate(parts)
    parts.clear()
    return whole
