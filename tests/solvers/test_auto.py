import json
import logging
from dataclasses import replace

import numpy as np
import pytest
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import log_loss, roc_auc_score

import linrank
from benchmarks.clicklog import clicklog
from benchmarks.suites.accuracy import without_pairs
from linrank import FFMRegressor, FMClassifier, FMRegressor, defaults
from linrank.config import Settings
from linrank.estimators.matrices import rows_of
from linrank.metrics.pointwise import METRICS
from linrank.solvers import fit
from linrank.solvers.problem import Examples, Problem
from linrank.solvers.selection import best_of
from linrank.training.local import ShuffledExamples
from linrank.training.trial import candidates


def problem_of(log, n_rows):
    train, held = (Examples(rows_of(p.matrix()), p.labels.astype(float)) for p in log.split(n_rows))
    return Problem("binary", len(log.fields), train, 1, log.fields.astype(np.int32), held)


def auc(result, problem):
    return roc_auc_score(problem.validation.labels, result.weights.predict(problem.validation.rows))


def tuned_lr(log, n_rows):
    """scikit-learn's best chances for the held-out rows, over a grid of penalties."""
    train, held = log.split(n_rows)
    models = (LogisticRegression(C=C).fit(train.matrix(), train.labels) for C in (0.01, 0.05, 0.25))
    chances = [model.predict_proba(held.matrix())[:, 1] for model in models]
    return min(chances, key=lambda each: log_loss(held.labels, each))


@pytest.fixture(scope="module")
def small():
    return problem_of(clicklog(1500, fields=4, largest=40), 1000)


@pytest.mark.parametrize(
    ("given", "solver"),
    [
        ({}, "mcmc"),
        ({"model": "lr"}, "exact"),
        ({"model": "ffm"}, "sgd"),
        ({"optimizer": "ftrl"}, "sgd"),
        ({"model": "lr", "learning_rate": 0.1}, "sgd"),
        ({"factor_l2": 0.1}, "sgd"),
        ({"epochs": 3}, "sgd"),
    ],
)
def test_the_choice_can_be_repeated_with_no_search(small, given, solver):
    first = fit(small, Settings(**given))
    assert first.settings.solver == solver
    assert given.items() - {("epochs", 3)} <= vars(first.settings).items()

    again = fit(replace(small, validation=None), first.settings)
    rows = small.validation.rows
    np.testing.assert_allclose(again.weights.predict(rows), first.weights.predict(rows), atol=0.02)


def test_an_estimator_says_its_choice(caplog):
    log = clicklog(500, fields=4, largest=40)
    with caplog.at_level(logging.INFO, "linrank"):
        FMClassifier(rank=4).fit(log.matrix(), log.labels)
    assert caplog.text.count("Chose the mcmc solver for FM, with rank 4, epochs ") == 1


@pytest.mark.parametrize("model", ["lr", "fm"])
def test_a_stream_is_learnt_online(small, model):
    stream = ShuffledExamples([small.examples], buckets=1, seed=0)
    result = fit(replace(small, examples=stream), Settings(model))
    assert result.settings.solver == "sgd"
    assert auc(result, small) > 0.6


def test_lr_finds_a_penalty_as_good_as_a_grid_search():
    log = clicklog(6000, fields=10, largest=3000)
    problem = problem_of(log, 4000)
    held = problem.validation
    ours = fit(problem, Settings("lr")).weights.predict(held.rows)
    assert log_loss(held.labels, ours) < log_loss(held.labels, tuned_lr(log, 4000)) + 0.001


@pytest.mark.parametrize("affordable", [True, False])
def test_fm_keeps_up_with_tuned_lr_on_rare_ids_with_no_pairs_to_find(affordable, monkeypatch):
    monkeypatch.setattr(defaults, "LARGEST_SWEEP", defaults.LARGEST_SWEEP * affordable)
    log = without_pairs(clicklog(20_000, fields=20, largest=2000))
    problem = problem_of(log, 10_000)
    result = fit(problem, Settings(rank=8, epochs=50))
    assert result.settings.solver == ("mcmc" if affordable else "sgd")
    floor = roc_auc_score(problem.validation.labels, tuned_lr(log, 10_000)) - 0.005
    assert auc(result, problem) > floor


