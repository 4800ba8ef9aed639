"""The exact solver, against scikit-learn and against the conditions for an optimum."""

import multiprocessing
import subprocess
import sys
import warnings

import numpy as np
import pytest
from scipy import sparse
from scipy.special import softmax
from sklearn import datasets, linear_model
from sklearn.exceptions import ConvergenceWarning

from benchmarks.clicklog import clicklog
from benchmarks.convex import objective, real
from linrank import InputError, LogisticRegression
from linrank.config import Settings
from linrank.estimators.matrices import rows_of
from linrank.solvers import fit
from linrank.solvers.problem import Examples, Problem

pytestmark = pytest.mark.filterwarnings(
    "error:.*iterations; raise max_iter", "error::RuntimeWarning"
)
their_warnings = pytest.mark.filterwarnings("ignore:::sklearn", "ignore:::scipy")


def value(model, X, y, **more):
    return objective(X, y, model.coef_, model.intercept_, model.C, model.l1_ratio or 0, **more)


def violation(model, X, y, weights=1.0):
    """How far the gradient is from one that the penalty could cancel, per row."""
    errors = model.predict_proba(X) - np.eye(len(model.classes_))[y]
    errors = (errors.T * weights)[-len(model.coef_) :]
    l1, coef = model.l1_ratio / model.C, model.coef_
    residuals = errors @ X + (1 - model.l1_ratio) / model.C * coef
    left = np.where(coef, residuals + l1 * np.sign(coef), residuals - residuals.clip(-l1, l1))
    return max(np.abs(left).max(), model.fit_intercept * np.abs(errors.sum(axis=1)).max()) / len(y)


def generated(layout, classes, n_rows=600, seed=0):
    random = np.random.default_rng(seed)
    if layout == "one-hot":
        X = clicklog(n_rows, fields=4, largest=900).matrix()
    elif layout == "wide":
        X = sparse.csr_array(sparse.random(n_rows, 900, 0.01, random_state=random))
    else:
        X = random.normal(1, size=(n_rows, 12))
    chances = softmax(X @ random.normal(size=(X.shape[1], classes)), axis=1)
    return X, (chances.cumsum(axis=1) < random.random((n_rows, 1))).sum(axis=1)


@their_warnings
@pytest.mark.parametrize("C", [0.01, 1, 1000])
@pytest.mark.parametrize("name", ["a9a", "dna", "MovieLens", "Bank"])
def test_real_files_reach_scikit_learns_objective(data, name, C):
    X, y = real(name, data)
    X, y = X[:5000], y[:5000]
    best_solver = "newton-cg" if name == "MovieLens" else "newton-cholesky"
    default = linear_model.LogisticRegression(C=C).fit(X, y)
    best = linear_model.LogisticRegression(C=C, solver=best_solver, tol=1e-10).fit(X, y)
    assert value(LogisticRegression(C=C).fit(X, y), X, y) <= value(default, X, y)
    tight = LogisticRegression(C=C, tol=1e-10).fit(X, y)
    assert value(tight, X, y) <= value(best, X, y) * (1 + 1e-8)


@their_warnings
@pytest.mark.parametrize("l1_ratio", [0.5, 1])
def test_l1_leaves_the_zeros_that_saga_leaves(data, l1_ratio):
    X, y = (part[:500] for part in real("dna", data))
    options = {"C": 0.1, "l1_ratio": l1_ratio, "solver": "saga", "tol": 1e-7, "max_iter": 400}
    # On sparse rows saga damps the intercept's steps, and takes far longer.
    theirs = linear_model.LogisticRegression(**options, random_state=0).fit(X.toarray(), y)
    ours = LogisticRegression(**options).fit(X, y)
    assert ours.coef_ == pytest.approx(theirs.coef_, abs=1e-4)
    assert np.array_equal(ours.coef_ == 0, theirs.coef_ == 0)


@their_warnings
def test_l1_on_one_hot_rows_does_as_well_as_saga(data):
    X, y = (part[:500] for part in real("a9a", data))
    options = {"C": 0.1, "l1_ratio": 1, "solver": "saga", "tol": 1e-7, "max_iter": 400}
    theirs = linear_model.LogisticRegression(**options, random_state=0).fit(X, y)
    ours = LogisticRegression(**options).fit(X, y)
    assert value(ours, X, y) <= value(theirs, X, y) * (1 + 1e-9)
    assert np.mean(theirs.coef_ == 0) > 0.5
    assert not ours.coef_[theirs.coef_ == 0].any()


