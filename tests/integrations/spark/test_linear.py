from functools import reduce

import numpy as np
import pytest
from pyspark.ml import classification as mllib
from scipy import sparse
from scipy.special import log_softmax
from sklearn.datasets import load_svmlight_file

from benchmarks.clicklog import clicklog
from linrank import InputError, solvers
from linrank.config import Settings
from linrank.estimators.matrices import rows_of
from linrank.solvers.problem import Examples, Problem
from linrank.spark import LogisticRegression
from linrank.spark.columns import rows_in, vector_column


def objective(bias, linear, X, y, l1, l2):
    scores = X @ linear + bias
    logs = log_softmax(np.c_[0 * scores, scores] if len(bias) == 1 else scores, axis=1)
    loss = -logs[np.arange(len(y)), y.astype(int)].sum()
    return loss + l1 * np.abs(linear).sum() + l2 / 2 * np.square(linear).sum()


def excess(model, X, y, l1, l2):
    """How far the model's objective is above the local solver's, relatively."""
    task, outputs = ("binary", 1) if y.max() == 1 else ("multiclass", int(y.max()) + 1)
    problem = Problem(task, X.shape[1], Examples(rows_of(X), y), outputs)
    best = solvers.fit(problem, Settings("lr", "exact", l1=l1, l2=l2)).weights
    given = X, y, l1, l2
    reached = objective(model.interceptVector.values, model.coefficientMatrix.toArray().T, *given)
    return reached / objective(best.bias, best.linear, *given) - 1


@pytest.fixture(scope="module")
def adult(data):
    X, y = load_svmlight_file(data / "libsvm" / "a9a")
    return X[:6000], (y[:6000] > 0).astype(float)


def test_weighted_rows_give_mllibs_model(vectors, adult):
    X, y = adult
    frame = vectors(X, label=y, w=np.random.default_rng(0).integers(0, 4, len(y)))
    shared = {"regParam": 0.01, "weightCol": "w", "standardization": False}
    ours = LogisticRegression(minTaskRows=1000, **shared).fit(frame)
    theirs = mllib.LogisticRegression(tol=1e-9, **shared).fit(frame)
    np.testing.assert_allclose(ours.coefficients, theirs.coefficients, atol=2e-3)
    assert ours.intercept == pytest.approx(theirs.intercept, abs=1e-2)


def test_wide_click_log_reaches_the_local_optimum(vectors):
    log = clicklog(20_000, 12, 20_000)
    X, y = log.matrix(), log.labels.astype(float)
    model = LogisticRegression(regParam=5 / len(y), minTaskRows=1000).fit(vectors(X, label=y))
    assert abs(excess(model, X, y, 0, 5)) < 1e-4


def test_softmax_with_l1_is_sparse_and_optimal(vectors, data):
    X, y = load_svmlight_file(data / "libsvm" / "dna.scale")
    estimator = LogisticRegression(regParam=20 / len(y), elasticNetParam=0.5)
    model = estimator.fit(vectors(X, label=y - 1))
    assert abs(excess(model, X, y - 1, 10, 10)) < 1e-4
    assert (model.coefficientMatrix.toArray() == 0).mean() > 0.5


def test_empty_skewed_and_one_class_partitions(vectors, adult):
    X, y = adult
    X = sparse.vstack([X[:3000], X[3000:] * 3.0], format="csr")  # Some pieces have values.
    frame = vectors(X, label=y).cache()
    parts = ("row < 0", "label = 0", "label = 1 and row < 50", "label = 1 and row >= 50")
    frame = reduce(lambda a, b: a.union(b), (frame.where(part).coalesce(1) for part in parts))
    model = LogisticRegression(numWorkers=5, minTaskRows=1).fit(frame)
    assert abs(excess(model, X, y, 0, 1)) < 1e-4


@pytest.mark.parametrize(
    ("select", "message"),
    [
        (["x", "2 * y - 1 as label"], "'label' has -1; give classes numbered from 0"),
        (["x", "if(y = 0, null, y) as label"], "'label' has a null"),
        (["x", "1 as label"], "only one class"),
        (["if(y = 0, x, array(1d)) as x", "y as label"], "has a vector of size"),
        (["array(double('nan')) as x", "y as label"], "'x' has NaN"),
        (["y as x", "y as label"], "'x' holds bigint, not vectors"),
        (["x", "y"], "there is no column 'label'"),
    ],
)
def test_bad_input_is_refused_in_one_line(spark, select, message):
    frame = spark.range(0, 10, 1, 1).selectExpr("array(id, 1d) as x", "id % 2 as y")
    with pytest.raises(InputError, match=message) as refusal:
        LogisticRegression(featuresCol="x").fit(frame.selectExpr(*select))
    assert "\n" not in str(refusal.value)


@pytest.mark.parametrize(
    ("array", "message"),
    [
        ("if(id = 0, null, array(1d))", "'x' has a null"),
        ("array_repeat(1d, int(id + 1))", "a vector of size 2, not 1"),
        ("array(double('nan'))", "'x' has NaN"),
    ],
)
def test_bad_vectors_are_refused(spark, array, message):
    frame = spark.range(0, 2, 1, 1).selectExpr(f"{array} as x")
    column = frame.select(vector_column(frame, "x")).toArrow()[0].combine_chunks()
    with pytest.raises(InputError, match=message):
        rows_in(column, 1, "x")


def test_no_rows_and_misspelt_parameters_are_refused(vectors):
    with pytest.raises(InputError, match="no rows"):
        LogisticRegression().fit(vectors(np.eye(2), label=[0, 1]).where("row < 0"))
    with pytest.raises(InputError, match="did you mean 'regParam'"):
        LogisticRegression(regparam=1)
