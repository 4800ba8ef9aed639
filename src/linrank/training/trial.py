"""The trial: fits without the held-out rows, which choose the model that is then trained."""

import math
import time
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any, cast

from linrank import defaults
from linrank.config import Settings
from linrank.features.columns import ColumnSpec
from linrank.features.encoding import TableEncoding
from linrank.features.types.knots import KnotField
from linrank.metrics.pointwise import METRICS
from linrank.models.family import FAMILIES
from linrank.models.model import Model
from linrank.progress import logger
from linrank.solvers.problem import Problem
from linrank.solvers.selection import best_of
from linrank.training.baselines import popularity_of
from linrank.training.catalogs import without_rows
from linrank.training.dataset import Dataset
from linrank.training.fitting import Draws, encode, learn
from linrank.training.history.blending import best_share, blended
from linrank.training.history.replay import Replay
from linrank.training.holdout import hold_out
from linrank.training.local import LocalLog
from linrank.training.objectives.pointwise import Objective
from linrank.training.rates import Pair, may_have_rates, promising_pairs

_COMPARED = *METRICS, "gauc", "ndcg", "requests"
Summary = dict[str, Any]


@dataclass(frozen=True)
class Choice:
    """What to fit on every row: a model with no history, one with, or both and their blend."""

    plain: Settings | None
    timed: Settings | None = None
    plain_share: float = 0.0
    shares_numbers: bool = False
    fallback: str | None = None  # A baseline that the model does not beat.
    columns: Sequence[ColumnSpec] = ()  # The optional ones that help.
    rated_pairs: Sequence[Pair] = ()
    draws: Draws | None = None  # Of the plain model.


@dataclass(frozen=True)
class _Trial:
    model: Model
    choice: Choice
    epochs: list[dict[str, float]]
    holdout: Summary
    seconds: float


def run_trial(
    whole: Objective, kept: Dataset, held: Dataset, replay: Replay | None
) -> tuple[Choice, Summary]:
    """The choice, and its part of training's report. Given ``replay``, the rows have history."""
    objective, familiar = _on_kept_rows(whole, kept, held)
    config, data, margin = objective.config, objective.data, defaults.LARGER_MODEL_MARGIN

    def loss(trial: _Trial) -> float:
        return objective.held_out_loss(trial.holdout)

    def with_best_numbers(first: Objective) -> list[_Trial]:
        tried = [list(_trials(first, held))]
        if _has_shared_numbers(tried[0][0].model):
            tried.append(list(_trials(first.on(first.data, shares_numbers=False), held)))
        return best_of(tried, lambda trials: loss(best_of(trials, loss)))

    without = None
    if replay is not None and not familiar["item"]:  # Only history can know the items to come.
        trials = with_best_numbers(objective)
    else:
        trials = with_best_numbers(objective.on(replace(data, history=None)))
    trials, columns = _with_helpful_columns(objective, held, trials)
    if replay is not None and familiar["item"]:
        timed = objective.on(data.learning(columns), shares_numbers=trials[0].choice.shares_numbers)
        rivals = {trial.model.weights.kind: trial for trial in trials}
        without, trials = best_of(trials, loss).holdout, []
        for trial in _trials(timed, held, rivals):
            rival = rivals.pop(trial.model.weights.kind)
            pair = [trial] if config.history else [rival, trial]
            trials.append(best_of(pair, loss, max(margin, _noise(trial.holdout))))
    best = best_of(trials, loss, margin)
    if may_have_rates(data, config):
        rated = _with_helpful_rates(objective.on(data.learning(columns)), held, best)
        trials, best = [rated if each is best else each for each in trials], rated
    report: Summary = {
        "history": best.epochs,
        "train": objective.measure(best.model, data.log, config, was_learnt=True),
        "holdout": best.holdout,
    }
    if not familiar["user"]:
        report["users_pass"] = True
    if config.model == "auto":
        report["comparison"] = [_compared(each) | {"best": each is best} for each in trials]
    if replay is not None and best.model.history is not None:
        report |= {} if without is None else {"holdout_without_history": without}
        for key, cutoffs in ("holdout", replay.frozen(held)), ("holdout_live", replay.starts):
            report[key] = objective.measure(best.model, replay.joined(held, cutoffs), config, False)
    elif replay is not None:
        logger.info("History did not help on the held-out rows, so the model has none.")
    fallback = _fallback(objective, report.get("holdout_live", best.holdout), familiar["user"])
    return replace(best.choice, fallback=fallback, columns=columns), report


