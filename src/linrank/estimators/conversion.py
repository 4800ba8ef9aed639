"""A fitted logistic regression as scikit-learn's own class, for tools that go by a model's type."""

import math
from copy import deepcopy
from typing import Any

import numpy as np
from scipy import sparse
from sklearn.linear_model import LogisticRegression
from sklearn.multiclass import OneVsRestClassifier
from sklearn.preprocessing import LabelBinarizer

_INPUTS = "n_features_in_", "feature_names_in_"


def to_sklearn(model: Any, l1: float, l2: float) -> Any:
    """``l1`` and ``l2`` stand beside the summed loss."""
    parameters = _penalty(l1, l2) | {
        name: deepcopy(getattr(model, name)) for name in ("fit_intercept", "tol", "random_state")
    }
    if model.max_iter is not None:
        parameters["max_iter"] = model.max_iter
    inputs = {name: getattr(model, name) for name in _INPUTS if hasattr(model, name)}
    coef = model.coef_.toarray() if sparse.issparse(model.coef_) else model.coef_
    intercept = model.intercept_
    n_iter = getattr(model, "n_iter_", np.zeros(len(intercept), np.int32))

    def fitted(estimator: Any, **learnt: Any) -> Any:
        vars(estimator).update(deepcopy({"n_features_in_": coef.shape[1]} | inputs | learnt))
        return estimator

    def part(rows: slice, classes: Any, class_weight: Any = None) -> Any:
        return fitted(
            LogisticRegression(class_weight=deepcopy(class_weight), **parameters),
            classes_=np.asarray(classes),
            coef_=coef[rows].copy(),
            intercept_=intercept[rows],
            n_iter_=n_iter[rows][:1],
        )

    if model.multi_class != "ovr" or len(intercept) == 1:
        return part(slice(None), model.classes_, model.class_weight)
    return fitted(
        OneVsRestClassifier(LogisticRegression(**parameters)),
        classes_=np.asarray(model.classes_),
        label_binarizer_=LabelBinarizer(sparse_output=True).fit(model.classes_),
        estimators_=[part(slice(each, each + 1), [0, 1]) for each in range(len(intercept))],
    )


def _penalty(l1: float, l2: float) -> dict[str, Any]:
    """In the parameters of the installed version: 1.8 retired ``penalty``, and 1.10 ``C``."""
    defaults, total = LogisticRegression().get_params(), l1 + l2
    inverse, ratio = (1 / total, l1 / total) if total else (math.inf, 0)
    inverse, ratio = (float(f"{each:.12g}") for each in (inverse, ratio))  # As they were typed.
    strength = {"alpha": float(f"{total:.12g}")} if "alpha" in defaults else {"C": inverse}
    if not l1:
        return strength
    named = {"penalty": "elasticnet"} if defaults.get("penalty") == "l2" else {}
    return {"l1_ratio": ratio, "solver": "saga", **strength, **named}
