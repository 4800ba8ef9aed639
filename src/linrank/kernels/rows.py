"""The one sparse layout that kernels read."""

from collections.abc import Callable, Iterable
from functools import partial, reduce
from operator import iadd
from typing import Any, NamedTuple

import numpy as np
from numba import types
from numpy.typing import NDArray

from linrank.kernels.jit import inline, inline_by_type, kernel
from linrank.kernels.simd import prefetch
from linrank.runtime import by_slices, parallel_map, thread_count

Floats = NDArray[np.float32]
Doubles = NDArray[np.float64]
Codes = NDArray[np.int32]
Positions = NDArray[np.int64]

_ROWS_AHEAD = 8
_CODES_PER_CALL = 1 << 20
ROWS_PER_CALL = 1 << 16


class Rows(NamedTuple):
    """Compressed sparse rows. No feature stands twice in a row; their order is free.

    Row r holds ``features[offsets[r]:offsets[r + 1]]``. ``values`` is None when all are 1.
    """

    offsets: Positions
    features: Codes
    values: Floats | None

    @property
    def n_rows(self) -> int:
        return len(self.offsets) - 1

    @property
    def n_entries(self) -> int:
        return int(self.offsets[-1] - self.offsets[0])

    def take(
        self, chosen: Positions, n_jobs: int | None = 1, numbers: Codes | None = None
    ) -> "Rows":
        """A copy of the chosen rows, in that order. ``numbers`` gives the features new ones."""
        chosen = np.ascontiguousarray(chosen, np.int64)
        stops, starts = (take_numbers(self.offsets[end:], chosen, n_jobs) for end in (1, 0))
        taken = self.blank_like(offsets_of(stops - starts))
        by_slices(
            lambda span: _copy_rows(
                self, chosen[span], numbers, taken._replace(offsets=taken.offsets[span])
            ),
            len(chosen),
            ROWS_PER_CALL,
            n_jobs,
        )
        return taken

    def blank_like(self, offsets: Positions) -> "Rows":
        """Unfilled rows with these offsets, which have values if these rows do."""
        values = None if self.values is None else np.empty(offsets[-1], np.float32)
        return Rows(offsets, np.empty(offsets[-1], np.int32), values)

    def dense_values(self) -> Floats:
        """The values, spelled out even when all are 1."""
        return np.ones(len(self.features), np.float32) if self.values is None else self.values

    def row_numbers(self) -> Positions:
        """The row of each entry."""
        return np.repeat(np.arange(self.n_rows), np.diff(self.offsets))

    def feature_counts(self, n_features: int, n_jobs: int | None = 1) -> Positions:
        """In how many rows each feature stands."""
        # Each part has counts of its own, which must be worth adding up.
        parts = len(self.features) // max(4 * n_features, _CODES_PER_CALL)
        if (parts := min(parts, thread_count(n_jobs))) < 2:
            return count_codes(self.features, n_features)
        count = partial(count_codes, size=n_features)
        return reduce(iadd, parallel_map(count, np.array_split(self.features, parts), n_jobs))


def offsets_of(lengths: NDArray[Any]) -> Positions:
    """Where each of these consecutive runs starts, and where the last one ends."""
    offsets = np.zeros(len(lengths) + 1, np.int64)
    np.cumsum(lengths, out=offsets[1:])
    return offsets


def count_codes(codes: Codes, size: int) -> Positions:
    """``np.bincount``, without its 64-bit copy of the input."""
    counts = np.zeros(size, np.int64)
    _count(codes, counts)
    return counts


def look_up(table: Codes, codes: Codes, n_jobs: int | None = 1) -> Codes:
    """``table[codes]``, without NumPy's 64-bit copy of the codes."""
    found = np.empty(len(codes), np.int32)
    by_slices(
        lambda span: _look_up(table, codes[span], found[span]), len(codes), _CODES_PER_CALL, n_jobs
    )
    return found


def take_numbers(numbers: NDArray[Any], chosen: Positions, n_jobs: int | None) -> NDArray[Any]:
    """``numbers[chosen]``, on threads."""
    if len(chosen) <= ROWS_PER_CALL:
        return numbers[chosen]
    taken = np.empty(len(chosen), numbers.dtype)
    by_slices(
        lambda span: np.copyto(taken[span], numbers.take(chosen[span])),
        len(chosen),
        ROWS_PER_CALL,
        n_jobs,
    )
    return taken


