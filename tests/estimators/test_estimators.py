"""The matrix estimators as scikit-learn's users meet them."""

import pickle
import subprocess
import sys

import joblib
import numpy as np
import pandas as pd
import pytest
from scipy import sparse
from sklearn import linear_model
from sklearn.base import clone, is_classifier
from sklearn.calibration import CalibratedClassifierCV
from sklearn.datasets import load_iris, load_svmlight_file
from sklearn.exceptions import ConvergenceWarning, NotFittedError
from sklearn.metrics import log_loss
from sklearn.model_selection import GridSearchCV
from sklearn.multiclass import OneVsRestClassifier
from sklearn.pipeline import make_pipeline

import linrank
from benchmarks.clicklog import clicklog
from linrank import FFMClassifier, FMClassifier, FMRegressor, InputError, LogisticRegression, als

LOG = clicklog(3000, fields=5, largest=30)
X, Y = LOG.matrix(), LOG.labels
IRIS = load_iris(return_X_y=True)
ONLINE = {"solver": "sgd", "max_iter": 3}
ESTIMATORS = [
    LogisticRegression(),
    LogisticRegression("l1"),
    LogisticRegression(**ONLINE),
    FMClassifier(4, **ONLINE),
    FMClassifier(4, solver="als"),
    FMRegressor(4, solver="mcmc", max_iter=20),
    FFMClassifier(fields=LOG.fields, max_iter=3),
    als.FMRegression(n_iter=5, l2_reg=10),
    als.FMClassification(n_iter=5, l2_reg=10),
]
every_estimator = pytest.mark.parametrize("estimator", ESTIMATORS, ids=lambda each: str(each)[:40])


def scores(model, rows=X):
    return getattr(model, "decision_function", model.predict)(rows)


def read_only(matrix):
    matrix = matrix.copy()
    for part in (matrix.data, matrix.indices, matrix.indptr):
        part.flags.writeable = False
    return matrix


@pytest.mark.filterwarnings("ignore:A column-vector y")
@every_estimator
def test_the_form_of_the_input_changes_nothing(estimator):
    expected = scores(clone(estimator).fit(X, Y))
    forms = [(X.tocsc(), Y), (read_only(X), pd.DataFrame({"y": Y})), (X.toarray(), Y.tolist())]
    if is_classifier(estimator):
        forms += [(X, np.where(Y, "yes", "no")), (X, np.where(Y, 2.5, -0.5)), (X, Y > 0)]
    for rows, labels in forms:
        assert scores(clone(estimator).fit(rows, labels), rows) == pytest.approx(expected, abs=2e-3)


def test_what_the_svmlight_loader_returns(data):
    rows, labels = load_svmlight_file(data / "libsvm" / "a9a")
    model = LogisticRegression().fit(rows, labels)
    assert model.score(rows, labels) == pytest.approx(0.849, abs=0.001)
    assert model.coef_.dtype == np.float64
    expected = rows @ model.coef_.T + model.intercept_
    assert np.array_equal(model.decision_function(rows), expected[:, 0])


def test_pickle_and_joblib_into_a_new_process(tmp_path):
    models = [clone(each).fit(X, Y) for each in ESTIMATORS]
    expected = [scores(model) for model in models]
    joblib.dump((models, X), tmp_path / "models.joblib")
    (tmp_path / "models.pickle").write_bytes(pickle.dumps(models))
    script = """if True:
        import joblib, numpy, pickle
        models, X = joblib.load("models.joblib", mmap_mode="r")
        models += pickle.load(open("models.pickle", "rb"))
        numpy.save("scores", [getattr(m, "decision_function", m.predict)(X) for m in models])"""
    subprocess.run(
        [sys.executable, "-c", f"import os; os.chdir({str(tmp_path)!r})\n{script}"], check=True
    )
    assert np.array_equal(np.load(tmp_path / "scores.npy"), expected * 2)


