"""A model's encoding as TensorFlow ops: the twin of ``features.encoding`` and the column types.

Whatever grows with the model is kept in these, since a graph's constants are limited to 2 GB.
"""

import math
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any, cast

import numpy as np
import tensorflow as tf

from linrank.errors import InputError
from linrank.features.catalog import Catalog
from linrank.features.encoding import IndexEncoding, TableEncoding
from linrank.features.history import LATEST_ITEMS
from linrank.features.types.base import Field
from linrank.features.types.category import CategoryField
from linrank.features.types.cross import CrossField
from linrank.features.types.knots import KnotField
from linrank.features.types.latest import LatestField, place_values
from linrank.features.types.number import CodeField, NumberField
from linrank.features.types.rates import RateField, statistics
from linrank.features.types.stand_in import StandInField
from linrank.features.types.tags import TagsField
from linrank.features.types.text import TextField, letters
from linrank.features.types.time import TimeField
from linrank.features.types.vector import VectorField
from linrank.features.types.weighted import WeightedTagsField
from linrank.features.vocabulary import Vocabulary
from linrank.keras.equations import Entries, Tensor
from linrank.kernels.libsvm import FIELD_BITS
from linrank.kernels.rows import Codes, Positions, Rows
from linrank.kernels.text import UNSPACED

# The rules of ``kernels.text.normalise``, as a pattern and its replacement.
_NORMALISING = {
    r"^[\x00-\x20]+|[\x00-\x20]+$": "",
    r"^(-?[0-9]+)\.0+$": r"\1",
    r"^[Tt][Rr][Uu][Ee]$": "true",
    r"^[Ff][Aa][Ll][Ss][Ee]$": "false",
}
_UNTIDY = rf"\C*(?:{'|'.join(_NORMALISING)})\C*"
_UNSPACED = "".join(f"{chr(first)}-{chr(last)}" for first, last in UNSPACED)
_HASHES = 2**63 - 1
NO_TIME = np.iinfo(np.int64).min  # NumPy's NaT.
Columns = Mapping[str, Tensor]
# An op costs as much as dozens of values, so a block of columns shares its ops. Wider blocks would
# leave cores idle on a large batch.
_COLUMNS_PER_BLOCK = 10


def frozen(array: Tensor) -> tf.Variable:
    return tf.Variable(array, trainable=False)


class KeyTable(tf.Module):
    """Numbers 64-bit keys. Each part is some keys, and the number of the first."""

    def __init__(self, parts: Sequence[tuple[Positions, int]]) -> None:
        super().__init__()
        # DenseHashTable places a key by its low bits alone, which these keys often share.
        self._table = tf.lookup.experimental.MutableHashTable(tf.int64, tf.int32, -1)
        for keys, first in parts:
            self._table.insert(keys, np.arange(first, first + len(keys), dtype=np.int32))

    def find(self, keys: Tensor, default: int) -> Tensor:
        return tf.ensure_shape(self._table.lookup(keys, np.int32(default)), keys.shape)


class TextTable(tf.Module):
    """Numbers the strings of several vocabularies, each given with the number of its first.

    As in ``Vocabulary``, a string is known by a 63-bit hash. In the vocabularies named by
    ``padded``, the empty string has the number before the first.
    """

    def __init__(
        self, parts: Mapping[int, tuple[Vocabulary, int]], padded: Sequence[int] = ()
    ) -> None:
        super().__init__()
        size = sum(len(values) + 1 for values, _ in parts.values())
        self._table = tf.lookup.experimental.DenseHashTable(
            tf.int64,
            tf.int32,
            default_value=-1,
            empty_key=-(2**63),
            deleted_key=1 - 2**63,
            initial_num_buckets=2 << max(size, 1).bit_length(),
        )
        for part, (values, first) in parts.items():
            self._insert(part, values.strings(), first)
            if part in padded:
                self._insert(part, [""], first - 1)

    def find(self, text: Tensor, parts: Sequence[int]) -> Tensor:
        """The number of each string, or −1. Column j of ``text`` is of vocabulary ``parts[j]``."""
        salts = _salts(parts)
        keys = tf.nn.bias_add(_hashes(text), salts)  # Five times as fast as + is on int64.
        numbers = tf.reshape(self._table.lookup(tf.reshape(keys, [-1])), [-1, len(parts)])
        # The patterns are slow, and a string that was found is normal already.
        absent = tf.where(tf.minimum(numbers, 0))
        text = tf.gather_nd(text, absent)
        untidy = tf.where(tf.strings.regex_full_match(text, _UNTIDY))
        text, places = tf.gather_nd(text, untidy), tf.gather_nd(absent, untidy)
        found = self._table.lookup(_hashes(_normalised(text)) + tf.gather(salts, places[:, 1]))
        return tf.tensor_scatter_nd_update(numbers, places, found)

    def find_in(self, part: int, text: Tensor) -> Tensor:
        """The same for strings of any shape, all of one vocabulary."""
        return tf.reshape(self.find(tf.reshape(text, [-1, 1]), [part]), tf.shape(text))

    def _insert(self, part: int, strings: Sequence[str], first: int) -> None:
        keys = _hashes(tf.constant(strings, tf.string)) + _salts([part])
        self._table.insert(keys, np.arange(first, first + len(strings), dtype=np.int32))


