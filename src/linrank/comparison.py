"""``compare``: whether a new model is better or worse than an old one, on the same rows."""

import os
from collections.abc import Callable, Sequence
from itertools import count
from typing import Any, NamedTuple

import numpy as np

from linrank import defaults
from linrank.config import Config
from linrank.durations import seconds_in
from linrank.errors import InputError, check_range
from linrank.evaluation.comparison import (
    Estimates,
    Ids,
    Mask,
    Measure,
    Outcomes,
    differences,
    verdict,
)
from linrank.evaluation.pointwise import check_negative_rate
from linrank.evaluation.retrieval import MOST_REQUESTS, Requests, request_columns
from linrank.features.columns import Numbers, Table
from linrank.features.history import times_of
from linrank.features.target import LabelledRows
from linrank.features.vocabulary import KeyIndex
from linrank.files import PathLike
from linrank.inference.inspection import summary_line
from linrank.inference.prediction import Predictor, with_weight
from linrank.io.tables import Source
from linrank.kernels.rows import Doubles, Positions
from linrank.metrics.differences import Estimate
from linrank.models.model import Model
from linrank.progress import logger, showing_progress
from linrank.ranker import Ranker, load
from linrank.training.history.observing import replayed
from linrank.training.validation import LaterRows

_PLACE = "\0place"  # No column of a file has such a name.


class _Side(NamedTuple):
    """One of the models, and the rows as it reads them."""

    model: Model
    config: Config
    rows: LaterRows

    def column(self, extract: Callable[[LabelledRows], Any]) -> Any:
        return np.concatenate([extract(rows) for rows in self.rows.log])


class _Measurement(NamedTuple):
    measure: Measure
    kept: Mask
    over: str  # What the units are.
    deciding: list[str]


def compare(
    old: Ranker | PathLike,
    new: Ranker | PathLike,
    rows: Source,
    *,
    metric: str | None = None,
    tolerance: float = defaults.TOLERANCE,
    k: int = 10,
    weight: str | None = None,
    negative_rate: float | None = None,
    delay: Any = None,
    exclude_seen: bool | None = None,
    force: bool = False,
) -> dict[str, Any]:
    """Each metric's difference with its interval, for ``all`` rows, ``new_users``, ``new_items``.

    The ``verdict`` is "worse" or "better" if a whole interval is beyond the ``tolerance``, a share
    of the old value, and otherwise "level". The order decides, and if that is level, the loss;
    or ``metric`` alone. Rows that only one model has learnt are refused, unless ``force`` is set.
    The other options are those of ``Ranker.evaluate``.

    >>> log = [{"user": u, "item": i, "click": int(i == "b")} for u in range(60) for i in "abc"]
    >>> old = Ranker("lr", label="click", user="user", item="item").fit(log[:90])
    >>> new = Ranker("lr", label="click", user="user", ignore="item").fit(log[:90])
    >>> compare(old, new, log[90:])["verdict"]
    'worse'
    """
    check_range("k", k, 1, whole=True)
    check_range("tolerance", tolerance, 0, 1)
    seconds = None if delay is None else seconds_in("delay", delay)
    rankers = _ranker("old", old), _ranker("new", new)
    kinds = ["positives only" if r.model.positives_only else r.model.target.task for r in rankers]
    if kinds[0] != kinds[1]:
        raise InputError(
            f"the old model's task is {kinds[0]} and the new one's {kinds[1]}; give two of one task"
        )
    check_negative_rate(negative_rate, kinds[0])
    if hasattr(rows, "read_all"):  # An Arrow stream comes only once, and each model reads the rows.
        rows = rows.read_all()
    with showing_progress():
        sides = [_side(ranker, rows, weight, negative_rate, exclude_seen) for ranker in rankers]
        _check_unlearnt(sides, force)
        if seconds is not None and not any(side.model.history for side in sides):
            logger.warning("Neither model has a history, so the delay changes nothing.")
        is_labelled = not sides[0].model.positives_only
        how = _of_labels(sides, k, seconds) if is_labelled else _of_positives(sides, k)
        found = differences(how.measure, how.kept, _new_ids(sides), tolerance)
    return {
        **verdict(found["all"]["metrics"], how.deciding, metric),
        **{"confidence": defaults.CONFIDENCE, "tolerance": tolerance, "over": how.over, "k": k},
        **{"old": summary_line(sides[0].model), "new": summary_line(sides[1].model)},
        **found,
    }


def _ranker(name: str, given: Any) -> Ranker:
    if not isinstance(given, Ranker | str | os.PathLike):
        raise InputError(f"{name} is {given!r:.60}; give a Ranker, or the path of a saved one")
    return given if isinstance(given, Ranker) else load(given)


def _side(
    ranker: Ranker,
    source: Source,
    weight: str | None,
    rate: float | None,
    exclude_seen: bool | None,
) -> _Side:
    model, asked = ranker.model.with_seen(exclude_seen), ranker.config
    config = Config(n_jobs=asked.n_jobs, device=asked.device, negative_rate=rate)
    schema = model.schema if weight is None else with_weight(model.schema, weight)
    rows = LaterRows.read(source, schema, model.target, config.n_jobs)
    if weight is not None and not rows.has(weight):
        raise InputError(f"{rows.origin} has no column {weight!r}; check --weight")
    return _Side(model, config, rows)


