"""What the ``pyspark.ml`` estimators fit: models that score vectors, and save through Spark."""

import tempfile
from dataclasses import asdict
from pathlib import Path
from typing import Any, ClassVar, Self

import numpy as np
import pyarrow as pa
from pyspark.ml import Model
from pyspark.ml.functions import array_to_vector
from pyspark.ml.linalg import DenseMatrix, DenseVector
from pyspark.ml.util import DefaultParamsReader, DefaultParamsWriter, MLReadable, MLWritable
from pyspark.sql import Column, DataFrame
from pyspark.sql.functions import col
from pyspark.sql.types import ArrayType, DoubleType, StructType

import linrank
from linrank import storage
from linrank.config import Settings
from linrank.errors import InputError, check_range
from linrank.features.vocabulary import KeyIndex
from linrank.kernels.rows import Codes, Doubles, Positions
from linrank.models.family import Weights, predictions
from linrank.runtime import spans
from linrank.solvers.problem import Fit
from linrank.spark.columns import (
    COMPUTED,
    lists_of,
    rows_in,
    vector_column,
    with_columns,
    with_computed,
)
from linrank.spark.params import (
    ClassifierParams,
    CommonParams,
    FactorizationParams,
    FieldParams,
    LogisticParams,
)
from linrank.spark.sessions import Shared, require_frame
from linrank.spark.solvers.packing import known_rows
from linrank.spark.solvers.training import widened

_DOUBLES = ArrayType(DoubleType())
_OUTPUTS = (
    StructType().add("raw", _DOUBLES).add("probability", _DOUBLES).add("prediction", "double")
)
_PIECE_BYTES = 1 << 24


class VectorModel(CommonParams, Model, MLWritable, MLReadable):
    """It holds weights only for the features that training saw, so hashed spaces cost nothing."""

    _local_class: ClassVar[str]
    _learnt: dict[str, Any]

    @classmethod
    def of(cls, fit: Fit, features: Positions, size: int, fields: Codes | None) -> Self:
        model = cls()
        model._learnt = {
            "weights": fit.weights,
            "features": features,
            "size": size,
            "fields": fields,
            "settings": asdict(fit.settings),
            "history": fit.history,
        }
        return model

    @property
    def numFeatures(self) -> int:
        return int(self._learnt["size"])

    @property
    def intercept(self) -> float:
        return float(self._only(self._learnt["weights"].bias))

    @property
    def history(self) -> list[dict[str, float]]:
        """An entry for each pass or iteration."""
        return list(self._learnt["history"])

    def to_local(self) -> Any:
        """The fitted scikit-learn estimator, whose columns are the vectors' positions."""
        learnt = self._learnt
        weights = widened(*(learnt[name] for name in ("weights", "features", "size", "fields")))
        local = getattr(linrank, self._local_class)()
        same = {"fields": weights.fields, "rank": weights.rank}
        local.set_params(**{name: same[name] for name in same.keys() & local.get_params()})
        local.n_features_in_ = self.numFeatures
        if weights.task != "regression":
            local.classes_ = np.arange(max(weights.outputs, 2))
        local.weights_, local.settings_ = weights, Settings.among(learnt["settings"])
        local.history_, local.n_iter_ = self.history, len(self.history)
        return local

    def write(self) -> "_Writer":
        return _Writer(self)

    @classmethod
    def read(cls) -> "_Reader":
        return _Reader(cls)

    def _transform(self, dataset: DataFrame) -> DataFrame:
        require_frame(dataset)
        name, size = self.getFeaturesCol(), self.numFeatures
        vectors = vector_column(dataset, name)
        shared = Shared(dataset, (KeyIndex(self._learnt["features"]), self._learnt["weights"]))
        threshold = self.getThreshold() if isinstance(self, ClassifierParams) else 0.0
        check_range("threshold", threshold, 0, 1)

        def score(batch: pa.Array) -> pa.Array:
            index, weights = shared.value
            scores = weights.scores(known_rows(rows_in(batch, size, name), index), n_jobs=1)
            return _outputs(scores, weights, threshold)

        scored = with_computed(dataset, vectors, score, _OUTPUTS)
        return with_columns(scored, self._columns(col(COMPUTED)))

    def _columns(self, outputs: Column) -> dict[str, Column]:
        return {self.getPredictionCol(): outputs["prediction"]}

    def _linear(self) -> Doubles:
        """As [output, feature]."""
        weights = self._learnt["weights"]
        linear = np.zeros((weights.outputs, self.numFeatures))
        linear[:, self._learnt["features"]] = weights.linear.T
        return linear

    def _only(self, by_output: Doubles) -> Any:
        if len(by_output) > 1:
            raise InputError("this model has weights for each class; read them from to_local()")
        return by_output[0]


