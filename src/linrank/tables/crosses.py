"""Which crosses of fields the options ask for."""

from collections.abc import Sequence
from itertools import combinations, product

import numpy as np

from linrank.errors import InputError
from linrank.model.fields import CodeField, CrossField, Field
from linrank.tables.options import FeatureOptions
from linrank.tables.specs import matching

MAX_CROSSES = 2000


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
                level.append(CrossField(names[-1], [left, right], np.zeros(0, np.int64)))
        levels.append(level)
        chains = [(numbers[frozenset(chain[:2])], *chain[2:]) for chain in chains if chain[2:]]
    return levels


def _chains(fields: Sequence[Field], options: FeatureOptions) -> list[tuple[int, ...]]:
    """The fields of each cross. A time column stands for both its hour and its weekday."""
    numbers: dict[str, list[int]] = {}
    for number, field in enumerate(fields):
        whole = field.name if isinstance(field, CodeField) else getattr(field, "column", field.name)
        for name in {field.name, whole}:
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
