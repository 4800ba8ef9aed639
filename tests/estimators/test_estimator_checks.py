"""scikit-learn's own checks, on every matrix estimator."""

import pytest
from sklearn.utils.estimator_checks import parametrize_with_checks

from linrank import FFMClassifier, FFMRegressor, FMClassifier, FMRegressor, LogisticRegression, als

ESTIMATORS = [
    LogisticRegression(tol=1e-12),
    LogisticRegression(l1_ratio=0.5, tol=1e-12),
    LogisticRegression(multi_class="ovr", tol=1e-12),
    LogisticRegression(solver="sgd"),
    FMClassifier(),
    FMRegressor(),
    FFMClassifier(),
    FFMRegressor(),
    als.FMRegression(n_iter=20),
    als.FMClassification(n_iter=20),
]
REPEATED_ROWS = [f"check_sample_weight_equivalence_on_{kind}_data" for kind in ("dense", "sparse")]
TWO_COLUMNS = [
    "check_classifiers_train",
    "check_decision_proba_consistency",
    "check_estimator_sparse_array",
    "check_estimator_sparse_matrix",
]


def exemptions(estimator):
    found = {}
    if isinstance(estimator, als.FMRegression | als.FMClassification):
        found |= dict.fromkeys(REPEATED_ROWS, "float32 sums agree to 1e-5, not to 1e-7")
    elif not isinstance(estimator, LogisticRegression) or estimator.solver == "sgd":
        found |= dict.fromkeys(REPEATED_ROWS, "repeated rows change a random solver's draws")
    if isinstance(estimator, als.FMClassification):
        found |= dict.fromkeys(TWO_COLUMNS, "predict_proba has one column, as in fastFM")
    return found


@pytest.mark.filterwarnings("error::RuntimeWarning")
@parametrize_with_checks(ESTIMATORS, expected_failed_checks=exemptions)
def test_scikit_learn_check(estimator, check):
    check(estimator)
