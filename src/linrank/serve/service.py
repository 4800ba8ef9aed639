"""One loaded model, and its answers to requests."""

from dataclasses import replace
from datetime import UTC, datetime
from pathlib import Path
from typing import Any, NamedTuple

from linrank.errors import InputError
from linrank.model.model import Model, read_model
from linrank.ranker.ranking import Ranks
from linrank.serve.messages import PredictRequest, RankRequest

_CATALOG_TOP = 10


class TooLargeError(InputError):
    """A request past one of the server's limits."""


class Answer(NamedTuple):
    """``ids`` has, for "user" and "item", how many ids came and how many training never saw."""

    body: dict[str, Any]
    ids: dict[str, tuple[int, int]]


class Service:
    """It never changes its model, so a request that holds one is untouched by a swap."""

    def __init__(self, model: Model, modified: datetime) -> None:
        self.model, self.modified = replace(model, optimizer_state={}), modified
        self.ranks: Ranks | None = None
        self.why_no_ranks = ""
        try:
            self.ranks = Ranks(self.model, n_jobs=1)
        except InputError as error:
            self.why_no_ranks = str(error)

    @classmethod
    def load(cls, path: Path) -> "Service":
        model = read_model(path)
        service = cls(model, datetime.fromtimestamp(path.stat().st_mtime, UTC))
        service.warm()
        return service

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
        if self.ranks is None or self.model.items is None:
            raise InputError(self.why_no_ranks)
        candidates, top = request.candidates, request.top
        if candidates is None:
            top = top or _CATALOG_TOP
            _check_count("top", min(top, self.model.items.listed), limit)
        else:
            _check_count("candidates", len(candidates), limit)
        has_users = self.model.users is not None
        if has_users and request.user is None and "user" not in request.model_fields_set:
            raise InputError("user: say whom to rank for, or give null for a new user")
        ranking = self.ranks.rank(
            request.user, candidates, request.context, top, request.exclude_seen
        )
        body: dict[str, Any] = {
            "items": [{**shown, "item": item, "score": score} for item, score, shown in ranking]
        }
        if ranking.unknown_user:
            body["unknown_user"] = True
        ids = {"user": (int(has_users), int(ranking.unknown_user))}
        if candidates is not None:
            ids["item"] = len(candidates), ranking.unseen_candidates
        return Answer(body, ids)

    def predict(self, request: PredictRequest, limit: int) -> Answer:
        model = self.model
        _check_count("rows", len(request.rows), limit)
        try:
            table = model.table_of(request.rows, model.schema.features)
        except InputError as error:
            raise InputError(f"rows: {error}") from None
        body = {"scores": model.weights.predict(model.encode(table, 1), 1).tolist()}
        if model.target.task == "multiclass":
            body["classes"] = model.target.classes
        ids = {
            role: (table.n_rows, table.n_rows - int(catalog.seen(table[catalog.id_column]).sum()))
            for role, catalog in (("user", model.users), ("item", model.items))
            if catalog is not None
        }
        return Answer(body, ids)


def _check_count(field: str, count: int, limit: int) -> None:
    if count > limit:
        raise TooLargeError(
            f"{field}: {count:,} is over the limit of {limit:,}; "
            "split the request, or raise --max-candidates"
        )
