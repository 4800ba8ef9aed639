"""What the matrix estimators share: validation, labels, and the call to the solvers."""

from collections.abc import Collection
from dataclasses import field, fields, make_dataclass, replace
from numbers import Integral
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray
from sklearn.base import BaseEstimator, ClassifierMixin, RegressorMixin
from sklearn.utils import check_array, check_random_state
from sklearn.utils.multiclass import check_classification_targets
from sklearn.utils.validation import check_is_fitted, validate_data

from linrank import solvers
from linrank.config import Settings, Task
from linrank.errors import InputError, keywords
from linrank.estimators.matrices import column_counts, rows_of
from linrank.kernels.rows import Codes, Doubles
from linrank.models.family import predictions
from linrank.progress import showing_progress
from linrank.solvers.auto import announce
from linrank.solvers.gpu import scorer_on
from linrank.solvers.problem import Examples, Fit, Problem
from linrank.solvers.resuming import resumed

SKLEARN_NAMES = {"epochs": "max_iter", "seed": "random_state"}
_MATRIX = {"accept_sparse": "csr", "dtype": (np.float64, np.float32)}


def parameters_from(options: Any, without: Collection[str], **own: Any) -> Any:
    """A base class whose constructor takes and stores these options, by scikit-learn's names.

    ``own`` gives further parameters and other defaults. Only ``rank`` may be given by position.
    """
    named = {
        SKLEARN_NAMES.get(f.name, f.name): f.default
        for f in fields(options)
        if f.metadata and f.name not in without  # One with no metadata is for the trial to set.
    }
    parameters = [
        (name, Any, field(default=default, kw_only=name != "rank"))
        for name, default in (named | own).items()
    ]
    return make_dataclass("Parameters", parameters, repr=False, eq=False)


class MatrixEstimator(BaseEstimator):
    """After ``fit``, ``weights_`` is the model and ``settings_`` is what the solver chose."""

    device: str = "cpu"
    n_iter_: Any
    _feature_counts: Any = None  # Of the last fit, if it left no optimiser state.

    def solver_settings(self) -> Settings:
        """The parameters in the solvers' terms, which is how ``Ranker`` takes an estimator."""
        return self._settings()

    @keywords(SKLEARN_NAMES)
    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        return self._learn(X, y, sample_weight, self._settings(), self._start())

    @property
    def intercept_(self) -> Doubles:
        return self.weights_.bias

    def __sklearn_is_fitted__(self) -> bool:
        return hasattr(self, "weights_")

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = True
        return tags

    def _settings(self, online: bool = False) -> Settings:
        """With ``online``, those for the sgd solver, whichever the parameters name."""
        raise NotImplementedError

    def _encode_labels(self, y: NDArray[Any], classes: Any) -> tuple[Task, Doubles]:
        raise NotImplementedError

    def _feature_fields(self, n_features: int) -> Codes | None:
        return None

    def _checks_values(self, X: Any, settings: Settings) -> bool:
        """Whether the solver refuses NaN and infinity itself, which saves a read of X."""
        return False

    def _start(self) -> Fit | None:
        """What ``fit`` goes on from."""
        return None

    def _examples(
        self, X: Any, labels: Doubles, weights: Doubles | None, settings: Settings
    ) -> Examples:
        return Examples(rows_of(X), labels, weights)

    def _solve(self, problem: Problem, settings: Settings, start: Fit | None) -> Fit:
        fit = solvers.fit(problem, settings, start)
        self.n_iter_ = len(fit.history)
        return fit

    def _learn(
        self,
        X: Any,
        y: Any,
        sample_weight: Any,
        settings: Settings,
        start: Fit | None,
        classes: Any = None,
    ) -> Self:
        finite = not self._checks_values(X, settings)
        X, y = validate_data(self, X, y, reset=start is None, ensure_all_finite=finite, **_MATRIX)
        task, labels = self._encode_labels(y, classes)
        outputs = len(self.classes_) if task == "multiclass" else 1
        if start is not None and start.weights.linear.shape != (X.shape[1], outputs):
            raise InputError("the classes or columns are not those of the last fit; fit afresh")
        weights = self._checked_weights(sample_weight, len(labels))
        examples = self._examples(X, labels, weights, settings)
        problem = Problem(task, X.shape[1], examples, outputs, self._feature_fields(X.shape[1]))
        if start is not None and self._lacks_step_sizes(settings):
            start, settings = resumed(start, problem, settings, self._feature_counts)
        with showing_progress(bool(self.verbose)):
            fit = self._solve(problem, settings, start)
        if settings.solver == "auto":
            announce(fit.settings)
        self.weights_, self.settings_, self.history_ = fit.weights, fit.settings, fit.history
        self._optimizer_state = fit.state
        self._feature_counts = None if fit.settings.solver == "sgd" else column_counts(X)
        return self

    @keywords(SKLEARN_NAMES)
    def _learn_online(self, X: Any, y: Any, sample_weight: Any, classes: Any = None) -> Self:
        settings = replace(self._settings(online=True), epochs=1, early_stopping=False)
        if (start := self._fit_so_far()) is not None:
            settings = _carried_on(settings, start)
        return self._learn(X, y, sample_weight, settings, start, classes)

    def _lacks_step_sizes(self, settings: Settings) -> bool:
        """Whether to go on online from another solver, with nothing asked of the optimiser."""
        asked = getattr(self, "optimizer", None) or settings.learning_rate or settings.l1
        return settings.solver == "sgd" and self._feature_counts is not None and not asked

    def _fit_so_far(self) -> Fit | None:
        if not hasattr(self, "weights_"):
            return None
        settings = getattr(self, "settings_", Settings())  # Weights may come from elsewhere.
        return Fit(self.weights_, settings, state=getattr(self, "_optimizer_state", {}))

    def _checked(self, X: Any) -> Any:
        check_is_fitted(self)
        return validate_data(self, X, reset=False, **_MATRIX)

    def _scores(self, X: Any) -> Doubles:
        rows = rows_of(self._checked(X))
        return scorer_on(self.device, self.weights_, self.n_jobs)(rows)

    def _seed(self) -> int:
        if isinstance(self.random_state, Integral):
            return int(self.random_state)
        if self.random_state is None:
            return 0
        return int(check_random_state(self.random_state).randint(2**31 - 1))

    @staticmethod
    def _checked_weights(given: Any, n_rows: int) -> Doubles | None:
        if given is None:
            return None
        if np.isscalar(given):
            given = np.full(n_rows, given)
        weights = check_array(given, ensure_2d=False, dtype=np.float64, input_name="sample_weight")
        if weights.shape != (n_rows,):
            raise InputError(f"sample_weight has shape {weights.shape}; give one weight a row")
        if weights.min() < 0 or not weights.any():
            raise InputError("sample weights are negative or all zero; give weights of 0 or more")
        return np.asarray(weights)


