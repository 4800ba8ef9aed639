"""Embeddings: a feature for each dimension or, of long ones, for each main component."""

from __future__ import annotations

import re
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Self

import numpy as np

from linrank import defaults
from linrank.config import FeatureOptions
from linrank.errors import InputError
from linrank.features.columns import ColumnSpec, Vectors
from linrank.features.spellings import SEQUENCES, BadCell, are_blank, as_text, is_blank
from linrank.features.tallies import VectorSample
from linrank.features.types.base import MISSING, ColumnType, Field, Sample
from linrank.features.vocabulary import KeyIndex
from linrank.kernels.libsvm import parse_numbers
from linrank.kernels.rows import Doubles, Floats, Positions, Rows, count_codes, offsets_of
from linrank.kernels.text import NOT_FINITE, PADDING
from linrank.runtime import pl
from linrank.storage import is_array, is_finite, stored

MAX_LENGTH = 8192
_MARKS = "[](){},;|\t\r\n\x02"  # Around and between the numbers, as spaces may be.
_TO_SPACES = bytes.maketrans(_MARKS.encode(), b" " * len(_MARKS))
_DECIMAL_COMMAS = r"\d,\d+(?:[eE][-+]?\d+)?[ ;|]+-?\d"
_FRACTION = r"\.\d|\d[eE]-"
_GLANCE = 200  # Cells, or the characters of one.
_SPARE_AXES, _POWER_STEPS = 10, 3
_LONGEST_SQUARED = 1024  # Past it, the covariances cost more than the steps save by them.
_SMALL_MEAN = 10  # A product that carries it rounds by about a millionth.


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
        if length <= defaults.VECTOR_COMPONENTS:
            return cls(column, mean, _inverse((sample - mean).std(axis=0) * np.sqrt(length)))
        variances, axes = _main_components(sample, mean, defaults.VECTOR_COMPONENTS)
        return cls(column, mean, _inverse(np.full(length, np.sqrt(variances.sum()))), axes)

    def is_sound(self) -> bool:
        def fits(array: Doubles, *rest: None) -> bool:
            return is_array(array, np.float64, len(self.mean), *rest) and is_finite(array)

        has_axes = self.axes is None or fits(self.axes, None)
        has_arrays = fits(self.mean) and fits(self.scales) and has_axes
        return has_arrays and self.size > 1 and 0 < self.limit < np.inf

    @property
    def size(self) -> int:
        return 1 + (len(self.mean) if self.axes is None else self.axes.shape[1])

    def encode(self, column: Vectors) -> Rows:
        column, width = column.lean(), self.size - 1
        with np.errstate(over="ignore", invalid="ignore"):  # A stray vector ends at the limit.
            values = self._scaled(column.values)
        np.fmin(np.fmax(values, -self.limit, out=values), self.limit, out=values)
        if not np.array_equal(column.codes, np.arange(len(values))):
            values = values.take(column.codes, axis=0)
        features = np.tile(np.arange(1, self.size, dtype=np.int32), (len(values), 1))
        if (is_filled := column.filled[column.codes]).all():
            return Rows(width * np.arange(len(values) + 1), features.ravel(), values.ravel())
        features[~is_filled, 0], values[~is_filled, 0] = 0, 1
        is_entry = is_filled[:, None] | (np.arange(width) == 0)
        return Rows(offsets_of(is_entry.sum(axis=1)), features[is_entry], values[is_entry])

    def _scaled(self, vectors: Floats) -> Floats:
        mean, weights, centres_last = self._in_floats
        if self.axes is None:
            return (vectors - mean) * weights
        if not centres_last:
            return (vectors - mean) @ weights
        values = vectors @ weights
        values -= mean @ weights
        return values

    @cached_property
    def _in_floats(self) -> tuple[Floats, Floats, bool]:
        """The mean, what to multiply by, and whether the mean is small enough to come off last."""
        weights = self.scales if self.axes is None else self.scales[:, None] * self.axes
        is_small = bool(np.max(np.abs(self.mean) @ np.abs(weights)) < _SMALL_MEAN)
        return self.mean.astype(np.float32), weights.clip(-1e38, 1e38).astype(np.float32), is_small

    def describe(self, index: int) -> str:
        return f"{'dimension' if self.axes is None else 'component'} {index}" if index else MISSING


