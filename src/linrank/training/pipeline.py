"""Training a model on a log: a trial with rows held out, and then a fit on every row."""

import time
from collections.abc import Callable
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
from linrank.solvers.auto import announce
from linrank.training.baselines import as_baseline
from linrank.training.dataset import Reader
from linrank.training.fitting import encode, learn
from linrank.training.history.blending import blended, past_weights
from linrank.training.holdout import hold_out
from linrank.training.local import LocalLog
from linrank.training.objectives import objective_for
from linrank.training.objectives.pointwise import Objective
from linrank.training.preparation import prepare
from linrank.training.trial import Choice, run_trial
from linrank.training.validation import as_held_out, read_validation

_ADVICE_ROWS = 20_000
_IMPORTANCE_ROWS, _IMPORTANCE_PAIRS = (200, 1000), 200_000  # A row costs its pairs of fields.


def train(
    reader: Reader,
    sides: dict[str, Source],
    config: Config,
    validation: Callable[[Schema], Reader] | None = None,
) -> Model:
    """``validation`` opens rows that the trial holds out, and that no model learns."""
    data = prepare(reader, sides, config)
    later = None if validation is None else read_validation(validation(data.schema), data)
    started, n_rows = time.perf_counter(), data.log.n_rows
    objective, replay = objective_for(config, data).prepared(
        data, config, has_trial=bool(config.holdout or later)
    )
    data, config = objective.data, objective.config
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
    model, report = _final_fit(objective, choice), {"rows": n_rows} | report
    if config.solver == "auto" and not choice.fallback:
        announce(Settings.among(model.training["settings"]))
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


def _final_fit(whole: Objective, choice: Choice) -> Model:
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
