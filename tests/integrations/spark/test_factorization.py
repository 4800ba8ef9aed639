import numpy as np
import pytest
from pyspark.ml.functions import vector_to_array
from sklearn.metrics import roc_auc_score, root_mean_squared_error

import linrank
import linrank.spark
from benchmarks.clicklog import clicklog


@pytest.fixture(scope="module")
def films(movielens):
    """Matrices and ratings, for training and for testing, and the fields."""
    train, test = (rows.select("userId", "movieId", "genres") for rows in movielens)
    encoder = linrank.FeatureEncoder().fit(train)
    ratings = [rows["rating"].to_numpy() for rows in movielens]
    X, X_test = map(encoder.transform, (train, test))
    return X, ratings[0], X_test, ratings[1], encoder.fields_


def compare(kind, frame, X, y, X_test, y_test, fields, passes, **params):
    """The Spark model's AUC less that of local SGD with the same settings."""
    given = {"fields": fields} if kind == "FFMClassifier" else {}
    estimator = getattr(linrank.spark, kind)(maxIter=passes, earlyStopping=False, **given, **params)
    fitted = estimator.fit(frame).to_local()
    chosen = {n: getattr(fitted.settings_, n) for n in ("rank", "learning_rate", "l2", "factor_l2")}
    local = getattr(linrank, kind)(solver="sgd", max_iter=passes, early_stopping=False, **given)
    local.set_params(n_jobs=1, **chosen).fit(X, y)
    ours, theirs = (roc_auc_score(y_test, m.decision_function(X_test)) for m in (fitted, local))
    assert theirs > 0.7
    return ours - theirs


@pytest.mark.parametrize(
    ("kind", "partitions"), [("FMClassifier", 2), ("FFMClassifier", 8), ("FMClassifier", 32)]
)
def test_movielens_sorted_by_label_matches_local_sgd(vectors, films, kind, partitions):
    X, ratings, X_test, test_ratings, fields = films
    order = np.argsort(ratings)
    X, y = X[order], (ratings[order] >= 4).astype(float)
    frame = vectors(X, partitions, label=y)
    assert frame.rdd.getNumPartitions() == partitions
    assert compare(kind, frame, X, y, X_test, test_ratings >= 4, fields, passes=5) > -0.003


@pytest.mark.parametrize("kind", ["FMClassifier", "FFMClassifier"])
def test_merged_steps_match_local_sgd_on_clicks(vectors, kind):
    train, test = clicklog(220_000, 10, 5_000).split(200_000)
    X, y = train.matrix(), train.labels
    given = X, y, test.matrix(), test.labels, train.fields
    assert compare(kind, vectors(X, 8, label=y), *given, passes=1, minTaskRows=5000) > -0.003


def test_regressor_stops_early_whatever_the_units(vectors, films):
    X, ratings, X_test, test_ratings, _ = films
    X, X_test, y = X[:8000] * 100, X_test[:2000] * 100, ratings[:8000] * 1000
    estimator = linrank.spark.FMRegressor(stepSize=0.2, weightCol="w")
    model = estimator.fit(vectors(X, label=y, w=np.full(len(y), 1e-6)))
    local = linrank.FMRegressor(solver="sgd", learning_rate=0.2).fit(X, y)
    ours, theirs = (
        root_mean_squared_error(test_ratings[:2000] * 1000, each.predict(X_test))
        for each in (model.to_local(), local)
    )
    assert ours < 1.03 * theirs
    assert 2 < len(model.history) < 30


def test_spark_scores_are_the_local_scores(vectors):
    """Three classes, real values, and features that training never saw."""
    random = np.random.default_rng(0)
    X = random.normal(size=(600, 12)) * (random.random((600, 12)) < 0.4)
    y = X[:, :3].argmax(axis=1)
    estimator = linrank.spark.FMClassifier(maxIter=2, stepSize=0.3, earlyStopping=False)
    model = estimator.fit(vectors(X * (np.arange(12) < 10), label=y))
    scored = model.transform(vectors(X)).orderBy("row")
    found = scored.select(vector_to_array("probability").alias("p"), "prediction").toArrow()
    local = model.to_local()
    np.testing.assert_allclose(found["p"].to_pylist(), local.predict_proba(X), atol=1e-5)
    np.testing.assert_array_equal(found["prediction"], local.predict(X))
    assert local.score(X, y) > 0.7
