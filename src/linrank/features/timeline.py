"""Events summed up by key, so that any key's past can be read as it stood at any moment."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import NamedTuple, Self

import numpy as np

from linrank.features.vocabulary import KeyIndex
from linrank.kernels.history import (
    LAST,
    SCALES,
    Outcomes,
    accumulate,
    add_as_of,
    fold,
    group_by_code,
    summarise,
)
from linrank.kernels.rows import Codes, Doubles, Floats, Positions, count_codes, offsets_of
from linrank.runtime import spans
from linrank.storage import is_array, stored

ROWS_IN_CACHE = 1 << 14


@stored("summaries", version=2)
@dataclass(frozen=True, eq=False)
class Summaries:
    """``kernels.history`` says what a summary holds."""

    keys: Positions
    sums: Floats
    marks: Doubles
    _timelines: list["Timeline"] = field(default_factory=list, init=False)

    @classmethod
    def blank(cls, keys: Positions) -> Self:
        marks = np.full((len(keys), 3), -np.inf)
        marks[:, 0] = np.inf
        return cls(keys, np.zeros((len(keys), 2 * SCALES), np.float32), marks)

    @classmethod
    def joined(cls, parts: Sequence[Self]) -> Self:
        arrays = zip(*((part.keys, part.sums, part.marks) for part in parts), strict=True)
        return cls(*map(np.concatenate, arrays))

    def is_sound(self) -> bool:
        return (
            is_array(self.keys, np.int64, None)
            and is_array(self.sums, np.float32, len(self.keys), 2 * SCALES)
            and is_array(self.marks, np.float64, len(self.keys), 3)
        )

    @property
    def times(self) -> Doubles:
        return self.marks[:, LAST]

    @property
    def arrays(self) -> tuple[Floats, Doubles]:
        return self.sums, self.marks

    def take(self, rows: Positions) -> "Summaries":
        return Summaries(self.keys.take(rows), self.sums.take(rows, 0), self.marks.take(rows, 0))

    def latest(self, most: int) -> "Summaries":
        """Past ``most``, the stalest go."""
        if (n_spare := len(self.keys) - most) <= 0:
            return self
        is_kept = np.ones(len(self.keys), bool)
        is_kept[np.argpartition(self.times, n_spare - 1)[:n_spare]] = False
        return self.take(np.flatnonzero(is_kept))

    def folded(self, bursts: "Bursts", half_lives: Doubles) -> "Summaries":
        """This archive with more events, and still one summary for each key."""
        codes = self.timeline(half_lives).index.find(bursts.keys)
        new, fresh = np.flatnonzero(codes < 0), KeyIndex()
        codes[new] = len(self.keys) + fresh.add(bursts.keys[new])[0]
        totals = self.joined([self, self.blank(fresh.keys)])
        for start, stop in spans(len(codes), ROWS_IN_CACHE):
            part = bursts.take(np.arange(start, stop))
            fold(codes[start:stop], 1 / half_lives, part.arrays, totals.arrays)
        return totals

    def timeline(self, half_lives: Doubles) -> "Timeline":
        """Of an archive, whose keys are distinct. Made once, since it outlasts many histories."""
        if not self._timelines:
            offsets = np.arange(len(self.keys) + 1)
            running = replace(self)  # A cycle would keep a replaced archive in memory.
            self._timelines.append(Timeline(KeyIndex(self.keys), offsets, running, 1 / half_lives))
        return self._timelines[0]


class Bursts(NamedTuple):
    """Spans of events that have one key and one time, as a request's rows have for their user."""

    keys: Positions
    spans: tuple[Positions, Positions]  # Starts and stops.
    events: Outcomes
    prior: float  # An event whose label is above it is positive.

    def take(self, rows: Positions) -> Summaries:
        arrays = np.empty((len(rows), 2 * SCALES), np.float32), np.empty((len(rows), 3))
        summarise(self.events, self.spans, rows, self.prior, arrays)
        return Summaries(self.keys.take(rows), *arrays)


@dataclass(frozen=True, eq=False)
class Timeline:
    """For each key, a running summary at each of its events."""

    index: KeyIndex
    offsets: Positions
    running: Summaries
    rates: Doubles  # Halvings a second.

    @classmethod
    def of(cls, events: Bursts | Summaries, half_lives: Doubles) -> Self:
        """They must be in order of time."""
        index = KeyIndex()
        order, offsets = grouped(index.add(events.keys)[0], len(index.keys))
        running, rates = events.take(order), 1 / half_lives
        accumulate(offsets, rates, *running.arrays)
        return cls(index, offsets, running, rates)

    def add_to(self, totals: Summaries, moments: Doubles) -> None:
        """Add each key's events up to its moment."""
        codes = self.index.find(totals.keys)
        add_as_of(self.offsets, self.rates, self.running.arrays, codes, moments, totals.arrays)

    def latest(self, most: int) -> Summaries:
        """One summary for each key. Past ``most``, the stalest go."""
        return self.running.take(self.offsets[1:] - 1).latest(most)


def grouped(codes: Codes, n_codes: int) -> tuple[Positions, Positions]:
    """An order that brings equal codes together, and where each code then starts."""
    offsets, order = offsets_of(count_codes(codes, n_codes)), np.empty(len(codes), np.int64)
    group_by_code(codes, offsets.copy(), order)
    return order, offsets
