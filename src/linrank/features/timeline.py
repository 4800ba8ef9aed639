"""Events summed up by key, so that any key's past can be read as it stood at any moment."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Self

import numpy as np

from linrank.features.vocabulary import KeyIndex
from linrank.kernels.history import LAST, SCALES, accumulate, add_as_of, group_by_code
from linrank.kernels.rows import Codes, Doubles, Floats, Positions, count_codes, offsets_of
from linrank.storage import is_array, stored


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
    def in_order(cls, parts: Sequence[Self]) -> "Summaries":
        """Of their last events."""
        arrays = zip(*((part.keys, part.sums, part.marks) for part in parts), strict=True)
        whole = cls(*map(np.concatenate, arrays))
        return whole.take(np.argsort(whole.times, kind="stable"))

    def is_sound(self) -> bool:
        return (
            is_array(self.keys, np.int64, None)
            and is_array(self.sums, np.float32, len(self.keys), 2 * SCALES)
            and is_array(self.marks, np.float64, len(self.keys), 3)
        )

    @property
    def times(self) -> Doubles:
        return self.marks[:, LAST]

    def take(self, rows: Positions) -> "Summaries":
        return Summaries(self.keys.take(rows), self.sums.take(rows, 0), self.marks.take(rows, 0))

    def timeline(self, half_lives: Doubles) -> "Timeline":
        """Made once, since an archive outlasts many histories."""
        if not self._timelines:
            self._timelines.append(Timeline(self, half_lives))
        return self._timelines[0]


class Timeline:
    """For each key, a running summary at each of its events."""

    def __init__(self, summaries: Summaries, half_lives: Doubles) -> None:
        """The summaries must be in order of time."""
        self.index, self._rates = KeyIndex(), 1 / half_lives
        order, self.offsets = grouped(self.index.add(summaries.keys)[0], len(self.index.keys))
        self.running = summaries.take(order)
        accumulate(self.offsets, self._rates, self.running.sums, self.running.marks)

    def add_to(self, totals: Summaries, moments: Doubles) -> None:
        """Add each key's events up to its moment."""
        running, codes = (self.running.sums, self.running.marks), self.index.find(totals.keys)
        add_as_of(self.offsets, self._rates, running, codes, moments, (totals.sums, totals.marks))

    def latest(self, most: int) -> Summaries:
        """One summary for each key, in order of time. Past ``most``, the stalest go."""
        lasts = self.offsets[1:] - 1
        return self.running.take(
            lasts[np.argsort(self.running.times[lasts], kind="stable")[-most:]]
        )


def grouped(codes: Codes, n_codes: int) -> tuple[Positions, Positions]:
    """An order that brings equal codes together, and where each code then starts."""
    offsets, order = offsets_of(count_codes(codes, n_codes)), np.empty(len(codes), np.int64)
    group_by_code(codes, offsets.copy(), order)
    return order, offsets
