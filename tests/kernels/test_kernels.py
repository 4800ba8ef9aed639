"""The kernels against the float64 reference, finite differences and the optimisers' equations."""

import numpy as np
import pytest
import reference
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose

from linrank.config import Settings
from linrank.solvers import fit
from linrank.solvers.problem import Examples, Fit, Problem

seeds = st.integers(0, 2**32)
ranks = st.sampled_from([1, 2, 3, 4, 5, 10, 16, 17, 40])
field_counts = st.integers(1, 13)


@pytest.mark.parametrize(
    ("kind", "outputs"), [("lr", 1), ("lr", 3), ("fm", 1), ("fm", 3), ("ffm", 1)]
)
@given(seed=seeds, rank=ranks, n_fields=field_counts, ones=st.booleans())
def test_scores_match_the_reference(kind, outputs, seed, rank, n_fields, ones):
    random = np.random.default_rng(seed)
    weights = reference.random_weights(random, kind, "regression", 24, rank, n_fields, outputs)
    matrix = reference.random_matrix(random, 8, 24, ones)
    expected = reference.scores(weights, matrix)
    assert_allclose(weights.scores(reference.as_rows(matrix)), expected, rtol=1e-5, atol=2e-5)


@pytest.mark.parametrize("kind", ["lr", "fm", "ffm"])
@given(seed=seeds, rank=ranks, n_fields=st.integers(2, 13))
def test_the_two_sides_of_a_row_add_up_to_its_score(kind, seed, rank, n_fields):
    random = np.random.default_rng(seed)
    weights = reference.random_weights(random, kind, "regression", 24, rank, n_fields)
    fields = np.arange(24) % n_fields if weights.fields is None else weights.fields
    left, right = np.split(random.permutation(n_fields), [random.integers(1, n_fields)])
    matrix = reference.random_matrix(random, 6, 24, ones=False)
    split = weights.family.split(weights, left, right)
    a = split.left(reference.as_rows(matrix * np.isin(fields, left)))
    b = split.right(reference.as_rows(matrix * np.isin(fields, right)))
    total = weights.bias + a.constants + b.constants + (a.vectors * b.vectors).sum(axis=1)
    assert_allclose(total, reference.scores(weights, matrix)[:, 0], rtol=1e-5, atol=2e-5)


def one_pass(weights, matrix, labels, row_weights=None, state=None, **options):
    examples = Examples(reference.as_rows(matrix), np.array(labels, float), row_weights)
    problem = Problem(weights.task, weights.n_features, examples, weights.outputs, weights.fields)
    chosen = Settings(weights.kind, "sgd", weights.rank or None, 1, early_stopping=False, **options)
    return fit(problem, chosen, Fit(weights, chosen, state=state or {}))


@pytest.mark.parametrize(
    ("kind", "task"),
    [
        ("lr", "binary"),
        ("lr", "multiclass"),
        ("fm", "regression"),
        ("fm", "multiclass"),
        ("ffm", "binary"),
    ],
)
@settings(max_examples=20)
@given(seed=seeds, rank=ranks, n_fields=field_counts)
def test_an_sgd_step_follows_the_finite_difference_gradient(kind, task, seed, rank, n_fields):
    random = np.random.default_rng(seed)
    outputs = 3 if task == "multiclass" else 1
    before = reference.random_weights(random, kind, task, 16, rank, n_fields, outputs)
    x = reference.random_matrix(random, 1, 16, ones=False)
    x[0, 0] = 0.5
    label, row_weight, rate = random.integers(2), random.uniform(0.5, 2), 0.25
    plain = {"optimizer": "sgd", "learning_rate": rate, "l2": 0, "factor_l2": 0}
    after = one_pass(before, x, [label], np.array([row_weight]), **plain).weights

    start, end = reference.parts(before), reference.parts(after)
    for part in range(1, 2 if kind == "lr" else 3):
        direction = random.normal(size=start[part].shape)

        def loss_at(distance, part=part, direction=direction):
            moved = [*start[:part], start[part] + distance * direction, *start[part + 1 :]]
            return reference.loss(task, reference.row_scores(x[0], *moved, before.fields), label)

        residual = row_weight * (loss_at(1e-6) - loss_at(-1e-6)) / 2e-6
        stepped = ((start[part] - end[part]) * direction).sum() / rate
        assert stepped == pytest.approx(residual, rel=1e-3, abs=1e-4)


@pytest.mark.parametrize("optimizer", ["sgd", "adagrad", "ftrl"])
def test_optimisers_follow_their_equations(optimizer):
    random = np.random.default_rng(0)
    rate, l1, l2 = 0.3, 0.8 * (optimizer == "ftrl"), 0.05
    weights = reference.random_weights(random, "lr", "binary", 9, 1)
    weights.linear[:] = weights.bias[:] = 0
    options = {"optimizer": optimizer, "learning_rate": rate, "l1": l1, "l2": l2}
    w, n, z = np.zeros((3, 9))
    state = {}
    for x in reference.random_matrix(random, 60, 9, ones=False):
        x[0], label = 0.5, random.integers(2)
        result = one_pass(weights, x[None], [label], state=state, fit_intercept=False, **options)
        weights, state = result.weights, result.state

        g = (1 / (1 + np.exp(-x @ w)) - label) * x
        if optimizer == "ftrl":
            z += g - (np.sqrt(1 + n + g**2) - np.sqrt(1 + n)) / rate * w
            n += g**2
            w = -np.sign(z) * np.maximum(abs(z) - l1, 0) / (np.sqrt(1 + n) / rate + l2)
        else:
            g += l2 * w * (x != 0)
            n += g**2
            w -= rate * g / (np.sqrt(1 + n) if optimizer == "adagrad" else 1)
    assert_allclose(weights.linear[:, 0], w, atol=1e-4)
    assert ((weights.linear[:, 0] == 0) == (w == 0)).all()
    assert (w == 0).any() == (optimizer == "ftrl")
