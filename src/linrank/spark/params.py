"""The parameters of the ``pyspark.ml`` estimators, which their models keep too."""

from collections.abc import Callable
from typing import Any, ClassVar, Self

import numpy as np
from pyspark.ml.param import Param, Params, TypeConverters, shared

from linrank.config import check_names
from linrank.defaults import MIN_TASK_ROWS


def _param(name: str, doc: str, convert: Callable[[Any], Any]) -> Param:
    return Param(Params._dummy(), name, doc, convert)


class CommonParams(
    shared.HasFeaturesCol,
    shared.HasLabelCol,
    shared.HasWeightCol,
    shared.HasPredictionCol,
    shared.HasMaxIter,
    shared.HasRegParam,
    shared.HasFitIntercept,
    shared.HasSeed,
):
    """Each parameter is a keyword, and has a getter and a setter. None leaves it to the solver."""

    numWorkers = _param("numWorkers", "the most tasks in a round", TypeConverters.toInt)
    minTaskRows = _param(
        "minTaskRows", "the fewest rows of a task in a round", TypeConverters.toInt
    )
    _defaults: ClassVar[dict[str, Any]] = {"seed": 0, "minTaskRows": MIN_TASK_ROWS}

    def __init_subclass__(cls) -> None:
        for name in dir(cls):
            if isinstance(getattr(cls, name, None), Param):
                title = name[0].upper() + name[1:]
                setattr(cls, f"get{title}", lambda self, name=name: self.getOrDefault(name))
                setattr(
                    cls,
                    f"set{title}",
                    lambda self, value, name=name: self.setParams(**{name: value}),
                )

    def __init__(self, **params: Any) -> None:
        super().__init__()
        self._setDefault(**{each.name: None for each in self.params if not self.hasDefault(each)})
        for cls in type(self).__mro__:
            self._setDefault(**vars(cls).get("_defaults", {}))
        self.setParams(**params)

    def setParams(self, **params: Any) -> Self:
        check_names(type(self).__name__, "parameter", params, [param.name for param in self.params])
        for name, value in params.items():
            self.clear(self.getParam(name)) if value is None else self._set(**{name: value})
        return self


class ClassifierParams(
    CommonParams, shared.HasProbabilityCol, shared.HasRawPredictionCol, shared.HasThreshold
):
    pass


class LogisticParams(
    ClassifierParams, shared.HasElasticNetParam, shared.HasTol, shared.HasStandardization
):
    family = _param("family", "auto, binomial or multinomial", TypeConverters.toString)
    _defaults: ClassVar[dict[str, Any]] = {"family": "auto", "standardization": False}


class FactorizationParams(CommonParams, shared.HasStepSize):
    factorSize = _param("factorSize", "the length of a latent vector", TypeConverters.toInt)
    initStd = _param("initStd", "the spread of the first latent vectors", TypeConverters.toFloat)
    earlyStopping = _param(
        "earlyStopping", "stop when held-out rows stop improving", TypeConverters.toBoolean
    )
    validationFraction = _param(
        "validationFraction", "the share of rows held out", TypeConverters.toFloat
    )
    _defaults: ClassVar[dict[str, Any]] = {"earlyStopping": True, "validationFraction": 0.1}


class FieldParams(FactorizationParams):
    fields = _param("fields", "the field of each feature", lambda each: np.asarray(each).tolist())
