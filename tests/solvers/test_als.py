"""ALS, and fastFM's interface to it."""

import re
import runpy
from pathlib import Path

import numpy as np
import pytest
from scipy import sparse
from sklearn.datasets import load_breast_cancer
from sklearn.linear_model import LogisticRegression, Ridge

from benchmarks.clicklog import clicklog
from linrank import FFMRegressor, FMRegressor, InputError, als


def scores(X, model):
    """By the definition, from fastFM's attributes."""
    X, V = X.toarray().astype(float), model.V_
    return model.w0_ + X @ model.w_ + ((X @ V.T) ** 2 - X**2 @ V.T**2).sum(axis=1) / 2


@pytest.fixture(scope="module")
def log():
    made = clicklog(1500, fields=4, largest=30)
    X, random = made.matrix(), np.random.default_rng(0)
    vectors = random.normal(size=(X.shape[1], 2))
    ratings = ((X @ vectors) ** 2).sum(axis=1) / 2 + random.normal(scale=0.1, size=X.shape[0])
    return X.tocsc(), ratings


def test_regression_recovers_a_planted_fm(log):
    X, y = log
    model = als.FMRegression(n_iter=200, rank=4, l2_reg=0.5).fit(X[:1200], y[:1200])
    assert model.V_.shape == (4, X.shape[1])
    assert model.predict(X) == pytest.approx(scores(X, model), abs=1e-4)
    assert model.score(X[1200:], y[1200:]) > 0.98


@pytest.mark.parametrize("kind", [als.FMRegression, als.FMClassification])
def test_each_sweep_lowers_the_objective_and_sweeps_add_up(log, kind):
    X, y = log
    y = y if kind is als.FMRegression else np.where(y > np.median(y), 1, -1)
    model, values = kind(n_iter=0, rank=3, l2_reg_w=2, l2_reg_V=3).fit(X, y), []
    for _ in range(8):
        z = scores(X, model.fit(X, y, n_more_iter=1))
        losses = (z - y) ** 2 / 2 if kind is als.FMRegression else np.logaddexp(0, -y * z)
        values.append(losses.sum() + np.sum(model.w_**2) + 1.5 * np.sum(model.V_**2))
    assert (np.diff(values) < 0).all()
    at_once = kind(n_iter=8, rank=3, l2_reg_w=2, l2_reg_V=3).fit(X, y)
    assert at_once.predict(X) == pytest.approx(model.predict(X), abs=1e-3)


def test_rank_zero_is_ridge_or_logistic_regression(log):
    X, y = log
    weights = np.random.default_rng(0).integers(0, 3, len(y))
    ours = als.FMRegression(n_iter=1000, rank=0, l2_reg_w=20).fit(X, y, sample_weight=weights)
    assert ours.w_ == pytest.approx(Ridge(20).fit(X.toarray(), y, weights).coef_, abs=1e-3)
    assert ours.V_.shape == (0, X.shape[1])
    labels = np.where(y > np.median(y), 1, -1)
    ours = als.FMClassification(n_iter=500, rank=0, l2_reg=5).fit(X, labels)
    theirs = LogisticRegression(C=0.2, tol=1e-8).fit(X, labels)
    assert ours.predict_proba(X) == pytest.approx(theirs.predict_proba(X)[:, 1], abs=1e-3)


@pytest.mark.parametrize("kind", [als.FMRegression, als.FMClassification])
def test_empty_and_repeated_columns_with_no_penalty(log, kind):
    X, y = log
    X = sparse.hstack([X, X[:, :5], sparse.csc_matrix((len(y), 2))]).tocsc()
    labels = np.where(y > np.median(y), 1, -1)
    model = kind(n_iter=300, rank=10, l2_reg_w=0, l2_reg_V=0).fit(X, labels)
    assert np.isfinite(scores(X, model)).all()
    assert not model.V_[:, -2:].any()
    assert np.mean(np.sign(model.predict(X)) == labels) > 0.95


def test_unscaled_columns_and_far_labels():
    X, y = load_breast_cancer(return_X_y=True)
    assert als.FMRegression().fit(X, y + 1e9).score(X, y + 1e9) > 0.7


def test_it_is_the_estimators_als_solver(log):
    X, y = log
    theirs = als.FMRegression(n_iter=5, rank=3, random_state=1, l2_reg_w=1, l2_reg_V=2).fit(X, y)
    options = {"l2": 1, "factor_l2": 2, "init_stdev": 0.1, "early_stopping": False}
    ours = FMRegressor(3, solver="als", max_iter=5, random_state=1, **options).fit(X, y)
    assert np.array_equal(ours.predict(X), theirs.predict(X))
    assert FMRegressor(solver="als").fit(X, y).score(X, y) > 0.8
    with pytest.raises(InputError, match="is for LR or FM, not FFM"):
        FFMRegressor(solver="als", fields=np.arange(X.shape[1]) % 3).fit(X, y)


def test_the_classic_example(data, capsys):
    example = runpy.run_path(Path(__file__).parents[2] / "examples" / "classic.py")
    example["main"](data / "libsvm" / "a9a", data / "libsvm" / "a9a.t")
    printed = capsys.readouterr().out
    aucs = {name: float(auc) for name, auc in re.findall(r"(.*): AUC ([\d.]+)", printed)}
    assert aucs["LR test"] == aucs["LR reloaded"] == pytest.approx(0.902, abs=0.002)
    assert aucs["FM train"] > aucs["LR train"]
    assert aucs["FM test"] > 0.88
    assert "Zero weights: 0.0%" in printed
