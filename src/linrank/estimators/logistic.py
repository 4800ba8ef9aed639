"""Logistic and softmax regression."""

from typing import Any

from linrank.estimators.base import Classifier
from linrank.solvers import Settings


class LogisticRegression(Classifier):
    """Logistic regression, z = w₀ + Σ wᵢxᵢ; with several classes, softmax regression.

    ``solver="sgd"`` learns online, with the parameters of ``FactorizationMachine``.
    """

    def __init__(
        self,
        *,
        solver: str = "auto",
        max_iter: int | None = None,
        optimizer: str | None = None,
        learning_rate: float | None = None,
        l1: float = 0.0,
        l2: float | None = None,
        fit_intercept: bool = True,
        early_stopping: bool = False,
        n_jobs: int | None = None,
        random_state: Any = None,
        device: str = "cpu",
        verbose: int = 0,
    ) -> None:
        self.solver = solver
        self.max_iter = max_iter
        self.optimizer = optimizer
        self.learning_rate = learning_rate
        self.l1 = l1
        self.l2 = l2
        self.fit_intercept = fit_intercept
        self.early_stopping = early_stopping
        self.n_jobs = n_jobs
        self.random_state = random_state
        self.device = device
        self.verbose = verbose

    def solver_settings(self) -> Settings:
        same = {n: v for n, v in self.get_params().items() if n in Settings.__dataclass_fields__}
        return Settings("lr", epochs=self.max_iter, seed=self._seed(), **same)