class VectorType(ColumnType):
    kind, takes = "vector", "a list of numbers"
    is_multivalued = True

    def detect(self, sample: Sample) -> str | None:
        """Lists of whole numbers are ids, and a pair in plain text may be one number or a place."""
        is_typed = isinstance(sample.values.dtype, pl.List | pl.Array)
        if not is_typed and not (
            sample.text is not None and sample.text.head(_GLANCE).str.contains(_FRACTION).any()
        ):
            return None
        lengths, numbers = _first_items(sample)
        length = _commonest(lengths)
        if length < 3 - (is_typed or sample.values.cast(pl.String)[0].startswith("[")):
            return None
        if np.mean(lengths != length) > defaults.STRAY_CELLS:
            return None
        numbers = numbers[: lengths[:20].sum()]
        numbers = np.where(np.isfinite(numbers), numbers, np.nan)
        are_fractions = 2 * np.count_nonzero(numbers % 1 > 0) > np.count_nonzero(numbers)
        return f"lists of {length} numbers" if are_fractions else None

    def spec(self, sample: Sample, reason: str) -> ColumnSpec:
        if not (length := _commonest(_first_items(sample)[0])):
            raise InputError(f"column {sample.name!r} has no vectors; add it to --ignore")
        if length > MAX_LENGTH:
            raise InputError(
                f"column {sample.name!r} has vectors of {length:,} numbers, over the limit of "
                f"{MAX_LENGTH:,}; shorten them, or add it to --ignore"
            )
        return ColumnSpec(sample.name, self.kind, reason, length=length)

    def parse(self, series: pl.Series, spec: ColumnSpec) -> Vectors:
        if _is_flat_list(series.dtype):
            return _vectors(series, np.arange(len(series)), series, spec)
        if series.dtype.is_nested() or series.dtype == pl.Object:
            raise BadCell(series, series.is_not_null().arg_max() or 0, f"not {self.takes}")
        # A flat log repeats each item's vector, which need be parsed only once.
        codes, firsts = KeyIndex().add(series.hash().to_numpy(writable=True).view(np.int64))
        text = series.gather(firsts).cast(pl.String)
        for place in text.str.head(_GLANCE).str.contains(_DECIMAL_COMMAS).arg_true().head(1):
            raise BadCell(series, int(firsts[place]), "with decimal commas; write points")
        return _vectors(series, firsts, text, spec).take(codes)

    def parse_values(self, values: Sequence[Any], spec: ColumnSpec) -> Vectors:
        matrix = np.full((len(values), spec.length), np.nan, np.float32)
        for row, items in enumerate(map(_items_of_value, values)):
            if len(items) == spec.length:
                with np.errstate(over="ignore"):
                    matrix[row] = np.array(items, np.float64)
            elif len(items):
                raise ValueError(f"found {len(items):,} where the model has {spec.length:,}")
        if len(_unsound(matrix, vectors := Vectors.of(matrix))):
            raise ValueError("found one that is missing, or too large")
        return vectors

    def most_features(self, value: Any, spec: ColumnSpec) -> int:
        return min(spec.length, defaults.VECTOR_COMPONENTS)

    def new_tally(self, options: FeatureOptions) -> VectorSample:
        return VectorSample(defaults.SAMPLED_VECTORS)

    def count(self, tally: VectorSample, column: Vectors) -> None:
        is_used = column.filled & (count_codes(column.codes, len(column.values)) > 0)
        tally.add(column.value_keys, column.values, np.flatnonzero(is_used))

    def fields(self, spec: ColumnSpec, tally: Any, options: FeatureOptions) -> list[Field]:
        blank = np.zeros((1, spec.length), np.float32)
        return [VectorField.fitted_to(spec.name, tally.vectors if len(tally.vectors) else blank)]


def _vectors(series: pl.Series, rows: Positions, cells: pl.Series, spec: ColumnSpec) -> Vectors:
    """``cells`` are these ``rows`` of the series, as lists or as text."""
    lengths, numbers = _items(cells)
    is_whole = lengths == spec.length
    for place in np.flatnonzero(~is_whole & (lengths > 0)).tolist():
        cell = cells[place]
        items = _items_of_value(cell) if isinstance(cell, str) else cell
        if lengths[place] > 1 or not all(map(is_blank, items)):
            fault = f"of length {lengths[place]:,}; give each vector {spec.length:,} numbers"
            raise BadCell(series, int(rows[place]), fault)
    if is_whole.all():
        matrix = numbers.reshape(-1, spec.length)
    else:
        matrix = np.full((len(cells), spec.length), np.nan, np.float32)
        matrix[is_whole] = numbers[np.repeat(is_whole, lengths)].reshape(-1, spec.length)
    for place in _unsound(matrix, vectors := Vectors.of(matrix))[:1]:
        fault = "in which not all are finite numbers; correct it, or leave the cell empty"
        raise BadCell(series, int(rows[place]), fault)
    return vectors


