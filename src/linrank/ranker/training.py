"""Training a model on a log: a trial with rows held out, and then a fit on every row."""

import time
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from linrank.errors import InputError
from linrank.kernels.rows import Codes
from linrank.model.model import Model
from linrank.model.vocabulary import KeyIndex
from linrank.progress import log as remarks
from linrank.ranker.advice import advise
from linrank.ranker.contest import contest, entrants
from linrank.ranker.learning import Course
from linrank.ranker.logs import Log, Mask
from linrank.ranker.options import Options
from linrank.ranker.positives import TRIAL_REQUESTS, PositivesCourse
from linrank.ranker.preparation import PreparedLog
from linrank.ranker.remembering import forgetting, seen_items
from linrank.ranker.scoring import Retrieved, score_rows
from linrank.solvers import Settings
from linrank.solvers.passes import MIN_VALIDATION_ROWS
from linrank.solvers.problem import held_out_mask
from linrank.tables.constancy import value_keys

_TRAIN_METRIC_ROWS = 100_000
MOST_ROWS_PER_CELL = 10
_MIXER = 0x2545F4914F6CDD1D


@dataclass(frozen=True)
class Trial:
    """What a fit without the held-out rows chose, and how it did."""

    settings: Settings
    history: list[dict[str, float]]
    train: dict[str, Any]
    holdout: dict[str, Any]
    seconds: float
    n_bytes: int


def train(prepared: PreparedLog, options: Options) -> Model:
    started = time.perf_counter()
    settings, log = options.settings, prepared.log
    report: dict[str, Any] = {"rows": log.n_rows}
    held = _held_out(prepared, options)
    if held.any():
        trial, comparison = _best_trial(prepared, held, options)
        settings = trial.settings
        report |= {"history": trial.history, "train": trial.train, "holdout": trial.holdout}
        if comparison:
            report["comparison"] = comparison
    elif options.contest:
        raise InputError("--model auto has no held-out rows to compare on; raise --holdout")
    model, _ = _begin(prepared, options).learn(replace(settings, early_stopping=False))
    if "train" not in report:
        report["train"] = _measure_fit(model, log, options)
    report["advice"] = advise(model, log, log.n_rows)
    for advice in report["advice"]:
        remarks.warning(advice)
    report["seconds"] = time.perf_counter() - started
    return replace(model, training=model.training | report, seen=seen_items(log, prepared.catalogs))


def _held_out(prepared: PreparedLog, options: Options) -> Mask:
    """The latest rows if there is a time column, and otherwise random ones."""
    share, column, seed = options.log.holdout, prepared.schema.time, options.settings.seed
    if share and column is not None:
        held = prepared.log.latest_mask(share, column)
    elif share and (cells := _aggregated_cells(prepared)) is not None:
        held = held_out_mask(int(cells.max()) + 1, share, seed)[cells]
    else:
        held = prepared.log.random_mask(share, seed)
    return held & ~held.all()


def _aggregated_cells(prepared: PreparedLog) -> Codes | None:
    """If the log has a few weighted rows for each combination of values, each row's combination.

    Clicks and misses must then be held out together: a model that saw only one of the two rows
    does the worse on the other the more it learns, so the trial would choose to learn nothing.
    """
    if prepared.schema.weight is None:
        return None
    index, parts = KeyIndex(), []
    for table in prepared.log.tables:
        keys = np.zeros(table.n_rows, np.int64)
        for name in prepared.schema.features:
            keys = (keys ^ keys >> 29) * _MIXER + value_keys(table[name])
        parts.append(index.add(keys)[0])
    rows_per_cell = prepared.log.n_rows / len(index.keys)
    return np.concatenate(parts) if 1 < rows_per_cell <= MOST_ROWS_PER_CELL else None


def _best_trial(prepared: PreparedLog, held: Mask, options: Options) -> tuple[Trial, list[Any]]:
    kept, unseen = prepared.log.where(~held), prepared.log.where(held)
    catalogs = {role: forgetting(each, unseen) for role, each in prepared.catalogs.items()}
    known = unseen.n_rows
    if users := catalogs.get("user"):
        known = sum(users.seen(table[users.id_column]).sum() for table in unseen.tables)
    earlier = replace(prepared, log=kept, catalogs=catalogs)
    course = _begin(
        earlier, options, validation=unseen if can_stop_on(unseen.n_rows, known) else None
    )

    def run_trial(settings: Settings) -> Trial:
        started = time.perf_counter()
        model, fit = course.learn(settings, for_updates=False)
        seconds = time.perf_counter() - started
        on_kept = _measure_fit(model, kept, options)
        on_unseen = _measure(model, unseen, options)
        return Trial(fit.settings, fit.history, on_kept, on_unseen, seconds, fit.weights.n_bytes)

    if options.contest:
        return contest(entrants(course.problem, options.settings), run_trial)
    return run_trial(options.settings), []


def can_stop_on(n_rows: int, n_known: int) -> bool:
    """Whether held-out rows, ``n_known`` of them by known users, can tell a solver when to stop.

    Strangers cannot tell how well users are learnt. Where they are the most, the solver stops on
    random rows of the training part instead.
    """
    return n_rows >= MIN_VALIDATION_ROWS and 2 * n_known >= n_rows


def _begin(prepared: PreparedLog, options: Options, validation: Log | None = None) -> Course:
    kind = PositivesCourse if options.log.positives_only else Course
    return kind.begin(prepared, options, validation)


def _measure_fit(model: Model, log: Log, options: Options) -> dict[str, Any]:
    if model.positives_only:  # Rankings leave out these very rows.
        return {"rows": log.n_rows}
    return _measure(model, log.sample(_TRAIN_METRIC_ROWS), options)


def _measure(model: Model, log: Log, options: Options) -> dict[str, Any]:
    scored = score_rows(model, log, options.settings.n_jobs, options.log.rate)
    if isinstance(scored, Retrieved):
        return scored.summary(most=TRIAL_REQUESTS)
    return scored.summary()
