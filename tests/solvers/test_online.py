"""The online solver: threads, repeatability, stopping and awkward scales."""

import threading

import numpy as np
import pytest
import reference
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.metrics import r2_score, roc_auc_score

from benchmarks.clicklog import clicklog
from linrank import FFMClassifier, FMClassifier, FMRegressor, InputError, runtime
from linrank.config import Settings
from linrank.estimators.matrices import rows_of
from linrank.solvers import fit, online
from linrank.solvers.problem import Examples, Problem

TRAIN, TEST = clicklog(30_000, 30, 100).split(25_000)
PROBLEM = Problem(
    "binary",
    len(TRAIN.fields),
    Examples(rows_of(TRAIN.matrix()), TRAIN.labels.astype(float)),
    1,
    TRAIN.fields.astype(np.int32),
)


def learn(kind, **options):
    return fit(PROBLEM, Settings(kind, "sgd", **({"epochs": 2, "early_stopping": False} | options)))


def auc(weights):
    return roc_auc_score(TEST.labels, weights.predict(rows_of(TEST.matrix())))


@pytest.mark.parametrize("kind", ["lr", "fm", "ffm"])
def test_bits_do_not_depend_on_how_the_threads_really_run(kind, monkeypatch):
    side_by_side = learn(kind, n_jobs=2).weights
    monkeypatch.setattr(online, "_LEAST_POLLS", 20)  # Threads keep giving up on each other.
    monkeypatch.setattr(online, "_POLLS_PER_VECTOR", 0)
    impatient = learn(kind, n_jobs=2).weights
    monkeypatch.setattr(online, "core_count", lambda: 1)
    one_core = learn(kind, n_jobs=2).weights
    for other in (impatient, one_core):
        assert_array_equal(other.linear, side_by_side.linear)
        assert_array_equal(other.factors, side_by_side.factors)
    assert not np.array_equal(learn(kind, n_jobs=1).weights.linear, side_by_side.linear)
    assert not np.array_equal(learn(kind, n_jobs=2, seed=1).weights.linear, side_by_side.linear)


def test_a_thread_gives_up_on_one_that_only_gets_short_turns(monkeypatch):
    """As on a busy machine: no single wait is long, but there is one every few batches."""
    train_batches, outcomes, has_ended = online.train_batches, [], threading.Event()

    def with_a_starved_thread(*arguments):
        *work, workspace, groups, _ = arguments
        if groups == (1, 2):
            while not has_ended.wait(0.0005):
                seen = workspace.counters.copy()  # The other thread stands still during a turn.
                train_batches(*work, workspace._replace(counters=seen), groups, 0)
                workspace.counters[1] = seen[1]
            return True
        outcomes.append(train_batches(*arguments))
        has_ended.set()
        return outcomes[-1]

    monkeypatch.setattr(online, "core_count", lambda: 2)
    expected = learn("fm", n_jobs=2, epochs=1).weights
    monkeypatch.setattr(online, "train_batches", with_a_starved_thread)
    assert_array_equal(learn("fm", n_jobs=2, epochs=1).weights.factors, expected.factors)
    assert outcomes == [False, True]


@pytest.mark.parametrize("kind", ["lr", "fm", "ffm"])
def test_groups_learn_as_well_as_one_thread_and_score_as_the_reference_does(kind):
    alone, shared = learn(kind, n_jobs=1).weights, learn(kind, n_jobs=3).weights
    assert auc(alone) > 0.65
    assert auc(shared) == pytest.approx(auc(alone), abs=0.01)
    rows = TEST.matrix()[:5]
    assert_allclose(
        shared.scores(rows_of(rows)), reference.scores(shared, rows.toarray()), atol=1e-4
    )


@pytest.mark.parametrize(("metric", "best"), [("logloss", min), ("auc", max)])
def test_early_stopping_restores_the_best_weights(metric, best):
    validation = Examples(rows_of(TEST.matrix()), TEST.labels.astype(float))
    problem = Problem("binary", PROBLEM.n_features, PROBLEM.examples, validation=validation)
    stopped = fit(problem, Settings("fm", "sgd", epochs=50, metric=metric, learning_rate=0.2))
    values = [entry[metric] for entry in stopped.history]
    assert stopped.settings.epochs == values.index(best(values)) + 1 < len(values) < 50
    assert_array_equal(fit(PROBLEM, stopped.settings).weights.factors, stopped.weights.factors)


def test_l1_gives_exact_zeros():
    assert 0.2 < np.mean(learn("lr", l1=10.0).weights.linear == 0) < 1


def test_row_weights_count_as_rows():
    X, y = np.ones((4000, 1)), np.arange(4000) % 2
    model = FMClassifier(solver="sgd", max_iter=10).fit(X, y, sample_weight=1 + 2 * y)
    assert model.predict_proba(X[:1])[0, 1] == pytest.approx(0.75, abs=0.04)


@pytest.mark.parametrize("optimizer", ["sgd", "adagrad", "ftrl"])
def test_huge_features_and_labels_need_no_scaling(optimizer):
    X = np.random.default_rng(0).normal(size=(3000, 4))
    y = 1e7 + 1e6 * (X[:, 0] * X[:, 1] + X[:, 2])
    X *= [1e4, 1, 1e8, 3]
    model = FMRegressor(rank=4, solver="sgd", optimizer=optimizer).fit(X, y)
    assert r2_score(y, model.predict(X)) > 0.9


def test_divergence_is_an_error_and_never_nan_weights():
    X = np.random.default_rng(0).normal(size=(300, 6))
    with pytest.raises(InputError, match=r"diverged.*learning rate"):
        FMRegressor(solver="sgd", optimizer="sgd", learning_rate=50).fit(X, X[:, 0])


def test_a_model_too_large_for_memory_is_refused_with_its_size(monkeypatch):
    monkeypatch.setattr(runtime, "memory_limit", lambda: 2e9)
    wide = clicklog(200, 200, 40_000)
    with pytest.raises(InputError, match=r"FFM of [\d,]+ features needs [\d.]+ GB.*`rank`"):
        FFMClassifier(rank=64, fields=wide.fields).fit(wide.matrix(), wide.labels)
