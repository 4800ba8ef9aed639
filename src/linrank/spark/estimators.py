"""``pyspark.ml`` estimators, on a column of vectors."""

from dataclasses import replace
from functools import partial
from typing import Any, ClassVar

import numpy as np
import pyarrow as pa
from pyspark.ml import Estimator
from pyspark.ml.util import DefaultParamsReadable, DefaultParamsWritable
from pyspark.sql import DataFrame

from linrank.config import Settings, Task
from linrank.errors import InputError, check_choice, check_range, keywords
from linrank.features.target import MAX_CLASSES
from linrank.kernels.rows import Codes, Doubles
from linrank.solvers.problem import Examples
from linrank.spark import models
from linrank.spark.columns import number_column, rows_in, vector_column
from linrank.spark.params import (
    ClassifierParams,
    CommonParams,
    FactorizationParams,
    FieldParams,
    LogisticParams,
)
from linrank.spark.sessions import require_frame
from linrank.spark.solvers.online import last_of
from linrank.spark.solvers.packing import Survey
from linrank.spark.solvers.training import Trainer, fit_vectors, is_exact

PARAMETER_NAMES = {
    "epochs": "maxIter",
    "rank": "factorSize",
    "learning_rate": "stepSize",
    "init_stdev": "initStd",
    "validation_fraction": "validationFraction",
}


class _VectorEstimator(CommonParams, Estimator, DefaultParamsWritable, DefaultParamsReadable):
    _kind: ClassVar[str]
    _model_class: ClassVar[type[models.VectorModel]]

    @keywords(PARAMETER_NAMES)
    def _fit(self, dataset: DataFrame) -> Any:
        require_frame(dataset)
        settings, trainer = self._settings(), Trainer(self.getNumWorkers(), self.getMinTaskRows())
        names = {"labels": self.getLabelCol(), "weights": self.getWeightCol()}
        frame = dataset.select(
            vector_column(dataset, self.getFeaturesCol()).alias("vectors"),
            *(number_column(dataset, name).alias(role) for role, name in names.items() if name),
        )
        if (first := frame.select("vectors.size").first()) is None:
            raise InputError("the DataFrame has no rows; give rows to learn from")
        size, classified = first[0], isinstance(self, ClassifierParams)
        fields = self._fields(size)
        encode = partial(_examples, size, names | {"vectors": self.getFeaturesCol()}, classified)
        rows, is_online = (frame, lambda batches: map(encode, batches)), not is_exact(settings)
        with trainer.on(frame).pack(
            rows, classified, last_of(fields), is_online, settings.seed
        ) as data:
            task = self._task(data.survey) if classified else "regression"
            outputs = len(data.survey.masses) if task == "multiclass" else 1
            fit = fit_vectors(data, task, outputs, fields, self._scaled(settings, data.survey))
        model = self._model_class.of(fit, data.survey.features, size, fields)
        return self._copyValues(model._resetUid(self.uid))

    def _settings(self, **others: Any) -> Settings:
        check_range("regParam", self.getRegParam(), 0, 1e20)
        return Settings(
            self._kind,
            epochs=self.getMaxIter(),
            fit_intercept=self.getFitIntercept(),
            seed=self.getSeed() % 2**63,
            **others,
        )

    def _scaled(self, settings: Settings, survey: Survey) -> Settings:
        """The settings, with those that depend on the rows."""
        return settings

    def _fields(self, size: int) -> Codes | None:
        return None

    def _task(self, survey: Survey) -> Task:
        if np.count_nonzero(survey.masses) < 2:
            raise InputError(
                f"{self.getLabelCol()!r} has only one class; give rows of both outcomes"
            )
        return "binary" if len(survey.masses) == 2 else "multiclass"


def _examples(
    size: int, names: dict[str, str], classified: bool, batch: pa.RecordBatch
) -> Examples:
    def numbers(role: str, allowed: Any, wanted: str) -> Doubles:
        values = batch[role].to_numpy(zero_copy_only=False)
        for value in values[~allowed(values)][:1]:
            found = "a null, or something that is no number" if np.isnan(value) else f"{value:g}"
            raise InputError(f"column {names[role]!r} has {found}; give {wanted}")
        return np.asarray(values)

    if classified:
        wanted = f"classes numbered from 0 to at most {MAX_CLASSES - 1}, as StringIndexer does"
        labels = numbers("labels", lambda y: np.isin(y, np.arange(MAX_CLASSES)), wanted)
    else:
        labels = numbers("labels", lambda y: np.abs(y) < 1e30, "finite numbers")
    weights = None
    if names["weights"]:
        weights = numbers("weights", lambda w: (w >= 0) & (w < 1e30), "weights of 0 or more")
    return Examples(rows_in(batch["vectors"], size, names["vectors"]), labels, weights)


class LogisticRegression(LogisticParams, _VectorEstimator):
    """Logistic or softmax regression. With α for ``elasticNetParam``, it minimises MLlib's

        mean loss + regParam · (α·‖w‖₁ + ½(1 − α)·‖w‖²)

    Left out, ``regParam`` is one over the rows' total weight, which is scikit-learn's C=1.
    """

    _kind = "lr"
    _model_class = models.LogisticRegressionModel

    def _settings(self, **others: Any) -> Settings:
        check_range("elasticNetParam", self.getElasticNetParam(), 0, 1)
        check_choice("family", self.getFamily(), ("auto", "binomial", "multinomial"))
        if self.getStandardization():
            raise InputError("features are penalised as given; put a StandardScaler before this")
        return super()._settings(tol=self.getTol())

    def _scaled(self, settings: Settings, survey: Survey) -> Settings:
        strength, share = self.getRegParam(), self.getElasticNetParam()
        strength = 1.0 if strength is None else float(strength * survey.moments[0])
        return replace(settings, l1=strength * share, l2=strength * (1 - share))

    def _task(self, survey: Survey) -> Task:
        task = super()._task(survey)
        if task == "multiclass" and self.getFamily() == "binomial":
            raise InputError(f"there are {len(survey.masses)} classes; leave family on auto")
        return "multiclass" if self.getFamily() == "multinomial" else task


class _FactorizationMachine(FactorizationParams, _VectorEstimator):
    _kind: ClassVar[str] = "fm"

    def _settings(self, **others: Any) -> Settings:
        return super()._settings(
            rank=self.getFactorSize(),
            learning_rate=self.getStepSize(),
            l2=self.getRegParam(),
            factor_l2=self.getRegParam(),
            init_stdev=self.getInitStd(),
            early_stopping=self.getEarlyStopping(),
            validation_fraction=self.getValidationFraction(),
        )


class FMClassifier(ClassifierParams, _FactorizationMachine):
    """A factorization machine for two or more classes. ``maxIter`` counts passes of AdaGrad."""

    _model_class = models.FMClassificationModel


class FMRegressor(_FactorizationMachine):
    """A factorization machine that predicts a number, by least squares."""

    _model_class = models.FMRegressionModel


class FFMClassifier(FieldParams, ClassifierParams, _FactorizationMachine):
    """A field-aware factorization machine for two classes. It needs ``fields``."""

    _kind = "ffm"
    _model_class = models.FFMClassificationModel

    def _fields(self, size: int) -> Codes:
        if np.shape(self.getFields()) != (size,):
            raise InputError(f"FFM needs the field of each of the {size} features; set fields")
        return np.unique(self.getFields(), return_inverse=True)[1].astype(np.int32)
