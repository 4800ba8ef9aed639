"""Coordinate descent and Gibbs sampling for an FM, a feature at a time (Rendle, 2012).

The score is linear in one feature's θ = (w, v), with jacobian h = x · (1, s − xv). So where a
row's loss is quadratic in z, with *curvature* c and *pull* p = −∂loss/∂z, the loss is quadratic
in θ, with curvature G = Σ c·hhᵀ and pull Σ p·h. One visit to the feature's rows gathers both,
and every coordinate is then stepped without going back to them.

A row's state fills one cache line, and a feature's θ another:

    lane   0   1 … 14   15
    row    c   s        p
    θ      w   v        0
"""

import math
from typing import Any, NamedTuple

import numpy as np

from linrank.kernels.jit import inline, kernel
from linrank.kernels.rows import (
    Codes,
    Floats,
    Positions,
    Rows,
    entries,
    feature_ahead,
    feature_at,
    set_value,
    value_at,
)
from linrank.kernels.simd import LANES, ONE, aligned_zeros, load, prefetch, store, total, zeros

LINEAR = CURVATURE = 0
PULL = LANES - 1
MOST_FACTORS = LANES - 2
MOMENTS = 7

_BLOCK = 64  # Rows whose jacobians are gathered before they are multiplied out.
_AHEAD = 24


class Prior(NamedTuple):
    """Each lane of a feature's θ is normal, with its group's mean and precision.

    If the feature before it is in the same group, the mean moves by ``links`` times that
    feature's offset from it. This lets neighbouring bins of a number learn from each other.
    """

    groups: Codes  # [feature]
    means: Floats  # [group, lane]
    precisions: Floats  # [group, lane]
    links: Floats  # [group, lane]


class Scratch(NamedTuple):
    masks: Floats  # Ones in w's lane, in v's lanes, and in p's lane.
    jacobians: Floats  # [row of a block, lane]: h
    weighted: Floats  # [row of a block, lane]: c·h
    gram: Floats  # [lane, lane]: G
    pulls: Floats  # [lane]
    stiffness: Floats  # [lane]: the prior's curvature


def new_scratch() -> Scratch:
    masks = aligned_zeros((3, LANES))
    masks[0, LINEAR] = masks[1, 1:PULL] = masks[2, PULL] = 1
    shapes = (_BLOCK, LANES), (_BLOCK, LANES), (LANES, LANES), (LANES,), (LANES,)
    return Scratch(masks, *map(aligned_zeros, shapes))


@kernel
def transpose(rows: Rows, start: int, stop: int, ends: Positions, columns: Rows) -> None:
    """Append these rows to ``columns``, which lists each feature's rows. ``ends`` moves along."""
    for row in range(start, stop):
        for entry in entries(rows, row):
            prefetch(ends, np.intp(feature_ahead(rows, entry, 2 * _AHEAD)))
            prefetch(columns.features, ends[feature_ahead(rows, entry, _AHEAD)])
            feature = feature_at(rows, entry)
            target = np.uintp(ends[feature])
            ends[feature] += 1
            columns.features[target] = row
            set_value(columns, target, value_at(rows, entry))


@kernel
def number_runs(columns: Rows, last_runs: Codes, runs: Codes) -> None:
    """Number the runs of consecutive features that share no row. ``last_runs`` starts at −1."""
    run = 0
    for feature in range(len(runs)):
        for entry in entries(columns, feature):
            if last_runs[feature_at(columns, entry)] == run:
                run += 1
                break
        for entry in entries(columns, feature):
            last_runs[feature_at(columns, entry)] = run
        runs[feature] = run


@kernel
def sum_rows(
    rows: Rows, start: int, stop: int, thetas: Floats, lines: Floats, scores: Floats, masks: Floats
) -> None:
    """Set these rows' s, keeping their c and p, and add this part of their scores."""
    first, middle, last = load(masks, 0), load(masks, LANES), load(masks, 2 * LANES)
    for row in range(start, stop):
        sums, pairs = zeros(), zeros()
        for entry in entries(rows, row):
            prefetch(thetas, np.intp(feature_ahead(rows, entry, 2 * _AHEAD)) * LANES)
            term = value_at(rows, entry) * load(thetas, np.intp(feature_at(rows, entry)) * LANES)
            pairs += (middle * term) * sums
            sums += term
        scores[row] += total(first * sums + pairs)
        store(lines, row * LANES, middle * sums + (first + last) * load(lines, row * LANES))


@kernel
def step_features(
    columns: Rows,
    span: tuple[int, int],
    lanes: tuple[int, int],
    thetas: Floats,
    lines: Floats,
    prior: Prior,
    noise: Floats,
    stride: np.float32,
    reach: Floats,
    scratch: Scratch,
) -> None:
    """Move these lanes of these features ``stride`` times the way to their conditional means.

    ``noise`` is in conditional standard deviations, as [feature, lane], or is empty for none.
    No factor of a feature moves by more than its ``reach``.
    """
    gram, pulls = scratch.gram, scratch.pulls
    for feature in range(span[0], span[1]):
        before = load(thetas, feature * LANES)
        _gather(columns, feature, before, lanes[1], lines, scratch)
        _add_prior(prior, thetas, feature, scratch)
        for lane in range(lanes[0], lanes[1]):
            precision = gram[lane, lane] + scratch.stiffness[lane]
            if precision > 0:
                variance = ONE / precision
                jitter = noise[feature, lane] if len(noise) else np.float32(0)
                step = stride * variance * pulls[lane] + math.sqrt(variance) * jitter
                if lane != LINEAR:
                    step = min(max(step, -reach[feature]), reach[feature])
                thetas[feature, lane] += step
                store(pulls, 0, load(pulls, 0) - step * load(gram, lane * LANES))
        _scatter(columns, feature, before, load(thetas, feature * LANES) - before, lines, scratch)


