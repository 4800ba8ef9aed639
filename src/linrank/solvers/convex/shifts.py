"""Moves that lower the L1 penalty and change no prediction.

Every row has one feature of a one-hot field. So a constant can pass from that field's weights to
the intercept, or to another such field. Coordinate descent makes that move only by thousands of
tiny steps, whereas the best constant is just a median.
"""

import numpy as np

from linrank.kernels.rows import Doubles, Positions, Rows
from linrank.kernels.sweeping import number_runs


def one_hot_fields(columns: Rows, n_rows: int) -> list[Positions]:
    """The sets of neighbouring features that put a single 1 in each row."""
    counts, runs = np.diff(columns.offsets), np.empty(columns.n_rows, np.int32)
    number_runs(columns, np.full(n_rows, -1, np.int32), runs)
    fields = []
    for run in np.flatnonzero(np.bincount(runs, counts) == n_rows):
        first, stop = runs.searchsorted(np.array([run, run + 1], np.int32))
        within = slice(columns.offsets[first], columns.offsets[stop])
        if columns.values is None or (columns.values[within] == 1).all():
            fields.append(first + np.flatnonzero(counts[first:stop]))
    return fields


def shifted(theta: Doubles, fields: list[Positions], intercept: bool) -> Doubles:
    """Weights that predict as θ does, with the least L1 norm that shifting these fields gives."""
    theta = theta.copy()
    for weights in theta:
        ordered = [np.sort(weights[field]) for field in fields]
        amounts = [_median(each) for each in ordered] if intercept else _cancelling(ordered)
        for field, amount in zip(fields, amounts, strict=True):
            if amount:
                weights[field] -= amount
        if intercept:
            weights[-1] += sum(amounts)
    return theta


def _median(ordered: Doubles) -> float:
    """Of an even count's medians, the nearest to zero."""
    return float(np.clip(0, ordered[(len(ordered) - 1) // 2], ordered[len(ordered) // 2]))


def _cancelling(fields: list[Doubles]) -> list[float]:
    """The amounts, one a field, that sum to zero and leave the least Σ|w − amount|.

    They start at the medians, which are best for each. What those add up to is then given back
    wherever that costs least: each weight that an amount passes makes going further dearer.
    """
    amounts = [_median(each) for each in fields]
    sign, owed = -np.sign(sum(amounts)), abs(sum(amounts))
    fields = [sign * each[:: int(sign or 1)] for each in fields]
    while owed > 0:
        passed = [
            each.searchsorted(sign * at, "right") for each, at in zip(fields, amounts, strict=True)
        ]
        cheapest = int(
            np.argmin([2 * count - len(each) for count, each in zip(passed, fields, strict=True)])
        )
        ahead = fields[cheapest][passed[cheapest] :]
        room = ahead[0] - sign * amounts[cheapest] if len(ahead) else np.inf
        amounts[cheapest] = sign * ahead[0] if room <= owed else amounts[cheapest] + sign * owed
        owed -= room
    return amounts
