"""The options of a ``Ranker``, sorted by whom they concern."""

from collections.abc import Sequence
from dataclasses import dataclass, fields, replace
from difflib import get_close_matches
from typing import Any

from linrank.errors import InputError
from linrank.model.weights import Task
from linrank.solvers import Settings
from linrank.solvers.settings import check_choice, check_range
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
        check_choice("task", self.task, ("binary", "multiclass", "regression", None))
        check_range("holdout", self.holdout, 0, 0.9)
        check_range("threshold", self.threshold, -1e30, 1e30)
        if not self.positives_only:
            return
        for name in ("label", "threshold", "positive", "task", "negative_rate"):
            if getattr(self, name) is not None:
                option = name.replace("_", "-")
                raise InputError(f"with --positives-only, every row is a positive; drop --{option}")
        if self.user is None or self.item is None:
            raise InputError("--positives-only needs to know who had what; give --user and --item")


@dataclass(frozen=True)
class Options:
    log: LogOptions
    features: FeatureOptions
    settings: Settings
    contest: bool = False  # Try LR, FM and FFM, and keep the best.

    @classmethod
    def sort(cls, model: Any, given: dict[str, Any]) -> "Options":
        """From a model's name or an estimator, and keywords. None keeps a default."""
        contest = isinstance(model, str) and model.lower() == "auto"
        if isinstance(model, str):
            settings = Settings("fm" if contest else model.lower())  # type: ignore[arg-type]
        elif hasattr(model, "solver_settings"):
            settings = model.solver_settings()
            if model.__sklearn_tags__().estimator_type == "regressor":
                given = given | {"task": given.get("task") or "regression"}
        else:
            raise InputError(
                f"model is {model!r}; give 'lr', 'fm', 'ffm', 'auto' or a linrank estimator"
            )
        given = {_ALIASES.get(name, name): value for name, value in given.items()}
        parts: tuple[Any, ...] = LogOptions(), FeatureOptions(), settings
        names = [[field.name for field in fields(part)] for part in parts]
        known = [name for group in names for name in group]
        for name in given.keys() - known:
            close = "".join(
                f"; did you mean {each!r}?" for each in get_close_matches(name, known, 1)
            )
            raise InputError(f"Ranker has no option {name!r}{close}")
        chosen = [
            {name: given[name] for name in group if given.get(name) is not None} for group in names
        ]
        log, features, settings = (
            replace(p, **each) for p, each in zip(parts, chosen, strict=True)
        )
        return cls(log, features, settings, contest)