def _normalised(text: Tensor) -> Tensor:
    for pattern, replacement in _NORMALISING.items():
        text = tf.strings.regex_replace(text, pattern, replacement)
    return text


def _tags_and_weights(items: Tensor) -> tuple[Tensor, Tensor]:
    """The twin of ``WeightedTagsType.column``."""
    items = _normalised(items)
    items = tf.where(tf.strings.regex_full_match(items, "[^:]*"), items + ":1", items)
    tags = tf.strings.regex_replace(items, ":[^:]*$", "")
    weights = tf.strings.to_number(tf.strings.regex_replace(items, "(?s)^.*:", ""), tf.float64)
    weights = tf.debugging.check_numerics(tf.cast(weights, tf.float32), "a tag's weight")
    return tf.strings.regex_replace(tags, """(?s)^(?:"(.*)"|'(.*)')$""", r"\1\2"), weights


def _salts(parts: Sequence[int]) -> Positions:
    """What keeps each vocabulary's keys apart. Negative, so that adding a hash cannot overflow."""
    return -np.array([part * 0x9E3779B97F4A7C15 % _HASHES for part in parts], np.int64)


def _hashes(text: Tensor) -> Tensor:
    # TensorFlow promises that this hash never changes.
    return tf.strings.to_hash_bucket_fast(text, _HASHES)


