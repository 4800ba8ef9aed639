"""Decayed sums along each key's events, and numbers shared between knots.

A *summary* stands for some events of one key. Its ``sums`` are their weights and then their
weighted labels, at each half-life, decayed to the last event. Its ``marks`` are the times of the
first event, the last, and the last positive one, which is −∞ if there is none.
"""

import math
from typing import Any

import numpy as np

from linrank.kernels.jit import inline, kernel
from linrank.kernels.rows import Codes, Doubles, Floats, Positions, Rows
from linrank.kernels.simd import prefetch

FIRST, LAST, LAST_POSITIVE = range(3)
SCALES = 4  # Half-lives.
KNOTS = 16  # The most for one number.
FAINTEST = -60.0  # Halvings. Further decay would reach subnormal numbers, which are slow.
_AHEAD = 16

Outcomes = tuple[Doubles, Floats, Floats]  # Events' times, labels and weights.


@inline
def _kept(elapsed: float, rate: float) -> Any:
    exponent = np.float32(-elapsed * rate)
    return np.exp2(exponent) if exponent > FAINTEST else np.float32(0)


@inline
def _add_decayed(
    sums: Floats, row: Any, elapsed: float, rates: Doubles, totals: Floats, target: Any
) -> None:
    for scale in range(SCALES):
        kept = _kept(elapsed, rates[scale])
        totals[target, scale] += kept * sums[row, scale]
        totals[target, SCALES + scale] += kept * sums[row, SCALES + scale]


@inline
def _add_marks(marks: Doubles, row: Any, totals: Doubles, target: Any) -> None:
    totals[target, FIRST] = min(totals[target, FIRST], marks[row, FIRST])
    totals[target, LAST] = max(totals[target, LAST], marks[row, LAST])
    totals[target, LAST_POSITIVE] = max(totals[target, LAST_POSITIVE], marks[row, LAST_POSITIVE])


@kernel
def summarise(
    events: Outcomes,
    spans: tuple[Positions, Positions],
    chosen: Positions,
    prior: float,
    out: tuple[Floats, Doubles],
) -> None:
    """A summary for each chosen span of events. Those of a span have one time."""
    (times, labels, weights), (sums, marks) = events, out
    for row in range(len(chosen)):
        start, stop = spans[0][chosen[row]], spans[1][chosen[row]]
        weight, weighted, is_positive = np.float32(0), np.float32(0), False
        for event in range(np.uintp(start), np.uintp(stop)):
            weight, weighted = weight + weights[event], weighted + weights[event] * labels[event]
            is_positive |= labels[event] > np.float32(prior)
        for scale in range(SCALES):
            sums[row, scale], sums[row, SCALES + scale] = weight, weighted
        marks[row, FIRST] = marks[row, LAST] = times[start]
        marks[row, LAST_POSITIVE] = times[start] if is_positive else -math.inf


@kernel
def fold(
    codes: Codes, rates: Doubles, summaries: tuple[Floats, Doubles], totals: tuple[Floats, Doubles]
) -> None:
    """Add each summary to the total that its code names. Either may be the later."""
    (sums, marks), (total_sums, total_marks) = summaries, totals
    for row in range(len(codes)):
        coming, code = np.intp(codes[min(row + _AHEAD, len(codes) - 1)]), codes[row]
        prefetch(total_sums, 2 * SCALES * coming)
        prefetch(total_marks, 3 * coming)
        elapsed = marks[row, LAST] - total_marks[code, LAST]
        for scale in range(SCALES):
            kept = _kept(abs(elapsed), rates[scale])
            old, new = (kept, np.float32(1)) if elapsed > 0 else (np.float32(1), kept)
            for place in scale, SCALES + scale:
                total_sums[code, place] = old * total_sums[code, place] + new * sums[row, place]
        _add_marks(marks, row, total_marks, code)


@kernel
def accumulate(offsets: Positions, rates: Doubles, sums: Floats, marks: Doubles) -> None:
    """Add to each summary those before it in its key's span, which is in order of time."""
    for key in range(len(offsets) - 1):
        for row in range(offsets[key] + 1, offsets[key + 1]):
            _add_decayed(sums, row - 1, marks[row, LAST] - marks[row - 1, LAST], rates, sums, row)
            _add_marks(marks, row - 1, marks, row)


@kernel
def add_as_of(
    offsets: Positions,
    rates: Doubles,
    running: tuple[Floats, Doubles],
    codes: Codes,
    moments: Doubles,
    totals: tuple[Floats, Doubles],
) -> None:
    """Add to ``totals`` each key's last running summary up to its moment, decayed to then."""
    sums, marks = running
    for row in range(len(codes)):
        prefetch(offsets, codes[min(row + 2 * _AHEAD, len(codes) - 1)] + 1)
        coming = offsets[codes[min(row + _AHEAD, len(codes) - 1)] + 1] - 1
        prefetch(sums, 2 * SCALES * coming)
        prefetch(marks, 3 * coming + LAST)
        if codes[row] < 0:
            continue
        low, high = offsets[codes[row]], offsets[codes[row] + 1]
        if marks[high - 1, LAST] <= moments[row]:
            low = high - 1
        elif marks[low, LAST] > moments[row]:
            continue
        while high - low > 1:
            middle = (low + high) >> 1
            is_known = marks[middle, LAST] <= moments[row]
            low, high = (middle, high) if is_known else (low, middle)
        _add_decayed(sums, low, moments[row] - marks[low, LAST], rates, totals[0], row)
        _add_marks(marks, low, totals[1], row)


