"""Tables and arrays that are saved with a SavedModel's variables.

Whatever grows with the model is kept in these, since a graph's constants are limited to 2 GB.
"""

from collections.abc import Mapping, Sequence

import numpy as np
import tensorflow as tf

from linrank.keras.equations import Tensor
from linrank.kernels.rows import Positions
from linrank.model.vocabulary import Vocabulary

# The rules of ``kernels.text.normalise``, as a pattern and its replacement.
_NORMALISING = {
    r"^[\x00-\x20]+|[\x00-\x20]+$": "",
    r"^(-?[0-9]+)\.0+$": r"\1",
    r"^[Tt][Rr][Uu][Ee]$": "true",
    r"^[Ff][Aa][Ll][Ss][Ee]$": "false",
}
_UNTIDY = rf"\C*(?:{'|'.join(_NORMALISING)})\C*"
_HASHES = 2**63 - 1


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
        for pattern, replacement in _NORMALISING.items():
            text = tf.strings.regex_replace(text, pattern, replacement)
        found = self._table.lookup(_hashes(text) + tf.gather(salts, places[:, 1]))
        return tf.tensor_scatter_nd_update(numbers, places, found)

    def find_in(self, part: int, text: Tensor) -> Tensor:
        """The same for strings of any shape, all of one vocabulary."""
        return tf.reshape(self.find(tf.reshape(text, [-1, 1]), [part]), tf.shape(text))

    def _insert(self, part: int, strings: Sequence[str], first: int) -> None:
        keys = _hashes(tf.constant(strings, tf.string)) + _salts([part])
        self._table.insert(keys, np.arange(first, first + len(strings), dtype=np.int32))


def _salts(parts: Sequence[int]) -> Positions:
    """What keeps each vocabulary's keys apart. Negative, so that adding a hash cannot overflow."""
    return -np.array([part * 0x9E3779B97F4A7C15 % _HASHES for part in parts], np.int64)


def _hashes(text: Tensor) -> Tensor:
    # TensorFlow promises that this hash never changes.
    return tf.strings.to_hash_bucket_fast(text, _HASHES)
