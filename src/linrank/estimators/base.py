"""What the matrix estimators share: validation, labels, and the call to the solvers."""

from numbers import Integral
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray
from sklearn.base import BaseEstimator, ClassifierMixin, RegressorMixin
from sklearn.utils import check_array, check_random_state
from sklearn.utils.multiclass import check_classification_targets
from sklearn.utils.validation import check_is_fitted, validate_data

from linrank import solvers
from linrank.errors import InputError
from linrank.estimators.matrices import rows_of
from linrank.kernels.rows import Codes, Doubles
from linrank.model.weights import Task, predictions
from linrank.progress import showing_progress
from linrank.solvers import Examples, Fit, Problem, Settings

_MATRIX = {"accept_sparse": "csr", "dtype": (np.float64, np.float32)}


class MatrixEstimator(BaseEstimator):
    """After ``fit``, ``weights_`` is the model and ``settings_`` is what the solver chose."""

    n_jobs: int | None
    random_state: Any
    verbose: int

    def solver_settings(self) -> Settings:
        """The parameters in the solvers' terms, which is how ``Ranker`` takes an estimator."""
        raise NotImplementedError

    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        settings = self.solver_settings()
        X, y = validate_data(self, X, y, **_MATRIX)
        task, labels = self._encode_labels(y)
        examples = Examples(rows_of(X), labels, _row_weights(sample_weight, len(labels)))
        outputs = len(self.classes_) if task == "multiclass" else 1
        problem = Problem(task, X.shape[1], examples, outputs, self._feature_fields(X.shape[1]))
        with showing_progress(bool(self.verbose)):
            self._keep(solvers.fit(problem, settings))
        return self

    @property
    def intercept_(self) -> Doubles:
        return self.weights_.bias

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = True
        return tags

    def _encode_labels(self, y: NDArray[Any]) -> tuple[Task, Doubles]:
        raise NotImplementedError

    def _feature_fields(self, n_features: int) -> Codes | None:
        return None

    def _keep(self, fit: Fit) -> None:
        self.weights_, self.settings_, self.history_ = fit.weights, fit.settings, fit.history
        self.n_iter_ = len(fit.history)
        self._optimizer_state = fit.state

    def _scores(self, X: Any) -> Doubles:
        check_is_fitted(self, "weights_")
        X = validate_data(self, X, reset=False, **_MATRIX)
        return self.weights_.scores(rows_of(X), self.n_jobs)

    def _seed(self) -> int:
        if isinstance(self.random_state, Integral):
            return int(self.random_state)
        if self.random_state is None:
            return 0
        return int(check_random_state(self.random_state).randint(2**31 - 1))


class Classifier(ClassifierMixin, MatrixEstimator):
    @property
    def coef_(self) -> NDArray[Any]:
        """The linear weights, as [class, feature]; two classes have one row."""
        return self.weights_.linear.T

    def decision_function(self, X: Any) -> Doubles:
        scores = self._scores(X)
        return scores[:, 0] if scores.shape[1] == 1 else scores

    def predict_proba(self, X: Any) -> Doubles:
        probabilities = predictions(self._scores(X), self.weights_.task)
        if probabilities.ndim == 1:
            return np.column_stack([1 - probabilities, probabilities])
        return probabilities

    def predict_log_proba(self, X: Any) -> Doubles:
        return np.log(self.predict_proba(X))

    def predict(self, X: Any) -> NDArray[Any]:
        scores = self.decision_function(X)
        chosen = (scores > 0).astype(np.intp) if scores.ndim == 1 else scores.argmax(axis=1)
        return np.asarray(self.classes_[chosen])

    def _encode_labels(self, y: NDArray[Any]) -> tuple[Task, Doubles]:
        self.classes_, labels = np.unique(y, return_inverse=True)
        if len(self.classes_) != 2:
            check_classification_targets(y)
        if len(self.classes_) < 2:
            raise InputError(
                f"y has only one class, {self.classes_[0]}; give rows of both outcomes"
            )
        return "binary" if len(self.classes_) == 2 else "multiclass", labels.astype(np.float64)


class Regressor(RegressorMixin, MatrixEstimator):
    @property
    def coef_(self) -> NDArray[Any]:
        """The linear weight of each feature."""
        return self.weights_.linear[:, 0]

    def predict(self, X: Any) -> Doubles:
        return self._scores(X)[:, 0]

    def _encode_labels(self, y: NDArray[Any]) -> tuple[Task, Doubles]:
        return "regression", check_array(y, ensure_2d=False, dtype=np.float64, input_name="y")


def _row_weights(sample_weight: Any, n_rows: int) -> Doubles | None:
    if sample_weight is None:
        return None
    if np.ndim(sample_weight) == 0:
        sample_weight = np.full(n_rows, sample_weight)
    weights = check_array(
        sample_weight, ensure_2d=False, dtype=np.float64, input_name="sample_weight"
    )
    if weights.shape != (n_rows,):
        raise InputError(f"sample_weight has shape {weights.shape}; give one weight for each row")
    if weights.min() < 0 or not weights.any():
        raise InputError("sample weights are negative or all zero; give weights of 0 or more")
    return np.asarray(weights)
