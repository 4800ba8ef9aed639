"""The kernels behind logs of positives, against their equations."""

import numpy as np
import pytest
from scipy import sparse

from linrank.kernels.optimizers import SLOTS, WEIGHT, Sgd
from linrank.kernels.ranking import pick_best
from linrank.kernels.rows import Rows
from linrank.kernels.simd import LANES
from linrank.kernels.solvers.shared_negatives import BATCH, DRAWS, Pairs, new_scratch, train_pairs
from linrank.models.family import FAMILIES

FEATURES, NEGATIVES, BIAS = 12, 4, -1.2


def as_rows(dense):
    matrix = sparse.csr_array(dense.astype(np.float32))
    return Rows(matrix.indptr.astype(np.int64), matrix.indices.astype(np.int32), matrix.data)


def whole_rows_loss(linear, factors, x, labels, weights, penalty):
    squares = (x @ factors) ** 2 - x**2 @ factors**2
    z = BIAS + x @ linear + squares.sum(axis=1) / 2
    sizes = x**2 @ (factors**2).sum(axis=1)
    return weights[0] @ (np.logaddexp(0, z) - labels * z) + penalty / 2 * weights[1] @ sizes


@pytest.mark.parametrize(("size", "rank"), [(BATCH, 32), (5, 19), (1, 1)])
def test_a_step_follows_the_gradient_of_whole_rows(size, rank):
    random, rate, penalty = np.random.default_rng(size), 1e-4, 0.3

    def side(count, own):
        return own * (random.random((count, FEATURES)) < 0.5) * random.random((count, FEATURES))

    is_item = np.arange(FEATURES) >= 5
    requests, had, drawn = side(size, ~is_item), side(size, is_item), side(DRAWS, is_item)
    weights = random.random(size).astype(np.float32) + 0.5
    x = np.vstack([requests + had, (requests[:, None] + drawn).reshape(-1, FEATURES)])
    labels = np.arange(len(x)) < size
    shares = np.where(labels, 1, NEGATIVES / DRAWS)
    row_weights = shares * np.concatenate([weights, weights.repeat(DRAWS)]), shares

    before = random.normal(0, 0.3, (FEATURES, 1 + rank)).astype(np.float32)
    slots = np.zeros((FEATURES, SLOTS), np.float32)
    factors = np.pad(before[None, :, 1:], [(0, 0), (0, 0), (0, -rank % LANES)])
    slots[:, WEIGHT] = before[:, 0]
    model, optimizer = (
        FAMILIES["fm"].kernel_model(slots, 1, factors, rank, None),
        Sgd(*np.float32([rate, 0, penalty])),
    )
    pairs = Pairs(*map(as_rows, (requests, had, drawn)), weights, np.float32(NEGATIVES))
    train_pairs(model, optimizer, np.float32(BIAS), pairs, (0, size), new_scratch(rank))
    stepped = (before - np.column_stack([slots[:, WEIGHT], factors[0, :, :rank]])) / rate

    def loss(theta):
        return whole_rows_loss(theta[:, 0], theta[:, 1:], x, labels, row_weights, penalty)

    nudges = 1e-5 * np.eye(before.size).reshape(-1, *before.shape)
    gradient = [(loss(before + nudge) - loss(before - nudge)) / 2e-5 for nudge in nudges]
    assert stepped.ravel() == pytest.approx(gradient, rel=0.02, abs=0.002 * size)


@pytest.mark.parametrize(("n_items", "k"), [(300, 10), (7, 7), (64, 1)])
def test_the_best_items_are_those_of_a_stable_sort(n_items, k):
    random = np.random.default_rng(k)
    scores = random.integers(20, size=(30, n_items)).astype(np.float32)
    had = random.random((30, n_items + 3)) < 0.3  # Some lie outside the catalogue.
    best = np.full((30, k), -1, np.int32)
    pick_best(scores.copy(), as_rows(had)._replace(values=None), best)
    for own, seen, found in zip(scores, had, best, strict=True):
        wanted = [item for item in np.argsort(-own, kind="stable") if not seen[item]]
        assert found.tolist() == (wanted + [-1] * k)[:k]
