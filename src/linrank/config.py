"""Every option, declared once. The command line, ``Ranker`` and the estimators derive from this.

A ``Config`` is what was asked. Solvers take its ``Settings``, and give back what they chose.
"""

import codecs
import math
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import asdict, dataclass, field, fields, replace
from difflib import get_close_matches
from typing import Any, Literal, Self, get_args

from linrank.errors import InputError, check_choice, check_range

Task = Literal["binary", "multiclass", "regression"]
Solver = Literal["auto", "sgd", "exact", "gd", "als", "mcmc"]
MetricName = Literal[
    "auc", "logloss", "accuracy", "precision", "recall", "f1", "rmse", "mae", "ndcg", "mrr"
]
Device = Literal["cpu", "cuda"]
Names = Sequence[str]  # Of columns. One string may hold several, split by commas.

MAX_RANK = 1024
ALIASES = {"threads": "n_jobs", "random_state": "seed", "max_iter": "epochs"}
ROLES = {
    "label": "category",
    "user": "category",
    "item": "category",
    "time": "time",
    "weight": "number",
    "request": "category",
    "position": "number",
}
_AMOUNT, _COUNT = (0, 1e30), (1, math.inf, True)


def option(default: Any, help: str = "", shown: str = "", **checks: Any) -> Any:
    """One with no ``help`` is for Python alone. ``shown`` stands for its value in ``--help``.

    It may have a ``range`` for ``check_range``, ``choices``, or the ``kind`` of its columns.
    """
    return field(default=default, metadata={"help": help, "shown": shown, **checks})


@dataclass(frozen=True)
class _Options:
    def __post_init__(self) -> None:
        for each in fields(self):
            value, checks = getattr(self, each.name), each.metadata
            if "range" in checks:
                check_range(each.name, value, *checks["range"])
            if "choices" in checks:
                check_choice(each.name, value, [each.default, *get_args(checks["choices"])])

    @classmethod
    def among(cls, values: Mapping[str, Any], **others: Any) -> Self:
        """From those of the values that are its options. None keeps a default."""
        given = {ALIASES.get(name, name): value for name, value in values.items()} | others
        return cls(**{f.name: given[f.name] for f in fields(cls) if given.get(f.name) is not None})

    def filled(self, **defaults: Any) -> Self:
        """With these values wherever the choice was left open."""
        return replace(
            self, **{n: value for n, value in defaults.items() if getattr(self, n) is None}
        )


@dataclass(frozen=True)
class Settings(_Options):
    """The choices that govern a fit. None leaves one to the solver."""

    model: str = option("fm", "lr, fm (the default), ffm, or auto to try all three.", "NAME")
    solver: str = option(
        "auto", "auto (the default), sgd, exact, als or mcmc.", "S", choices=Solver
    )
    rank: int | None = option(
        None, "The length of each feature's latent vector.", "K", range=(1, MAX_RANK, True)
    )
    epochs: int | None = option(
        None, "The maximum number of passes over the rows.", "N", range=_COUNT
    )
    optimizer: str | None = option(
        None,
        "For sgd: adagrad (the default), sgd or ftrl.",
        "NAME",
        choices=Literal["adagrad", "sgd", "ftrl"],
    )
    learning_rate: float | None = option(None, "For sgd: the step size.", "X", range=(1e-12, 1e6))
    l1: float = option(0.0, "The L1 penalty on linear weights.", "X", range=_AMOUNT)
    l2: float | None = option(None, "The L2 penalty on linear weights.", "X", range=_AMOUNT)
    factor_l2: float | None = option(None, "The L2 penalty on latent vectors.", "X", range=_AMOUNT)
    init_stdev: float | None = option(None, range=_AMOUNT)
    tol: float | None = option(None, range=_AMOUNT)
    forgetting: float = option(
        0.0,
        "For sgd: weight decay between epochs, mostly for features that have under N rows.",
        "N",
        range=_AMOUNT,
    )
    fit_intercept: bool = option(True)
    early_stopping: bool = option(True)
    metric: str | None = option(
        None,
        "The metric for early stopping and model selection, such as auc, ndcg, logloss or rmse.",
        "NAME",
        choices=MetricName,
    )
    patience: int | None = option(None, range=_COUNT)
    validation_fraction: float = option(0.1, range=(1e-6, 0.9))
    seed: int = option(0, "The random seed.", "N", range=(0, 2**63 - 1, True))
    n_jobs: int | None = option(None, "The number of threads; by default, one per core.", "N")
    device: str = option("cpu", "cpu (the default) or cuda.", "NAME", choices=Device)

    taste_share: float | None = None  # For positives in time. The trial decides.


