"""What a solver takes and what it gives back."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import cached_property
from typing import Protocol

import numpy as np

from linrank.kernels.rows import Codes, Doubles, Positions, Rows
from linrank.model.storage import Arrays
from linrank.model.weights import Task, Weights
from linrank.solvers.settings import Settings

_USUAL_LENGTH = 16


@dataclass(frozen=True, eq=False)
class Examples:
    """Rows in memory, with labels (0 or 1, class numbers, or values) and optional weights."""

    rows: Rows
    labels: Doubles
    weights: Doubles | None = None

    @property
    def n_rows(self) -> int:
        return len(self.labels)

    @cached_property
    def mean_label(self) -> float:
        return float(np.average(self.labels, weights=self.weights))

    def take(self, chosen: Positions) -> "Examples":
        weights = None if self.weights is None else self.weights[chosen]
        return Examples(self.rows.take(chosen), self.labels[chosen], weights)

    def chunks(self, random: np.random.Generator) -> Iterator["Examples"]:
        yield self


class ExampleSource(Protocol):
    """Examples that may be too many for memory. ``Examples`` is the source of one chunk."""

    @property
    def n_rows(self) -> int: ...

    @property
    def mean_label(self) -> float: ...

    def chunks(self, random: np.random.Generator) -> Iterator[Examples]:
        """Every row once, in chunks that are each a fair sample of the whole."""


@dataclass(frozen=True, eq=False)
class Problem:
    """Examples to learn from, and their shape. Without ``validation``, a solver draws its own."""

    task: Task
    n_features: int
    examples: ExampleSource
    outputs: int = 1
    fields: Codes | None = None  # [feature], numbered from 0
    validation: Examples | None = None

    @property
    def n_fields(self) -> int:
        return 1 if self.fields is None else int(self.fields.max(initial=0)) + 1

    @cached_property
    def row_length(self) -> float:
        """The mean number of entries in a row, and 1 at least. A stream is read to find it."""
        if (sample := self.sample()).n_rows:
            return max(sample.rows.n_entries / sample.n_rows, 1)
        return _USUAL_LENGTH if self.fields is None else self.n_fields

    def sample(self) -> Examples:
        """A fair sample of the rows, which is empty if they are on a cluster."""
        no_rows = Rows(np.zeros(1, np.int64), np.zeros(0, np.int32), None)
        return next(self.examples.chunks(np.random.default_rng(0)), Examples(no_rows, np.zeros(0)))


@dataclass(frozen=True, eq=False)
class Fit:
    """``settings`` has every choice filled in, so fitting with it again involves no search."""

    weights: Weights
    settings: Settings
    history: list[dict[str, float]] = field(default_factory=list)  # One entry a pass.
    state: Arrays = field(default_factory=dict)  # What the optimiser needs to go on.


def held_out_mask(n_rows: int, share: float, seed: int) -> np.ndarray:
    """Mark a random share of the rows."""
    mask = np.zeros(n_rows, bool)
    mask[np.random.default_rng(seed).permutation(n_rows)[: round(n_rows * share)]] = True
    return mask
