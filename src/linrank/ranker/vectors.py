"""Users and items as vectors whose inner product is the score z, for a nearest-neighbour index.

    user = [bias + the user's constant, 1, the user's vector]
    item = [1, the item's constant, the item's vector]

``model.sides`` says what a side's constant and vector are.
"""

from collections.abc import Callable, Iterator, Sequence
from typing import TYPE_CHECKING

import numpy as np

from linrank.errors import InputError
from linrank.files import PathLike
from linrank.folders import adding_to
from linrank.kernels.rows import Floats, Positions, Rows
from linrank.model.catalog import Catalog
from linrank.model.columns import Table
from linrank.model.encoding import TableEncoding
from linrank.model.model import Model, require
from linrank.model.records import Record, table_of
from linrank.model.sides import Split
from linrank.progress import log
from linrank.tables.vector_files import write_vectors
from linrank.threads import spans

if TYPE_CHECKING:
    from linrank.ranker.ranker import Ranker

ITEMS, USERS, NEW_USER = FILES = "items.parquet", "users.parquet", "new_user.parquet"
_FLOATS_PER_BATCH = 1 << 22


def export_vectors(ranker: "Ranker", folder: PathLike, context: Record | None = None) -> None:
    """Write the vectors of the catalogue's items, of the known users, and of any other user.

    ``context`` gives the columns that belong to neither side, as it does in ``Ranker.rank``.
    """
    model = ranker.model
    if model.items is None:
        raise InputError("vectors need to know the item column; train with --item")
    if model.target.task == "multiclass":
        raise InputError("several classes give no one score; train with --positive")
    users = Table(1) if model.users is None else model.users.with_ids
    items = model.items.with_ids
    sides = _Sides(model, users, items, _context_row(model, context or {}))
    with adding_to(folder, FILES) as draft:
        listed = _batches(model.items, model.items.listed, sides.items, sides.width)
        write_vectors(listed, sides.width, draft / ITEMS)
        if model.users is not None:
            known = _batches(model.users, model.users.stranger, sides.users, sides.width)
            write_vectors(known, sides.width, draft / USERS)
        stranger = sides.users(np.array([users.n_rows - 1]))
        write_vectors([([None], stranger)], sides.width, draft / NEW_USER)


class _Sides:
    """The context is one row, so a cross of it with either side belongs to that side."""

    def __init__(self, model: Model, users: Table, items: Table, context: Table) -> None:
        assert isinstance(model.encoding, TableEncoding)
        require(model.schema.features, [*users.columns, *items.columns, *context.columns])
        self._encoding, self._bias = model.encoding, model.weights.bias[0]
        self._users, self._items, self._context = users, items, context
        item_columns = items.columns.keys() - context.columns.keys()
        user_columns = users.columns.keys() - context.columns.keys()
        self._user_fields: list[int] = []
        self._item_fields: list[int] = []
        for number, field in enumerate(self._encoding.fields):
            columns = self._encoding.columns_of(number)
            if columns & item_columns and columns & user_columns:
                raise InputError(
                    f"the cross {field.name} ties users to items, so no vectors give its score; "
                    "train an FM without it, or export --to savedmodel"
                )
            (self._item_fields if columns & item_columns else self._user_fields).append(number)
        self._context_fields = [
            number
            for number in self._user_fields
            if not self._encoding.columns_of(number) & user_columns
        ]
        self._split = Split(model.weights, self._user_fields, self._item_fields)
        self.width = 2 + self._split.width

    def users(self, rows: Positions) -> Floats:
        side = self._split.left(self._encode(self._users.take(rows), self._user_fields))
        return _joined(self._bias + side.constants, np.ones(len(rows)), side.vectors)

    def items(self, rows: Positions) -> Floats:
        side = self._split.right(self._encode(self._items.take(rows), self._item_fields))
        return _joined(np.ones(len(rows)), side.constants, side.vectors)

    def _encode(self, table: Table, fields: list[int]) -> Rows:
        table = table.with_columns(self._context.take(np.zeros(table.n_rows, np.int64)).columns)
        parents = self._encoding.slots(table, self._context_fields)
        return self._encoding.assemble(self._encoding.slots(table, fields, parents), table.n_rows)


def _joined(*columns: np.ndarray) -> Floats:
    return np.column_stack(columns).astype(np.float32)


def _context_row(model: Model, context: Record) -> Table:
    schema = model.schema
    values = {}
    for name, value in model.respelled([context])[0].items():
        if name in (schema.user, schema.item):
            raise InputError(f"every {name} gets a vector; take {name!r} out of the context")
        if name in schema.features:
            values[name] = value
        else:
            log.warning("The model does not use %r, so that context changes nothing.", name)
    return table_of([values], [schema.columns[name] for name in values])


def _batches(
    catalog: Catalog, count: int, vectors_of: Callable[[Positions], Floats], width: int
) -> Iterator[tuple[Sequence[str], Floats]]:
    """The first ``count`` ids with their vectors, less the empty id of rows that had none."""
    named = np.flatnonzero(np.diff(catalog.ids.offsets[: count + 1]))
    for start, stop in spans(len(named), 1 + _FLOATS_PER_BATCH // width):
        yield catalog.ids.take(named[start:stop]).strings(), vectors_of(named[start:stop])