@dataclass(frozen=True)
class FeatureOptions(_Options):
    """How columns become features."""

    ignore: Names = option((), "Columns to leave out.", "COL,...", kind=None)
    categorical: Names = option((), "Columns to read as categories.", "COL,...", kind="category")
    numeric: Names = option((), "Columns to read as numbers.", "COL,...", kind="number")
    tags: Names = option((), "Columns to read as lists of tags.", "COL,...", kind="tags")
    weighted_tags: Names = option(
        (), "Columns of tag:weight lists.", "COL,...", kind="weighted tags"
    )
    text: Names = option((), "Columns of text, to split into words.", "COL,...", kind="text")
    vectors: Names = option((), "Columns of embeddings.", "COL,...", kind="vector")
    timestamps: Names = option(
        (), "Columns of times, to use as hour and weekday.", "COL,...", kind="time"
    )
    show: Names = option((), "Item columns for display and rules only.", "COL,...", kind="shown")
    cross: Names = option((), "Cross two columns, or every pair of columns.", "A,B|all")
    min_count: int = option(
        2, "Values in under N rows (by default 2) share a feature.", "N", range=_COUNT
    )
    max_values: int = option(
        5_000_000, "The maximum number of features per column.", "N", range=_COUNT
    )
    bins: int = option(
        64, "Bins per numeric column; by default 64.", "N", range=(2, math.inf, True)
    )

    shares_numbers: bool = False  # Between knots, in place of bins. The trial decides.
    rated_pairs: Sequence[tuple[str, str]] = ()  # Of fields. The trial finds them.

    def kinds(self) -> list[tuple[str, str | None]]:
        """The columns whose kind is given; None is for those to ignore."""
        groups = (
            (getattr(self, f.name), f.metadata["kind"])
            for f in fields(self)
            if "kind" in f.metadata
        )
        return [(name, kind) for names, kind in groups for name in split_names(names)]

    def crosses(self) -> list[list[str]]:
        """The columns of each cross; ``["all"]`` stands for every pair."""
        given = [self.cross] if isinstance(self.cross, str) else self.cross
        return [split_names(names) for names in given]


@dataclass(frozen=True)
class FileOptions(_Options):
    """How files become rows. A model keeps all but the encoding, for later files."""

    separator: str | None = option(None, "The delimiter, such as \\t; by default, detected.", "S")
    encoding: str | None = option(
        None, "The text encoding; by default, detected.", "E", saved=False
    )
    user_key: str | None = option(None, "The id column of --users, if its name differs.", "COL")
    item_key: str | None = option(None, "The id column of --items, if its name differs.", "COL")
    expand: Names = option((), "List columns to expand to one row per item.", "COL,...")

    maps: Names = ()  # JSON objects that are weighted tags, and not a column for each key.

    def __post_init__(self) -> None:
        super().__post_init__()
        try:
            "".encode(codecs.lookup(self.encoding or "utf-8").name)
        except (LookupError, TypeError, UnicodeError):
            raise InputError(
                f"there is no encoding {self.encoding!r}; give one such as utf-8, big5 or cp1252"
            ) from None


