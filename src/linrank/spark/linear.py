"""LR on a cluster: executors add up the exact solver's loss and gradient, and the driver steps."""

import math
from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from linrank.errors import InputError
from linrank.kernels.rows import Codes, Doubles
from linrank.model.weights import Task, Weights
from linrank.progress import log
from linrank.solvers import Examples, Fit, Settings
from linrank.solvers.batch import filled
from linrank.solvers.convex.designs import SparseDesign
from linrank.solvers.convex.minimize import SEPARABLE
from linrank.solvers.convex.objective import Objective
from linrank.spark.cluster import Batches, Shared
from linrank.spark.curvature import Curvature, group_design, grouped
from linrank.spark.lbfgs import Loss, iterates
from linrank.spark.packing import CHANGED, Packed, checksum_of
from linrank.spark.pieces import examples_in
from linrank.spark.tallies import Tallies, Tally, tallied

_MOST_GROUPS = 1024  # Of features, whose Hessian is written out. Classes share the room.


def fit_linear(data: Packed, task: Task, outputs: int, settings: Settings) -> Fit:
    """Minimise what ``solvers.convex`` does. Features are those of the survey."""
    settings = replace(settings, solver="exact", early_stopping=False)
    settings = filled(settings, l2=1.0, tol=1e-6, epochs=300)
    n_features, intercept = len(data.survey.features), settings.fit_intercept
    theta = np.zeros((outputs, n_features + intercept))
    if intercept:
        theta[:, -1] = data.survey.best_constant(task, outputs)
    penalised = np.arange(theta.shape[1]) < n_features
    l1, l2 = (np.where(penalised, each or 0.0, 0.0) for each in (settings.l1, settings.l2))
    groups = grouped(data.survey.features, _MOST_GROUPS // math.isqrt(outputs), intercept)

    def loss_at(theta: Doubles, curved: bool) -> Loss:
        return _loss(data, task, theta, intercept, groups if curved else None)

    history: list[dict[str, float]] = []
    steps = iterates(loss_at, theta, l1, l2)
    for epoch, last in enumerate(steps):
        history.append({"epoch": epoch, "objective": last.value})
        # With L1, one step can be cut short by a weight that reaches zero.
        recent_gain = history[-4 if settings.l1 else -2 :][0]["objective"] - last.value
        scale = max(last.value, SEPARABLE * history[0]["objective"])
        if max(last.excess, recent_gain) <= (settings.tol or 0) * scale + 1e-12:
            break
        if epoch == settings.epochs:
            log.warning("LR had not converged after %d iterations; allow it more.", epoch)
            break
    bias = last.theta[:, -1] if intercept else np.zeros(outputs)
    linear = np.ascontiguousarray(last.theta[:, :n_features].T)
    return Fit(Weights("lr", task, bias - bias.mean() * (outputs > 1), linear), settings, history)


def _loss(data: Packed, task: Task, theta: Doubles, intercept: bool, groups: Codes | None) -> Loss:
    """One round. Given ``groups``, it finds the curvature too."""

    def add_up(batches: Batches) -> Iterator[Tallies]:
        sums: list[Doubles] = []
        for examples in map(examples_in, batches):
            parts = _sums(examples, task, intercept, *shared.value)
            sums = [a + b for a, b in zip(sums, parts, strict=True)] if sums else parts
        if sums:
            totals, columns, blocks = sums
            touched = np.flatnonzero(columns.any(axis=0))
            yield {
                "totals": Tally.of(totals),
                "columns": Tally(touched, columns.T[touched]),
                "blocks": Tally.of(blocks.swapaxes(0, 1)),
            }

    with Shared(data.pieces, (theta, groups)) as shared:
        found = tallied(data.pieces, add_up, data.workers)
    value, checksum = found["totals"].dense() if found else (0, 0)
    if checksum != data.survey.checksum:
        raise InputError(CHANGED)
    columns = np.ascontiguousarray(found["columns"].dense(theta.shape[1]).T)
    if groups is None:
        return Loss(value, columns, None)
    gradient, diagonal = np.split(columns, 2)
    return Loss(
        value, gradient, Curvature(diagonal, found["blocks"].dense().swapaxes(0, 1), groups)
    )


def _sums(
    examples: Examples, task: Task, intercept: bool, theta: Doubles, groups: Codes | None
) -> list[Doubles]:
    """The loss and a checksum; the gradient, above the Hessian's diagonal; and the blocks."""
    design = SparseDesign(examples.rows, theta.shape[1] - intercept, intercept)
    weights = np.asarray(examples.weights)
    point = Objective(design, task, len(theta), examples.labels, weights, 0.0, 0.0).at(theta)
    totals = np.array([point.value, checksum_of(examples)])
    gradient = design.transposed_times(point.slopes)
    if groups is None:
        return [totals, gradient, np.zeros((0, 0))]
    _, diagonal = design.moments(point.own_curvatures)
    blocks = np.array(list(map(group_design(design, groups).gram, point.own_curvatures)))
    return [totals, np.vstack([gradient, diagonal]), blocks]