@pytest.mark.parametrize("fit_intercept", [True, False])
@pytest.mark.parametrize("l1_ratio", [0, 0.4, 1])
@pytest.mark.parametrize("classes", [2, 5])
@pytest.mark.parametrize("layout", ["dense", "wide", "one-hot"])
def test_every_method_ends_at_an_optimum(layout, classes, l1_ratio, fit_intercept):
    X, y = generated(layout, classes)
    weights = np.random.default_rng(1).integers(0, 4, len(y))
    model = LogisticRegression(C=3, l1_ratio=l1_ratio, fit_intercept=fit_intercept, tol=1e-12)
    assert violation(model.fit(X, y, weights), X, y, weights) < 1e-6


@pytest.mark.parametrize("valued", [False, True])
@pytest.mark.parametrize("fit_intercept", [True, False])
def test_dual_passes_agree_with_newton_steps(fit_intercept, valued):
    log = clicklog(30_000, fields=20, largest=5000)
    X, y, random = log.matrix(), log.labels.astype(int), np.random.default_rng(0)
    if valued:
        X.data *= random.uniform(0.5, 1.5, X.nnz).astype(np.float32)
    weights = random.integers(0, 3, len(y))
    options = {"C": 0.1, "fit_intercept": fit_intercept}
    tight = LogisticRegression(tol=1e-12, **options).fit(X, y, weights)
    assert violation(tight, X, y, weights) < 1e-8
    best = value(tight, X, y, sample_weight=weights)
    model = LogisticRegression(**options, warm_start=True).fit(X, y, weights)
    assert value(model, X, y, sample_weight=weights) == pytest.approx(best, rel=1e-6)
    cold = model.n_iter_[0]
    model.fit(X, y, weights)
    assert value(model, X, y, sample_weight=weights) == pytest.approx(best, rel=1e-6)
    assert model.n_iter_[0] < cold


@their_warnings
@pytest.mark.parametrize("convert", [np.asarray, np.float32, np.asfortranarray])
@pytest.mark.parametrize("shape", [(3001, 150), (203, 700)])
@pytest.mark.parametrize("offset", [0, 2])
def test_dense_columns_of_like_scale_reach_the_optimum(offset, shape, convert):
    X, y = datasets.make_classification(*shape, random_state=0)  # Two columns are collinear.
    X, weights = convert(X + offset), np.random.default_rng(0).integers(0, 3, len(y))
    exact = X.astype(np.float64)
    best = linear_model.LogisticRegression(solver="newton-cholesky", tol=1e-12)
    least = value(best.fit(exact, y, weights), exact, y, sample_weight=weights)
    found = value(LogisticRegression().fit(X, y, weights), exact, y, sample_weight=weights)
    assert found == pytest.approx(least, rel=1e-6)


def test_a_signal_between_two_nearly_equal_columns_is_found():
    random = np.random.default_rng(0)
    X, signal = random.normal(size=(3000, 150)), random.normal(size=3000)
    X[:, 1] = X[:, 0] + 1e-4 * signal
    y = (signal + random.logistic(size=3000) > 0).astype(int)
    coef = LogisticRegression(C=np.inf).fit(X, y).coef_[0]
    assert coef[1] == pytest.approx(1e4, rel=0.2)


@pytest.mark.filterwarnings("ignore:.*fork")
def test_dense_fits_have_the_same_bits_on_any_threads_and_after_a_fork():
    X, y = datasets.make_classification(11_003, 200, random_state=0)
    alone, shared = (LogisticRegression(n_jobs=n_jobs).fit(X, y) for n_jobs in (1, 3))
    assert np.array_equal(alone.coef_, shared.coef_)
    assert violation(shared, X, y) < 1e-5
    with multiprocessing.get_context("fork").Pool(1) as pool:
        assert np.array_equal(pool.apply(shared.fit, (X, y)).coef_, alone.coef_)


@pytest.mark.parametrize("convert", [np.asarray, np.asfortranarray])
@pytest.mark.parametrize("bad", [np.nan, np.inf])
@pytest.mark.parametrize("row", [0, 1])
def test_a_dense_value_that_is_not_finite_is_refused(row, bad, convert):
    X, y = generated("dense", 2)
    X[row, 3] = bad
    with pytest.raises(ValueError, match=r"NaN|infinity"):
        LogisticRegression().fit(convert(X), y, np.arange(len(y)) != row)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("fit_intercept", [True, False])
def test_l1_on_wide_dense_rows_ends_at_an_optimum(fit_intercept, dtype):
    X, y = datasets.make_classification(101, 900, random_state=0)
    X = X.astype(dtype)
    model = LogisticRegression(l1_ratio=1, fit_intercept=fit_intercept, tol=1e-12).fit(X, y)
    assert violation(model, X, y) < 1e-6
    assert 0 < np.count_nonzero(model.coef_) <= len(y)


