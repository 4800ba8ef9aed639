"""Titles and descriptions: a feature for each common word.

Chinese has no spaces to split on, so its words are each character and each pair of neighbours.
That needs no dictionary, and a SavedModel can do the same with stock ops.
"""

from __future__ import annotations

from dataclasses import dataclass
from functools import cache
from typing import Any
from unicodedata import ucd_3_2_0  # It never changes, so nor do a saved model's words.
from weakref import WeakKeyDictionary

import numpy as np

from linrank import defaults
from linrank.config import FeatureOptions
from linrank.features.columns import Categories, ColumnSpec, Lists
from linrank.features.tallies import TextTally
from linrank.features.types.base import Field, Sample
from linrank.features.types.category import ShownType
from linrank.features.types.tags import TagsField
from linrank.features.vocabulary import Text, Vocabulary
from linrank.kernels.rows import Codes, Rows
from linrank.kernels.text import PADDING, SPACE, split_words
from linrank.storage import stored

_HAN_AND_HANGUL = range(0x3400, 0xA000), range(0xAC00, 0xD7A4)
_OTHER_SCRIPTS = range(0x3400), range(0xF900, 0xFFFF)
_ACCENTS = dict.fromkeys(range(0x300, 0x370))  # Dropped, since é may be one character or two.
_WORDS = WeakKeyDictionary[Vocabulary, Lists]()


@stored("text field", version=2)
@dataclass(frozen=True, eq=False)
class TextField(TagsField):
    """A text's words are its tags."""

    def encode(self, column: Any) -> Rows:
        texts = column.lean()
        return super().encode(words_of(texts.values)).take(texts.codes.astype(np.int64))


class TextType(ShownType):
    """It is kept as it was written, so that it can be shown too."""

    kind, is_multivalued, may_be_title = "text", True, True

    def spec(self, sample: Sample, reason: str) -> ColumnSpec:
        return ColumnSpec(sample.name, self.kind, reason)

    def most_features(self, value: Any, spec: ColumnSpec) -> int:
        return len(words_of(Vocabulary.of(Text.of([str(value)]))).items)

    def count(self, tally: TextTally, column: Categories) -> None:
        texts = column.lean()
        words = words_of(texts.values)
        rows = np.repeat(texts.counts(), np.diff(words.offsets))
        counts = np.bincount(words.items.codes, rows, len(words.items.values))
        tally.add_values(words.items.values, counts.astype(np.int64))

    def fields(self, spec: ColumnSpec, tally: Any, options: FeatureOptions) -> list[Field]:
        return [TextField(spec.name).fitted({spec.name: tally}, options)]


def words_of(texts: Vocabulary) -> Lists:
    """Each text's distinct words, in lower case. Counting and each fit ask for the same ones."""
    if (words := _WORDS.get(texts)) is None:
        words = _WORDS[texts] = _split(texts)
    return words


def _split(texts: Vocabulary) -> Lists:
    n_bytes = int(texts.offsets[-1])
    # Room for the worst case. Pages that are never written take no memory.
    data, spans = np.zeros(2 * n_bytes + PADDING, np.uint8), np.empty((2, n_bytes), np.int64)
    offsets = np.zeros(len(texts) + 1, np.int64)
    split_words(texts.data, texts.offsets, letters(), data, offsets, spans)
    starts, ends = spans[:, : offsets[-1]]
    return Lists.of(Text(data[: ends.max(initial=0) + PADDING], starts, ends), offsets)


def share_words(texts: Vocabulary) -> bool:
    """Whether words tie these texts to each other. Those of codes and web addresses do not."""
    words = words_of(texts)
    counts = words.items.counts()
    tying = counts[(counts > 1) & (2 * counts <= len(texts))]
    return bool(tying.sum() > defaults.SHARED_WORDS * len(texts))


@cache
def letters() -> Codes:
    """For each code point up to U+FFFF, the one that a word has for it, a space, or 0 for none."""
    table = np.full(0x10000, SPACE, np.int32)
    for block in _HAN_AND_HANGUL:
        table[block.start : block.stop] = np.arange(block.start, block.stop)
    for block in _OTHER_SCRIPTS:
        table[block.start : block.stop] = list(map(_letter, block))
    return table


def _letter(code: int) -> int:
    if code in _ACCENTS:
        return 0
    category = ucd_3_2_0.category(chr(code))[0]
    # The earlier marks are vowels, and the later ones adorn symbols.
    if category not in ("LNM" if code < 0x2000 else "LN"):
        return SPACE
    parts = ucd_3_2_0.normalize("NFKD", chr(code)).translate(_ACCENTS)
    plain = ucd_3_2_0.normalize("NFC", parts).lower()
    return ord(plain) if len(plain) == 1 and plain <= "\uffff" else code