class TableEncoder(tf.Module):
    """Raw columns in, entries out. A column that is not given comes from a catalogue."""

    def __init__(self, encoding: TableEncoding, catalogs: Sequence[Catalog]) -> None:
        super().__init__()
        self._encoding, self._starts = encoding, encoding.starts.astype(np.int32)
        fields = dict(enumerate(encoding.fields))
        self._text = TextTable(
            {
                number: (field.values, encoding.starts[number] + 1)
                for number, field in fields.items()
                if isinstance(field, CategoryField) and not isinstance(field, LatestField)
            },
            padded=[n for n, field in fields.items() if isinstance(field, TagsField)],
        )
        self._crosses = KeyTable(
            [
                (_cross_keys(field, encoding.starts), encoding.starts[number] + 1)
                for number, field in fields.items()
                if isinstance(field, CrossField)
            ]
        )
        if any(isinstance(field, TextField) for field in encoding.fields):
            self._words = _WordSplitter()
        self._twins = {
            str(number): self._twin(number, field)
            for number, field in fields.items()
            if type(field) not in (CategoryField, NumberField)  # Those go in blocks.
        }
        self._stores = [_Store(catalog, encoding) for catalog in catalogs]

    def __call__(self, columns: Columns) -> list[Entries]:
        """The entries in a few parts, which TensorFlow can work on at the same time."""
        fields: dict[int, Any] = dict(enumerate(self._encoding.fields))
        found: dict[int, Entries] = {}
        for store in self._stores:
            found = store.fields(columns) | found
        blocks, others = [], list(found.values())
        for kind, encode in ((CategoryField, self._categories), (NumberField, self._bins)):
            numbers = [n for n, field in fields.items() if type(field) is kind and n not in found]
            for block in _in_blocks(numbers):
                features = encode(block, [columns[fields[number].column] for number in block])
                blocks.append(Entries(features))
                found |= {n: Entries(features[:, at : at + 1]) for at, n in enumerate(block)}
        for number in sorted(fields.keys() - found.keys()):
            field = fields[number]
            inputs = [found[parent] for parent in field.parents] or [columns[field.column]]
            found[number] = self._twins[str(number)](*inputs)
            others.append(found[number])
        ones = [part for part in others if part.values is None]
        valued = [part for part in others if part.values is not None]
        return blocks + [Entries.joined(parts) for parts in (ones, valued) if parts]

    def _twin(self, number: int, field: Field) -> Callable[..., Entries]:
        """What gives a field's entries, from its parents' or, if it has none, from its column."""
        start, starts = int(self._starts[number]), self._encoding.starts
        tags = partial(self._tags, number)
        match field:
            case CrossField():
                return partial(self._cross, start)
            case RateField():
                return _Rates(field, start, starts)
            case StandInField():
                return _StandIn(field, start, starts)
            case LatestField():
                return partial(_latest_items, field, start)
            case CodeField():
                return _Codes(field, start)
            case KnotField():
                return partial(_between_knots, field, start)
            case VectorField():
                return _Projection(field, start)
            case TimeField():
                return partial(_part_of_time, field, start)
            case TextField():
                return lambda texts: tags(self._words(texts))
            case WeightedTagsField():
                return lambda items: tags(*_tags_and_weights(items))
            case TagsField():
                return tags
        raise InputError(f"a SavedModel cannot encode a {type(field).__name__}; train without it")

    def _categories(self, block: list[int], columns: list[Tensor]) -> Tensor:
        return tf.maximum(self._text.find(tf.stack(columns, axis=1), block), self._starts[block])

    def _bins(self, block: list[int], columns: list[Tensor]) -> Tensor:
        edges = [cast(NumberField, self._encoding.fields[number]).edges for number in block]
        counts = np.array([len(each) for each in edges], np.int32)
        padded = np.full((len(block), counts.max() + 1), np.inf)
        padded[np.arange(padded.shape[1]) < counts[:, None]] = np.concatenate(edges)
        numbers = tf.stack(columns)
        # Bucketize would round the edges to float32.
        below = tf.raw_ops.UpperBound(sorted_inputs=padded, values=numbers)
        below = tf.where(tf.math.is_nan(numbers), -1, below)
        below = tf.stack(tf.unstack(below), axis=1)  # Quicker than Transpose at these sizes.
        below = tf.minimum(below, counts)  # An infinite number passes the padding too.
        return below + (self._starts[block] + 1)

    def _tags(self, number: int, tags: Tensor, weights: Tensor = None) -> Entries:
        field, start = cast(TagsField, self._encoding.fields[number]), int(self._starts[number])
        features = self._text.find_in(number, tags)
        given = tf.cast(features != start, tf.float32) * (1.0 if weights is None else weights)
        # A row with no tags has the empty tag.
        empty = tf.logical_not(tf.reduce_any(given != 0, axis=1, keepdims=True))
        empty_index = 1 + np.flatnonzero(np.diff(field.values.offsets) == 0)
        last = tf.zeros_like(empty, tf.int32) + (start + int(empty_index.sum()))
        features, totals = _merged(
            tf.concat([tf.maximum(features, start), last], axis=1),
            tf.concat([given, tf.cast(empty, tf.float32)], axis=1),
        )
        values = tf.sign(totals) if weights is None else tf.cast(totals, tf.float64)
        squares = tf.maximum(tf.reduce_sum(tf.square(values), axis=1, keepdims=True), 1)
        return Entries(features, tf.cast(values * tf.math.rsqrt(squares), tf.float32))

    def _cross(self, start: int, left: Entries, right: Entries) -> Entries:
        if left.values is None and right.values is None:
            return Entries(self._crosses.find(_pair_keys(left.features, right.features), start))
        keys = _pair_keys(left.features[:, :, None], right.features[:, None])
        values = left.dense_values()[:, :, None] * right.dense_values()[:, None]
        n_rows, lefts, rights = tf.unstack(tf.shape(keys))
        keys, values = (tf.reshape(each, [n_rows, lefts * rights]) for each in (keys, values))
        return _merged(self._crosses.find(keys, start), values)


class _WordSplitter(tf.Module):
    """The twin of ``types.text.words_of``. Words may repeat, and are padded with ""."""

    def __init__(self) -> None:
        super().__init__()
        self._letters = frozen(letters())

    def __call__(self, texts: Tensor) -> Tensor:
        codes = tf.strings.unicode_decode(_normalised(texts), "UTF-8")
        folded = tf.gather(self._letters, tf.minimum(codes.values, self._letters.shape[0] - 1))
        texts = tf.strings.unicode_encode(codes.with_values(folded), "UTF-8")
        texts = tf.strings.regex_replace(texts, r"\x00", "")
        words = tf.strings.regex_replace(texts, f"[{_UNSPACED}]", r" \0 ")
        runs = tf.strings.regex_replace(texts, f"[^{_UNSPACED}]+", " ")
        pairs = tf.strings.regex_replace(runs, "[^ ]", r"\0 \0")  # abc becomes a ab bc c.
        return tf.strings.split(words + " " + pairs).to_tensor()


