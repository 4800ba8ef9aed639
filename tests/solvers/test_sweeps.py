import numpy as np
import pytest
import reference

from benchmarks.clicklog import clicklog
from linrank.estimators.matrices import rows_of
from linrank.solvers.sweeps.sweeper import Sweeper


def started(rows, n_features, rank, n_jobs=None):
    random = np.random.default_rng(1)
    sweeper = Sweeper(rows, n_features, rank, n_jobs)
    linear, factors = random.normal(0, 0.2, n_features), random.normal(0, 0.2, (n_features, rank))
    sweeper.thetas[:] = sweeper.pack(linear, factors)
    return sweeper


def slow_sweep(matrix, labels, weights, linear, factors, l2, factor_l2):
    """Each coordinate in turn goes to its minimum, found from the scores at 0 and at 1."""

    def scores():
        pairs = ((matrix @ factors) ** 2 - matrix**2 @ factors**2).sum(axis=1) / 2
        return bias[0] + matrix @ linear + pairs

    def minimise(array, place, penalty):
        array[place] = 0
        base = scores()
        array[place] = 1
        residual = scores() - base
        array[place] = (weights * residual) @ (labels - base) / (weights @ residual**2 + penalty)

    bias, rank = np.zeros(1), factors.shape[1]
    minimise(bias, 0, 0)
    for first in range(0, rank, 14):
        for feature in range(len(linear)):
            if first == 0:
                minimise(linear, feature, l2)
            for dimension in range(first, min(first + 14, rank)):
                minimise(factors, (feature, dimension), factor_l2)
    return scores()


@pytest.mark.parametrize("ones", [True, False])
@pytest.mark.parametrize("rank", [1, 10, 14, 17])
def test_a_sweep_minimises_each_coordinate_in_turn(rank, ones):
    random = np.random.default_rng(rank)
    matrix = reference.random_matrix(random, 300, 9, ones)
    labels, weights = random.normal(size=300), random.integers(0, 3, 300).astype(float)
    sweeper = started(reference.as_rows(matrix), 9, rank)
    linear, factors = sweeper.linear.astype(float), sweeper.factors().astype(float)

    sweeper.sweep(weights, weights * (labels - sweeper.scores()), sweeper.ridge(0.5, 2))

    expected = slow_sweep(matrix, labels, weights, linear, factors, 0.5, 2)
    np.testing.assert_allclose(sweeper.factors(), factors, atol=1e-4)
    np.testing.assert_allclose(sweeper.scores(), expected, atol=1e-3)
    saved = reference.scores(sweeper.weights("regression"), matrix)[:, 0]
    np.testing.assert_allclose(saved, expected, atol=1e-3)


def test_draws_of_a_linear_model_have_its_exact_posterior():
    random = np.random.default_rng(0)
    matrix, labels = reference.random_matrix(random, 30, 3, False), random.normal(size=30)
    sweeper, draws = Sweeper(reference.as_rows(matrix), 3, 0), []
    for _ in range(4000):
        sweeper.sweep(2, 2 * (labels - sweeper.scores()), sweeper.ridge(3, 0), False, random)
        draws.append(sweeper.linear.copy())
    covariance = np.linalg.inv(2 * matrix.T @ matrix + 3 * np.eye(3))
    np.testing.assert_allclose(np.mean(draws, 0), covariance @ matrix.T @ labels * 2, atol=0.02)
    np.testing.assert_allclose(np.cov(np.transpose(draws)), covariance, atol=0.008)


def test_threads_do_not_change_the_bits():
    log = clicklog(120_000, fields=20, largest=2000)
    results = []
    for n_jobs in (1, 3):
        sweeper = started(rows_of(log.matrix()), len(log.fields), 4, n_jobs)
        random = np.random.default_rng(0)
        sweeper.sweep(1, log.labels - sweeper.scores(), sweeper.ridge(1, 1), random=random)
        results.append(sweeper.thetas)
    np.testing.assert_array_equal(*results)
    np.testing.assert_array_equal(sweeper.runs(), log.fields)
