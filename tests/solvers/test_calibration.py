"""Right numbers from every solver, on rare clicks, tallies and unscaled values."""

from functools import cache

import numpy as np
import polars as pl
import pytest
from numpy.testing import assert_allclose
from scipy.special import expit

from linrank import FFMRegressor, FMRegressor, Ranker, als


@cache
def clicks(n_rows, rate, seed):
    """A log, and each row's true chance."""
    effects, random = np.random.default_rng(0).normal(0, 0.6, (2, 200)), np.random.default_rng(seed)
    user, item = random.integers(200, size=(2, n_rows))
    odds = np.exp(effects[0, user] + effects[1, item])
    chances = rate * odds / odds.mean()
    log = pl.DataFrame({"user": user, "item": item, "click": random.random(n_rows) < chances})
    return log, chances


@pytest.mark.parametrize(
    ("model", "options"),
    [
        ("fm", {"solver": "mcmc", "epochs": 20, "rank": 8}),
        ("fm", {"solver": "als", "epochs": 5}),
        ("fm", {"solver": "sgd"}),
        ("fm", {"optimizer": "sgd", "epochs": 20}),
        ("fm", {"optimizer": "ftrl", "stream": True}),
        ("ffm", {"epochs": 30}),
        ("lr", {"solver": "exact"}),
        ("lr", {"solver": "gd", "epochs": 50}),
    ],
)
def test_rare_clicks_are_predicted_at_their_rate(model, options):
    (log, _), (fresh, _) = clicks(600_000, 0.0005, 1), clicks(50_000, 0.0005, 2)
    ranker = Ranker(model, label="click", holdout=0, **options).fit(log)
    assert ranker.predict(fresh).mean() == pytest.approx(0.0005, rel=0.1)


def test_the_default_fm_learns_rare_clicks_as_well_as_lr_where_there_are_no_pairs():
    (log, _), (fresh, chances) = clicks(20_000, 0.02, 1), clicks(50_000, 0.02, 2)
    fm, lr = (Ranker(model, label="click").fit(log).predict(fresh) for model in ("fm", "lr"))
    assert fm.mean() == pytest.approx(log["click"].mean(), rel=0.05)
    assert np.abs(fm - chances).mean() < 1.1 * np.abs(lr - chances).mean()


@pytest.mark.parametrize("model", ["lr", "fm", "ffm"])
@pytest.mark.parametrize("stream", [False, True])
def test_sgd_counts_a_tallied_row_as_many(model, stream):
    log = {"segment": [*"aabbcc"], "click": [1, 0] * 3, "n": [30, 1000, 200, 1000, 2000, 1000]}
    ranker = Ranker(model, label="click", weight="n", solver="sgd", holdout=0, stream=stream)
    assert_allclose(ranker.fit(log).predict(log)[::2], [30 / 1030, 1 / 6, 2 / 3], atol=0.01)


@pytest.mark.parametrize("seed", [123, 1, 2])
def test_unpenalised_als_fits_unscaled_values_exactly(seed):
    X = np.array([[6, 1], [2, 3], [3, 0], [6, 1], [4, 5]])
    y = 2 + X @ [9, 2] + 40 * X[:, 0] * X[:, 1]
    model = als.FMRegression(n_iter=1000, l2_reg_w=0, l2_reg_V=0, rank=2, random_state=seed)
    assert_allclose(model.fit(X, y).predict(X), y, atol=1.5e-3)


@pytest.mark.parametrize("kind", [FMRegressor, FFMRegressor])
def test_huge_values_score_as_they_would_in_float64(kind):
    X = np.random.default_rng(0).normal(size=(300, 3))
    model = kind(rank=2, solver="sgd").fit(X, X[:, 0] * X[:, 1] + X[:, 2])
    huge = np.array([[1e25, 1, 0], [1e25, -1e25, 1e25], [1e10, 0, 1], [3e38, 0, 0]])
    v = np.broadcast_to(model.factors_.reshape(3, -1, 2), (3, 3, 2)).astype(float)
    pairs = np.triu(np.einsum("ijk,jik->ij", v, v), 1)
    expected = model.intercept_ + huge @ model.coef_ + np.einsum("ri,ij,rj->r", huge, pairs, huge)
    assert_allclose(model.predict(huge), expected, rtol=1e-4)


def test_a_huge_libsvm_value_gives_a_probability(tmp_path):
    lines = (f"{row % 2} 0:{1 + row % 2} 1:{1 + row % 3}\n" for row in range(200))
    (tmp_path / "log").write_text("".join(lines))
    (tmp_path / "huge").write_text("1 0:1e25\n0 0:-1e25\n")
    ranker = Ranker("fm").fit(tmp_path / "log")
    weight = ranker.model.weights.linear[0, 0]
    assert_allclose(
        ranker.predict(tmp_path / "huge"), expit([1e25 * weight, -1e25 * weight]), atol=1e-9
    )