class _Codes(tf.Module):
    """The twin of ``CodeField.encode``."""

    def __init__(self, field: CodeField, start: int) -> None:
        super().__init__()
        self._features, self._start = KeyTable([(field.keys, start + 1)]), start

    def __call__(self, values: Tensor) -> Entries:
        is_code = (tf.abs(values) < 2.0**53) & (tf.floor(values) == values)
        features = self._features.find(tf.cast(values, tf.int64), self._start)
        return Entries(tf.where(is_code, features, self._start)[:, None])


class _Projection(tf.Module):
    """The twin of ``VectorField.encode``."""

    def __init__(self, field: VectorField, start: int) -> None:
        super().__init__()
        self._mean, self._scales = frozen(field.mean), frozen(field.scales)
        self._axes = None if field.axes is None else frozen(field.axes)
        self._limit, self._features = field.limit, _features_of(field, start)

    def __call__(self, vectors: Tensor) -> Entries:
        is_missing = ~tf.reduce_all(tf.math.is_finite(vectors), axis=1, keepdims=True)
        numbers = (tf.cast(vectors, tf.float64) - self._mean) * self._scales
        numbers = numbers if self._axes is None else numbers @ self._axes
        numbers = tf.cast(tf.clip_by_value(numbers, -self._limit, self._limit), tf.float32)
        values = tf.concat([tf.cast(is_missing, tf.float32), tf.where(is_missing, 0.0, numbers)], 1)
        return Entries(tf.broadcast_to(self._features, tf.shape(values)), values)


class _Rates(tf.Module):
    """Two fields' features in, those of their pair's rows and mean label out."""

    def __init__(self, field: RateField, start: int, starts: Positions) -> None:
        super().__init__()
        self._encode = partial(_between_knots, field.knots, start)
        self._pairs = KeyTable([(_cross_keys(field, starts), 1)])
        self._numbers = frozen(statistics(np.vstack([[0, 0], field.sums]), field.prior).values)

    def __call__(self, left: Entries, right: Entries) -> Entries:
        pairs = self._pairs.find(_pair_keys(left.features, right.features), 0)
        return self._encode(tf.gather(self._numbers, pairs))


class _StandIn(tf.Module):
    """The twin of ``StandInField.encode``."""

    def __init__(self, field: StandInField, start: int, starts: Positions) -> None:
        super().__init__()
        self._starts = starts[list(field.parents)].tolist()
        self._intercept, self._features = frozen(field.intercept), _features_of(field, start)
        self._coefficients = [frozen(each[:, None]) for each in field.coefficients]

    def __call__(self, *parents: Entries) -> Entries:
        ids, *described = (
            each._replace(features=each.features - first)
            for each, first in zip(parents, self._starts, strict=True)
        )
        pairs = zip(described, self._coefficients, strict=True)
        values = self._intercept + tf.add_n([each.sums(own)[:, 0] for each, own in pairs])
        values *= tf.cast(ids.features == 0, tf.float32)
        return Entries(tf.broadcast_to(self._features, tf.shape(values)), values)


class _Store(tf.Module):
    """The features of a catalogue's columns, worked out beforehand for each of its rows."""

    def __init__(self, catalog: Catalog, encoding: TableEncoding) -> None:
        super().__init__()
        self._id_column, self._unknown = catalog.id_column, catalog.unknown
        self._fields = [
            (number, field.column)
            for number, field in enumerate(encoding.fields)
            if not field.parents and field.column in catalog.table
        ]
        self._ids = TextTable({0: (catalog.ids, 0)} if self._fields else {})
        self._arrays = []
        for number, indices in encoding.indices(catalog.table, dict(self._fields)).items():
            offsets, indices, values = (
                indices if isinstance(indices, Rows) else (None, indices, None)
            )
            arrays = [indices + np.int32(encoding.starts[number]), offsets, values]
            self._arrays.append([frozen(each) for each in arrays if each is not None])

    def fields(self, columns: Columns) -> dict[int, Entries]:
        lacking = {
            number: arrays
            for (number, column), arrays in zip(self._fields, self._arrays, strict=True)
            if column not in columns
        }
        if not lacking:
            return {}
        rows = self._ids.find(columns[self._id_column][:, None], [0])
        rows = tf.where(rows < 0, self._unknown, rows)
        return {number: _taken(rows, *arrays) for number, arrays in lacking.items()}


