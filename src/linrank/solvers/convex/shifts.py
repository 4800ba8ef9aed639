"""Steps that lower an L1 penalty while the scores barely change.

Every row has one feature of a one-hot field. So a constant c can pass from that field's weights
to the intercept, or to another such field. Weights at zero resist: they stay there, and their
rows' scores move instead. Coordinate descent makes this move only by hundreds of tiny steps, but
the best c is the root of a piecewise linear function.
"""

from typing import Any

import numpy as np

from linrank.kernels.rows import Doubles, Positions, Rows
from linrank.kernels.sweeping import number_runs
from linrank.solvers.convex.objective import Point

_LEAST_USED = 0.1  # Of a field's weights. With more zeros, it resists too much to need help.
_FARTHEST = 1e3  # No shift is greater.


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


def shift(point: Point, fields: list[Positions], curvatures: Doubles) -> Doubles:
    """The step that shifts these fields best, given about the diagonal of the loss's Hessian."""
    step = np.zeros_like(point.theta)
    for output, weights in enumerate(point.theta):
        used = [
            each for each in fields if np.count_nonzero(weights[each]) >= _LEAST_USED * len(each)
        ]
        models = [_Field(point, output, each, curvatures[output, each]) for each in used]
        price = 0.0
        if models and not point.objective.design.intercept:  # The drops must cancel.
            prices = np.sort(np.concatenate([model.prices for model in models]))
            price = float(np.interp(0, sum(model.drop(prices) for model in models), prices))
        for features, model in zip(used, models, strict=True):
            step[output, features] = model.weights(price) - weights[features]
            if point.objective.design.intercept:
                step[output, -1] += model.drop(price)
    return step


class _Field:
    """Each weight is taken to be at rest between its penalty and a spring, tied at an anchor.

    Taking c from the field moves every anchor by −c. The *price* of taking more rises with c.
    """

    def __init__(self, point: Point, output: int, features: Positions, springs: Doubles) -> None:
        self._l1, self._l2 = l1, l2 = point.objective.l1, point.objective.l2
        weights, slopes = point.theta[output, features], point.gradient[output, features]
        self._springs = springs = np.maximum(springs, l1 / _FARTHEST)
        tensions = np.where(weights, l1 * np.sign(weights) + l2 * weights, -slopes.clip(-l1, l1))
        self._anchors = weights + tensions / springs

        # The price is steep in c while a weight is held at zero, and gentle otherwise.
        gentle = springs * l2 / (springs + l2) + 1e-9 * l1
        bends = np.concatenate([self._anchors - l1 / springs, self._anchors + l1 / springs])
        order = bends.argsort()
        changes = np.concatenate([springs - gentle, gentle - springs])[order]
        self._amounts = np.r_[bends.min() - _FARTHEST, bends[order], bends.max() + _FARTHEST]
        steepness = gentle.sum() + np.r_[0, changes.cumsum().clip(min=0)]
        rises = np.r_[0, (steepness * np.diff(self._amounts)).cumsum()]
        self._first_price = -tensions.sum()
        self.prices = rises - np.interp(0, self._amounts, rises) + self._first_price

    def drop(self, price: Any) -> Any:
        """How far the rows' scores fall on average: the amount, less what the springs give back."""
        return self._amount(price) - (price - self._first_price) / self._springs.sum()

    def weights(self, price: float) -> Doubles:
        pulls = self._springs * (self._anchors - self._amount(price))
        return (pulls - pulls.clip(-self._l1, self._l1)) / (self._springs + self._l2)

    def _amount(self, price: Any) -> Any:
        return np.interp(price, self.prices, self._amounts)