def _check_unlearnt(sides: Sequence[_Side], force: bool) -> None:
    """A model that has learnt the rows wins on them, however broken it is."""
    (old, new), origin = sides, sides[1].rows.origin
    learnt = [
        name
        for name, side in (("old", old), ("new", new))
        if side.rows.are_among(side.model.training.get("digests", []))
    ]
    if len(learnt) == 1 and not force:
        raise InputError(
            f"the {learnt[0]} model has learnt from {origin}, which would flatter it; "
            "give rows that neither has learnt, or --force"
        )
    if learnt:
        who = "Both models have" if learnt[1:] else f"The {learnt[0]} model has"
        logger.warning(f"{who} learnt from {origin}, so this says little of rows to come.")
    elif old.model.popularity and new.model.popularity and new.rows.has(new.model.schema.time):
        times = new.column(lambda rows: times_of(rows.table, new.model.schema))
        first, last = old.model.popularity.until, new.model.popularity.until
        if old.model.schema.time and (share := np.mean((first < times) & (times < last))) >= 0.01:
            logger.warning(
                f"{share:.0%} of these rows are from a time that only the new model has learnt, "
                "which may flatter it."
            )


def _new_ids(sides: Sequence[_Side]) -> dict[str, Mask]:
    """By role, the rows whose id the old model, or else the one with that role, has not learnt."""
    parts = {}
    for role in "user", "item":
        for side in reversed(sides):
            if (held := side.model.catalogs_by_role.get(role)) and side.rows.has(held.id_column):
                ids = (rows.table[held.id_column] for rows in side.rows.log)
                parts[f"new_{role}s"] = ~np.concatenate(list(map(held.seen, ids)))
    return parts


def _users(side: _Side) -> Ids | None:
    if (name := side.model.schema.user) is None or not side.rows.has(name):
        return None
    named = side.column(lambda rows: rows.table[name].values.filled[rows.table[name].codes])
    return Ids(side.column(lambda rows: rows.table[name].keys()), named)


def _of_labels(sides: Sequence[_Side], k: int, delay: float | None) -> _Measurement:
    """Users, requests and weights are the new model's or, where it has none, the old one's."""
    old, new = sides
    labels = new.column(lambda rows: rows.labels)
    if not np.array_equal(labels, old.column(lambda rows: rows.labels)):
        raise InputError(
            "the models read different labels from these rows; "
            "give two with the same --label, --threshold and --positive"
        )
    weighed = old if next(iter(new.rows.log)).weights is None else new
    weights = weighed.column(lambda rows: rows.unsampled_weights(new.config.negative_rate or 1))
    requests = None
    for side in sides:
        if (names := side.model.schema.request) and side.rows.has(*names):
            requests = np.concatenate([rows.table.keys(names) for rows in side.rows.log])
    users = _users(new) or _users(old)
    outcomes = Outcomes(new.model.target.task, labels, weights, users, requests)
    both, (units, over) = [_predictions(side, delay) for side in sides], outcomes.units()

    def measure(rows: Positions) -> list[Estimates]:
        codes, _ = KeyIndex().add(units[rows])
        return [outcomes.estimates(predictions, codes, rows, k) for predictions in both]

    return _Measurement(measure, weights > 0, over, outcomes.deciding())


def _predictions(side: _Side, delay: float | None) -> Doubles:
    """In the rows' own order, which a replay does not keep."""
    model, config, log = side.model, side.config, side.rows.log
    predictor = Predictor(model, config.n_jobs, config.device)
    if delay is None or model.history is None:
        return np.asarray(side.column(lambda rows: predictor.predict(model.complete(rows.table))))
    predictions, numbers = np.empty(log.n_rows), count()

    def numbered(table: Table) -> Table:
        return table.with_columns({_PLACE: Numbers(np.fromiter(numbers, float, table.n_rows))})

    for rows in replayed(model, iter(log.map(numbered)), delay, config):
        places = rows.table[_PLACE].values.astype(np.int64)
        predictions[places] = predictor.predict(model.complete(rows.table))
    return predictions


def _of_positives(sides: Sequence[_Side], k: int) -> _Measurement:
    """Both models get the same requests, without the rows that either would leave out."""
    check_range("k", k, 1, 1000, whole=True)
    own = [
        side.rows.log.whole().table.select(
            [*request_columns(side.model), side.model.schema.time or ""]
        )
        for side in sides
    ]
    pairs = [(side.model, own[1 - n].with_columns(own[n].columns)) for n, side in enumerate(sides)]
    alone = [Requests(model, table, k, most=1) for model, table in pairs]
    context = [name for each in alone for name in each.columns]
    kept = np.isin(np.arange(own[0].n_rows), np.intersect1d(alone[0].rows, alone[1].rows))
    users = own[1][sides[1].model.schema.user or ""].keys()

    def measure(rows: Positions) -> list[Estimates]:
        both = [Requests(model, t.take(rows), k, MOST_REQUESTS, context) for model, t in pairs]
        measured, *places = np.intersect1d(both[0].measured, both[1].measured, return_indices=True)
        units, firsts = KeyIndex().add(users[rows[measured]])
        return [
            {
                name: Estimate.of_mean(values[chosen], np.ones(len(units)), units, len(firsts))
                for name, values in requests.by_request(model.weights).items()
            }
            for (model, _), requests, chosen in zip(pairs, both, places, strict=True)
        ]

    return _Measurement(measure, kept, "users", ["ndcg"])