class IndexEncoder(tf.Module):
    """libsvm or libffm entries in, as padded ``indices``, ``values`` and perhaps ``fields``."""

    def __init__(self, encoding: IndexEncoding) -> None:
        super().__init__()
        self._features = KeyTable([(encoding.keys, 0)])

    def __call__(self, columns: Columns) -> list[Entries]:
        keys = columns["indices"]
        if "fields" in columns:
            keys = keys * 2**FIELD_BITS + columns["fields"]
        return [Entries.of_padded(*_merged(self._features.find(keys, -1), columns["values"]))]


def _in_blocks(numbers: list[int]) -> list[list[int]]:
    """Dealt out in turn, so that the blocks have about equal work."""
    n_blocks = math.ceil(len(numbers) / _COLUMNS_PER_BLOCK)
    return [numbers[first::n_blocks] for first in range(n_blocks)]


def _features_of(field: Field, start: int) -> Codes:
    return np.arange(start, start + field.size, dtype=np.int32)


def _cross_keys(cross: CrossField | RateField, starts: Positions) -> Positions:
    """Made of features and not indices, so that all crosses can share a table."""
    left, right = starts[list(cross.parents)]
    keys: Positions = cross.keys + (left << 32 | right)
    return keys


def _pair_keys(left: Tensor, right: Tensor) -> Tensor:
    return tf.cast(left, tf.int64) * 2**32 + tf.cast(right, tf.int64)


def _merged(features: Tensor, values: Tensor) -> Entries:
    """With the values of a feature's repeats in a row added to its first."""
    shape = tf.shape(features)
    keys = _pair_keys(tf.range(shape[0])[:, None], features)
    distinct, groups = tf.unique(tf.reshape(keys, [-1]))
    size = tf.size(groups)
    firsts = tf.math.unsorted_segment_min(tf.range(size), groups, tf.size(distinct))
    totals = tf.math.unsorted_segment_sum(tf.reshape(values, [-1]), tf.gather(firsts, groups), size)
    return Entries(features, tf.reshape(totals, shape))


def _taken(
    rows: Tensor, features: Tensor, offsets: Tensor = None, values: Tensor = None
) -> Entries:
    """These rows, given as [row, 1], of a stored field."""
    if offsets is None:
        return Entries(tf.gather(features, rows))
    starts, ends = tf.gather(offsets, rows), tf.gather(offsets, rows + 1)
    places = starts + tf.range(tf.maximum(tf.reduce_max(ends - starts), 0))
    within = tf.minimum(places, ends - 1)
    return Entries(
        tf.gather(features, within), tf.where(places < ends, tf.gather(values, within), 0)
    )


def _between_knots(field: KnotField, start: int, column: Tensor) -> Entries:
    knots, firsts = field.knots, field.firsts
    numbers = tf.reshape(tf.cast(column, knots.dtype), [-1, len(knots)])
    below = tf.reduce_sum(tf.cast(numbers[:, :, None] >= knots, tf.int32), axis=2)
    below, is_missing = tf.minimum(below, np.diff(firsts) - 1), tf.math.is_nan(numbers)
    rows = np.arange(len(knots), dtype=np.int32) * knots.shape[1]
    low, high = (tf.gather(knots.ravel(), rows + at) for at in (tf.maximum(below - 1, 0), below))
    shares = tf.cast((numbers - low) / (high - low), tf.float32)
    shares = tf.where((low < high) & tf.math.is_finite(shares), shares, 0)
    lower = start + firsts[:-1] + tf.where(is_missing, 0, tf.maximum(below, 1))
    features = tf.concat([lower, lower + tf.cast(shares > 0, tf.int32)], axis=1)
    blank = np.eye(1, 2 * len(knots), dtype=np.float32) * (not field.is_sparse)
    values = tf.where(
        is_missing[:, :1], blank, field.value * tf.concat([1 - shares, shares], axis=1)
    )
    return Entries(features, values)


def _latest_items(field: LatestField, start: int, indices: Tensor) -> Entries:
    """The history gives the field's own indices, and −1 past a list's end."""
    lengths = tf.reduce_sum(tf.cast(indices >= 0, tf.int32), axis=1)
    return _merged(
        start + tf.maximum(indices, 0), tf.gather(field.value * place_values(LATEST_ITEMS), lengths)
    )


def _part_of_time(field: TimeField, start: int, seconds: Tensor) -> Entries:
    hours = seconds // 3600
    thursday = 3  # 1 January 1970
    part = hours % 24 if field.part == "hour" else (hours // 24 + thursday) % 7
    return Entries(start + tf.where(seconds == NO_TIME, 0, tf.cast(part, tf.int32) + 1)[:, None])
