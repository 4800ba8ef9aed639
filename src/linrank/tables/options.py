"""What a user may say about how columns become features."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

import numpy as np

from linrank.errors import InputError
from linrank.model.schema import Kind
from linrank.tables.binning import DEFAULT_BINS


@dataclass(frozen=True)
class FeatureOptions:
    """Each list holds column names; one string may hold several, split by commas."""

    ignore: Sequence[str] = ()
    categorical: Sequence[str] = ()
    numeric: Sequence[str] = ()
    tags: Sequence[str] = ()
    timestamps: Sequence[str] = ()
    show: Sequence[str] = ()  # Item columns, such as titles, to show in rankings and not learn.
    cross: Sequence[str | Sequence[str]] | Literal["all"] = ()
    min_count: int = 2  # A value with fewer rows takes its column's shared slot.
    max_values: int = 5_000_000  # Per column: only the commonest get a slot of their own.
    bins: int = DEFAULT_BINS

    def __post_init__(self) -> None:
        for name, lowest in (("min_count", 1), ("max_values", 1), ("bins", 2)):
            if not isinstance(value := getattr(self, name), int | np.integer) or value < lowest:
                raise InputError(f"{name} is {value!r}; give a whole number of {lowest} or more")

    def kinds(self) -> list[tuple[str, Kind | None]]:
        """The columns whose kind is given; None is for those to ignore."""
        groups: dict[Kind | None, Sequence[str]] = {
            None: self.ignore,
            "category": self.categorical,
            "number": self.numeric,
            "tags": self.tags,
            "time": self.timestamps,
            "shown": self.show,
        }
        return [(name, kind) for kind, names in groups.items() for name in split_names(names)]

    def crosses(self) -> list[list[str]]:
        """The columns of each cross; ``["all"]`` stands for every pair."""
        given = [self.cross] if isinstance(self.cross, str) else self.cross
        return [split_names(names) for names in given]


def split_names(names: str | Sequence[str]) -> list[str]:
    listed = str(names).split(",") if isinstance(names, str | int) else names
    return [str(name).strip() for name in listed]  # pandas may name a column by a number.
