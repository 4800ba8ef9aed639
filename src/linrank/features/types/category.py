"""Categories and ids: a feature for each common value. And titles, which are only shown."""

from __future__ import annotations

import re
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Any, Self, cast

import numpy as np

from linrank import defaults
from linrank.config import FeatureOptions
from linrank.features.columns import Categories, ColumnSpec
from linrank.features.spellings import (
    GLANCE,
    MISSING_IDS,
    BadCell,
    mark_in_file,
    plain_number,
    plain_numbers,
    refuse_nested,
    spelled,
    text_of,
)
from linrank.features.tallies import TextTally
from linrank.features.types.base import (
    MISSING,
    RARE,
    ColumnType,
    Field,
    Indices,
    Sample,
    VocabularyField,
)
from linrank.features.types.number import look_like_codes
from linrank.features.vocabulary import KeyIndex, Text, Vocabulary, merge
from linrank.kernels.rows import Doubles, Positions
from linrank.progress import logger
from linrank.runtime import pl
from linrank.storage import stored

# Matched against a name's words, in lower case and joined by spaces.
_ID_NAME = re.compile(
    r"\b(ids?|uid|uuid|guid|sku|code|zip|zipcode|postcode|hash|category|type)$|^onehot |编号$"
    r"|^(user|item|movie|product|session|customer|ad)(id)?$|\b(invoice|order|receipt) no$"
)
_WITH_UNIT = r"^-?\d[\d.,]*( ?%| \p{L}{1,4})$"

_ROUNDED_ID = r"^-?\d(\.\d+)?[eE]\+(1[1-9]|[2-9]\d)$"  # As spreadsheets and pandas leave long ids.
_LONG_INTEGER = 1e9
_FEW_NUMBERS, _FEW_WORDS = 20, 3  # More numbers than this, beside so few words, are a quantity.


@stored("category field")
@dataclass(frozen=True, eq=False)
class CategoryField(VocabularyField):
    column: str
    values: Vocabulary = field(default_factory=lambda: Vocabulary.of(Text.of([])))

    @property
    def value_keys(self) -> Positions:
        return self.values.keys

    @property
    def size(self) -> int:
        return 1 + len(self.values)

    def with_values(self, kept: Positions, new_keys: Positions, tally: TextTally) -> Self:
        new = tally.spell(new_keys)
        return replace(self, values=merge([self.values.take(kept), new])[0] if len(kept) else new)

    def encode(self, column: Any) -> Indices:
        indices = self.values.find(column.values, column.codes)
        indices += 1
        return indices

    def describe(self, index: int) -> str:
        return (self.values[index - 1] or MISSING) if index else RARE