def candidates(problem: Problem, settings: Settings) -> Iterator[Settings]:
    """For the model "auto", each family that suits the problem and the solver, simplest first."""
    if settings.model != "auto":
        yield settings
        return
    for name, family in FAMILIES.items():
        if settings.solver not in ("auto", *family.solvers):
            continue
        objection = family.objection(problem.n_features, problem.fields, settings.rank)
        if objection or family.refusal(problem.task, problem.fields):
            logger.info(
                "Leaving out %s, which %s.", name.upper(), objection or "cannot learn this task"
            )
        else:
            yield replace(settings, model=name, rank=family.online.rank and settings.rank)


def _on_kept_rows(
    whole: Objective, kept: Dataset, held: Dataset
) -> tuple[Objective, dict[str, bool]]:
    """The objective as if the held-out rows were to come and, by role, whether most are known."""
    data, config, catalogs = whole.data, whole.config, {}
    familiar = {"user": True, "item": True}
    for role, catalog in data.catalogs.items():
        catalogs[role], n_known = without_rows(catalog, held)
        familiar[role] = 2 * n_known >= held.n_rows
    validation: Dataset | None = held
    if not familiar["user"]:  # New users cannot tell how well users are learnt, or when to stop.
        parts = hold_out(
            kept, replace(data.schema, time=None), config.validation_fraction, config.seed
        )
        kept, validation = parts or (kept, None)
    if validation is not None and validation.n_rows < defaults.MIN_VALIDATION_ROWS:
        validation = None
    data = replace(data, log=kept, catalogs=catalogs)
    if data.popularity is not None:
        data = replace(data, popularity=popularity_of(data, config))
    return type(whole)(data, config, validation), familiar


def _with_helpful_columns(
    objective: Objective, held: Dataset, trials: list[_Trial]
) -> tuple[list[_Trial], Sequence[ColumnSpec]]:
    """These trials or, if they are clearly better, the same with the optional columns."""
    data, first = objective.data, trials[0]
    helpful = objective.helpful_columns([trial.model for trial in trials])
    if helpful is not None or not data.optional:
        return trials, helpful or ()

    def loss(tried: list[_Trial]) -> float:
        return min(objective.held_out_loss(trial.holdout) for trial in tried)

    wider = replace(data.learning(data.optional), history=first.model.history)
    rivals = list(_trials(objective.on(wider, shares_numbers=first.choice.shares_numbers), held))
    margin = max(defaults.LARGER_MODEL_MARGIN, _noise(first.holdout))
    best = best_of([trials, rivals], loss, margin)
    return best, data.optional if best is rivals else ()


def _trials(
    objective: Objective, held: Dataset, plain: dict[str, _Trial] | None = None
) -> Iterator[_Trial]:
    """One for each family. Given their ``plain`` trials, these may be blends with those."""
    config = objective.config
    with encode(objective) as (encoded, _):
        for settings in candidates(encoded.problem, config.settings):
            if plain is not None and settings.model not in plain:  # It needs more fields.
                continue
            started = time.perf_counter()
            model, fit = learn(objective, encoded, settings)
            choice = Choice(
                fit.settings, shares_numbers=config.shares_numbers, rated_pairs=config.rated_pairs
            )
            if model.history is None:
                choice = replace(choice, draws=Draws(encoded.encoding, fit.draws))
            else:
                choice = replace(choice, plain=None, timed=fit.settings)
            if plain is not None:
                model, choice = _blend(objective, held, plain[settings.model], model, choice)
            seconds = time.perf_counter() - started
            summary = objective.measure(model, held, config, was_learnt=False)
            yield _Trial(model, choice, fit.history, summary, seconds)