class Classifier(ClassifierMixin, MatrixEstimator):
    def partial_fit(self, X: Any, y: Any, classes: Any = None, sample_weight: Any = None) -> Self:
        """Make one online pass over these rows, going on from whichever solver made the weights.

        An estimator that is not yet fitted needs ``classes``: every label that will ever come.
        """
        if getattr(self, "class_weight", None) == "balanced":
            raise InputError("one batch cannot say what is balanced; give class_weight as a dict")
        if hasattr(self, "weights_"):
            if classes is not None and not np.array_equal(np.unique(classes), self.classes_):
                raise InputError(f"classes were {self.classes_.tolist()}; give the same, or none")
            classes = self.classes_
        elif classes is None:
            raise InputError("classes must be passed on the first call to partial_fit")
        return self._learn_online(X, y, sample_weight, classes)

    @property
    def coef_(self) -> NDArray[Any]:
        """The linear weights, as [class, feature]; two classes have one row."""
        return self.weights_.linear.T

    def decision_function(self, X: Any) -> Doubles:
        scores = self._scores(X)
        return scores[:, 0] if scores.shape[1] == 1 else scores

    def predict_proba(self, X: Any) -> Doubles:
        scores = self._scores(X)
        if scores.shape[1] > 1:
            return predictions(scores, "multiclass")
        return np.column_stack([predictions(-scores, "binary"), predictions(scores, "binary")])

    def predict_log_proba(self, X: Any) -> Doubles:
        return np.log(self.predict_proba(X))

    def predict(self, X: Any) -> NDArray[Any]:
        scores = self.decision_function(X)
        chosen = (scores > 0).astype(np.intp) if scores.ndim == 1 else scores.argmax(axis=1)
        return np.asarray(self.classes_[chosen])

    def _encode_labels(self, y: NDArray[Any], classes: Any) -> tuple[Task, Doubles]:
        present = _distinct(y)
        classes = present if classes is None else np.unique(classes)
        if len(classes) != 2:
            check_classification_targets(y)
        if len(classes) < 2:
            raise InputError(f"y has only one class, {classes[0]}; give rows of both outcomes")
        if len(classes) > 2 and not self.__sklearn_tags__().classifier_tags.multi_class:
            raise InputError(
                f"Only binary classification is supported. y has {len(classes)} classes; "
                "use FMClassifier or LogisticRegression"
            )
        if classes is not present and len(unknowns := np.setdiff1d(present, classes)):
            raise InputError(f"y has the label {unknowns[0]}, which is not in classes; fit afresh")
        self.classes_ = classes
        codes = y == classes[1] if len(classes) == 2 else classes.searchsorted(y)
        return "binary" if len(classes) == 2 else "multiclass", codes.astype(np.float64)


class Regressor(RegressorMixin, MatrixEstimator):
    def partial_fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """Make one online pass over these rows, going on from whichever solver made the weights."""
        return self._learn_online(X, y, sample_weight)

    @property
    def coef_(self) -> NDArray[Any]:
        """The linear weight of each feature."""
        return self.weights_.linear[:, 0]

    def predict(self, X: Any) -> Doubles:
        return self._scores(X)[:, 0]

    def _encode_labels(self, y: NDArray[Any], classes: Any) -> tuple[Task, Doubles]:
        return "regression", check_array(y, ensure_2d=False, dtype=np.float64, input_name="y")


def _distinct(labels: NDArray[Any]) -> NDArray[Any]:
    """``np.unique``, which is slow on many integers or booleans, and mostly finds two."""
    if labels.dtype.kind in "biu":
        ends = np.unique([labels.min(), labels.max()])
        if int(ends[-1]) - int(ends[0]) < 2:
            return ends
    return np.unique(labels)


def _carried_on(settings: Settings, start: Fit) -> Settings:
    """Keep the rank, and what the online solver chose last time for anything still left open."""
    names = ("optimizer", "learning_rate", "l2", "factor_l2") * (start.settings.solver == "sgd")
    kept = {
        name: getattr(start.settings, name) for name in names if getattr(settings, name) is None
    }
    return replace(settings, rank=start.weights.rank or None, **kept)
