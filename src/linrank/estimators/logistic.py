"""Logistic and softmax regression, with scikit-learn's parameters."""

import math
import warnings
from dataclasses import KW_ONLY, dataclass, replace
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray
from scipy import sparse
from sklearn.exceptions import ConvergenceWarning
from sklearn.utils.class_weight import compute_class_weight
from sklearn.utils.validation import check_is_fitted

from linrank import solvers
from linrank.config import Settings
from linrank.errors import InputError, check_choice, check_range
from linrank.estimators.base import Classifier
from linrank.estimators.matrices import precise_rows_of
from linrank.kernels.rows import Doubles
from linrank.models.family import Weights, predictions
from linrank.solvers.problem import Examples, Fit, Problem

_THEIR_SOLVERS = ("lbfgs", "liblinear", "newton-cg", "newton-cholesky", "sag", "saga")
_STATE_BY_CLASS = {"feature_slots", "bias_slots"}  # Their last axes are class and slot.
_UNSET = ("auto", "deprecated")  # The second is what scikit-learn's get_params() gives.


@dataclass(repr=False, eq=False)
class LogisticRegression(Classifier):
    """Logistic regression, z = w₀ + Σ wᵢxᵢ; with several classes, softmax regression.

    It minimises scikit-learn's objective, in which the intercept is not penalised:

        C·Σ logloss + ½·(1 − l1_ratio)·‖w‖² + l1_ratio·‖w‖₁

    Parameters
    ----------
    penalty : "l2", "l1", "elasticnet" or None. By default ``l1_ratio`` decides.
    alpha : 1/C, as scikit-learn calls it from version 1.10. Give one of the two.
    solver : any of scikit-learn's names solves exactly, with every penalty. "gd" is plain
        gradient descent, which keeps ``loss_history_``. "sgd" learns online.
    tol : the exact solver stops within about ``tol``/100 of the optimum, relatively.
    max_iter : the most iterations; for "sgd", passes over the rows. With 0, ``fit`` leaves the
        weights as they start.
    multi_class : "ovr" fits each class against the rest.
    dual, intercept_scaling : accepted for scikit-learn's sake. Neither changes the optimum.
    learning_rate : for "gd" and "sgd".
    optimizer, l1, l2, forgetting, early_stopping, n_jobs, device : for online learning, as in
        ``FactorizationMachine``. Online, a ``C`` or penalty that is given is applied by FTRL.

    >>> model = LogisticRegression(C=10).fit([[0], [1], [2], [3]], ["no", "no", "yes", "yes"])
    >>> model.predict([[0.5], [2.5]]).tolist(), model.coef_.round(2).tolist()
    (['no', 'yes'], [[2.65]])
    """

    penalty: str | None = "auto"
    _: KW_ONLY
    C: float = 1.0
    alpha: float | None = None
    l1_ratio: float | None = 0.0
    dual: bool = False
    tol: float = 1e-4
    fit_intercept: bool = True
    intercept_scaling: float = 1
    class_weight: Any = None
    random_state: Any = None
    solver: str = "lbfgs"
    max_iter: int | None = None
    multi_class: str = "auto"
    verbose: int = 0
    warm_start: bool = False
    n_jobs: int | None = None
    optimizer: str | None = None
    learning_rate: float | None = None
    l1: float | None = None
    l2: float | None = None
    forgetting: float = 0.0
    early_stopping: bool = False
    device: str = "cpu"

    def solver_settings(self) -> Settings:
        if self.class_weight is not None or self.multi_class == "ovr":
            raise InputError("a Ranker has no class_weight or 'ovr'; give it a weight column")
        check_range("max_iter", self.max_iter, 1, whole=True)
        return self._settings()

    def to_sklearn(self) -> Any:
        """A fitted ``sklearn.linear_model.LogisticRegression`` that predicts the same.

        With ``multi_class="ovr"`` and over two classes, it is a ``OneVsRestClassifier`` of them.
        """
        from linrank.estimators.conversion import to_sklearn

        check_is_fitted(self)
        used = getattr(self, "settings_", None)
        if used is None or used.solver == "sgd":  # Online penalties are on another scale.
            return to_sklearn(self, *self._penalties())
        return to_sklearn(self, used.l1, used.l2 or 0)

    def sparsify(self) -> Self:
        """Keep ``coef_`` as a sparse matrix, which is smaller if L1 has left it mostly zeros."""
        check_is_fitted(self)
        self.coef_ = sparse.csr_matrix(self.coef_)
        return self

    def densify(self) -> Self:
        check_is_fitted(self)
        if sparse.issparse(self.coef_):
            self.coef_ = self.coef_.toarray()
        return self

    @property
    def coef_(self) -> Any:
        """The weights, as [class, feature]; two classes have one row."""
        return self.weights_.linear.T.astype(np.float64, copy=False)

    @coef_.setter
    def coef_(self, coef: Any) -> None:
        is_sparse = sparse.issparse(coef)
        linear = coef.T if is_sparse else np.array(coef, np.float64, ndmin=2).T.copy()
        bias = getattr(self, "intercept_", np.zeros(linear.shape[1]))
        task: Any = "binary" if linear.shape[1] == 1 else "multiclass"
        self.weights_ = Weights("lr", task, bias, linear)

    @property
    def intercept_(self) -> Doubles:
        return self.weights_.bias

    @intercept_.setter
    def intercept_(self, intercept: Any) -> None:
        bias = np.array(intercept, np.float64, ndmin=1)
        self.coef_ = getattr(self, "coef_", np.zeros((len(bias), 0)))
        self.weights_ = replace(self.weights_, bias=bias)

    @property
    def loss_history_(self) -> Doubles:
        """For "gd": the mean loss, with the penalty, after each step."""
        if self.settings_.solver != "gd":
            raise AttributeError("only solver='gd' keeps loss_history_")
        return np.array([entry["loss"] for entry in self.history_])

    def predict_proba(self, X: Any) -> Doubles:
        if self.multi_class != "ovr" or (scores := self._scores(X)).shape[1] == 1:
            return super().predict_proba(X)
        return predictions(-np.logaddexp(0, -scores), "multiclass")  # Sigmoids, over their sum.

    def _settings(self, online: bool = False) -> Settings:
        check_choice("solver", self.solver, (*_THEIR_SOLVERS, "auto", "exact", "gd", "sgd"))
        check_choice("multi_class", self.multi_class, (*_UNSET, "ovr", "multinomial"))
        solver = self.solver if self.solver in ("gd", "sgd") else "exact"
        if online or (self.device != "cpu" and self.solver in ("auto", "lbfgs")):
            solver = "sgd"
        check_range("max_iter", self.max_iter, 0, whole=True)
        self._warn_of_unused_penalties()
        l2: float | None
        l1, l2 = self._penalties()
        optimizer, rate = self.optimizer, self.learning_rate
        if solver == "sgd":
            rate = None if self.solver == "gd" else rate  # A whole batch's step suits no row.
            if (l1, l2) == (0, 1):  # The default, which leaves the choice to the optimiser.
                l2 = None
            elif (l1 or l2) and (optimizer := optimizer or "ftrl") != "ftrl":
                raise InputError(f"the {optimizer} optimizer has no C or L1; use ftrl, or give l2")
        shared = ("tol", "forgetting", "fit_intercept", "early_stopping", "n_jobs", "device")
        return Settings(
            "lr",
            solver,
            epochs=self.max_iter or None,
            optimizer=optimizer,
            learning_rate=rate,
            l1=l1 if self.l1 is None else self.l1,
            l2=l2 if self.l2 is None else self.l2,
            seed=self._seed(),
            **{name: getattr(self, name) for name in shared},
        )

    def _penalties(self) -> tuple[float, float]:
        """l1 and l2, beside a summed loss."""
        check_choice("penalty", self.penalty, (*_UNSET, "l2", "l1", "elasticnet", "none", None))
        if self.alpha is None:
            check_range("C", self.C or 0, 1e-30, math.inf)
        elif self.C not in (1, *_UNSET):
            raise InputError("alpha is 1/C; give only one of the two")
        check_range("alpha", self.alpha, 0, 1e30)
        check_range("l1_ratio", self.l1_ratio, 0, 1)
        if self.penalty in (None, "none"):
            return 0.0, 0.0
        if self.penalty == "elasticnet" and self.l1_ratio is None:
            raise InputError("the elasticnet penalty needs l1_ratio; give a number from 0 to 1")
        ratio = {"l1": 1, "l2": 0}.get(self.penalty, self.l1_ratio or 0)
        if self.alpha is not None:
            return float(ratio * self.alpha), float((1 - ratio) * self.alpha)
        return float(ratio / self.C), float((1 - ratio) / self.C)

    def _warn_of_unused_penalties(self) -> None:
        """The warnings begin as scikit-learn's do, so that a filter for those catches these."""
        if self.penalty in (None, "none") and self.C not in (1, math.inf, *_UNSET):
            warnings.warn("Setting penalty=None will ignore the C given", stacklevel=5)
        if self.penalty in ("l1", "l2") and self.l1_ratio not in (None, 0, self.penalty == "l1"):
            message = "l1_ratio parameter is only used when penalty is 'elasticnet'"
            warnings.warn(f"{message}. Got (penalty={self.penalty})", stacklevel=5)

    def _checks_values(self, X: Any, settings: Settings) -> bool:
        return settings.solver == "exact" and isinstance(X, np.ndarray) and self.max_iter != 0

    def _start(self) -> Fit | None:
        return self._fit_so_far() if self.warm_start else None

    def _fit_so_far(self) -> Fit | None:
        if hasattr(self, "weights_"):
            self.densify()
        return super()._fit_so_far()

    def _examples(
        self, X: Any, labels: Doubles, weights: Doubles | None, settings: Settings
    ) -> Examples:
        if self.class_weight is not None:
            codes = labels.astype(np.intp)
            by_class = compute_class_weight(
                self.class_weight, classes=self.classes_, y=self.classes_[codes]
            )
            if self.class_weight == "balanced" and weights is not None:  # As from scikit-learn 1.7.
                totals = np.bincount(codes, weights)
                by_class = totals.mean() / np.where(totals > 0, totals, 1)
            weights = self._checked_weights(
                by_class[codes] * (1 if weights is None else weights), len(codes)
            )
        if settings.solver == "sgd":
            return super()._examples(X, labels, weights, settings)
        return Examples(precise_rows_of(X), labels, weights)

    def _solve(self, problem: Problem, settings: Settings, start: Fit | None) -> Fit:
        paired = self.multi_class == "multinomial" and problem.task == "binary"
        if paired and settings.l2 and settings.solver != "sgd":
            settings = replace(settings, l2=settings.l2 / 2)  # Two classes hold half a weight each.
        solve = _unmoved if settings.epochs is None and self.max_iter == 0 else solvers.fit
        if self.multi_class == "ovr" and problem.task == "multiclass":
            parts = (_against_rest(problem, start, each) for each in range(problem.outputs))
            fits = [solve(binary, settings, its_start) for binary, its_start in parts]
        else:
            fits = [solve(problem, settings, start)]
        self.n_iter_ = np.array([len(fit.history) for fit in fits], np.int32)
        if not all(fit.history and fit.history[-1].get("converged", True) for fit in fits):
            most = self.n_iter_.max()
            message = f"{self.solver} failed to converge in {most} iterations; raise max_iter"
            warnings.warn(message, ConvergenceWarning, stacklevel=4)
        linear = np.hstack([fit.weights.linear for fit in fits], dtype=np.float64)
        bias = np.concatenate([fit.weights.bias for fit in fits])
        state = fits[0].state | {
            name: np.concatenate([fit.state[name] for fit in fits], axis=-2)
            for name in _STATE_BY_CLASS & fits[0].state.keys()
        }
        return replace(fits[0], weights=Weights("lr", problem.task, bias, linear), state=state)

    def _scores(self, X: Any) -> Doubles:
        if self.device != "cpu" and not sparse.issparse(getattr(self, "coef_", None)):
            return super()._scores(X)
        products = self._checked(X) @ self.coef_.T
        products = products.toarray() if sparse.issparse(products) else products
        return np.asarray(products + self.intercept_)


def _unmoved(problem: Problem, settings: Settings, start: Fit | None) -> Fit:
    """What a solver gives after no iterations."""
    if start is not None:
        return Fit(start.weights, settings, state=start.state)
    linear = np.zeros((problem.n_features, problem.outputs))
    return Fit(Weights("lr", problem.task, np.zeros(problem.outputs), linear), settings)


def _against_rest(problem: Problem, start: Fit | None, chosen: int) -> tuple[Problem, Fit | None]:
    examples = problem.examples
    assert isinstance(examples, Examples)
    if start is not None:
        every = start.weights
        weights = Weights("lr", "binary", every.bias[[chosen]], every.linear[:, [chosen]])
        state = {
            name: array[..., [chosen], :] if name in _STATE_BY_CLASS else array
            for name, array in start.state.items()
        }
        start = replace(start, weights=weights, state=state)
    labels: NDArray[Any] = (examples.labels == chosen).astype(np.float64)
    return Problem("binary", problem.n_features, replace(examples, labels=labels)), start