def test_grid_search_over_a_pipeline_in_two_processes():
    table = LOG.frame().drop("click").to_pandas().astype(str)
    pipeline = make_pipeline(linrank.FeatureEncoder(categorical=list(table)), LogisticRegression())
    grid = [
        {"logisticregression__C": [1e-6, 1]},
        {"logisticregression": [FMClassifier(**ONLINE), als.FMClassification(5, l2_reg=10)]},
    ]
    search = GridSearchCV(pipeline, grid, scoring="roc_auc", cv=2, n_jobs=2, error_score="raise")
    found = search.fit(table, Y).cv_results_["mean_test_score"]
    assert found.min() > 0.6
    assert found[1] > found[0]


@pytest.mark.parametrize(
    "estimator", [LogisticRegression(), FMClassifier(), FFMClassifier(), als.FMClassification()]
)
def test_one_vs_rest_and_calibration(estimator):
    rows, labels = IRIS
    rows = (rows - rows.mean(axis=0)) / rows.std(axis=0)
    assert OneVsRestClassifier(estimator).fit(rows, labels).score(rows, labels) > 0.8
    calibrated = CalibratedClassifierCV(estimator, cv=2).fit(rows, labels == 2)
    assert log_loss(labels == 2, calibrated.predict_proba(rows)) < 0.5


@pytest.mark.parametrize(
    ("ours", "theirs"),
    [
        ({"penalty": "l2", "C": 5, "dual": True, "solver": "liblinear"}, {"C": 5}),
        ({"intercept_scaling": 9, "n_jobs": -1, "multi_class": "multinomial"}, {}),
        ({"class_weight": "balanced", "solver": "sag"}, {"class_weight": "balanced"}),
        ({"alpha": 0.2, "C": "deprecated"}, {"C": 5}),
        ({"class_weight": {0: 3, 2: 0.5}}, {"class_weight": {0: 3, 2: 0.5}}),
        ({"fit_intercept": False, "verbose": 1}, {"fit_intercept": False}),
        (linear_model.LogisticRegression().get_params(), {}),
    ],
)
def test_scikit_learns_parameters_give_its_answers(ours, theirs):
    rows, labels = (part[:130] for part in IRIS)
    weights = 1 + np.arange(130) % 3
    model = LogisticRegression(**ours).fit(rows, labels, weights)
    expected = linear_model.LogisticRegression(solver="newton-cg", tol=1e-10, **theirs)
    expected.fit(rows, labels, weights)
    assert model.coef_ == pytest.approx(expected.coef_, abs=1e-4)
    assert model.intercept_ == pytest.approx(expected.intercept_, abs=1e-3)
    assert model.n_iter_.shape == expected.n_iter_.shape


def test_ovr_fits_each_class_against_the_rest():
    theirs = OneVsRestClassifier(linear_model.LogisticRegression(solver="newton-cg", tol=1e-10))
    ours = LogisticRegression(multi_class="ovr").fit(*IRIS)
    expected = theirs.fit(*IRIS).predict_proba(IRIS[0])
    assert ours.predict_proba(IRIS[0]) == pytest.approx(expected, abs=1e-4)
    assert ours.n_iter_.shape == (3,)


def test_multinomial_on_two_classes_is_softmax():
    rows, labels = IRIS[0], IRIS[1] == 1
    ours = LogisticRegression(multi_class="multinomial").fit(rows, labels)
    # A third class with no weight leaves a softmax over the first two.
    softmax = LogisticRegression(tol=1e-12).fit(
        np.r_[rows, rows[:1]], np.r_[labels, 2], np.r_[np.ones(150), 0]
    )
    assert ours.predict_proba(rows) == pytest.approx(softmax.predict_proba(rows)[:, :2], abs=1e-4)


@pytest.mark.parametrize("multi_class", ["auto", "ovr"])
def test_a_warm_start_begins_at_the_last_weights(multi_class):
    model = LogisticRegression(warm_start=True, multi_class=multi_class).fit(*IRIS)
    assert model.n_iter_.min() > 2
    assert model.fit(*IRIS).n_iter_.max() == 1


