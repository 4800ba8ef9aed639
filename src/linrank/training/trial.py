"""Model selection. A *trial* is a fit without the held-out rows, and is measured on them.

Each step keeps what it is given unless a rival is clearly better: knots or bins for numbers, then
the optional columns, history, the model family and the pairs' rates. Last, a baseline may win.
"""

import math
import time
from collections.abc import Container, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, cast

from linrank import defaults
from linrank.config import Settings
from linrank.features.columns import ColumnSpec
from linrank.features.encoding import TableEncoding
from linrank.features.history import History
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

    plain: Settings | None  # Of the model with no history,
    timed: Settings | None = None  # and of the one with.
    plain_share: float = 0.0
    shares_numbers: bool = False
    fallback: str | None = None  # A baseline that the model does not beat.
    columns: Sequence[ColumnSpec] = ()  # The optional ones that help.
    rated_pairs: Sequence[Pair] = ()
    draws: Draws | None = None  # Of the plain model.


@dataclass(frozen=True)
class _Trial:
    """A model of the kept rows. It is measured on the held-out ones when first asked."""

    objective: Objective
    held: Dataset
    model: Model
    choice: Choice
    epochs: list[dict[str, float]]
    seconds: float

    @cached_property
    def holdout(self) -> Summary:
        return self.objective.measure(self.model, self.held, self.objective.config, False)

    def loss(self) -> float:
        return self.objective.held_out_loss(self.holdout)

    def margin(self, least: float = defaults.LARGER_MODEL_MARGIN) -> float:
        """By how much a rival must win: about the standard error of a relative gain."""
        if requests := self.holdout.get("requests", {}).get("measured"):
            return max(least, defaults.REQUEST_GAIN_DEVIATION / math.sqrt(requests))
        return max(least, defaults.GAIN_DEVIATION / math.sqrt(self.holdout["rows"]))

    def again(self, **options: Any) -> "_Trial":
        """The same family on the same columns, with these options."""
        family = self.model.weights.kind
        (trial,) = _trials(
            self.objective.on(self.objective.data, model=family, **options), self.held
        )
        return trial


def run_trial(
    whole: Objective, kept: Dataset, held: Dataset, replay: Replay | None
) -> tuple[Choice, Summary]:
    """The choice, and its part of training's report. Given ``replay``, the rows have history."""
    objective, familiar = _on_kept_rows(whole, kept, held)
    config, data = objective.config, objective.data
    needs_history = replay is not None and not familiar["item"]  # Ids cannot know new items.
    first = objective if needs_history else objective.on(replace(data, history=None))
    trials, columns = _with_helpful_columns(_with_knots_or_bins(first, held))
    without = None
    if replay is not None and not needs_history:
        without, trials = _best(trials).holdout, _with_helpful_history(trials, data.history)
    best = _best(trials, defaults.LARGER_MODEL_MARGIN)
    if may_have_rates(data, config):
        rated = _with_helpful_rates(best)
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


def _trials(
    objective: Objective, held: Dataset, families: Container[str] = FAMILIES
) -> list[_Trial]:
    """One for each of these families that is a candidate."""
    config, trials = objective.config, []
    with encode(objective) as (encoded, _):
        for settings in candidates(encoded.problem, config.settings):
            if settings.model not in families:
                continue
            started = time.perf_counter()
            model, fit = learn(objective, encoded, settings)
            choice = Choice(
                None, shares_numbers=config.shares_numbers, rated_pairs=config.rated_pairs
            )
            if model.history is None:
                draws = Draws(encoded.encoding, fit.draws)
                choice = replace(choice, plain=fit.settings, draws=draws)
            else:
                choice = replace(choice, timed=fit.settings)
            seconds = time.perf_counter() - started
            trials.append(_Trial(objective, held, model, choice, fit.history, seconds))
    return trials


def _best(trials: Iterable[_Trial], margin: float = 0) -> _Trial:
    return best_of(trials, _Trial.loss, margin)


