"""The ranking stage of a recommender: LR, FM and FFM, from a log to a ranked list.

Names load on first use, so importing the package costs nothing.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from linrank.comparison import compare as compare
    from linrank.errors import InputError as InputError
    from linrank.errors import LinrankError as LinrankError
    from linrank.errors import ModelFileError as ModelFileError
    from linrank.estimators.encoder import FeatureEncoder as FeatureEncoder
    from linrank.estimators.factorization import FFMClassifier as FFMClassifier
    from linrank.estimators.factorization import FFMRegressor as FFMRegressor
    from linrank.estimators.factorization import FMClassifier as FMClassifier
    from linrank.estimators.factorization import FMRegressor as FMRegressor
    from linrank.estimators.logistic import LogisticRegression as LogisticRegression
    from linrank.inference.vectors import export_vectors as export_vectors
    from linrank.ranker import Ranker as Ranker
    from linrank.ranker import load as load

__version__ = "0.1.0.dev0"

_HOMES = {
    "FFMClassifier": "estimators.factorization",
    "FFMRegressor": "estimators.factorization",
    "FMClassifier": "estimators.factorization",
    "FMRegressor": "estimators.factorization",
    "FeatureEncoder": "estimators.encoder",
    "InputError": "errors",
    "LinrankError": "errors",
    "LogisticRegression": "estimators.logistic",
    "ModelFileError": "errors",
    "Ranker": "ranker",
    "compare": "comparison",
    "export_vectors": "inference.vectors",
    "load": "ranker",
}
_SUBMODULES = ("als", "keras", "spark")
__all__ = list(_HOMES)


def __getattr__(name: str) -> Any:
    if name in _SUBMODULES:
        return import_module(f"linrank.{name}")
    if name in _HOMES:
        return getattr(import_module(f"linrank.{_HOMES[name]}"), name)
    raise AttributeError(f"module 'linrank' has no attribute {name!r}")


def __dir__() -> list[str]:
    return [*__all__, "__version__"]
