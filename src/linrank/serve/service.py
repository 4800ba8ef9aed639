"""One loaded model, and its answers to requests."""

import hashlib
import math
from collections.abc import Sequence
from copy import copy
from dataclasses import replace
from datetime import UTC, datetime
from pathlib import Path
from typing import Any, NamedTuple

from linrank.errors import InputError
from linrank.features.encoding import TableEncoding
from linrank.features.types import Record
from linrank.features.types.base import COLUMN_TYPES
from linrank.files import place, signature
from linrank.inference.query import Query
from linrank.inference.ranking import ItemRanker, Ranking
from linrank.io.events.log import Mark
from linrank.models.model import Model, read_model
from linrank.serve.messages import PredictRequest, RankRequest, SimilarRequest

_CATALOG_TOP = 10
_MOST_PAIRS = 2_000_000
_NAME_DIGITS = 12


class TooLargeError(InputError):
    """A request past one of the server's limits."""


class Answer(NamedTuple):
    """``ids`` has, for "user" and "item", how many ids came and how many training never saw."""

    body: dict[str, Any]
    ids: dict[str, tuple[int, int]]


class Service:
    """It never changes its model, so a request that holds one is untouched by a swap."""

    def __init__(self, model: Model, modified: datetime, name: str) -> None:
        # The digests are many, and would go to each worker with each batch of events.
        training = {key: value for key, value in model.training.items() if key != "digests"}
        self.model = replace(model, optimizer_state={}, training=training)
        self.modified, self.name, self.mark = modified, name, Mark()
        self.ranks: ItemRanker | None = None
        self.why_no_ranks = ""
        encoding, specs = model.encoding, model.schema.columns
        crosses = [
            [n for n in encoding.columns_of(number) if COLUMN_TYPES[specs[n].kind].is_multivalued]
            for number, field in enumerate(getattr(encoding, "fields", ()))
            if field.pairs_parents and isinstance(encoding, TableEncoding)
        ]
        self._tag_crosses = list(filter(None, crosses))
        try:
            self.ranks = ItemRanker(self.model, n_jobs=1)
        except InputError as error:
            self.why_no_ranks = str(error)

    @classmethod
    def load(cls, path: Path) -> "Service":
        before, model = signature(path), read_model(path)
        with place(path).open("rb") as file:
            name = hashlib.file_digest(file, "sha256").hexdigest()[:_NAME_DIGITS]
        modified = datetime.fromtimestamp(place(path).stat().st_mtime, UTC)
        if signature(path) != before:
            return cls.load(path)
        service = cls(model, modified, name)
        service.warm()
        return service

    def after(self, model: Model, mark: Mark) -> "Service":
        """The service of this file's model, once that has observed the events up to a mark."""
        if _scores_alike(self.model, model):
            service = copy(self)
        else:
            service = Service(model, self.modified, self.name)
            service.warm()
        service.mark = mark
        return service

    @property
    def headers(self) -> dict[str, str]:
        """What an answer says of the model that gave it."""
        position = {"Linrank-Position": str(self.mark.position)} if self.mark.position else {}
        return {"Linrank-Model": self.name} | position

    def warm(self) -> None:
        """Take each path once, so that no request waits for a kernel or an index."""
        schema = self.model.schema
        blank = {} if schema.sparse_format else dict.fromkeys(schema.features)
        ids = dict.fromkeys(catalog.id_column for catalog in self.model.catalogs)
        stored = {name for catalog in self.model.catalogs for name in catalog.table.columns}
        for row in (blank, ids | dict.fromkeys(blank.keys() - stored)):
            self.predict(PredictRequest(rows=[row]), limit=1)
        if self.ranks is not None:
            self.ranks.warm()

    def health(self) -> dict[str, str]:
        kind = self.model.weights.kind
        return {"status": "ready", "model": kind, "modified": self.modified.isoformat()}

    def rank(self, request: RankRequest, limit: int) -> Answer:
        ranks, query = self._prepared(vars(request), limit)
        candidates = query.candidates
        has_users = self.model.users is not None
        if has_users and request.model_fields_set.isdisjoint(["user", "recent"]):
            raise InputError("user: say whom to rank for, or give null for a new user")
        if self._tag_crosses:
            fixed = (request.user if isinstance(request.user, dict) else {}) | (
                request.context or {}
            )
            rows = [{}] * ranks.items.listed if candidates is None else candidates
            self._check_pairs(fixed, [row if isinstance(row, dict) else {} for row in rows])
        ranking = ranks.rank(query)
        body = _listing(ranking)
        if ranking.unknown_user:
            body["unknown_user"] = True
        ids = {"user": (int(has_users), int(ranking.unknown_user))}
        if candidates is not None:
            ids["item"] = len(candidates), ranking.unseen_candidates
        return Answer(body, ids)

    def similar(self, request: SimilarRequest, limit: int) -> Answer:
        fields = dict(request)
        item = fields.pop("item")
        ranks, query = self._prepared(fields, limit)
        if self._tag_crosses:
            rows = [item, *(query.candidates or [])]
            self._check_pairs({}, [row for row in rows if isinstance(row, dict)])
        return Answer(_listing(ranks.similar(item, query)), {})

    def _prepared(self, fields: Record, limit: int) -> tuple[ItemRanker, Query]:
        if self.ranks is None:
            raise InputError(self.why_no_ranks)
        query = Query(**fields)
        if query.candidates is None:
            query = query._replace(top=(top := query.top or _CATALOG_TOP))
            check_count("top", min(top, self.ranks.items.listed), limit)
        else:
            check_count("candidates", len(query.candidates), limit)
        return self.ranks, query

    def predict(self, request: PredictRequest, limit: int) -> Answer:
        model = self.model
        check_count("rows", len(request.rows), limit)
        if self._tag_crosses:
            self._check_pairs({}, request.rows)
        try:
            table = model.table_of(request.rows, model.inputs)
        except InputError as error:
            raise InputError(f"rows: {error}") from None
        body = {"scores": model.predict(table, 1).tolist()}
        if model.target.task == "multiclass":
            body["classes"] = model.target.classes
        ids = {
            role: (table.n_rows, table.n_rows - int(catalog.seen(table[catalog.id_column]).sum()))
            for role, catalog in model.catalogs_by_role.items()
        }
        return Answer(body, ids)

    def _check_pairs(self, fixed: Record, rows: Sequence[Record]) -> None:
        """A cross multiplies a request's tags by each other, and by the candidates."""
        specs = [self.model.schema.columns[name] for name in set().union(*self._tag_crosses)]

        def lengths(record: Record) -> dict[str, int]:
            given = (spec for spec in specs if spec.name in record)
            return {s.name: COLUMN_TYPES[s.kind].most_features(record[s.name], s) for s in given}

        shared, *own = map(lengths, self.model.respelled([fixed, *filter(None, rows)]))
        pairs = 0
        for row, copies in [({}, len(rows) - len(own)), *((each, 1) for each in own)]:
            for names in self._tag_crosses:
                pairs += copies * (math.prod(row.get(n) or shared.get(n, 1) for n in names) - 1)
        if pairs > _MOST_PAIRS:
            raise TooLargeError(
                f"the model's crosses would make {pairs:,} pairs of this request's tags, over the "
                f"limit of {_MOST_PAIRS:,}; send fewer tags, or fewer candidates"
            )


def _scores_alike(old: Model, new: Model) -> bool:
    """Whether events have left all that is prepared as it was. A user's bare id changes nothing."""
    return old.history is new.history and all(
        before.table is after.table or (before is old.users and not before.table.columns)
        for before, after in zip(old.catalogs, new.catalogs, strict=True)
    )


def _listing(ranking: Ranking) -> dict[str, Any]:
    return {"items": [{**shown, "item": item, "score": score} for item, score, shown in ranking]}


def check_count(field: str, count: int, limit: int) -> None:
    if count > limit:
        raise TooLargeError(
            f"{field}: {count:,} is over the limit of {limit:,}; "
            "split the request, or raise --max-candidates"
        )
