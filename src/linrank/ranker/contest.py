"""``--model auto``: LR, FM and FFM on the same held-out rows, and which of them to keep."""

import math
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any, Protocol, TypeVar

from linrank.kernels.ffm import packed_shape
from linrank.metrics import METRICS, default_metric
from linrank.progress import log
from linrank.solvers import Problem, Settings
from linrank.solvers.sgd import DEFAULT_RANKS

_MOST_FFM_FIELDS = 100  # A row costs the square of this.
_MOST_FFM_BYTES = 1 << 30
_MARGIN = 1e-3  # Relative. A larger and slower model must win by more than this.
_SHOWN = *METRICS, "gauc", "ndcg"
_KINDS_FOR_SOLVER = {"exact": ["lr"], "gd": ["lr"], "als": ["lr", "fm"], "mcmc": ["fm"]}


class Trial(Protocol):
    @property
    def settings(self) -> Settings: ...
    @property
    def holdout(self) -> dict[str, Any]: ...
    @property
    def seconds(self) -> float: ...
    @property
    def n_bytes(self) -> int: ...


AnyTrial = TypeVar("AnyTrial", bound=Trial)


def entrants(problem: Problem, settings: Settings) -> list[Settings]:
    """The settings of each model that suits the problem and the solver, simplest first."""
    kinds: list[Any] = _KINDS_FOR_SOLVER.get(settings.solver, ["lr", "fm", "ffm"])
    if "ffm" in kinds and (obstacle := _why_not_ffm(problem, settings)):
        log.info("Leaving out FFM, which %s.", obstacle)
        kinds = kinds[:-1]
    return [
        replace(settings, model=kind, rank=None if kind == "lr" else settings.rank, thorough=True)
        for kind in kinds
    ]


def contest(
    kinds: Sequence[Settings], run_trial: Callable[[Settings], AnyTrial]
) -> tuple[AnyTrial, list[dict[str, Any]]]:
    """The winner's trial, and a row about each model: its solver, metrics, time and size."""
    trials = [run_trial(settings) for settings in kinds]
    winner = trials[0]
    for trial in trials[1:]:
        if _loss(trial) + _MARGIN * abs(_loss(trial)) < _loss(winner):
            winner = trial
    rows = [
        {
            "model": trial.settings.model,
            "solver": trial.settings.solver,
            **{name: value for name, value in trial.holdout.items() if name in _SHOWN},
            "seconds": trial.seconds,
            "bytes": trial.n_bytes,
            "best": trial is winner,
        }
        for trial in trials
    ]
    return winner, rows


def _loss(trial: Trial) -> float:
    """The metric asked for, or else the one that training minimises; lower is better."""
    if "popularity" in trial.holdout:  # A log of positives is judged by its rankings alone.
        return -float(trial.holdout["ndcg"] or 0)
    task = "regression" if "rmse" in trial.holdout else "binary"
    name = trial.settings.metric or default_metric(task)
    if (value := trial.holdout.get(name)) is None:
        return math.inf
    return float(-value if METRICS[name].higher_is_better else value)


def _why_not_ffm(problem: Problem, settings: Settings) -> str | None:
    if problem.task == "multiclass":
        return "takes only two classes"
    if problem.fields is None or problem.n_fields < 3:
        return "needs three or more fields to differ from FM"
    if problem.n_fields > _MOST_FFM_FIELDS:
        return f"would be slow with {problem.n_fields} fields"
    rank = settings.rank or DEFAULT_RANKS["ffm"] or 1
    n_bytes = 4 * math.prod(packed_shape(problem.n_features, problem.n_fields, rank, planes=1))
    return f"would take {n_bytes / 1e9:.1f} GB" if n_bytes > _MOST_FFM_BYTES else None
