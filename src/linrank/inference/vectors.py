"""Users and items as vectors whose inner product is the score z, for a nearest-neighbour index.

    user = [bias + the user's constant, 1, the user's vector]
    item = [1, the item's constant, the item's vector]

``models.family.Split`` says what the constants and vectors are.
"""

from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np

from linrank.errors import InputError
from linrank.features.catalog import Catalog
from linrank.features.columns import Categories, Table, require
from linrank.features.encoding import FieldGroups, FieldSubset, TableEncoding
from linrank.features.types import Record, table_of
from linrank.files import PathLike, adding_to
from linrank.inference.history_scorer import fresh_context, with_history_as_columns
from linrank.inference.query import checked_context
from linrank.io.writing import write_vectors
from linrank.kernels.rows import Floats, Positions, Rows
from linrank.models.family import Embeddings
from linrank.models.model import Model
from linrank.progress import logger
from linrank.runtime import spans

ITEMS, USERS, NEW_USER = FILES = "items.parquet", "users.parquet", "new_user.parquet"
_FLOATS_PER_BATCH = 1 << 22


class Vectors:
    """Both sides of the score in one context, which is a table of one row.

    Where a cross of a user's column and an item's is a ``tie`` between them, they leave it out.
    """

    def __init__(self, model: Model, context: Table) -> None:
        self._context = Table(1, fresh_context(model) | context.columns)
        model = with_history_as_columns(model, for_users=True)
        encoding, fixed = model.encoding, self._context.columns.keys()
        assert isinstance(encoding, TableEncoding)
        assert model.items is not None
        self._users = Table(1) if model.users is None else model.users.with_ids
        self._items, self._user_column = model.items.with_ids, str(model.schema.user)
        self._bias, self.n_users = model.weights.bias[0], self._users.n_rows
        require(model.schema.features, [*self._users.columns, *self._items.columns, *fixed])
        # The context is one row, so a cross of it with a user's or an item's column is theirs.
        self._left, item, mixed = FieldGroups.of(encoding, self._items.columns.keys() - fixed)
        personal = self._users.columns.keys() - fixed
        ties = [number for number in mixed.numbers if encoding.columns_of(number) & personal]
        self.ties = [encoding.fields[number] for number in ties]  # The vectors lack these.
        self._right = FieldSubset(encoding, sorted({*item.numbers, *mixed.numbers} - {*ties}))
        self._split = model.weights.family.split(
            model.weights, self._left.numbers, self._right.numbers
        )
        self.width = self._split.width

    def of_users(self, rows: Positions, ids: Categories | None = None) -> Embeddings:
        """Their constants hold the bias. Some ``ids`` have weights, but no row of their own."""
        table = self._users.take(rows).with_columns({self._user_column: ids} if ids else {})
        constants, vectors, _ = self._split.left(self._encode(self._left, table))
        return Embeddings(constants + self._bias, vectors)

    def of_items(self, rows: Positions) -> Embeddings:
        return self._split.right(self._encode(self._right, self._items.take(rows)))

    def _encode(self, fields: FieldSubset, table: Table) -> Rows:
        context = self._context.take(np.zeros(table.n_rows, int))
        return fields.transform(table.with_columns(context.columns))


def export_vectors(ranker: Any, folder: PathLike, context: Record | None = None) -> None:
    """Write the vectors of the catalogue's items, of the known users, and of any other user.

    ``context`` gives the columns that belong to neither side, as it does in ``Ranker.rank``.
    """
    model = ranker.model
    if model.items is None:
        raise InputError("vectors need to know the item column; train with --item")
    if model.target.task == "multiclass":
        raise InputError("several classes give no one score; train with --positive")
    sides = Vectors(model.untimed, _context_row(model, context))
    for cross in (field for field in sides.ties if not field.skips_new_pairs):
        raise InputError(
            f"the cross {cross.name} ties users to items, so no vectors give "
            "its score; train an FM without it, or export it as a SavedModel"
        )
    if sides.ties:
        logger.warning(
            "The vectors lack %s, so they are exact only for pairs that the log did not have. "
            "Use them to retrieve, and `rank` to order; or turn --pair-rates off.",
            ", ".join(field.name for field in sides.ties),
        )
    width = 2 + sides.width

    def of_users(rows: Positions) -> Floats:
        constants, vectors, _ = sides.of_users(rows)
        return np.c_[constants, np.ones(len(rows)), vectors].astype("f4")

    def of_items(rows: Positions) -> Floats:
        constants, vectors, _ = sides.of_items(rows)
        return np.c_[np.ones(len(rows)), constants, vectors].astype("f4")

    with adding_to(folder, FILES) as draft:
        write_vectors(
            _batches(model.items, model.items.listed, of_items, width), width, draft / ITEMS
        )
        if model.users is not None:
            known = _batches(model.users, model.users.unknown, of_users, width)
            write_vectors(known, width, draft / USERS)
        write_vectors([([None], of_users(np.array([sides.n_users - 1])))], width, draft / NEW_USER)


def _context_row(model: Model, context: Record | None) -> Table:
    schema = model.schema
    values = {}
    for name, value in checked_context(model, context).items():
        if name in (schema.user, schema.item):
            raise InputError(f"every {name} gets a vector; take {name!r} out of the context")
        if name in schema.features:
            values[name] = value
        else:
            logger.warning("The model does not use %r, so that context changes nothing.", name)
    if schema.position is not None:
        values[schema.position] = schema.top_position
    return table_of([values], [schema.columns[name] for name in values])


def _batches(
    catalog: Catalog, count: int, vectors_of: Callable[[Positions], Floats], width: int
) -> Iterator[tuple[Sequence[str], Floats]]:
    """The first ``count`` ids with their vectors, less the empty id of rows that had none."""
    named = np.flatnonzero(catalog.ids.filled[:count])
    for start, stop in spans(len(named), 1 + _FLOATS_PER_BATCH // width):
        yield catalog.ids.take(named[start:stop]).strings(), vectors_of(named[start:stop])
