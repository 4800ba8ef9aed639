"""Scoring many candidates for one request, without encoding a whole row for each.

The fields split in two: *left* ones, which the request fixes, and *right* ones, which vary from
candidate to candidate. What the catalogues give to either is worked out once per model. The
other right fields, such as crosses with the user's columns, are a candidate's *extras*.
"""

from collections.abc import Callable, Iterable, Sequence, Set
from functools import cached_property, partial
from typing import Any, Generic, TypeVar

import numpy as np
from numpy.typing import NDArray

from linrank.features.catalog import Catalog
from linrank.features.columns import Table, concatenate_columns, require
from linrank.features.encoding import FieldSubset, TableEncoding
from linrank.features.types import Record, column_of, table_of
from linrank.features.types.base import COLUMN_TYPES
from linrank.features.types.category import CategoryField
from linrank.inference.candidates import Candidates
from linrank.inference.screening import LazyScreen, Screen
from linrank.kernels.rows import (
    Codes,
    Doubles,
    Floats,
    Positions,
    Rows,
    concatenate_rows,
    side_by_side,
)
from linrank.models.family import Embeddings, Extras, Left
from linrank.models.model import Model
from linrank.runtime import parallel_map, spans

Block = TypeVar("Block")
Entries = tuple[Codes, Floats]  # One row's features, and their values.

_BLOCK_ROWS = 1 << 15
_MOST_PLANS = 16
_MOST_CACHED_VALUES = 4096
_PLAIN = frozenset({str, int, float, bool, type(None)})


class _Blockwise(Generic[Block]):
    """Something for every row of a catalogue, made a block per request so that none waits long.

    It needs no lock: threads that race make the same block twice.
    """

    def __init__(
        self, n_rows: int, make: Callable[[Positions], Block], join: Callable[[list[Block]], Block]
    ) -> None:
        self._spans, self._make, self._join = spans(n_rows, _BLOCK_ROWS), make, join
        self._parts: dict[int, Block] = {}
        self._whole: Block | None = None
        self._is_wanted = False

    def finish(self, n_jobs: int | None) -> None:
        self._is_wanted = True
        self.get(True, n_jobs)

    def get(self, wait: bool = False, n_jobs: int | None = 1) -> Block | None:
        """The whole, or None if it is not yet finished."""
        if not self._is_wanted:  # The first request may be the only one, as in ``linrank rank``.
            self._is_wanted = True
            return None
        parts = self._parts
        if self._whole is None:
            lacking = [number for number in range(len(self._spans)) if number not in parts]
            now = lacking if wait else lacking[:1]
            made = parallel_map(lambda n: self._make(np.arange(*self._spans[n])), now, n_jobs)
            parts.update(zip(now, made, strict=True))
            if now == lacking:
                self._whole = self._join([parts[number] for number in range(len(self._spans))])
                self._parts = {}
        return self._whole


class _Plan:
    """How the fields divide, for requests and candidates that give these columns."""

    def __init__(
        self,
        model: Model,
        encoding: TableEncoding,
        asked: Set[str],
        given: Set[str],
        sparse: Set[str],
    ) -> None:
        of_user, of_item = _columns(model.users), _columns(model.items)
        require(model.schema.features, of_user | of_item | asked | given | sparse)
        self.items_as_stored = of_item.isdisjoint(asked | given)
        varying = (of_item - asked) | given | sparse
        asked = asked - varying
        columns = dict(enumerate(map(encoding.columns_of, range(len(encoding.fields)))))
        only = partial(FieldSubset, encoding)
        left = [n for n in columns if not columns[n] & varying]
        right = [n for n in columns if columns[n] & varying]
        self.right = only(n for n in right if not columns[n] & sparse)
        self.item = only(n for n in self.right.numbers if columns[n] <= of_item)
        self.extras = only(n for n in self.right.numbers if not columns[n] <= of_item)
        self.split = model.weights.family.split(model.weights, left, right)

        self.user = only(n for n in left if not columns[n] & asked)
        self.values = {
            name: only(n for n in left if columns[n] == {name}) for name in sorted(asked)
        }
        self.crosses = only(n for n in left if columns[n] & asked and len(columns[n]) > 1)
        # Which of a stored user's fields stand, or None if all do.
        self.kept = None
        if of_user & (asked | given):
            self.kept = np.isin(np.arange(len(columns)), self.user.numbers)

    def prepare_items(self, items: Catalog, rows: Positions) -> Embeddings:
        return self.split.prepare(self.item.stored_rows(items, rows))

    def encode_users(self, users: Catalog, rows: Positions) -> Rows:
        encoded = self.user.stored_rows(users, rows)
        return encoded._replace(values=encoded.dense_values())


