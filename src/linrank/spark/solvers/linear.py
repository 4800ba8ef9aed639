"""LR on a cluster: executors add up the exact solver's loss and gradient, and the driver steps."""

import math
from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from linrank import defaults
from linrank.config import Settings, Task
from linrank.errors import InputError
from linrank.kernels.rows import Codes, Doubles
from linrank.models.family import Weights
from linrank.progress import logger
from linrank.solvers.convex.designs import SparseDesign
from linrank.solvers.convex.lbfgs import HessianGuess, Loss, lbfgs_steps
from linrank.solvers.convex.minimize import SEPARABLE
from linrank.solvers.convex.objective import Objective
from linrank.solvers.epochs import Iterations, Notes, run_epochs
from linrank.solvers.problem import Examples, Fit
from linrank.spark.cluster import Batches, KeyedSum, KeyedSums, summed
from linrank.spark.sessions import Shared
from linrank.spark.solvers.curvature import Curvature, group_design, grouped
from linrank.spark.solvers.packing import CHANGED, Packed, checksum_of, examples_in

_SMALL_BLOCKS = 100_000  # Numbers. Blocks this cheap are sent again in every round.


def fit_linear(data: Packed, task: Task, outputs: int, settings: Settings) -> Fit:
    """Minimise what ``solvers.convex`` does. Features are those of the survey."""
    settings = replace(settings, solver="exact").filled(l2=1.0, tol=1e-6, epochs=300)
    n_features, intercept = len(data.survey.features), settings.fit_intercept
    theta = np.zeros((outputs, n_features + intercept))
    if intercept:
        theta[:, -1] = data.survey.best_constant(task, outputs)
    penalised = np.arange(theta.shape[1]) < n_features
    l1, l2 = (np.where(penalised, each or 0.0, 0.0) for each in (settings.l1, settings.l2))
    most_groups = defaults.HESSIAN_GROUPS // math.isqrt(outputs)  # Classes share the room.
    groups = grouped(data.survey.features, data.survey.counts, most_groups, intercept)

    is_cheap = outputs * (int(groups.max()) + 1) ** 2 < _SMALL_BLOCKS

    def loss_at(theta: Doubles, step: int) -> Loss:
        curved = is_cheap or not step or step in defaults.HESSIAN_STEPS
        return _loss(data, task, theta, intercept, groups if curved else None)

    def noted() -> Iterator[tuple[Doubles, Notes]]:
        values: list[float] = []
        for last in lbfgs_steps(loss_at, theta, l1, l2):
            values.append(value := last.loss.value)
            # With L1, one step can be cut short by a weight that reaches zero.
            gain = max(last.excess, values[-4 if settings.l1 else -2 :][0] - value)
            converged = gain <= (settings.tol or 0) * max(value, SEPARABLE * values[0]) + 1e-12
            yield last.theta, {"objective": value, "converged": float(converged)}
        yield last.theta, {"objective": value, "converged": 1.0}  # No lower point was found.

    def weights_of(theta: Doubles) -> Weights:
        bias = theta[:, -1] if intercept else np.zeros(outputs)
        return Weights(
            "lr",
            task,
            bias - bias.mean() * (outputs > 1),
            np.ascontiguousarray(theta[:, :n_features].T),
        )

    fit = run_epochs(Iterations(noted(), weights_of), settings, 1)
    if not fit.history[-1]["converged"]:
        logger.warning("LR had not converged after %d iterations; allow it more.", settings.epochs)
    return fit


def _loss(data: Packed, task: Task, theta: Doubles, intercept: bool, groups: Codes | None) -> Loss:
    """One round. Given ``groups``, it finds the curvature too."""

    def add_up(batches: Batches) -> Iterator[KeyedSums]:
        sums: list[Doubles] = []
        for examples in map(examples_in, batches):
            parts = _sums(examples, task, intercept, *shared.value)
            sums = [a + b for a, b in zip(sums, parts, strict=True)] if sums else parts
        if sums:
            totals, columns, blocks = sums
            touched = np.flatnonzero(columns.any(axis=0))
            yield {
                "totals": KeyedSum.of(totals),
                "columns": KeyedSum(touched, columns.T[touched]),
                "blocks": KeyedSum.of(blocks.swapaxes(0, 1)),
            }

    with Shared(data.pieces, (theta, groups), for_one_round=True) as shared:
        found = summed(data.pieces, add_up, data.workers)
    value, checksum = found["totals"].dense() if found else (0, 0)
    if checksum != data.survey.checksum:
        raise InputError(CHANGED)
    columns = np.ascontiguousarray(found["columns"].dense(theta.shape[1]).T)
    if groups is None:
        return Loss(value, columns, None)
    gradient, diagonal = np.split(columns, 2)
    curvature = Curvature(diagonal, found["blocks"].dense().swapaxes(0, 1), groups)
    is_exact = theta.shape == (1, curvature.blocks.shape[1])
    return Loss(value, gradient, HessianGuess(curvature.inverse, diagonal, is_exact))


def _sums(
    examples: Examples, task: Task, intercept: bool, theta: Doubles, groups: Codes | None
) -> list[Doubles]:
    """The loss and a checksum; the gradient, above the Hessian's diagonal; and the blocks."""
    design = SparseDesign(examples.rows, theta.shape[1] - intercept, intercept)
    weights = np.asarray(examples.weights)
    point = Objective(design, task, len(theta), examples.labels, weights, 0.0, 0.0).at(theta)
    totals = np.array([point.value, checksum_of(examples)])
    gradient = design.transposed_times(point.residuals)
    if groups is None:
        return [totals, gradient, np.zeros((0, 0))]
    _, diagonal = design.moments(point.own_curvatures)
    blocks = np.array(list(map(group_design(design, groups).gram, point.own_curvatures)))
    return [totals, np.vstack([gradient, diagonal]), blocks]
