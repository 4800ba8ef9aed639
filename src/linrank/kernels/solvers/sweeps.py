"""Coordinate descent and Gibbs sampling for an FM, a feature at a time (Rendle, 2012).

The score is linear in one feature's θ = (w, v), with jacobian h = x · (1, s − xv). So where a
row's loss is quadratic in z, with *curvature* c and *pull* p = −∂loss/∂z, the loss is quadratic
in θ, with curvature G = Σ c·hhᵀ and pull Σ p·h. One visit to the feature's rows gathers both,
and every coordinate is then stepped without going back to them.

A row's state fills one cache line, and a feature's θ another:

    lane   0   1 … 14   15
    row    c   s        p
    θ      w   v        0

Where a field's features share no row, the score is as linear in a *scale* that multiplies all of
their θ, lane by lane. Its G and pull are sums of theirs, so stepping it needs no visit of its own.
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
from linrank.kernels.simd import (
    HALF,
    LANES,
    ONE,
    aligned_zeros,
    load,
    prefetch,
    store,
    total,
    zeros,
)

LINEAR = CURVATURE = 0
PULL = LANES - 1
MOST_FACTORS = LANES - 2
MOMENTS = 7

_BATCH = 64  # Rows whose jacobians are gathered before they are multiplied out.
_AHEAD = 24
_FAR = np.float32(np.inf)
_ROWS_PULL, _PRIOR_PULL, _STIFFNESS = range(LANES, LANES + 3)


class Prior(NamedTuple):
    """Each lane of a feature's θ is normal, with its group's mean and precision.

    If the feature before it is in the same group, the mean moves by ``links`` times that
    feature's offset from it. This lets neighbouring bins of a number learn from each other.
    """

    groups: Codes  # [feature]
    means: Floats  # [group, lane]
    precisions: Floats  # [group, lane]
    links: Floats  # [group, lane]


class Blocks(NamedTuple):
    """Runs of features that share no row. A block is a whole field, which has a scale, or not."""

    starts: Codes  # [block], and then the number of features
    fields: Codes  # [block], or −1 for no scale


class Moves(NamedTuple):
    """How a sweep moves one slice. Noise is in conditional standard deviations."""

    lanes: tuple[int, int]
    stride: np.float32  # Times the way to the conditional mean.
    reach: Floats  # [feature]: no factor moves by more.
    noise: Floats  # [feature, lane], or empty for none
    scale_noise: Floats  # [field, lane]
    scale_precisions: Floats  # [field, lane]: of a scale's prior, whose mean is 0
    scales: Floats  # [field, lane]: ones, which are replaced by the scales drawn; or empty


class Scratch(NamedTuple):
    """A *quadratic* is G's rows, and then the rows' pull, the prior's, and its curvature."""

    masks: Floats  # Ones in w's lane, in v's lanes, and in p's lane.
    jacobians: Floats  # [row of a batch, lane]: h
    weighted: Floats  # [row of a batch, lane]: c·h
    of_feature: Floats  # A quadratic.
    of_scale: Floats  # Another.
    before: Floats  # [feature, lane]: θ as the rows' lines have it


def new_scratch(n_features: int) -> Scratch:
    masks = aligned_zeros((3, LANES))
    masks[0, LINEAR] = masks[1, 1:PULL] = masks[2, PULL] = 1
    lengths = _BATCH, _BATCH, _STIFFNESS + 1, _STIFFNESS + 1, n_features
    return Scratch(masks, *(aligned_zeros((length, LANES)) for length in lengths))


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
def mark_overlaps(columns: Rows, fields: Codes, last_fields: Codes, overlaps: Any) -> None:
    """Mark the fields whose consecutive features share a row. ``last_fields`` starts at −1."""
    for feature in range(len(fields)):
        for entry in entries(columns, feature):
            row = feature_at(columns, entry)
            if last_fields[row] == fields[feature]:
                overlaps[fields[feature]] = True
            last_fields[row] = fields[feature]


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
def step_blocks(
    columns: Rows,
    blocks: Blocks,
    span: tuple[int, int],
    thetas: Floats,
    lines: Floats,
    prior: Prior,
    moves: Moves,
    scratch: Scratch,
) -> None:
    """Move the features of these blocks, and then each block's scale."""
    own, whole = scratch.of_feature, scratch.of_scale
    for block in range(span[0], span[1]):
        features = range(blocks.starts[block], blocks.starts[block + 1])
        field = blocks.fields[block] if len(moves.scales) else -1
        if field >= 0:
            _clear(whole)
        for feature in features:
            before = load(thetas, feature * LANES)
            store(scratch.before, feature * LANES, before)
            _gather(columns, feature, before, moves.lanes[1], lines, scratch)
            _set_prior(prior, thetas, feature, own)
            _step(
                own, thetas, feature, moves.lanes, moves.noise, moves.stride, moves.reach[feature]
            )
            if field >= 0:
                _add_to_scale(own, thetas, feature, whole)
        if field >= 0:
            precisions = load(moves.scale_precisions, field * LANES)
            store(whole, _PRIOR_PULL * LANES, zeros() - precisions)
            store(whole, _STIFFNESS * LANES, precisions)
            _step(whole, moves.scales, field, moves.lanes, moves.scale_noise, ONE, _FAR)
        for feature in features:
            before, after = load(scratch.before, feature * LANES), load(thetas, feature * LANES)
            if field >= 0:
                after = after * load(moves.scales, field * LANES)
                store(thetas, feature * LANES, after)
            _scatter(columns, feature, before, after - before, lines, scratch)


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


