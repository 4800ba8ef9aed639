"""The options of a ``Ranker``, sorted by whom they concern."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, fields, replace
from difflib import get_close_matches
from typing import Any, TypeVar

from linrank.errors import InputError
from linrank.model.weights import Task
from linrank.solvers import Settings
from linrank.solvers.settings import MODELS, check_choice, check_range
from linrank.tables.options import FeatureOptions

_ALIASES = {"threads": "n_jobs", "random_state": "seed", "max_iter": "epochs"}


@dataclass(frozen=True)
class LogOptions:
    """The columns with a role, what the label means, and how many rows to hold out."""

    label: str | None = None
    user: str | None = None
    item: str | None = None
    time: str | None = None
    weight: str | None = None
    task: Task | None = None
    threshold: float | None = None
    positive: Any = None
    positives_only: bool = False  # Every row is a positive, and negatives are drawn.
    columns: str | Sequence[str] | None = None  # Names for a file with no header.
    negative_rate: float | None = None  # The share of negatives that the log kept.
    holdout: float = 0.1
    stream: bool | None = None  # Keep the encoded rows on disk; by default, if they are many.

    def __post_init__(self) -> None:
        for role in ("label", "user", "item", "time", "weight"):
            if not isinstance(column := getattr(self, role), str | int | None):
                raise InputError(f"{role} is {column!r}; give the name of one column")
        check_choice("task", self.task, ("binary", "multiclass", "regression", None))
        check_range("holdout", self.holdout, 0, 0.9)
        check_range("threshold", self.threshold, -1e30, 1e30)
        check_range("the negative rate", self.negative_rate, 1e-9, 1)
        if not self.positives_only:
            return
        for name in ("label", "threshold", "positive", "task", "negative_rate"):
            if getattr(self, name) is not None:
                option = name.replace("_", "-")
                raise InputError(f"with --positives-only, every row is a positive; drop --{option}")
        if self.user is None or self.item is None:
            raise InputError("--positives-only needs to know who had what; give --user and --item")

    @property
    def rate(self) -> float:
        """The negative rate, which is 1 unless it was given."""
        return self.negative_rate or 1.0


Part = TypeVar("Part", LogOptions, FeatureOptions, Settings)


@dataclass(frozen=True)
class Options:
    log: LogOptions
    features: FeatureOptions
    settings: Settings
    contest: bool = False  # Try LR, FM and FFM, and keep the best.
    classifier: bool = False  # The model was given as one, so the labels must be classes.

    @classmethod
    def sort(cls, model: Any, given: dict[str, Any]) -> "Options":
        """From a model's name or an estimator, and keywords. None keeps a default."""
        name: Any = model.lower() if isinstance(model, str) else None
        log, kind = LogOptions(), None
        if name is not None:
            check_choice("model", name, (*MODELS, "auto"))
            settings = Settings() if name == "auto" else Settings(name)
        elif hasattr(model, "solver_settings") and not isinstance(model, type):
            settings, kind = model.solver_settings(), model.__sklearn_tags__().estimator_type
        else:
            raise InputError(
                f"model is {model!r}; give 'lr', 'fm', 'ffm', 'auto' or an estimator, "
                "as in linrank.FMClassifier(rank=8)"
            )
        if kind == "regressor":
            log = LogOptions(task="regression")
        given = {_ALIASES.get(option, option): value for option, value in given.items()}
        _check_names(given)
        return cls(
            _overridden(log, given),
            _overridden(FeatureOptions(), given),
            _overridden(settings, given),
            contest=name == "auto",
            classifier=kind == "classifier",
        )


def _check_names(names: Iterable[str]) -> None:
    parts = LogOptions, FeatureOptions, Settings
    known = [field.name for part in parts for field in fields(part)]
    for name in names:
        if name not in known:
            closest = get_close_matches(name, [*known, *_ALIASES], 1)
            hint = f"; did you mean {closest[0]!r}?" if closest else ""
            raise InputError(f"Ranker has no option {name!r}{hint}")


def _overridden(part: Part, given: dict[str, Any]) -> Part:
    names = (field.name for field in fields(part))
    return replace(part, **{name: given[name] for name in names if given.get(name) is not None})