def _with_knots_or_bins(objective: Objective, held: Dataset) -> list[_Trial]:
    """Trials with the objective's encoding of numbers or, if bins beat knots, with those."""
    tried = [_trials(objective, held)]
    if _has_knots(tried[0][0].model):
        tried.append(_trials(objective.on(objective.data, shares_numbers=False), held))
    return best_of(tried, lambda trials: _best(trials).loss())


def _with_helpful_columns(trials: list[_Trial]) -> tuple[list[_Trial], Sequence[ColumnSpec]]:
    """These trials or, if they are clearly better, the same with the optional columns."""
    first = trials[0]
    objective, data = first.objective, first.objective.data
    helpful = objective.helpful_columns([trial.model for trial in trials])
    if helpful is not None or not data.optional:
        return trials, helpful or ()
    rivals = _trials(objective.on(data.learning(data.optional)), first.held)
    best = best_of([trials, rivals], lambda each: min(map(_Trial.loss, each)), first.margin())
    return best, data.optional if best is rivals else ()


def _with_helpful_history(trials: list[_Trial], history: History | None) -> list[_Trial]:
    """Each of these or, if that is clearly better or was asked for, its family's with history."""
    objective, held = trials[0].objective, trials[0].held
    objective = objective.on(replace(objective.data, history=history))
    plain = {trial.model.weights.kind: trial for trial in trials}  # An FFM may lack fields.
    found = []
    for timed in _trials(objective, held, plain):
        rival = plain[timed.model.weights.kind]
        timed = _with_helpful_blend(rival, timed)
        found.append(timed if objective.config.history else _best([rival, timed], timed.margin()))
    return found


def _with_helpful_blend(plain: _Trial, timed: _Trial) -> _Trial:
    """The trial with history, or its blend with the one without."""
    rank = timed.objective.config.rank if timed.model.weights.rank else None
    if rank == 1 or (blend := _blend(plain, timed)) is None:
        return timed
    if rank is None:
        return blend
    # A rank that was asked for is that of the whole, so the parts are fitted again with half each.
    halves = _blend(plain.again(rank=rank // 2), timed.again(rank=rank - rank // 2))
    return timed if halves is None else _best([timed, halves])


def _blend(plain: _Trial, timed: _Trial) -> _Trial | None:
    """None if the validation rows give the plain model no share."""
    objective, started = timed.objective, time.perf_counter()
    if (validation := objective.validation) is None:
        return None
    log, settings = objective.data.log, objective.with_metric(objective.config.settings)
    # Unless they are the validation rows, the held-out ones are new users', who need the history.
    shares = [*defaults.PLAIN_SHARES, *[defaults.MOST_PLAIN_SHARE] * (validation is timed.held)]
    if not (share := best_share(plain.model, timed.model, log, validation, settings, shares)):
        return None
    choice = replace(plain.choice, timed=timed.choice.timed, plain_share=share)
    model = blended(plain.model, timed.model, share, log)
    seconds = timed.seconds + time.perf_counter() - started
    return replace(timed, model=model, choice=choice, seconds=seconds)


def _with_helpful_rates(plain: _Trial) -> _Trial:
    """This trial or, if it is clearly better, the same with the rates of some pairs of columns."""
    config, kept = plain.objective.config, cast(LocalLog, plain.objective.data.log)
    if not (pairs := promising_pairs(plain.model, kept, cast(LocalLog, plain.held), config.n_jobs)):
        return plain
    solver = "mcmc" if cast(Settings, plain.choice.plain).solver == "mcmc" else config.solver
    rated = plain.again(solver=solver, rated_pairs=pairs)
    return _best([plain, rated], plain.margin(defaults.RATES_MARGIN))


def _has_knots(model: Model) -> bool:
    fields = model.encoding.fields if isinstance(model.encoding, TableEncoding) else ()
    return any(
        isinstance(each, KnotField) and each.column in model.schema.features for each in fields
    )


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