def _lengths(lists: pl.Series) -> pl.Series:
    return lists.arr.len() if lists.dtype == pl.Array else lists.list.len()


def _items(cells: pl.Series) -> tuple[Positions, Floats]:
    """The length of each list, and all their numbers. Floats are not copied.

    Words become infinite, so that a list of them cannot pass for a missing vector.
    """
    if cells.dtype == pl.String:
        return _items_of_text(cells.fill_null(""))
    lengths = _lengths(cells).fill_null(0).to_numpy().astype(np.int64)
    if not lengths.any():
        return lengths, np.zeros(0, np.float32)
    numbers = items = (cells if lengths.all() else cells.filter(lengths > 0)).explode()
    if not items.dtype.is_float():
        numbers = items.cast(pl.Float64, strict=False)
        numbers = numbers.scatter((numbers.is_null() & items.is_not_null()).arg_true(), np.inf)
    return lengths, numbers.cast(pl.Float32).to_numpy()


def _items_of_text(cells: pl.Series) -> tuple[Positions, Floats]:
    joined = pl.concat([cells, pl.Series([" " * PADDING])]).str.join(" ").cast(pl.Binary)[0]
    text = np.frombuffer(joined.translate(_TO_SPACES), np.uint8)
    ends = offsets_of(cells.str.len_bytes().to_numpy() + 1)[1:]
    # Room for the worst case. Pages that are never written take no memory.
    counts, numbers = np.empty_like(ends), np.empty(len(text) // 2, np.float32)
    parse_numbers(text, ends, counts, numbers)
    return np.diff(counts, prepend=0), numbers[: counts.max(initial=0)]


def _unsound(matrix: Floats, vectors: Vectors) -> Positions:
    """The rows that are neither all missing nor all finite."""
    suspects = np.flatnonzero(vectors.keys() == NOT_FINITE)
    return np.asarray(suspects[~np.isnan(matrix[suspects]).all(axis=1)])


def _items_of_value(value: Any) -> Any:
    if isinstance(value, SEQUENCES) or np.ndim(value):
        return value
    if re.search(_DECIMAL_COMMAS, (text := as_text(value))[:_GLANCE]):
        raise ValueError("found decimal commas")
    return [] if is_blank(text) else text.encode().translate(_TO_SPACES).decode().split()


def _is_flat_list(dtype: Any) -> bool:
    return isinstance(dtype, pl.List | pl.Array) and not dtype.inner.is_nested()


def _first_items(sample: Sample) -> tuple[Positions, Floats]:
    """``_items`` of the first lists that are not empty."""
    cells = sample.values
    if _is_flat_list(cells.dtype):
        return _items(cells.gather((_lengths(cells) > 0).arg_true().head(_GLANCE)))
    is_text = cells.dtype in (pl.String, pl.Categorical, pl.Enum)
    cells = cells.head(_GLANCE).cast(pl.String) if is_text else pl.Series(dtype=pl.String)
    lengths, numbers = _items(cells.filter(~are_blank(cells)))
    return lengths[lengths > 0], numbers


def _commonest(lengths: Positions) -> int:
    return int(np.bincount(lengths, minlength=1).argmax())


def _main_components(sample: Floats, mean: Doubles, count: int) -> tuple[Doubles, Doubles]:
    """Their variances, and their axes as [dimension, component], by subspace iteration.

    scikit-learn's takes as long to import as a fit takes, and its two BLAS libraries contend.
    """
    centred = sample / 2  # Halves cannot overflow.
    centred -= (mean / 2).astype(np.float32)
    largest = float(max(centred.max(), -centred.min(), 1e-30))
    centred /= largest  # Nor, then, can squares.
    factors = [centred.T @ centred] if len(mean) <= _LONGEST_SQUARED else [centred.T, centred]

    def stretched(axes: Doubles) -> Doubles:
        return np.asarray(np.linalg.multi_dot([*factors, axes.astype(np.float32)]), np.float64)

    axes = np.random.default_rng(0).standard_normal((len(mean), count + _SPARE_AXES))
    for _ in range(_POWER_STEPS):
        axes = np.linalg.qr(stretched(axes))[0]
    squares, turns = np.linalg.eigh(axes.T @ stretched(axes))
    main = np.argsort(-squares)[: min(count, len(sample))]
    return squares[main].clip(0) * (2 * largest) ** 2 / len(sample), axes @ turns[:, main]


def _inverse(spreads: Doubles) -> Doubles:
    """What never varied in training has no say."""
    return np.asarray(np.divide(1, spreads, out=np.zeros_like(spreads), where=spreads > 0))