@kernel
def add_moments(thetas: Floats, prior: Prior, fields: Codes, trends: Floats, sums: Floats) -> None:
    """Add to ``sums[field, moment, lane]`` what is needed to learn the priors.

    With d a feature's offset from its mean and t its entry in ``trends``, the moments are d, d²
    and td; and, for a feature that follows one of its group with offset b, also d, b, b² and bd.
    """
    before = zeros()
    for feature in range(len(thetas)):
        group, at = prior.groups[feature], fields[feature] * MOMENTS * LANES
        d = load(thetas, feature * LANES) - load(prior.means, group * LANES)
        follows = np.float32(feature > 0 and prior.groups[feature - 1] == group)
        b = follows * before
        for moment in (d, d * d, trends[feature] * d, follows * d, b, b * b, b * d):
            store(sums, at, load(sums, at) + moment)
            at += LANES
        before = d


@inline
def _add_prior(prior: Prior, thetas: Floats, feature: int, scratch: Scratch) -> None:
    """Add the prior's pull to the rows', and note its curvature."""
    group = prior.groups[feature]
    mean, link = load(prior.means, group * LANES), load(prior.links, group * LANES)
    precision = stiffness = load(prior.precisions, group * LANES)
    offset = surprise = load(thetas, feature * LANES) - mean
    if feature > 0 and prior.groups[feature - 1] == group:
        surprise -= link * (load(thetas, (feature - 1) * LANES) - mean)
    if feature + 1 < len(thetas) and prior.groups[feature + 1] == group:
        surprise -= link * (load(thetas, (feature + 1) * LANES) - mean - link * offset)
        stiffness += precision * link * link
    store(scratch.pulls, 0, load(scratch.pulls, 0) - precision * surprise)
    store(scratch.stiffness, 0, stiffness)


@inline
def _gather(
    columns: Rows, feature: int, theta: Any, n_lanes: int, lines: Floats, scratch: Scratch
) -> None:
    """Sum G and the pull over the feature's rows."""
    first, middle = load(scratch.masks, 0), load(scratch.masks, LANES)
    for lane in range(LANES):
        store(scratch.gram, lane * LANES, zeros())
    pulls, stop = zeros(), columns.offsets[feature + 1]
    for start in range(columns.offsets[feature], stop, _BLOCK):
        count = min(_BLOCK, stop - start)
        for place in range(count):
            entry = np.uintp(start + place)
            prefetch(lines, np.intp(feature_ahead(columns, entry, _BLOCK)) * LANES)
            row, x = feature_at(columns, entry), value_at(columns, entry)
            jacobian = x * (first + middle * (load(lines, np.intp(row) * LANES) - x * theta))
            store(scratch.jacobians, place * LANES, jacobian)
            store(scratch.weighted, place * LANES, lines[row, CURVATURE] * jacobian)
            pulls += lines[row, PULL] * jacobian
        for lane in range(0, n_lanes, 4):
            _add_four_gram_rows(lane, count, scratch)
    store(scratch.pulls, 0, pulls)


@inline
def _add_four_gram_rows(lane: int, count: int, scratch: Scratch) -> None:
    gram, at, weighted = scratch.gram, lane * LANES, scratch.weighted
    a, b = load(gram, at), load(gram, at + LANES)
    c, d = load(gram, at + 2 * LANES), load(gram, at + 3 * LANES)
    for place in range(count):
        jacobian, row = load(scratch.jacobians, place * LANES), np.uintp(place)
        a += weighted[row, np.uintp(lane)] * jacobian
        b += weighted[row, np.uintp(lane + 1)] * jacobian
        c += weighted[row, np.uintp(lane + 2)] * jacobian
        d += weighted[row, np.uintp(lane + 3)] * jacobian
    store(gram, at, a)
    store(gram, at + LANES, b)
    store(gram, at + 2 * LANES, c)
    store(gram, at + 3 * LANES, d)


@inline
def _scatter(
    columns: Rows, feature: int, theta: Any, move: Any, lines: Floats, scratch: Scratch
) -> None:
    """Bring s and p up to date in the feature's rows, after its θ has moved."""
    first, last = load(scratch.masks, 0), load(scratch.masks, 2 * LANES)
    factor_move = load(scratch.masks, LANES) * move
    linear_move = first * move
    for entry in entries(columns, feature):
        prefetch(lines, np.intp(feature_ahead(columns, entry, _AHEAD)) * LANES)
        row, x = feature_at(columns, entry), value_at(columns, entry)
        line = load(lines, np.intp(row) * LANES)
        rise = x * total(linear_move + factor_move * (line - x * theta))
        line += x * factor_move - (lines[row, CURVATURE] * rise) * last
        store(lines, np.intp(row) * LANES, line)