@pytest.mark.parametrize("convert", [np.asarray, sparse.csr_array])
def test_l1_finds_what_a_sample_of_the_rows_would_miss(convert):
    X, y = generated("dense", 2, n_rows=20_000)
    rare = np.isin(np.arange(len(y)), np.flatnonzero(X[:, 0] > 0)[:6])
    X, y = np.column_stack([X, rare, X[:, 0] + np.roll(rare, 100)]), y | rare
    default, tight = (
        LogisticRegression(C=10, l1_ratio=1, tol=tol).fit(convert(X), y) for tol in (1e-4, 1e-12)
    )
    assert violation(tight, X, y) < 1e-8
    assert value(default, X, y) == pytest.approx(value(tight, X, y), rel=1e-6)


@pytest.mark.parametrize("l1_ratio", [0.5, 1])
def test_one_hot_fields_with_no_intercept_converge_in_a_few_steps(l1_ratio):
    log = clicklog(20_000, fields=20, largest=5000)
    X, y = log.matrix(), log.labels.astype(int)
    options = {"C": 0.3, "l1_ratio": l1_ratio, "fit_intercept": False}
    default, tight = (LogisticRegression(tol=tol, **options).fit(X, y) for tol in (1e-4, 1e-10))
    assert violation(tight, X, y) < 1e-7
    assert value(default, X, y) == pytest.approx(value(tight, X, y), rel=1e-6)
    assert default.n_iter_[0] <= 7


@pytest.mark.parametrize("l1_ratio", [0, 1])
def test_a_timestamp_column_loses_no_digits(l1_ratio):
    X, y = generated("dense", 2)
    shifted = X + 1.7e9 * np.eye(12)[0]
    models = [
        LogisticRegression(l1_ratio=l1_ratio, tol=1e-10).fit(each, y) for each in (X, shifted)
    ]
    assert models[1].coef_ == pytest.approx(models[0].coef_, abs=1e-5)
    assert models[1].predict_proba(shifted) == pytest.approx(models[0].predict_proba(X), abs=1e-5)


@pytest.mark.parametrize("classes", [2, 3])
@pytest.mark.parametrize("convert", [np.asarray, sparse.csr_array])
def test_no_penalty_with_empty_constant_and_repeated_columns(convert, classes):
    X, y = generated("dense", classes)
    y[::4] = y[::-4]  # So that no plane separates the classes.
    padded = np.column_stack([X, X[:, 0], np.zeros(len(y)), np.ones(len(y))])
    theirs = linear_model.LogisticRegression(C=np.inf, solver="newton-cg", tol=1e-10).fit(X, y)
    ours = LogisticRegression(penalty=None, tol=1e-8).fit(convert(padded), y)
    assert ours.predict_proba(padded) == pytest.approx(theirs.predict_proba(X), abs=1e-4)
    assert not ours.coef_[:, -2].any()
    assert np.abs(ours.coef_).max() < 2 * np.abs(theirs.coef_).max()


def test_very_uneven_weights_converge_at_a_tight_tolerance():
    X, y = datasets.make_blobs(50, centers=3, cluster_std=20, random_state=0)
    y, weights = (y == 1).astype(int), np.where(y == 0, 1e3, 1e-4)
    assert violation(LogisticRegression(tol=1e-12).fit(X, y, weights), X, y, weights) < 1e-9


def test_separable_rows_give_finite_weights():
    X, y = np.arange(10.0)[:, None], np.arange(10) > 4
    model = LogisticRegression(C=np.inf).fit(X, y)
    assert np.isfinite(model.coef_).all()
    assert model.predict_proba(X)[:, 1] == pytest.approx(y * 1.0, abs=1e-4)


@pytest.mark.parametrize("layout", ["dense", "wide", "one-hot"])
@pytest.mark.parametrize(("l1", "l2"), [(0, 2), (1, 0), (0.5, 1)])
def test_regression_is_ridge_lasso_or_elastic_net(layout, l1, l2):
    X = sparse.csr_matrix(generated(layout, 2)[0], dtype=np.float32).astype(np.float64)
    random = np.random.default_rng(2)
    y = 50 + X @ random.normal(size=X.shape[1]) + random.normal(size=X.shape[0])
    problem = Problem("regression", X.shape[1], Examples(rows_of(X), y))
    ours = fit(problem, Settings("lr", "exact", l1=l1, l2=l2, tol=1e-12)).weights
    theirs = linear_model.Ridge(l2)
    if l1:
        alpha, ratio = (l1 + l2) / len(y), l1 / (l1 + l2)
        theirs = linear_model.ElasticNet(alpha, l1_ratio=ratio, tol=1e-12, max_iter=10**5)
    expected = theirs.fit(X.toarray(), y).predict(X)
    assert X @ ours.linear[:, 0] + ours.bias == pytest.approx(expected, abs=1e-4)


