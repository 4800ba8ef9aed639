"""Crosses: a feature for each common pair of two other fields' features."""

import dataclasses
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from itertools import combinations, product
from typing import Self

import numpy as np

from linrank.config import FeatureOptions
from linrank.errors import InputError
from linrank.features.columns import matching, without_repeats
from linrank.features.types.base import RARE, Field, Indices, KeyedValues
from linrank.kernels.rows import Positions, Rows, offsets_of
from linrank.storage import stored

MAX_CROSSES = 2000


@stored("cross field")
@dataclass(frozen=True, eq=False)
class CrossField(KeyedValues):
    name: str = ""
    parents: Sequence[int] = ()
    # left << 32 | right
    keys: Positions = dataclasses.field(default_factory=lambda: np.zeros(0, np.int64))

    pairs_parents = True

    def encode(self, *parents: Indices) -> Indices:
        keys, pairs = pair_up(*parents)
        if pairs is None:
            return self.find(keys)
        return without_repeats(pairs._replace(features=self.find(keys)), self.size)

    def describe(self, index: int) -> str:
        return RARE

    def parent_indices(self, index: int) -> Sequence[int]:
        return divmod(int(self.keys[index - 1]), 1 << 32) if index else ()

    def renumbered(self, moved: Callable[[Positions], Positions]) -> Self:
        return replace(self, keys=moved(self.keys))


def as_rows(indices: Indices) -> Rows:
    return (
        indices if isinstance(indices, Rows) else Rows(np.arange(len(indices) + 1), indices, None)
    )


def pair_up(left: Indices, right: Indices) -> tuple[Positions, Rows | None]:
    """The key of each pair of a row's left and right indices.

    If either side has lists, the rows that hold the pairs come too, with the values' products.
    """
    if not isinstance(left, Rows) and not isinstance(right, Rows):
        return left.astype(np.int64) << 32 | right, None
    left, right = as_rows(left), as_rows(right)
    rows = left.row_numbers()
    partners = right.take(rows)
    lengths = np.diff(partners.offsets)
    keys = np.repeat(left.features.astype(np.int64) << 32, lengths) | partners.features
    values = np.repeat(left.dense_values(), lengths) * partners.dense_values()
    offsets = offsets_of(np.diff(left.offsets) * np.diff(right.offsets))
    return keys, Rows(offsets, partners.features, values)


def plan_crosses(fields: Sequence[Field], options: FeatureOptions) -> list[list[CrossField]]:
    """Crosses with no pairs yet, in levels, numbered as they will follow ``fields``.

    A cross of three columns is the first two's cross, crossed with the third, a level later.
    """
    names = [field.name for field in fields]
    numbers: dict[frozenset[int], int] = {}
    levels, chains = [], _chains(fields, options)
    while chains:
        level = []
        for left, right, *_ in chains:
            if frozenset((left, right)) not in numbers:
                numbers[frozenset((left, right))] = len(names)
                names.append(f"{names[left]}×{names[right]}")
                level.append(CrossField(names[-1], [left, right]))
        levels.append(level)
        chains = [(numbers[frozenset(chain[:2])], *chain[2:]) for chain in chains if chain[2:]]
    return levels


def _chains(fields: Sequence[Field], options: FeatureOptions) -> list[tuple[int, ...]]:
    """The fields of each cross. A time column stands for both its hour and its weekday."""
    numbers: dict[str, list[int]] = {}
    own = {field.name for field in fields}
    for number, field in enumerate(fields):
        # A column that has a field of its own name stands for that one alone.
        for name in {field.name, field.name if field.column in own else field.column}:
            numbers.setdefault(name, []).append(number)
    chains: list[tuple[int, ...]] = []
    for names in options.crosses():
        if names == ["all"]:
            chains += combinations(range(len(fields)), 2)
        elif len(set(names)) < max(len(names), 2):
            raise InputError(f"cannot cross {','.join(names)}; name two or more different columns")
        else:
            chains += product(*(numbers[matching(name, sorted(numbers))[0]] for name in names))
    if len(chains) > MAX_CROSSES:
        raise InputError(
            f"{len(chains)} crosses pass the limit of {MAX_CROSSES}; use FM, or name fewer"
        )
    return chains
