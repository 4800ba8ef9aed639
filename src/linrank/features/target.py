"""What the label column means: the task, its classes, and which of two is positive."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field

import numpy as np

from linrank import defaults
from linrank.config import Task
from linrank.errors import InputError
from linrank.features.columns import Categories, Numbers, Table
from linrank.features.spellings import MISSING_MARKS
from linrank.features.vocabulary import merge
from linrank.kernels.rows import Doubles, Positions
from linrank.storage import stored

MAX_CLASSES = 1000
_FEW_CLASSES = 100
_FEW_ROWS = 10
_NO_LABEL = "check --label or, for lists of shown items, name their column in --item and --expand"
_LARGEST = 1e30  # Training holds labels in 32 bits.
_TRUTHS = {"1": 1, "true": 1, "yes": 1, "0": 0, "-1": 0, "false": 0, "no": 0}


@stored("target")
@dataclass(frozen=True)
class Target:
    """Classes are numbered as listed, so the second of two is the positive one."""

    column: str
    task: Task
    classes: list[str] = field(default_factory=list)
    threshold: float | None = None  # Labels at or above it are positive.
    positive: str | list[str] | None = None  # One class, or several, against all the others.

    @property
    def outputs(self) -> int:
        return len(self.classes) if self.task == "multiclass" else 1

    @property
    def positives(self) -> list[str]:
        return [self.positive] if isinstance(self.positive, str) else self.positive or []

    def encode(
        self,
        labels: Categories | Numbers,
        locate: Callable[[int], str] = lambda row: f"row {row + 1}",
    ) -> Doubles:
        """Each row's value or class number. ``locate`` names a row in a message."""
        values = labels.values if isinstance(labels, Numbers) else self._read(labels.compacted())
        for row in np.flatnonzero(~(np.abs(values) < _LARGEST))[:1]:
            raise self._refusal(labels.cell(row), locate(int(row)))
        return values if self.threshold is None else (values >= self.threshold).astype(np.float64)

    def _read(self, labels: Categories) -> Doubles:
        names = labels.values.strings()
        values = self._class_numbers(names) if self.classes else np.array(list(map(_number, names)))
        return values[labels.codes]

    def _class_numbers(self, spellings: list[str]) -> Doubles:
        numbers = {_canonical(name): number for number, name in enumerate(self.classes)}
        if [_TRUTHS.get(name) for name in numbers] == [0, 1]:
            # Any spelling of yes and no will do. But beside 0, −1 is a third label.
            has_both = {"0", "-1"} <= set(map(_canonical, spellings))
            third = ("0" if "-1" in numbers else "-1") if has_both else None
            numbers = {name: truth for name, truth in _TRUTHS.items() if name != third}
        if self.positive is not None:
            numbers = {name: int(name in map(_canonical, self.positives)) for name in numbers}
        return np.array([numbers.get(_canonical(name), math.nan) for name in spellings], np.float64)

    def _refusal(self, label: str | float, place: str) -> InputError:
        where = f"{place}: column {self.column!r}"
        if label == "" or label != label:
            return InputError(f"{where} has no label; fill it in, or remove the row")
        if isinstance(label, float):
            return InputError(f"{where} has the label {label}, past {_LARGEST}; scale the labels")
        if not self.classes:
            return InputError(f"{where} has the label {label!r}, which is no number; correct it")
        return InputError(
            f"{where} has the label {label!r}, never seen in training; "
            f"use one of {_listed(self.classes)}"
        )


def distinct_labels(columns: Sequence[Categories]) -> Categories:
    """Enough of them to tell the task."""
    values = merge([column.compacted().values for column in columns])[0].take(
        slice(2 * MAX_CLASSES)
    )
    return Categories(values, np.arange(len(values), dtype=np.int32))


def decide_target(
    column: str,
    labels: Categories | None,
    task: str | None = None,
    threshold: float | None = None,
    positive: list[str] | None = None,
    indexed: bool = False,
) -> Target:
    """Work out the task from the labels and the options. ``indexed`` is for libsvm labels.

    ``labels`` is None if they were read as numbers, and so are no classes.
    """
    if threshold is not None and positive is not None:
        raise InputError("both --threshold and --positive say what is positive; give one")
    if (threshold is not None or positive is not None) and task not in (None, "binary"):
        raise InputError(f"with --threshold or --positive the task is binary; drop --task {task}")
    if threshold is not None:
        return Target(column, "binary", threshold=threshold)
    if task == "regression" or labels is None:
        return Target(column, "regression")

    spellings = [name for name in labels.compacted().values.strings() if name]
    marks = [name for name in spellings if name.lower() in MISSING_MARKS]
    numbers = [_number(name) for name in spellings if name not in marks]
    numeric = bool(numbers) and not np.isnan(numbers).any()
    if numeric and len(set(numbers)) > 2 and task is None and positive is None:
        if indexed and len(numbers) <= _FEW_CLASSES and all(map(float.is_integer, numbers)):
            raise InputError(
                f"the labels ({_listed(spellings)}) may be classes or values; "
                "say which, with --task multiclass or --task regression"
            )
        return Target(column, "regression")

    words = [name for name in spellings if name not in marks and math.isnan(_number(name))]
    if words and len(numbers) - len(words) > len(words) and task is None and positive is None:
        raise InputError(
            f"column {column!r} has numbers for labels, but also {_listed(words)}; "
            "correct those rows, or give --task multiclass"
        )
    # Among numbers, or beside yes and no, a mark such as n/a is a missing label and no class.
    if numeric or all(name.lower() in _TRUTHS for name in spellings if name not in marks):
        spellings = [name for name in spellings if name not in marks]
    by_meaning = {_canonical(name): name for name in spellings}
    classes = sorted(by_meaning.values(), key=_number if numeric else _canonical)
    return _classification(column, classes, task, positive, numeric)