def concatenate_rows(parts: Iterable[Rows], n_jobs: int | None = 1) -> Rows:
    """The parts' rows, in order. A generator's parts are freed as they are copied."""
    parts = list(parts)
    if len(parts) == 1:
        return parts[0]
    offsets = offsets_of(np.concatenate([np.diff(part.offsets) for part in parts]))
    whole = max(parts, key=lambda part: part.values is not None).blank_like(offsets)
    starts = offsets_of(np.array([part.n_entries for part in parts]))
    waiting = dict(enumerate(parts))
    del parts

    def copy(number: int) -> None:
        part, span = waiting.pop(number), slice(*starts[number : number + 2])
        whole.features[span] = part.features
        if whole.values is not None:
            whole.values[span] = 1 if part.values is None else part.values

    parallel_map(copy, list(waiting), n_jobs if offsets[-1] > _CODES_PER_CALL else 1)
    return whole


def side_by_side(first: Rows, second: Rows) -> Rows:
    """Each row of the first, with the entries of the same row of the second."""
    in_turn = np.arange(2 * first.n_rows).reshape(2, -1).T.ravel()
    both = concatenate_rows([first, second]).take(in_turn)
    return both._replace(offsets=both.offsets[::2].copy())


@inline
def entries(rows: Rows, row: int) -> range:
    """The positions of a row's entries. Unsigned, so that indexing skips its check for signs."""
    return range(np.uintp(rows.offsets[np.uintp(row)]), np.uintp(rows.offsets[np.uintp(row + 1)]))


@inline
def ends_of(rows: Rows, row: int) -> tuple[int, int]:
    """The positions of a row's first entry and its last."""
    return rows.offsets[np.uintp(row)], rows.offsets[np.uintp(row + 1)] - 1


@inline
def feature_at(rows: Rows, entry: Any) -> Any:
    return np.uint32(rows.features[entry])


@inline
def feature_ahead(rows: Rows, entry: Any, distance: int) -> Any:
    """The feature that comes ``distance`` entries later, to prefetch its weights."""
    ahead: Any = np.intp(entry) + distance
    return np.uint32(rows.features[np.uintp(min(ahead, len(rows.features) - 1))])


@inline
def prefetch_row(rows: Rows, order: Positions, position: int) -> None:
    """Start fetching a row that comes soon in this order."""
    last = len(order) - 1
    prefetch(rows.offsets, order[min(position + 2 * _ROWS_AHEAD, last)])
    coming = order[min(position + _ROWS_AHEAD, last)]
    for entry in range(rows.offsets[coming], rows.offsets[coming + 1] + 15, 16):
        prefetch(rows.features, entry)


def value_at(rows: Rows, entry: Any) -> Any:
    """An entry's value."""


def set_value(rows: Rows, entry: Any, value: Any) -> None:
    """Set an entry's value, if these rows store values."""


def has_values(rows: Rows) -> bool:
    """Known at compile time, so that work for values vanishes where all are 1."""
    return rows.values is not None


def _all_ones(rows_type: Any) -> bool:
    return isinstance(rows_type[Rows._fields.index("values")], types.NoneType)


@inline_by_type(has_values)
def _has_values(rows: Any) -> Callable[..., bool]:
    return (lambda rows: False) if _all_ones(rows) else (lambda rows: True)


@inline_by_type(value_at)
def _value_at(rows: Any, entry: Any) -> Callable[..., Any]:
    if _all_ones(rows):
        return lambda rows, entry: np.float32(1)
    return lambda rows, entry: rows.values[entry]


@inline_by_type(set_value)
def _set_value(rows: Any, entry: Any, value: Any) -> Callable[..., Any]:
    def write(rows: Any, entry: Any, value: Any) -> None:
        rows.values[entry] = value

    return (lambda rows, entry, value: None) if _all_ones(rows) else write


@kernel
def _copy_rows(rows: Rows, chosen: Positions, numbers: Codes | None, taken: Rows) -> None:
    for position in range(len(chosen)):
        prefetch_row(rows, chosen, position)
        target = np.uintp(taken.offsets[position])
        for entry in entries(rows, chosen[position]):
            feature = feature_at(rows, entry)
            taken.features[target] = feature if numbers is None else numbers[feature]
            set_value(taken, target, value_at(rows, entry))
            target += np.uintp(1)


@kernel
def _count(codes: Codes, counts: Positions) -> None:
    for position in range(len(codes)):
        counts[np.uint32(codes[position])] += 1


@kernel
def _look_up(table: Codes, codes: Codes, found: Codes) -> None:
    for position in range(len(codes)):
        found[position] = table[np.uint32(codes[position])]
