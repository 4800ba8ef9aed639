"""``Ranker``: learn from a log, then order candidates for a user.

Training and evaluation are imported when they are called, so that ranking starts quickly.
"""

from collections.abc import Iterator, Mapping
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any, Self

import numpy as np

from linrank import storage
from linrank.config import Config, FileOptions
from linrank.durations import seconds_in
from linrank.errors import InputError
from linrank.features.columns import Schema
from linrank.features.types import Record
from linrank.files import PathLike, Signature, signature
from linrank.inference.explanation import explanations, importance
from linrank.inference.inspection import describe, summary_line
from linrank.inference.prediction import (
    Predictor,
    as_records,
    open_rows,
    read_chunks,
    read_labelled,
    remark_on_unseen,
)
from linrank.inference.query import Query
from linrank.inference.ranking import ItemRanker, Ranking
from linrank.io.tables import Source
from linrank.kernels.rows import Doubles
from linrank.models.model import Model, read_model
from linrank.parameters import Parameters
from linrank.progress import showing_progress
from linrank.runtime import pl


class Ranker(Parameters):
    """Learns from a log of users, items and outcomes, and orders candidates for a user.

    ``model`` is "lr", "fm", "ffm", "auto" or an estimator. ``label``, ``user``, ``item`` and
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
        self._configure({"model": model} | roles | options)
        self._model: Model | None = None
        self._knows_its_options = True
        self._origins: dict[Path, Signature] = {}  # The files that it was read from or saved to.
        self._is_updated = False

    @classmethod
    def of(cls, model: Model, **options: Any) -> Self:
        """A ranker around a model that is already trained."""
        roles = {role: getattr(model.schema, role) for role in ("label", "user", "item", "time")}
        ranker = cls(model.weights.kind, **roles, **options)
        ranker._model, ranker._knows_its_options = model, False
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

    def fit(
        self, log: Source, users: Source = None, items: Source = None, validation: Source = None
    ) -> Self:
        """Learn from every row. Side tables are joined on their id column, and kept.

        ``validation`` holds later rows to choose and measure on, in place of a holdout.
        """
        if not self._knows_its_options:
            raise InputError(
                "a loaded model lacks the options that it was trained with; "
                "call update to go on from it, or fit a new Ranker"
            )
        from linrank.training.pipeline import train

        with showing_progress():
            later = None if validation is None else partial(self._reader, validation)
            return self._adopt(train(self._reader(log), _by_role(users, items), self.config, later))

    def update(
        self,
        log: Source = None,
        users: Source = None,
        items: Source = None,
        *,
        weight: str | None = None,
        negative_rate: float | None = None,
        epochs: int | None = None,
        seed: int | None = None,
        force: bool = False,
    ) -> Self:
        """Go on learning from new rows; ``report["before"]`` says how the old model did on them.

        ``log`` may be a server's event log. ``users`` and ``items`` refresh the side tables, with
        or without a log. Rows that it has learnt already are refused, unless ``force`` is set.
        """
        from linrank.training.update import update

        asked = {"weight": weight, "negative_rate": negative_rate, "epochs": epochs, "seed": seed}
        running = {name: getattr(self.config, name) for name in ("n_jobs", "device", "stream")}
        config = Config.of(self.model.weights.kind, asked | running)
        with showing_progress():
            self._adopt(update(self.model, log, _by_role(users, items), config, force))
        self._is_updated = True
        return self

    def observe(
        self,
        rows: Source = None,
        users: Source = None,
        items: Source = None,
        *,
        negative_rate: float | None = None,
    ) -> Self:
        """Add labelled rows to the history, and new or changed users and items to the catalogues.

        No weight changes; ``update`` may learn the rows later.
        """
        from linrank.training.history.observing import observe

        config = Config(n_jobs=self.config.n_jobs, negative_rate=negative_rate)
        self._adopt(observe(self.model, rows, _by_role(users, items), config))
        self._is_updated = True
        return self

    def predict(self, rows: Source) -> Doubles:
        """A probability or value per row, in order; for several classes, a column for each."""
        model = self.model
        if self.config.device == "cpu" and (records := as_records(rows)) is not None:
            # A request: no chunks, and no counting of unseen values.
            table = model.table_of(records, model.inputs)
            return model.predict(table)
        return np.concatenate(list(self.predict_chunks(rows)))

    def predict_chunks(self, rows: Source) -> Iterator[Doubles]:
        """The same predictions a piece at a time, for more rows than memory holds."""
        model, n_jobs = self.model, self.config.n_jobs
        scorer = Predictor(model, n_jobs, self.config.device)
        yield from map(scorer.predict, read_chunks(model, rows, model.inputs, n_jobs))
        remark_on_unseen(scorer.unseen_shares())

    def evaluate(
        self,
        rows: Source,
        *,
        k: int = 10,
        weight: str | None = None,
        negative_rate: float = 1.0,
        delay: Any = None,
        exclude_seen: bool | None = None,
    ) -> dict[str, Any]:
        """The metrics that apply, for all rows and for known and new users apart.

        ``k`` is NDCG's depth. ``negative_rate`` is the share of negatives that these rows kept.
        With a ``delay`` such as "10m", each row is known that long after its time.
        A model of positives only gets recall and NDCG over the whole catalogue, which is ranked as
        by ``rank`` with this ``exclude_seen``.
        """
        options = {"negative_rate": negative_rate, "delay": delay, "exclude_seen": exclude_seen}
        return dict(self.scored(rows, weight=weight, **options).summary(k))

    def scored(
        self,
        rows: Source,
        *,
        weight: str | None = None,
        negative_rate: float = 1.0,
        delay: Any = None,
        exclude_seen: bool | None = None,
    ) -> Any:
        """Labelled rows' predictions, with all else that metrics and reports need."""
        from linrank.training.history.observing import replayed
        from linrank.training.objectives import objective_of

        config = Config(
            n_jobs=self.config.n_jobs, device=self.config.device, negative_rate=negative_rate
        )
        model = self.model.with_seen(exclude_seen)
        with showing_progress():
            chunks = read_labelled(model, rows, config.n_jobs, weight)
            if delay is not None:
                chunks = replayed(model, chunks, seconds_in("delay", delay), config)
            scored = objective_of(model).score(model, chunks, config)
        remark_on_unseen(scored.unseen)
        return scored

    def rank(
        self,
        user: Any = None,
        candidates: Any = None,
        context: Record | None = None,
        top: int | None = None,
        exclude_seen: bool | None = None,
        *,
        recent: Any = None,
        exclude: Any = None,
        where: Mapping[str, Any] | None = None,
        max_per: Mapping[str, int] | None = None,
    ) -> Ranking:
        """Order candidates for a user, best first, with the scores that ``predict`` would give.

        ``user`` is an id or a mapping of columns. ``candidates`` are ids, mappings or a table;
        left out, they are the whole catalogue. Columns that are given override stored ones.
        ``exclude_seen`` leaves out the user's items in the log, as a positives-only model does
        for the catalogue unless its users take items again. ``recent`` lists the ids of this visit,
        oldest first, and raises the scores of what goes with them.

        Three rules apply before the cut to ``top``. ``exclude`` lists ids to leave out. ``where``
        keeps items by their columns: ``{"in_stock": True, "size": [8, 9], "price": {"max": 20}}``.
        ``max_per={"brand": 2}`` keeps the best two of each brand.
        """
        query = Query(user, candidates, context, top, exclude_seen, exclude, where, max_per, recent)
        return self._ranking().rank(query)

    def rank_all(
        self, users: Any = None, top: int = 10, *, output: PathLike | None = None, **options: Any
    ) -> Any:
        """Each user's best items, as a Polars table of ``user``, ``rank``, ``item`` and ``score``.

        ``users`` are ids; left out, they are all that the model knows. The options are ``rank``'s.
        With ``output``, a CSV or Parquet file is written in bounded memory, and nothing returned.
        """
        from linrank.inference.lists import all_lists
        from linrank.io.writing import write_tables

        with showing_progress():
            tables = all_lists(self._ranking(), users, Query(None, top=top, **options))
            return pl.concat(tables) if output is None else write_tables(tables, output)

    def similar(
        self,
        item: Any,
        top: int | None = 10,
        *,
        candidates: Any = None,
        exclude: Any = None,
        where: Mapping[str, Any] | None = None,
        max_per: Mapping[str, int] | None = None,
    ) -> Ranking:
        """The items most like this one, with cosines for scores. The options are ``rank``'s.

        ``item`` is an id or, as for a new item, a mapping of columns.
        """
        query = Query(None, candidates, top=top, exclude=exclude, where=where, max_per=max_per)
        return self._ranking().similar(item, query)

    def warm(self) -> Self:
        """Do now the preparation that the first calls of ``rank`` would share out."""
        self._ranking().warm()
        return self

    def explain(
        self, rows: Source, top: int | None = None, first: int | None = None
    ) -> list[dict[str, Any]]:
        """Each row's ``score``, the ``contributions`` that sum to it, and its ``prediction``.

        Contributions beyond the ``top`` largest are added into one. ``first`` limits the rows.
        """
        return list(explanations(self.model, rows, top, first, self.config.n_jobs))

    def inspect(self, top: int = 20) -> dict[str, Any]:
        """The fields' importance, the ``top`` strongest weights, the columns, and the size."""
        return describe(self.model, top)

    def importance(self, rows: Source = None) -> dict[str, float]:
        """How far each field moves the score, on these rows or on those last learnt."""
        from linrank.evaluation.pointwise import RowSample

        model, sample = self.model, RowSample()
        if rows is None:
            if "importance" not in model.training:
                raise InputError("this model has kept no importance; give rows to measure it on")
            return dict(model.training["importance"])
        for table in read_chunks(model, rows, model.inputs, self.config.n_jobs):
            sample.add(table)
        if not sample.table.n_rows:
            raise InputError("there are no rows to measure importance on; give some")
        return importance(model, sample.table)

    def save(self, path: PathLike, for_serving: bool = False) -> None:
        """``for_serving`` leaves out the optimiser's state and the counts, which updates use."""
        model = replace(self.model, optimizer_state={}) if for_serving else self.model
        place = Path(path).resolve()
        # Another update may have saved its own result there since this one began.
        expected = self._origins.get(place) if self._is_updated else None
        self._origins[place] = storage.write(model, path, expected)

    def __repr__(self) -> str:
        asked = super().__repr__()
        return asked if self._model is None else f"<{asked}: {summary_line(self._model)}>"

    def __sklearn_clone__(self) -> Self:
        clone = super().__sklearn_clone__()
        clone._knows_its_options = self._knows_its_options
        return clone

    def __getstate__(self) -> dict[str, Any]:
        return self.__dict__ | {"_item_ranker": None}

    def _configure(self, parameters: dict[str, Any]) -> None:
        super()._configure(parameters)
        self._item_ranker: ItemRanker | None = None

    def _reader(self, log: Source, schema: Schema | None = None) -> Any:
        """Of a training log or, given its schema, of more rows like it."""
        from linrank.io.sources import open_log
        from linrank.training.local import LocalReader

        if schema is None:
            return LocalReader(open_log(log, self.config), self.config.n_jobs)
        return LocalReader(open_rows(log, schema, self.config.n_jobs), self.config.n_jobs)

    def _adopt(self, model: Model) -> Self:
        self._model, self._item_ranker, self._is_updated = model, None, False
        return self

    def _ranking(self) -> ItemRanker:
        if self._item_ranker is None:
            self._item_ranker = ItemRanker(self.model, self.config.n_jobs)
        return self._item_ranker


def _by_role(users: Source, items: Source) -> dict[str, Source]:
    return {role: side for role, side in (("user", users), ("item", items)) if side is not None}


def load(
    path: PathLike,
    threads: int | None = None,
    device: str | None = None,
    *,
    separator: str | None = None,
    encoding: str | None = None,
) -> Ranker:
    """Open a model that ``Ranker.save`` or ``linrank train`` wrote.

    ``separator`` and ``encoding`` are those of the text files that it will be given.
    """
    origins = {Path(path).resolve(): signature(path)}
    model = read_model(path)
    if separator or encoding:
        kept = model.schema.file_options or FileOptions()
        options = replace(kept, separator=separator or kept.separator, encoding=encoding)
        model = replace(model, schema=replace(model.schema, file_options=options))
    ranker = Ranker.of(model, threads=threads, device=device)
    ranker._origins = origins
    return ranker