def _outputs(scores: Doubles, weights: Weights, threshold: float) -> pa.StructArray:
    predicted = probabilities = predictions(scores, weights.task)
    if weights.task == "binary":
        scores, probabilities = np.hstack([-scores, scores]), np.c_[1 - predicted, predicted]
        predicted = (predicted > threshold).astype(np.float64)
    elif weights.task == "multiclass":
        predicted = scores.argmax(axis=1).astype(np.float64)
    columns = lists_of(scores), lists_of(probabilities), pa.array(predicted)
    return pa.StructArray.from_arrays(columns, ["raw", "probability", "prediction"])


class _ClassificationModel(ClassifierParams, VectorModel):
    @property
    def numClasses(self) -> int:
        return int(max(self._learnt["weights"].outputs, 2))

    def _columns(self, outputs: Column) -> dict[str, Column]:
        return {
            self.getRawPredictionCol(): array_to_vector(outputs["raw"]),
            self.getProbabilityCol(): array_to_vector(outputs["probability"]),
            **super()._columns(outputs),
        }


class LogisticRegressionModel(LogisticParams, _ClassificationModel):
    _local_class = "LogisticRegression"

    @property
    def coefficients(self) -> DenseVector:
        return DenseVector(self._only(self._linear()))

    @property
    def coefficientMatrix(self) -> DenseMatrix:
        linear = self._linear()
        return DenseMatrix(*linear.shape, linear.ravel(), isTransposed=True)

    @property
    def interceptVector(self) -> DenseVector:
        return DenseVector(self._learnt["weights"].bias)


class FMClassificationModel(FactorizationParams, _ClassificationModel):
    _local_class = "FMClassifier"


class FMRegressionModel(FactorizationParams, VectorModel):
    _local_class = "FMRegressor"


class FFMClassificationModel(FieldParams, _ClassificationModel):
    _local_class = "FFMClassifier"


class _Writer(DefaultParamsWriter):
    """The weights go in linrank's own format, cut into Parquet rows for any of Spark's stores."""

    def saveImpl(self, path: str) -> None:
        super().saveImpl(path)
        with tempfile.TemporaryDirectory() as folder:
            storage.write(self.instance._learnt, file := Path(folder) / "weights")
            data = file.read_bytes()
        # A job for each piece, since Spark Connect limits what one may bring.
        for piece, (start, stop) in enumerate(spans(len(data), _PIECE_BYTES)):
            row = piece, data[start:stop]
            frame = self.sparkSession.createDataFrame([row], "piece int, data binary")
            frame.coalesce(1).write.mode("append").parquet(f"{path}/data")


class _Reader(DefaultParamsReader):
    def load(self, path: str) -> Any:
        model = super().load(path)
        pieces = sorted(self.sparkSession.read.parquet(f"{path}/data").collect())
        with tempfile.TemporaryDirectory() as folder:
            (file := Path(folder) / "weights").write_bytes(b"".join(row.data for row in pieces))
            model._learnt = storage.read(file)
        return model
