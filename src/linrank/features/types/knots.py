"""Numbers shared between neighbouring knots, so that the score is continuous in them."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Self

import numpy as np

from linrank.durations import duration_text
from linrank.features.columns import Numbers, Statistics
from linrank.features.types.base import MISSING, Field
from linrank.kernels.history import KNOTS, share_between_knots
from linrank.kernels.rows import Codes, Rows, offsets_of
from linrank.storage import is_array, stored


@stored("knot field", version=2)
@dataclass(frozen=True, eq=False)
class KnotField(Field):
    """For a column of one number a row, or of several with these ``names``.

    Each has an index for when it is missing, and then one for each knot. A row whose first number
    is missing has only index 0 or, if the field ``is_sparse``, none.
    """

    column: str
    knots: Any  # [number, KNOTS + 1]: rising, and padded with infinity
    names: Sequence[str] = ("",)
    is_sparse: bool = False
    value: float = 1.0  # What a number's two knots share.

    @classmethod
    def at_quantiles(cls, column: str, sample: Any, count: int, **rest: Any) -> Self:
        """``sample`` is [row, number]."""
        knots = np.full((sample.shape[1], KNOTS + 1), np.inf, sample.dtype)
        for own, values in zip(knots, sample.T, strict=True):
            values = np.sort(values[np.isfinite(values)])
            if len(distinct := values[np.diff(values, prepend=-np.inf) > 0]) > count:
                distinct = np.unique(values[np.linspace(0, len(values) - 1, count).astype(int)])
            own[: max(len(distinct), 1)] = distinct if len(distinct) else 0
        return cls(column, knots, **rest)

    def is_sound(self) -> bool:
        knots = self.knots
        return (
            any(is_array(knots, dtype, len(self.names), KNOTS + 1) for dtype in "fd")
            and bool(np.isfinite(knots[:, 0]).all() and (knots[:, -1] == np.inf).all())
            and bool((knots[:, 1:] >= knots[:, :-1]).all())
        )

    @cached_property
    def firsts(self) -> Codes:
        """Each number's first index, and then the size."""
        return offsets_of(1 + np.isfinite(self.knots).sum(axis=1)).astype(np.int32)

    @property
    def size(self) -> int:
        return int(self.firsts[-1])

    @property
    def usual_entries(self) -> int:
        return 2 * len(self.names)

    def encode(self, column: Numbers | Statistics) -> Rows:
        numbers = column.values.reshape(-1, len(self.names)).astype(self.knots.dtype, copy=False)
        blank = -1 if self.is_sparse else 0
        room = 2 * numbers.size + 1
        rows = Rows(
            np.zeros(len(numbers) + 1, np.int64), np.empty(room, "i4"), np.empty(room, "f4")
        )
        share_between_knots(numbers, self.knots, self.firsts, blank, np.float32(self.value), rows)
        end = rows.offsets[-1]
        return Rows(rows.offsets, rows.features[:end], rows.dense_values()[:end])

    def describe(self, index: int) -> str:
        if not index:
            return MISSING
        number = int(self.firsts.searchsorted(index, "right")) - 1
        knot = index - self.firsts[number] - 1
        name, value = self.names[number], float(self.knots[number, max(knot, 0)])
        near = duration_text(value) if name.startswith("time") else f"{value:.4g}"
        return f"{name} {MISSING if knot < 0 else f'near {near}'}".strip()