def test_weights_can_be_assigned():
    fitted, model = LogisticRegression().fit(*IRIS), LogisticRegression()
    model.intercept_, model.coef_, model.classes_ = fitted.intercept_, fitted.coef_, fitted.classes_
    assert np.array_equal(model.predict_proba(IRIS[0]), fitted.predict_proba(IRIS[0]))


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"C": 0}, "C is 0"),
        ({"C": 2, "alpha": 2}, "only one of the two"),
        ({"penalty": "l3"}, "penalty is 'l3'"),
        ({"l1_ratio": 2}, "l1_ratio is 2"),
        ({"penalty": "elasticnet", "l1_ratio": None}, "needs l1_ratio"),
        ({"solver": "als"}, "solver is 'als'"),
        ({"solver": "sgd", "optimizer": "adagrad", "C": 3}, "use ftrl"),
    ],
)
def test_bad_parameters_are_named(options, message):
    with pytest.raises(InputError, match=message):
        LogisticRegression(**options).fit(X, Y)


@pytest.mark.parametrize(
    "options", [{}, {"solver": "gd"}, {"solver": "sgd"}, {"multi_class": "ovr"}], ids=str
)
def test_no_iterations_leave_the_weights_as_they_start(options):
    model = LogisticRegression(max_iter=0, warm_start=True, **options)
    with pytest.warns(ConvergenceWarning):
        assert model.fit(*IRIS).predict_proba(IRIS[0]) == pytest.approx(1 / 3)
    assert not model.n_iter_.any()
    learnt = model.partial_fit(*IRIS).coef_.copy()
    assert learnt.any()
    with pytest.warns(ConvergenceWarning):
        assert np.array_equal(model.fit(*IRIS).coef_, learnt)
    with pytest.raises(ValueError, match="NaN"):
        model.fit(IRIS[0] * np.nan, IRIS[1])
    with pytest.raises(InputError, match="max_iter is 0"):
        linrank.Ranker(LogisticRegression(max_iter=0), label="click")


@pytest.mark.parametrize("options", [{"penalty": None, "C": 4}, {"penalty": "l2", "l1_ratio": 0.5}])
def test_a_penalty_that_is_not_used_is_a_warning(options):
    with pytest.warns(UserWarning, match="penalty=") as caught:
        LogisticRegression(**options).fit(IRIS[0], IRIS[1] == 1)
    assert caught[0].filename == __file__


def test_sparse_weights_predict_the_same_and_learn_on():
    dense = LogisticRegression("l1", C=0.05).fit(X, Y)
    model = pickle.loads(pickle.dumps(dense)).sparsify()
    assert model.coef_.nnz == np.count_nonzero(dense.coef_) < X.shape[1] / 2
    for rows in X, X.toarray():
        assert scores(model, rows) == pytest.approx(scores(dense))
    assert scores(model.to_sklearn()) == pytest.approx(scores(dense))
    assert np.array_equal(model.partial_fit(X, Y).coef_, dense.partial_fit(X, Y).coef_)


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("n_classes", [2, 3])
@pytest.mark.parametrize(
    "options",
    [
        {"C": 49, "solver": "liblinear", "class_weight": "balanced"},
        {"penalty": "l1", "C": 0.3, "fit_intercept": False},
        {"l1_ratio": 0.3},
        {"multi_class": "ovr"},
        {"multi_class": "multinomial"},
    ],
    ids=str,
)
def test_to_sklearn_predicts_the_same_and_refits_to_the_same(options, n_classes):
    rows = pd.DataFrame(IRIS[0] - IRIS[0].mean(axis=0), columns=list("abcd"))[10:]
    labels = np.array(["x", "y", "z"])[IRIS[1][10:] % n_classes]
    ours = LogisticRegression(tol=1e-8, max_iter=5000, **options).fit(rows, labels)
    pickled = pickle.dumps(ours.to_sklearn())
    assert b"linrank" not in pickled
    theirs, expected = pickle.loads(pickled), ours.predict_proba(rows)
    assert theirs.predict_proba(rows) == pytest.approx(expected, abs=1e-12)
    assert theirs.predict(rows).tolist() == ours.predict(rows).tolist()
    assert theirs.feature_names_in_.tolist() == list("abcd")
    assert clone(theirs).fit(rows, labels).predict_proba(rows) == pytest.approx(expected, abs=1e-4)