@pytest.mark.parametrize(("fields", "solver"), [(30, "mcmc"), (150, "sgd")])
def test_fm_keeps_up_with_tuned_lr_on_few_long_rows(fields, solver, monkeypatch):
    monkeypatch.setattr(defaults, "LARGEST_SWEEP", 2_000_000)
    log = without_pairs(clicklog(10_000, fields, largest=3000))
    problem = problem_of(log, 3000)
    result = fit(problem, Settings(rank=8))
    assert result.settings.solver == solver
    floor = roc_auc_score(problem.validation.labels, tuned_lr(log, 3000)) - 0.005
    assert auc(result, problem) > floor


@pytest.mark.parametrize("n_jobs", [1, 2])
def test_forgetting_makes_further_passes_safe(n_jobs):
    problem = problem_of(clicklog(50_000, largest=20_000), 40_000)
    settings = Settings(solver="sgd", epochs=5, early_stopping=False, n_jobs=n_jobs)
    plain, forgetful = (fit(problem, replace(settings, forgetting=rows)) for rows in (0, 100))
    assert auc(forgetful, problem) > auc(plain, problem) + 0.01


@pytest.mark.parametrize("kind", [FMRegressor, FFMRegressor])
@pytest.mark.parametrize(("scale", "weight"), [(1, 1), (1e7, 1), (1, 1e-9), (1e7, 1e29)])
def test_sgd_defaults_survive_any_units(kind, scale, weight):
    random = np.random.default_rng(0)
    X = random.uniform(0, 1, (2000, 4))
    labels = scale * (X[:, 0] * X[:, 1] + X[:, 2] + 5)
    X[:, :2] *= scale
    model = kind(solver="sgd").fit(X, labels, weight * random.uniform(0.5, 2, 2000))
    assert model.score(X, labels) > 0.85


def test_several_classes_go_to_sgd():
    X, labels = np.tile(np.eye(3), (40, 1)), np.arange(120) % 3
    model = FMClassifier().fit(X, labels)
    assert (model.settings_.solver, model.score(X, labels)) == ("sgd", 1)


@pytest.mark.parametrize(
    ("changes", "settings", "kinds"),
    [
        ({}, {}, "lr fm ffm"),
        ({"task": "multiclass"}, {}, "lr fm"),
        ({"fields": None}, {}, "lr fm"),
        ({"n_features": 10**8}, {}, "lr fm"),
        ({}, {"solver": "mcmc"}, "fm"),
    ],
)
def test_models_that_cannot_apply_do_not_enter(small, changes, settings, kinds):
    entered = candidates(replace(small, **changes), Settings("auto", **settings))
    assert [each.model for each in entered] == kinds.split()


@pytest.mark.parametrize(
    ("metric", "values", "winner"),
    [
        ("logloss", (0.5, 0.4, 0.45), "fm"),
        ("logloss", (0.5, 0.49999, 0.49998), "lr"),
        ("auc", (0.7, None, 0.8), "ffm"),
    ],
)
def test_the_simplest_of_the_best_models_wins(metric, values, winner):
    results = dict(zip(("lr", "fm", "ffm"), values, strict=True))

    def loss_of(model):
        return METRICS[metric].as_loss(results[model])

    assert best_of(results, loss_of, defaults.LARGER_MODEL_MARGIN) == winner


def test_model_auto_keeps_a_model_with_pairs_when_they_matter(linrank_command):
    clicklog(6000, fields=4, largest=30).frame().write_csv("log.csv")
    words = "train", "log.csv", "--label", "click", "--model", "auto", "-o", "model", "--json"
    rows = json.loads(linrank_command(*words).out)["comparison"]
    assert [row["model"] for row in rows] == ["lr", "fm", "ffm"]
    (best,) = (row for row in rows if row["best"])
    assert best["auc"] > rows[0]["auc"] + 0.02


def test_asking_to_forget_chooses_the_solver_that_forgets():
    log = [{"user": u, "item": i, "click": int(i == "b")} for u in range(50) for i in "abc"]
    ranker = linrank.Ranker(label="click", user="user", item="item", forgetting=5).fit(log)
    assert ranker.report["settings"]["solver"] == "sgd"
    with pytest.raises(linrank.InputError, match="drop `forgetting`"):
        linrank.Ranker(positives_only=True, user="user", item="item", forgetting=5).fit(log)
