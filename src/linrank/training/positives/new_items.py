"""Cold start: scoring items that nobody has had yet, in a model of positives.

While an item has an id, training leaves its columns little to learn. So afterwards, a ridge
regression from the columns of items that sell to their latent vectors, and to how well they sell,
gives a *stand-in* for any item whose id has no feature.
"""

from dataclasses import replace
from typing import Any, cast

import numpy as np

from linrank import defaults
from linrank.config import FeatureOptions
from linrank.features.columns import ColumnSpec
from linrank.features.encoding import FieldGroups, TableEncoding, id_features
from linrank.features.fitting import Counts
from linrank.features.history import ITEM, id_keys
from linrank.features.types.cross import as_rows
from linrank.features.types.stand_in import StandInField
from linrank.inference.similarity import Similarity
from linrank.kernels.rows import Doubles, Floats, Rows
from linrank.models.model import Model
from linrank.training.history.new_ids import hidden


def with_stand_in(model: Model, rank: int, gain: float = 1.0) -> Model:
    """It predicts a latent vector's first ``rank`` numbers, which are multiplied by ``gain``."""
    encoding, items, weights = cast(TableEncoding, model.encoding), model.catalogs[1], model.weights
    own = FieldGroups.of(encoding, items.with_ids.columns.keys()).item
    described = [n for n in own.numbers if encoding.columns_of(n) != {items.id_column}]
    ids = id_features(encoding, items)
    if not (weights.family.shares_negatives and described) or ids is None:
        return model
    sales = _sales(model) * (ids != ids[-1])
    rows = np.argsort(-sales, kind="stable")[: np.count_nonzero(sales)][: defaults.MOST_DESCRIBED]
    if len(rows) < defaults.FEWEST_DESCRIBED:
        return model
    sales, table = sales[rows], items.with_ids.take(rows)
    as_new = table.with_columns({items.id_column: hidden(table[items.id_column], sales > 0)})
    indices = encoding.indices(table, own.numbers)
    columns = [as_rows(indices[n]) for n in described]
    ridge = _Ridge(columns, [encoding.fields[n].size for n in described], np.sqrt(sales))

    def sides(model: Model) -> list[Any]:
        fields = FieldGroups.of(cast(TableEncoding, model.encoding), table.columns.keys()).item
        split = model.weights.family.split(model.weights, [], fields.numbers)
        return [split.right(fields.transform(each)) for each in (table, as_new)]

    def with_field(values: Floats) -> Model:
        parents = [encoding.field_names.index(items.id_column), *described]
        linear, vectors = np.eye(1 + rank, 1), np.eye(1 + rank, weights.rank, -1)
        return model.extended([StandInField(*ridge.fit(values), parents)], linear, vectors)

    known, new = sides(model)
    tastes = gain * (known.vectors - np.average(known.vectors, 0, ridge.weights))
    values = np.c_[np.zeros(len(rows)), (tastes - new.vectors)[:, :rank]]
    # The stand-in meets the item's other features too, which its constant makes up for.
    wanted = defaults.NEW_ITEM_POPULARITY * np.log1p(sales)
    wanted += np.average(new.constants - wanted, weights=ridge.weights)
    values[:, 0] = wanted - sides(with_field(values))[1].constants
    return with_field(values)


def _sales(model: Model) -> Doubles:
    """For each of the catalogue's rows: lately, if there is a history."""
    items = model.catalogs[1]
    if model.history is None:
        return items.log_counts.astype(np.float64)
    keys = id_keys(items.with_ids, items.id_column)
    return model.history.lately(ITEM, keys, defaults.BEST_SELLERS).astype(np.float64)


class _Ridge:
    """A weighted regression on some fields' entries, for many outputs at once."""

    def __init__(self, fields: list[Rows], sizes: list[int], weights: Doubles) -> None:
        from scipy import sparse

        parts = [
            sparse.csr_array(
                (rows.dense_values(), rows.features, rows.offsets), (rows.n_rows, size)
            )
            for rows, size in zip(fields, sizes, strict=True)
        ]
        self.weights, self._bounds = weights / weights.mean(), np.cumsum(sizes)[:-1]
        self._matrix = sparse.csr_array(sparse.hstack(parts, "csr"))  # SciPy 1.11 gives a matrix.
        self._weighted = self._matrix.multiply(self.weights[:, None].astype("f4")).T.tocsr()
        self._diagonal = self._weighted.multiply(self._matrix.T).sum(axis=1)[:, None]

    def fit(self, targets: Any) -> tuple[Floats, list[Floats]]:
        """The intercept and each field's coefficients, by preconditioned conjugate gradients."""
        intercept, penalty = np.average(targets, 0, self.weights), defaults.NEW_ITEM_RIDGE
        residuals = self._weighted @ (targets - intercept).astype(np.float32)
        found, way, last = np.zeros_like(residuals), np.zeros_like(residuals), np.float32(1)
        for _ in range(defaults.NEW_ITEM_STEPS):
            scaled = residuals / (self._diagonal + penalty)
            size = np.einsum("ik,ik->k", residuals, scaled) + 1e-20
            way, last = scaled + size / last * way, size
            pull = self._weighted @ (self._matrix @ way) + penalty * way
            step = size / (np.einsum("ik,ik->k", way, pull) + 1e-12)
            found += step * way
            residuals -= step * pull
        return intercept.astype("f4"), [each.copy() for each in np.split(found, self._bounds)]


def words_help(model: Model, title: ColumnSpec) -> bool:
    """Whether, in a model without this title, an item is clearly like those that share its words.

    Held-out rankings cannot tell: they are of items that have ids.
    """
    items = model.catalogs[1]
    rows = np.argsort(-items.log_counts[:-1], kind="stable")[: defaults.TITLE_ITEMS]
    if not model.weights.rank or len(rows := rows[items.log_counts[rows] > 0]) < 2:
        return False
    table = items.table.select([title.name]).take(rows)
    schema = replace(model.schema.learning([title]), features=[title.name])
    counts = Counts(schema, FeatureOptions(), lambda counts, count: count(counts, [table]))
    encoding = counts.fit()
    words = encoding.transform(table)
    owners, features = words.row_numbers()[words.features > 0], words.features[words.features > 0]

    vectors = Similarity(model, items, 1).directions(rows)
    vectors -= vectors.mean(axis=0)
    sums = np.zeros((encoding.n_features, vectors.shape[1]), np.float32)
    np.add.at(sums, features, vectors[owners])
    n_others = np.bincount(features)[features] - 1
    likeness = np.einsum("ik,ik->i", vectors[owners], sums[features] - vectors[owners])
    by_item = np.bincount(owners, likeness / n_others.clip(1), len(rows))
    return bool(by_item.mean() > defaults.TITLE_ERRORS * by_item.std() / np.sqrt(len(rows)))