@kernel
def draw_polya_gammas(
    sizes: Floats, tanhs: Floats, weights: Floats, normals: Floats, draws: Floats
) -> None:
    """Replace uniform ``draws`` by inverse Gaussians with the moments of PG(weight, size).

    ``tanhs`` are those of half the sizes. The method is Michael, Schucany and Haas's (1976).
    """
    for row in range(len(sizes)):
        size, tanh = sizes[row], tanhs[row]
        spread = (tanh - HALF * size * (ONE - tanh * tanh)) / (size * tanh * tanh)
        y = normals[row] * normals[row] * spread / max(weights[row], np.float32(1e-12))
        larger = ONE + y + math.sqrt(y * (y + ONE + ONE))
        ratio = larger if draws[row] * (ONE + larger) < ONE else ONE / larger
        draws[row] = weights[row] * HALF * tanh / size * ratio


@inline
def _clear(quadratic: Floats) -> None:
    for row in range(_ROWS_PULL + 1):
        store(quadratic, row * LANES, zeros())


@inline
def _step(
    quadratic: Floats,
    values: Floats,
    at: int,
    lanes: tuple[int, int],
    noise: Floats,
    stride: np.float32,
    reach: np.float32,
) -> None:
    """Move each lane of ``values[at]`` in turn, keeping the rows' pull up to date."""
    for lane in range(lanes[0], lanes[1]):
        precision = quadratic[lane, lane] + quadratic[_STIFFNESS, lane]
        if precision > 0:
            variance = ONE / precision
            pull = quadratic[_ROWS_PULL, lane] + quadratic[_PRIOR_PULL, lane]
            jitter = noise[at, lane] if len(noise) else np.float32(0)
            step = stride * variance * pull + math.sqrt(variance) * jitter
            if lane != LINEAR:
                step = min(max(step, -reach), reach)
            values[at, lane] += step
            pulls = load(quadratic, _ROWS_PULL * LANES) - step * load(quadratic, lane * LANES)
            store(quadratic, _ROWS_PULL * LANES, pulls)


@inline
def _add_to_scale(own: Floats, thetas: Floats, feature: int, whole: Floats) -> None:
    """A scale's jacobian is θ times the feature's."""
    theta = load(thetas, feature * LANES)
    for row in range(_ROWS_PULL + 1):
        part = (thetas[feature, row] if row < LANES else ONE) * (theta * load(own, row * LANES))
        store(whole, row * LANES, load(whole, row * LANES) + part)


@inline
def _set_prior(prior: Prior, thetas: Floats, feature: int, quadratic: Floats) -> None:
    group = prior.groups[feature]
    mean, link = load(prior.means, group * LANES), load(prior.links, group * LANES)
    precision = stiffness = load(prior.precisions, group * LANES)
    offset = surprise = load(thetas, feature * LANES) - mean
    if feature > 0 and prior.groups[feature - 1] == group:
        surprise -= link * (load(thetas, (feature - 1) * LANES) - mean)
    if feature + 1 < len(thetas) and prior.groups[feature + 1] == group:
        surprise -= link * (load(thetas, (feature + 1) * LANES) - mean - link * offset)
        stiffness += precision * link * link
    store(quadratic, _PRIOR_PULL * LANES, zeros() - precision * surprise)
    store(quadratic, _STIFFNESS * LANES, stiffness)


@inline
def _gather(
    columns: Rows, feature: int, theta: Any, n_lanes: int, lines: Floats, scratch: Scratch
) -> None:
    """Sum G and the pull over the feature's rows."""
    first, middle = load(scratch.masks, 0), load(scratch.masks, LANES)
    _clear(scratch.of_feature)
    pulls, stop = zeros(), columns.offsets[feature + 1]
    for start in range(columns.offsets[feature], stop, _BATCH):
        count = min(_BATCH, stop - start)
        for place in range(count):
            entry = np.uintp(start + place)
            prefetch(lines, np.intp(feature_ahead(columns, entry, _BATCH)) * LANES)
            row, x = feature_at(columns, entry), value_at(columns, entry)
            jacobian = x * (first + middle * (load(lines, np.intp(row) * LANES) - x * theta))
            store(scratch.jacobians, place * LANES, jacobian)
            store(scratch.weighted, place * LANES, lines[row, CURVATURE] * jacobian)
            pulls += lines[row, PULL] * jacobian
        for lane in range(0, n_lanes, 4):
            _add_four_gram_rows(lane, count, scratch)
    store(scratch.of_feature, _ROWS_PULL * LANES, pulls)


@inline
def _add_four_gram_rows(lane: int, count: int, scratch: Scratch) -> None:
    gram, at, weighted = scratch.of_feature, lane * LANES, scratch.weighted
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