class RequestScorer:
    """Scores with one model, and keeps what its requests have in common. Threads may share it.

    The features of the ``sparse`` columns come with the candidates.
    """

    def __init__(
        self,
        model: Model,
        items: Catalog,
        n_jobs: int | None = None,
        sparse: Set[str] = frozenset(),
    ) -> None:
        assert isinstance(model.encoding, TableEncoding)
        self._model, self._encoding, self._n_jobs = model, model.encoding, n_jobs
        self._items, self._users, self._specs = items, model.users, model.schema.columns
        self._features = frozenset(model.schema.features) - {items.id_column} - sparse
        self._sparse = sparse
        self._plans: dict[tuple[frozenset[str], frozenset[str]], _Plan] = {}
        self._values: dict[tuple[str, type, Any], Entries] = {}
        self._screen = LazyScreen()
        context = self._features - _columns(model.users) - _columns(items)
        self._usual = self._plan(context, ())
        # These must not refer back to the scorer: a cycle would keep a replaced model in memory.
        prepare = partial(self._usual.prepare_items, items)
        self._item_embeddings = _Blockwise(items.table.n_rows, prepare, Embeddings.concatenate)
        self._user_rows = None
        if model.users is not None and self._usual.user.numbers:
            encode = partial(self._usual.encode_users, model.users)
            self._user_rows = _Blockwise(model.users.table.n_rows, encode, concatenate_rows)

    def warm(self, request: Record) -> None:
        """Do now all the work that requests like this one would otherwise share out."""
        if self._user_rows is not None:
            self._user_rows.finish(self._n_jobs)
        self._item_embeddings.finish(self._n_jobs)
        self._screen.is_due = True
        self.contenders(request, 0, None, 1)

    def scores(self, request: Record, user_row: int, candidates: Candidates) -> Doubles:
        """The scores z. ``request`` overrides the stored columns, and ``candidates`` it."""
        rows, _, given, overriding, sparse = candidates
        if overriding:
            return self._with_overrides(request, user_row, candidates)
        request = self._overrides(request, user_row)
        plan = self._plan(request, () if given is None else given.columns)
        left, items = self._left(plan, request, user_row), self._stored(plan, len(rows))
        if items is not None and not plan.extras.numbers:
            return plan.split.scores(left, items, rows, sparse)

        part = plan.right if items is None else plan.extras
        fixed = self._request_table(part, request, user_row)

        def score(some: Candidates) -> Doubles:
            table = part.stored(self._items, some.rows)
            table = table.with_columns(fixed.take(np.zeros_like(some.rows)).columns)
            encoded = part.transform(table.with_columns(some.given.columns if some.given else {}))
            if items is None:
                right, places = plan.split.prepare(encoded), np.arange(len(some.rows))
                return plan.split.scores(left, right, places, some.sparse)
            if some.sparse is not None:
                encoded = side_by_side(encoded, some.sparse.for_each(encoded.n_rows))
            return plan.split.scores(left, items, some.rows, Extras.of(encoded))

        if len(rows) <= _BLOCK_ROWS:
            return score(candidates)
        blocks = (candidates.take(np.arange(*span)) for span in spans(len(rows), _BLOCK_ROWS))
        return np.concatenate(parallel_map(score, blocks, self._n_jobs))

    def contenders(
        self, request: Record, user_row: int, allowed: NDArray[np.bool_] | None, top: int
    ) -> Positions | None:
        """``Screen.contenders`` of the listed items, if their scores are products of vectors."""
        request = self._overrides(request, user_row)
        plan = self._plan(request, ())
        items = None if plan.extras.numbers else self._stored(plan, self._items.listed)
        if items is None or not items.vectors.size:
            return None
        listed = slice(self._items.listed)
        screen = self._screen.get(lambda: Screen(items.vectors[listed], items.constants[listed]))
        if screen is None:
            return None
        return screen.contenders(self._left(plan, request, user_row).vector, allowed, top)

    def has_met(self, request: Record, user_row: int, rows: Positions) -> NDArray[np.bool_] | None:
        """Which items a history has the user meeting; None if there is no history."""
        return None

    def _stored(self, plan: _Plan, n_candidates: int) -> Embeddings | None:
        if not plan.items_as_stored:
            return None
        return self._item_embeddings.get(2 * n_candidates > self._items.listed, self._n_jobs)

    def _with_overrides(self, request: Record, user_row: int, candidates: Candidates) -> Doubles:
        """The request's value is read once and, if it is a list, not copied for each candidate."""
        rows, _, given, overriding, _ = candidates
        assert given is not None
        overriding, scores = dict(overriding), np.empty(len(rows))
        while overriding:
            name, mask = overriding.popitem()
            if COLUMN_TYPES[self._specs[name].kind].is_multivalued:
                for chosen, names in (mask, given.columns), (~mask, given.columns.keys() - {name}):
                    if len(places := np.flatnonzero(chosen)):
                        part = candidates._replace(given=given.select(names), overriding=overriding)
                        part = part.take(places)
                        scores[places] = self.scores(request, user_row, part)
                return scores
            if name in request or self._users is None:
                own = self._columns_of(request, [name])[name]
            else:
                own = self._users.table[name].take(np.array([user_row]))
            choice = np.where(mask, np.arange(len(rows)), len(rows))
            given = given.with_columns({name: concatenate_columns([given[name], own]).take(choice)})
        return self.scores(request, user_row, candidates._replace(given=given, overriding={}))

    def _overrides(self, request: Record, user_row: int) -> Record:
        """The request less the user's id, unless the user's row does not stand for that."""
        users = self._users
        if users is None or (user_row == users.unknown and self._has_forgotten_users):
            return request
        return {name: value for name, value in request.items() if name != users.id_column}

    @cached_property
    def _has_forgotten_users(self) -> bool:
        """Whether some users have weights of their own, but no room in the catalogue."""
        users = self._users
        return users is not None and any(
            (users.ids.index.find(field.values.keys) < 0).any()
            for field in self._encoding.fields
            if isinstance(field, CategoryField) and field.column == users.id_column
        )

    def _plan(self, asked: Iterable[str], given: Iterable[str]) -> _Plan:
        key = self._features.intersection(asked), self._features.intersection(given)
        plan = self._plans.get(key)
        if plan is None:
            plan = _Plan(self._model, self._encoding, *key, self._sparse)
            _cache(self._plans, key, plan, _MOST_PLANS)
        return plan

    def _left(self, plan: _Plan, request: Record, user_row: int) -> Left:
        parts = [self._user_entries(plan, user_row)]
        for name, part in plan.values.items():
            parts.append(self._value_entries(part, name, request[name]))
        if plan.crosses.numbers:
            table = self._request_table(plan.crosses, request, user_row)
            parts.append(_entries(plan.crosses, table))
        features, values = (
            map(np.concatenate, zip(*parts, strict=True)) if len(parts) > 1 else parts[0]
        )
        return plan.split.request(Rows(np.array([0, len(features)]), features, values))

    def _user_entries(self, plan: _Plan, row: int) -> Entries:
        rows = None if self._user_rows is None else self._user_rows.get()
        if rows is None:
            return _entries(plan.user, self._request_table(plan.user, {}, row))
        span = slice(*rows.offsets[row : row + 2].tolist())
        features, values = rows.features[span], rows.dense_values()[span]
        if plan.kept is None:
            return features, values
        kept = plan.kept[self._encoding.starts.searchsorted(features, "right") - 1]
        return features[kept], values[kept]

    def _value_entries(self, part: FieldSubset, name: str, value: Any) -> Entries:
        if (kind := type(value)) is Rows:  # A history's, already encoded.
            return value.features, value.values
        small = kind in _PLAIN and (kind is not str or len(value) <= 200)
        entries = self._values.get((name, kind, value)) if small else None
        if entries is None:
            entries = _entries(part, Table(1, {name: column_of([value], self._specs[name])}))
            if small:
                _cache(self._values, (name, kind, value), entries, _MOST_CACHED_VALUES)
        return entries

    def _request_table(self, part: FieldSubset, request: Record, user_row: int) -> Table:
        """One row of those of the part's columns that the request or its user has."""
        table = self._columns_of(request, list(part.columns & self._features & set(request)))
        if self._users is None:
            return table
        return part.stored(self._users, np.array([user_row])).with_columns(table.columns)

    def _columns_of(self, request: Record, names: Sequence[str]) -> Table:
        return table_of([request], [self._specs[name] for name in names])


def _entries(part: FieldSubset, table: Table) -> Entries:
    rows = part.transform(table)
    return rows.features, rows.dense_values()


def _columns(catalog: Catalog | None) -> set[str]:
    return set() if catalog is None else {catalog.id_column, *catalog.table.columns}


def _cache(memory: dict[Any, Any], key: Any, value: Any, limit: int) -> None:
    """Unlike ``lru_cache``, a dict can go to another process with the scorer."""
    if len(memory) >= limit:
        memory.clear()
    memory[key] = value