class CategoryType(ColumnType):
    kind = "category"
    is_verbatim = False  # Otherwise, a value that spells a number stands for that number.

    def detect(self, sample: Sample) -> str | None:
        if sample.numbers is not None:
            return _why_codes(sample, sample.numbers)
        if sample.text is None:
            is_number = sample.values.dtype == pl.Duration or sample.values.dtype.is_float()
            return None if is_number else "labels" if len(sample.values) else "no values"
        glance = sample.text.head(defaults.FIRST_VALUES)
        numbers, words = sample.glance
        has_units = glance.str.contains(_WITH_UNIT).all() and sample.text.n_unique() > _FEW_NUMBERS
        if has_units or (numbers.n_unique() > _FEW_NUMBERS and 0 < words.n_unique() <= _FEW_WORDS):
            logger.warning(
                "Column %r is read as categories, since it has values such as %r. "
                "To have it read as numbers, write only numbers and empty cells.",
                sample.name,
                (glance if has_units else words)[0][:60],
            )
            return "numbers with text"
        return "text"

    def for_file(self, head: pl.Series, spec: ColumnSpec, file_mark: str | None) -> ColumnSpec:
        """It is left with a decimal mark only if its numbers must be written anew."""
        is_plain = spec.decimal is None or not head.head(GLANCE).str.contains(r"\d[,\s]\d").any()
        return replace(spec, decimal=None if is_plain else mark_in_file(head, spec, file_mark))

    def parse(self, series: pl.Series, spec: ColumnSpec) -> Any:
        """Find the distinct values first: only they need to be spelled and normalised."""
        refuse_nested(series, spec)
        # The hashes are never stored, so they may vary with Polars' version.
        codes, firsts = KeyIndex().add(series.hash().to_numpy(writable=True).view(np.int64))
        distinct = series.gather(firsts)
        if distinct.dtype.is_float():
            distinct = distinct.fill_nan(None)
        if not self.is_verbatim:
            for code in _are_rounded(distinct).arg_true().head(1):
                fault = (
                    "a float too large to be an exact id; store the column as integers or as text"
                )
                raise BadCell(series, int(firsts[code]), fault)
            if distinct.dtype == pl.String and spec.decimal is not None:
                distinct = plain_numbers(distinct, spec.decimal)
        text = spelled(distinct)
        if spec.is_id and not distinct.dtype.is_numeric():
            text = text.set(text.str.strip_chars().is_in(MISSING_IDS).fill_null(False), "")
        normal = Categories.of(_text(text))
        unmerged = len(normal.values) == len(normal.codes)
        return Categories(normal.values, codes if unmerged else normal.codes.take(codes))

    def parse_values(self, values: Sequence[Any], spec: ColumnSpec) -> Any:
        if spec.decimal and not self.is_verbatim:
            values = [plain_number(v, spec.decimal) if type(v) is str else v for v in values]
        if spec.is_id:
            values = ["" if type(v) is str and v.strip() in MISSING_IDS else v for v in values]
        return Categories.of(text_of(values))

    def new_tally(self, options: FeatureOptions) -> TextTally:
        return TextTally(options.max_values, options.min_count)

    def count(self, tally: TextTally, column: Any) -> None:
        tally.add_column(column)

    def fields(self, spec: ColumnSpec, tally: Any, options: FeatureOptions) -> list[Field]:
        return [CategoryField(spec.name).fitted({spec.name: tally}, options)]


class ShownType(CategoryType):
    """Text that is kept to be shown, and is no feature."""

    kind, is_verbatim = "shown", True

    def detect(self, sample: Sample) -> None:
        return None


def as_written(series: pl.Series, is_id: bool = False) -> Categories:
    spec = ColumnSpec(series.name, ShownType.kind, is_id=is_id)
    return cast(Categories, ShownType().parse(series, spec))


def is_named_as_id(sample: Sample) -> bool:
    return bool(_ID_NAME.search(" ".join(sample.words)))


def _why_codes(sample: Sample, numbers: Doubles) -> str | None:
    if (numbers != np.floor(numbers)).any():
        return None
    if is_named_as_id(sample):
        return "named as an id"
    if sample.values.dtype == pl.String and sample.values.str.contains(r"^0\d").any():
        return "leading zeros"
    if np.median(np.abs(numbers)) >= _LONG_INTEGER:
        # Rounded, they can tell no ids apart, but still have an order.
        return None if _are_rounded(sample.values).any() else "long integers"
    return (
        "integer codes" if look_like_codes(numbers) and _keep_their_frequencies(numbers) else None
    )


def _keep_their_frequencies(integers: Doubles) -> bool:
    """Whether a value that is commoner than the next stays so. A running count's only pauses."""
    values, codes = np.unique(integers, return_inverse=True)
    halves = np.array_split(codes, 2)
    early, late = (np.diff(np.sqrt(np.bincount(half, minlength=len(values)))) for half in halves)
    early, late = (np.diff(steps) for steps in (early, late))  # A smooth decline is no evidence.
    return bool(early @ late > 0.3 * np.sqrt((early @ early) * (late @ late)))


def _text(strings: pl.Series) -> Text:
    strings = strings.fill_null("")
    return Text.packed(strings.str.join("").cast(pl.Binary)[0], strings.str.len_bytes().to_numpy())


def _are_rounded(values: pl.Series) -> pl.Series:
    if values.dtype == pl.String:
        return values.str.contains(_ROUNDED_ID)
    if values.dtype.is_float():
        return values.abs() >= (2.0**53 if values.dtype == pl.Float64 else 2.0**24)
    return pl.Series(dtype=pl.Boolean)
