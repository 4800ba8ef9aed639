"""Ordering candidates for one user. The request's side is computed once, and the items' once."""

from collections.abc import Iterable, Mapping
from functools import cached_property, lru_cache, partial
from typing import Any, NamedTuple

import numpy as np

from linrank.errors import InputError
from linrank.kernels.rows import Codes, Doubles, Positions
from linrank.model.columns import Table
from linrank.model.encoding import TableEncoding
from linrank.model.fields import Slots
from linrank.model.model import Model
from linrank.model.records import Record, column_of
from linrank.model.sides import Side, Split
from linrank.model.weights import predictions

_MOST_CACHED_FLOATS = 1 << 27


class Ranked(NamedTuple):
    """A candidate and its score. ``shown`` holds its title, or whatever is kept to be shown."""

    item: Any
    score: float
    shown: dict[str, str]


class Ranking(list[Ranked]):
    """Candidates, best first. An ``unknown_user`` was not in the training log."""

    unknown_user = False


class Candidates(NamedTuple):
    """The items' rows in the catalogue, their ids as given, and any columns given with them."""

    rows: Positions
    ids: Any
    given: Table | None = None


class _Plan:
    """How the fields divide when these columns vary from candidate to candidate."""

    def __init__(self, model: Model, varying: frozenset[str]) -> None:
        assert isinstance(model.encoding, TableEncoding)
        self._model, self._encoding = model, model.encoding
        self.varying = [name for name in model.schema.features if name in varying]
        self.fixed = [name for name in model.schema.features if name not in varying]
        columns = [self._encoding.columns_of(n) for n in range(len(self._encoding.fields))]
        self._request_fields = [n for n, used in enumerate(columns) if not used & varying]
        self._item_fields = [n for n, used in enumerate(columns) if used <= varying]
        self._mixed_fields = [
            n for n, used in enumerate(columns) if used & varying and used - varying
        ]
        self._split = Split(
            model.weights, self._request_fields, self._item_fields + self._mixed_fields
        )

    def scores(self, request: Table, candidates: Candidates) -> Doubles:
        slots = self._encoding.slots(request, self._request_fields)
        left = self._split.left(self._encoding.assemble(slots, 1))
        right = self._candidate_side(candidates, slots)
        shared = self._model.weights.bias[0] + left.constants[0]
        return np.asarray(shared + right.constants + right.vectors @ left.vectors[0])

    def _candidate_side(self, candidates: Candidates, request_slots: dict[int, Slots]) -> Side:
        rows = candidates.rows
        if candidates.given is not None:
            slots = self._encoding.slots(candidates.given, self._item_fields)
        elif self._catalog_side is not None:
            return Side(self._catalog_side.constants[rows], self._catalog_side.vectors[rows])
        else:
            slots = {number: each.take(rows) for number, each in self._catalog_slots.items()}
        if self._mixed_fields:
            everywhere = np.zeros(len(rows), np.int64)
            parents = {number: each.take(everywhere) for number, each in request_slots.items()}
            slots |= self._encoding.slots(Table(len(rows)), self._mixed_fields, parents | slots)
        return self._split.right(self._encoding.assemble(slots, len(rows)))

    @cached_property
    def _catalog_slots(self) -> dict[int, Slots]:
        assert self._model.items is not None
        return self._encoding.slots(self._model.items.with_ids(), self._item_fields)

    @cached_property
    def _catalog_side(self) -> Side | None:
        """None where crosses tie it to the request, or it would take too much memory."""
        assert self._model.items is not None
        n_rows = self._model.items.table.n_rows
        if self._mixed_fields or n_rows * self._split.width > _MOST_CACHED_FLOATS:
            return None
        return self._split.right(self._encoding.assemble(self._catalog_slots, n_rows))


