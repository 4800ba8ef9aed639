"""Shuffling and dealing out rows on threads, against NumPy and SciPy on one."""

import numpy as np
import pytest
import reference
from numpy.testing import assert_array_equal
from scipy import sparse, stats

from linrank.estimators.matrices import matrix_of
from linrank.solvers.online import deal_rows
from linrank.solvers.ownership import share_features
from linrank.solvers.problem import random_order


@pytest.mark.parametrize("n_rows", [1 << 19, (1 << 19) + 1, 1_500_001])
def test_a_long_order_is_a_fair_permutation_on_any_number_of_threads(n_rows):
    order = random_order(n_rows, np.random.default_rng(1), n_jobs=3)
    assert_array_equal(np.sort(order), np.arange(n_rows))
    assert_array_equal(order, random_order(n_rows, np.random.default_rng(1), n_jobs=1))
    other_seed = random_order(n_rows, np.random.default_rng(2))
    for before in np.arange(n_rows), np.roll(order, 1), other_seed:
        for part in (lambda rows: rows * 32 // n_rows), (lambda rows: rows % 32):
            counts = np.bincount(32 * part(before) + part(order))
            assert stats.chisquare(counts).pvalue > 1e-4


@pytest.mark.parametrize("groups", [1, 3])
def test_dealt_rows_add_up_to_the_rows_in_their_new_order(groups):
    random, n_rows, n_features = np.random.default_rng(0), 150_000, 40
    matrix = sparse.random(n_rows, n_features, 0.4, "csr", np.float32, random)
    rows, order = reference.as_rows(matrix.toarray()), random.permutation(n_rows)
    assert_array_equal(rows.feature_counts(n_features, n_jobs=2), matrix.getnnz(axis=0))
    ownership = share_features(matrix.getnnz(axis=0), n_rows, groups)
    dealt = matrix_of(deal_rows(rows, order, ownership, n_jobs=2), n_features)[:, ownership.places]
    for group in range(groups):
        own = matrix[order].multiply(ownership.owners == group)
        assert own.count_nonzero()
        assert not (dealt[group * n_rows : (group + 1) * n_rows] != own).nnz
