"""Factorization machines, plain and field-aware."""

from typing import Any, ClassVar

import numpy as np

from linrank.errors import InputError
from linrank.estimators.base import Classifier, MatrixEstimator, Regressor
from linrank.kernels.rows import Codes, Floats
from linrank.model.weights import ModelKind
from linrank.solvers import Settings

_MOST_IMPLIED_FIELDS = 64


class FactorizationMachine(MatrixEstimator):
    """The parameters of the four factorization machines. None leaves a choice to the solver.

    Parameters
    ----------
    rank : the length of a latent vector.
    solver : "auto", "sgd" or, for FM, "als" or "mcmc".
    max_iter : the most passes over the rows.
    fields : the field of each column, such as ``FeatureEncoder.fields_``. FFM needs it, unless X
        has at most 64 columns and each is a field of its own.
    optimizer : for "sgd": "adagrad", "sgd" or "ftrl".
    learning_rate, l1, l2 : the step size, and the penalties on linear weights. L1 needs FTRL.
    factor_l2, init_stdev : the penalty on latent vectors, and the spread that they start with.
    early_stopping : hold out ``validation_fraction`` of the rows, stop when ``metric`` has not
        improved on them for ``patience`` passes, and keep the best weights.
    n_jobs : threads; None is every core. The same data, seed and ``n_jobs`` give the same bits.
    """

    _kind: ClassVar[ModelKind]

    def __init__(
        self,
        rank: int | None = None,
        *,
        solver: str = "auto",
        max_iter: int | None = None,
        fields: Any = None,
        optimizer: str | None = None,
        learning_rate: float | None = None,
        l1: float = 0.0,
        l2: float | None = None,
        factor_l2: float | None = None,
        init_stdev: float | None = None,
        fit_intercept: bool = True,
        early_stopping: bool = True,
        validation_fraction: float = 0.1,
        metric: str | None = None,
        patience: int = 2,
        n_jobs: int | None = None,
        random_state: Any = None,
        device: str = "cpu",
        verbose: int = 0,
    ) -> None:
        self.rank = rank
        self.solver = solver
        self.max_iter = max_iter
        self.fields = fields
        self.optimizer = optimizer
        self.learning_rate = learning_rate
        self.l1 = l1
        self.l2 = l2
        self.factor_l2 = factor_l2
        self.init_stdev = init_stdev
        self.fit_intercept = fit_intercept
        self.early_stopping = early_stopping
        self.validation_fraction = validation_fraction
        self.metric = metric
        self.patience = patience
        self.n_jobs = n_jobs
        self.random_state = random_state
        self.device = device
        self.verbose = verbose

    def _settings(self, online: bool = False) -> Settings:
        same = {n: v for n, v in self.get_params().items() if n in Settings.__dataclass_fields__}
        if online:  # The other solvers' penalties are on another scale.
            penalties = {"l2": None, "factor_l2": None} if self.solver in ("als", "mcmc") else {}
            same |= {"solver": "sgd", **penalties}
        return Settings(self._kind, epochs=self.max_iter, seed=self._seed(), **same)

    @property
    def factors_(self) -> Floats:
        """Latent vectors, as [feature, rank], [feature, class, rank] or [feature, field, rank]."""
        weights = self.weights_
        assert weights.factors is not None
        if weights.kind == "ffm":
            return weights.field_vectors()
        return weights.factors[:, 0] if weights.outputs == 1 else weights.factors

    def _feature_fields(self, n_features: int) -> Codes | None:
        if self.fields is None:
            is_narrow = self._kind == "ffm" and n_features <= _MOST_IMPLIED_FIELDS
            return np.arange(n_features, dtype=np.int32) if is_narrow else None
        if np.shape(self.fields) != (n_features,):
            raise InputError(
                f"fields has shape {np.shape(self.fields)}, but X has {n_features} columns; "
                "give the field of each column"
            )
        return np.unique(self.fields, return_inverse=True)[1].astype(np.int32)


class FMClassifier(Classifier, FactorizationMachine):
    """A factorization machine (Rendle, 2010) for two classes or, by softmax, for several.

        z = w₀ + Σ wᵢxᵢ + Σᵢ<ⱼ ⟨vᵢ, vⱼ⟩xᵢxⱼ

    The parameters are those of ``FactorizationMachine``.

    >>> X, y = [[1, 0, 1, 0], [1, 0, 0, 1], [0, 1, 1, 0], [0, 1, 0, 1]] * 25, [1, 0, 0, 1] * 25
    >>> FMClassifier(rank=4).fit(X, y).predict(X[:4]).tolist()
    [1, 0, 0, 1]
    """

    _kind = "fm"


class FMRegressor(Regressor, FactorizationMachine):
    """A factorization machine that predicts a number: ``FMClassifier``'s z, by least squares."""

    _kind = "fm"


class FFMClassifier(Classifier, FactorizationMachine):
    """A field-aware factorization machine (Juan et al., 2016), for two classes.

        z = w₀ + Σ wᵢxᵢ + Σᵢ<ⱼ ⟨v[i, field(j)], v[j, field(i)]⟩xᵢxⱼ

    The parameters are those of ``FactorizationMachine``.
    """

    _kind = "ffm"

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.classifier_tags.multi_class = False
        return tags


class FFMRegressor(Regressor, FactorizationMachine):
    """A field-aware factorization machine that predicts a number, by least squares."""

    _kind = "ffm"