class Ranks:
    """Ranks with one model, and keeps what its requests have in common."""

    def __init__(self, model: Model) -> None:
        if model.items is None:
            raise InputError(
                "ranking needs to know the item column; train with --item, or use predict"
            )
        if model.target.task == "multiclass":
            raise InputError(
                "several classes give no one order; train with --positive, or use predict"
            )
        self._model, self._items = model, model.items
        self._item_columns = frozenset({model.items.id_column, *model.items.table.columns})
        self._shown = model.items.table.select(
            name for name, spec in model.schema.columns.items() if spec.kind == "shown"
        )
        self._plan = lru_cache(maxsize=8)(partial(_Plan, model))

    def rank(
        self,
        user: Any,
        candidates: Candidates,
        context: Record,
        top: int | None,
        exclude_seen: bool | None = None,
    ) -> Ranking:
        model = self._model
        request = self._request(user, context)
        given = () if candidates.given is None else candidates.given.columns
        plan = self._plan(self._item_columns.difference(request).union(given))
        if candidates.given is not None:
            candidates = candidates._replace(given=self._items.join(candidates.given, plan.varying))
        table = model.table_of([request], plan.fixed)
        scores = predictions(plan.scores(table, candidates)[:, None], model.target.task)
        places = np.arange(len(scores))
        if model.positives_only if exclude_seen is None else exclude_seen:
            places = places[~np.isin(candidates.rows, self._had(table))]
        order = places[_best_first(scores[places], top)].tolist()
        ranking = Ranking(
            Ranked(candidates.ids[place], score, self._show(candidates, place))
            for place, score in zip(order, scores[order].tolist(), strict=True)
        )
        if model.users is not None:
            ranking.unknown_user = not model.users.seen(table[model.users.id_column])[0]
        return ranking

    def _had(self, request: Table) -> Codes:
        users, seen = self._model.users, self._model.seen
        if users is None or seen is None:
            raise InputError("this model does not know what users have had; train it with --user")
        return seen.items_of(users.rows_of(request[users.id_column])[0])

    def whole_catalog(self) -> Candidates:
        return Candidates(np.arange(self._items.listed), self._items.ids)

    def from_values(self, values: Iterable[Any]) -> Candidates:
        """Candidates from ids, or from mappings of columns with the id among them."""
        values, id_column = list(values), self._items.id_column
        if not any(issubclass(kind, Mapping) for kind in set(map(type, values))):
            ids = column_of(values, self._model.schema.columns[id_column])
            return Candidates(self._items.rows_of(ids), values)  # type: ignore[arg-type]
        records = [each if isinstance(each, Mapping) else {id_column: each} for each in values]
        named = {id_column}.union(*records)
        names = [name for name in self._model.schema.columns if name in named]
        table = self._model.table_of(records, names).select(names)
        return self.from_table(table)._replace(ids=[record[id_column] for record in records])

    def from_table(self, table: Table) -> Candidates:
        id_column = self._items.id_column
        if id_column not in table:
            raise InputError(f"the candidates lack the item column {id_column!r}; add it")
        ids = table[id_column]
        given = table if len(table.columns) > 1 else None
        return Candidates(
            self._items.rows_of(ids), np.array(ids.values.strings(), object)[ids.codes], given
        )

    def _request(self, user: Any, context: Record) -> dict[str, Any]:
        schema = self._model.schema
        if not isinstance(user, Mapping):
            user = {} if schema.user is None else {schema.user: user}
        # Someone described by columns alone is a stranger, for whom nothing is stored.
        request = {} if schema.user is None else {schema.user: None}
        for name, value in (*user.items(), *context.items()):
            request[
                name if name in schema.columns else self._folded.get(str(name).casefold(), name)
            ] = value
        request.pop(self._items.id_column, None)
        return request

    @cached_property
    def _folded(self) -> dict[str, str]:
        return {name.casefold(): name for name in self._model.schema.columns}

    def _show(self, candidates: Candidates, place: int) -> dict[str, str]:
        shown = {
            name: column.cell(candidates.rows[place])
            for name, column in self._shown.columns.items()
        }
        if candidates.given is not None:
            shown |= {n: c.cell(place) for n, c in candidates.given.select(shown).columns.items()}
        return shown


def _best_first(scores: Doubles, top: int | None) -> Positions:
    """Ties keep the order in which the candidates came."""
    if top is None or top >= len(scores):
        return np.argsort(-scores, kind="stable")
    contenders = np.flatnonzero(scores >= np.partition(scores, -top)[-top])
    return contenders[np.argsort(-scores[contenders], kind="stable")[:top]]
