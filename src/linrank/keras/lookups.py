"""Hash tables whose contents are saved with a SavedModel's variables, and not in its graph."""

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


class KeyTable(tf.Module):
    """Numbers 64-bit keys. Each part is some keys, and the number of the first."""

    def __init__(self, parts: Sequence[tuple[Positions, int]]) -> None:
        super().__init__()
        # DenseHashTable places a key by its low bits alone, which these keys often share.
        self._table = tf.lookup.experimental.MutableHashTable(tf.int64, tf.int64, -1)
        for keys, first in parts:
            self._table.insert(keys, first + np.arange(len(keys)))

    def find(self, keys: Tensor, default: int) -> Tensor:
        return tf.ensure_shape(self._table.lookup(keys, np.int64(default)), keys.shape)


class TextTable(tf.Module):
    """Numbers the strings of several vocabularies, each given with the number of its first.

    As in ``Vocabulary``, a string is known by a 63-bit hash. In the vocabularies named by
    ``padded``, the empty string is PADDING.
    """

    ABSENT, PADDING = -1, -2

    def __init__(
        self, parts: Mapping[int, tuple[Vocabulary, int]], padded: Sequence[int] = ()
    ) -> None:
        super().__init__()
        size = sum(len(values) + 1 for values, _ in parts.values())
        self._table = tf.lookup.experimental.DenseHashTable(
            tf.int64,
            tf.int64,
            default_value=self.ABSENT,
            empty_key=-1,
            deleted_key=-2,
            initial_num_buckets=2 << max(size, 1).bit_length(),
        )
        for part, (values, first) in parts.items():
            keys = _keys(tf.constant(values.strings(), tf.string), _salts([part]))
            self._table.insert(keys, first + np.arange(len(values)))
        for part in padded:
            self._table.insert(_keys([""], _salts([part])), np.array([self.PADDING]))

    def find(self, text: Tensor, parts: Sequence[int]) -> Tensor:
        """The numbers of a matrix of strings, with a vocabulary for each row, or one for all."""
        salts = _salts(parts)
        keys = _keys(text, salts[:, None])
        numbers = tf.reshape(self._table.lookup(tf.reshape(keys, [-1])), tf.shape(keys))
        # The patterns are slow, and a string that was found is normal already.
        places = tf.where(numbers == self.ABSENT)
        text = tf.gather_nd(text, places)
        untidy = tf.where(tf.strings.regex_full_match(text, _UNTIDY))
        text, places = tf.gather_nd(text, untidy), tf.gather_nd(places, untidy)
        for pattern, replacement in _NORMALISING.items():
            text = tf.strings.regex_replace(text, pattern, replacement)
        salts = tf.gather(salts, places[:, 0] % len(parts))
        return tf.tensor_scatter_nd_update(numbers, places, self._table.lookup(_keys(text, salts)))


def _salts(parts: Sequence[int]) -> Positions:
    """A 63-bit number for each vocabulary, to keep its keys apart from the others'."""
    return np.array([part * 0x9E3779B97F4A7C15 % _HASHES for part in parts], np.int64)


def _keys(text: Tensor, salts: Tensor) -> Tensor:
    # TensorFlow promises that this hash never changes.
    return tf.bitwise.bitwise_xor(tf.strings.to_hash_bucket_fast(text, _HASHES), salts)
