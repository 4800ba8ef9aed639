"""Training and scoring on Spark, with linrank's kernels on the executors. See docs/spark.md."""

# ruff: noqa: E402

from linrank.errors import import_extra

import_extra("pyspark", "spark")

from linrank.spark.estimators import FFMClassifier, FMClassifier, FMRegressor, LogisticRegression
from linrank.spark.models import (
    FFMClassificationModel,
    FMClassificationModel,
    FMRegressionModel,
    LogisticRegressionModel,
)
from linrank.spark.ranker import Ranker, load

__all__ = [
    "FFMClassificationModel",
    "FFMClassifier",
    "FMClassificationModel",
    "FMClassifier",
    "FMRegressionModel",
    "FMRegressor",
    "LogisticRegression",
    "LogisticRegressionModel",
    "Ranker",
    "load",
]
