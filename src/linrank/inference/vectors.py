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
from linrank.features.columns import Table, require
from linrank.features.encoding import FieldGroups, FieldSubset, TableEncoding
from linrank.features.types import Record, table_of
from linrank.files import PathLike, adding_to
from linrank.inference.history_scorer import fresh_context, with_history_as_columns
from linrank.io.writing import write_vectors
from linrank.kernels.rows import Floats, Positions, Rows
from linrank.models.model import Model
from linrank.progress import logger
from linrank.runtime import spans

ITEMS, USERS, NEW_USER = FILES = "items.parquet", "users.parquet", "new_user.parquet"
_FLOATS_PER_BATCH = 1 << 22


def export_vectors(ranker: Any, folder: PathLike, context: Record | None = None) -> None:
    """Write the vectors of the catalogue's items, of the known users, and of any other user.

    ``context`` gives the columns that belong to neither side, as it does in ``Ranker.rank``.
    """
    model = ranker.model
    if model.items is None:
        raise InputError("vectors need to know the item column; train with --item")
    if model.target.task == "multiclass":
        raise InputError("several classes give no one score; train with --positive")
    row = _context_row(model, context or {}).with_columns(fresh_context(model))
    model = with_history_as_columns(model.untimed, for_users=True)
    encoding = model.encoding
    assert isinstance(encoding, TableEncoding)
    assert model.items is not None
    users, items = Table(1) if model.users is None else model.users.with_ids, model.items.with_ids
    require(model.schema.features, [*users.columns, *items.columns, *row.columns])
    # The context is one row, so a cross of it with a user's or an item's column is theirs.
    groups = FieldGroups.of(encoding, items.columns.keys() - row.columns.keys())
    for number in groups.mixed.numbers:
        if encoding.columns_of(number) & (users.columns.keys() - row.columns.keys()):
            raise InputError(
                f"the cross {encoding.fields[number].name} ties users to items, so no vectors give "
                "its score; train an FM without it, or export it as a SavedModel"
            )
    right = FieldSubset(encoding, sorted(groups.item.numbers + groups.mixed.numbers))
    split = model.weights.family.split(model.weights, groups.request.numbers, right.numbers)
    width = 2 + split.width

    def encode(fields: FieldSubset, table: Table) -> Rows:
        return fields.transform(table.with_columns(row.take(np.zeros(table.n_rows, int)).columns))

    def of_users(rows: Positions) -> Floats:
        constants, vectors, _ = split.left(encode(groups.request, users.take(rows)))
        return np.c_[model.weights.bias[0] + constants, np.ones(len(rows)), vectors].astype("f4")

    def of_items(rows: Positions) -> Floats:
        constants, vectors, _ = split.right(encode(right, items.take(rows)))
        return np.c_[np.ones(len(rows)), constants, vectors].astype("f4")

    with adding_to(folder, FILES) as draft:
        write_vectors(
            _batches(model.items, model.items.listed, of_items, width), width, draft / ITEMS
        )
        if model.users is not None:
            known = _batches(model.users, model.users.unknown, of_users, width)
            write_vectors(known, width, draft / USERS)
        write_vectors([([None], of_users(np.array([users.n_rows - 1])))], width, draft / NEW_USER)


def _context_row(model: Model, context: Record) -> Table:
    schema = model.schema
    values = {}
    for name, value in model.respelled([context])[0].items():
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