def test_to_sklearn_copies_weights_from_any_source():
    ours = LogisticRegression(**ONLINE)
    with pytest.raises(NotFittedError):
        ours.to_sklearn()
    theirs, expected = ours.fit(X, Y).to_sklearn(), scores(ours)
    assert type(theirs) is linear_model.LogisticRegression
    assigned = LogisticRegression()
    assigned.coef_, assigned.intercept_, assigned.classes_ = ours.coef_, ours.intercept_, [0, 1]
    ours.coef_[:] = ours.intercept_[:] = 0
    assert scores(theirs) == pytest.approx(expected)
    assert scores(assigned.to_sklearn()) == pytest.approx(expected)


def test_iter_count_adds_up_the_sweeps_since_a_fresh_fit():
    model = als.FMRegression(n_iter=3)
    counts = [model.iter_count, *(model.fit(X, Y, more).iter_count for more in (0, 2, 1, 0))]
    assert counts == [0, 3, 5, 6, 3]


def test_online_lr_applies_the_penalty():
    model = LogisticRegression("l1", C=0.05, **ONLINE).fit(X, Y)
    assert model.n_iter_.tolist() == [3]
    assert 0.3 < np.mean(model.coef_ == 0) < 1


def test_a_ranker_refuses_what_it_would_ignore():
    with pytest.raises(InputError, match="class_weight"):
        linrank.Ranker(LogisticRegression(class_weight="balanced"), label="click")


@every_estimator
def test_partial_fit_goes_on_from_any_solver_and_across_a_pickle(estimator):
    def error(model):
        predicted = model.predict_proba(X) if is_classifier(model) else model.predict(X)
        return np.mean((predicted.reshape(len(Y), -1)[2000:, -1] - Y[2000:]) ** 2)

    model = clone(estimator).fit(X[:2000], Y[:2000])
    before, old_scores = error(model), scores(model)
    twin = pickle.loads(pickle.dumps(model))
    for _ in range(2):
        model.partial_fit(X[2000:], Y[2000:])
        twin = pickle.loads(pickle.dumps(twin.partial_fit(X[2000:], Y[2000:])))
    assert np.array_equal(scores(model), scores(twin))
    assert error(model) < before
    assert np.corrcoef(old_scores, scores(model))[0, 1] > 0.8


@pytest.mark.parametrize("estimator", [LogisticRegression(), FMClassifier()], ids=str)
def test_partial_fit_leaves_other_features_alone(estimator):
    model = clone(estimator).fit(X, Y)
    before, seen = model.coef_.copy(), X[0].toarray()[0] > 0
    model.partial_fit(X[0], Y[:1])
    assert model.coef_[:, ~seen] == pytest.approx(before[:, ~seen], abs=1e-6)
    assert (model.coef_[:, seen] != before[:, seen]).all()


@pytest.mark.parametrize("multi_class", ["auto", "ovr"])
def test_partial_fit_from_scratch_needs_classes(multi_class):
    rows, labels = sparse.csr_array(np.eye(3)[IRIS[1]]), np.array(["a", "b", "c"])[IRIS[1]]
    model = LogisticRegression(multi_class=multi_class)
    with pytest.raises(InputError, match="classes must be passed"):
        model.partial_fit(rows, labels)
    for batch in (slice(0, 150, 2), slice(0, 50), slice(50, 100), slice(100, 150)):
        model.partial_fit(rows[batch], labels[batch], ["c", "a", "b"])
    assert model.score(rows, labels) == 1
    with pytest.raises(InputError, match="not in classes"):
        model.partial_fit(rows[:1], ["d"])


def test_what_only_a_trial_sets_is_no_parameter():
    assert "taste_share" not in FMClassifier().get_params()
    assert not {"shares_numbers", "rated_pairs"} & linrank.FeatureEncoder().get_params().keys()
