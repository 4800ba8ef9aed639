"""The choices that govern a fit."""

import math
from collections.abc import Collection
from dataclasses import dataclass
from numbers import Integral, Real
from typing import Any

from linrank.errors import InputError
from linrank.metrics import METRICS
from linrank.model.weights import ModelKind

MODELS = ("lr", "fm", "ffm")
SOLVERS = ("auto", "sgd", "exact", "gd", "als", "mcmc")
OPTIMIZERS = ("adagrad", "sgd", "ftrl")
DEVICES = ("cpu", "cuda")
MAX_RANK = 1024


@dataclass(frozen=True)
class Settings:
    """None leaves a choice to the solver. A ``Fit`` carries the choices that were made."""

    model: ModelKind = "fm"
    solver: str = "auto"
    rank: int | None = None
    epochs: int | None = None
    optimizer: str | None = None
    learning_rate: float | None = None
    l1: float = 0.0
    l2: float | None = None
    factor_l2: float | None = None
    init_stdev: float | None = None
    tol: float | None = None
    forgetting: float = 0.0  # For sgd: between passes, a feature in this many rows loses half.
    thorough: bool = False  # For mcmc: on small data, spend more sweeps on the last digit.
    fit_intercept: bool = True
    early_stopping: bool = True
    metric: str | None = None
    patience: int | None = None
    validation_fraction: float = 0.1
    seed: int = 0
    n_jobs: int | None = None
    device: str = "cpu"

    def __post_init__(self) -> None:
        check_choice("model", self.model, MODELS)
        check_choice("solver", self.solver, SOLVERS)
        check_choice("optimizer", self.optimizer, (*OPTIMIZERS, None))
        check_choice("metric", self.metric, (*METRICS, None))
        check_choice("device", self.device, DEVICES)
        check_range("rank", self.rank, 1, MAX_RANK, whole=True)
        check_range("the number of epochs", self.epochs, 1, whole=True)
        check_range("patience", self.patience, 1, whole=True)
        check_range("the seed", self.seed, 0, 2**63 - 1, whole=True)
        check_range("learning_rate", self.learning_rate, 1e-12, 1e6)
        check_range("validation_fraction", self.validation_fraction, 1e-6, 0.9)
        for name in ("l1", "l2", "factor_l2", "init_stdev", "tol", "forgetting"):
            check_range(name, getattr(self, name), 0, 1e30)


def check_choice(name: str, value: Any, choices: Collection[Any]) -> None:
    if not any(value == choice for choice in choices):
        listed = ", ".join(str(choice) for choice in choices if choice is not None)
        raise InputError(f"{name} is {value!r}; choose one of {listed}")


def check_range(
    name: str, value: Any, lowest: float, highest: float = math.inf, whole: bool = False
) -> None:
    """Refuse anything but None or a number within the bounds."""
    if value is None:
        return
    if not (isinstance(value, Integral if whole else Real) and lowest <= float(value) <= highest):
        bounds = (
            f"of {lowest:g} or more" if highest == math.inf else f"from {lowest:g} to {highest:g}"
        )
        raise InputError(f"{name} is {value!r}; give a {'whole ' * whole}number {bounds}")
