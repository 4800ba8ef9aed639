"""Training a model on a log: a trial with rows held out, and then a fit on every row."""

import time
from dataclasses import dataclass, replace
from typing import Any

from linrank.errors import InputError
from linrank.model.model import Model
from linrank.progress import log as remarks
from linrank.ranker.advice import advise
from linrank.ranker.contest import contest, entrants
from linrank.ranker.holdout import held_out
from linrank.ranker.learning import Course
from linrank.ranker.logs import Log, Mask
from linrank.ranker.options import Options
from linrank.ranker.positives import TRIAL_REQUESTS, PositivesCourse
from linrank.ranker.preparation import PreparedLog
from linrank.ranker.remembering import forgetting, seen_items
from linrank.ranker.scoring import Retrieved, score_rows
from linrank.solvers import Settings
from linrank.solvers.passes import MIN_VALIDATION_ROWS

_TRAIN_METRIC_ROWS = 100_000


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
    held = held_out(log, prepared.schema, options.log.holdout, settings.seed)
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