def test_running_out_of_iterations_warns():
    with pytest.warns(ConvergenceWarning, match="raise max_iter"):
        model = LogisticRegression(max_iter=2).fit(*generated("dense", 2))
    assert model.n_iter_.tolist() == [2]


def test_a_bad_warm_start_is_dropped():
    X, y = generated("dense", 2)
    model = LogisticRegression(warm_start=True).fit(X, y)
    expected, model.coef_ = model.coef_, -1e6 * model.coef_
    assert model.fit(X, y).coef_ == pytest.approx(expected)


def test_values_that_overflow_are_refused():
    X, y = generated("dense", 2)
    with warnings.catch_warnings(action="ignore"), pytest.raises(InputError, match="too large"):
        LogisticRegression().fit(X * 1e200, y)


def test_any_tolerance_takes_a_step():
    assert LogisticRegression(tol=1e3).fit(*generated("dense", 2)).n_iter_.tolist() == [1]


def test_exact_solving_is_for_linear_models():
    X, y = generated("wide", 2)
    with pytest.raises(InputError, match="is for LR"):
        fit(Problem("binary", X.shape[1], Examples(rows_of(X), y * 1.0)), Settings("fm", "exact"))


def test_the_solver_imports_no_heavy_library():
    heavy = "sklearn", "scipy.optimize", "scipy.linalg", "scipy.sparse"
    script = f"import sys, linrank.solvers.exact; sys.exit(any(map(sys.modules.get, {heavy})))"
    assert subprocess.run([sys.executable, "-c", script]).returncode == 0


def test_gd_follows_the_textbook_rule():
    X, y = generated("dense", 2)
    X[:, 0] += 30  # The exact solver would centre this.
    padded, theta, losses = np.column_stack([X, np.ones(len(y))]), np.zeros(13), []
    for _ in range(25):
        theta -= 0.003 * padded.T @ (1 / (1 + np.exp(-padded @ theta)) - y) / len(y)
        losses.append(np.mean(np.logaddexp(0, padded @ theta) - y * (padded @ theta)))
    with pytest.warns(ConvergenceWarning):
        model = LogisticRegression(None, solver="gd", learning_rate=0.003, max_iter=25).fit(X, y)
    assert np.r_[model.coef_[0], model.intercept_] == pytest.approx(theta)
    assert model.loss_history_ == pytest.approx(losses)


@pytest.mark.parametrize(("classes", "l1_ratio"), [(2, 0), (3, 0), (2, 1)])
def test_gd_descends_to_the_optimum_with_its_own_step(classes, l1_ratio):
    X, y = generated("dense", classes)
    X -= 1
    options = {"C": 0.02, "l1_ratio": l1_ratio}
    model = LogisticRegression(solver="gd", tol=1e-6, **options).fit(X, y)
    exact = LogisticRegression(**options).fit(X, y)
    assert (np.diff(model.loss_history_) <= 0).all()
    assert model.coef_ == pytest.approx(exact.coef_, abs=1e-3)
    assert np.array_equal(model.coef_ == 0, exact.coef_ == 0)


def test_gd_says_when_it_diverges():
    with pytest.raises(InputError, match="lower the learning rate"):
        LogisticRegression(C=1e-4, solver="gd", learning_rate=100).fit(*generated("dense", 2))


@pytest.mark.parametrize("huge", [1e7, 1e9, -1e9, 1e12])
@pytest.mark.parametrize(
    ("layout", "columns", "l1_ratio"),
    [(np.array, 5, 0), (np.array, 150, 0), (sparse.csr_array, 5, 0), (np.array, 5, 1)],
)
def test_one_huge_value_does_not_end_the_fit_early(layout, columns, l1_ratio, huge):
    random = np.random.default_rng(0)
    X = random.normal(size=(3000, columns))
    y = (2 * X[:, 0] + random.logistic(size=len(X)) > 0).astype(int)
    y[7] = huge > 0  # So the row is fitted at no cost, and the others decide.
    others = linear_model.LogisticRegression(l1_ratio=l1_ratio, solver="saga", tol=1e-6)
    others.fit(np.delete(X, 7, 0), np.delete(y, 7))
    X[7, 0] = huge
    ours = LogisticRegression(l1_ratio=l1_ratio).fit(layout(X), y)
    assert value(ours, X, y) <= value(others, X, y) * (1 + 1e-5)
