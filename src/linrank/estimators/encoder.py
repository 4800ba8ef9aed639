"""``FeatureEncoder``: the ranker's encoding, as a scikit-learn transformer."""

import os
from collections.abc import Mapping
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray
from sklearn.base import BaseEstimator, TransformerMixin
from sklearn.utils.validation import check_array, check_is_fitted

from linrank.config import FeatureOptions
from linrank.errors import InputError
from linrank.estimators.base import parameters_from
from linrank.estimators.matrices import matrix_of
from linrank.features.columns import Schema, Table, require
from linrank.features.fitting import Counts
from linrank.io.sources import open_table
from linrank.io.tables import Source, chosen_kinds, column_specs

_Parameters: Any = parameters_from(FeatureOptions, ["show"])


class FeatureEncoder(_Parameters, TransformerMixin, BaseEstimator):
    """A table in, a sparse matrix out. Kinds are inferred, unless a parameter names the column.

    Categories get a column per common value, numbers per bin, tag lists per tag, and times per
    hour and weekday. ``cross`` is a list of pairs of columns, or "all". After ``fit``,
    ``kinds_`` says what was decided, and ``fields_`` gives the field of each output column.

    >>> encoder = FeatureEncoder(min_count=1).fit({"city": ["Oslo", "Rome"], "age": [30, 40]})
    >>> encoder.kinds_
    {'city': 'category', 'age': 'number'}
    """

    def fit(self, X: Source, y: Any = None) -> Self:
        self._fit(X)
        return self

    def fit_transform(self, X: Source, y: Any = None) -> Any:
        return self._encode(self._fit(X))

    def transform(self, X: Source) -> Any:
        check_is_fitted(self, "encoding_")
        raw = open_table(self._named(X, fitting=False), schema=self.schema_)
        table = raw.read(list(self.schema_.columns.values()))
        require(self.schema_.features, table.columns)
        return self._encode(table)

    def get_feature_names_out(self, input_features: Any = None) -> NDArray[Any]:
        check_is_fitted(self, "encoding_")
        features = range(self.encoding_.n_features)
        return np.array([self.encoding_.feature_name(feature) for feature in features], object)

    def _fit(self, X: Source) -> Table:
        options, raw = FeatureOptions(**self.get_params()), open_table(self._named(X, fitting=True))
        specs = column_specs(raw, chosen_kinds(options, [raw]))
        table = raw.read(list(specs.values()))
        if not table.n_rows or not specs:
            raise InputError(f"{raw.origin} has no rows or no columns to encode; give some")
        self.schema_ = Schema(specs, list(specs), header=raw.names, headerless=raw.headerless)
        self.encoding_ = Counts(self.schema_, options, lambda own, count: count(own, [table])).fit()
        self.kinds_ = {name: spec.kind for name, spec in specs.items()}
        self.fields_ = self.encoding_.feature_fields
        self.n_features_in_ = len(raw.names)
        if not _is_array(X):
            self.feature_names_in_ = np.array(raw.names, object)
        return table

    def _named(self, X: Source, fitting: bool) -> Source:
        """An array's columns go by position: x0, x1 and so on, or the names seen in ``fit``."""
        if fitting:
            self.__dict__.pop("feature_names_in_", None)
        if not _is_array(X):
            return X
        rows = np.array(X, object) if isinstance(X, list | tuple) else X  # Keeps each cell's type.
        array = check_array(rows, dtype=None, ensure_all_finite=False, estimator=self)
        width = array.shape[1]
        if not fitting and width != self.n_features_in_:
            raise InputError(
                f"X has {width} features, but FeatureEncoder is expecting {self.n_features_in_} "
                "features as input; give the columns that it was fitted on"
            )
        names = [f"x{number}" for number in range(width)] if fitting else self.schema_.header
        return dict(zip(names, array.T, strict=True))

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = tags.input_tags.string = True
        tags.transformer_tags.preserves_dtype = []
        return tags

    def _encode(self, table: Table) -> Any:
        return matrix_of(self.encoding_.transform(table), self.encoding_.n_features)


def _is_array(X: Source) -> bool:
    """Whether X has only positions for columns, as an array or a list of rows has."""
    if isinstance(X, list | tuple):
        return not all(isinstance(row, Mapping | str | os.PathLike) for row in X)
    return not hasattr(X, "columns") and (hasattr(X, "__array__") or hasattr(X, "tocsr"))
