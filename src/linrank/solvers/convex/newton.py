"""Newton steps for a smooth objective, by preconditioned conjugate gradients (CG).

The preconditioner starts as the Hessian's diagonal. Whenever CG has spent what the whole Hessian
would cost, that is factorised and takes over. So easy problems never pay for it, and badly scaled
ones soon get exact steps.
"""

from collections.abc import Callable

import numpy as np

from linrank.kernels.rows import Doubles
from linrank.kernels.solvers.products import solve_factored
from linrank.solvers.convex.objective import Goal, Point, Step, dot, search

Preconditioner = Callable[[Doubles], Doubles]

_MOST_PRODUCTS = 1000
# Of a negligible gain. The last residual must be far smaller still, since a direction with little
# curvature can hide a large gain behind it.
LAST_SLACK = 1e-5
_RIDGE = 1e-11  # Relative to the diagonal. It keeps collinear columns from breaking Cholesky.


class NewtonSteps:
    def __init__(self) -> None:
        self._precondition: Preconditioner | None = None
        self._is_factored = False
        self._products = 0  # Since the last factorisation.

    def __call__(self, point: Point, goal: Goal) -> tuple[Point, float]:
        """A better point, and the gain that was on offer."""
        if self._precondition is not None:
            gradient = _balanced(point.gradient)
            if (size := dot(gradient, self._precondition(gradient))) <= LAST_SLACK * goal.enough:
                return point, size / 2
        price = point.objective.hessian_price
        if self._products + 2 < price:
            if self._precondition is None or not (goal.is_fine or self._is_factored):
                self._precondition = _diagonal(point)
            most = int(min(price, _MOST_PRODUCTS))
            step, products = _conjugate_gradients(point, self._precondition, goal, most)
            self._products += products
            if products < most or most == _MOST_PRODUCTS:
                return search(point, step)
        self._precondition, self._is_factored, self._products = _factored(point), True, 0
        change = _balanced(self._precondition(-point.gradient))
        return search(point, Step(change, promise=-dot(change, point.gradient) / 2))


def _conjugate_gradients(
    point: Point, precondition: Preconditioner, goal: Goal, most: int
) -> tuple[Step, int]:
    """The step, and how many products with the Hessian it took."""
    step, moves = np.zeros_like(point.theta), np.zeros_like(point.scores)
    residual = _balanced(-point.gradient)
    direction = _balanced(precondition(residual))
    size = first_size = dot(residual, direction)
    gain, products = 0.0, 0
    while products < most and size > 0:
        products += 1
        direction_moves, bent = point.hessian_times(direction)
        curvature = dot(direction, bent)
        if curvature <= 0:
            break
        length = size / curvature
        step += length * direction
        moves += length * direction_moves
        residual -= length * bent
        gain += length * size
        preconditioned = _balanced(precondition(residual))
        size, last_size = dot(residual, preconditioned), size
        is_last = gain <= 2 * goal.enough
        if size <= max(
            LAST_SLACK * goal.enough, 0 if is_last else goal.slack * min(first_size, gain)
        ):
            break
        direction *= size / last_size
        direction += preconditioned
    return Step(step, moves, gain / 2), products


def _balanced(step: Doubles) -> Doubles:
    """Softmax ignores what all classes share, so the optimum shares nothing."""
    return step if len(step) == 1 else step - step.sum(axis=0) / len(step)


def _diagonal(point: Point) -> Preconditioner:
    """The inverse of the Hessian's diagonal, as it would be if the columns were centred."""
    objective, design = point.objective, point.objective.design
    sums, squares = design.moments(point.own_curvatures)
    diagonal = squares + objective.l2 * objective.penalised
    if not design.intercept:
        return scaling(_inverse(diagonal))
    means = sums * _inverse(sums[:, -1:]) * objective.penalised
    return scaling(_inverse(diagonal - (1 - _RIDGE) * means * sums), means)


def scaling(inverse: Doubles, means: Doubles | None = None) -> Preconditioner:
    """Scales each column, as if less its mean. The intercept, given the mean 0, makes it up."""
    if means is None:
        return lambda residual: residual * inverse

    def precondition(residual: Doubles) -> Doubles:
        step = (residual - means * residual[:, -1:]) * inverse
        step[:, -1] -= np.einsum("oc,oc->o", means, step)
        return step

    return precondition


def _factored(point: Point) -> Preconditioner:
    objective, hessian = point.objective, point.loss_hessian()
    ridge = np.tile(objective.l2 * objective.penalised, objective.outputs)
    scales = np.sqrt(_inverse(hessian.diagonal() + ridge))
    hessian *= scales
    hessian *= scales[:, None]
    np.fill_diagonal(hessian, 1 + _RIDGE)
    lower = np.asarray(np.linalg.cholesky(hessian), np.float64)

    def precondition(residual: Doubles) -> Doubles:
        step = residual.ravel() * scales
        solve_factored(lower, step)
        return (step * scales).reshape(residual.shape)

    return precondition


def _inverse(curvatures: Doubles) -> Doubles:
    """Zero where there is no curvature, so that an empty column's weight stays put."""
    return np.divide(1, curvatures, out=np.zeros(curvatures.shape), where=curvatures > 1e-200)
