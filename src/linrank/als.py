"""fastFM's ``als`` module: factorization machines learnt by alternating least squares.

>>> X, y = [[1, 0, 1, 0], [1, 0, 0, 1], [0, 1, 1, 0], [0, 1, 0, 1]], [5, 1, 1, 5]
>>> model = FMRegression(rank=2, l2_reg_w=0.01, l2_reg_V=0.01).fit(X, y)
>>> model.predict(X).round().tolist(), model.V_.shape
([5.0, 1.0, 1.0, 5.0], (2, 4))
"""

from dataclasses import KW_ONLY, dataclass, replace
from typing import Any, Self

import numpy as np

from linrank.config import MAX_RANK, Settings
from linrank.errors import check_range
from linrank.estimators.base import Classifier, MatrixEstimator, Regressor
from linrank.kernels.rows import Doubles
from linrank.solvers.problem import Fit, Problem
from linrank.solvers.sweeps.als import AlsLearner

__all__ = ["FMClassification", "FMRegression"]


@dataclass(repr=False, eq=False)
class _FactorizationMachine(MatrixEstimator):
    verbose = 0
    _sweeps = 0

    n_iter: int = 100
    init_stdev: float = 0.1
    rank: int = 8
    random_state: Any = 123
    l2_reg_w: float = 0.1
    l2_reg_V: float = 0.1
    l2_reg: float | None = None
    _: KW_ONLY
    n_jobs: int | None = None

    def fit(self, X: Any, y: Any, n_more_iter: int = 0, sample_weight: Any = None) -> Self:  # type: ignore[override]
        """Make ``n_iter`` sweeps afresh, or ``n_more_iter`` from the present weights."""
        check_range("n_more_iter", n_more_iter, 0, whole=True)
        if n_more_iter:
            settings = replace(self._settings(), epochs=n_more_iter)
            self._learn(X, y, sample_weight, settings, self._fit_so_far())
        else:
            super().fit(X, y, sample_weight)
        self._sweeps = self.n_iter_ + (self.iter_count if n_more_iter else 0)
        return self

    @property
    def iter_count(self) -> int:
        """The sweeps that made the weights: ``n_iter``, and each ``n_more_iter`` since."""
        return self._sweeps

    @property
    def w0_(self) -> float:
        return float(self.weights_.bias[0])

    @property
    def w_(self) -> Doubles:
        return self.weights_.linear[:, 0].astype(np.float64)

    @property
    def V_(self) -> Doubles:
        """The latent vectors, as [rank, feature]."""
        factors = self.weights_.factors
        if factors is None:
            return np.zeros((0, self.weights_.n_features))
        return factors[:, 0].T.astype(np.float64)

    def _settings(self, online: bool = False) -> Settings:
        check_range("n_iter", self.n_iter, 0, whole=True)
        check_range("rank", self.rank, 0, MAX_RANK, whole=True)
        settings = Settings(
            "fm" if self.rank else "lr",
            "sgd",
            self.rank or None,
            init_stdev=self.init_stdev,
            early_stopping=False,
            seed=self._seed(),
            n_jobs=self.n_jobs,
        )
        if online:
            return settings
        l2, factor_l2 = (self.l2_reg,) * 2 if self._shares_l2() else (self.l2_reg_w, self.l2_reg_V)
        epochs = self.n_iter or None
        return replace(settings, solver="als", epochs=epochs, l2=l2, factor_l2=factor_l2)

    def _shares_l2(self) -> bool:
        return self.l2_reg is not None

    def _solve(self, problem: Problem, settings: Settings, start: Fit | None) -> Fit:
        if settings.epochs:
            return super()._solve(problem, settings, start)
        self.n_iter_ = 0  # Scripts begin with n_iter=0, and then add a sweep at a time.
        return Fit(AlsLearner(problem, settings, None).current(copy=False)[0], settings)


class FMRegression(Regressor, _FactorizationMachine):
    """Minimises Σ(z − y)² + l2_reg_w·‖w‖² + l2_reg_V·‖V‖², a coordinate at a time (Rendle, 2012).

    ``l2_reg``, unless it is 0, sets both penalties. The weights are ``w0_``, ``w_`` and ``V_``.
    """

    def _shares_l2(self) -> bool:
        return bool(self.l2_reg)


class FMClassification(Classifier, _FactorizationMachine):
    """As ``FMRegression``, for two classes and the logistic loss. ``l2_reg`` may be 0."""

    def predict_proba(self, X: Any) -> Doubles:
        """The probability of the greater label: one number a row, as fastFM gives."""
        return super().predict_proba(X)[:, 1]

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.classifier_tags.multi_class = False
        return tags
