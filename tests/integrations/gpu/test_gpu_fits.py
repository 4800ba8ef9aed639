"""Whole fits with ``device="cuda"``."""

import numpy as np
import pytest
import reference
import torch
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.metrics import roc_auc_score

from benchmarks.clicklog import clicklog
from linrank import FFMClassifier, FMClassifier, FMRegressor, LogisticRegression, defaults
from linrank.config import Settings
from linrank.errors import InputError
from linrank.kernels.gpu import memory
from linrank.solvers import fit
from linrank.solvers.gpu import scorer_on
from linrank.solvers.problem import Examples, Problem

needs_gpu = pytest.mark.skipif(
    not torch.cuda.is_available(), reason="too many rows for Triton's interpreter"
)
ON_GPU = {"solver": "sgd", "device": "cuda", "early_stopping": False}


@pytest.fixture
def few_steps(monkeypatch):
    """The interpreter's time goes by the number of steps."""
    monkeypatch.setattr(defaults, "FEWEST_BATCHES", 2)


def exclusive_or(repeats):
    X = np.tile([[1.0, 0, 1, 0], [1, 0, 0, 1], [0, 1, 1, 0], [0, 1, 0, 1]], (repeats, 1))
    return X, np.tile([1, 0, 0, 1], repeats)


class Chunks:
    def __init__(self, *chunks):
        self._chunks, self.n_rows = chunks, sum(chunk.n_rows for chunk in chunks)
        self.mean_label = np.concatenate([chunk.labels for chunk in chunks]).mean()

    def chunks(self, random):
        return iter(self._chunks)


@pytest.mark.usefixtures("few_steps")
@pytest.mark.parametrize("estimator", [FMClassifier, FFMClassifier])
def test_factors_learn_what_no_linear_model_can(estimator):
    X, y = exclusive_or(3)
    options = {"max_iter": 6, "learning_rate": 0.4, "init_stdev": 0.3, "fields": [0, 0, 1, 1]}
    model = estimator(4, **options, **ON_GPU).fit(X, y)
    assert_array_equal(model.predict(X[:4]), y[:4])
    expected = reference.scores(model.weights_, X[:4])[:, 0]
    assert_allclose(model.decision_function(X[:4]), expected, atol=1e-5)


@pytest.mark.usefixtures("few_steps")
def test_the_units_of_labels_and_features_change_nothing():
    random = np.random.default_rng(0)
    X, y = random.uniform(1, 1.9, (12, 3)), random.normal(size=12)
    plain = FMRegressor(2, max_iter=2, **ON_GPU).fit(X, y).predict(X)
    scaled = FMRegressor(2, max_iter=2, **ON_GPU).fit(64 * X, 256 * y).predict(64 * X)
    assert_allclose(scaled, 256 * plain, rtol=1e-4, atol=1e-3)


@pytest.mark.parametrize("source", ["one chunk", "chunks", "too little memory"])
def test_each_pass_takes_every_row_once(source, monkeypatch, few_steps):
    """Each row has a feature of its own, whose weight then tells how often it was stepped."""
    n_rows, rate = 30, 0.01
    labels, weights = np.linspace(-1.5, 1.5, n_rows), np.linspace(1, 2, n_rows)
    examples = Examples(reference.as_rows(np.eye(n_rows, n_rows + 1)), labels, weights)
    if source == "chunks":
        examples = Chunks(examples.take(np.arange(0, 30, 2)), examples.take(np.arange(1, 30, 2)))
    if source == "too little memory":
        monkeypatch.setattr(memory, "free_bytes", lambda: 2500)
    options = {"optimizer": "sgd", "learning_rate": rate, "l2": 0, "fit_intercept": False}
    settings = Settings("fm", rank=2, epochs=3, **options, **ON_GPU)
    learnt = fit(Problem("regression", n_rows + 1, examples), settings).weights
    assert_allclose(learnt.linear[:-1, 0], labels * (1 - (1 - rate * weights) ** 3), rtol=1e-4)
    assert learnt.factors[:-1].all()
    assert not learnt.factors[-1].any()
    scores = scorer_on("cuda", learnt)(reference.as_rows(np.eye(n_rows, n_rows + 1)))
    assert_allclose(scores, learnt.linear[:-1], atol=1e-7)


@pytest.mark.parametrize("kind", ["lr", "fm"])
def test_rare_features_are_forgotten_between_passes_as_on_the_cpu(kind):
    """With so low a rate, weights add up their steps in any order and factors stay as they are."""
    X = np.eye(3)[[0, 1, 1, 2, 2, 2]]
    examples = Examples(reference.as_rows(X), np.ones(6))
    problem = Problem(
        "binary", 3, Chunks(examples.take(np.arange(4)), examples.take(np.arange(4, 6)))
    )
    options = {"learning_rate": 1e-5, "optimizer": "sgd", "fit_intercept": False, "forgetting": 5}
    cpu, cuda = (
        fit(problem, Settings(kind, "sgd", 2, 3, device=device, **options)).weights
        for device in ("cpu", "cuda")
    )
    assert_allclose(cuda.linear, cpu.linear, rtol=1e-3)
    if kind == "fm":
        assert_allclose(cuda.factors, cpu.factors, rtol=1e-3)


@pytest.mark.usefixtures("few_steps")
def test_early_stopping_keeps_the_best_pass():
    rows, labels = reference.as_rows(np.eye(4)), np.array([0.0, 1, 0, 1])
    problem = Problem("binary", 4, Examples(rows, labels), validation=Examples(rows, 1 - labels))
    stopped = fit(problem, Settings("lr", "sgd", metric="logloss", patience=2, device="cuda"))
    assert len(stopped.history) == 3
    assert stopped.settings.epochs == 1
    assert_array_equal(stopped.weights.linear, fit(problem, stopped.settings).weights.linear)


@pytest.mark.filterwarnings("ignore::RuntimeWarning")  # The interpreter computes with NumPy.
@pytest.mark.usefixtures("few_steps")
def test_divergence_is_an_error():
    X, y = exclusive_or(2)
    with pytest.raises(InputError, match="diverged"):
        FMRegressor(2, max_iter=4, optimizer="sgd", learning_rate=1e5, **ON_GPU).fit(X, y)


def test_a_model_too_large_for_the_gpu_is_refused_with_its_size():
    examples = Examples(reference.as_rows(np.eye(2)), np.array([0.0, 1]))
    with pytest.raises(InputError, match=r"needs 4,112\.00 GB, and the GPU has room for [\d.]+ GB"):
        fit(Problem("binary", 10**9, examples), Settings("fm", rank=1024, **ON_GPU))


@pytest.fixture(scope="module")
def log():
    return clicklog(300_000, fields=12, largest=5000).split(250_000)


@needs_gpu
@pytest.mark.parametrize("estimator", [LogisticRegression, FMClassifier, FFMClassifier])
def test_a_log_is_learnt_as_well_as_on_the_cpu_and_with_the_same_bits_each_time(estimator, log):
    train, test = log
    options = {} if estimator is LogisticRegression else {"fields": train.fields}
    cpu, cuda, again = (
        estimator(solver="sgd", max_iter=3, early_stopping=False, device=device, **options)
        .fit(train.matrix(), train.labels)
        .decision_function(test.matrix())
        for device in ("cpu", "cuda", "cuda")
    )
    assert roc_auc_score(test.labels, cuda) > roc_auc_score(test.labels, cpu) - 0.002
    assert_array_equal(cuda, again)