def check_no_strays(target: Target, values: Doubles, counts: Positions) -> None:
    """Refuse to take two outcomes and a slip for a regression, or for several classes.

    Nor are labels classes if most rows have their own.
    """
    if len(values) > _FEW_ROWS and target.classes and (counts == 1).sum() > counts.sum() / 2:
        raise InputError(
            f"column {target.column!r} has {len(values):,} labels in {counts.sum():,} rows "
            f"({_listed(target.classes)}), too many to learn; {_NO_LABEL}"
        )
    order = np.argsort(-counts, kind="stable")
    strays = counts[order[2:]].sum()
    # The rarer a slip is beside the second outcome, the more rows it may have.
    share = strays / counts[order[:2]].min()
    if strays and any(
        strays <= max(1, a * counts.sum()) and share <= b for a, b in defaults.STRAY_LABELS
    ):
        names = [target.classes[int(v)] if target.classes else f"{v:g}" for v in values[order[:9]]]
        remedy = "--positive" if target.classes else "--threshold"
        raise InputError(
            f"column {target.column!r} has the labels {_listed(names[:2])}, but also "
            f"{_listed(names[2:])} in {strays:,} of {counts.sum():,} rows; "
            f"correct those, or give {remedy} or --task {target.task}"
        )


def _classification(
    column: str, classes: list[str], task: str | None, positive: list[str] | None, numeric: bool
) -> Target:
    found = f"column {column!r} has {len(classes)} distinct labels ({_listed(classes)})"
    if not classes:
        raise InputError(f"column {column!r} has no labels; fill them in, or check --label")
    if len(classes) < 2:
        raise InputError(f"{found}; give rows of both outcomes")
    if len(classes) > MAX_CLASSES:
        raise InputError(f"{found}, over the limit of {MAX_CLASSES}; {_NO_LABEL}")
    meanings = [_canonical(name) for name in classes]
    if positive is not None:
        # A comma splits a list, unless it is part of a label.
        lists = ([each] if _canonical(each) in meanings else each.split(",") for each in positive)
        positive = list(dict.fromkeys(name.strip() for names in lists for name in names))
        for name in positive:
            if _canonical(name) not in meanings:
                raise InputError(f"{found}; give one of them to --positive, not {name!r}")
        if len(set(map(_canonical, positive))) == len(classes):
            raise InputError(f"{found}, and --positive names them all; leave one out")
        return Target(column, "binary", classes, positive=positive if positive[1:] else positive[0])
    if task == "multiclass":
        return Target(column, "multiclass", classes)
    if len(classes) == 2 and (numeric or [_TRUTHS.get(name) for name in meanings] == [0, 1]):
        return Target(column, "binary", classes)
    if len(classes) == 2 or task == "binary":
        raise InputError(f"{found}; say with --positive which one ranks first")
    return Target(column, "multiclass", classes)


def _number(label: str) -> float:
    """NaN for anything but a number that training can hold."""
    try:
        number = float(label)
    except ValueError:
        return math.nan
    return number if abs(number) < _LARGEST else math.nan


def _canonical(label: str) -> str:
    """One spelling for +1, 1 and 1.00, and one for Yes and YES."""
    if label.lower() in _TRUTHS:
        return label.lower()
    number = _number(label)
    return label if math.isnan(number) or abs(number) >= 2**53 else f"{number + 0.0:.17g}"


def _listed(names: list[str]) -> str:
    return ", ".join([*map(repr, names[:6]), *(["…"] if len(names) > 6 else [])])


@dataclass(frozen=True, eq=False)
class LabelledRows:
    """Rows, their encoded labels, and their weights."""

    table: Table
    labels: Doubles
    weights: Doubles | None

    def unsampled_weights(self, negative_rate: float) -> Doubles:
        """How many rows each stands for, where only this share of the negatives was kept."""
        scales = np.where(self.labels > 0, 1, 1 / negative_rate)
        return scales if self.weights is None else scales * self.weights

    def take(self, rows: Positions, n_jobs: int | None = 1) -> "LabelledRows":
        weights = None if self.weights is None else self.weights[rows]
        return LabelledRows(self.table.take(rows, n_jobs), self.labels[rows], weights)


def labelled(
    table: Table, target: Target, weight: str | None, locate: Callable[[int], str]
) -> LabelledRows:
    """``locate`` says where in its file a row is. With no label column, all rows are positive."""
    labels = target.encode(table[target.column], locate) if target.column else np.ones(table.n_rows)
    if weight is None or weight not in table:
        return LabelledRows(table, labels, None)
    weights = table[weight].values
    for row in np.flatnonzero(~((weights >= 0) & (weights < 1e30)))[:1]:
        raise InputError(
            f"{locate(row)}: the weight {weight!r} is {weights[row]}; give a number of 0 or more"
        )
    return LabelledRows(table, labels, weights)
