"""Factorization machines, plain and field-aware."""

from typing import Any, ClassVar

import numpy as np

from linrank.config import Settings
from linrank.errors import InputError
from linrank.estimators.base import Classifier, MatrixEstimator, Regressor, parameters_from
from linrank.kernels.rows import Codes, Floats
from linrank.models.family import FAMILIES

_MOST_IMPLIED_FIELDS = 64


_Parameters: Any = parameters_from(
    Settings, ["model", "tol"], fields=None, patience=2, random_state=None, verbose=0
)


class FactorizationMachine(_Parameters, MatrixEstimator):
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
    forgetting : for "sgd": between passes, a feature in this many rows loses half its vector.
    early_stopping : hold out ``validation_fraction`` of the rows, stop when ``metric`` has not
        improved on them for ``patience`` passes, and keep the best weights.
    n_jobs : threads; None is every core. The same data, seed and ``n_jobs`` give the same bits.
    """

    _kind: ClassVar[str]

    def _settings(self, online: bool = False) -> Settings:
        own: dict[str, Any] = {"model": self._kind, "seed": self._seed()}
        if online:  # The other solvers' penalties are on another scale.
            own |= {"l2": None, "factor_l2": None} if self.solver in ("als", "mcmc") else {}
            own["solver"] = "sgd"
        return Settings.among(self.get_params(deep=False), **own)

    @property
    def factors_(self) -> Floats:
        """Latent vectors, as [feature, rank], [feature, class, rank] or [feature, field, rank]."""
        weights = self.weights_
        vectors = weights.family.vectors(weights)
        return vectors if weights.outputs > 1 or weights.family.is_field_aware else vectors[:, 0]

    def _feature_fields(self, n_features: int) -> Codes | None:
        if self.fields is None:
            is_narrow = FAMILIES[self._kind].is_field_aware and n_features <= _MOST_IMPLIED_FIELDS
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
