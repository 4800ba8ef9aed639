"""Embeddings: a feature for each dimension or, of long ones, for each main component."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from linrank import defaults
from linrank.config import FeatureOptions
from linrank.errors import InputError
from linrank.features.columns import ColumnSpec, Vectors
from linrank.features.spellings import SEQUENCES, BadCell, as_text, is_blank
from linrank.features.tallies import VectorSample
from linrank.features.types.base import MISSING, ColumnType, Field, Sample
from linrank.features.vocabulary import KeyIndex
from linrank.kernels.rows import Doubles, Floats, Positions, Rows, count_codes, offsets_of
from linrank.runtime import pl, spans
from linrank.storage import is_array, is_finite, stored

MAX_LENGTH = 8192
_MARKS = "[](){},;|\t\r\n\x02"  # Around and between the numbers, as spaces may be.
_TO_SPACES = str.maketrans(_MARKS, " " * len(_MARKS))
_DECIMAL_COMMAS = r"\d,\d+(?:[eE][-+]?\d+)?[ ;|]+-?\d"
_GLANCE = 200
_NUMBERS_IN_CACHE = 1 << 17


@stored("vector field", version=2)
@dataclass(frozen=True, eq=False)
class VectorField(Field):
    """Index i + 1 has the value ``((vector − mean) * scales @ axes)[i]``, within ± ``limit``.

    A usual vector's values then have length 1, as a list of tags' do. A missing one has index 0.
    """

    column: str
    mean: Doubles
    scales: Doubles
    axes: Doubles | None = None  # [dimension, component]
    limit: float = defaults.LARGEST_VECTOR_VALUE

    is_dense = True

    @classmethod
    def fitted_to(cls, column: str, sample: Floats) -> Self:
        """``sample`` is [vector, dimension]."""
        mean, length = sample.mean(axis=0, dtype=np.float64), sample.shape[1]
        centred = sample - mean
        if length <= defaults.VECTOR_COMPONENTS:
            return cls(column, mean, _inverse(centred.std(axis=0) * np.sqrt(length)))
        variances, axes = _main_components(centred, defaults.VECTOR_COMPONENTS)
        return cls(column, mean, _inverse(np.full(length, np.sqrt(variances.sum()))), axes)

    def is_sound(self) -> bool:
        def fits(array: Doubles, *rest: None) -> bool:
            return is_array(array, np.float64, len(self.mean), *rest) and is_finite(array)

        has_axes = self.axes is None or fits(self.axes, None)
        return fits(self.mean) and fits(self.scales) and has_axes and 0 < self.limit < np.inf

    @property
    def size(self) -> int:
        return 1 + (len(self.mean) if self.axes is None else self.axes.shape[1])

    def encode(self, column: Vectors) -> Rows:
        column = column.compacted() if len(column) < len(column.values) else column
        values = np.ones((len(column.values), self.size), np.float32)
        for start, stop in spans(len(values), _NUMBERS_IN_CACHE // len(self.mean)):
            numbers = column.values[start:stop] - self.mean
            numbers *= self.scales
            numbers = numbers if self.axes is None else numbers @ self.axes
            values[start:stop, 1:] = numbers.clip(-self.limit, self.limit)
        is_entry = (np.arange(self.size) > 0) == column.filled[:, None]
        features = np.broadcast_to(np.arange(self.size, dtype=np.int32), values.shape)[is_entry]
        distinct = Rows(offsets_of(is_entry.sum(axis=1)), features, values[is_entry])
        return distinct.take(column.codes.astype(np.int64))

    def describe(self, index: int) -> str:
        return f"{'dimension' if self.axes is None else 'component'} {index}" if index else MISSING


class VectorType(ColumnType):
    kind, takes = "vector", "a list of numbers"

    def detect(self, sample: Sample) -> str | None:
        """Lists of whole numbers are ids, and a pair in plain text may be one number or a place."""
        is_typed = isinstance(sample.values.dtype, pl.List | pl.Array)
        if not (is_typed or sample.text is not None) or not (lists := _first_lists(sample)):
            return None
        length, count = Counter(map(len, lists)).most_common(1)[0]
        is_list = is_typed or sample.values.cast(pl.String)[0].startswith("[")
        if length < 3 - is_list or len(lists) - count > defaults.STRAY_CELLS * len(lists):
            return None
        numbers = np.array([_number(item) for items in lists[:20] for item in items])
        are_fractions = 2 * np.count_nonzero(numbers % 1 > 0) > np.count_nonzero(numbers)
        return f"lists of {length} numbers" if are_fractions else None

    def spec(self, sample: Sample, reason: str) -> ColumnSpec:
        if not (lists := _first_lists(sample)):
            raise InputError(f"column {sample.name!r} has no vectors; add it to --ignore")
        length = Counter(map(len, lists)).most_common(1)[0][0]
        if length > MAX_LENGTH:
            raise InputError(
                f"column {sample.name!r} has vectors of {length:,} numbers, over the limit of "
                f"{MAX_LENGTH:,}; shorten them, or add it to --ignore"
            )
        return ColumnSpec(sample.name, self.kind, reason, length=length)

    def parse(self, series: pl.Series, spec: ColumnSpec) -> Vectors:
        if _is_flat_list(series.dtype):
            return _parse_lists(series, np.arange(len(series)), series, spec)
        if series.dtype.is_nested() or series.dtype == pl.Object:
            raise BadCell(series, series.is_not_null().arg_max() or 0, f"not {self.takes}")
        # A flat log repeats each item's vector, which need be parsed only once.
        codes, firsts = KeyIndex().add(series.hash().to_numpy(writable=True).view(np.int64))
        text = series.gather(firsts).cast(pl.String)
        for place in text.str.contains(_DECIMAL_COMMAS).arg_true().head(1):
            raise BadCell(series, int(firsts[place]), "with decimal commas; write points")
        lists = text.str.replace_many(list(_MARKS), [" "]).str.split(" ")
        lists = lists.list.eval(pl.element().filter(pl.element() != ""))
        return _parse_lists(series, firsts, lists, spec).take(codes)

    def parse_values(self, values: Sequence[Any], spec: ColumnSpec) -> Vectors:
        matrix = np.full((len(values), spec.length), np.nan, np.float32)
        for row, items in enumerate(map(_items, values)):
            if len(items) == spec.length:
                with np.errstate(over="ignore"):
                    matrix[row] = np.array(items, np.float64)
            elif len(items):
                raise ValueError(f"found {len(items):,} where the model has {spec.length:,}")
        if len(_unsound(matrix)):
            raise ValueError("found one that is missing, or too large")
        return Vectors.of(matrix)

    def most_features(self, value: Any, spec: ColumnSpec) -> int:
        return min(spec.length, defaults.VECTOR_COMPONENTS)

    def new_tally(self, options: FeatureOptions) -> VectorSample:
        return VectorSample(defaults.SAMPLED_VECTORS)

    def count(self, tally: VectorSample, column: Vectors) -> None:
        is_used = column.filled & (count_codes(column.codes, len(column.values)) > 0)
        lowest = np.flatnonzero(is_used)[np.argsort(column.value_keys[is_used])[: tally.size]]
        tally.add(column.values[lowest])

    def fields(self, spec: ColumnSpec, tally: Any, options: FeatureOptions) -> list[Field]:
        sample = tally.vectors(spec.length)
        blank = np.zeros((1, spec.length), np.float32)
        return [VectorField.fitted_to(spec.name, sample if len(sample) else blank)]


def _parse_lists(series: pl.Series, rows: Positions, lists: pl.Series, spec: ColumnSpec) -> Vectors:
    """``lists`` holds the items of these ``rows`` of the series."""
    lists = lists.arr.to_list() if lists.dtype == pl.Array else lists
    lengths = lists.list.len().fill_null(0).to_numpy()
    is_whole = lengths == spec.length
    for place in np.flatnonzero(~is_whole & (lengths > 0)).tolist():
        if lengths[place] > 1 or not is_blank(lists[place][0]):
            fault = f"of length {lengths[place]:,}; give each vector {spec.length:,} numbers"
            raise BadCell(series, int(rows[place]), fault)
    matrix = np.empty((len(lists), spec.length), np.float32)
    matrix[~is_whole] = np.nan
    if is_whole.any():
        numbers = items = lists.filter(is_whole).explode()
        if not items.dtype.is_float():
            # Words become infinite, so that a list of them cannot pass for a missing vector.
            numbers = items.cast(pl.Float64, strict=False)
            numbers = numbers.scatter((numbers.is_null() & items.is_not_null()).arg_true(), np.inf)
        matrix[is_whole] = numbers.cast(pl.Float32).to_numpy().reshape(-1, spec.length)
    for place in _unsound(matrix)[:1]:
        fault = "in which not all are finite numbers; correct it, or leave the cell empty"
        raise BadCell(series, int(rows[place]), fault)
    return Vectors.of(matrix)


def _unsound(matrix: Floats) -> Positions:
    """The rows that are neither all missing nor all finite."""
    suspects = np.flatnonzero(~np.isfinite(matrix).all(axis=1))
    return np.asarray(suspects[~np.isnan(matrix[suspects]).all(axis=1)])


def _items(value: Any) -> Any:
    if isinstance(value, SEQUENCES) or np.ndim(value):
        return value
    if re.search(_DECIMAL_COMMAS, text := as_text(value)):
        raise ValueError("found decimal commas")
    return [] if is_blank(text) else text.translate(_TO_SPACES).split()


def _is_flat_list(dtype: Any) -> bool:
    return isinstance(dtype, pl.List | pl.Array) and not dtype.inner.is_nested()


def _first_lists(sample: Sample) -> list[Any]:
    values = sample.values
    if _is_flat_list(values.dtype):
        lengths = values.arr.len() if values.dtype == pl.Array else values.list.len()
        return values.filter(lengths > 0).head(_GLANCE).to_list()
    if values.dtype not in (pl.String, pl.Categorical, pl.Enum):
        return []
    cells = values.head(_GLANCE).to_list()
    lists = (cell.translate(_TO_SPACES).split() for cell in cells if not is_blank(cell))
    return list(filter(None, lists))


def _number(item: Any) -> float:
    try:
        return number if np.isfinite(number := float(item)) else np.nan
    except (TypeError, ValueError):
        return np.nan


def _main_components(centred: Doubles, count: int) -> tuple[Doubles, Doubles]:
    """Their variances, and their axes as [dimension, component]."""
    from sklearn.utils.extmath import randomized_svd

    _, lengths, axes = randomized_svd(centred, count, n_iter=2, random_state=0)
    return lengths**2 / len(centred), np.ascontiguousarray(axes.T)


def _inverse(spreads: Doubles) -> Doubles:
    """What never varied in training has no say."""
    return np.asarray(np.divide(1, spreads, out=np.zeros_like(spreads), where=spreads > 0))
