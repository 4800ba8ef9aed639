"""Strings in bulk, and the lookups that turn them into codes."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from linrank.kernels.ranking import LONGEST_INTEGER, spell_integers
from linrank.kernels.rows import Codes, Positions, look_up, offsets_of
from linrank.kernels.text import (
    ABSENT,
    PADDING,
    Bytes,
    add_keys,
    find_keys,
    fingerprint,
    gather,
    normalise,
    split_lists,
)
from linrank.storage import are_offsets_to, is_array, stored


class KeyIndex:
    """Numbers distinct 64-bit keys from 0, in the order in which they first come."""

    def __init__(self, keys: Positions | None = None) -> None:
        self.keys: Positions = np.empty(0, np.int64)
        self._rebuild(0 if keys is None else len(keys))
        if keys is not None:
            self.add(keys)

    def find(self, keys: Positions) -> Codes:
        """Each key's code, or −1."""
        codes = np.empty(len(keys), np.int32)
        find_keys(self._table, keys, codes)
        return codes

    def add(self, keys: Positions) -> tuple[Codes, Positions]:
        """Each key's code, and the positions at which new keys first stand."""
        codes = np.empty(len(keys), np.int32)
        found, position = [], 0
        while True:
            known, firsts = len(self.keys), np.empty(len(self._table) // 2, np.int64)
            position, size = add_keys(self._table, known, keys, position, codes, firsts)
            found.append(firsts[known:size])
            self.keys = np.concatenate([self.keys, keys[firsts[known:size]]])
            if position == len(keys):
                return codes, np.concatenate(found)
            self._rebuild(min(4 * size, size + len(keys) - position))

    def _rebuild(self, room: int) -> None:
        self._table = np.zeros((2 << max(room - 1, 255).bit_length(), 2), np.int64)
        keys, self.keys = self.keys, self.keys[:0]
        if len(keys):
            self.add(keys)


class Text(NamedTuple):
    """Strings as spans of one buffer of UTF-8."""

    data: Bytes
    starts: Positions
    ends: Positions

    @classmethod
    def of(cls, strings: Sequence[str]) -> "Text":
        joined = "".join(strings)
        pieces = strings if joined.isascii() else [s.encode(errors="replace") for s in strings]
        lengths = np.fromiter(map(len, pieces), np.int64, len(strings))
        return cls.packed(joined.encode(errors="replace"), lengths)

    @classmethod
    def packed(cls, data: bytes | Bytes, lengths: Any) -> "Text":
        """Strings of these byte lengths, one after another in ``data``."""
        padded = np.zeros(len(data) + PADDING, np.uint8)
        padded[: len(data)] = np.frombuffer(data, np.uint8)
        offsets = offsets_of(lengths)
        return cls(padded, offsets[:-1], offsets[1:])

    @classmethod
    def of_integers(cls, numbers: Positions) -> "Text":
        data = np.empty(len(numbers) * LONGEST_INTEGER + PADDING, np.uint8)
        text = cls(data, np.empty_like(numbers), np.empty_like(numbers))
        spell_integers(numbers, *text)
        return text

    @classmethod
    def of_rows(cls, matrix: NDArray[Any]) -> "Text":
        """Each row's bytes, which are no UTF-8, but can be keyed and counted as strings are."""
        data = np.ascontiguousarray(matrix).reshape(-1).view(np.uint8)
        return cls.packed(data, np.full(len(matrix), matrix.itemsize * matrix.shape[1]))

    def take(self, chosen: Any) -> "Text":
        return Text(self.data, self.starts[chosen], self.ends[chosen])

    def normalised(self) -> "Text":
        """Without surrounding blanks, with 17.0 cut to 17, and with TRUE in lower case."""
        narrowed = Text(self.data.copy(), self.starts.copy(), self.ends.copy())
        normalise(*narrowed)
        return narrowed

    def keys(self) -> Positions:
        """A key per string, the same in every process and version."""
        keys = np.empty(len(self.starts), np.int64)
        fingerprint(*self, keys)
        return keys

    def split(self) -> tuple["Text", Positions]:
        """The items of lists written ``a|b`` or ``[a, b]``, and where each list starts."""
        offsets = np.zeros(len(self.starts) + 1, np.int64)
        split_lists(*self, offsets, np.empty((2, 0), np.int64))
        spans = np.empty((2, offsets[-1]), np.int64)
        split_lists(*self, offsets, spans)
        return Text(self.data, spans[0], spans[1]), offsets


@stored("vocabulary")
@dataclass(frozen=True, eq=False)
class Vocabulary:
    """Distinct strings, numbered from 0: string i is ``data[offsets[i]:offsets[i + 1]]``."""

    data: Bytes
    offsets: Positions

    @classmethod
    def of(cls, distinct: Text) -> "Vocabulary":
        offsets = offsets_of(distinct.ends - distinct.starts)
        data = np.zeros(offsets[-1] + PADDING, np.uint8)
        gather(distinct.data, distinct.starts, offsets, data)
        return cls(data, offsets)

    def is_sound(self) -> bool:
        if not (
            is_array(self.data, np.uint8, None)
            and are_offsets_to(self.offsets, len(self.data) - PADDING)
        ):
            return False
        is_ascii = len(self.data.tobytes().decode()) == len(self.data)
        return is_ascii or not (self.data[self.offsets] >> 6 == 0b10).any()  # No letter is cut.

    def __len__(self) -> int:
        return len(self.offsets) - 1

    def __getitem__(self, code: int) -> str:
        return self.data[self.offsets[code] : self.offsets[code + 1]].tobytes().decode()

    def strings(self) -> list[str]:
        data, offsets = self.data.tobytes(), self.offsets.tolist()
        return [data[offsets[code] : offsets[code + 1]].decode() for code in range(len(self))]

    @property
    def text(self) -> Text:
        return Text(self.data, self.offsets[:-1], self.offsets[1:])

    @property
    def filled(self) -> NDArray[np.bool_]:
        """Which strings are not the empty one, which stands for a missing value."""
        return np.diff(self.offsets) > 0

    @cached_property
    def keys(self) -> Positions:
        return self.text.keys()

    @cached_property
    def index(self) -> KeyIndex:
        return KeyIndex(self.keys)

    def take(self, chosen: Any) -> "Vocabulary":
        return Vocabulary.of(self.text.take(chosen))

    def find(self, values: "Vocabulary", codes: Codes) -> Codes:
        """The code here of each ``values[code]``, or −1."""
        if len(codes) < len(values):
            return self.search(values.keys[codes])
        return look_up(self.search(values.keys), codes)

    def search(self, keys: Positions) -> Codes:
        """Each key's code, or −1. The first search may be the only one, so it may just scan."""
        if len(keys) == 1 and "keys" not in self.__dict__:
            found = np.flatnonzero(self.keys == keys[0])
            return np.array([found[0] if len(found) else ABSENT], np.int32)
        return self.index.find(keys)


def intern(text: Text) -> tuple[Vocabulary, Codes]:
    """The distinct strings, in order of first appearance, and each string's code."""
    codes, firsts = KeyIndex().add(text.keys())
    return Vocabulary.of(text.take(firsts)), codes


def merge(vocabularies: Sequence[Vocabulary]) -> tuple[Vocabulary, list[Codes]]:
    """The union, and each vocabulary's codes in it."""
    data = b"".join(part.data[: part.offsets[-1]].tobytes() for part in vocabularies)
    lengths = np.concatenate([np.diff(part.offsets) for part in vocabularies])
    union, codes = intern(Text.packed(data, lengths))
    return union, np.split(codes, np.cumsum([len(part) for part in vocabularies])[:-1])