def _with_helpful_rates(objective: Objective, held: Dataset, plain: _Trial) -> _Trial:
    """This trial or, if it is clearly better, the same with the rates of some pairs of columns."""
    kept, config = cast(LocalLog, objective.data.log), objective.config
    if not (pairs := promising_pairs(plain.model, kept, cast(LocalLog, held), config.n_jobs)):
        return plain
    settings = cast(Settings, plain.choice.plain)
    solver = "mcmc" if settings.solver == "mcmc" else config.solver
    rated = objective.on(objective.data, model=settings.model, solver=solver, rated_pairs=pairs)
    margin = max(defaults.RATES_MARGIN, _noise(plain.holdout))
    tried = plain, *_trials(rated, held)
    return best_of(tried, lambda trial: objective.held_out_loss(trial.holdout), margin)


def _blend(
    objective: Objective, held: Dataset, plain: _Trial, timed: Model, choice: Choice
) -> tuple[Model, Choice]:
    settings, validation = objective.with_metric(objective.config.settings), objective.validation
    if validation is None or settings.rank == 1:
        return timed, choice
    log = objective.data.log
    # Unless they are the validation rows, the held-out ones are new users', who need the history.
    shares = [*defaults.PLAIN_SHARES, *[defaults.MOST_PLAIN_SHARE] * (validation is held)]
    if not (share := best_share(plain.model, timed, log, validation, settings, shares)):
        return timed, choice
    first, second = cast(Settings, plain.choice.plain), cast(Settings, choice.timed)
    if settings.rank:  # A rank that was asked for is that of the whole.
        first = replace(first, rank=settings.rank // 2)
        second = replace(second, rank=settings.rank - settings.rank // 2)
    model = blended(plain.model, timed, share, log)
    draws = None if settings.rank else plain.choice.draws
    choice = replace(choice, plain=first, timed=second, plain_share=share, draws=draws)
    return model, choice


def _has_shared_numbers(model: Model) -> bool:
    fields = model.encoding.fields if isinstance(model.encoding, TableEncoding) else ()
    return any(
        isinstance(each, KnotField) and each.column in model.schema.features for each in fields
    )


def _noise(summary: Summary) -> float:
    """About the standard error of a relative gain on these rows."""
    if requests := summary.get("requests", {}).get("measured"):
        return defaults.REQUEST_GAIN_DEVIATION / math.sqrt(requests)
    return defaults.GAIN_DEVIATION / math.sqrt(summary["rows"])


def _fallback(objective: Objective, summary: Summary, knows_users: bool) -> str | None:
    """The best baseline, if the model is no better at predicting, nor at ordering."""
    baselines = summary.get("baselines", {})
    if (
        objective.data.popularity is None
        or not baselines
        or summary["rows"] < defaults.FALLBACK_ROWS
    ):
        return None
    name = min(baselines, key=lambda name: objective.held_out_loss(baselines[name]))
    rival = baselines[name]
    is_better = objective.held_out_loss(summary) < objective.held_out_loss(rival)
    if is_better or math.isnan(objective.held_out_loss(summary)):
        return None
    lead = (summary.get("auc") or 0) - (rival.get("auc") or 1)
    if "requests" not in summary and lead > _auc_error(summary):
        return None
    words = {"constant": "a constant", "popularity": "recent popularity"}[name]
    if knows_users and objective.config.solver == "auto":
        logger.warning(f"On held-out rows no model beats {words}, so train falls back to that.")
        return name
    reason = "its solver was asked for" if knows_users else "most of their users are new"
    logger.warning(f"On held-out rows the model does not beat {words}; it is kept, as {reason}.")
    return None


def _auc_error(summary: Summary) -> float:
    """The standard error of the AUC of scores that say nothing."""
    rate = (summary.get("calibration") or {}).get("observed", 0.5)
    return 1 / math.sqrt(12 * max(summary["rows"] * rate * (1 - rate), 1))


def _compared(trial: _Trial) -> Summary:
    metrics = {name: value for name, value in trial.holdout.items() if name in _COMPARED}
    names = {key: trial.model.training["settings"][key] for key in ("model", "solver")}
    return names | metrics | {"seconds": trial.seconds, "bytes": trial.model.weights.n_bytes}
