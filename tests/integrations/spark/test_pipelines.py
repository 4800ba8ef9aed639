import numpy as np
import pytest
from pyspark.ml import Pipeline, PipelineModel
from pyspark.ml.evaluation import BinaryClassificationEvaluator
from pyspark.ml.feature import VectorAssembler
from pyspark.ml.tuning import CrossValidator, ParamGridBuilder

from linrank import InputError
from linrank.spark import FFMClassifier, LogisticRegression


@pytest.fixture(scope="module")
def frame(spark):
    """The assembler makes a sparse vector of some of these rows, and a dense one of others."""
    random = np.random.default_rng(0)
    X = random.normal(size=(400, 6)) * (random.random((400, 6)) < 0.5)
    rows = np.c_[X, X[:, 0] + X[:, 1] > 0].tolist()
    return spark.createDataFrame(rows, [*"abcdef", "label"]).cache()


def test_a_pipeline_saves_and_loads(frame, tmp_path):
    ffm = FFMClassifier(featuresCol="x", maxIter=1, stepSize=0.5).setFields([0, 0, 1, 1, 2, 2])
    ffm.save(str(tmp_path / "estimator"))
    ffm = FFMClassifier.load(str(tmp_path / "estimator"))
    assembler = VectorAssembler(inputCols=[*"abcdef"], outputCol="x")
    fitted = Pipeline(stages=[assembler, ffm]).fit(frame)
    fitted.save(str(tmp_path / "model"))
    loaded = PipelineModel.load(str(tmp_path / "model"))
    rows = loaded.transform(frame).collect()
    expected = fitted.stages[-1].to_local().predict_proba([row[:6] for row in rows])
    np.testing.assert_allclose([row.probability for row in rows], expected, atol=1e-5)
    assert np.mean([row.prediction == row.label for row in rows]) > 0.8
    with pytest.raises(InputError, match="already has prediction"):
        loaded.stages[-1].transform(frame.selectExpr("array(a) as x", "b as prediction"))


def test_cross_validation_picks_the_better_penalty(frame):
    estimator = LogisticRegression(elasticNetParam=1, tol=1e-2)
    grid = ParamGridBuilder().addGrid(estimator.regParam, [10.0, 0.03]).build()
    search = CrossValidator(
        estimator=estimator,
        estimatorParamMaps=grid,
        evaluator=BinaryClassificationEvaluator(),
        numFolds=2,
        parallelism=2,
        seed=0,
    )
    found = search.fit(frame.selectExpr("array(a, b, c) as features", "label"))
    assert found.avgMetrics[0] == 0.5
    assert found.avgMetrics[1] > 0.95
    assert found.bestModel.getRegParam() == 0.03
