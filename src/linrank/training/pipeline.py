"""Training a model on a log: a trial with rows held out, and then a fit on every row."""

import time
from dataclasses import replace
from typing import Any, cast

from linrank import defaults
from linrank.config import Config, Settings
from linrank.errors import InputError, for_caller
from linrank.evaluation.advice import advise
from linrank.features.columns import Schema
from linrank.features.history import History
from linrank.inference.explanation import importance
from linrank.io.tables import Source
from linrank.models.model import Model
from linrank.progress import logger
from linrank.training.baselines import as_baseline, popularity_of
from linrank.training.dataset import PreparedLog, Reader
from linrank.training.fitting import encode, learn
from linrank.training.history.blending import blended, past_weights
from linrank.training.history.replay import Replay, replay_of
from linrank.training.holdout import hold_out
from linrank.training.local import LocalLog
from linrank.training.objectives import objective_for
from linrank.training.objectives.pointwise import Objective
from linrank.training.objectives.positives_in_time import PositivesInTime
from linrank.training.preparation import prepare
from linrank.training.trial import Choice, run_trial
from linrank.training.validation import as_held_out, read_validation

_ADVICE_ROWS = 20_000
_IMPORTANCE_ROWS, _IMPORTANCE_PAIRS = (200, 1000), 200_000  # A row costs its pairs of fields.


def train(
    reader: Reader, sides: dict[str, Source], config: Config, validation: Source = None
) -> Model:
    """Given ``validation``, the trial holds out those rows, and no model learns them."""
    data = prepare(reader, sides, config)
    later = None if validation is None else read_validation(validation, data, config)
    started, n_rows = time.perf_counter(), data.log.n_rows
    if not config.positives_only:
        data = replace(data, popularity=popularity_of(data, config.negative_rate or 1))
    elif n_guests := _n_guests(data):
        logger.warning(f"{n_guests:,} rows have no user. They count for what sells, as no one's.")
    data, replay = _with_history(data, config, bool(config.holdout or later))
    config = replace(config, shares_numbers=_may_share_numbers(data.schema, config))
    if config.positives_only and data.history is not None and config.model == "auto":
        logger.info("Only an FM learns from a history of positives, so no other model is tried.")
        config = replace(config, model="fm")
    objective = objective_for(config, data)(data, config)
    choice = Choice(config.settings, shares_numbers=config.shares_numbers)
    if replay is not None and (config.history or data.schema.request):  # Unless a trial says no.
        choice = replace(choice, plain=None, timed=config.settings)
    report: dict[str, Any] = {}
    if later is not None:
        longer, held, replay = as_held_out(later, data, config, replay)
        choice, report = run_trial(objective.on(longer), data.log, held, replay)
    elif parts := hold_out(data.log, data.schema, config.holdout, config.seed):
        choice, report = run_trial(objective, *parts, replay)
    elif config.model == "auto":
        raise InputError(
            "there are no held-out rows for --model auto to compare on; raise --holdout"
        )
    elif config.holdout and data.schema.request and n_rows >= defaults.FALLBACK_ROWS:
        logger.warning(
            "No request could be held out whole, so nothing is measured; check --request."
        )
    model, report = _fit_all_rows(objective, choice), {"rows": n_rows} | report
    if "train" not in report:
        report["train"] = objective.measure(model, data.log, config, was_learnt=True)
    light = replace(model, optimizer_state={})
    advice, report["importance"] = data.log.gather(
        lambda sample: (advise(light, sample.whole, n_rows), importance_in(light, sample)),
        _ADVICE_ROWS,
    )
    for sentence in advice:
        logger.warning(sentence)
    model = replace(model, seen=data.log.seen(data.catalogs))
    if later is not None:
        report["validation"] = objective.measure(model, later, config, was_learnt=False)
    report |= {"advice": list(map(for_caller, advice)), "seconds": time.perf_counter() - started}
    return replace(model, training=model.training | report)


def importance_in(model: Model, log: LocalLog) -> dict[str, float]:
    """The fields' importance on some of these rows, which a model keeps for ``inspect``."""
    fewest, most = _IMPORTANCE_ROWS
    n_rows = min(max(fewest, _IMPORTANCE_PAIRS // len(model.encoding.field_names) ** 2), most)
    return importance(model, log.sample(n_rows).whole().table)


def _n_guests(data: PreparedLog) -> int:
    users = data.catalogs["user"]
    return int(users.log_counts[:-1][~users.ids.filled].sum())


def _with_history(
    data: PreparedLog, config: Config, has_trial: bool
) -> tuple[PreparedLog, Replay | None]:
    """The log with history of mixed ages, unless that is not wanted or cannot be had."""
    log, schema = data.log, data.schema
    if config.positives_only and schema.time and (obstacle := PositivesInTime.obstacle(config)):
        if config.history:
            raise InputError(f"with --positives-only, --history {obstacle}")
        if config.history is None:
            logger.warning(f"The model has no history, since for positives that {obstacle}.")
        return data, None
    is_tried = (
        config.history is None
        and (has_trial or schema.request or config.positives_only)
        and log.n_rows >= defaults.HISTORY_ROWS
    )
    is_possible = schema.time and data.catalogs and data.target.outputs == 1
    is_wanted = config.history or is_tried
    if is_wanted and is_possible:
        replay = replay_of(log, schema, config)
        if replay.span:
            timed = replay.joined(log, replay.mixed_ages(config.seed))
            data = replace(data, log=timed, history=replay.history())
            return data, None if config.positives_only else replay  # Its objective replays.
    if config.history:
        raise InputError(
            "with --history, the log needs rows of several times, and labels with one order; "
            "check --time, or give --positive"
        )
    return data, None


def _may_share_numbers(schema: Schema, config: Config) -> bool:
    """Knots win where few requests must order many scores. On plain tables, bins did as well."""
    names = set(schema.features) - {schema.position}
    has_numbers = any(schema.columns[name].kind == "number" for name in names)
    is_free = not config.crosses() and config.bins == Config.bins and not config.positives_only
    return bool(schema.request) and has_numbers and is_free


def _fit_all_rows(whole: Objective, choice: Choice) -> Model:
    def fit(settings: Settings, history: History | None) -> Model:
        if choice.fallback:  # Its weights will be replaced, so one pass will do.
            settings = replace(whole.config.settings, model=settings.model, solver="sgd", epochs=1)
        data = replace(whole.data.learning(choice.columns), history=history)
        objective = whole.on(
            data, shares_numbers=choice.shares_numbers, rated_pairs=choice.rated_pairs
        )
        with encode(objective) as (encoded, counts):
            if choice.draws and history is None:
                encoded = choice.draws.given_to(encoded)
            settings = replace(settings, early_stopping=False)
            return learn(objective, encoded, settings, counts=counts)[0]

    if choice.timed is None:
        model = fit(cast(Settings, choice.plain), None)
    else:
        model = fit(choice.timed, whole.data.history)
        if choice.plain is not None and not choice.fallback:
            plain = fit(choice.plain, None)
            blend = blended(plain, model, choice.plain_share, whole.data.log)
            model = replace(blend, past_weights=past_weights(plain, model))
    return as_baseline(model, choice.fallback) if choice.fallback else model