@kernel
def add_latest(
    offsets: Positions,
    events: tuple[Doubles, Positions],
    codes: Codes,
    moments: Doubles,
    latest: tuple[Doubles, Positions],
) -> None:
    """Merge each key's times and items up to its moment into its row of ``latest``, newest first.

    Among events of one time, those added later come first.
    """
    (times, items), (kept_times, kept_items) = events, latest
    length = kept_times.shape[1]
    for row in range(len(codes)):
        if codes[row] < 0:
            continue
        first, stop = offsets[codes[row]], offsets[codes[row] + 1]
        stop = first + np.searchsorted(times[first:stop], moments[row], side="right")
        n_new = n_old = 0
        while n_new + n_old < length:
            is_new = stop - n_new > first and times[stop - 1 - n_new] >= kept_times[row, n_old]
            n_new, n_old = n_new + is_new, n_old + (not is_new)
        while n_new:  # From the back, so that no old one is written over before it has moved.
            place, event = n_new + n_old - 1, stop - n_new
            if n_old and kept_times[row, n_old - 1] <= times[event]:
                n_old -= 1
                kept_times[row, place] = kept_times[row, n_old]
                kept_items[row, place] = kept_items[row, n_old]
            else:
                n_new -= 1
                kept_times[row, place], kept_items[row, place] = times[event], items[event]


@kernel
def count_companions(baskets: Rows, chosen: Codes, counts: Floats) -> None:
    """Add to each item's count its values in the chosen baskets."""
    values = baskets.values
    assert values is not None
    for basket in chosen:
        for entry in range(baskets.offsets[basket], baskets.offsets[basket + 1]):
            counts[np.uintp(baskets.features[entry])] += values[entry]


@kernel
def to_statistics(
    sums: Floats, marks: Doubles, moments: Doubles, prior: float, prior_rows: float, out: Floats
) -> None:
    """Rows and smoothed mean labels, and the time since each mark. NaN is for what never was."""
    for row in range(len(out)):
        is_known = marks[row, LAST] > -math.inf
        for scale in range(SCALES):
            rows = sums[row, scale]
            mean = (sums[row, SCALES + scale] + prior_rows * prior) / (rows + prior_rows)
            out[row, scale] = rows if is_known else math.nan
            out[row, SCALES + scale] = mean if is_known else math.nan
        for mark in range(3):
            elapsed = moments[row] - marks[row, mark]
            out[row, 2 * SCALES + mark] = elapsed if abs(elapsed) < math.inf else math.nan


@kernel
def group_by_code(codes: Codes, ends: Positions, order: Positions) -> None:
    """A stable counting sort. ``ends`` starts as each code's first place in ``order``."""
    for row in range(len(codes)):
        order[ends[codes[row]]] = row
        ends[codes[row]] += 1


@kernel
def share_between_knots(
    numbers: Any, knots: Any, firsts: Codes, blank_index: int, value: Any, out: Rows
) -> None:
    """Give each number to the knots on either side of it, the more to the nearer.

    ``knots[column]`` rises and is padded with infinity. A column's index for a missing number is
    ``firsts[column]``, and its knots follow. A row whose first number is missing gets only
    ``blank_index``, or nothing if that is negative.
    """
    features, values, end = out.features, out.values, np.uintp(0)
    assert values is not None
    one = np.uintp(1)
    for row in range(len(numbers)):
        if math.isnan(numbers[row, 0]):
            if blank_index >= 0:
                features[end], values[end] = blank_index, 1
                end += one
        else:
            for column in range(numbers.shape[1]):
                number, below = numbers[row, column], np.int32(0)
                for knot in range(KNOTS):
                    below += np.int32(knots[column, knot] <= number)
                below = min(below, firsts[column + 1] - firsts[column] - 1)
                low, high = knots[column, max(below - 1, 0)], knots[column, below]
                share = np.float32((number - low) / (high - low)) if low < high else np.float32(0)
                is_shared = (share > 0) & (share < 1)  # A chained comparison would branch.
                features[end] = firsts[column] + max(below, int(not math.isnan(number)))
                values[end] = value - value * share if is_shared else value
                features[end + one], values[end + one] = features[end] + 1, value * share
                if share >= 1:  # By rounding.
                    features[end] += 1
                end += one + np.uintp(is_shared)
        out.offsets[row + 1] = end