@dataclass(frozen=True)
class _LogOptions(_Options):
    label: str | None = option(None, "The column to predict, such as a click.", "COL")
    user: str | None = option(None, "The column of user ids.", "COL")
    item: str | None = option(None, "The column of item ids.", "COL")
    time: str | None = option(None, "The column of event times.", "COL")
    request: str | None = option(None, "The column of request ids (LightGBM's groups).", "COL")
    position: str | None = option(None, "The column of positions on the page.", "COL")
    history: bool | None = option(
        None, "Use counters of recent activity, which need --time; by default, if they help."
    )
    pair_rates: bool | None = option(
        None, "Try target encoding of column pairs, in a log with no times."
    )
    weight: str | None = option(None, "The column of row weights.", "COL")
    threshold: float | None = option(
        None, "Treat labels of X or more as positive.", "X", range=(-1e30, 1e30)
    )
    positive: Names | None = option(None, "A label to treat as positive; may be repeated.", "VALUE")
    positives_only: bool = option(False, "There is no label: every row is a purchase or a play.")
    negative_rate: float | None = option(
        None, "The share of negatives kept, if you downsampled them.", "SHARE", range=(1e-9, 1)
    )
    task: str | None = option(
        None, "binary, multiclass or regression, if not as inferred.", "TASK", choices=Task
    )
    loss: str = option("auto", "auto (the default), pointwise or listwise.", "NAME")
    columns: str | None = option(None, "Column names, for a file with no header.", "NAMES")
    holdout: float = option(
        0.1, "The share of rows to validate on; by default 0.1.", "SHARE", range=(0, 0.9)
    )
    stream: bool | None = option(None, "Train from disk; by default, if the log is large.")


@dataclass(frozen=True)
class Config(Settings, FeatureOptions, FileOptions, _LogOptions):
    """All that was asked of a ``Ranker``."""

    is_classifier: bool = False  # The model was given as one, so the labels must be classes.

    def __post_init__(self) -> None:
        super().__post_init__()
        for role in ROLES:
            if not isinstance(column := getattr(self, role), str | int | None):
                raise InputError(f"{role} is {column!r}; give the name of one column")
        if self.positives_only:
            for name in ("label", "threshold", "positive", "task", "negative-rate"):
                if getattr(self, name.replace("-", "_")) is not None:
                    raise InputError(
                        f"with --positives-only, every row is a positive; drop --{name}"
                    )
            if self.user is None or self.item is None:
                raise InputError("to know who had what, --positives-only needs --user and --item")
            if self.position:
                raise InputError("--position needs labels; drop it or --positives-only")
        if self.history and (self.time is None or (self.user is None and self.item is None)):
            raise InputError("with --history, give --time, and --user or --item")

    @classmethod
    def of(cls, model: Any, given: Mapping[str, Any]) -> Self:
        """From a model's name or an estimator, and keywords."""
        check_names(
            "Ranker", "option", given, [*ALIASES, *(f.name for f in fields(cls) if f.metadata)]
        )
        if isinstance(model, str):
            return cls.among(given, model=model.lower())
        if not hasattr(model, "solver_settings") or isinstance(model, type):
            raise InputError(
                f"model is {model!r}; give 'lr', 'fm', 'ffm', 'auto' or an estimator, "
                "as in linrank.FMClassifier(rank=8)"
            )
        is_classifier = model.__sklearn_tags__().estimator_type == "classifier"
        own = asdict(model.solver_settings()) | {"task": None if is_classifier else "regression"}
        given = {name: value for name, value in given.items() if value is not None}
        return cls.among(own | given, is_classifier=is_classifier)

    @property
    def settings(self) -> Settings:
        return Settings.among(vars(self))


def check_names(owner: str, what: str, names: Iterable[str], known: Sequence[str]) -> None:
    for name in names:
        if name not in known:
            closest = get_close_matches(name, known, 1)
            remedy = f"did you mean {closest[0]!r}?" if closest else "see the manual"
            raise InputError(f"{owner} has no {what} {name!r}; {remedy}")


def split_names(names: str | Sequence[str]) -> list[str]:
    listed = str(names).split(",") if isinstance(names, str | int) else names
    return [str(name).strip() for name in listed]  # pandas may name a column by a number.
