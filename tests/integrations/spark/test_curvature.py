import numpy as np
from scipy import sparse

from benchmarks.clicklog import clicklog
from linrank.estimators.matrices import rows_of
from linrank.solvers.convex.designs import SparseDesign
from linrank.spark.solvers.curvature import Curvature, group_design, grouped


def guess_and_hessian(X, most_groups, free=None):
    """The guessed inverse, and the true Hessian with a ridge of 1, both written out."""
    order = np.argsort(-X.count_nonzero(axis=0), kind="stable")
    X, amounts = X[:, order], np.random.default_rng(0).random(X.shape[0])
    whole = np.c_[X.toarray(), np.ones(len(amounts))]
    hessian, identity = whole.T * amounts @ whole, np.eye(whole.shape[1])
    groups = grouped(order, X.count_nonzero(axis=0), most_groups, intercept=True)
    block = group_design(SparseDesign(rows_of(X), X.shape[1], True), groups).gram(amounts)
    free = np.ones(len(hessian), bool) if free is None else free
    inverse = Curvature(hessian.diagonal()[None], block[None], groups).inverse(1.0, free[None])
    return np.vstack([inverse(column[None]) for column in identity]), hessian + identity


def test_the_guess_is_exact_for_few_features():
    X = sparse.random_array((200, 9), density=0.5, format="csr", dtype=np.float32, rng=0)
    free = np.arange(10) % 3 > 0
    guess, hessian = guess_and_hessian(X, 9, free)
    np.testing.assert_allclose(
        guess[free][:, free], np.linalg.inv(hessian[free][:, free]), atol=1e-8
    )
    assert not guess[~free].any()


def test_groups_make_one_hot_fields_well_conditioned():
    guess, hessian = guess_and_hessian(sparse.csr_array(clicklog(5000, 6, 100).matrix()), 120)
    factor = np.linalg.cholesky(guess)
    scales = hessian.diagonal() ** -0.5
    by_diagonal = np.linalg.cond(hessian * np.outer(scales, scales))
    assert np.linalg.cond(factor.T @ hessian @ factor) < by_diagonal / 20
