"""``Ranker``: learn from a log, then order candidates for a user."""

import os
from collections.abc import Mapping
from typing import Any, Self

from linrank.errors import InputError, ModelFileError
from linrank.files import PathLike
from linrank.kernels.rows import Doubles
from linrank.model import storage
from linrank.model.columns import Table
from linrank.model.model import Model
from linrank.model.records import Record
from linrank.progress import showing_progress
from linrank.ranker.evaluation import measure
from linrank.ranker.inspection import describe
from linrank.ranker.options import Options
from linrank.ranker.preparation import labelled, prepare
from linrank.ranker.ranking import Candidates, Ranking, Ranks
from linrank.ranker.training import train
from linrank.solvers.settings import check_range
from linrank.tables.sources import Source, listed_ids, open_table


class Ranker:
    """Learns from a log of users, items and outcomes, and orders candidates for a user.

    ``model`` is "lr", "fm", "ffm" or a linrank estimator. ``label``, ``user``, ``item`` and
    ``time`` name columns of the log. The other options are those of ``linrank train``, with
    underscores: ``threshold=4``, ``ignore=["duration"]``, ``cross=[("city", "brand")]``.

    Data is a path, several paths, a pandas, Polars or Arrow table, or a list of dicts.

    >>> log = [{"user": u, "item": i, "click": int(i == "b")} for u in range(50) for i in "abc"]
    >>> ranker = Ranker("fm", label="click", user="user", item="item").fit(log)
    >>> ranker.rank(7, top=1)[0].item
    'b'
    """

    def __init__(
        self,
        model: Any = "fm",
        *,
        label: str | None = None,
        user: str | None = None,
        item: str | None = None,
        time: str | None = None,
        **options: Any,
    ) -> None:
        roles = {"label": label, "user": user, "item": item, "time": time}
        self.options = Options.sort(model, roles | options)
        self._model: Model | None = None
        self._ranks: Ranks | None = None

    @classmethod
    def of(cls, model: Model, **options: Any) -> Self:
        """A ranker around a model that is already trained."""
        roles = {role: getattr(model.schema, role) for role in ("label", "user", "item", "time")}
        ranker = cls(model.weights.kind, **roles, **options)
        ranker._model = model
        return ranker

    @property
    def model(self) -> Model:
        if self._model is None:
            raise InputError("this Ranker has not learnt yet; call fit, or use linrank.load")
        return self._model

    @property
    def report(self) -> dict[str, Any]:
        """What training chose and measured: ``settings``, ``history``, ``train``, ``holdout``."""
        return self.model.training

    def fit(self, log: Source, users: Source = None, items: Source = None) -> Self:
        """Learn from every row. Side tables are joined on their id column, and kept."""
        sides = {
            role: side for role, side in (("user", users), ("item", items)) if side is not None
        }
        with showing_progress():
            self._model = train(prepare(log, sides, self.options), self.options)
        self._ranks = None
        return self

    def predict(self, rows: Source) -> Doubles:
        """A probability or value per row, in order; for several classes, a column for each."""
        n_jobs = self.options.settings.n_jobs
        table, _ = self._read(rows, self.model.schema.features)
        return self.model.weights.predict(self.model.encode(table, n_jobs), n_jobs)

    def evaluate(self, rows: Source) -> dict[str, Any]:
        """The metrics that apply, for all rows and for known and new users apart."""
        model, label, weight = self.model, self.model.target.column, self.model.schema.weight
        table, origin = self._read(rows, [*model.schema.features, label], weight)
        if label not in table:
            raise InputError(f"{origin} lacks the label column {label!r}; add it, or use predict")
        known = None
        if model.users is not None and model.users.id_column in table:
            known = model.users.seen(table[model.users.id_column])
        examples = labelled(table, model.target, weight, origin)
        return measure(model, examples, self.options.settings.n_jobs, known)

    def rank(
        self,
        user: Any,
        candidates: Any = None,
        context: Record | None = None,
        top: int | None = None,
    ) -> Ranking:
        """Order candidates for a user, best first, with the scores that ``predict`` would give.

        ``user`` is an id or a mapping of columns. ``candidates`` are ids, mappings or a table;
        left out, they are the whole catalogue. Columns that are given override stored ones.
        """
        check_range("top", top, 1, whole=True)
        if self._ranks is None:
            self._ranks = Ranks(self.model)
        return self._ranks.rank(user, self._candidates(self._ranks, candidates), context or {}, top)

    def inspect(self, top: int = 20) -> dict[str, Any]:
        """The columns' kinds, the intercept, the ``top`` strongest weights, and the size."""
        return describe(self.model, top)

    def save(self, path: PathLike) -> None:
        storage.write(self.model, path)

    def __getstate__(self) -> dict[str, Any]:
        return self.__dict__ | {"_ranks": None}

    def _read(
        self, rows: Source, names: list[str], optional: str | None = None
    ) -> tuple[Table, str]:
        """The rows' columns, read as they were in training, and what to call the rows."""
        model, schema = self.model, self.model.schema
        records = [rows] if isinstance(rows, Mapping) and not _is_columns(rows) else rows
        if isinstance(records, list) and all(isinstance(row, Mapping) for row in records):
            names = [
                *names,
                *([optional] if optional and any(optional in row for row in records) else []),
            ]
            return model.table_of(records, names), "the rows"
        raw = open_table(rows, schema=schema, n_jobs=self.options.settings.n_jobs)
        if raw.sparse_format != schema.sparse_format:
            trained_on = schema.sparse_format or "a table"
            raise InputError(f"{raw.origin} is not what the model learnt from; give {trained_on}")
        wanted = {*names, optional, schema.user, schema.item}
        with showing_progress():
            return raw.read(
                [spec for name, spec in schema.columns.items() if name in wanted]
            ), raw.origin

    def _candidates(self, ranks: Ranks, candidates: Any) -> Candidates:
        if candidates is None:
            return ranks.whole_catalog()
        if isinstance(candidates, str | os.PathLike | Mapping) or hasattr(candidates, "columns"):
            schema = self.model.schema
            if ids := listed_ids(candidates, schema.item):
                return ranks.from_values(ids)
            shown = [name for name, spec in schema.columns.items() if spec.kind == "shown"]
            table, _ = self._read(candidates, [*schema.features, *shown])
            return ranks.from_table(
                table.select(name for name in table.columns if name != schema.user)
            )
        return ranks.from_values(
            candidates.tolist() if hasattr(candidates, "tolist") else candidates
        )


def _is_columns(mapping: Mapping[str, Any]) -> bool:
    return all(
        hasattr(value, "__len__") and not isinstance(value, str) for value in mapping.values()
    )


def load(path: PathLike, threads: int | None = None) -> Ranker:
    """Open a model that ``Ranker.save`` or ``linrank train`` wrote."""
    model = storage.read(path)
    if not isinstance(model, Model):
        raise ModelFileError(f"{path} holds no ranker; give a file that `linrank train` wrote")
    return Ranker.of(model, threads=threads)
