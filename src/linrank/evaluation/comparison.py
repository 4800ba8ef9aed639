"""Two models on the same rows: each metric's difference, its interval, and a verdict."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from linrank import defaults
from linrank.errors import InputError, check_choice
from linrank.features.vocabulary import KeyIndex
from linrank.kernels.rows import Codes, Doubles, Positions
from linrank.metrics.differences import Estimate, interval
from linrank.metrics.per_request import by_request
from linrank.metrics.per_user import ByGroup, by_user, has_several_labels
from linrank.metrics.pointwise import METRICS, log_losses

Mask = NDArray[np.bool_]
Estimates = dict[str, Estimate | None]  # By metric.
Measure = Callable[[Positions], Sequence[Estimates]]  # Both models', on some of the rows.


class Ids(NamedTuple):
    """A key for each row, and whether the row has an id at all."""

    keys: Positions
    named: Mask


@dataclass(frozen=True, eq=False)
class Outcomes:
    """What labelled rows say, whichever model is measured on them."""

    task: str
    labels: Doubles
    weights: Doubles
    users: Ids | None
    requests: Positions | None

    def units(self) -> tuple[Positions, str]:
        """Keys that join the rows which are not independent, and what most of them stand for.

        A user's requests are alike, so users come first. Too few of them, or one with much of the
        log, would leave nothing to go by: those rows count by request or singly, as if of no user.
        """
        rows = np.arange(len(self.labels))
        keys, name = (rows, "rows") if self.requests is None else (self.requests, "requests")
        if self.users is None:
            return keys, name
        codes, _ = KeyIndex().add(self.users.keys)
        sizes = np.bincount(codes)
        by_users = self.users.named & (sizes <= defaults.LARGEST_UNIT * len(rows))[codes]
        by_users &= np.count_nonzero(np.bincount(codes, by_users)) >= defaults.FEWEST_UNITS
        return np.where(by_users, self.users.keys, keys), "users" if by_users.mean() > 0.5 else name

    def deciding(self) -> list[str]:
        """The metric of the order, and then the loss."""
        if self.task == "multiclass":
            return ["logloss"]
        if self.task == "binary":
            return ["auc" if self.requests is None else "request_auc", "logloss"]
        return ["rmse"] if self.requests is None else ["ndcg", "rmse"]

    def estimates(self, predictions: Doubles, units: Codes, rows: Positions, k: int) -> Estimates:
        """``units`` numbers those of these rows from 0."""
        labels, weights, predictions = self.labels[rows], self.weights[rows], predictions[rows]
        n_units, found = units.max() + 1, Estimates()

        def mean(values: Doubles) -> Estimate:
            estimate = Estimate.of_mean(values, weights, units, n_units)
            assert estimate is not None
            return estimate

        def add(metrics: dict[str, ByGroup], firsts: Positions) -> None:
            for name, each in metrics.items():
                found[name] = Estimate.of_mean(*each, units[firsts], n_units)

        if self.task == "multiclass":
            hits = predictions.argmax(axis=1) == labels
            return {"logloss": mean(log_losses(labels, predictions)), "accuracy": mean(hits * 1.0)}
        if self.requests is not None:
            codes, firsts = KeyIndex().add(self.requests[rows])
            within = by_request(labels, predictions, codes, has_several_labels(codes, labels), k)
            add({"request_auc" if n == "auc" else n: each for n, each in within.items()}, firsts)
        elif self.users is not None and len(named := np.flatnonzero(self.users.named[rows])):
            codes, firsts = KeyIndex().add(self.users.keys[rows][named])
            own = labels[named], predictions[named], weights[named]
            add(
                by_user(self.task, *own, codes, has_several_labels(codes, own[0]), k), named[firsts]
            )
        if self.task == "binary":
            found["auc"] = Estimate.of_auc(labels, predictions, weights, units)
            return found | {"logloss": mean(log_losses(labels, predictions))}
        errors = predictions - labels
        return found | {"rmse": mean(errors**2).root(), "mae": mean(np.abs(errors))}


def differences(
    measure: Measure, kept: Mask, parts: Mapping[str, Mask], tolerance: float
) -> dict[str, Any]:
    """For all the ``kept`` rows, and for each named part of them: their number, and the metrics."""
    found = {}
    for name, part in {"all": kept, **parts}.items():
        rows, metrics = np.flatnonzero(kept & part), {}
        if len(rows):
            old, new = measure(rows)
            for metric in old:
                if (before := old[metric]) and (after := new[metric]):
                    metrics[metric] = _difference(metric, before, after, tolerance)
        found[name] = {"rows": len(rows), "metrics": metrics}
    return found


def verdict(metrics: Mapping[str, Any], deciding: list[str], asked: str | None) -> dict[str, str]:
    """That of the metric asked for, or else of the first deciding one that is not level."""
    if asked is not None and metrics:
        check_choice("metric", asked, metrics)
    verdicts = [
        {"verdict": metrics[name]["verdict"], "metric": name}
        for name in ([asked] if asked else deciding)
        if metrics.get(name, {}).get("verdict")
    ]
    if not verdicts:
        raise InputError(
            f"these rows are too few to compare the models on; give at least "
            f"{defaults.FEWEST_UNITS} users' or requests' that can be measured"
        )
    return next((each for each in verdicts if each["verdict"] != "level"), verdicts[0])


def is_loss(metric: str) -> bool:
    return metric in METRICS and not METRICS[metric].higher_is_better


def _difference(metric: str, old: Estimate, new: Estimate, tolerance: float) -> dict[str, Any]:
    found = {"old": old.value, "new": new.value, "difference": new.value - old.value}
    if (ends := interval(old, new)) is None:
        return found | dict.fromkeys(["low", "high", "verdict"])
    least, most = sorted(-end if is_loss(metric) else end for end in ends)
    slack = tolerance * abs(old.value)
    word = "worse" if most < -slack else "better" if least > slack else "level"
    return found | {"low": ends[0], "high": ends[1], "verdict": word}
