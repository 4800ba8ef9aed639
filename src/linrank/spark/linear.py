"""LR on a cluster: executors add up the exact solver's loss and gradient, and the driver steps."""

import math
from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from linrank.errors import InputError
from linrank.kernels.rows import Doubles, Rows
from linrank.model.weights import Task, Weights
from linrank.progress import log
from linrank.solvers import Examples, Fit, Settings
from linrank.solvers.batch import filled
from linrank.solvers.convex.designs import SparseDesign
from linrank.solvers.convex.objective import Objective
from linrank.spark.cluster import Batches, Shared, Tallies, Tally, tallied
from linrank.spark.lbfgs import Curvature, Loss, iterates
from linrank.spark.packing import CHANGED, Packed, checksum_of, examples_in

_HEAD = 1024  # The commonest features, whose Hessian is written out. Classes share the room.
_SEPARABLE = 1e-3  # The loss may tend to 0, so progress is judged against this share of the first.


def fit_linear(data: Packed, task: Task, outputs: int, settings: Settings) -> Fit:
    """Minimise what ``solvers.convex`` does. Features are those of the survey."""
    settings = replace(settings, solver="exact", early_stopping=False)
    settings = filled(settings, l2=1.0, tol=1e-6, epochs=300)
    n_features, intercept = len(data.survey.features), settings.fit_intercept
    theta = np.zeros((outputs, n_features + intercept))
    if intercept:
        theta[:, -1] = data.survey.best_constant(task)
    penalised = np.arange(theta.shape[1]) < n_features
    l1, l2 = (np.where(penalised, each or 0.0, 0.0) for each in (settings.l1, settings.l2))

    def loss_at(theta: Doubles, curved: bool) -> Loss:
        return _loss(data, task, theta, intercept, curved)

    history: list[dict[str, float]] = []
    steps = iterates(loss_at, theta, l1, l2)
    for epoch, last in enumerate(steps):
        history.append({"epoch": epoch, "objective": last.value})
        # With L1, one step can be cut short by a weight that reaches zero.
        recent_gain = history[-4 if settings.l1 else -2 :][0]["objective"] - last.value
        scale = max(last.value, _SEPARABLE * history[0]["objective"])
        if max(last.excess, recent_gain) <= (settings.tol or 0) * scale + 1e-12:
            break
        if epoch == settings.epochs:
            log.warning("LR had not converged after %d iterations; allow it more.", epoch)
            break
    bias = last.theta[:, -1] if intercept else np.zeros(outputs)
    linear = np.ascontiguousarray(last.theta[:, :n_features].T)
    return Fit(Weights("lr", task, bias - bias.mean() * (outputs > 1), linear), settings, history)


def _loss(data: Packed, task: Task, theta: Doubles, intercept: bool, curved: bool) -> Loss:
    outputs, width = theta.shape
    head = min(width - intercept, _HEAD // math.isqrt(outputs))

    def add_up(batches: Batches) -> Iterator[Tallies]:
        sums: list[Doubles] = []
        for examples in map(examples_in, batches):
            parts = sums_of(examples, task, shared.value, intercept, head if curved else None)
            sums = [a + b for a, b in zip(sums, parts, strict=True)] if sums else parts
        if sums:
            touched = np.flatnonzero(sums[1].any(axis=0))
            tallies = {"totals": Tally.of(sums[0]), "columns": Tally(touched, sums[1].T[touched])}
            yield tallies | ({"blocks": Tally.of(sums[2].swapaxes(0, 1))} if curved else {})

    with Shared(data.pieces, theta) as shared:
        found = tallied(data.pieces, add_up, data.workers)
    if not found or found["totals"].dense()[1] != data.survey.checksum:
        raise InputError(CHANGED)
    value, columns = (
        found["totals"].dense()[0],
        np.ascontiguousarray(found["columns"].dense(width).T),
    )
    if not curved:
        return Loss(value, columns, None)
    head_columns = np.r_[:head, width - intercept : width]
    blocks = found["blocks"].dense().swapaxes(0, 1)
    return Loss(value, columns[:outputs], Curvature(columns[outputs:], head_columns, blocks))


def sums_of(
    examples: Examples, task: Task, theta: Doubles, intercept: bool, head: int | None
) -> list[Doubles]:
    """The loss and a checksum, and the gradient.

    Given ``head``, the Hessian's diagonal is stacked under the gradient, and the blocks follow.
    """
    rows, weights = examples.rows, np.asarray(examples.weights)
    design = SparseDesign(rows, theta.shape[1] - intercept, intercept)
    point = Objective(design, task, len(theta), examples.labels, weights, 0.0, 0.0).at(theta)
    totals = np.array([point.value, checksum_of(examples)])
    gradient = design.transposed_times(point.slopes)
    if head is None:
        return [totals, gradient]
    _, diagonal = design.moments(point.own_curvatures)
    common = np.flatnonzero(rows.features < head)
    values = None if rows.values is None else rows.values[common]
    head_design = SparseDesign(
        Rows(common.searchsorted(rows.offsets), rows.features[common], values), head, intercept
    )
    blocks = np.array([head_design.gram(amounts) for amounts in point.own_curvatures])
    return [totals, np.vstack([gradient, diagonal]), blocks]
